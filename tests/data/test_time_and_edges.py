"""Labelled edges, multigraphs and splits by time, against the user's own tables."""

from collections import Counter

import numpy as np
import pandas as pd
import pytest

import distgnn
from distgnn.config.compose import compose
from distgnn.data import stage
from distgnn.system.errors import UserError
from tests.cases import labelled_edges, payments
from tests.data.graphs import members, stored

FRAME = payments(400, 10)
DATED = FRAME.assign(time=pd.Timestamp("2024-01-01") + pd.to_timedelta(FRAME["time"], "D"))
EDGES = labelled_edges(FRAME) | {"data.edge_id": "tx", "data.scale": "none"}
UNTIMED = {"data.split": "random"}
TEMPORAL = {"sampler.temporal": True}


def rows_in(graph, split):
    return set(graph.row_ids().take(graph.rows_of(split)).to_pylist())


def message_pairs(graph, relation=0):
    dst = np.arange(graph.num_nodes).repeat(np.diff(graph.indptr))
    own = slice(None) if graph.relation is None else graph.relation == relation
    return Counter(zip(graph.indices[own].tolist(), dst[own].tolist(), strict=True))


def test_each_row_keeps_its_ends_label_time_and_own_columns():
    graph = distgnn.prepare(EDGES | TEMPORAL)
    rows, found = graph.rows, FRAME.set_index("tx").loc[graph.row_ids().to_pylist()]
    assert len(rows.ends) == len(FRAME) and rows.ends.tolist() == found[["src", "dst"]].to_numpy().tolist()
    assert [graph.classes[label] for label in graph.labels] == found["fraud"].tolist()
    assert rows.time.tolist() == found["time"].tolist()
    np.testing.assert_allclose(rows.features, found[["amount"]], rtol=1e-6)
    assert [relation.name for relation in graph.schema.relations] == ["edge", "rev_edge"]


@pytest.mark.parametrize(
    "options", [UNTIMED, UNTIMED | {"data.multigraph": True}, TEMPORAL], ids=["merged", "multigraph", "temporal"]
)
def test_the_order_of_the_rows_changes_nothing(options):
    shuffled = {"data.edges": FRAME.sample(frac=1, random_state=1)}
    assert stored(distgnn.prepare(EDGES | options)) == stored(distgnn.prepare(EDGES | options | shuffled))


@pytest.mark.parametrize("split", ["random", "time"])
def test_a_multigraph_has_an_edge_each_way_for_each_training_row_and_none_for_the_others(split):
    graph = distgnn.prepare(EDGES | {"data.multigraph": True, "data.split": split, "sampler.temporal": False})
    train = FRAME[FRAME["tx"].isin(rows_in(graph, "train"))]
    assert 280 < len(train) < 360
    assert message_pairs(graph) == Counter(zip(train["src"], train["dst"], strict=True))
    assert message_pairs(graph, 1) == Counter(zip(train["dst"], train["src"], strict=True))
    own = graph.rows_of("train")
    assert (np.sort(graph.indices[graph.rows.edges[own]]) == np.sort(graph.rows.ends[own])).all()
    assert (graph.edge_features[graph.rows.edges[own], 0] == graph.labels[own, None]).all()
    assert (graph.rows.edges[graph.rows_of("test")] == -1).all()


def test_without_a_multigraph_all_rows_between_two_nodes_are_in_one_split():
    graph = distgnn.prepare(EDGES | UNTIMED)
    train, val, test = ({frozenset(pair) for pair in graph.pairs(name).tolist()} for name in ("train", "val", "test"))
    assert val and test and not train & (val | test)
    assert set(map(frozenset, message_pairs(graph))) == train and max(message_pairs(graph).values()) == 1


def test_a_multigraph_for_links_keeps_the_repeats_of_training_pairs_alone():
    graph = distgnn.prepare({"data": "tables", "data.edges": FRAME, "data.multigraph": True} | UNTIMED)
    train = set(map(frozenset, graph.pairs("train").tolist()))
    rows = [pair for pair in zip(FRAME["src"], FRAME["dst"], strict=True) if frozenset(pair) in train]
    assert len(rows) < len(FRAME) and message_pairs(graph) == Counter(rows + [pair[::-1] for pair in rows])


