"""Runs that stored no encoder, because their features are unscaled, get the same features from the tables today."""

import json
from pathlib import Path

import numpy as np
import pytest
import yaml

from distgnn.data import Interactions, Tables, TargetSpec, prepare, stage
from distgnn.graph.graph import StoredGraph
from distgnn.graph.store import digest
from distgnn.runs.migrate_features import unscaled_encoders
from tests.data.graphs import NODES, PAIRS
from tests.data.node_tables import NEWER, inheriting

RELEASE = Path(__file__).parents[1] / "launch/fixtures/release-1"
CATALOG = {"schema": {"node_types": [{"name": "node"}], "relations": [{"name": "edge"}]}}


def unscaled(source):
    data = {"category_width": source.category_width, "label_separator": source.label_separator}
    return source.inheriting(unscaled_encoders(data, CATALOG))


@pytest.mark.parametrize(
    ("run", "kind", "target_spec"),
    [("classify", Tables, NODES), ("interactions-lightgcn-1f4be1ca", Interactions, TargetSpec("pairs"))],
)
def test_the_stored_graph_is_built_again_bit_for_bit(monkeypatch, run, kind, target_spec):
    monkeypatch.chdir(RELEASE)
    data = yaml.safe_load(Path("runs", run, "config.yaml").read_text())["data"]
    catalog = json.loads(Path("runs", run, "catalog/catalog.json").read_text())
    source = kind(**{key: value for key, value in data.items() if key != "_target_"})
    graph = prepare(source.inheriting(unscaled_encoders(data, catalog)), target_spec)
    stored = StoredGraph(RELEASE / "cache/graphs" / catalog["graph"])
    assert graph.report["encodings"] == catalog["encodings"] and graph.schema == stored.schema
    for file in set(stored.path.glob("*.npy")) - {stored.path / "relation_degree.npy"}:  # it is not read
        assert np.load(graph.path / file.name).tobytes() == np.load(file).tobytes(), file.name


def test_other_runs_need_no_encoders():
    assert unscaled_encoders({"category_width": 64, "version": 2}, CATALOG) is None
    assert unscaled_encoders({"_target_": "distgnn.data.Synthetic"}, CATALOG) is None


def test_all_numbers_are_taken_as_they_are_and_nothing_else(source):
    columns = {"x10": [5e5, 20, 7], "x2": [1, 1, 1], "zip": [10, 11, 12], "city": list("aab")}
    graph = prepare(unscaled(source(columns)), PAIRS)
    assert graph.features("node").tolist() == [[1, 5e5, 10], [1, 20, 11], [1, 7, 12]]
    assert graph.report["encodings"] == {"node": digest([3, [["x2", "x10", "zip"], [False, 0, 0]]])}


@pytest.mark.parametrize(("separator", "names"), [(None, ["3", "a|b"]), ("|", ["3.0", "a", "b"])])
def test_lists_come_first_then_numbers_the_matrix_and_categories(source, separator, names):
    columns = {"age": [30, 40], "place": ["[1, 2]", "[3, 4]"], "kind": ["3.0", "a|b"]}
    keys = {"features": ["age", "place"], "categorical": "kind", "category_width": 0, "label_separator": separator}
    tables = source(columns, features_path=stage(np.array([[7.0], [8.0]])), **keys)
    graph, rest = prepare(unscaled(tables), PAIRS), len(names) - 1
    assert graph.features("node").tolist() == [[1, 2, 30, 7, 1, *[0] * rest], [3, 4, 40, 8, 0, *[1] * rest]]
    assert graph.report["encodings"] == {"node": digest([5 + rest, [["age", "place", ["kind", names]], [False, 0, 0]]])}
    again = prepare(inheriting(tables, graph), NEWER)
    assert again.report["encodings"] == graph.report["encodings"]
    assert (again.features("node") == graph.features("node")).all()


def test_a_missing_value_in_newer_data_keeps_the_width_and_is_reported(source):
    graph = prepare(unscaled(source({"age": [30, None, 50]})), NEWER)
    assert graph.features("node").tolist() == [[30], [0], [50]] and "1 missing value" in graph.report["warnings"][0]
