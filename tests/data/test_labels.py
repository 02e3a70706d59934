"""A node table's labels and ids: what is pointed out or refused, with advice that works."""

import re

import numpy as np
import pytest

from distgnn.data import describe, prepare
from tests.data.graphs import NODES, PAIRS
from tests.data.node_tables import LABEL, N, advice, random, refusal


@pytest.mark.parametrize("none", ["unknown", -1, "?"])
def test_a_class_that_means_no_label_is_pointed_out_with_advice_that_works(source, none):
    column = {"label": [none] * 150 + [0, 1] * 25}
    graph = prepare(source(column, **advice(describe(prepare(source(column), NODES)), "missing")), NODES)
    assert graph.classes == ["0", "1"] and sum(graph.report["splits"].values()) == 50 and not graph.report["warnings"]


def test_the_classes_minus_one_and_one_are_no_cause_for_a_warning(source):
    assert not prepare(source({"label": 2 * LABEL - 1}), NODES).report["warnings"]


def test_a_list_of_missing_labels_is_no_label(source):
    graph = prepare(source({"label": ["a|b", "n/a", "a|n/a"]}, label_separator="|", missing="N/A"), NODES)
    assert graph.labels.tolist() == [[1, 1], [0, 0], [1, 0]] and sum(graph.report["splits"].values()) == 2


def test_unsplit_lists_of_labels_are_pointed_out_with_advice_that_works(source):
    column = {"label": ["a", "b", "a|b"] * 20}
    keys = advice(describe(prepare(source(column), NODES)), "label_separator")
    assert prepare(source(column, **keys), NODES).classes == ["a", "b"]


@pytest.mark.parametrize(
    ("labels", "cause"), [([f"Person {i}" for i in range(N)], "display names"), (random().random(N), "amounts")]
)
def test_a_label_column_that_holds_no_classes_is_refused_with_ways_out_that_work(source, labels, cause):
    columns = {"Label": labels, "group": LABEL}
    assert re.search(f"{cause}.*data.label.*task=link", refusal(source(columns)))
    assert prepare(source(columns, label="group"), NODES).classes == ["0", "1"]
    assert len(prepare(source(columns), PAIRS).pairs("train"))


def test_a_few_fractional_labels_are_classes_with_a_warning(source):
    graph = prepare(source({"label": [0.5, 1.0, 1.5, 2.5] * 20}), NODES)
    assert len(graph.classes) == 4 and "taken as a class" in graph.report["warnings"][0]


@pytest.mark.parametrize("leak", [np.where(LABEL, "closed", "open"), LABEL * random().uniform(5, 90, N)])
def test_a_column_that_gives_the_label_away_is_pointed_out_with_advice_that_works(source, leak):
    columns = {"refund state": leak, "honest": LABEL + random().normal(0, 0.5, N), "label": LABEL}
    (warning,) = prepare(source(columns), NODES).report["warnings"]
    graph = prepare(source(columns, ignore=re.search('data.ignore="(.*)"', warning)[1]), NODES)
    assert graph.features("node").shape == (N, 1) and not graph.report["warnings"]


@pytest.mark.parametrize("keys", [{}, {"skip_bad_rows": True}])
@pytest.mark.parametrize("shift", [900_000, 1])
def test_a_table_whose_other_column_has_the_edges_ids_is_refused_with_advice_that_works(source, shift, keys):
    columns = {"id": np.arange(N) + shift, "label": LABEL, "new_id": np.arange(N)}
    graph = prepare(source(columns, **advice(refusal(source(columns, **keys)), "id")), NODES)
    assert (graph.num_nodes, graph.num_edges) == (N, 2 * N)


def test_a_table_with_none_of_the_edges_ids_is_not_advised_to_drop_them_all(source):
    message = refusal(source({"id": [f"n{each}" for each in range(N)], "label": LABEL}))
    assert 'like "n0"' in message and "skip_bad_rows" not in message


@pytest.mark.parametrize("unknown", [2, 900])
def test_a_node_that_the_table_lacks_has_missing_features_and_is_counted(source, unknown):
    edges = {"src": np.arange(N + unknown), "dst": np.roll(np.arange(N + unknown), 1)}
    columns = {"x": random().normal(size=N), "kind": ["a", "b", "c", "d"] * 50, "label": LABEL, "split": ["train"] * N}
    graph = prepare(source(columns, edges), NODES)
    assert graph.num_nodes == N + unknown and (graph.labels[N:] == -1).all()
    assert graph.features("node")[-1, 1:].tolist() == [1, 0, 0, 0, 0] and f"{unknown} node ids" in describe(graph)
    assert prepare(source(columns, edges, skip_bad_rows=True), NODES).num_nodes == N
