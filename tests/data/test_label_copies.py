"""Features that give the label away stop the preparation, and honest ones do not."""

import numpy as np
import pandas as pd
import pytest

from distgnn.data import Arrays, Tables, TargetSpec, prepare, stage, stage_graph
from distgnn.data.features.label_copies import copied_features, deciding_columns
from tests.data.advice import choices
from tests.data.graphs import NODES, PAIRS
from tests.data.node_tables import NEWER, N, configured, inheriting, random, refusal

VALUES = TargetSpec("values")
CLASS, AMOUNT, FLAGS = random(1).integers(4, size=N), random(2).lognormal(size=N), random(3).random((N, 6)) < 0.3
TAGS = ["|".join(np.array(list("abcdef"))[row]) or "g" for row in FLAGS]
ONE_HOT = {f"is_{k}": (k == CLASS) * 1 for k in range(4)}
HONEST = {"x": CLASS + random(4).normal(size=N), "feathers": (CLASS == 0) & (random(5).random(N) < 0.8)}


@pytest.mark.parametrize(
    ("label", "copies", "keys", "target_spec"),
    [
        (CLASS, {"state": np.array(list("wxyz"))[CLASS]}, {}, NODES),
        (CLASS == 0, {"refund": (CLASS == 0) * AMOUNT * 90}, {}, NODES),
        (CLASS, ONE_HOT, {}, NODES),
        (CLASS, {name: ~flags.astype(bool) for name, flags in list(ONE_HOT.items())[1:]}, {}, NODES),
        (CLASS, {"vector": [[float(k == each) for k in range(4)] for each in CLASS]}, {}, NODES),
        (TAGS, {"has_b": FLAGS[:, 1] * 1}, {"label_separator": "|"}, NODES),
        (TAGS, {"tags": TAGS}, {"label_separator": "|"}, NODES),
        (AMOUNT, {"log": np.log(AMOUNT)}, {}, VALUES),
        (CLASS, ONE_HOT, {}, VALUES),
    ],
)
def test_an_unnamed_copy_is_refused_with_two_ways_out_that_work(source, label, copies, keys, target_spec):
    tables = source({"label": label, "note": AMOUNT[::-1], **HONEST, **copies}, ignore="note", **keys)
    ignoring, naming = choices(refusal(tables, target_spec))
    assert sorted(ignoring["ignore"]) == sorted(["note", *copies])
    graph = prepare(configured(tables, ignoring), target_spec)
    assert graph.features("node").shape == (N, 2) and not graph.report["warnings"]
    graph = prepare(configured(tables, naming), target_spec)
    assert graph.features("node").shape[1] >= 2 + len(copies) and "the label away" in graph.report["warnings"][0]


def test_labels_that_are_not_learned_stop_nothing(source):
    tables = source({"label": CLASS, **ONE_HOT})
    assert not prepare(inheriting(tables, prepare(tables, PAIRS)), NEWER).report["warnings"]


def test_a_node_column_that_gives_its_edges_labels_away_is_refused():
    src, dst = random().integers(N, size=(2, 3 * N))
    edges = stage(pd.DataFrame({"src": src, "dst": dst, "fraud": CLASS[dst] == 0, "seen": CLASS[dst] == 0}))
    nodes = stage(pd.DataFrame({"id": range(N), "banned": CLASS == 0, **HONEST}))
    tables = Tables(nodes=nodes, edges=edges, edge_label="fraud")
    assert choices(refusal(tables))[0] == {"ignore": ["banned"]}
    (warning,) = prepare(configured(tables, {"ignore": "banned", "head_features": "seen"}), NODES).report["warnings"]
    assert '"seen"' in warning and "data.head_features" in warning


def test_a_copy_in_a_matrix_is_refused_by_its_columns(source):
    matrix = np.column_stack([*HONEST.values(), *ONE_HOT.values()])
    assert "columns 2, 3, 4, 5," in refusal(source({"label": CLASS}, features_path=stage(matrix)))
    edges = np.stack([np.arange(N), np.roll(np.arange(N), 1)])
    for label, target_spec in ((CLASS, NODES), (AMOUNT, VALUES)):
        graph = {"edge_index": edges, "x": np.column_stack([HONEST["x"], label]), "y": label}
        assert "column 1," in refusal(Arrays(path=stage_graph(graph)), target_spec)


@pytest.mark.parametrize("seed", range(20))
def test_features_that_are_strong_or_sparse_or_many_are_no_copies(seed):
    draw = random(seed)
    rows, classes = draw.choice([25, 60, 500]), draw.choice([2, 3, 10])
    labels = draw.choice(classes, rows, p=draw.dirichlet(np.ones(classes)))
    noisy = np.where(draw.random(rows) < 0.3, draw.integers(classes, size=rows), labels)
    features = np.column_stack([np.eye(rows), draw.random((rows, 300)) < 0.05, labels + draw.normal(0, 1, rows), noisy])
    assert not len(copied_features(features, labels))
    assert not deciding_columns(enumerate(features.T), labels)
    assert not len(copied_features(features, (draw.random((rows, 30)) < 0.1).astype(np.uint8)))
