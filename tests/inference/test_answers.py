import csv
import shutil

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

import distgnn
from distgnn import UserError
from distgnn.cli import main
from tests.cases import NODES, QUICK, exported, setup_of

USERS = ["007", "7", "NA", "null", "1e5", str(2**53 + 1), "Ωμέγα", "a,b", *(f"u{n}" for n in range(22))]
ITEMS = ["7", "=1+1", "[red]", "\x1b[31m", "-5", *(f"i{n}" for n in range(25))]
SHORT = QUICK | {"train.epochs": 8, "model.hidden": 8, "task.negatives": 16, "data": "interactions"}
SHORT |= {"data.keep_ids": ["NA", "null", "007"]}


def make_log():
    random = np.random.default_rng(0)
    rows = [
        (user, ITEMS[item]) for user in USERS for item in random.choice(30, 25 if user == "007" else 12, replace=False)
    ]
    return pd.DataFrame(rows, columns=["user", "item"])


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """A run that has been moved, and whose input file and graph cache are gone."""
    root = tmp_path_factory.mktemp("answers")
    make_log().to_csv(root / "log.csv", index=False)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DISTGNN_CACHE", str(root / "cache"))
        distgnn.train(SHORT | {"data.path": root / "log.csv", "run.dir": root / "first"})
    shutil.rmtree(root / "cache")
    (root / "log.csv").unlink()
    return distgnn.load((root / "first").rename(root / "moved"))


def brute_force(run, user, k, allowed=ITEMS):
    (users, x), (items, y) = (exported(run.dir / "embeddings", name) for name in ("user", "item"))
    seen = set(make_log().query("user == @user")["item"])
    ranked = sorted(zip(y @ x[users.index(user)], items, strict=True), reverse=True)
    return [(item, score) for score, item in ranked if item not in seen and item in allowed][:k]


def test_every_id_is_exported_once_as_it_was_given(run):
    assert sorted(run.embeddings("user")["id"].to_pylist()) == sorted(USERS)
    assert sorted(run.embeddings()["id"].to_pylist()) == sorted(ITEMS)
    assert str(pq.read_schema(run.embed() / "item.parquet").field("embedding").type).startswith("fixed_size_list")


@pytest.mark.parametrize("allowed", [None, ITEMS[3:14]])
def test_lists_are_the_best_dot_products_among_items_that_no_split_has(run, allowed):
    lists = run.recommend(k=8, items=allowed).to_pandas()
    assert list(lists.columns) == ["user", "rank", "item", "score"]
    for user in USERS:
        own, expected = lists[lists["user"] == user], brute_force(run, user, 8, allowed or ITEMS)
        assert own["item"].tolist() == [item for item, _ in expected]
        assert own["score"].tolist() == pytest.approx([score for _, score in expected], abs=1e-5)
        assert own["rank"].tolist() == list(range(1, len(expected) + 1))


def test_a_k_beyond_the_unseen_items_gives_a_shorter_list(run):
    assert len(run.recommend("007", k=10**9)) == 5


def test_an_unknown_id_is_named_or_gets_the_popular_items_marked_as_such(run):
    with pytest.raises(UserError, match=r"1 user id\(s\): 'stranger'. Set unknown=popular"):
        run.recommend(["7", "stranger"])
    with pytest.raises(UserError, match=r"1 item id\(s\): 'nothing'"):
        run.recommend(items=["nothing"], unknown="popular")
    lists = run.recommend(["stranger", "7", "other"], k=3, unknown="popular").to_pandas()
    assert lists["user"].tolist() == ["stranger"] * 3 + ["7"] * 3 + ["other"] * 3
    assert lists["popular"].tolist() == [True] * 3 + [False] * 3 + [True] * 3
    counts = np.bincount(np.load(run.dir / "catalog/train_pairs.npy")[:, 1] - len(USERS))
    by_item = dict(zip(run.embeddings()["id"].to_pylist(), counts, strict=True))
    assert [by_item[item] for item in lists["item"][:3]] == sorted(counts, reverse=True)[:3]


def test_similar_nodes_are_the_nearest_others_by_the_cosine(run):
    ids, rows = exported(run.dir / "embeddings", "user")
    rows = rows / np.linalg.norm(rows, axis=1, keepdims=True)
    expected = [ids[row] for row in np.argsort(-rows @ rows[ids.index("NA")])[1:5]]
    assert run.similar("NA", k=4, node_type="user")["similar"].to_pylist() == expected


