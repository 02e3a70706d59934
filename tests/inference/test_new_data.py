"""Queries with data keys: a moved input, replaced data, and the warnings and stops of reading it."""

import shutil

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
import torch

import distgnn
from distgnn import UserError
from distgnn.cli import main
from distgnn.runs.stored_run import StoredRun
from tests.cases import QUICK, labelled_edges, payments

SHORT = QUICK | {"model.hidden": 8, "train.max_steps": 2}
RANDOM = np.random.default_rng(0)
LOG = pd.DataFrame(
    [(f"u{user}", f"i{item}") for user in range(30) for item in RANDOM.choice(24, 12, replace=False)],
    columns=["user", "item"],
)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    root = tmp_path_factory.mktemp("new_data")
    LOG.to_csv(root / "log.csv", index=False)
    return distgnn.train(SHORT | {"data": "interactions", "data.path": root / "log.csv", "run.dir": root / "run"})


def pairs_in(table):
    return set(zip(*(np.asarray(table[column]).tolist() for column in ("user", "item")), strict=True))


def test_a_moved_input_is_the_runs_own_data_until_it_changes(run, tmp_path):
    moved = shutil.copy(run.dir.parent / "log.csv", tmp_path / "moved.csv")
    opened = distgnn.load(run.dir, QUICK | {"data.path": moved})
    assert opened.recommend() == run.recommend() and opened.embed() == run.embed()
    assert main(["embed", f"run.dir={run.dir}", f"data.path={moved}"]) == 0
    with moved.open("a") as file:
        file.write("newcomer,i1\n")
    assert len(opened.recommend("newcomer", k=3)) == 3


def test_labelled_edges_keep_their_splits_and_predictions_when_the_file_moves(tmp_path):
    payments(200).to_csv(tmp_path / "a.csv", index=False)
    keys = {"data.edges": tmp_path / "a.csv", "data.edge_id": "tx", "model.layers": 1, "run.dir": tmp_path / "run"}
    before = distgnn.train(SHORT | labelled_edges() | keys).predict()
    moved = (tmp_path / "a.csv").rename(tmp_path / "b.csv")
    assert (
        distgnn.load(tmp_path / "run", QUICK | {"data.edges": moved}).predict() == before
        and "split" in before.column_names
    )


def test_pairs_that_the_run_has_seen_stay_seen_when_its_data_is_replaced(run):
    today = pd.DataFrame({"user": [f"u{n}" for n in range(29, 5, -1)], "item": [f"i{n}" for n in range(24)]})
    opened = distgnn.load(run.dir, {"data.path": today})
    everything = {(user, item) for user in today["user"] for item in today["item"]}
    assert pairs_in(opened.recommend(k=24)) == everything - pairs_in(LOG) - pairs_in(today)
    assert pairs_in(opened.recommend(k=24, exclude_seen=False)) == everything


def test_a_new_user_whom_no_trained_node_reaches_gets_the_popular_items(run):
    island = pd.concat([LOG, pd.DataFrame({"user": ["newcomer"], "item": ["novelty"]})])
    answer = distgnn.load(run.dir, {"data.path": island}).recommend("newcomer", k=1, mark_popular=True)
    counts = LOG["item"].value_counts()
    assert answer["popular"].to_pylist() == [True] and counts[answer["item"][0].as_py()] == counts.max()


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (LOG.assign(user=LOG["user"].str.upper()), "It has 'U.*' where the run has 'u"),
        ("shop-" + LOG, "knows nodes only by their ids"),
    ],
)
def test_new_data_with_ids_in_another_form_is_refused(run, data, message):
    with pytest.raises(UserError, match=message):
        distgnn.load(run.dir, {"data.path": data}).recommend()


def test_new_users_of_known_items_are_answered(run):
    assert len(distgnn.load(run.dir, {"data.path": LOG.assign(user="new-" + LOG["user"])}).recommend(k=1)) == 30


def test_the_warnings_of_reading_new_data_are_repeated_when_its_export_is_cached(run, caplog, monkeypatch):
    new_graph = StoredRun.new_graph

    def with_a_warning(stored):
        graph = new_graph(stored)
        graph.report["warnings"] = ["Something odd was read."]
        return graph

    monkeypatch.setattr(StoredRun, "new_graph", with_a_warning)
    for _ in range(2):
        distgnn.load(run.dir, {"data.path": LOG[:-1]}).similar("i1")
    assert [record.levelname for record in caplog.records if "odd" in record.message] == ["WARNING"] * 2


@pytest.mark.parametrize("keys", [{}, {"data.path": LOG[:-2]}], ids=["own data", "new data"])
def test_a_changed_byte_in_an_export_is_noticed_and_embed_repairs_it(run, keys, tmp_path):
    copy = shutil.copytree(run.dir, tmp_path / "run")
    expected, path = distgnn.load(copy, keys).recommend(), distgnn.load(copy, keys).embed() / "item.parquet"
    content = bytearray(path.read_bytes())
    content[content.index(distgnn.load(copy, keys).embeddings()["embedding"][5].values.to_numpy().tobytes())] ^= 1
    path.write_bytes(content)
    with pytest.raises(UserError, match=r"item\.parquet is damaged.*distgnn embed"):
        distgnn.load(copy, keys).recommend()
    distgnn.load(copy, keys).embed()
    assert distgnn.load(copy, keys).recommend() == expected


def test_a_changed_byte_in_the_catalogs_ids_is_noticed_and_embed_repairs_it(run, tmp_path):
    copy = shutil.copytree(run.dir, tmp_path / "run")
    path = copy / "catalog/ids-0.parquet"
    content = bytearray(path.read_bytes())
    column = pq.read_metadata(path).row_group(0).column(0)
    content[column.data_page_offset + column.total_compressed_size - 1] ^= 1
    path.write_bytes(content)
    with pytest.raises(UserError, match=r"ids-0\.parquet is damaged.*distgnn embed"):
        distgnn.load(copy).split("test")
    distgnn.load(copy).embed()
    assert distgnn.load(copy).split("test") == run.split("test")


class OwnClassifier(distgnn.NodeTask):
    def head(self, width, classes):
        return torch.nn.Linear(width, len(classes))

    def loss(self, outputs, targets):
        return torch.nn.functional.cross_entropy(outputs, targets, reduction="none")


def test_a_users_own_task_is_measured_on_the_new_labels_of_classes_that_it_knows(tmp_path):
    nodes = pd.DataFrame({"id": range(90), "x": np.sin(np.arange(90)), "label": ["a", "b"] * 40 + ["c"] * 10})
    keys = {
        "data": "tables",
        "data.edges": pd.DataFrame({"src": range(89), "dst": range(1, 90)}),
        "task": OwnClassifier,
    }
    own = distgnn.train(SHORT | keys | {"data.nodes": nodes[:60], "run.dir": tmp_path})
    counts = distgnn.load(tmp_path, {"data.nodes": nodes}).evaluate()["counts"]
    assert counts["test"]["nodes"] == 20 + len(own.split("test"))
