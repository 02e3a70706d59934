import json
import runpy
import sys
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).parents[2] / "examples/optuna_sweep.py"


def test_the_sweep_prunes_poor_trials_picks_the_best_trial_by_validation_and_tests_it_alone(
    tmp_path, monkeypatch, capsys
):
    pytest.importorskip("optuna")
    rows = [f"u{user},i{(user + step) % 80}\n" for user in range(60) for step in range(10)]
    (tmp_path / "log.csv").write_text("user,item\n" + "".join(rows))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", [str(EXAMPLE), "log.csv"])
    study = runpy.run_path(str(EXAMPLE))["study"]
    trials = {path.parent: json.loads(path.read_text()) for path in tmp_path.glob("runs/*/metrics.json")}
    best = Path(capsys.readouterr().out.splitlines()[0])
    assert len(trials) == 6 and [folder for folder, metrics in trials.items() if metrics["test"]] == [best]
    assert trials[best]["val"]["recall@20"] == max(metrics["val"]["recall@20"] for metrics in trials.values())
    pruned = [trial.last_step for trial in study.trials if trial.state.name == "PRUNED"]
    steps = sorted(metrics["steps"] for metrics in trials.values())
    assert pruned and steps[: len(pruned)] == sorted(pruned) and max(pruned) < steps[-1]
