"""Training on tables as users bring them, with no keys but the paths."""

import shutil

import numpy as np
import pandas as pd
import pytest

import distgnn
from distgnn.data import stage
from distgnn.graph.catalog import Catalog
from tests.cases import QUICK, setup_of

SHORT = QUICK | {"train.epochs": 15}


def communities(labels, homophily, degree=3, seed=0):
    random = np.random.default_rng(seed)
    src = random.integers(len(labels), size=degree * len(labels))
    members, sizes = np.argsort(labels, kind="stable"), np.bincount(labels)
    alike = members[(np.cumsum(sizes) - sizes)[labels[src]] + random.integers(sizes[labels[src]])]
    anyone = random.integers(len(labels), size=len(src))
    return pd.DataFrame({"src": src, "dst": np.where(random.random(len(src)) < homophily, alike, anyone)})


def customers(size, seed=0):
    """A Unix time, a count up to 1e6 and a score each say something of the class. 2% of their cells are empty."""
    random = np.random.default_rng(seed)
    labels = random.integers(3, size=size)
    signals = pd.DataFrame(
        {
            "created": (1.6e9 + random.normal(1.5 * labels) * 2e7).round(),
            "visits": random.lognormal(6 + 3 * (labels == 1), 1.5).clip(0, 1e6).round(),
            "score": random.normal(2.0 * (labels == 2)),
        }
    )
    signals = signals.mask(random.random(signals.shape) < 0.02)
    return signals.assign(id=range(size), account=random.integers(10**14, 10**15, size), label=labels)


def train(folder, nodes, edges, options):
    folder.mkdir()
    nodes.to_csv(folder / "nodes.csv", index=False)
    edges.to_csv(folder / "edges.csv", index=False)
    paths = {"data.nodes": str(folder / "nodes.csv"), "data.edges": str(folder / "edges.csv")}
    return distgnn.train(SHORT | {"data": "tables", "run.dir": str(folder / "run")} | paths | options)


def test_a_raw_table_comes_within_two_points_of_the_same_table_cleaned(tmp_path):
    raw = customers(3000)
    edges, options = communities(raw.label.to_numpy(), 0.3), {"data.test_fraction": 0.4}
    signals = raw[["created", "visits", "score"]].assign(visits=np.log1p(raw.visits))
    cleaned = ((signals - signals.mean()) / signals.std()).fillna(0).assign(id=raw.id, label=raw.label)
    ours = train(tmp_path / "raw", raw, edges, options).metrics["test"]["accuracy"]
    theirs = train(tmp_path / "cleaned", cleaned, edges, options | {"data.scale": "none"}).metrics["test"]["accuracy"]
    assert theirs > 0.85 and ours > theirs - 0.02


@pytest.mark.parametrize("column", ["account_id", "country"])
def test_a_column_that_says_nothing_does_not_hide_the_communities(column, tmp_path):
    random, labels = np.random.default_rng(0), np.arange(400) % 2
    values = random.choice(["DE", "FR", "US"], 400) if column == "country" else random.integers(10**14, 10**15, 400)
    nodes = pd.DataFrame({"id": range(400), column: values, "label": labels})
    run = train(tmp_path / "a", nodes, communities(labels, 0.95, degree=5), {"train.epochs": 40})
    assert run.metrics["test"]["accuracy"] > 0.9


def test_features_that_do_fairly_well_get_no_embeddings_so_that_they_serve_new_nodes():
    nodes = customers(1000)
    tables = {"data.nodes": stage(nodes), "data.edges": stage(communities(nodes.label.to_numpy(), 0.9))}
    assert not setup_of({"data": "tables"} | tables).layout.embedded
    weak = {"data": "tables", "data.features": ["account"]} | tables
    assert setup_of(weak).layout.embedded and not setup_of(weak | {"task.inductive": True}).layout.embedded
    assert setup_of({"data": "tables", "task": "link", "data.features": ["score"]} | tables).layout.embedded


