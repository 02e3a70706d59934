"""Newer data, warm starts, fine-tuning and refitting."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
import torch

import distgnn
from distgnn import UserError
from distgnn.cli import main
from distgnn.data import stage
from distgnn.runs.folder import RunFolder
from distgnn.runs.trained import trained_model
from distgnn.system.files import shipped
from distgnn.training.warm_start.transfer import InheritedRows
from tests.cases import LOG, NODES, QUICK, exported, scalars, setup_of, trainer_of

SHORT = QUICK | {"data": "interactions", "model.hidden": 16, "task.negatives": 32, "train.epochs": 6, "train.lr": 0.03}


def tastes(users, seed=0):
    """User n has 10 of the 20 items of group n % 4."""
    random = np.random.default_rng(seed)
    rows = [(f"u{n}", f"g{n % 4}-{item}") for n in users for item in random.choice(20, 10, replace=False)]
    return pd.DataFrame(rows, columns=["user", "item"])


OLD = tastes(range(20, 100))
NEW = pd.concat([tastes(range(20), seed=1), OLD, pd.DataFrame({"user": ["u20", "alone"], "item": ["fresh", "lonely"]})])


@pytest.mark.parametrize("model", ["lightgcn", "ngcf", "sage", "gat"])
def test_users_that_training_never_saw_are_served_without_retraining(model, tmp_path):
    run = distgnn.train(SHORT | {"model": model, "model.dropout": 0, "data.path": OLD, "run.dir": tmp_path / "run"})
    before = run.embeddings()
    newer = distgnn.load(run.dir, {"data.path": NEW})
    lists = newer.recommend([f"u{n}" for n in range(20)], k=5).to_pandas()
    assert (
        np.mean([item[1] == str(int(user[1:]) % 4) for user, item in zip(lists["user"], lists["item"], strict=True)])
        > 0.8
    )
    assert lists.merge(NEW).empty
    ids, rows = exported(newer.embed(tmp_path / "out"), "item")
    assert set(ids) == set(NEW["item"]) and np.isfinite(rows).all()
    assert run.embeddings().equals(before)


def test_rows_follow_their_ids_and_an_unseen_id_gets_its_trained_neighbors_mean(tmp_path):
    trained = trained_model(RunFolder(distgnn.train(SHORT | {"data.path": OLD, "run.dir": tmp_path}).dir))
    stored = trained.checkpoint.rows(torch.arange(160))
    old = {
        name: row
        for kind in trained.catalog.schema.node_types
        for name, row in zip(trained.catalog.ids(kind).to_pylist(), stored[kind.start :], strict=False)
    }
    setup = setup_of(SHORT | {"data.path": stage(NEW), "data.val_fraction": 0, "data.test_fraction": 0})
    names = setup.graph.ids("user").to_pylist() + setup.graph.ids("item").to_pylist()
    rows = InheritedRows(trained, setup.graph, setup.layout, lambda rows: torch.full((len(rows), 16), 9.0))
    new = dict(zip(names, rows(torch.arange(len(names))), strict=True))
    assert all(torch.equal(new[name], row) for name, row in old.items())
    torch.testing.assert_close(
        new["u3"], torch.stack([old[item] for item in NEW.query("user == 'u3'")["item"]]).mean(0)
    )
    assert torch.equal(new["fresh"], old["u20"]) and (new["alone"] == 9).all()


def test_a_warm_start_begins_near_where_the_earlier_run_ended(tmp_path):
    first = distgnn.train(SHORT | {"model": "ngcf", "task.k": [20, 10], "data.path": OLD, "run.dir": tmp_path / "a"})
    options = SHORT | {"model": "ngcf", "task.k": [20, 10], "data.path": NEW, "train.max_steps": 1, "train.lr": 1e-6}
    cold = distgnn.train(options | {"run.dir": tmp_path / "b"})
    warm = distgnn.train(options | {"train.init_from": first.dir, "run.dir": tmp_path / "c"})
    assert warm.metrics["test"]["recall@20"] > 0.9 > cold.metrics["test"]["recall@20"]
    assert warm.metrics["test"]["recall@10"] > cold.metrics["test"]["recall@10"] + 0.15
    with pytest.raises(UserError, match=r"does not fit: model\.layers\.0\.w1 is \(16, 16\) there and \(8, 8\) here"):
        distgnn.train(options | {"train.init_from": first.dir, "model.hidden": 8, "run.dir": tmp_path / "d"})


@pytest.mark.parametrize("encoder_lr", [0, 1e-4])
def test_a_link_encoder_starts_a_classifier_on_another_graph_frozen_or_at_its_own_rate(encoder_lr, tmp_path):
    shape = QUICK | NODES | {"model.hidden": 16, "inputs.use": "both"}
    pretrained = distgnn.train(shape | {"task": "link", "train.epochs": 1, "run.dir": tmp_path / "link"})
    options = shape | {"data.edges": 3500, "train.init_from": pretrained.dir, "train.encoder_lr": encoder_lr}
    options |= {"task.calibrate": False}  # so that all of the head's state is trained
    tuned = distgnn.train(options | {"train.max_steps": 1, "run.dir": tmp_path / "classify"})
    before, after = (trained_model(RunFolder(run.dir)).checkpoint for run in (pretrained, tuned))
    start = trainer_of(options, tmp_path).state.network.state_dict() | before.dense("network")
    moved = {name: float((x - start[name]).abs().max()) for name, x in after.dense("network").items()}
    # Adam's first step moves a parameter by its rate.
    assert moved == pytest.approx({name: 0.01 if "head" in name else encoder_lr for name in moved}, rel=0.02)
    rows = torch.arange(300)[RunFolder(pretrained.dir).catalog.connected.copy()]
    assert float((after.rows(rows) - before.rows(rows)).abs().max()) == pytest.approx(encoder_lr, rel=0.02)


def test_laplacian_positions_of_another_graph_can_be_trained_on_but_not_served(tmp_path, caplog):
    shape = QUICK | NODES | {"model.hidden": 8, "data.laplacian_positions": 4, "train.max_steps": 1}
    pretrained = distgnn.train(shape | {"task": "link", "run.dir": tmp_path / "link"})
    tuned = distgnn.train(shape | {"train.init_from": pretrained.dir, "run.dir": tmp_path / "classify"})
    assert "Training has to adapt" in caplog.text and len(tuned.predict()) == NODES["data.nodes"]
    with pytest.raises(UserError, match="other columns, categories or positions"):
        distgnn.load(tuned.dir, {"data.nodes": 350}).predict()


def test_a_refit_trains_on_validation_data_too_for_the_best_number_of_epochs(tmp_path):
    options = QUICK | LOG | {"model.hidden": 8, "task.negatives": 32, "train.patience": 2, "train.lr": 0.1}
    options |= {"model": "lightgcn_paper", "task.popularity_power": "auto"}  # a constant rate, and nothing to fit
    plain = distgnn.train(options | {"run.dir": tmp_path / "plain"})
    refit = distgnn.train(options | {"train.refit": True, "run.dir": tmp_path / "refit"})
    best = plain.metrics["best_epoch"]
    assert refit.metrics["val"] == plain.metrics["val"] and refit.metrics["epochs"] == best < plain.metrics["epochs"]
    train, val = (len(np.load(plain.dir / f"catalog/{split}_pairs.npy")) for split in ("train", "val"))
    assert len(scalars(refit.dir / "refit")) == best * -(-(train + val) // 256)
    only = distgnn.train(options | {"train.refit": "only", "train.epochs": int(best), "run.dir": tmp_path / "only"})
    assert only.embeddings().equals(refit.embeddings()) and not only.embeddings().equals(plain.embeddings())
    assert refit.evaluate()["test"] == refit.metrics["test"] == only.metrics["test"]


def test_newer_data_needs_a_folder_for_its_embeddings_and_the_same_features(tmp_path, capsys):
    run = distgnn.train(QUICK | NODES | {"train.epochs": 5, "run.dir": tmp_path})
    assert main(["embed", f"run.dir={tmp_path}", "data.nodes=350"]) == 2
    assert "out=<folder>" in capsys.readouterr().err
    assert len(distgnn.load(run.dir, {"data.nodes": 350}).predict()) == 350
    with pytest.raises(UserError, match="feature width"):
        distgnn.load(run.dir, {"data.features": 9}).predict()


@pytest.mark.slow
def test_the_nightly_script_goes_on_from_last_night_and_then_moves_the_link(tmp_path):
    root = tmp_path / "my recs, v=1"

    def night(date, log):
        log.to_csv(tmp_path / "log.csv", index=False)
        overrides = [f"{key}={value}" for key, value in (SHORT | {"data.path": tmp_path / "log.csv"}).items()]
        environment = os.environ | {
            "NIGHT": date,
            "K": "2",
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
        }
        return subprocess.run(
            [shipped("launch") / "nightly.sh", root, *overrides], env=environment, capture_output=True, text=True
        )

    assert night("2030-01-01", OLD).returncode == 0
    assert night("2030-01-02", OLD[:0]).returncode == 2
    assert (root / "latest").resolve().name == "2030-01-01"
    second = night("2030-01-02", NEW)
    assert second.returncode == 0 and "160 of 183 embeddings start from their trained rows" in second.stderr
    assert (root / "latest").resolve().name == "2030-01-02"
    assert len(pq.read_table(root / "latest/recommendations.parquet")) == 2 * NEW["user"].nunique()
