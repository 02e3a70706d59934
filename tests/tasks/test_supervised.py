"""Calibration, rare classes and regression, against scikit-learn on what `predict` serves."""

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as sk

import distgnn
from distgnn import UserError
from distgnn.cli import main
from distgnn.config.python_options import plain_values
from distgnn.tasks.roc import areas, best_threshold
from tests.cases import QUICK, setup_of

SIZE = 1500
SHORT = QUICK | {"data": "tables", "model.hidden": 16, "model.layers": 1, "train.epochs": 12}


@pytest.fixture(scope="module")
def nodes():
    random = np.random.default_rng(0)
    a, b, noise = random.normal(size=(3, SIZE))
    split = np.array(["train", "train", "val", "test"])[np.arange(SIZE) % 4]
    columns = {"id": [f"n{i}" for i in range(SIZE)], "a": a, "b": b, "split": split}
    fraud = np.where(a + 0.4 * noise > 1.8, "fraud", "fine")
    price, age = 5e5 + 1e5 * a + 1e4 * noise, np.where(random.random(SIZE) < 0.2, np.nan, 40 - 3 * b)
    return pd.DataFrame(columns | {"fraud": fraud, "price": price, "age": age, "coin": (noise > 0) * 1})


def options(nodes, label, **more):
    edges = pd.DataFrame(np.random.default_rng(1).choice(nodes["id"], (3000, 2)), columns=["src", "dst"])
    return SHORT | {"data.nodes": nodes, "data.edges": edges, "data.label": label, "data.features": ["a", "b"]} | more


def served(run, nodes, split):
    table = nodes[nodes["split"] == split]
    return table, run.predict(table["id"]).to_pandas()


@given(st.lists(st.tuples(st.integers(0, 6), st.booleans()), min_size=2).filter(lambda x: len({b for _, b in x}) == 2))
def test_areas_and_the_threshold_agree_with_scikit_learn_under_ties(examples):
    scores, positive = map(np.array, zip(*examples, strict=True))
    tensors = torch.tensor(scores).float(), torch.tensor(positive)
    expected = {"pr_auc": sk.average_precision_score(positive, scores), "roc_auc": sk.roc_auc_score(positive, scores)}
    assert areas(*tensors) == pytest.approx(expected)
    best = max(sk.f1_score(positive, scores >= each) for each in scores)
    assert sk.f1_score(positive, scores >= best_threshold(*tensors)) == pytest.approx(best)


@pytest.mark.parametrize("weight", [None, "balanced"])
def test_a_rare_class_is_monitored_by_pr_auc_and_decided_by_a_threshold_from_validation(nodes, weight, tmp_path):
    run = distgnn.train(options(nodes, "fraud") | {"task.class_weight": weight, "run.dir": tmp_path})
    (table, answer), test = served(run, nodes, "test"), run.metrics["test"]
    true = (table["fraud"] == "fraud").to_numpy()
    assert next(iter(test)) == "pr_auc" and test["pr_auc"] > 0.6
    assert test["pr_auc"] == pytest.approx(sk.average_precision_score(true, answer["p_fraud"]))
    assert test["roc_auc"] == pytest.approx(sk.roc_auc_score(true, answer["p_fraud"]))
    assert test["f1"] == pytest.approx(sk.f1_score(true, answer["label"] == "fraud"))
    assert ((answer["p_fraud"] >= test["threshold"]) == (answer["label"] == "fraud")).all()
    assert answer["p_fraud"].mean() == pytest.approx(true.mean(), abs=0.025)  # class weights do not inflate it
    assert run.metrics["baseline"]["test"]["pr_auc"] == pytest.approx(true.mean())

    table, answer = served(run, nodes, "val")
    best = max(sk.f1_score(table["fraud"] == "fraud", answer["p_fraud"] >= p) for p in answer["p_fraud"].nlargest(60))
    assert run.metrics["val"]["f1"] == pytest.approx(best)


def test_balanced_weights_give_each_class_an_equal_share_of_the_loss(nodes):
    objective = setup_of(plain_values(options(nodes, "fraud") | {"task.class_weight": "balanced"})).objective
    count = objective.size("train")
    examples = objective.example_source.sample(0, np.arange(count), slice(None)).examples
    logits = torch.randn(count, 2, generator=torch.Generator().manual_seed(0))
    losses = torch.nn.functional.cross_entropy(logits, labels := examples.targets[0].long(), reduction="none")
    expected = (losses[labels == 0].mean() + losses[labels == 1].mean()) / 2
    assert objective.loss(examples, logits, torch.nn.Identity(), None) == pytest.approx(float(expected), rel=1e-5)


def test_calibration_makes_a_model_that_has_learned_noise_unsure_and_changes_no_label(nodes, tmp_path):
    noise = {"inputs.use": "embedding", "eval.every": 12, "train.lr": 0.05}
    raw, calibrated = (
        distgnn.train(options(nodes, "coin") | noise | {"task.calibrate": on, "run.dir": tmp_path / str(on)})
        for on in (False, True)
    )
    assert raw.metrics["test"]["loss"] > 1.5 and calibrated.metrics["test"]["loss"] < np.log(2) + 0.01
    assert raw.predict()["label"] == calibrated.predict()["label"]
    table, answer = served(calibrated, nodes, "test")
    assert calibrated.metrics["test"]["loss"] == pytest.approx(sk.log_loss(table["coin"], answer["p_1"]), rel=1e-4)


