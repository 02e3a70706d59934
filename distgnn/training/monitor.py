"""What a run shows while it trains: a progress bar or plain lines, and TensorBoard's curves."""

import logging
import math
import sys
import time
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Self

import torch
from torch import Tensor

from distgnn.distributed.world import World
from distgnn.loader.batch import Batch
from distgnn.system.errors import RunError
from distgnn.tasks.task import Metrics
from distgnn.training.clock import Clock

if TYPE_CHECKING:
    from rich.progress import Progress

    from distgnn.training.curves import Curves

log = logging.getLogger(__name__)
_FLUSH_STEPS = 10  # losses stay on the device this long, since reading one waits for it
_LINE_SECONDS = 30
_VALIDATION_LINE_SECONDS = 2
_TIMED_STEPS, _TIMED_SECONDS = 5, 1  # the least of each that the rate is taken from


class Monitor:
    """Every rank checks the loss; rank 0 alone shows and writes, with the sizes and times of its own batches."""

    def __init__(self, folder: Path, steps: range, steps_per_epoch: int, world: World, clock: Clock) -> None:
        self._folder, self._steps, self._per_epoch = folder, steps, steps_per_epoch
        self._world, self._clock = world, clock
        self._pending: list[tuple[int, Tensor, dict[str, float]]] = []
        self._before = dict(clock.seconds)
        self._last_line = time.monotonic()
        self._step, self._loss, self._metric = steps.start, math.nan, ""
        self._since, self._rate = (self._last_line, steps.start), 0.0  # steps a second, from that time and step
        self._soonest_end = steps.stop
        self._bar = _progress_bar(steps) if world.rank == 0 and sys.stderr.isatty() else None

    def __enter__(self) -> Self:
        if self._bar:
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar:
            self._bar.stop()

    @cached_property
    def _curves(self) -> "Curves":
        from distgnn.training.curves import Curves

        return Curves(self._folder, self._steps.start + 1)

    def step(self, number: int, loss_and_norm: Tensor, batch: Batch, lr: float) -> None:
        """Steps count from 1."""
        spent = {part: seconds - self._before[part] for part, seconds in self._clock.seconds.items()}
        self._before, self._step = dict(self._clock.seconds), number
        scalars = {
            "train/lr": lr,
            "batch/nodes": batch.blocks[0].num_src,
            "batch/edges": sum(block.num_edges for block in batch.blocks),
            "time/data": spent["sampling"] + spent["fetching"],
            "time/step": spent["sampling"] + spent["fetching"] + spent["compute"] + spent["communication"],
        }
        self._pending.append((number, loss_and_norm, scalars))
        is_first = number == self._steps.start + 1
        if is_first or number % _FLUSH_STEPS == 0:
            self.flush()
        if is_first:
            self._forget_start_up()
        self._show(_LINE_SECONDS)

    def flush(self) -> None:
        """Raises, on all ranks alike, if a loss or gradient so far was not finite."""
        pending, self._pending = self._pending, []
        values = torch.stack([value for _, value, _ in pending]).tolist() if pending else []
        for (number, _, scalars), (loss, norm) in zip(pending, values, strict=True):
            if not math.isfinite(loss + norm):
                raise RunError(
                    f"At step {number} the loss is {loss} and the gradient's norm {norm}. No checkpoint has been "
                    "written since. Lower train.lr, set train.clip, or scale the features down."
                )
            self._loss = loss
            self._write(number, {"train/loss": loss, "train/grad_norm": norm, **scalars})
        if self._world.rank == 0:
            self._write(self._step, _memory(self._world.device))
            self._curves.flush()

    def validated(self, metrics: Metrics, monitored: str, best: Metrics, soonest_end: int) -> None:
        """`soonest_end` is the step at which patience runs out, unless a validation until then is better."""
        if not self._metric:
            self._forget_start_up()
        self._soonest_end = min(soonest_end, self._steps.stop)
        self._write(self._step, {f"val/{name}": value for name, value in metrics.items()})
        self._metric = f", val {monitored} {metrics[monitored]:.4f} (best {best[monitored]:.4f})"
        self._show(_VALIDATION_LINE_SECONDS)

    def _write(self, step: int, scalars: dict[str, float]) -> None:
        if self._world.rank == 0:
            self._curves.add(step, scalars)

    def _forget_start_up(self) -> None:
        """The first step and the first validation load or compile kernels, so their time says nothing of the rest."""
        self._since = time.monotonic(), self._step

    def _pace(self, now: float) -> str:
        """The rate and the time left. It is empty until enough steps have been timed."""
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
        elif self._world.rank == 0 and now - self._last_line >= interval:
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


def _memory(device: torch.device) -> dict[str, float]:
    import psutil

    host = {"memory/host_gb": psutil.Process().memory_info().rss / 2**30}
    return host | (
        {"memory/device_gb": torch.cuda.max_memory_allocated(device) / 2**30} if device.type == "cuda" else {}
    )