def test_dates_cut_rows_pairs_and_nodes():
    cuts = {"data.val_start": "2024-05-01", "data.test_start": "2024-06-01"}
    graph = distgnn.prepare(EDGES | cuts | {"data.edges": DATED})
    assert rows_in(graph, "val") == set(DATED.query("'2024-05-01' <= time < '2024-06-01'")["tx"])
    assert rows_in(graph, "test") == set(DATED.query("time >= '2024-06-01'")["tx"])

    graph = distgnn.prepare({"data": "tables", "data.edges": DATED.assign(dst=np.arange(400) + 10)} | cuts)
    assert len(graph.pairs("test")) == (DATED["time"] >= "2024-06-01").sum()

    nodes = pd.DataFrame(
        {"id": range(10), "date": pd.date_range("2024-04-25", periods=10, freq="5D"), "label": [0, 1] * 5}
    )
    graph = distgnn.prepare({"data": "tables", "data.edges": DATED, "data.nodes": nodes} | cuts)
    assert [members(graph, name) for name in ("train", "test")] == [{"0", "1"}, {"8", "9"}]
    assert not graph.schema.node_types[0].feature_width


def test_the_shares_of_a_split_by_time_are_of_the_labelled_rows():
    frame = FRAME.assign(time=np.arange(400), fraud=FRAME["fraud"].where(FRAME.index < 200))
    graph = distgnn.prepare(EDGES | {"data.edges": frame, "data.split": "time"})
    assert rows_in(graph, "test") == set(frame["tx"][180:200]) and len(graph.rows.ends) == 400


def test_held_out_files_bring_their_labels_and_times():
    files = {"data.edges": FRAME[:300], "data.val_path": stage(FRAME[300:350]), "data.test_path": stage(FRAME[350:])}
    graph = distgnn.prepare(EDGES | TEMPORAL | files)
    assert rows_in(graph, "test") == set(FRAME["tx"][350:])
    assert sorted(graph.rows.time[graph.rows_of("test")]) == FRAME["time"][350:].tolist()


def test_the_task_follows_from_the_labels():
    tasks = [compose([], EDGES | {"data.edge_label": name})["task"]["_target_"] for name in ("chargeback", "amount")]
    assert tasks == ["distgnn.tasks.Classify", "distgnn.tasks.Regress"]


def test_a_label_called_weight_does_not_weigh_the_messages():
    frame = FRAME.rename(columns={"amount": "weight"})
    options = {"data": "tables", "data.edges": frame, "data.edge_label": "weight", "data.multigraph": True} | UNTIMED
    assert distgnn.prepare(options).weight is None


def test_what_flatters_the_metrics_is_warned_of():
    def warnings(options):
        return " ".join(distgnn.prepare(EDGES | options).report["warnings"])

    assert not warnings({}) and not warnings({"data.split": "random"})
    assert '"chargeback"' in warnings(TEMPORAL | {"data.head_features": ["amount", "chargeback"]})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"data.head_features": ["fraud"]}, "the head would see the answer"),
        ({"data.edge_label": None, "task": "link"}, "needs data.edge_label"),
        ({"data.edge_label": "tx", "task": "classify"}, "400 different values for 400 rows"),
        ({"data.val_start": "2030-01-01"}, "the examples run from time 0"),
        ({"data.val_start": "May"}, "no number and no date"),
        ({"data.val_start": 150, "data.test_start": 100}, "must be before"),
        ({"data.val_start": 150, "data.split": "random"}, "Set it to time"),
        (TEMPORAL | {"data.edges": FRAME.drop(columns="time")}, "data.time"),
        (TEMPORAL | {"data.degree_encoding": 4}, "its future"),
        (TEMPORAL | {"task": "link", "data.split": "random"}, "pairs must be split by time"),
    ],
)
def test_a_mistake_is_named(options, message):
    with pytest.raises(UserError, match=message):
        distgnn.prepare(EDGES | options)
