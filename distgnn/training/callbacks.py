"""`Callback`: the one way in which anything hears of a run's progress, and can stop it."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

_SPLITS = ("train", "val", "test")


@dataclass(frozen=True)
class Status:
    """Where a run stands."""

    dir: Path  # the run folder
    step: int  # steps done; at the start of a resumed run, those of its checkpoint
    steps_per_epoch: int
    last_step: int  # unless training stops early
    soonest_end: int  # the step at which patience runs out, unless a validation before it is better
    monitor: str | None = None  # the metric that picks the best model, such as "val/accuracy"
    best: float | None = None  # its best value so far
    refit_after: int = 0  # in the second training of train.refit=true, which counts steps anew: the first one's steps

    @property
    def epoch(self) -> float:
        return self.step / self.steps_per_epoch


class Callback:
    """The base class of `distgnn.train`'s callbacks. Define any of the methods.

    They are called once per run, not once per rank, and training waits for them. If one raises an exception, the run
    saves a checkpoint and then raises it.
    """

    def on_start(self, status: Status, config: dict[str, Any]) -> None:
        """Before training, also a resumed one or a refit. `config` has the stored configuration, by dotted key."""

    def on_step(self, status: Status, metrics: dict[str, float]) -> bool | None:
        """After a step, with "train/loss" and more. Return True to end training, as early stopping does."""
        return None

    def on_validation(self, status: Status, metrics: dict[str, float]) -> bool | None:
        """After a validation, with metrics such as "val/accuracy". Return True to end training."""
        return None

    def on_end(self, status: Status, metrics: dict[str, float]) -> None:
        """After the export, with the final model's "final/test/…" and the baseline's "baseline/test/…", by split."""

    def flush(self) -> None:
        """Before a checkpoint. A resumed run does not repeat the steps so far, so write out what is held back."""

    def close(self) -> None:
        """Last, also if the run has failed or was interrupted."""


class Callbacks:
    """Calls several. It holds back an exception, so that the loop can save a checkpoint first."""

    def __init__(self, callbacks: Sequence[Callback] = ()) -> None:
        self._callbacks = list(callbacks)
        self._error: Exception | None = None
        self._status: Status | None = None  # the latest
        self.wants_end = False

    def __bool__(self) -> bool:
        return bool(self._callbacks)

    @property
    def has_failed(self) -> bool:
        return self._error is not None

    def call(self, method: str, *arguments: Any) -> None:
        self._status = arguments[0] if arguments else self._status
        for callback in self._callbacks:
            try:
                self.wants_end |= bool(getattr(callback, method)(*arguments)) and method in ("on_step", "on_validation")
            except Exception as error:
                self._error = self._error or error

    def raise_any(self) -> None:
        error, self._error = self._error, None
        if error:
            raise error

    def start(self, status: Status, config: dict[str, Any]) -> None:
        self.wants_end = False
        self.call("on_start", status, config)
        self.raise_any()

    def end(self, results: dict[str, Any]) -> None:
        """`results` is the content of metrics.json."""
        groups = {"final": results, "baseline": results["baseline"]}
        splits = [(f"{name}/{split}", group.get(split) or {}) for name, group in groups.items() for split in _SPLITS]
        self.call("on_end", self._status, {f"{key}/{name}": x for key, found in splits for name, x in found.items()})
        self.raise_any()

    def close(self) -> None:
        self._error = None  # if there is one, another is on its way out
        self.call("close")
        self.raise_any()
