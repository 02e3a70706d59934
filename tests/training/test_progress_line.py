"""The progress lines, under a clock that the test moves."""

import logging
import re
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

from distgnn.training import progress_line
from distgnn.training.callbacks import Callbacks, Status
from tests.cases import NODES, trainer_of


@pytest.fixture
def time(monkeypatch, caplog):
    caplog.set_level(logging.INFO, "distgnn")
    monkeypatch.setattr(progress_line, "time", clock := SimpleNamespace(now=0.0, monotonic=lambda: clock.now))
    return clock


def progress_lines(steps, time, caplog, until):
    """A step takes 1 s and a validation 10 s, after every tenth step. The first of each compiles for 100 s more."""
    status = Status(Path(), steps.start, 10, steps.stop, steps.stop, "val/auc", 0.5)
    (shown := progress_line.ProgressLine()).on_start(status, {})
    for number in range(steps.start + 1, until + 1):
        time.now += 1 + 100 * (number == steps.start + 1)
        shown.on_step(replace(status, step=number), {"train/loss": 0.5})
        if number % 10 == 0:
            time.now += 10 + 100 * (number <= steps.start + 10)
            shown.on_validation(replace(status, step=number), {"val/auc": 0.5})
    return caplog.messages


@pytest.mark.parametrize("start", [0, 43])
def test_a_slow_first_step_shows_its_loss_and_no_estimate(time, caplog, start):
    (line,) = progress_lines(range(start, 100), time, caplog, until=start + 1)
    assert line.endswith("loss 0.5000")


def test_the_time_left_counts_validation_and_not_compiling(time, caplog):
    lines = progress_lines(range(100), time, caplog, until=40)
    assert lines[1].startswith("step 10/") and lines[1].endswith("1 steps/s, about 0:01:30 left")
    assert lines[-1].startswith("step 40/") and lines[-1].endswith("0.5 steps/s, about 0:02:00 left")


def test_a_run_that_may_stop_early_gives_both_ends(time, caplog, tmp_path, monkeypatch):
    trainer = trainer_of(NODES | {"train.epochs": 10**15, "train.patience": 3, "train.lr": 1e-12}, tmp_path)
    monkeypatch.setattr(time, "monotonic", lambda: float(trainer.progress.step))
    (callbacks := Callbacks([progress_line.ProgressLine()])).start(trainer.status(), {})
    trainer.train(callbacks)
    assert trainer.progress.step == 32  # a validation every 8 steps
    soonest = [int(seconds) for seconds in re.findall(r"0:00:(\d\d) to \d{12}:\d\d:\d\d left", caplog.text)]
    assert soonest == [24, 16, 8, 0]