def test_regression_answers_in_the_users_units_and_passes_over_unknown_targets(nodes, tmp_path, capsys):
    run = distgnn.train(options(nodes, ["price", "age"]) | {"task": "regress", "train.lr": 0.02, "run.dir": tmp_path})
    (table, answer), test = served(run, nodes, "test"), run.metrics["test"]
    for name in ("price", "age"):
        known = table[name].notna().to_numpy()
        true, predicted = table[name][known], answer[name][known]
        assert test[f"r2/{name}"] == pytest.approx(sk.r2_score(true, predicted), rel=1e-4) and test[f"r2/{name}"] > 0.9
        assert test[f"rmse/{name}"] == pytest.approx(sk.root_mean_squared_error(true, predicted), rel=1e-4)
        mean = np.full(len(true), nodes.query("split == 'train'")[name].mean())
        assert run.metrics["baseline"]["test"][f"mae/{name}"] == pytest.approx(sk.mean_absolute_error(true, mean))
    assert main(["predict", f"run.dir={tmp_path}", "ids=n7,n3"]) == 0
    assert [line.split()[0] for line in capsys.readouterr().out.splitlines()] == ["id", "n7", "n3"]


def test_a_column_that_gives_the_target_away_is_refused(nodes):
    table = nodes[["id", "a", "price"]].assign(log_price=np.log(nodes["price"]))
    with pytest.raises(UserError, match=r'"log_price" .* gives the label away'):
        distgnn.prepare(options(table, "price", task="regress") | {"data.features": None})


@pytest.mark.parametrize(
    ("label", "keys", "message"),
    [
        ("fraud", {"task.positive": "fraudulent"}, "the classes are fine, fraud"),
        ("fraud", {"task.class_weight": {"bad": 3}}, "the classes are fine, fraud"),
        ("fraud", {"task": "regress"}, 'no number under "fraud"'),
        ("price", {}, "task=regress"),
    ],
)
def test_a_label_that_does_not_suit_the_task_is_refused(nodes, label, keys, message, tmp_path):
    with pytest.raises(UserError, match=message):
        distgnn.train(options(nodes, label) | keys | {"run.dir": tmp_path})


def test_evaluate_measures_newer_labels_that_the_run_has_not_used(nodes, tmp_path):
    old = nodes[:1000].assign(kind=np.where(nodes["a"][:1000] > 0, "up", "down"))
    run = distgnn.train(options(old, "kind") | {"run.dir": tmp_path})
    # A new class sorts first, so the newer data numbers its classes otherwise.
    newer = nodes.assign(kind=np.where(nodes["b"] > 2, "across", np.where(nodes["a"] > 0, "up", "down")))
    opened = distgnn.load(tmp_path, {"data.nodes": newer})
    metrics, fresh = opened.evaluate(), newer[(newer.index >= 1000) | (newer["split"] == "test")]
    assert metrics["counts"]["test"]["nodes"] == len(fresh) and "val" not in metrics
    assert metrics["test"]["accuracy"] == pytest.approx(
        sk.accuracy_score(fresh["kind"], opened.predict(fresh["id"])["label"].to_pylist())
    )
    assert metrics["test"]["micro_f1"] == pytest.approx(metrics["test"]["accuracy"])
    assert 0.9 < metrics["test"]["accuracy"] <= (fresh["kind"] != "across").mean() < 1
    with pytest.raises(UserError, match="no labelled example that the run did not"):
        distgnn.load(run.dir, {"data.nodes": old.assign(kind=old["kind"].where(old["split"] != "test"))}).evaluate()


@pytest.mark.parametrize("temporal", [False, True])
def test_evaluate_measures_later_rows_of_labelled_edges_without_their_own_messages(temporal, tmp_path):
    """The labels are coin flips, and the edges carry them. A row that saw its own edge would be right."""
    random = np.random.default_rng(0)
    rows = pd.DataFrame(random.integers(1500, size=(3000, 2)), columns=["src", "dst"]).query("src != dst")
    rows = rows.assign(time=np.arange(len(rows)) + 1.0, coin=(coin := random.integers(2, size=len(rows))), amount=coin)
    keys = SHORT | {"data.edge_label": "coin", "data.edge_features": "amount", "data.split": "time", "train.epochs": 2}
    keys |= {"data.multigraph": True, "sampler.temporal": temporal, "data.edges": rows[:2000], "run.dir": tmp_path}
    run = distgnn.train(keys)
    metrics = distgnn.load(tmp_path, {"data.edges": rows}).evaluate()
    assert metrics["counts"]["test"]["edges"] == pytest.approx(
        len(rows) - 2000 + run.metrics["counts"]["test"]["edges"], abs=5
    )
    assert metrics["test"]["roc_auc"] == pytest.approx(0.5, abs=0.06)
