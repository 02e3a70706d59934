"""The time report: how many seconds a rank spends in each part of training."""

import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch

from distgnn.distributed.world import Traffic
from distgnn.sampling.adjacency import CPU

PARTS = ("sampling", "fetching", "compute", "communication", "validation", "checkpoints")
_SYNCHRONOUS = ("validation", "checkpoints")  # these wait for the device at their end, so the host can time them


class _HostEvent:
    """The present moment, with the interface of a CUDA event."""

    def __init__(self) -> None:
        self._time = time.perf_counter()

    def query(self) -> bool:
        return True

    def elapsed_time(self, end: "_HostEvent") -> float:
        return 1000 * (end._time - self._time)


@dataclass
class _Span:
    part: str
    start: Any
    end: Any = None
    collectives: list["_Span"] = field(default_factory=list)  # within it, on the same stream

    @property
    def seconds(self) -> float:
        return self.start.elapsed_time(self.end) / 1000


class Clock:
    """`with clock(part)` times a part. Collectives count as communication, except within validation and checkpoints.

    On a GPU a part is timed by two CUDA events on the current stream, and is added to `seconds` once the device has
    passed both. So the clock never waits for the device, and `seconds` may be a step behind.
    """

    def __init__(self, traffic: Traffic, device: torch.device = CPU) -> None:
        self.seconds = dict.fromkeys(PARTS, 0.0)
        self._traffic, self._device = traffic, device
        self._pending: deque[_Span] = deque()

    @contextmanager
    def __call__(self, part: str) -> Iterator[None]:
        synchronous, outer = part in _SYNCHRONOUS, self._traffic.timer
        now = _HostEvent if synchronous else self._event
        span = _Span(part, now())
        self._traffic.timer = nullcontext if synchronous else partial(self._collective, span)
        try:
            yield
        finally:
            self._traffic.timer = outer
        span.end = now()
        self._pending.append(span)
        self._collect()

    @contextmanager
    def _collective(self, within: _Span) -> Iterator[None]:
        start = self._event()
        yield
        within.collectives.append(_Span("communication", start, self._event()))

    def _event(self) -> Any:
        if self._device.type != "cuda":
            return _HostEvent()
        event = torch.cuda.Event(enable_timing=True)
        event.record(torch.cuda.current_stream(self._device))
        return event

    def _collect(self) -> None:
        while self._pending and self._pending[0].end.query():
            span = self._pending.popleft()
            communication = sum(collective.seconds for collective in span.collectives)
            self.seconds[span.part] += span.seconds - communication
            self.seconds["communication"] += communication