def test_ids_stay_text_in_a_csv_file_and_exact_in_parquet(run, tmp_path, caplog):
    def items(name, **options):
        run.recommend(k=30, out=tmp_path / name, **options)
        return {row["item"] for row in csv.DictReader((tmp_path / name).open(encoding="utf-8"))}

    assert items("safe.csv") == set(ITEMS) - {"=1+1"} | {"'=1+1"}
    assert "apostrophe" in caplog.text
    assert items("exact.CSV", escape=False) == set(ITEMS)
    run.recommend(k=30, out=tmp_path / "top.parquet")
    assert pq.read_table(tmp_path / "top.parquet").equals(run.recommend(k=30))
    with pytest.raises(UserError, match=r"\.parquet or \.csv"):
        run.recommend(out=tmp_path / "top.xlsx")


def test_the_command_takes_ids_as_typed_and_prints_them_as_text(run, tmp_path, capsys):
    (tmp_path / "users.txt").write_text("null\n1e5\n")
    assert main(["recommend", f"run.dir={run.dir}", 'users=007,"a,b"', f"users_from={tmp_path}/users.txt", "k=1"]) == 0
    assert [line.split()[0] for line in capsys.readouterr().out.splitlines()] == ["user", "007", "a,b", "null", "1e5"]
    assert main(["recommend", f"run.dir={run.dir}", "similar=7", "k=50"]) == 0
    printed = capsys.readouterr().out
    assert "[red]" in printed and "=1+1" in printed and "\\x1b[31m" in printed and "\x1b" not in printed


def test_what_needs_the_lost_graph_says_so_and_takes_the_moved_file(run, tmp_path):
    with pytest.raises(UserError, match=r"needs the graph .* not in the cache.*log\.csv"):
        run.evaluate()
    make_log()[:-1].to_csv(tmp_path / "other.csv", index=False)
    with pytest.raises(UserError, match="the data now makes another"):
        distgnn.load(run.dir, {"data.path": tmp_path / "other.csv"}).evaluate()


def test_a_deleted_export_is_made_again_the_same_from_another_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("DISTGNN_CACHE", str(tmp_path / "cache"))
    make_log().to_csv("log.csv", index=False)
    run = distgnn.train(SHORT | {"data.path": "log.csv", "model": "ngcf"})
    before = run.embeddings()
    for folder in (tmp_path / "cache", run.dir / "embeddings"):
        shutil.rmtree(folder)
    monkeypatch.chdir(run.dir)
    assert main(["embed", "run.dir=."]) == 0
    assert pq.read_table("embeddings/item.parquet").equals(before)


def test_users_and_items_that_training_never_saw_are_counted_and_get_popular_lists(tmp_path, caplog):
    test = pd.DataFrame({"user": ["newcomer", "7"], "item": ["i3", "novelty"]})
    run = distgnn.train(SHORT | {"data.path": make_log(), "data.test_path": test, "run.dir": tmp_path})
    assert run.metrics["counts"]["test"] == {"users": 2, "ranked": 2, "cold_users": 1, "cold_items": 1}
    lists = run.recommend("newcomer", k=100)
    assert lists["score"].null_count == len(lists) == 30 and "i3" not in lists["item"].to_pylist()
    assert "no training edge" in caplog.text


@pytest.mark.parametrize("multilabel", [False, True])
def test_predictions_cover_every_node_and_give_the_reported_accuracy(multilabel, tmp_path):
    options = QUICK | NODES | {"data.multilabel": multilabel, "train.epochs": 10, "eval.every": 10}
    run = distgnn.train(options | {"run.dir": tmp_path})
    graph, found = setup_of(options).graph, run.predict().to_pandas()
    assert found["id"].tolist() == graph.ids("node").to_pylist()
    classes, nodes = np.array(graph.classes), graph.nodes("test")
    right = [
        np.array_equal(found["label"][n], classes[graph.labels[n] > 0 if multilabel else graph.labels[n]])
        for n in nodes
    ]
    assert np.mean(right) == pytest.approx(run.metrics["test"]["accuracy"])
    assert multilabel or found[[f"p_{name}" for name in classes]].sum(axis=1).tolist() == pytest.approx(
        [1] * 300, abs=1e-5
    )
    run.predict(out=tmp_path / "classes.csv")
    assert len(pd.read_csv(tmp_path / "classes.csv")) == 300
    with pytest.raises(UserError, match="no items to recommend"):
        run.recommend()
