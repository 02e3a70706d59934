"""Where a rank's time goes."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from distgnn.distributed.world import Traffic

PARTS = ("sampling", "fetching", "compute", "communication", "validation", "checkpoints")


class Clock:
    """Seconds as the host sees them. Collectives count as communication, except within validation and checkpoints."""

    def __init__(self, traffic: Traffic) -> None:
        self.seconds = dict.fromkeys(PARTS, 0.0)
        self._traffic = traffic

    @contextmanager
    def __call__(self, part: str) -> Iterator[None]:
        start, talked = time.perf_counter(), self._traffic.seconds
        yield
        talking = 0 if part in ("validation", "checkpoints") else self._traffic.seconds - talked
        self.seconds[part] += time.perf_counter() - start - talking
        self.seconds["communication"] += talking
