"""Rules, histories and an open run, each against a dense computation from the exported files."""

import os
import pickle
import shutil
import subprocess
import sys
from collections import Counter

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch

import distgnn
from distgnn import UserError
from distgnn.cli import main
from distgnn.serving import ids as id_module
from distgnn.system.machine import library_call
from tests.cases import NO_HOLDOUT, NODES, QUICK, exported, setup_of

SHORT = QUICK | {"data": "interactions", "model.hidden": 16, "task.negatives": 32, "train.epochs": 6, "train.lr": 0.03}
USERS, ITEMS = [str(n) for n in range(100)], [f"g{group}-{n}" for group in range(4) for n in range(20)]
GENRES = {item: [item[:2], "short"] if len(item) == 4 else [item[:2]] for item in ITEMS if item != "g3-19"}


def tastes(users):
    """User n has 10 of the 20 items of group n % 4."""
    random = np.random.default_rng(0)
    rows = [(n, f"g{n % 4}-{item}") for n in users for item in random.choice(20, 10, replace=False)]
    return pd.DataFrame(rows, columns=["user", "item"])


LOG = tastes(range(100))
OWN = LOG.astype(str).groupby("user")["item"].agg(set)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    root = tmp_path_factory.mktemp("requests")
    LOG.to_csv(root / "log.csv", index=False)
    return distgnn.train(SHORT | {"data.path": root / "log.csv", "run.dir": root / "run"})


def lists_of(answer):
    return answer.to_pandas().groupby("user")["item"].agg(list).to_dict()


def by_hand(run, users, k, items=ITEMS, exclude=(), exclude_pairs=None, exclude_seen=True, per_category=99, **_):
    (user_ids, x), (item_ids, y) = (exported(run.dir / "embeddings", name) for name in ("user", "item"))
    lists = {}
    for user in users:
        barred, used = {*exclude, *(exclude_pairs or {}).get(user, ()), *(OWN[user] if exclude_seen else ())}, Counter()
        for item in np.array(item_ids)[np.argsort(-(y @ x[user_ids.index(user)]))].tolist():
            if item in items and item not in barred and all(used[g] < per_category for g in GENRES.get(item, ())):
                used.update(GENRES.get(item, ()))
                lists.setdefault(user, []).append(item)
    return {user: found[:k] for user, found in lists.items()}


RULES = [
    {"exclude": [*ITEMS[::3], "withdrawn"]},
    {"exclude_pairs": {"7": ITEMS[60:75], "12": ITEMS[:15], "nobody": ITEMS[:1], "3": ["withdrawn"]}},
    {"exclude_seen": False},
    {"items": [*ITEMS[::2], "announced"], "unknown_items": "ignore"},
    {"categories": GENRES, "per_category": 1},
    {"categories": GENRES, "per_category": 3},
]


@pytest.mark.parametrize("users", [["7"], ["93", "12", "7", "3"], USERS], ids=len)
@pytest.mark.parametrize("rules", [*RULES, {key: value for each in RULES for key, value in each.items()}], ids="+".join)
def test_lists_under_rules_are_the_best_that_the_rules_allow(run, users, rules, monkeypatch):
    monkeypatch.setattr("distgnn.serving.lists._RESULTS", 256)  # several batches
    assert lists_of(run.recommend(users, k=8, **rules)) == by_hand(run, users, 8, **rules)


