"""MLflow with a local store, and W&B offline."""

import json
import os
import signal
import struct
import subprocess
import sys

import pytest

import distgnn
from distgnn.training import trackers
from distgnn.training.trackers import tracker_name
from tests.cases import LOG, QUICK, scalars

OPTIONS = QUICK | LOG | {"model.hidden": 8, "train.batch_size": 256, "train.max_steps": 60, "train.epochs": 10}
OPTIONS |= {"train.patience": None, "run.dir": "run", "train.loggers": ["tensorboard", "mlflow", "wandb"]}
# Killed after step 50 has been sent, which is later than the last checkpoint.
KILLED = """
import json, os, signal, sys
import distgnn
from distgnn.training import trackers

class Kill(distgnn.Callback):
    def on_step(self, status, metrics):
        if status.step == 52:
            os.kill(os.getpid(), signal.SIGKILL)

trackers._SEND_SECONDS = 0
distgnn.train(json.loads(sys.argv[1]), [Kill()])
"""


@pytest.fixture(autouse=True)
def local_services(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/mlflow.db")
    for name in ("DIR", "CACHE_DIR", "CONFIG_DIR", "DATA_DIR"):
        monkeypatch.setenv(f"WANDB_{name}", str(tmp_path))


def wandb_records(path):
    """W&B's offline file is a LevelDB log: blocks of 32 KiB, with records in pieces that have a 7-byte header."""
    from wandb.proto.wandb_internal_pb2 import Record

    data, place, whole = path.read_bytes(), 7, b""
    while place + 7 <= len(data):
        length, kind = struct.unpack_from("<HB", data, place + 4)
        whole, place = whole + data[place + 7 : place + 7 + length], place + 7 + length
        if kind in (1, 4) and place <= len(data):
            yield Record.FromString(whole)
            whole = b""
        place += -place % 2**15 if -place % 2**15 < 7 else 0


def values_of(items):
    return {item.key or "/".join(item.nested_key): json.loads(item.value_json) for item in items}


@pytest.mark.slow
def test_a_killed_and_resumed_job_is_one_run_in_mlflow_and_one_in_wandb(tmp_path):
    mlflow, wandb = pytest.importorskip("mlflow"), pytest.importorskip("wandb")
    assert subprocess.run([sys.executable, "-c", KILLED, json.dumps(OPTIONS)]).returncode == -signal.SIGKILL
    assert max(int(path.name[5:]) for path in tmp_path.glob("run/checkpoints/step-*")) < 50
    client = mlflow.MlflowClient()
    experiment = client.get_experiment_by_name("distgnn").experiment_id
    assert client.get_metric_history(client.search_runs([experiment])[0].info.run_id, "train/loss")[-1].step == 50
    run = distgnn.train(OPTIONS | {"train.checkpoint_minutes": 5})
    wandb.teardown()
    losses = {step: pytest.approx(scalars(run.dir)[step - 1]) for step in (1, 10, 20, 30, 40, 50, 60)}
    results = {"final/test/recall_at_20": run.metrics["test"]["recall@20"]}
    results["baseline/test/recall_at_20"] = run.metrics["baseline"]["test"]["recall@20"]

    (logged,) = client.search_runs([experiment])
    history = client.get_metric_history(logged.info.run_id, "train/loss")
    assert sorted((point.step, point.value) for point in history) == list(losses.items())
    assert logged.info.status == "FINISHED" and results.items() <= logged.data.metrics.items()
    assert logged.data.params["model.hidden"] == "8" and logged.data.tags["train.checkpoint_minutes"] == "5"
    assert "val/recall_at_20" in logged.data.metrics

    records = [record for path in sorted(tmp_path.glob("wandb/offline-*/*.wandb")) for record in wandb_records(path)]
    assert len({record.run.run_id for record in records if record.HasField("run")}) == 1
    latest = wandb_records(max(tmp_path.glob("wandb/offline-*/*.wandb")))
    rows = [values_of(record.history.item) for record in latest if record.HasField("history")]
    assert [(row["_step"], row["train/loss"]) for row in rows if "train/loss" in row] == list(losses.items())
    updates = {key: x for one in records for key, x in values_of([*one.summary.update, *one.config.update]).items()}
    assert (results | {"model.hidden": 8}).items() <= updates.items()


def test_a_service_that_fails_midway_does_not_stop_the_run_and_gets_the_rest_at_the_end(monkeypatch, caplog):
    class Flaky(trackers.Tracker):
        name, calls, steps = "flaky", 0, ()
        send_config = send_results = finish = lambda *_: None

        def open(self, run_id, title):
            return "a1"

        def send(self, rows):
            self.calls += 1
            if self.calls == 2:
                raise ConnectionError("no answer")
            self.steps += tuple(step for step, row in rows.items() if "train/loss" in row)

    run = distgnn.train(OPTIONS | {"train.loggers": [], "train.max_steps": 30}, [flaky := Flaky()])
    assert flaky.steps == (1, 10, 20, 30) and flaky.calls == 3 and caplog.text.count("no answer") == 1
    assert not list(run.dir.glob("tensorboard/events*"))


def test_a_folder_without_a_checkpoint_keeps_its_trackers_run_only_for_the_same_keys():
    class Named(trackers.Tracker):
        name = "named"
        send_config = send = send_results = finish = lambda *_: None

        def open(self, run_id, title):
            given.append(run_id)
            return f"run{len(given)}"

    class Failing(distgnn.Callback):
        def on_start(self, status, config):
            raise KeyError

    given = []
    for rate in (0.1, 0.1, 0.2):
        with pytest.raises(KeyError):
            distgnn.train(OPTIONS | {"train.loggers": [], "train.lr": rate}, [Named(), Failing()])
    assert given == [None, "run1", None]


def test_any_label_in_a_metrics_name_becomes_a_distinct_name_that_mlflow_accepts():
    names = ["val/r2/price ($)", "val/r2/price (€)", "val/r2/../x", "val/r2//x", "val/r2/" + "x" * 300, "val/r2/x."]
    assert tracker_name("val/recall@20") == "val/recall_at_20" and len(set(map(tracker_name, names))) == len(names)
    for name in map(tracker_name, names):
        assert len(name) <= 250 and os.path.normpath(name) == name
        assert all(character.isalnum() or character in "_-. /" for character in name)
