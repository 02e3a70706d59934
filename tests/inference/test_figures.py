"""Figures that can be believed: they are those of the served lists, on data that no model has trained on."""

import logging
import shutil

import numpy as np
import pandas as pd
import pytest
import torch

import distgnn
from distgnn import UserError
from distgnn.cli import main
from distgnn.runs.folder import RunFolder
from distgnn.runs.trained import trained_model
from tests.cases import LOG, NO_HOLDOUT, NODES, QUICK, scalars

SHORT = QUICK | {"data": "interactions", "model.hidden": 16, "task.negatives": 32, "train.epochs": 3, "train.lr": 0.03}
STILL = {"train.max_steps": 1, "train.lr": 1e-9}


def arrivals(users=160):
    """User n arrives at time n, and takes 10 of the 20 items of group n % 4, the first ones most often."""
    random, odds = np.random.default_rng(0), 1 / np.arange(1, 21)
    rows = [
        (f"u{n}", f"g{n % 4}-{item}", n + random.exponential(15))
        for n in range(users)
        for item in random.choice(20, 10, replace=False, p=odds / odds.sum())
    ]
    return pd.DataFrame(rows, columns=["user", "item", "time"])


def measured_by_hand(run, split, k, serving=None):
    train, wanted = run.split("train").to_pandas(), run.split(split).to_pandas().groupby("user")["item"].agg(set)
    known = pd.concat([train, run.split("val").to_pandas()]) if split == "test" else train
    rules = {"exclude_seen": False, "exclude_pairs": known, "unknown": "popular"}
    lists = (serving or run).recommend(wanted.index, k=k, **rules).to_pandas()
    gains, rows = 1 / np.log2(np.arange(k) + 2), []
    for user, items in lists.groupby("user")["item"]:
        hits, count = items.isin(wanted[user]).to_numpy(), len(wanted[user])
        rows.append((user in set(train["user"]), hits.sum() / count, hits @ gains / gains[:count].sum()))
    frame = pd.DataFrame(rows, columns=["warm", f"recall@{k}", f"ndcg@{k}"]).set_index("warm")
    groups = {"": frame, "warm_": frame[frame.index], "cold_": frame[~frame.index]}
    return {prefix + name: value for prefix, group in groups.items() for name, value in group.mean().items()}


def test_the_metrics_and_early_stopping_are_those_of_the_served_lists_with_warm_and_cold_users_apart(tmp_path):
    log = arrivals()
    log["split"] = pd.qcut(log.pop("time"), [0, 0.7, 0.9, 1], ["train", "val", "test"]).astype(str)
    run = distgnn.train(SHORT | {"data.path": log, "task.k": [7], "eval.every": 1, "run.dir": tmp_path})
    for split in ("val", "test"):
        expected = measured_by_hand(run, split, 7)
        assert {name: run.metrics[split][name] for name in expected} == pytest.approx(expected)
        assert expected["cold_recall@7"] == pytest.approx(run.metrics["baseline"][split]["cold_recall@7"])
    assert max(scalars(run.dir, "val/recall@7")) == pytest.approx(run.metrics["val"]["recall@7"])


def test_with_times_a_split_is_measured_on_the_lists_that_the_rows_before_it_would_give(tmp_path):
    log = arrivals()
    run = distgnn.train(SHORT | {"data.path": log, "data.val_start": 120, "data.test_start": 150, "run.dir": tmp_path})
    for split, start in (("val", 120), ("test", 150)):
        serving = distgnn.load(run.dir, {"data.path": log[log["time"] < start]})
        expected = measured_by_hand(run, split, 20, serving)
        for name in ("warm_recall@20", "warm_ndcg@20"):
            assert run.metrics[split][name] == pytest.approx(expected[name])
    assert max(scalars(run.dir, "val/history_recall@20")) == pytest.approx(run.metrics["val"]["history_recall@20"])


