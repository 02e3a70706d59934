"""Scalars for TensorBoard. Its own writer works in a thread, where a full disk is a traceback or a hang."""

import io
import time
from pathlib import Path

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from distgnn.system.errors import RunError


class Curves:
    """A new event file. It replaces what an earlier attempt wrote from `first_step` on."""

    def __init__(self, folder: Path, first_step: int) -> None:
        self._path = folder / f"events.out.tfevents.{time.time():.6f}"
        self._pending = io.BytesIO()
        self._record(file_version="brain.Event:2")
        self._record(step=first_step, session_log=SessionLog(status=SessionLog.START))

    def _record(self, **fields: object) -> None:
        RecordWriter(self._pending).write(Event(wall_time=time.time(), **fields).SerializeToString())

    def add(self, step: int, scalars: dict[str, float]) -> None:
        values = [Summary.Value(tag=name, simple_value=value) for name, value in scalars.items()]
        self._record(step=step, summary=Summary(value=values))

    def flush(self) -> None:
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with self._path.open("ab") as file:
                file.write(self._pending.getvalue())
        except OSError as error:
            raise RunError(
                f"Could not write to {self._path.parent}: {error.strerror}. The checkpoints are whole; make room, "
                "and the same command continues from the last."
            ) from error
        self._pending = io.BytesIO()
