"""`data.memory_gb` bounds what `prepare` holds, and changes nothing in the graph."""

import json
import logging
import shutil
import time
import tracemalloc
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from distgnn import Graph
from distgnn.data import Interactions, Tables, TargetSpec, prepare
from distgnn.data.out_of_core import chunked, progress, sorting, spill
from distgnn.system.errors import RunError
from tests.data.graphs import NODES, PAIRS, ids

TEMPORAL = TargetSpec("pairs", temporal=True)


def tables(write, rows=1500, nodes=120):
    random = np.random.default_rng(0)
    src, dst = (random.random((2, rows)) ** 2 * nodes).astype(int)
    edges = {"src": src, "dst": dst, "weight": random.random(rows) + 0.1, "time": random.integers(500, size=rows)}
    edges |= {"amount": random.normal(size=rows), "fraud": random.choice(["yes", "no"], rows)}
    order = random.permutation(nodes)
    columns = {"label": order % 3, "age": random.normal(size=nodes), "city": random.choice(list("abcd"), nodes)}
    columns["vector"] = random.random((nodes, 5)).tolist()

    def text(numbers):
        return [str(number) if number % 3 else f"n{number}" for number in numbers]

    return {
        "log": write("log.parquet", {"user": src, "item": 3 * dst, "time": edges["time"]}),
        "sparse": write("sparse.parquet", {"user": src * 10**12 - 10**13, "item": text(dst)}),
        "edges": write("edges.parquet", edges),
        "nodes": write("nodes.parquet", {"id": order, **columns}),
        "text": write("text.csv", [("src", "dst"), *zip(text(src), text(dst), strict=True)]),
        "text_nodes": write("text_nodes.parquet", {"id": text(order), **columns}),
    }


CASES = {
    "a log": lambda f: (Interactions(path=f["log"]), PAIRS),
    "the last of a core": lambda f: (Interactions(path=f["log"], split="last", k_core=5, weight="count"), PAIRS),
    "sparse ids one way": lambda f: (Interactions(path=f["sparse"], directed=True, self_loops=True), PAIRS),
    "in time": lambda f: (Tables(edges=f["edges"], edge_features="amount", split="time"), TEMPORAL),
    "text ids": lambda f: (Tables(edges=f["text"], nodes=f["text_nodes"], labels_per_class=9, self_loops=True), NODES),
    "directed": lambda f: (Tables(edges=f["edges"], nodes=f["nodes"], directed=True, degree_encoding=4), PAIRS),
    "labelled rows": lambda f: (
        Tables(edges=f["edges"], edge_label="fraud", head_features="amount", multigraph=True),
        NODES,
    ),
}


def contents(graph):
    files = {path.name: path.read_bytes() for path in graph.path.glob("*.npy")}
    encoders = [json.loads(path.read_text()) for path in graph.path.glob("encoders.json")]
    return files, encoders, ids(graph), graph.report


@pytest.fixture
def no_memory(monkeypatch):
    """Call it, and a budget of a few kilobytes then puts every array on disk, and makes every sort a merge."""

    def begin():
        monkeypatch.setattr(chunked, "CHUNK", 97)
        monkeypatch.setattr(spill, "_SMALL", 512)
        monkeypatch.setattr(sorting, "_FAN_IN", 3)
        return 2**-18

    return begin


@pytest.mark.parametrize("case", CASES)
def test_the_graph_is_the_same_bit_for_bit_under_any_budget(case, write, empty_cache, no_memory):
    source, target_spec = CASES[case](tables(write))
    ample = prepare(source, target_spec)
    wanted = contents(ample)
    shutil.rmtree(empty_cache)
    tight = prepare(replace(source, memory_gb=no_memory()), target_spec)
    assert tight.key == ample.key and contents(tight) == wanted
    assert not list(empty_cache.glob("scratch/*"))


@pytest.mark.parametrize("numbers", [[3, 0, 2, 1], [9, 4, 0, 7], [-1, 2, 0, 5], [2**40, 10, 9, 2**62]])
def test_whole_numbers_are_the_same_ids_in_a_column_of_integers_and_of_text(write, numbers):
    columns = {"user": np.repeat(numbers, 4), "item": np.tile(numbers, 4)}
    as_text = {name: column.astype(str) for name, column in columns.items()}
    one, other = (
        prepare(Interactions(path=write(f"{place}.parquet", each), test_fraction=0.4), PAIRS)
        for place, each in enumerate((columns, as_text))
    )
    assert contents(one)[:3] == contents(other)[:3]


