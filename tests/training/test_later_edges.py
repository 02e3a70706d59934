"""Training under default keys on labels that only later edges betray, and answering from an example's past alone."""

import numpy as np
import pandas as pd
import pytest

import distgnn
from distgnn.system.errors import UserError
from tests.cases import QUICK, labelled_edges, payments

START = pd.Timestamp("2024-01-01")


@pytest.fixture
def train(tmp_path):
    return lambda options: distgnn.train(QUICK | {"data": "tables", "run.dir": str(tmp_path / "run")} | options)


def assert_at_chance(metrics, examples):
    """The standard error is that of the ROC-AUC of two even classes."""
    assert abs(metrics["test"]["roc_auc"] - 0.5) < 3 / np.sqrt(3 * examples)


def flagged_customers(count=1000):
    """Labels are coin flips. After the last customer has come, each one with the label 1 is sent to a desk."""
    random = np.random.default_rng(0)
    time, label = np.sort(random.uniform(0, 1000, count)), random.integers(2, size=count)
    customers = pd.DataFrame({"id": range(count), "time": time, "kind": "customer", "label": label})
    desks = pd.DataFrame({"id": range(count, count + 5), "time": 0, "kind": "desk"})
    src, dst, flagged = *random.integers(count, size=(2, 2 * count)), np.flatnonzero(label)
    met = pd.DataFrame({"src": src, "dst": dst, "time": np.maximum(time[src], time[dst]) + 1})
    sent = pd.DataFrame({"src": flagged, "dst": count + flagged % 5, "time": 2000 + time[flagged]})
    return pd.concat([customers, desks]), pd.concat([met, sent])


@pytest.mark.parametrize(
    "keys",
    [
        {},
        {"sampler.temporal": False},
        *(
            pytest.param(keys, marks=pytest.mark.slow)
            for keys in (
                {"sampler": "cluster"},
                {"sampler": "saint"},
                {"data.degree_encoding": 4},
                {"data.half_life": 500},
                {"task.inductive": True},
            )
        ),
    ],
    ids=str,
)
def test_edges_after_every_example_betray_no_label(keys, train):
    nodes, edges = flagged_customers()
    run = train({"data.nodes": nodes, "data.edges": edges, "data.split": "time", "train.epochs": 4} | keys)
    assert_at_chance(run.metrics, 100)


@pytest.mark.slow
def test_a_run_without_temporal_sampling_is_measured_on_new_labels_without_later_edges(train):
    """Its training examples are betrayed by edges within the training period, so the model looks for such edges."""
    nodes, edges = flagged_customers()
    edges["time"] = edges["time"].where(edges["time"] < 2000, edges["time"] - 1999)
    keys = {"sampler.temporal": False, "inputs.use": "features", "train.epochs": 10}
    run = train({"data.nodes": nodes.query("time < 700"), "data.edges": edges.query("time < 700")} | keys)
    assert run.metrics["train"]["roc_auc"] > 0.9
    assert_at_chance(distgnn.load(run.dir, {"data.nodes": nodes, "data.edges": edges}).evaluate(), 370)


@pytest.mark.slow
def test_with_time_turned_off_the_same_edges_betray_every_label(train):
    nodes, edges = flagged_customers()
    run = train({"data.nodes": nodes, "data.edges": edges, "data.split": "random", "train.epochs": 10})
    assert run.metrics["test"]["roc_auc"] > 0.95


def test_training_examples_learn_from_their_past_when_the_culprits_change(train):
    random, count = np.random.default_rng(0), 6000
    fraud, collectors = random.random(count) < 0.08, random.integers(300, size=(count // 300, 2))
    collector = collectors[np.arange(count) // 300, random.integers(2, size=count)]
    src, dst = random.integers(300, size=(2, count))
    edges = pd.DataFrame({"src": src, "dst": np.where(fraud, collector, dst), "fraud": fraud * 1})
    edges["paid_at"] = 1.7e9 + 7200 * np.arange(count)
    keys = {"data.edge_label": "fraud", "data.edge_features": ["fraud"], "model.layers": 1, "train.epochs": 10}
    assert train({"data.edges": edges} | keys).metrics["test"]["roc_auc"] > 0.9


def test_later_complaints_whose_dates_are_digits_betray_no_label(train):
    random, count = np.random.default_rng(0), 1000
    day, late = START + pd.to_timedelta(random.integers(300, size=count), "D"), random.integers(2, size=count)
    pairs = pd.DataFrame({"src": range(count), "dst": random.integers(20, size=count)})
    orders = pairs.assign(date=day.strftime("%Y-%m-%d"), late=late)
    complaints = pairs.assign(date=(day + pd.Timedelta(days=9)).strftime("%Y%m%d").astype(int))[late == 1]
    types = {"src_type": "customer", "dst_type": "shop"}
    edges = {"orders": {"path": orders, "edge_label": "late", **types}, "complaints": {"path": complaints, **types}}
    assert_at_chance(train({"data.edges": edges, "train.epochs": 4}).metrics, 100)


@pytest.fixture(scope="module")
def fraud(tmp_path_factory):
    """A run with learned embeddings on payments with dates, and those payments."""
    frame = payments(300, 20)
    frame["time"] = START + pd.to_timedelta(frame["time"], "D")
    keys = {"inputs.use": "embedding", "train.epochs": 1, "run.dir": str(tmp_path_factory.mktemp("fraud"))}
    return distgnn.train(QUICK | labelled_edges(frame) | keys | {"data.edge_id": "tx"}), frame


def test_pairs_score_alike_whatever_kind_of_time_they_have(fraud):
    run, frame = fraud
    pairs = frame[["src", "dst", "amount", "time"]][100::20]
    expected = run.score(pairs).to_pandas()
    assert not expected.equals(run.score(pairs.drop(columns="time")).to_pandas())
    for times in (pairs["time"].dt.strftime("%Y%m%d").astype(int), pairs["time"].dt.as_unit("ms").astype(np.int64)):
        pd.testing.assert_frame_equal(run.score(pairs.assign(time=times)).to_pandas(), expected)
    for number in (2024, 45400):
        with pytest.raises(UserError, match="not certain which are earlier"):
            run.score(pairs.assign(time=number))


def test_the_score_of_a_node_that_training_never_saw_does_not_depend_on_its_later_edges(fraud):
    run, frame = fraud
    first = frame[-1:].assign(tx="first", src=99, time=START + pd.Timedelta(days=200))

    def score_with(partner):
        later = first.assign(tx="later", dst=partner, time=START + pd.Timedelta(days=210))
        newer = distgnn.load(run.dir, {"data.edges": pd.concat([frame, first, later])})
        return newer.predict(["first"]).to_pandas()

    pd.testing.assert_frame_equal(score_with(3), score_with(10), check_exact=True)
