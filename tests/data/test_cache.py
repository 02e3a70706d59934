import dataclasses
import gc
import os
import pickle
import subprocess
import sys
import time

import numpy as np
import pyarrow as pa
import pytest
import yaml

import distgnn.data
from distgnn.data import Demo, Interactions, Tables, cache, prepare, stage
from distgnn.data.tables import loading
from distgnn.graph.store import derived, derived_folder
from distgnn.system.errors import UserError
from distgnn.system.files import shipped
from tests.data.graphs import NODES, PAIRS, pairs

pytestmark = pytest.mark.usefixtures("empty_cache")


def test_the_key_follows_content_and_options_but_not_the_path(write):
    first, moved = write("a.csv", "1,2\n"), write("b/other.txt", "1,2\n")
    key, graph = prepare(Interactions(path=first), PAIRS).key, prepare(Interactions(path=moved), PAIRS)
    assert graph.key == key and list(graph.inputs) == [moved]
    assert prepare(Interactions(path=first, seed=1), PAIRS).key != key
    assert prepare(Interactions(path=first, val_path=moved), PAIRS).key != key


def test_a_file_that_changes_under_its_name_size_and_date_gives_a_new_graph(write):
    path = write("log.csv", "1,2\n")
    time.sleep(0.1)  # old enough for its hash to be remembered
    assert pairs(prepare(Interactions(path=path), PAIRS)) == {("1", "2")}
    before = os.stat(path)
    os.utime(write("log.csv", "1,3\n"), ns=(before.st_atime_ns, before.st_mtime_ns))
    time.sleep(0.1)
    assert pairs(prepare(Interactions(path=path), PAIRS)) == {("1", "3")}


def test_a_file_that_changes_while_it_is_read_leaves_no_graph(write, monkeypatch):
    path, load = write("log.csv", "1,2\n"), loading.load
    monkeypatch.setattr(loading, "load", lambda *arguments: write("log.csv", "1,3\n") and load(*arguments))
    with pytest.raises(UserError, match="changed while it was read"):
        prepare(Interactions(path=path), PAIRS)
    assert not cache.entries()


def test_a_cached_graph_is_opened_without_heavy_imports(write):
    source = Tables(nodes=write("nodes.csv", "id,label\na,1\nb,1\n"), edges=write("edges.csv", "a,b\n"))
    key = source.learnable() and prepare(source, NODES).key
    script = (
        "import pickle, sys; from distgnn.data import *; source = pickle.load(sys.stdin.buffer); "
        "graph = prepare(source, TargetSpec('nodes')); describe(graph); "
        "print(source.learnable(), graph.key, *{'duckdb', 'pyarrow', 'torch', 'scipy', 'numba'} & set(sys.modules))"
    )
    result = subprocess.run([sys.executable, "-c", script], input=pickle.dumps(source), capture_output=True, check=True)
    assert result.stdout.decode().split() == ["classes", key]


def test_two_processes_prepare_one_graph():
    script = "from distgnn.data import *; print(prepare(Demo(), TargetSpec('pairs')).path.stat().st_ino)"
    both = [subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) for _ in range(2)]
    assert {int(process.communicate()[0]) for process in both} == {
        entry.path.stat().st_ino for entry in cache.entries()
    }


def test_pruning_takes_the_old_and_the_least_used_and_spares_open_graphs():
    keys = []
    for seed, days in enumerate([30, 20, 2, 1]):
        graph = prepare(Demo(nodes=100, edges=400, seed=seed), PAIRS)
        derived(graph, "parts", {}, lambda: {"part": np.zeros(3)})
        os.utime(graph.path, (time.time() - days * 86_400,) * 2)
        keys.append(graph.key)
        if seed == 0:
            opened = graph
    del graph
    assert [(entry.key, entry.in_use) for entry in cache.entries()] == [(key, key == opened.key) for key in keys[::-1]]
    assert [entry.key for entry in cache.prune(10, None)] == [keys[1]]
    assert [derived_folder(key).exists() for key in keys] == [True, False, True, True]
    prepare(Demo(nodes=100, edges=400, seed=2), PAIRS)
    total = sum(entry.size for entry in cache.entries())
    assert [entry.key for entry in cache.prune(None, (total - 1) / 1e9)] == [keys[3]]
    stage(pa.table({"user": [1]}))
    assert {entry.kind for entry in cache.prune(None, 0)} == {"graph", "staged"}
    assert [entry.key for entry in cache.entries()] == [opened.key]


@pytest.mark.parametrize("path", sorted((shipped("conf") / "data").glob("*.yaml")), ids=lambda path: path.stem)
def test_each_data_group_lists_every_key_with_its_default_and_a_comment(path):
    keys = yaml.safe_load(path.read_text())
    kind = getattr(distgnn.data, keys.pop("_target_").removeprefix("distgnn.data."))
    defaults = {
        field.name: "???" if field.default is dataclasses.MISSING else field.default
        for field in dataclasses.fields(kind)
        if field.init and field.name != "allows_deciding_columns"
    }
    assert keys.items() < defaults.items() if path.stem == "database" else keys == defaults  # it has no edge table
    assert all("  # " in line for line in path.read_text().splitlines() if not line.startswith(("#", "_target_")))


def test_pruning_spares_the_only_copy_of_a_runs_input(tmp_path):
    log = pa.table({"user": np.arange(300) % 20, "item": np.arange(300) % 23})
    options = {"train.epochs": 1, "launch.threads": 1, "run.dir": tmp_path / "run"}
    wanted = distgnn.train({"data": "interactions", "data.path": log} | options).evaluate()
    stage(log), stage(log.slice(1))
    gc.collect()  # closes the graph
    assert sorted(entry.kind for entry in cache.prune(0, 0)) == ["graph", "staged"]
    assert distgnn.load((tmp_path / "run").rename(tmp_path / "moved")).evaluate() == wanted
    assert "run input" in {entry.kind for entry in cache.prune(0, 0, run_inputs=True)}