def test_pairs_may_be_a_mapping_a_table_or_a_file_with_columns_in_any_order(run, tmp_path):
    best = run.recommend(["7", "12"], k=2).select(["item", "rank", "user"])
    expected = run.recommend(["7", "12"], exclude_pairs=lists_of(best))
    assert not set(expected["item"].to_pylist()) & set(best["item"].to_pylist())
    best.to_pandas().to_csv(tmp_path / "shown.csv")
    (tmp_path / "bare.txt").write_text("".join(f"{row['user']}\t{row['item']}\n" for row in best.to_pylist()))
    rows = [(int(row["user"]), row["item"]) for row in best.to_pylist()]
    for form in (best, best.to_pandas().astype({"user": int}), tmp_path / "shown.csv", tmp_path / "bare.txt", rows):
        assert run.recommend(["7", "12"], exclude_pairs=form).equals(expected)
    assert run.recommend("7", exclude_pairs=LOG[:0], exclude=[]).equals(run.recommend("7"))

    genres = [f"{item},{genre}" for item, genres in GENRES.items() for genre in genres]
    (tmp_path / "genres.csv").write_text("\n".join(["product,genre", *genres, "g3-19,"]))
    keys = [
        f"exclude_pairs={tmp_path}/shown.csv",
        f"categories={tmp_path}/genres.csv",
        "per_category=2",
        "exclude=g0-1",
    ]
    keys += ["exclude_seen=false", "users=7,12", f"out={tmp_path}/top.parquet"]
    assert main(["recommend", f"run.dir={run.dir}", *keys]) == 0
    rules = {"exclude_pairs": lists_of(best), "per_category": 2, "exclude": ["g0-1"], "exclude_seen": False}
    assert lists_of(pq.read_table(tmp_path / "top.parquet")) == by_hand(run, ["7", "12"], 10, **rules)


def test_a_rule_that_cannot_act_is_not_passed_over_in_silence(run, caplog):
    run.recommend("7", exclude=["announced"], exclude_pairs={"7": "announced"})
    assert "exclude excludes nothing" in caplog.text and "exclude_pairs excludes nothing" in caplog.text
    assert len(run.recommend("7", items=["announced"], unknown_items="ignore")) == 0 and "are empty" in caplog.text
    for rules, message in [
        ({"per_category": 1}, "needs both"),
        ({"per_category": 1, "categories": {"g0": "g0-1"}}, 'names no item of this run, such as "g0"'),
        ({"items": ["announced"]}, "unknown_items=ignore"),
        ({"exclude": ["G0-1"]}, "It has 'G0-1' where the run has 'g0-1'"),
        ({"exclude": range(100)}, "knows none of its item ids.*unknown_items=ignore"),
        ({"exclude_pairs": {"g0-1": "7"}}, "Swap them"),
        ({"exclude_pairs": {7.0: "g0-1"}}, "It has '7.0' where the run has '7'"),
        ({"exclude_pairs": ITEMS}, r"\(user, item\) pairs"),
        ({"histories": {"8": ITEMS[:1]}}, "not among users"),
    ]:
        with pytest.raises(UserError, match=message):
            run.recommend("7", **rules)
    assert run.recommend("7", exclude=range(100), unknown_items="ignore") == run.recommend("7")
    assert main(["recommend", f"run.dir={run.dir}", "similar=g0-1", "exclude=g0-2"]) == 2


def test_the_weights_of_a_history_decide_its_list(run):
    def groups(history):
        return {item[:2] for item in run.recommend(history=history, k=5)["item"].to_pylist()}

    first, second = ITEMS[:3], ITEMS[20:23]
    assert groups(dict.fromkeys(first, 50) | dict.fromkeys(second, 1)) == {"g0"}
    assert groups(dict.fromkeys(second, 50) | dict.fromkeys(first, 1)) == {"g1"}
    assert run.recommend(history=dict.fromkeys(first + second, 1e300)) == run.recommend(history=second + first)
    assert run.recommend(history={"g0-1": 1, "g0-2": 0}) == run.recommend(history=["g0-1"], exclude=["g0-2"])
    for weight in (-1, float("nan"), "much"):
        with pytest.raises(UserError, match="A weight is a number from 0 up"):
            run.recommend(history={"g0-1": weight})


def test_a_history_gets_unseen_items_of_its_taste_without_the_graph_and_writes_nothing(run, tmp_path, monkeypatch):
    monkeypatch.setenv("DISTGNN_CACHE", str(tmp_path / "empty"))
    before, opened = {path: path.stat().st_mtime_ns for path in run.dir.rglob("*")}, distgnn.load(run.dir)
    for group in range(4):
        history = [f"g{group}-{n}" for n in range(5)]
        answer = opened.recommend(history=history, k=10)
        assert answer.column_names == ["user", "rank", "item", "score"] and answer["user"].null_count == 10
        assert all(item.startswith(f"g{group}") and item not in history for item in answer["item"].to_pylist())
    assert {path: path.stat().st_mtime_ns for path in run.dir.rglob("*")} == before and not any(tmp_path.iterdir())
    assert set(history) < set(opened.recommend(history=history, k=20, exclude_seen=False)["item"].to_pylist())


