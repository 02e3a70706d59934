"""A line in the log now and then while a graph is prepared, so that a long job shows where it is."""

import logging
import threading
import time
from collections.abc import Iterable, Iterator, Sized
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import timedelta
from typing import TypeVar

log = logging.getLogger(__name__)
INTERVAL = 15.0  # seconds between lines; a shorter job logs none
Part = TypeVar("Part", bound=Sized)


@dataclass
class _Stage:
    name: str = "starting"
    total: int = 0
    done: int = 0

    def __str__(self) -> str:
        return f"{self.name}, {self.done / self.total:.0%}" if self.total else self.name


_stage: ContextVar[_Stage] = ContextVar("stage")


@contextmanager
def reported() -> Iterator[None]:
    """Log the progress within this block. A thread does it, since one query or one sort can take minutes."""
    stage, finished, started = _Stage(), threading.Event(), time.monotonic()

    def report() -> None:
        while not finished.wait(INTERVAL):
            log.info("Preparing the graph, %s so far: %s", timedelta(seconds=round(time.monotonic() - started)), stage)

    token, thread = _stage.set(stage), threading.Thread(target=report, daemon=True)
    thread.start()
    try:
        yield
    finally:
        finished.set()
        thread.join()
        _stage.reset(token)


def begin(name: str, total: int = 0) -> None:
    """Start the stage `name`. With a `total`, `advance` counts towards it."""
    log.debug("Preparing the graph: %s", name)
    if stage := _stage.get(None):
        vars(stage).update(name=name, total=total, done=0)


def advance(count: int) -> None:
    if stage := _stage.get(None):
        stage.done += count


def counting(parts: Iterable[Part]) -> Iterator[Part]:
    """Yield the parts, and advance the stage by the length of each."""
    for part in parts:
        advance(len(part))
        yield part
