"""The TensorBoard logger."""

import io
import json
import time
from pathlib import Path
from typing import Any

from distgnn.system.errors import RunError
from distgnn.training.callbacks import Callback, Status

_HELD_BACK = 10  # steps, at most


class Curves(Callback):
    """Each attempt writes a new event file, which hides what an earlier one wrote after its checkpoint.

    TensorBoard's writer is not used, because it works in a thread, where a full disk causes a traceback or a hang.
    """

    def __init__(self) -> None:
        self._points: list[tuple[int, dict[str, float]]] = []

    def on_start(self, status: Status, config: dict[str, Any]) -> None:
        folder = status.dir / "refit" if status.refit_after else status.dir
        self._path = folder / "tensorboard" / f"events.out.tfevents.{time.time():.6f}"
        self._first_step, self._config, self._results = status.step + 1, config, _written(status.dir / "metrics.json")

    def on_step(self, status: Status, metrics: dict[str, float]) -> None:
        self._points.append((status.step, metrics))
        if len(self._points) >= _HELD_BACK or status.step == self._first_step:
            self.flush()

    def on_validation(self, status: Status, metrics: dict[str, float]) -> None:
        self._points.append((status.step, metrics))
        self.flush()

    def on_end(self, status: Status, metrics: dict[str, float]) -> None:
        if _written(status.dir / "metrics.json") != self._results:  # or an earlier command has logged them
            self.on_validation(status, metrics)

    def close(self) -> None:
        self.flush()

    def flush(self) -> None:
        points, self._points = self._points, []
        if not points:
            return
        # Imported here, so that the first step does not wait for it and other ranks never pay for it.
        from tensorboard.compat.proto.event_pb2 import Event, SessionLog
        from tensorboard.compat.proto.summary_pb2 import Summary
        from tensorboard.plugins.text.summary_v2 import text_pb
        from tensorboard.summary.writer.record_writer import RecordWriter

        now, events, records = time.time(), [], io.BytesIO()
        if not self._path.exists():
            # Text is shown as Markdown, in which an indented line stays as it is.
            lines = (f"    {json.dumps(key)[1:-1]}: {json.dumps(value)}" for key, value in self._config.items())
            events.append(Event(wall_time=now, file_version="brain.Event:2"))
            events.append(Event(wall_time=now, step=self._first_step, session_log=SessionLog(status=SessionLog.START)))
            events.append(Event(wall_time=now, step=self._first_step, summary=text_pb("config", "\n".join(lines))))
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


def _written(path: Path) -> int | None:
    return path.stat().st_mtime_ns if path.exists() else None
