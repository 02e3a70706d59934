"""Passing a rank's failure to the launcher, which reports it once for all of its ranks."""

import json
import logging
import os
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from distgnn.system.errors import Interrupted, RunError, UserError

log = logging.getLogger(__name__)
REPORTS = "DISTGNN_REPORTS"  # names the launcher's folder in a rank's environment
CONTINUES = "The same command continues from the last checkpoint."
Failure = UserError | RunError
_folder: Path | None = None  # the launcher's, in a process that it has started


class Crashed(RunError):
    """An unexpected exception in a rank. The message has its traceback."""


class Lost(RunError):
    """A rank that died or hangs."""


_KINDS = (UserError, RunError, Crashed, Interrupted, Lost)  # a cause before its possible effects
_FINAL = (UserError, RunError)  # these would only happen again


def failure_of(error: Exception) -> Failure:
    if isinstance(error, Failure):
        return error
    return Crashed(f"Rank {os.environ['RANK']} failed:\n{''.join(traceback.format_exception(error)).rstrip()}")


def encode(failure: Failure) -> str:
    kind = next(kind for kind in type(failure).__mro__ if kind in _KINDS)
    return json.dumps([kind.__name__, str(failure)])


def decode(text: str | bytes) -> Failure:
    name, message = json.loads(text)
    return {kind.__name__: kind for kind in _KINDS}[name](message)


def reported(folder: Path) -> Failure | None:
    """Read the failures that the ranks wrote to the folder, and return the likeliest cause of the others."""
    failures = []
    for path in sorted(folder.glob("rank-*.json")):
        with suppress(FileNotFoundError, ValueError):  # from a rank that was killed as it wrote
            failures.append(decode(path.read_bytes()))
    return min(failures, key=lambda failure: _KINDS.index(type(failure)), default=None)


def _awaits_hosts() -> bool:
    """Whether this is a host's first rank, and its launcher will now silently wait for the others to restart."""
    left = int(os.environ["TORCHELASTIC_MAX_RESTARTS"]) - int(os.environ["TORCHELASTIC_RESTART_COUNT"])
    return left > 0 and os.environ["GROUP_WORLD_SIZE"] != "1" and os.environ["LOCAL_RANK"] == "0"


def serve(run: Callable[[], object], folder: Path) -> int:
    """Call `run` in a rank, and write any failure to `folder` for the launcher. Returns the exit status."""
    global _folder
    _folder, earlier = folder, reported(folder)
    if earlier and type(earlier) in _FINAL:
        return earlier.status
    # An agent does not count the restarts that it makes because a host has joined.
    restarted = os.environ["TORCHELASTIC_RESTART_COUNT"] != "0" or isinstance(earlier, Interrupted | Lost)
    if restarted and os.environ["LOCAL_RANK"] == "0":
        log.warning("%s\nStarting the ranks again.", str(earlier or "A rank died.").removesuffix(f" {CONTINUES}"))
        for path in folder.glob("rank-*.json"):
            path.unlink()
    try:
        run()
    except Exception as error:
        _report(failure := failure_of(error), folder)
        return failure.status
    return 0


def _report(failure: Failure, folder: Path) -> None:
    if isinstance(failure, Lost) and _awaits_hosts():
        log.warning("%s Waiting for all hosts to be there.", str(failure).removesuffix(f" {CONTINUES}"))
    try:
        (folder / f"rank-{os.environ['RANK']}.json").write_text(encode(failure), encoding="utf-8")
    except OSError:  # the full disk may be this one
        log.error("%s", failure)


def report_and_exit(failure: Failure) -> NoReturn:
    """End the process from any thread, without the clean-up in which NCCL would wait for the other ranks."""
    try:
        if _folder:
            _report(failure, _folder)
        else:
            print(failure, file=sys.stderr, flush=True)
        sys.stdout.flush()
    finally:
        os._exit(failure.status)
