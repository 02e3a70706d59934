"""What a task fits outside the optimiser, such as a target's scale or a threshold, survives a stop."""

import signal

import pytest

import distgnn
from distgnn.system.errors import Interrupted
from distgnn.training.pipeline import Pipeline
from tests.cases import QUICK, skewed_tables

CASES = {
    "regression": ("value", {"task": "regress"}),
    "rare class": ("rare", {"task.class_weight": "balanced"}),
}
SHORT = {"model.hidden": 8, "sampler.fanouts": 3, "train.batch_size": 64, "train.max_steps": 12, "eval.every": 1}


@pytest.mark.parametrize("case", CASES)
def test_a_stopped_run_ends_with_the_same_predictions_and_metrics(case, tmp_path, monkeypatch):
    label, task = CASES[case]
    options, step = QUICK | skewed_tables(label) | task | SHORT, Pipeline.step
    whole = distgnn.train(options | {"run.dir": tmp_path / "whole"})

    def stopping(pipeline, number, *rest):
        if number == 6:  # between two validations
            signal.raise_signal(signal.SIGTERM)
        return step(pipeline, number, *rest)

    monkeypatch.setattr(Pipeline, "step", stopping)
    with pytest.raises(Interrupted):
        distgnn.train(options | {"run.dir": tmp_path / "run"})
    resumed = distgnn.train(options | {"run.dir": tmp_path / "run"})
    assert resumed.predict() == whole.predict()
    assert all(resumed.metrics[key] == whole.metrics[key] for key in ("steps", "best_epoch", "val", "test"))