@pytest.mark.parametrize("model", ["sage", pytest.param("gat", marks=pytest.mark.slow)])
def test_a_class_that_only_the_amounts_show_is_learned(model, tmp_path):
    random, labels = np.random.default_rng(0), np.arange(400) % 2
    nodes = pd.DataFrame({"id": range(420), "x": random.random(420), "label": [*labels, *[None] * 20]})
    edges = pd.DataFrame({"src": np.arange(1200) % 400, "dst": random.integers(400, 420, 1200)})
    edges["amount"] = random.lognormal(3 + 4 * labels[edges.src])
    run = train(tmp_path / "a", nodes, edges, {"model": model, "data.edge_features": ["amount"], "train.epochs": 30})
    assert run.metrics["test"]["accuracy"] > 0.9


def test_random_purchases_with_reviews_an_hour_later_cannot_be_predicted(tmp_path):
    random = np.random.default_rng(0)
    buys = pd.DataFrame(random.integers(300, size=(3000, 2)), columns=["user", "item"])
    buys["time"] = random.integers(1.6e9, 1.7e9, len(buys))
    edges = {}
    for name, rows in (("buys", buys), ("reviews", buys.assign(time=buys.time + 3600))):
        rows.to_csv(tmp_path / f"{name}.csv", index=False)
        edges[name] = {"path": str(tmp_path / f"{name}.csv"), "src_type": "user", "dst_type": "item"}
    options = {"data": "tables", "data.edges": edges, "data.split": "time", "task": "link", "task.target": "buys"}
    run = distgnn.train(SHORT | options | {"run.dir": str(tmp_path / "run")})
    assert abs(run.metrics["test"]["auc"] - 0.5) < 0.06


@pytest.mark.parametrize("ranks", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_a_run_predicts_on_newer_data_with_gaps_and_new_categories(ranks, tmp_path):
    nodes = customers(1000).assign(country=np.random.default_rng(0).choice(["DE", "FR"], 1000))
    train(tmp_path / "a", nodes, communities(nodes.label.to_numpy(), 0.3), {"launch.nproc": ranks})
    newer = customers(600, seed=1).assign(id=range(5000, 5600), country=["DE", "Atlantis", None] * 200)
    newer = newer[newer.label > 0].reset_index(drop=True)  # so that an encoder fitted anew would shift every column
    edges = communities(newer.label.to_numpy(), 1).map(newer.id.get)
    newer.drop(columns=["label", "account"]).to_csv(tmp_path / "nodes.csv", index=False)
    edges.to_csv(tmp_path / "edges.csv", index=False)
    paths = {"data.nodes": str(tmp_path / "nodes.csv"), "data.edges": str(tmp_path / "edges.csv")}
    predicted = distgnn.load(tmp_path / "a/run", paths).predict().to_pandas()
    assert (predicted["label"].astype(int) == newer.label).mean() > 0.9


def test_a_warm_start_keeps_the_encoder_and_needs_neither_its_parent_nor_the_cache_later(tmp_path, monkeypatch):
    monkeypatch.setenv("DISTGNN_CACHE", str(tmp_path / "cache"))
    nodes = customers(300)
    edges = communities(nodes.label.to_numpy(), 0.3)
    train(tmp_path / "a", nodes, edges, {"train.epochs": 1})
    options = {"train.epochs": 1, "train.init_from": str(tmp_path / "a/run")}
    run = train(tmp_path / "b", nodes.assign(score=nodes.score * 50), edges, options)
    before, after = (Catalog(tmp_path / name / "run/catalog").encoders.fitted for name in "ab")
    assert before == after
    shutil.rmtree(tmp_path / "a")
    shutil.rmtree(tmp_path / "cache")
    assert run.evaluate()["val"] == pytest.approx(run.metrics["val"])
    paths = {f"data.{name}": str(tmp_path / f"b/{name}.csv") for name in ("nodes", "edges")}
    options |= {"data": "tables", "run.dir": str(tmp_path / "b/run"), "train.epochs": 2}
    assert distgnn.train(QUICK | paths | options).metrics["epochs"] == 2
