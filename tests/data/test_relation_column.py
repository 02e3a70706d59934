"""`data.relation`, and the splits of triples."""

import numpy as np
import pandas as pd
import pytest

import distgnn
from distgnn.config.compose import compose
from distgnn.data import stage
from distgnn.system.errors import UserError
from tests.cases import dense_adjacency, facts, setup_of, triples, typed_tables

DISTMULT = {"task": "link", "task.decoder": "distmult"}


def graph_of(options):
    return setup_of(options).graph


def named(graph, split):
    ids = [x for kind in graph.schema.node_types for x in graph.ids(kind.name).to_pylist()]
    return {(ids[u], graph.triples.relations[r].name, ids[v]) for u, r, v in graph.triples.splits[split]}


def messages(graph, name):
    ids, names = graph.ids("node").to_pylist(), [relation.name for relation in graph.schema.relations]
    return {(ids[u], name, ids[v]) for v, u in dense_adjacency(graph, names.index(name)).nonzero().tolist()}


def rows(frame):
    return set(frame[["head", "relation", "tail"]].itertuples(index=False, name=None))


def files(folder, **texts):
    keys = {"train": "data.edges", "val": "data.val_path", "test": "data.test_path"}
    for name, text in texts.items():
        (folder / name).write_text(text.replace(" ", "\t").replace(";", "\n"))
    return {"data": "tables", "data.relation": 1} | {keys[name]: str(folder / name) for name in texts}


def test_a_column_of_relations_is_one_key_and_chooses_the_decoder_and_the_model():
    def chosen(**keys):
        plain = compose([], triples() | {key.replace("_", "."): value for key, value in keys.items()})
        return plain["task"]["decoder"], plain["model"]["_target_"].rpartition(".")[2]

    assert chosen() == ("complex", "Embedding")
    assert chosen(task="link", task_decoder="distmult") == ("distmult", "Embedding")
    assert chosen(task="link", model="sage") == ("complex", "SAGE")
    assert chosen(task_target="next") == chosen(task_decoder="dot") == ("dot", "SAGE")


@pytest.mark.parametrize("memory", [4, 1e-5])
def test_each_value_becomes_a_directed_relation_with_a_reverse_and_only_training_triples_are_messages(memory):
    graph = graph_of(triples() | {"data.memory_gb": memory, "data.seed": int(memory)})
    train, val, test = (named(graph, split) for split in ("train", "val", "test"))
    assert train | val | test == rows(facts()) and len(train) + len(val) + len(test) == len(rows(facts()))
    for name in ("next", "/far/ahead", "opposite of"):
        assert messages(graph, name) == {triple for triple in train if triple[1] == name}
        assert {(v, name, u) for u, _, v in messages(graph, f"rev_{name}")} == messages(graph, name)


def test_a_random_split_keeps_a_triple_with_its_inverse_and_does_not_depend_on_the_other_rows():
    inverse = facts().rename(columns={"head": "tail", "tail": "head"}).assign(relation=lambda x: "rev_" + x.relation)
    graph = graph_of(triples(pd.concat([inverse, facts()])))
    train, val, test = ({frozenset((u, v)) for u, _, v in named(graph, x)} for x in ("train", "val", "test"))
    assert val and test and not train & (val | test) and not val & test
    assert named(graph_of(triples()), "test") == named(graph, "test") & rows(facts())


def test_a_given_split_stays_as_given_with_its_reverses_and_loops(tmp_path):
    options = files(tmp_path, train="a r b;b r c;c s a;a s a;a r b", val="c r b", test="b r a;a s b;b s b;x t y;b r c")
    graph = graph_of(options)
    assert named(graph, "train") == {("a", "r", "b"), ("b", "r", "c"), ("c", "s", "a"), ("a", "s", "a")}
    assert named(graph, "val") == {("c", "r", "b")}
    assert named(graph, "test") == {("b", "r", "a"), ("a", "s", "b"), ("b", "s", "b"), ("x", "t", "y")}
    assert messages(graph, "s") == {("c", "s", "a")} and not messages(graph, "t")
    assert graph.report["dropped"]["r: held-out rows whose pair is in an earlier split"] == 1
    refit = graph_of(options | {"train.refit": "only"})
    assert named(refit, "train") == named(graph, "train") | named(graph, "val") and len(messages(refit, "r")) == 3


def test_triples_with_times_are_split_at_one_time_for_all_relations():
    frame = facts().drop_duplicates().sort_values("relation", kind="stable")
    frame["date"] = pd.date_range("2020-01-01", periods=len(frame))
    graph = graph_of(triples(frame))
    assert named(graph, "test") == rows(frame.tail(graph.report["splits"]["test"])) and graph.history is None
    assert graph.report["splits"]["test"] == pytest.approx(len(frame) / 10, abs=1)
    assert named(graph_of(triples(frame) | {"data.split": "random"}), "test") == named(graph_of(triples()), "test")


