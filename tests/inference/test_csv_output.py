"""Answers written as CSV are safe in a spreadsheet, and can be read back."""

import csv

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

import distgnn
from distgnn import UserError
from distgnn.cli import main
from tests.cases import QUICK

SHORT = QUICK | {"model.hidden": 8, "train.max_steps": 1}
ODD = ["=1+1", "'=1+1", "''=1+1", "@anna", "+49 170", "-5", "'-5", "-x", "'tis", 'say "hi"', "a,b", "a;b", "NA"]
USERS, ITEMS = [*ODD, *(f"u{n}" for n in range(8))], [*ODD, *(f"i{n}" for n in range(8))]


def cells(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.reader(file))


def is_safe(cell):
    return not cell.startswith(("=", "+", "@", "-")) or cell[1].isdigit() * (cell[0] == "-")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    random = np.random.default_rng(0)
    rows = [(user, ITEMS[item]) for user in USERS for item in random.choice(21, 8, replace=False)]
    keys = {"data": "interactions", "data.path": pd.DataFrame(rows, columns=["user", "item"]), "data.keep_ids": ["NA"]}
    return distgnn.train(SHORT | keys | {"run.dir": tmp_path_factory.mktemp("csv")})


def test_lists_are_read_back_as_pairs_and_as_ids_with_no_two_ids_merged(run, tmp_path):
    top, exact = tmp_path / "top.csv", run.recommend(k=3)
    run.recommend(k=3, out=top)
    assert all(is_safe(cell) for row in cells(top) for cell in row)
    assert len({row[0] for row in cells(top)[1:]}) == len(USERS)
    scored = run.score(top)
    assert (scored["src"], scored["dst"]) == (exact["user"], exact["item"])
    assert run.recommend(k=3, exclude_pairs=top) == run.recommend(k=3, exclude_pairs=exact) != exact

    run.similar(k=1, out=tmp_path / "similar.csv")
    keys = [f"similar_from={tmp_path}/similar.csv", "k=1", f"out={tmp_path}/again.parquet"]
    assert main(["recommend", f"run.dir={run.dir}", *keys]) == 0
    assert pq.read_table(tmp_path / "again.parquet") == run.similar(k=1)


def test_a_file_that_was_not_escaped_keeps_its_apostrophes(run, tmp_path):
    run.recommend(k=1, out=tmp_path / "top.csv", escape=False)
    assert run.score(tmp_path / "top.csv")["src"] == run.recommend(k=1)["user"]
    assert run.recommend("'=1+1", k=1)["user"].to_pylist() == ["'=1+1"]


def test_escaped_ids_do_not_become_new_nodes_of_new_data(run, tmp_path):
    run.recommend("@anna", k=2, items=ITEMS[-8:], out=tmp_path / "escaped.csv")
    with pytest.raises(UserError, match=r"'@anna.*escape=false"):
        distgnn.load(run.dir, {"data.path": tmp_path / "escaped.csv"}).recommend()
    run.recommend("@anna", k=2, items=ITEMS[-8:], out=tmp_path / "exact.csv", escape=False)
    assert distgnn.load(run.dir, {"data.path": tmp_path / "exact.csv"}).embeddings("user")["id"].to_pylist() == [
        "@anna"
    ]


def node_options(**columns):
    nodes = pd.DataFrame({"id": range(60), "x": np.random.default_rng(0).normal(size=60)} | columns)
    edges = pd.DataFrame({"src": range(59), "dst": range(1, 60)})
    return SHORT | {"data": "tables", "data.nodes": nodes, "data.edges": edges, "data.features": "x", "model": "mlp"}


def test_a_header_is_escaped(tmp_path):
    keys = {"task": "regress", "data.label": "=cost", "run.dir": tmp_path / "run"}
    distgnn.train(node_options(**{"=cost": np.arange(60.0) % 7}) | keys).predict(out=tmp_path / "costs.csv")
    assert cells(tmp_path / "costs.csv")[0] == ["id", "'=cost"]


@pytest.mark.parametrize(
    ("tags", "keys"), [(["a", "b", "c"], {"data.label_separator": ";"}), (["a", "b", "a;b", "=c", 'it\'s "d"'], {})]
)
def test_predicted_lists_of_labels_are_read_back_as_labels(tags, keys, tmp_path):
    options = node_options(label=[[tags[n % len(tags)], tags[(n + 1) % len(tags)]] for n in range(60)])
    run = distgnn.train(options | {"task.threshold": 0.01, "run.dir": tmp_path / "run"})
    run.predict(out=tmp_path / "tags.csv")
    graph = distgnn.prepare(options | keys | {"data.nodes": tmp_path / "tags.csv", "data.features": []})
    read = [{graph.classes[code] for code in np.flatnonzero(row)} for row in graph.labels]
    assert read == list(map(set, run.predict(graph.ids("node").to_pylist())["label"].to_pylist()))
    assert set(graph.classes) == set(tags)
