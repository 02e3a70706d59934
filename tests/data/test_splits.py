import numpy as np

from distgnn.data import Interactions, Synthetic, Tables, TargetSpec, describe, prepare
from tests.data.graphs import NODES, PAIRS, ids, members, messages, pairs

SPLITS = ("train", "val", "test")
LOG = sorted({(f"u{user}", f"i{item}") for user, item in np.random.default_rng(0).integers(0, 100, (3000, 2))})


def parts(path, **keys):
    graph = prepare(Interactions(path=path, **keys), PAIRS)
    return [pairs(graph, split) for split in SPLITS]


def test_a_random_split_has_its_shares_and_follows_its_seed(write):
    path = write("log.csv", LOG)
    train, val, test = parts(path, test_fraction=0.3)
    assert train | val | test == set(LOG) and len(train) + len(val) + len(test) == len(LOG)
    assert abs(len(val) / len(LOG) - 0.1) < 0.02 and abs(len(test) / len(LOG) - 0.3) < 0.03
    assert len(parts(path, test_fraction=0.3, seed=1)[2] & test) < 0.4 * len(test)


def test_added_rows_leave_the_old_ones_in_their_splits(write):
    earlier = [row for row in LOG[::2] if "7" not in row[0] + row[1]]
    for before, after in zip(parts(write("a.csv", earlier)), parts(write("b.csv", LOG)), strict=True):
        assert before and before <= after


def test_every_user_keeps_a_pair_to_train_on(write):
    train = parts(write("log.csv", [(user, user % 3) for user in range(50)]), test_fraction=0.8)[0]
    assert len(train) == 50


def test_leave_last_out_holds_out_each_users_latest_new_items(write):
    rows = "a,w,1\na,z,4\na,x,2\na,y,3\na,w,9\nb,x,8\nb,y,7\nc,x,5\n"
    train, val, test = parts(write("log.csv", "user,item,time\n" + rows), split="last")
    assert (val, test) == ({("a", "y")}, {("a", "z"), ("b", "x")})
    assert train == {("a", "w"), ("a", "x"), ("b", "y"), ("c", "x")}


def test_a_split_in_time_lets_nothing_later_into_training(write):
    rows = [("user", "item", "time"), *(("a", f"i{time}", time) for time in range(9)), ("a", "i0", 9)]
    source = Interactions(
        path=write("log.csv", rows), split="time", weight="count", val_fraction=0.2, test_fraction=0.2
    )
    graph = prepare(source, PAIRS)
    assert pairs(graph, "val") == {("a", "i6"), ("a", "i7")} and pairs(graph, "test") == {("a", "i8")}
    assert messages(graph)["a", "interacts", "i0"] == 1


def test_a_pair_in_the_training_and_the_test_file_is_reported_and_not_tested(write):
    source = Interactions(path=write("train.csv", "1,1\n2,2\n"), test_path=write("test.csv", "1,1\n1,2\n3,4\n"))
    graph = prepare(source, PAIRS)
    assert pairs(graph, "test") == {("1", "2"), ("3", "4")}
    assert graph.report["dropped"] == {"interacts: held-out rows whose pair is in an earlier split": 1}
    assert graph.report["only_held_out"] == {"user": 1, "item": 1} and "1 user id, 1 item id" in describe(graph)
    assert graph.in_degree[ids(graph).index("3")] == 0


def test_a_users_own_column_is_followed_and_completed_with_validation(write):
    rows = [(*row, "Test" if place % 5 == 0 else "train") for place, row in enumerate(LOG)]
    for column, keys in (("split", {}), ("fold", {"split": "fold"})):
        _, val, test = parts(write("log.csv", [("user", "item", column), *rows]), **keys)
        assert test == set(LOG[::5]) and len(val) > 150
    assert parts(write("log.csv", [("user", "item", "split"), *rows]), split="random") == parts(write("b.csv", LOG))


def test_nodes_without_a_label_are_in_no_split(write):
    nodes = write("nodes.csv", "id,label,split\na,x,train\nb,,train\nc,y,valid\nd,y,\ne,x,TEST\n")
    source = Tables(nodes=nodes, edges=write("edges.csv", "a,b\n"))
    graph = prepare(source, NODES)
    assert [members(graph, split) for split in SPLITS] == [{"a"}, {"c"}, {"e"}]
    assert graph.labels.tolist() == [0, -1, 1, 1, 0]
    refit = prepare(source, TargetSpec("nodes", refit=True))
    assert [members(refit, split) for split in SPLITS] == [{"a", "c"}, set(), {"e"}]


def test_few_labels_per_class_leave_the_held_out_nodes_alone():
    whole, few = (prepare(Synthetic(nodes=400, edges=900, labels_per_class=most), NODES) for most in (None, 5))
    assert np.bincount(few.labels[few.nodes("train")]).tolist() == [5] * 8
    assert members(few, "train") < members(whole, "train") and members(few, "test") == members(whole, "test")