@given(st.lists(st.integers(-3, 20), max_size=150), st.sampled_from([2**-22, 2**-20, 1]))
def test_rows_are_sorted_as_numpy_sorts_them(values, gigabytes):
    keys = np.array(values, np.int64)
    with pytest.MonkeyPatch.context() as patch, spill.limited_to(gigabytes):
        patch.setattr(chunked, "CHUNK", 5)
        patch.setattr(spill, "_SMALL", 0)
        patch.setattr(sorting, "_FAN_IN", 3)
        assert sorting.sort_values(chunked.copy(keys)).tolist() == sorted(values)
        assert sorting.lexsort((keys // 4, keys % 4)).tolist() == np.lexsort((keys // 4, keys % 4)).tolist()


@pytest.mark.parametrize("large", ["edges", "features"])
def test_no_array_as_long_as_the_input_is_held_in_memory(large, write, empty_cache, monkeypatch):
    rows, nodes, width = (500_000, 2000, 1) if large == "edges" else (1000, 32_000, 64)
    random = np.random.default_rng(0)
    edges = {"src": random.integers(nodes, size=rows), "dst": random.integers(nodes, size=rows)}
    vectors = pa.FixedSizeListArray.from_arrays(random.random(nodes * width, np.float32), width)
    files = {"edges": write("e.parquet", edges), "nodes": write("n.parquet", {"id": range(nodes), "x": vectors})}
    prepare(*CASES["text ids"](tables(write)))  # for the imports
    monkeypatch.setattr(chunked, "CHUNK", 2**13)
    monkeypatch.setattr("distgnn.data.features.encoder._SAMPLE_VALUES", 0)
    tracemalloc.start()
    try:
        graph = prepare(Tables(**files, features="x", memory_gb=2**-10), PAIRS)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 8 * rows if large == "edges" else peak < graph.features("node").nbytes


def test_the_callers_arrays_are_left_as_they_were():
    weight, features = np.float32([3, 1, 2]), np.float32([[1], [2], [3]])
    graph = Graph.from_edges([[2, 0, 1], [0, 1, 2]], edge_weight=weight, edge_attr=features)
    assert weight.tolist() == [3, 1, 2] and features.tolist() == [[1], [2], [3]]
    assert graph.in_degree.tolist() == [3, 1, 2]


def test_too_little_disk_is_found_before_the_rows_are_read(write, empty_cache, monkeypatch, no_memory, caplog):
    source = Interactions(path=tables(write)["log"], memory_gb=no_memory())
    monkeypatch.setattr(shutil, "disk_usage", lambda path, usage=shutil.disk_usage: usage(path)._replace(free=15_000))
    with caplog.at_level(logging.DEBUG, progress.log.name), pytest.raises(RunError, match="DISTGNN_CACHE"):
        prepare(source, PAIRS)
    assert "checking the rows" in caplog.text and "reading" not in caplog.text
    assert not list(empty_cache.glob("graphs/[!.]*"))


def test_a_disk_that_may_be_too_small_is_a_warning_before_the_rows_are_read(write, empty_cache, monkeypatch, caplog):
    source = Interactions(path=write("repeats.csv", [("user", "item"), *[("a", "b")] * 1000]))
    monkeypatch.setattr(shutil, "disk_usage", lambda path, usage=shutil.disk_usage: usage(path)._replace(free=15_000))
    with caplog.at_level(logging.DEBUG, progress.log.name):
        assert prepare(source, PAIRS).num_edges == 2
    assert caplog.text.index("unless many of its rows are repeats") < caplog.text.index("reading")


def test_a_long_job_says_how_far_it_is(monkeypatch, caplog):
    monkeypatch.setattr(progress, "INTERVAL", 0.01)
    deadline = time.monotonic() + 30
    with caplog.at_level(logging.INFO, progress.log.name), progress.reported():
        progress.begin("reading log.csv", 200)
        progress.advance(50)
        while "so far: reading log.csv, 25%" not in caplog.text:
            assert time.monotonic() < deadline
            time.sleep(0.01)
