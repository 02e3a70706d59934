"""Node tables, features, labels and typed graphs."""

import numpy as np
import pytest

from distgnn.data import EdgeTable, Interactions, Tables, TargetSpec, describe, prepare, stage
from distgnn.system.errors import UserError
from tests.data.graphs import NODES, PAIRS, features, messages, pairs

ALL = {"val_fraction": 0, "test_fraction": 0}
WANTED = {"a": [1.5, -2], "b": [0, 3], "c": [4, 0.25]}


@pytest.fixture
def tables(write):
    def source(nodes, edges="src,dst\na,b\nb,c\n", **keys):
        return Tables(nodes=write("nodes", nodes), edges=write("edges.csv", edges), **ALL | keys)

    return source


@pytest.mark.parametrize(
    "nodes",
    [
        {"id": ["c", "a", "b"], "features": [[4, 0.25], [1.5, -2], [0, 3]], "year": [1, 2, 3]},
        {"node_id": ["c", "a", "b"], "f10": [0.25, -2, 3], "name": ["x", "y", "z"], "f2": [4, 1.5, 0]},
        ",id,x,y\n0,c,4,0.25\n1,a,1.5,-2\n2,b,0,3\n",
        "\ufeffPeople\r\n\r\nID;X;Y\r\nc;4;0,25\r\n;;\r\na;1,5;-2\r\nb;0;3\r\n",
        'id,features\nc,"[4, 0.25]"\na,[1.5 -2. ]\nb,"[0,3]"\n',
        "id,features\nc,4 0.25\na,1.5 -2\nb,0 3\n",
        "c\t4\t0.25\na\t1.5\t-2\nb\t0\t3\n",
        '{"id": "c", "features": [4, 0.25]}\n{"id": "a", "features": [1.5, -2]}\n{"features": [0, 3], "id": "b"}\n',
    ],
)
def test_features_reach_their_nodes_from_any_form(tables, nodes):
    source = tables(nodes)
    assert source.learnable() == "pairs within a type"
    assert features(prepare(source, PAIRS)) == WANTED


def test_an_npy_file_follows_the_rows_of_the_node_table_or_the_ids(tables, write):
    path = stage(np.array([WANTED[name] for name in "cab"]))
    assert features(prepare(tables("id\nc\na\nb\n", features_path=path), PAIRS)) == WANTED
    graph = prepare(Tables(edges=write("numbered.csv", "2,0\n"), features_path=path, **ALL), PAIRS)
    assert features(graph) == {"0": WANTED["c"], "1": WANTED["a"], "2": WANTED["b"]}
    with pytest.raises(UserError, match=r"has 3 rows and .* has 4"):
        prepare(tables("id\nc\na\nb\nd\n", features_path=path), PAIRS)
    with pytest.raises(UserError, match='node "a" is not a finite number'):
        prepare(tables("id\nc\na\nb\n", features_path=stage(np.array([[0], [1e300], [0]]))), PAIRS)


def test_an_npy_file_of_objects_is_not_unpickled(tables, tmp_path):
    np.save(tmp_path / "objects.npy", np.array([[{}]] * 3))
    with pytest.raises(UserError, match=r"not an \.npy file of numbers"):
        prepare(tables("id\nc\na\nb\n", features_path=str(tmp_path / "objects.npy")), PAIRS)


def test_categories_become_flags_and_rows_can_be_normalised(tables):
    nodes = "id,size,colour,note\na,3,red,x\nb,0,,y\nc,-1,blue,z\n"
    graph = prepare(tables(nodes, categorical="colour", category_width=0, normalize_features=True), PAIRS)
    assert features(graph) == {"a": [0.75, 0, 0.25], "b": [0, 0, 0], "c": [-0.5, 0.5, 0]}
    assert 'unused: "note"' in describe(graph)


def test_a_new_category_changes_the_meaning_of_no_hashed_column(tables):
    old, new = "id,colour\na,red\nb,blue\nc,red\n", "id,colour\na,red\nb,blue\nc,amber\n"
    before, after = (prepare(tables(nodes, categorical="colour"), PAIRS) for nodes in (old, new))
    assert before.report["encodings"] == after.report["encodings"]
    assert (before.features("node")[:2] == after.features("node")[:2]).all()
    assert np.linalg.matrix_rank(after.features("node")) == 3
    before, after = (prepare(tables(nodes, categorical="colour", category_width=0), PAIRS) for nodes in (old, new))
    assert before.report["encodings"] != after.report["encodings"]


@pytest.mark.parametrize(
    ("nodes", "keys"),
    [
        ({"id": ["a", "b", "c"], "label": [[10, 2], None, [2]]}, {}),
        ("id,labels\na,\"['10', '2']\"\nb,\nc,[2]\n", {}),
        ("id,tags\na,10 | 2\nb,\nc,2\n", {"label": "tags", "label_separator": "|"}),
    ],
)
def test_lists_of_labels_become_flags(tables, nodes, keys):
    source = tables(nodes, **keys)
    graph = prepare(source, NODES)
    assert source.learnable() == "classes" and graph.classes == ["2", "10"] and graph.features("node") is None
    assert graph.labels.tolist() == [[1, 1], [0, 0], [1, 0]] and graph.nodes("train").tolist() == [0, 2]


