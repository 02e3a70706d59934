"""Callbacks stay in the process that called `distgnn.train`. Where it has started ranks, rank 0 calls them from afar.

So they need not be importable or picklable, and the caller sees what they have collected. Each call is a line of JSON
on a Unix socket in a private folder, and its answer another.
"""

import json
import socket
import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from distgnn.system.errors import RunError
from distgnn.training.callbacks import Callback, Callbacks, Status


@contextmanager
def relayed(callbacks: Sequence[Callback]) -> Iterator[str | None]:
    """Yield the address for a `Relay`, or None without callbacks. A callback's exception is raised at the end."""
    if not callbacks:
        yield None
        return
    own = Callbacks(callbacks)
    # A socket's path may have only about 100 characters, which a scheduler's TMPDIR can exceed.
    with tempfile.TemporaryDirectory(prefix="distgnn-", dir="/tmp") as folder, socket.socket(socket.AF_UNIX) as server:
        server.bind(address := f"{folder}/callbacks")
        server.listen()
        (thread := threading.Thread(target=_serve, args=(server, own), daemon=True)).start()
        try:
            yield address
        finally:
            server.shutdown(socket.SHUT_RDWR)
            thread.join()
            try:
                own.raise_any()
            finally:
                own.close()


def _serve(server: socket.socket, callbacks: Callbacks) -> None:
    """A rank 0 that was restarted connects anew."""
    while True:
        try:
            connection, _ = server.accept()
        except OSError:
            return
        with suppress(OSError, ValueError), connection, connection.makefile("rw", encoding="utf-8") as lines:
            for line in lines:
                method, *arguments = json.loads(line)
                if arguments:
                    arguments[0] = Status(**arguments[0] | {"dir": Path(arguments[0]["dir"])})
                callbacks.wants_end = False
                callbacks.call(method, *arguments)
                print(json.dumps([callbacks.wants_end, callbacks.has_failed]), file=lines, flush=True)


class Relay(Callback):
    """Rank 0's stand-in for the caller's callbacks."""

    def __init__(self, address: str) -> None:
        with socket.socket(socket.AF_UNIX) as connection:
            connection.connect(address)
            self._lines = connection.makefile("rw", encoding="utf-8")

    def _call(self, method: str, status: Status | None = None, values: object = None) -> bool:
        arguments = [asdict(status) | {"dir": str(status.dir)}, values] if status else []
        print(json.dumps([method, *arguments]), file=self._lines, flush=True)
        wants_end, has_failed = json.loads(self._lines.readline() or "[false, true]")
        if has_failed:
            raise RunError("A callback has failed.")
        return wants_end

    def on_start(self, status: Status, config: dict[str, Any]) -> None:
        self._call("on_start", status, config)

    def on_step(self, status: Status, metrics: dict[str, float]) -> bool:
        return self._call("on_step", status, metrics)

    def on_validation(self, status: Status, metrics: dict[str, float]) -> bool:
        return self._call("on_validation", status, metrics)

    def on_end(self, status: Status, metrics: dict[str, float]) -> None:
        self._call("on_end", status, metrics)

    def flush(self) -> None:
        self._call("flush")

    def close(self) -> None:
        self._lines.close()
