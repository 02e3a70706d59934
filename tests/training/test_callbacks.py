"""What callbacks hear, and how they end a run."""

import os
import sys

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import distgnn
from distgnn import UserError
from tests.cases import NODES, QUICK, scalars

OPTIONS = QUICK | NODES | {"model.hidden": 8, "train.batch_size": 60, "train.epochs": 3, "eval.every": 1}  # 12 steps
RANKS = [1, pytest.param(2, marks=pytest.mark.slow)]


class Recorder(distgnn.Callback):
    """At the call `at`, which is a kind and a step, it returns `then()`."""

    def __init__(self, at=None, then=lambda: True):
        self.at, self.then, self.calls = at, then, []

    def heard(self, kind, status, values):
        self.calls.append((kind, status, values))
        return (kind, status.step) == self.at and self.then()

    def of(self, kind):
        return {status.step: values for each, status, values in self.calls if each == kind}

    def on_start(self, status, config):
        self.heard("start", status, config)

    def on_step(self, status, metrics):
        return self.heard("step", status, metrics)

    def on_validation(self, status, metrics):
        return self.heard("validation", status, metrics)

    def on_end(self, status, metrics):
        self.heard("end", status, metrics)

    def close(self):
        self.closed_in = os.getpid()


def test_a_callback_and_tensorboard_get_the_configuration_each_step_and_the_results(tmp_path):
    run = distgnn.train(OPTIONS | {"run.dir": tmp_path}, callbacks=[heard := Recorder()])
    assert [kind for kind, *_ in heard.calls] == ["start", *(["step"] * 4 + ["validation"]) * 3, "end"]
    assert {"model.hidden": 8, "sampler.fanouts": 30}.items() <= heard.of("start")[0].items()
    assert [each["train/loss"] for each in heard.of("step").values()] == pytest.approx(scalars(tmp_path))
    last = heard.calls[-1][1]
    assert (last.dir, last.epoch, last.monitor) == (tmp_path, 3, "val/accuracy")
    assert last.best == max(each["val/accuracy"] for each in heard.of("validation").values())
    distgnn.train(OPTIONS | {"run.dir": tmp_path})  # it has finished, and logs nothing twice
    for name, value in (("final", run.metrics), ("baseline", run.metrics["baseline"])):
        assert heard.of("end")[12][f"{name}/test/accuracy"] == value["test"]["accuracy"]
        assert scalars(tmp_path, f"{name}/test/accuracy") == [pytest.approx(value["test"]["accuracy"])]
    (text,) = EventAccumulator(str(tmp_path / "tensorboard")).Reload().Tensors("config")
    assert "    model.hidden: 8" in text.tensor_proto.string_val[0].decode().splitlines()


@pytest.mark.parametrize("ranks", RANKS)
@pytest.mark.parametrize(("at", "steps"), [(("validation", 4), 4), (("step", 5), 6)])
def test_a_callback_ends_training_on_all_ranks_and_the_run_is_exported(at, steps, ranks, tmp_path):
    run = distgnn.train(OPTIONS | {"run.dir": tmp_path, "launch.nproc": ranks}, [heard := Recorder(at)])
    assert run.metrics["steps"] == max(heard.of("validation")) == steps and len(run.predict()) == 300
    assert list(heard.of("step")) == list(range(1, steps + 1)) and heard.closed_in == os.getpid()


@pytest.mark.parametrize("ranks", RANKS)
def test_a_callbacks_exception_reaches_the_caller_and_loses_no_step(ranks, tmp_path):
    options, heard = OPTIONS | {"run.dir": tmp_path / "run"}, Recorder(("step", 5), lambda: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        distgnn.train(options | {"launch.nproc": ranks}, [heard])
    assert heard.closed_in and not heard.of("end")
    run = distgnn.train(options, [heard := Recorder()])
    assert list(heard.of("start")) == [6]
    assert scalars(run.dir) == pytest.approx(scalars(distgnn.train(OPTIONS | {"run.dir": tmp_path / "b"}).dir), 1e-4)


def test_a_refit_starts_again_and_says_so(tmp_path):
    distgnn.train(OPTIONS | {"run.dir": tmp_path, "train.refit": True}, [heard := Recorder(("validation", 8))])
    starts = [(status.dir, status.refit_after) for kind, status, _ in heard.calls if kind in ("start", "end")]
    assert starts == [(tmp_path, 0), (tmp_path, 8), (tmp_path, 8)] and scalars(tmp_path / "refit")


@pytest.mark.parametrize(
    ("options", "callbacks", "message"),
    [
        ({}, [Recorder], "Give instances"),
        ({"launch": "slurm"}, [Recorder()], "cannot follow a job to Slurm"),
        ({"train.loggers": ["comet"]}, [], "'tensorboard', 'mlflow' or 'wandb'"),
        ({"train.loggers": ["mlflow"]}, [], r"pip install 'distgnn\[mlflow\]'"),
    ],
)
def test_what_cannot_be_called_is_refused_before_the_run_begins(options, callbacks, message, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "mlflow", None)
    with pytest.raises(UserError, match=message):
        distgnn.train(OPTIONS | options | {"run.dir": tmp_path / "run"}, callbacks)
    assert not (tmp_path / "run").exists()
