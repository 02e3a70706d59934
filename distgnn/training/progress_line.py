"""The line that shows how far training is: a progress bar on a terminal, and log lines elsewhere."""

import logging
import math
import sys
import time
from typing import TYPE_CHECKING, Any

from distgnn.training.callbacks import Callback, Status

if TYPE_CHECKING:
    from rich.progress import Progress

log = logging.getLogger(__name__)
_LINE_SECONDS = 30
_VALIDATION_LINE_SECONDS = 2
_TIMED_STEPS, _TIMED_SECONDS = 5, 1  # no speed is given until this many steps and seconds have been timed


class ProgressLine(Callback):
    """The epoch, the loss, the last validation, the speed and the time left."""

    _bar: "Progress | None" = None

    def on_start(self, status: Status, config: dict[str, Any]) -> None:
        self.close()
        self._status, self._first_step, self._loss, self._metric = status, status.step + 1, math.nan, ""
        self._last_line = time.monotonic()
        self._since, self._rate = (self._last_line, status.step), 0.0  # steps a second, since that time and step

    def on_step(self, status: Status, metrics: dict[str, float]) -> None:
        self._status, self._loss = status, metrics["train/loss"]
        if status.step == self._first_step:
            self._bar = _progress_bar(status) if sys.stderr.isatty() else None
            self._restart_timing()
        self._show(_LINE_SECONDS)

    def on_validation(self, status: Status, metrics: dict[str, float]) -> None:
        if not self._metric:
            self._restart_timing()
        self._status, name = status, str(status.monitor)
        self._metric = f", {name.replace('/', ' ', 1)} {metrics[name]:.4f} (best {status.best:.4f})"
        self._show(_VALIDATION_LINE_SECONDS)

    def close(self) -> None:
        if self._bar:
            self._bar.stop()
        self._bar = None

    def _restart_timing(self) -> None:
        """The first step and the first validation load or compile kernels, so they are left out of the speed."""
        self._since = time.monotonic(), self._status.step

    def _pace(self, now: float) -> str:
        """The speed and the time left, or nothing until enough steps have been timed."""
        status = self._status
        seconds, steps = now - self._since[0], status.step - self._since[1]
        if seconds >= _TIMED_SECONDS and steps >= _TIMED_STEPS:
            self._rate = steps / seconds
        if not self._rate:
            return ""
        soonest_end = status.soonest_end if self._metric else status.last_step
        least, most = (_duration((end - status.step) / self._rate) for end in (soonest_end, status.last_step))
        return f", {self._rate:.3g} steps/s, {'about' if least == most else f'{least} to'} {most} left"

    def _show(self, interval: float) -> None:
        now, step = time.monotonic(), self._status.step
        text = f"epoch {self._status.epoch:.1f}, loss {self._loss:.4f}{self._metric}{self._pace(now)}"
        if self._bar:
            self._bar.update(self._bar.task_ids[0], completed=step, description=text)
        elif now - self._last_line >= interval:
            self._last_line = now
            log.info("step %s/%s, %s", step, self._status.last_step, text)


def _duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{rest:02}"


def _progress_bar(status: Status) -> "Progress":
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn

    bar = Progress(
        BarColumn(bar_width=20), TextColumn("{task.description}", markup=False), console=Console(stderr=True)
    )
    bar.add_task("starting", total=status.last_step, completed=status.step)
    bar.start()
    return bar