def test_new_items_with_features_get_a_prior_and_their_share_is_reported(tmp_path, caplog):
    log = arrivals().drop(columns="time")
    names = [f"g{group}-{n}" for group in range(4) for n in range(24)]  # the last four of a group are new
    items = pd.DataFrame({"id": names, "features": [np.eye(4)[int(name[1])] for name in names]})
    options, shares = SHORT | {"data.path": log, "data.item_features": items, "task.k": [10]}, {}
    for prior in (0, "auto"):
        run = distgnn.train(options | {"task.new_item_prior": prior, "run.dir": tmp_path / str(prior)})
        with caplog.at_level(logging.INFO):
            lists = run.recommend().to_pandas()
        shares[prior] = (~lists["item"].isin(run.split("train")["item"].to_pylist())).mean()
        assert f"fill {shares[prior]:.1%} of the lists" in caplog.text
    assert shares["auto"] > max(2 * shares[0], 0.1)
    known = pd.concat([run.split(name).to_pandas() for name in ("train", "val")])
    lists = run.recommend(run.split("test")["user"], exclude_seen=False, exclude_pairs=known).to_pandas()
    assert run.metrics["test"]["new_items@10"] == pytest.approx((~lists["item"].isin(log["item"])).mean())


def test_a_classifier_that_only_matches_the_commonest_class_says_so(tmp_path, caplog, capsys):
    nodes = pd.DataFrame({"id": range(400), "features": [[1.0]] * 400, "label": np.arange(400) % 4 == 0})
    edges = pd.DataFrame({"src": range(400), "dst": np.roll(range(400), 1)})
    options = {"data": "tables", "data.nodes": nodes, "data.edges": edges, "model.hidden": 8, "train.epochs": 10}
    run = distgnn.train(QUICK | options | {"train.lr": 0.2, "run.dir": tmp_path})
    assert run.metrics["test"]["accuracy"] == run.metrics["baseline"]["test"]["accuracy"] > 0.6
    assert not run.metrics["verdict"]["beats_baseline"]
    assert main(["evaluate", f"run.dir={tmp_path}"]) == 0
    assert caplog.text.count('does not beat the "commonest" baseline: test roc_auc') == 2


@pytest.mark.parametrize("task", ["recommend", "link"])
def test_the_command_warns_of_a_model_that_has_learned_nothing_and_not_of_a_good_one(task, tmp_path, caplog):
    random = np.random.default_rng(0)
    fans = pd.DataFrame({"user": random.integers(300, size=4000), "item": random.zipf(1.3, 4000) % 300})
    fans.to_csv(tmp_path / "log.csv", index=False)
    options = SHORT | {"task": task, "task.negatives": 4, "data.path": tmp_path / "log.csv", "model": "sage"}
    poor = options | STILL | ({"task.popularity_power": 0} if task == "recommend" else {}) | {"run.dir": tmp_path / "a"}
    assert main(["train", *(f"{key}={value}" for key, value in poor.items())]) == 0
    assert 'does not beat the "popularity" baseline' in caplog.text
    caplog.clear()
    good = distgnn.train(options | {"data.path": arrivals(), "model": "lightgcn", "run.dir": tmp_path / "b"})
    assert good.metrics["verdict"]["beyond_chance"] and "baseline" not in caplog.text


def table_of(folder):
    return trained_model(RunFolder(folder)).checkpoint.rows(torch.arange(400))


def test_a_warm_start_from_a_refitted_run_validates_on_pairs_that_it_has_not_seen(tmp_path, caplog):
    options = QUICK | LOG | {"model.hidden": 8, "task.negatives": 32, "train.epochs": 3}
    first = distgnn.train(options | {"train.refit": True, "run.dir": tmp_path / "a"})
    options |= STILL | {"train.refit": True}
    second = distgnn.train(options | {"train.init_from": first.dir, "run.dir": tmp_path / "b"})
    torch.testing.assert_close(table_of(second.dir), table_of(first.dir))  # the refit goes on from the refit
    shutil.rmtree(first.dir)
    third = distgnn.train(options | {"train.init_from": second.dir, "train.refit": False, "run.dir": tmp_path / "c"})
    assert third.metrics["val"] == pytest.approx(second.metrics["val"]) and "has trained on" not in caplog.text
    assert not torch.allclose(table_of(third.dir), table_of(second.dir), atol=1e-3)


