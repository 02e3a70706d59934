"""A node table's labels and ids: what is pointed out or refused, with advice that works."""

import re

import numpy as np
import pytest

from distgnn.data import describe, prepare
from distgnn.data.features.labels import check_classes
from distgnn.data.raw_graph import RawNodes
from distgnn.system.errors import UserError
from tests.data.advice import choices
from tests.data.graphs import NODES, PAIRS
from tests.data.node_tables import LABEL, N, advice, configured, random, refusal


@pytest.mark.parametrize("none", ["unknown", -1, "?", "N/A"])
def test_a_class_that_means_no_label_is_refused_with_two_ways_out_that_work(source, none):
    column = {"label": [none] * 150 + [0, 1] * 25}
    missing, keep = choices(refusal(source(column)))
    graph = prepare(configured(source(column), missing), NODES)
    assert graph.classes == ["0", "1"] and sum(graph.report["splits"].values()) == 50 and not graph.report["warnings"]
    assert set(prepare(configured(source(column), keep), NODES).classes) == {"0", "1", str(none)}


def test_the_advice_keeps_the_values_that_are_listed_already(source):
    column = {"label": ["a", "b", "unknown", "?", "x", "none"] * 10}
    tables = source(column, missing="x", keep_classes="None")
    missing, keep = choices(refusal(tables))
    assert prepare(configured(tables, missing), NODES).classes == ["a", "b", "none"]
    assert prepare(configured(tables, keep), NODES).classes == ["?", "a", "b", "none", "unknown"]


def test_no_label_among_several_is_refused_too(source):
    assert "data.keep_classes=unknown" in refusal(source({"label": ["a|b", "unknown"] * 9}, label_separator="|"))


def test_the_classes_minus_one_and_one_are_no_cause_for_a_warning(source):
    assert not prepare(source({"label": 2 * LABEL - 1}), NODES).report["warnings"]


def test_a_list_of_missing_labels_is_no_label(source):
    graph = prepare(source({"label": ["a|b", "n/a", "a|n/a"]}, label_separator="|", missing="N/A"), NODES)
    assert graph.labels.tolist() == [[1, 1], [0, 0], [1, 0]] and sum(graph.report["splits"].values()) == 2


def test_unsplit_lists_of_labels_are_refused_with_advice_that_works(source):
    column = {"label": ["a", "b", "a|b"] * 20}
    keys = advice(refusal(source(column)), "label_separator")
    assert len(prepare(source(column, keep_classes=True), NODES).classes) == 3
    assert prepare(source(column, **keys), NODES).classes == ["a", "b"]


@pytest.mark.parametrize(
    ("labels", "cause"), [([f"Person {i}" for i in range(N)], "display names"), (random().random(N), "amounts")]
)
def test_a_label_column_that_holds_no_classes_is_refused_with_ways_out_that_work(source, labels, cause):
    columns = {"Label": labels, "group": LABEL}
    assert re.search(f"{cause}.*data.label.*task=link", refusal(source(columns)))
    assert prepare(source(columns, label="group"), NODES).classes == ["0", "1"]
    assert len(prepare(source(columns), PAIRS).pairs("train"))


@pytest.mark.parametrize("labels", [[0.5, 1.0, 1.5, 2.5] * 20, ["$5", "$7"] * 20, list(range(30)) * 3])
def test_fractions_prices_and_classes_with_few_examples_need_the_users_word(source, labels):
    message = refusal(source({"label": labels}))
    assert "task=regress" in message and choices(message) == [{"keep_classes": True}]
    assert len(prepare(source({"label": labels}, keep_classes=True), NODES).classes) == len(set(labels))


def test_labels_in_memory_are_checked_by_the_classes_that_occur():
    def check(labels, keep=None):
        classes = [str(number) for number in range(max(labels) + 1)]
        check_classes(RawNodes("node", len(labels), labels=np.array(labels, np.int32), classes=classes), "y", keep)

    check([0, 900, -1] * 30)
    check(range(100), keep=True)
    with pytest.raises(UserError, match=r"only one class.*data\.keep_classes=-1"):
        check([1, -1] * 30)
    with pytest.raises(UserError, match=r"100 different values.*task=regress"):
        check(range(100))


@pytest.mark.parametrize("keys", [{}, {"skip_bad_rows": True}])
@pytest.mark.parametrize("shift", [900_000, 1])
def test_a_table_whose_other_column_has_the_edges_ids_is_refused_with_advice_that_works(source, shift, keys):
    columns = {"id": np.arange(N) + shift, "label": LABEL, "new_id": np.arange(N)}
    graph = prepare(source(columns, **advice(refusal(source(columns, **keys)), "id")), NODES)
    assert (graph.num_nodes, graph.num_edges) == (N, 2 * N)


def test_a_table_with_none_of_the_edges_ids_is_not_advised_to_drop_them_all(source):
    message = refusal(source({"id": [f"n{each}" for each in range(N)], "label": LABEL}))
    assert 'like "n0"' in message and "skip_bad_rows" not in message


@pytest.mark.parametrize("keys", [{}, {"skip_bad_rows": True}])
def test_a_table_with_few_of_the_edges_ids_is_refused_even_if_bad_rows_are_skipped(source, keys):
    message = refusal(source({"id": np.arange(N) + N - 20, "label": LABEL}, **keys))
    assert "only 20 of their 200 ids" in message and "skip_bad_rows" not in message


@pytest.mark.parametrize("unknown", [2, 900])
def test_a_node_that_the_table_lacks_has_missing_features_and_is_counted(source, unknown):
    edges = {"src": np.arange(N + unknown), "dst": np.roll(np.arange(N + unknown), 1)}
    columns = {"x": random().normal(size=N), "kind": sorted("abcd" * 50), "label": LABEL, "split": ["train"] * N}
    graph = prepare(source(columns, edges), NODES)
    assert graph.num_nodes == N + unknown and (graph.labels[N:] == -1).all()
    assert graph.features("node")[-1, 1:].tolist() == [1, 0, 0, 0, 0] and f"{unknown} node ids" in describe(
        graph, warnings=True
    )
    assert prepare(source(columns, edges, skip_bad_rows=True), NODES).num_nodes == N