@pytest.mark.parametrize("column", ["split", "time"])
def test_a_relation_without_the_split_or_the_times_of_the_others_does_not_give_their_held_out_triples_away(column):
    pairs = pd.DataFrame({"src": range(30), "dst": range(100, 130)})
    marks = {"split": ["train"] * 24 + ["val"] * 3 + ["test"] * 3, "time": range(30)}
    reviews = {"path": stage(pairs), "src": "dst", "dst": "src", "src_type": "item", "dst_type": "user"}
    buys = {"path": stage(pairs.assign(**{column: marks[column]})), "src_type": "user", "dst_type": "item"}
    graph = graph_of({"data": "tables", "data.edges": {"buys": buys, "reviewed": reviews}} | DISTMULT)
    assert named(graph, "test") == {(str(user), "buys", str(100 + user)) for user in (27, 28, 29)}
    assert {int(v) for _, name, v in named(graph, "train") if name == "reviewed"} == set(range(24))


def test_the_relations_serve_other_tasks_too():
    nodes = stage(pd.DataFrame({"id": [f"n{x}" for x in range(60)], "label": np.arange(60) % 2}))
    graph = graph_of(triples() | {"data.nodes": nodes, "data.directed": False})
    assert [(x.name, x.reverse) for x in graph.schema.relations] == [("/far/ahead", 0), ("next", 1), ("opposite of", 2)]
    assert graph.target_type == "node" and graph.triples is None
    frame = facts().assign(time=lambda x: range(len(x)))
    graph = graph_of(
        {"data": "tables", "data.edges": {"kg": {"path": stage(frame), "relation": 1}}, "task.target": "kg_next"}
    )
    assert graph.schema.relations[graph.target_relation].name == "kg_next" and graph.history is not None


def test_the_edge_types_of_arrays_are_triples_too():
    random = np.random.default_rng(0)
    pairs, types = random.integers(20, size=(2, 200)), random.integers(3, size=200)
    graph = distgnn.prepare({"data": {"edge_index": pairs, "edge_type": types}} | DISTMULT)
    found = np.concatenate([graph.split(name) for name in ("train", "val", "test")])
    assert set(map(tuple, found.tolist())) == {(u, r, v) for u, r, v in zip(pairs[0], types, pairs[1], strict=True)}


@pytest.mark.parametrize("header", ["", "subject predicate object;", "head relation tail;"])
def test_a_header_is_no_triple(header, tmp_path):
    graph = graph_of(files(tmp_path, train=header + "a r b;b r c", val=header + "a r c"))
    assert named(graph, "train") == {("a", "r", "b"), ("b", "r", "c")} and named(graph, "val") == {("a", "r", "c")}


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"data.relation": "kind"}, 'no column "kind"'),
        ({"data.src": "relation"}, "data.src and data.relation are both"),
        ({"data.edge_features": "head"}, "does not go with data.relation"),
        ({"task.decoder": "dot"}, "or predict all of them with task=link task.decoder=complex"),
        ({"task.decoder": "complex", "task.target": "next"}, "Drop task.target"),
        ({"sampler.temporal": True}, "Drop sampler.temporal"),
        ({"data.split": "time"}, "needs a time for each example"),
        ({"data.split": "last"}, "Split triples in another way"),
    ],
)
def test_keys_that_do_not_fit_triples_stop_with_the_way_out(keys, message):
    with pytest.raises(UserError, match=message):
        graph_of(triples() | keys)


def test_subject_and_object_name_the_ends_and_a_relation_in_two_spellings_gets_a_warning():
    frame = pd.DataFrame({"object": ["b", "c"], "note": "x", "subject": "a", "relation": ["part of", "Part\xa0of"]})
    graph = graph_of(triples(frame) | {"data.val_fraction": 0, "data.test_fraction": 0})
    assert named(graph, "train") == {("a", "part of", "b"), ("a", "Part\xa0of", "c")}
    assert "are two relations" in graph.report["warnings"][0]


def test_a_row_without_a_relation_is_reported():
    frame = facts()
    frame.loc[5, "relation"] = None
    with pytest.raises(UserError, match="no relation"):
        graph_of(triples(frame))


def test_relations_between_types_are_split_by_their_pairs_of_nodes():
    options = typed_tables() | DISTMULT
    buys = options["data.edges"]["buys"]
    options["data.edges"]["sold"] = buys | {"src": "dst", "dst": "src", "src_type": "item", "dst_type": "user"}
    test = named(graph_of(options), "test")
    assert (
        {(u, v) for u, name, v in test if name == "buys"} == {(v, u) for u, name, v in test if name == "sold"} != set()
    )