@pytest.mark.parametrize("recorded", [True, False], ids=["with its ancestor deleted", "without a record"])
def test_a_warm_start_is_refused_where_an_ancestor_has_trained_on_its_held_out_pairs(recorded, tmp_path):
    log, options = arrivals().drop(columns="time"), SHORT | STILL | NO_HOLDOUT
    held_out = log[::20]
    ancestor = distgnn.train(options | {"data.path": log[:800], "run.dir": tmp_path / "a"})
    options |= {"data.path": log.drop(held_out.index)}
    parent = distgnn.train(options | {"train.init_from": ancestor.dir, "run.dir": tmp_path / "b"})
    shutil.rmtree(ancestor.dir) if recorded else (parent.dir / "trained_on.npz").unlink()
    with pytest.raises(UserError, match="has trained on 40 of this run's 80 test examples"):
        distgnn.train(options | {"data.test_path": held_out, "train.init_from": parent.dir, "run.dir": tmp_path / "c"})


def test_a_warm_start_is_refused_for_labels_that_it_has_seen_but_not_for_an_encoder_that_saw_none(tmp_path):
    options = QUICK | NODES | STILL | {"model.hidden": 8}
    link = distgnn.train(options | {"task": "link", "run.dir": tmp_path / "link"})
    tuned = distgnn.train(options | {"train.init_from": link.dir, "run.dir": tmp_path / "a"})
    with pytest.raises(UserError, match="test examples"):
        distgnn.train(options | {"train.init_from": tuned.dir, "data.seed": 1, "run.dir": tmp_path / "b"})


def test_labelled_rows_that_repeat_a_pair_are_no_leak_but_another_split_of_them_is(tmp_path, caplog):
    random = np.random.default_rng(0)
    rows = pd.DataFrame(random.integers([25, 25, 2], size=(600, 3)), columns=["src", "dst", "fraud"])
    options = QUICK | STILL | {"data": "tables", "data.edges": rows, "data.edge_label": "fraud", "model.hidden": 4}
    options |= {"data.multigraph": True}
    first = distgnn.train(options | {"train.refit": True, "run.dir": tmp_path / "a"})
    second = distgnn.train(options | {"train.init_from": first.dir, "run.dir": tmp_path / "b"})
    assert "has trained on" not in caplog.text
    with pytest.raises(UserError, match="would be too high"):
        distgnn.train(options | {"train.init_from": second.dir, "data.seed": 1, "run.dir": tmp_path / "c"})


def test_runs_with_one_checkpoint_and_other_keys_do_not_share_their_answers_for_newer_data(tmp_path, caplog):
    log, lengths = arrivals().drop(columns="time"), []
    for power in (0, 0.5):
        keys = {"data.path": log[:1500], "task.popularity_power": power, "run.dir": tmp_path / str(power)}
        run = distgnn.train(SHORT | NO_HOLDOUT | STILL | keys)
        with caplog.at_level(logging.INFO):
            rows = distgnn.load(run.dir, {"data.path": log}).embeddings()["embedding"]
        lengths.append(np.linalg.norm(np.stack(rows.to_numpy()), axis=1))
    assert torch.equal(
        *(trained_model(RunFolder(tmp_path / name)).checkpoint.rows(torch.arange(9)) for name in ("0", "0.5"))
    )
    assert lengths[0] == pytest.approx(1) and lengths[1].min() > 1.3
    assert "150 of the new data's 160 user ids reuse their trained rows" in caplog.text
