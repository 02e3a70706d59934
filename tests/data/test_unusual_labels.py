"""Labels that are no classes, absent, or decided by a feature."""

import numpy as np
import pandas as pd
import pytest

from distgnn.data import Arrays, Tables, TargetSpec, prepare, stage, stage_graph, to_dgl
from distgnn.graph.encoders import read_encoders

RING = np.array([[0, 1, 2, 3], [1, 2, 3, 0]])


@pytest.mark.parametrize("y", [[[3, 4], [5, 6], [1, 2], [0, 9]], [1, 2, 3, 100_000]])
def test_integers_that_are_no_classes_reach_a_users_own_loop(y):
    source = Arrays(path=stage_graph({"edge_index": RING, "y": np.array(y)}))
    assert prepare(source, TargetSpec("given")).labels.tolist() == y


def test_rows_to_score_need_no_edge_features_where_the_head_has_none():
    rows = pd.DataFrame({"src": range(40), "dst": range(1, 41), "y": ["a", "b"] * 20, "fee": np.arange(40) / 7})
    keys = {"edges": stage(rows), "edge_label": "y", "edge_features": "fee"}
    fitted = read_encoders(prepare(Tables(**keys), TargetSpec("nodes")).path).fitted
    newer = Tables(**keys, append=stage(pd.DataFrame({"src": [0], "dst": [9]}))).inheriting(fitted)
    assert len(prepare(newer, TargetSpec("nodes", everything=True)).labels) == 41


def test_to_dgl_keeps_numbers_to_predict_and_needs_no_labels():
    pytest.importorskip("dgl")
    y = [0.5, 1.25, -2.75, 3.0]
    source = Arrays(path=stage_graph({"edge_index": RING, "y": np.array(y)}))
    assert to_dgl(prepare(source, TargetSpec("values"))).ndata["label"].tolist() == y
    assert "label" not in to_dgl(prepare(source, TargetSpec("unlabelled"))).ndata


def test_a_migrated_run_stops_only_at_a_plain_copy_of_the_label():
    from distgnn import UserError

    label, edges = np.arange(200) % 2, stage(pd.DataFrame({"src": range(199), "dst": range(1, 200)}))

    def graph(column, **keys):
        nodes = stage(pd.DataFrame({"id": range(200), "label": label, "age": column}))
        return prepare(Tables(edges=edges, nodes=nodes, **keys), TargetSpec("nodes"))

    age = 20 + 30 * label + np.random.default_rng(0).random(200)
    assert "gives the label away" in graph(age, allows_deciding_columns=True).report["warnings"][0]
    for column, keys in ((age, {}), (label * 5, {"allows_deciding_columns": True})):
        with pytest.raises(UserError, match="gives the label away"):
            graph(column, **keys)
