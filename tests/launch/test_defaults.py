"""What a run stores of its configuration and its warnings, and what a later command takes from it."""

import logging

import numpy as np
import pandas as pd
import pytest
import yaml

import distgnn
from distgnn import UserError
from distgnn.tasks.task import Objective
from tests.cases import LOG, NO_HOLDOUT, NODES, QUICK

SMALL = QUICK | {"model.hidden": 8, "train.max_steps": 2}
# Fitted later, unused here, or a matter of speed alone.
LEFT_OPEN = {"task.new_item_prior", "task.threshold", "task.positive", "train.parallel"}


def config_of(run):
    stored = yaml.safe_load((run.dir / "config.yaml").read_text())
    return {key: keys for key, keys in stored.items() if key not in ("run", "origin")}


@pytest.mark.parametrize("options", [LOG, NODES | {"sampler": "cluster"}, NODES | {"sampler": "saint"}])
def test_null_and_auto_are_one_rule_and_its_values_are_stored_and_train_the_same_model(options, tmp_path):
    auto = distgnn.train(SMALL | options | {"run.dir": tmp_path / "auto"})
    stored = config_of(auto)
    left_open = {
        f"{section}.{key}": value
        for section in ("sampler", "task", "train", "eval", "model")
        for key, value in stored[section].items()
        if key != "_target_"
    }
    assert {key for key, value in left_open.items() if value == "auto"} <= LEFT_OPEN
    nulls = dict.fromkeys(["train.batch_size", "eval.every", "train.monitor", "inputs.width"])
    null = distgnn.train(SMALL | options | nulls | {"run.dir": tmp_path / "null"})
    given = distgnn.train(SMALL | options | left_open | {"run.dir": tmp_path / "given"})
    assert config_of(null)["train"] == stored["train"] and config_of(null)["eval"] == stored["eval"]
    assert null.embeddings("user" if options is LOG else None) == auto.embeddings("user" if options is LOG else None)
    assert given.metrics["val"] == auto.metrics["val"]


def test_a_stored_run_outlives_the_rule_of_a_computed_key(tmp_path, monkeypatch):
    options = SMALL | NODES | {"train.max_steps": 4}
    whole = distgnn.train(options | {"run.dir": tmp_path / "whole"})
    distgnn.train(options | {"run.dir": tmp_path / "run", "train.max_steps": 2, "eval.test": False})
    monkeypatch.setattr(Objective, "automatic_batch_size", lambda *_: 16)
    run = distgnn.train(options | {"run.dir": tmp_path / "run"})
    assert config_of(run)["train"]["batch_size"] == 256 and run.metrics["epochs"] == whole.metrics["epochs"]


def test_a_resume_keeps_the_stored_keys_but_takes_no_launcher_and_no_code_from_the_folder(tmp_path, caplog):
    distgnn.train(SMALL | NODES | {"run.dir": tmp_path / "run", "train.lr": 0.5, "launch.timeout": 77})
    with caplog.at_level(logging.INFO, "distgnn"):
        run = distgnn.train(QUICK | {"run.dir": tmp_path / "run", "train.max_steps": 3})
    assert (config_of(run)["train"]["lr"], config_of(run)["launch"]["timeout"], run.metrics["steps"]) == (0.5, 600, 3)
    assert "train.lr=0.5" in caplog.text

    (tmp_path / "planted.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')\nclass Net: ...")
    path = run.dir / "config.yaml"
    text = path.read_text().replace("distgnn.models.SAGE", "planted.Net")
    path.write_text(text.replace("imports: []", f"imports: [{tmp_path}]"))
    with pytest.raises(UserError, match=r"model\._target_: 'planted\.Net' there"):
        distgnn.train(QUICK | {"run.dir": run.dir})
    assert not (tmp_path / "ran").exists()


def test_a_warm_start_that_has_trained_on_the_test_pairs_stops_and_its_advice_works(tmp_path):
    random = np.random.default_rng(0)
    log = pd.DataFrame(random.integers(60, size=(900, 2)), columns=["user", "item"]).drop_duplicates()
    options = SMALL | {"data": "interactions", "data.path": log.assign(when=random.permutation(len(log)))}
    parent = distgnn.train(options | {"run.dir": tmp_path / "parent"})
    child = options | {"data.time": "when", "data.split": "time", "train.init_from": parent.dir}
    for more in ({}, {"train.refit": True}):
        with pytest.raises(UserError, match=r"has trained on \d+ of this run's \d+ test examples"):
            distgnn.train(child | more | {"run.dir": tmp_path / "child"})
        assert not (tmp_path / "child/checkpoints").exists()
    assert distgnn.train(child | NO_HOLDOUT | {"run.dir": tmp_path / "child"}).metrics["test"] == {}


def test_warnings_are_logged_as_such_and_stored(tmp_path, caplog):
    random = np.random.default_rng(0)
    graph = {"edge_index": random.integers(60, size=(2, 300)), "y": random.integers(3, size=60)}
    graph["x"] = 1e6 * random.normal(size=(60, 3))
    with caplog.at_level(logging.WARNING):
        run = distgnn.train(SMALL | {"data": graph, "run.dir": tmp_path})
    logged = [record.getMessage() for record in caplog.records if record.levelno == logging.WARNING]
    assert run.metrics["warnings"] == logged
    assert any("feature matrix" in text for text in logged) and "baseline" in logged[-1]


def test_a_refit_without_test_data_stands_against_the_baseline_on_validation_data(tmp_path):
    run = distgnn.train(SMALL | LOG | {"train.refit": True, "data.test_fraction": 0, "run.dir": tmp_path})
    plain = distgnn.train(SMALL | LOG | {"data.test_fraction": 0, "run.dir": tmp_path / "plain"})
    assert run.metrics["verdict"] == plain.metrics["verdict"] and run.metrics["baseline"] == plain.metrics["baseline"]