def test_a_history_that_tells_nothing_gets_the_popular_items_marked_as_such(run, capsys):
    popular = run.recommend("stranger", unknown="popular")["item"]
    for history in ([], ["announced"]):
        answer = run.recommend(history=history, unknown_items="ignore", mark_popular=True)
        assert answer["item"].equals(popular) and all(answer["popular"].to_pylist())
    with pytest.raises(UserError, match="'announced'"):
        run.recommend(history=["g0-1", "announced"])
    assert main(["recommend", f"run.dir={run.dir}", "history=g2-1,g2-2", "k=1", "mark_popular=true"]) == 0
    _, item, _, marked = capsys.readouterr().out.splitlines()[1].split()
    assert item.startswith("g2") and marked == "False"


def test_the_splits_are_the_log_under_its_own_ids(run, tmp_path):
    splits = {name: run.split(name).to_pandas() for name in ("train", "val", "test")}
    assert sorted(pd.concat(splits.values()).values.tolist()) == sorted(LOG.astype(str).values.tolist())
    assert splits["test"]["user"].nunique() == run.metrics["counts"]["test"]["users"]
    assert main(["split", f"run.dir={run.dir}", "name=val", f"out={tmp_path}/val.csv"]) == 0
    assert pd.read_csv(tmp_path / "val.csv").astype(str).values.tolist() == splits["val"].values.tolist()

    options = QUICK | NODES | {"train.max_steps": 1, "data.test_fraction": 0}
    nodes = distgnn.train(options | {"run.dir": tmp_path / "nodes"})
    expected = setup_of(options).graph.nodes("val").tolist()
    assert distgnn.load(nodes.dir, integer_ids=True).split("val")["id"].to_pylist() == expected
    assert len(nodes.split("test")) == 0
    (nodes.dir / "catalog/val_nodes.npy").unlink()  # as the first release left it
    assert nodes.split("val")["id"].to_pylist() == list(map(str, expected))


def test_integer_ids_come_back_as_integers_only_where_that_loses_nothing(run):
    typed = distgnn.load(run.dir, integer_ids=True)
    answer = typed.recommend(np.array([7, 12]), k=1)
    assert answer["user"].to_pylist() == [7, 12] and answer["item"].type == pa.string()
    assert typed.embeddings("user")["id"].type == typed.similar(7, node_type="user")["similar"].type == pa.int64()
    with pytest.raises(UserError, match="Some item ids are not plain integers"):
        typed.embeddings("item")
    with pytest.raises(UserError, match="no integer"):
        typed.recommend("007", unknown="popular")
    for text in ("007", "+7", "-0", "0x10", "7.0", str(2**63)):
        assert id_module.as_integers(pa.array(["1", text])) is None


def test_ids_that_share_a_hash_are_still_told_apart(monkeypatch):
    monkeypatch.setattr(id_module, "_hashes", lambda names: np.array([len(name) for name in names]))
    index = id_module.IdIndex("item", pa.array(["a", "b", "cc"], pa.large_string()))
    assert index.positions(["b", "z", "cc", "long", "a"]).tolist() == [1, -1, 2, -1, 0]


