"""The loggers that `train.loggers` names: TensorBoard, and the experiment trackers MLflow and Weights & Biases."""

import json
import logging
import os
import re
import time
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any, ClassVar

from distgnn.graph.store import digest
from distgnn.system.errors import RunError, UserError
from distgnn.system.files import check_format
from distgnn.training.callbacks import Callback, Status
from distgnn.training.curves import Curves

log = logging.getLogger(__name__)
FORMAT = 1  # of a journal
_EVERY = 10  # steps between those that a tracker gets
_SEND_SECONDS = 10
_PROJECT = "distgnn"
Rows = dict[int, dict[str, float]]  # by step


def require_loggers(names: Sequence[str]) -> None:
    for name in names:
        if not find_spec(name):
            raise UserError(f"train.loggers has {name}, which is not installed. Run pip install 'distgnn[{name}]'.")


def loggers_of(names: Sequence[str]) -> list[Callback]:
    classes: dict[str, Callable[[], Callback]] = {"tensorboard": Curves, "mlflow": MLflow, "wandb": WandB}
    return [classes[name]() for name in dict.fromkeys(names)]


def tracker_name(name: str) -> str:
    """A name that MLflow accepts. `recall@20` becomes `recall_at_20`; after any other change, a hash keeps it apart."""
    plain = name.replace("@", "_at_")
    safe = "/".join(re.sub(r"[^\w. -]", "_", part).strip(". ") or "_" for part in plain.split("/"))
    return plain if safe == plain and len(plain) <= 240 else f"{safe[:230].rstrip('/')}_{digest(name)[:6]}"


def _read(journal: Path) -> tuple[str | None, Rows]:
    """The tracker's id for the run, and the rows so far."""
    run_id, rows = "", {}
    for line in journal.read_bytes().splitlines() if journal.exists() else ():
        with suppress(ValueError, KeyError, TypeError):
            if "id" in (entry := json.loads(line)):
                check_format(entry["format"], FORMAT, journal)
                run_id = str(entry["id"])
            else:
                rows[int(entry["step"])] = {tracker_name(name): float(x) for name, x in dict(entry["metrics"]).items()}
    return run_id if run_id.isalnum() else None, rows


class Tracker(Callback, ABC):
    """Logs to one run of a tracking service, however often the job is restarted.

    A journal in the run folder has that run's id and all that was logged. A resumed job sends it again, since a killed
    client may not have passed it on. If the service fails during training, the rest is sent at the end.
    """

    name: ClassVar[str]

    def __init__(self) -> None:
        self._rows: Rows = {}  # not yet in the journal
        self._unsent: Rows = {}
        self._is_open = self._has_ended = self._is_down = False
        self._sent_at = time.monotonic()

    @abstractmethod
    def open(self, run_id: str | None, title: str) -> str:
        """Continue that run or, failing that, begin one. Returns its id."""

    @abstractmethod
    def send_config(self, config: dict[str, Any]) -> None: ...

    @abstractmethod
    def send(self, rows: Rows) -> None:
        """Steps that the run already has are to be left out."""

    @abstractmethod
    def send_results(self, step: int, metrics: dict[str, float]) -> None: ...

    @abstractmethod
    def finish(self, has_ended: bool) -> None: ...

    def on_start(self, status: Status, config: dict[str, Any]) -> None:
        self._journal = status.dir / "trackers" / f"{self.name}.jsonl"
        earlier, rows = _read(self._journal)
        done = range(status.refit_after + 1, status.refit_after + status.step + 1)
        self._unsent |= {step: rows[step] for step in sorted(rows) if step in done}
        if self._is_open:
            return
        try:
            run_id, self._is_open = self.open(earlier, status.dir.resolve().name), True
            self._write({"format": FORMAT, "id": run_id})
            self.send_config(config)
        except Exception as error:
            raise RunError(f"Cannot log to {self.name}: {error}\nMend that, or drop it from train.loggers.") from error

    def _write(self, *lines: dict[str, Any]) -> None:
        self._journal.parent.mkdir(exist_ok=True)
        with self._journal.open("a", encoding="utf-8") as file:
            file.write("".join(f"\n{json.dumps(line)}" for line in lines))  # a kill may have cut the last one short

    def on_step(self, status: Status, metrics: dict[str, float]) -> None:
        if time.monotonic() - self._sent_at > _SEND_SECONDS:
            self.flush()
        if status.step % _EVERY == 0 or status.step == 1:
            self._add(status, metrics)

    def on_validation(self, status: Status, metrics: dict[str, float]) -> None:
        self._add(status, metrics)

    def _add(self, status: Status, metrics: dict[str, float]) -> None:
        prefix, row = "refit/" if status.refit_after else "", metrics | {"epoch": status.epoch}
        named = {tracker_name(prefix + name): value for name, value in row.items()}
        self._rows.setdefault(status.refit_after + status.step, {}).update(named)

    def flush(self) -> None:
        rows, self._rows = self._rows, {}
        self._unsent |= rows
        self._try(self._write, *({"step": step, "metrics": row} for step, row in rows.items()))
        if self._unsent and not self._is_down and self._try(self.send, self._unsent):
            self._unsent = {}
        self._sent_at = time.monotonic()

    def on_end(self, status: Status, metrics: dict[str, float]) -> None:
        self._is_down, self._has_ended = False, True
        self.flush()
        named = {tracker_name(name): value for name, value in metrics.items()}
        self._try(self.send_results, status.refit_after + status.step, named)

    def close(self) -> None:
        if self._is_open:
            self.flush()
            self._try(self.finish, self._has_ended)

    def _try(self, action: Callable[..., None], *arguments: Any) -> bool:
        try:
            action(*arguments)
        except Exception as error:
            if not self._is_down:
                log.warning("Could not log to %s, and the run goes on without it: %s", self.name, error)
            self._is_down = True
            return False
        return True


