"""A task's head survives a stop: a decoder's vectors, and what is fitted outside the optimiser, such as a threshold."""

import signal

import pytest

import distgnn
from distgnn.system.errors import Interrupted
from distgnn.training.pipeline import Pipeline
from tests.cases import QUICK, skewed_tables, triples

CASES = {
    "regression": lambda: skewed_tables("value") | {"task": "regress"},
    "rare class": lambda: skewed_tables("rare") | {"task.class_weight": "balanced"},
    "complex": lambda: triples() | {"task.negatives": 20},
    "distmult": lambda: triples() | {"task.negatives": 20, "task.decoder": "distmult", "model": "sage"},
}
SHORT = {"model.hidden": 8, "sampler.fanouts": 3, "train.batch_size": 64, "train.max_steps": 12, "eval.every": 1}


@pytest.mark.parametrize("case", CASES)
def test_a_stopped_run_ends_with_the_same_predictions_and_metrics(case, tmp_path, monkeypatch):
    options, step = QUICK | CASES[case]() | SHORT, Pipeline.step
    whole = distgnn.train(options | {"run.dir": tmp_path / "whole"})

    def stopping(pipeline, number, *rest):
        if number == 6:  # between two validations
            signal.raise_signal(signal.SIGTERM)
        return step(pipeline, number, *rest)

    monkeypatch.setattr(Pipeline, "step", stopping)
    with pytest.raises(Interrupted):
        distgnn.train(options | {"run.dir": tmp_path / "run"})
    options.pop("task.decoder", None)  # the stored run knows it
    resumed = distgnn.train(options | {"run.dir": tmp_path / "run"})
    asked = whole.split("test") if "data.relation" in options else None
    assert resumed.predict(examples=asked) == whole.predict(examples=asked)
    assert all(resumed.metrics[key] == whole.metrics[key] for key in ("steps", "best_epoch", "val", "test"))
