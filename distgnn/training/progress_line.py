"""The line that shows how far training is: a progress bar on a terminal, and log lines elsewhere."""

import logging
import math
import sys
import time
from typing import TYPE_CHECKING, Self

if TYPE_CHECKING:
    from rich.progress import Progress

log = logging.getLogger(__name__)
_LINE_SECONDS = 30
_VALIDATION_LINE_SECONDS = 2
_TIMED_STEPS, _TIMED_SECONDS = 5, 1  # no speed is given until this many steps and seconds have been timed


class ProgressLine:
    """The epoch, the loss, the last validation, the speed and the time left."""

    def __init__(self, steps: range, steps_per_epoch: int, visible: bool) -> None:
        self._steps, self._per_epoch, self._visible = steps, steps_per_epoch, visible
        self._last_line = time.monotonic()
        self._step, self._loss, self._metric = steps.start, math.nan, ""
        self._since, self._rate = (self._last_line, steps.start), 0.0  # steps a second, since that time and step
        self._soonest_end = steps.stop
        self._bar = _progress_bar(steps) if visible and sys.stderr.isatty() else None

    def __enter__(self) -> Self:
        if self._bar:
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar:
            self._bar.stop()

    def stepped(self, steps_done: int, loss: float) -> None:
        self._step, self._loss = steps_done, loss
        if steps_done == self._steps.start + 1:
            self._restart_timing()
        self._show(_LINE_SECONDS)

    def validated(self, name: str, value: float, best: float, soonest_end: int) -> None:
        """`soonest_end` is the step at which patience runs out, unless a validation before it is better."""
        if not self._metric:
            self._restart_timing()
        self._soonest_end = min(soonest_end, self._steps.stop)
        self._metric = f", val {name} {value:.4f} (best {best:.4f})"
        self._show(_VALIDATION_LINE_SECONDS)

    def _restart_timing(self) -> None:
        """The first step and the first validation load or compile kernels, so they are left out of the speed."""
        self._since = time.monotonic(), self._step

    def _pace(self, now: float) -> str:
        """The speed and the time left, or nothing until enough steps have been timed."""
        seconds, steps = now - self._since[0], self._step - self._since[1]
        if seconds >= _TIMED_SECONDS and steps >= _TIMED_STEPS:
            self._rate = steps / seconds
        if not self._rate:
            return ""
        least, most = (_duration((end - self._step) / self._rate) for end in (self._soonest_end, self._steps.stop))
        return f", {self._rate:.3g} steps/s, {'about' if least == most else f'{least} to'} {most} left"

    def _show(self, interval: float) -> None:
        now, step = time.monotonic(), self._step
        text = f"epoch {step / self._per_epoch:.1f}, loss {self._loss:.4f}{self._metric}{self._pace(now)}"
        if self._bar:
            self._bar.update(self._bar.task_ids[0], completed=step, description=text)
        elif self._visible and now - self._last_line >= interval:
            self._last_line = now
            log.info("step %s/%s, %s", step, self._steps.stop, text)


def _duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{rest:02}"


def _progress_bar(steps: range) -> "Progress":
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn

    bar = Progress(
        BarColumn(bar_width=20), TextColumn("{task.description}", markup=False), console=Console(stderr=True)
    )
    bar.add_task("starting", total=steps.stop, completed=steps.start)
    return bar
