"""A run's TensorBoard curves."""

import io
import time
from pathlib import Path

import torch

from distgnn.distributed.world import World
from distgnn.system.errors import RunError
from distgnn.tasks.task import Metrics
from distgnn.training.pipeline import StepResult


class Curves:
    """A new event file, which hides what an earlier attempt wrote from `first_step` on.

    Only rank 0 writes, so sizes, times and memory are its own. TensorBoard's writer is not used, because it works in a
    thread, where a full disk causes a traceback or a hang.
    """

    def __init__(self, folder: Path, first_step: int, lr: float, world: World) -> None:
        self._path = folder / f"events.out.tfevents.{time.time():.6f}"
        self._first_step, self._lr, self._world = first_step, lr, world

    def write_steps(self, steps: list[tuple[StepResult, float, float]]) -> None:
        """Write steps, each with its loss and gradient norm, and the memory in use now."""
        if self._world.rank == 0 and steps:
            points = [(result.number, self._scalars(result, loss, norm)) for result, loss, norm in steps]
            self._append([*points, (points[-1][0], _memory(self._world.device))])

    def write_validation(self, step: int, metrics: Metrics) -> None:
        if self._world.rank == 0:
            self._append([(step, {f"val/{name}": value for name, value in metrics.items()})])

    def _scalars(self, result: StepResult, loss: float, norm: float) -> dict[str, float]:
        data = result.seconds["sampling"] + result.seconds["fetching"]
        return {
            "train/loss": loss,
            "train/grad_norm": norm,
            "train/lr": self._lr * result.rate_factor,
            "batch/nodes": result.blocks[0].num_src,
            "batch/edges": sum(block.num_edges for block in result.blocks),
            "time/data": data,
            "time/step": data + result.seconds["compute"] + result.seconds["communication"],
        }

    def _append(self, points: list[tuple[int, dict[str, float]]]) -> None:
        # Imported here, so that the first step does not wait for it and other ranks never pay for it.
        from tensorboard.compat.proto.event_pb2 import Event, SessionLog
        from tensorboard.compat.proto.summary_pb2 import Summary
        from tensorboard.summary.writer.record_writer import RecordWriter

        now, events, records = time.time(), [], io.BytesIO()
        if not self._path.exists():
            events.append(Event(wall_time=now, file_version="brain.Event:2"))
            events.append(Event(wall_time=now, step=self._first_step, session_log=SessionLog(status=SessionLog.START)))
        for step, scalars in points:
            values = [Summary.Value(tag=name, simple_value=value) for name, value in scalars.items()]
            events.append(Event(wall_time=now, step=step, summary=Summary(value=values)))
        for event in events:
            RecordWriter(records).write(event.SerializeToString())
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with self._path.open("ab") as file:
                file.write(records.getvalue())
        except OSError as error:
            raise RunError(
                f"Could not write to {self._path.parent}: {error.strerror}. The checkpoints are whole; make room, "
                "and the same command continues from the last."
            ) from error


def _memory(device: torch.device) -> dict[str, float]:
    import psutil

    used = {"memory/host_gb": psutil.Process().memory_info().rss / 2**30}
    if device.type == "cuda":
        used["memory/device_gb"] = torch.cuda.max_memory_allocated(device) / 2**30
    return used