def test_spellings_of_a_class_are_one_class_and_reported(tables):
    graph = prepare(tables("id,label\na,Sport\nb,sport\nc,sport\nd,3.0\ne,3\nf,A\ng,a\n"), NODES)
    assert [graph.classes[label] for label in graph.labels] == ["sport"] * 3 + ["3", "3", "A", "a"]
    assert '"Sport" as "sport"' in describe(graph)


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("id,label\na,1\n", '2 node ids that .*nodes lacks, such as "b" in .*edges.csv'),
        ("id,label\na,1\nb,1\nc,1\nb,2\n", 'lists 1 id more than once, such as "b"'),
        ("id,label,x\na,1,1\nb,1,inf\nc,1,2\n", 'line 3, has a feature that is no finite number: "x = inf"'),
        ("id,label,x\na,1,1 200\nb,1,2 300\nc,1,2\n", 'line 2, .* no finite number: "x = 1 200"'),
        ({"id": ["a", "b"], "features": [[1.0, 2.0], [1.0]]}, "row 2, has no list of 2 finite numbers"),
        ({"id": ["a", "b"], "features": [[1.0], [float("inf")]]}, "row 2, has no list of 1 finite"),
        ({"id": ["a", "b"], "features": [[1.0], [None]]}, "row 2, has no list of 1 finite"),
        ('id,label,features\na,1,"[1, 2]"\nb,1,"[1, 2]"\nc,1,"[1, 2"x\n', "line 4"),
        ('id,label\na,[1]\nb,"[1, 2]"\nc,3\n', 'line 4, has no list under "label"'),
        ("id,label,split\na,1,train\nb,1,tset\n", 'line 3, has a split other than train, val and test: "tset"'),
        ("key,label\na,1\n", r"data\.id=key"),
        ("id\na\nb\nc\n", "nothing to predict"),
    ],
)
def test_a_bad_node_table_is_refused_with_its_cause(tables, nodes, message):
    with pytest.raises(UserError, match=message):
        prepare(tables(nodes), NODES)


def test_skipping_a_bad_node_skips_its_edges(tables):
    graph = prepare(tables("id,x\nc,inf\na,1\nb,2\n", skip_bad_rows=True, scale="none"), PAIRS)
    assert pairs(graph) == {("a", "b")} and features(graph) == {"a": [1], "b": [2]}
    assert list(graph.report["dropped"].values()) == [1, 1]


def test_newer_data_needs_no_labels(tables):
    graph = prepare(tables("id\na\nb\nc\n"), TargetSpec("nodes", everything=True))
    assert graph.labels.tolist() == [-1] * 3 and graph.num_edges == 4 and not len(graph.nodes("train"))


def test_edge_features_and_weights_follow_their_edges_both_ways(tables):
    edges = "source,target,weight,x\nc,b,2,20\na,b,1,10\nb,c,2,40\n"
    graph = prepare(tables("id\na\nb\nc\n", edges, edge_features="x", scale="none"), PAIRS)
    found = dict(zip(messages(graph).items(), graph.edge_features[:, 0].tolist(), strict=True))
    assert found == {
        ((a, "edge", b), weight): x for one, weight, x in (("ab", 1, 10), ("bc", 2, 30)) for a, b in (one, one[::-1])
    }


def test_users_and_items_have_features_of_their_own(write):
    source = Interactions(
        path=write("log.csv", "user,item\na,x\nb,x\n"),
        user_features=write("users.csv", "user_id,age\nb,30\na,20\n"),
        item_features=write("items.csv", "movieId,genre\nx,drama\ny,crime\n"),
        categorical="genre",
        category_width=0,
        scale="none",
    )
    graph = prepare(source, PAIRS)
    assert features(graph, "user") == {"a": [20], "b": [30]} and features(graph, "item") == {"x": [0, 1], "y": [1, 0]}


@pytest.fixture
def shop(write):
    return {
        "nodes": {"item": {"path": write("items.csv", "id,kind,price\nx,toy,1\ny,book,2\n"), "label": "kind"}},
        "edges": {
            "buys": {"path": write("buys.csv", "item,user\nx,a\ny,b\n"), "src_type": "user", "dst_type": "item"},
            "follows": EdgeTable(path=write("follows.csv", "a,b\n"), src_type="user", dst_type="user", directed=True),
        },
    }


def test_a_typed_graph_serves_its_nodes_and_each_relation(shop):
    source = Tables(**shop, **ALL)
    graph = prepare(source, NODES)
    wanted = {
        ("a", "buys", "x"),
        ("b", "buys", "y"),
        ("x", "rev_buys", "a"),
        ("y", "rev_buys", "b"),
        ("a", "follows", "b"),
    }
    assert messages(graph).keys() == wanted
    assert (source.learnable(), graph.target_type, graph.features("user")) == ("classes", "item", None)
    assert pairs(prepare(source, TargetSpec("pairs", "buys"))) == {("a", "x"), ("b", "y")}
    assert pairs(prepare(source, TargetSpec("pairs", "follows"))) == {("a", "b")}
    with pytest.raises(UserError, match=r"task\.target to one of buys, follows"):
        prepare(source, PAIRS)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"edges": {"e": {"path": "e.csv", "src_type": "../up"}}}, "needs another name"),
        ({"edges": {"e": {"path": "e.csv", "src_type": "A", "dst_type": "a"}}}, "Two node types"),
        ({"edges": {"e": {"path": "e.csv", "scr": 1}}}, "has no key scr"),
        ({"edges": {"e": "e.csv"}, "src": 1}, r"data\.edges\.<name>\.src"),
        ({"edges": "e.csv", "nodes": {"user": "u.csv"}}, 'No relation has the node type "user"'),
        ({"edges": "e.csv", "label": "y"}, r"Set data\.nodes"),
        ({}, r"Set data\.edges"),
    ],
)
def test_keys_that_do_not_fit_together_are_refused(keys, message):
    with pytest.raises(UserError, match=message):
        Tables(**keys)
