"""A fitted encoder sees no held-out row, and stays the same for newer data."""

import json

import numpy as np
import pandas as pd
import pytest

from distgnn.data import Interactions, Tables, TargetSpec, describe, prepare, stage
from distgnn.data.features.encoder import smallest
from distgnn.data.out_of_core import chunked
from distgnn.graph.encoders import read_encoders
from distgnn.system.errors import UserError
from tests.data.graphs import PAIRS, stored
from tests.data.node_tables import NEWER, N, inheriting, line, random, raw_columns, refusal


def test_newer_data_is_encoded_as_the_training_data_was(source):
    columns = raw_columns()
    graph = prepare(source(columns), PAIRS)
    newer = {name: list(values[160:170]) for name, values in reversed(columns.items()) if name != "name"}
    newer["country"][0], newer["active"][1], newer["extra"] = "Atlantis", None, list(range(10))
    found = prepare(inheriting(source(newer), graph), NEWER)
    assert found.report["encodings"] == graph.report["encodings"] and found.key != prepare(source(newer), NEWER).key
    assert (found.features("node")[2:] == graph.features("node")[162:170]).all()
    assert "1 row with a category that the encoder was not fitted on" in line(found, "country")
    assert line(found, "active").endswith("1 missing value filled")
    del newer["late"]
    assert 'lacks "late"' in refusal(inheriting(source(newer), graph), NEWER)


@pytest.mark.parametrize(
    ("name", "change", "words"),
    [
        ("age", lambda age: age * 365, "another scale"),
        ("income", lambda income: income / 1000, "another scale"),
        ("score", lambda score: score / 100, "another scale"),
        ("age", lambda age: np.where(np.arange(N) < 50, np.nan, age), "50 of 200 rows have no value"),
        ("city", lambda city: np.where(np.arange(N) < 30, "Bern", city), "30 of 200 rows have a category"),
    ],
)
def test_newer_data_that_differs_from_the_training_data_is_reported(source, name, change, words):
    def columns(seed):
        draw = random(seed)
        numbers = {"age": draw.normal(40, 12, N), "income": draw.lognormal(10, 2, N), "score": draw.normal(size=N)}
        return numbers | {"city": draw.choice(["Lima", "Oslo"], N)}

    graph, newer = prepare(source(columns(0)), PAIRS), columns(1)
    assert not prepare(inheriting(source(newer), graph), NEWER).report["warnings"]
    (warning,) = prepare(inheriting(source(newer | {name: change(newer[name])}), graph), NEWER).report["warnings"]
    assert f'"{name}"' in warning and words in warning


def test_a_warm_start_keeps_each_encoding_unless_its_keys_change(source):
    x = random().normal(500, 100, N)
    graph = prepare(source({"x": x}), PAIRS)
    shifted = {"x": x + 100, "note": [f"text {each}" for each in range(N)]}
    kept = prepare(inheriting(source(shifted), graph), PAIRS)
    np.testing.assert_allclose(kept.features("node"), graph.features("node") + 100 / x.std(), atol=1e-5)
    assert kept.report["encodings"] == graph.report["encodings"]
    refitted = prepare(inheriting(source(shifted, scale="quantile"), graph), PAIRS)
    assert abs(refitted.features("node").mean()) < 0.05 and refitted.report["encodings"] != graph.report["encodings"]


def test_encoders_of_a_later_release_are_refused(tmp_path):
    (tmp_path / "encoders.json").write_text(json.dumps({"format": 99}))
    with pytest.raises(UserError, match="99"):
        read_encoders(tmp_path)


def test_the_sample_is_bounded_and_does_not_depend_on_the_batches(monkeypatch):
    keys = random().integers(2**63, size=1000).astype(np.uint64)
    for order, chunk in ((np.arange(1000), 1000), (random().permutation(1000), 59)):
        monkeypatch.setattr(chunked, "CHUNK", chunk)
        assert order[smallest(keys[order], 50)].tolist() == np.argsort(keys)[:50].tolist()


def test_under_a_split_by_time_nothing_later_shapes_the_encoder(write):
    def encoders(late):
        log = pd.DataFrame({"user": np.arange(100) % 10, "item": range(100), "time": range(100)})
        log["price"] = np.where(log.time < 80, 10.0 * log.time, late)
        items = pd.DataFrame({"item_id": range(100), "size": log.price + 0.5})
        keys = {"path": stage(log), "item_features": stage(items), "edge_features": "price", "split": "time"}
        return [read_encoders(prepare(Interactions(**keys), TargetSpec("pairs", refit=refit)).path) for refit in (0, 1)]

    assert encoders(5) == encoders(1e9)[::-1]


def test_edge_columns_are_encoded_before_repeats_are_merged_in_any_order(write):
    rows = ["a,b,card,10,7", "b,c,cash,,8", "a,b,cash,30,7", "c,d,card,20,7"]
    keys = {"edge_features": ["amount", "how", "till"], "categorical": "till", "scale": "none", "directed": True}
    graphs = [
        prepare(Tables(edges=write("edges.csv", "\n".join(["src,dst,how,amount,till", *each])), **keys), NEWER)
        for each in (rows, rows[::-1])
    ]
    assert graphs[0].edge_features.tolist() == [[20, 0, 0.5, 0.5, 1, 0], [20, 1, 0, 1, 0, 1], [20, 0, 1, 0, 1, 0]]
    assert stored(graphs[0]) == stored(graphs[1])


def test_held_out_files_bring_their_edge_features_into_a_refit(write):
    keys = {"edge_features": "x", "scale": "none", "directed": True, "edges": write("e.csv", "src,dst,x\na,b,1\n")}
    keys |= {"val_path": write("v.csv", "x,src,dst\n5,b,c\n"), "test_path": write("t.csv", "src,dst\nc,d\n")}
    assert prepare(Tables(**keys), TargetSpec("pairs", refit=True)).edge_features.tolist() == [[1], [5]]


@pytest.mark.parametrize("refit", [False, True])
def test_every_relation_with_a_time_is_cut_at_the_same_moments(refit):
    def relation(times):
        frame = pd.DataFrame({"user": np.arange(100) % 7 + 7 * (not times), "item": range(100), **times})
        return {"path": stage(frame.iloc[: 100 - (len(times) == 0)]), "src_type": "user", "dst_type": "item"}

    edges = {"buys": relation({"time": range(100)}), "rates": relation({"date": np.arange(100) + 4.5})}
    graph = prepare(
        Tables(edges=edges | {"sees": relation({})}, split="time"), TargetSpec("pairs", "buys", refit=refit)
    )
    counts = dict(zip((each.name for each in graph.schema.relations), np.bincount(graph.relation), strict=True))
    assert [counts[name] for name in ("buys", "rates", "sees")] == [80 + 10 * refit, 75 + 10 * refit, 99]
    assert "sees: no times" in describe(graph)