class MLflow(Tracker):
    """The store is that of MLFLOW_TRACKING_URI, and the experiment that of MLFLOW_EXPERIMENT_NAME."""

    name = "mlflow"

    def open(self, run_id: str | None, title: str) -> str:
        from mlflow import MlflowClient, MlflowException

        self._client = client = MlflowClient()
        run = None
        try:
            run = client.get_run(run_id) if run_id else None
        except MlflowException as error:
            if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                raise
        if run is None or run.info.lifecycle_stage != "active":
            name = os.environ.get("MLFLOW_EXPERIMENT_NAME", _PROJECT)
            if not client.get_experiment_by_name(name):
                with suppress(MlflowException):  # another job of a sweep may have been quicker
                    client.create_experiment(name)
            experiment: Any = client.get_experiment_by_name(name)
            run = client.create_run(experiment.experiment_id, run_name=title)
        self._id, self._params = run.info.run_id, run.data.params
        client.update_run(self._id, "RUNNING")
        histories = {name: client.get_metric_history(self._id, name) for name in run.data.metrics}
        self._latest = {name: max(point.step for point in history) for name, history in histories.items()}
        return self._id

    def send_config(self, config: dict[str, Any]) -> None:
        """MLflow cannot change a parameter, so a key that has changed on a resume becomes a tag."""
        from mlflow.entities import Param, RunTag

        values = {tracker_name(key): str(value)[:6000] for key, value in config.items()}
        params = [Param(key, value) for key, value in values.items() if key not in self._params]
        tags = [RunTag(key, value) for key, value in values.items() if self._params.get(key, value) != value]
        self._client.log_batch(self._id, params=params, tags=tags)

    def send(self, rows: Rows) -> None:
        from mlflow.entities import Metric

        now, points = round(1000 * time.time()), ((step, *point) for step, row in rows.items() for point in row.items())
        metrics = [Metric(name, x, now, step) for step, name, x in points if step > self._latest.get(name, -1)]
        self._client.log_batch(self._id, metrics=metrics)

    def send_results(self, step: int, metrics: dict[str, float]) -> None:
        self.send({step: metrics})

    def finish(self, has_ended: bool) -> None:
        self._client.set_terminated(self._id, "FINISHED" if has_ended else "KILLED")


class WandB(Tracker):
    """W&B's own variables apply, such as WANDB_PROJECT and WANDB_MODE."""

    name = "wandb"

    def open(self, run_id: str | None, title: str) -> str:
        import wandb

        given = wandb.setup().settings
        self._run = wandb.init(
            id=run_id or uuid.uuid4().hex[:12],
            resume="allow",
            reinit="create_new",
            project=given.project or _PROJECT,
            name=given.run_name or title,
            settings=wandb.Settings(console="off", quiet=True),  # the terminal has the progress bar and the results
        )
        self._first = self._run.step
        return self._run.id

    def send_config(self, config: dict[str, Any]) -> None:
        self._run.config.update(config, allow_val_change=True)

    def send(self, rows: Rows) -> None:
        for step, row in rows.items():
            if step >= self._first:
                self._run.log(row, step=step, commit=True)

    def send_results(self, step: int, metrics: dict[str, float]) -> None:
        self._run.summary.update(metrics)

    def finish(self, has_ended: bool) -> None:
        self._run.finish(exit_code=0 if has_ended else 1)