def test_an_open_run_keeps_its_export_until_there_is_a_newer_one(run, tmp_path):
    options = SHORT | {"data.path": run.dir.parent / "log.csv", "run.dir": tmp_path / "a", "train.max_steps": 1}
    distgnn.train(options := options | NO_HOLDOUT)
    (tmp_path / "latest").symlink_to("a")
    opened = distgnn.load(tmp_path / "latest")
    early = opened.recommend("7")
    shutil.move(tmp_path / "a/embeddings", tmp_path / "away")  # as while a job replaces it
    assert opened.recommend("7").equals(early) and len(opened.similar("g0-1")) == 10
    assert not (tmp_path / "a/embeddings").exists()
    later = distgnn.train(options | {"train.max_steps": 4}).recommend("7")
    assert opened.recommend("7").equals(later) and not later.equals(early)
    (tmp_path / "latest").unlink()
    (tmp_path / "latest").symlink_to(run.dir)
    assert opened.recommend("7").equals(run.recommend("7")) and not later.equals(run.recommend("7"))
    assert pickle.loads(pickle.dumps(opened)).recommend("7").equals(run.recommend("7"))


THREADS = """
import sys
from concurrent.futures import ThreadPoolExecutor
import distgnn, numba

def ask(run, n):
    return [run.recommend(history=[f"g{n % 4}-1"]), run.recommend(k=5), run.similar(f"g{n % 4}-2")]

shared = distgnn.load(sys.argv[1], {"launch.threads": 2})
with ThreadPoolExecutor(8) as pool:
    answers = list(pool.map(lambda n: ask(shared, n), range(200)))
alone = [ask(distgnn.load(sys.argv[1]), n) for n in range(4)]
assert all(a.equals(b) for n, got in enumerate(answers) for a, b in zip(got, alone[n % 4]))
print(numba.threading_layer())
"""


@pytest.mark.parametrize("layer", ["workqueue", pytest.param("omp", marks=pytest.mark.slow)])
def test_threads_share_a_run_under_any_threading_layer(run, layer):
    environment = os.environ | {"NUMBA_THREADING_LAYER": layer, "NUMBA_NUM_THREADS": "2"}
    done = subprocess.run([sys.executable, "-c", THREADS, run.dir], env=environment, capture_output=True, text=True)
    assert done.stdout == f"{layer}\n", done.stderr[-2000:]


def test_out_never_overwrites_an_input_or_a_part_of_the_run(run, tmp_path, capsys):
    log, newer, listed, pairs = run.dir.parent / "log.csv", *(tmp_path / f"{name}.csv" for name in "abc")
    LOG[:-1].to_csv(newer, index=False)
    listed.write_text("7\n")
    pairs.write_text("user,item\n7,g0-1\n")
    (tmp_path / "link.csv").symlink_to(log)
    shutil.copy(log, tmp_path / "moved.csv")
    LOG[:-2].to_parquet(tmp_path / "item.parquet")
    files = [path for folder in (run.dir.parent, tmp_path) for path in folder.rglob("*") if path.is_file()]
    before = [path.read_bytes() for path in files]
    for command, *keys in [
        ("recommend", f"out={log}"),
        ("recommend", f"out={tmp_path}/link.csv"),
        ("split", f"out={tmp_path}/moved.csv"),
        ("recommend", f"data.path={newer}", f"out={newer}"),
        ("recommend", f"users_from={listed}", f"out={listed}"),
        ("recommend", f"exclude_pairs={pairs}", f"out={pairs}"),
        ("recommend", "similar=g0-1", f"out={run.dir}/embeddings/item.parquet"),
        ("recommend", f"out={run.dir}/catalog/../catalog/ids-0.parquet"),
        ("embed", f"data.path={tmp_path}/item.parquet", f"out={tmp_path}"),
        ("embed", f"out={run.dir}/checkpoints"),
    ]:
        assert main([command, f"run.dir={run.dir}", *keys]) == 2
        assert "Choose another out" in capsys.readouterr().err
    assert [path.read_bytes() for path in files] == before and not (tmp_path / "user.parquet").exists()
    for k in (1, 2):
        run.recommend(k=k, out=tmp_path / "top.csv")
    assert len(pd.read_csv(tmp_path / "top.csv")) == 200


def test_the_run_from_train_answers_with_its_launch_threads(run, monkeypatch):
    used = []
    monkeypatch.setattr("distgnn.serving.run.require_room", lambda *_: used.append(torch.get_num_threads()))
    with library_call(threads=2):
        run.recommend("7")
    assert used == [1]
