"""Each field of a graph in memory is used, or is named as unused."""

import numpy as np
import pytest
import torch
from scipy import sparse

import distgnn
from distgnn import Graph, UserError
from distgnn.config.targets import default_task
from distgnn.data import DGL, Arrays, TargetSpec, prepare, stage, stage_graph

pyg = pytest.importorskip("torch_geometric")
Data, HeteroData, T = pyg.data.Data, pyg.data.HeteroData, pyg.transforms
N = 120
NODES = torch.arange(N)


def random_edges(sources=N, destinations=N, density=0.06):
    dense = np.random.default_rng(0).random((sources, destinations)) < density
    return torch.tensor(np.argwhere(np.triu(dense, 1) if sources == destinations else dense).T)


ONE_WAY = random_edges()
EDGES = torch.cat([ONE_WAY, ONE_WAY.flip(0)], 1)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def shop():
    data = HeteroData()
    data["buyer"].x, data["ware"].x = torch.randn(60, 3), torch.randn(40, 3)
    data["buyer", "rates", "ware"].edge_index = random_edges(60, 40, 0.2)
    return data


def unordered(pairs):
    return {tuple(sorted(pair)) for pair in np.asarray(pairs).tolist()}


def messages(graph):
    return np.stack([graph.indices, np.repeat(np.arange(graph.num_nodes), np.diff(graph.indptr))], 1)


def warnings_of(graph):
    return "\n".join(graph.report["warnings"])


def task_of(graph):
    return default_task(Arrays(path=stage_graph(graph)))


@pytest.mark.parametrize("keys", [{"is_undirected": True}, {}, {"is_undirected": True, "split_labels": True}])
def test_the_test_part_of_a_link_split_is_tested_whole_and_passes_no_message(keys):
    test = T.RandomLinkSplit(**keys)(Data(edge_index=EDGES, num_nodes=N))[2]
    if "split_labels" in keys:
        true, false = test.pos_edge_label_index.T, test.neg_edge_label_index.T
    else:
        true, false = (test.edge_label_index[:, test.edge_label == label].T for label in (1, 0))
    graph = distgnn.prepare({"data": test, "task": task_of(test)})
    assert unordered(graph.split("test")) == unordered(true) and len(graph.split("val"))
    assert not unordered(messages(graph)) & unordered(true) and not warnings_of(graph)
    assert graph.given_pairs["test"].negatives.tolist() == false.tolist()


@pytest.mark.parametrize("reverse", [("ware", "rev_rates", "buyer"), None])
def test_a_typed_link_split_is_tested_and_its_reverse_relation_gives_no_pair_away(reverse):
    split = T.RandomLinkSplit(edge_types=("buyer", "rates", "ware"), rev_edge_types=reverse)
    test = split(T.ToUndirected()(shop()))[2]
    given = test["rates"].edge_label_index.T + torch.tensor([0, 60])
    true, false = (given[test["rates"].edge_label == label] for label in (1, 0))
    graph = distgnn.prepare({"data": test, "task": task_of(test)})
    assert unordered(graph.split("test")) == unordered(true)
    assert not unordered(messages(graph)) & (unordered(true) | unordered(graph.split("val")))
    assert graph.given_pairs["test"].negatives.tolist() == false.tolist()


def test_the_training_part_of_a_link_split_is_not_taken_for_a_test():
    train = T.RandomLinkSplit(is_undirected=True)(Data(edge_index=EDGES, num_nodes=N))[0]
    graph = distgnn.prepare({"data": train, "task": "link"})
    assert len(graph.split("train")) > 4 * len(graph.split("test")) > 0 and "no test set" in warnings_of(graph)


@pytest.mark.parametrize("val", ["val_idx", "valid_idx", "valid_mask"])
def test_indices_are_the_split(val, tmp_path):
    fields = {"edge_index": EDGES, "y": NODES % 3, "train_idx": NODES[:70], "test_idx": NODES[100:]}
    fields[val] = NODES[70:90] if val.endswith("idx") else (NODES >= 70) & (NODES < 90)
    np.savez(tmp_path / "graph.npz", **{name: value.numpy() for name, value in fields.items()})
    from_file = distgnn.prepare({"data": "arrays", "data.path": tmp_path / "graph.npz", "task": "classify"})
    for graph in (Graph.from_pyg(Data(num_nodes=N, **fields)), from_file):
        found = [graph.split(name).tolist() for name in ("train", "val", "test")]
        assert found == [[*range(70)], [*range(70, 90)], [*range(100, N)]] and not warnings_of(graph)


def test_masks_as_long_as_the_edges_split_the_edges():
    held = torch.arange(ONE_WAY.shape[1]) % 5 == 0
    graph = distgnn.prepare({"data": Data(edge_index=ONE_WAY, num_nodes=N, test_mask=held), "task": "link"})
    assert unordered(graph.split("test")) == unordered(ONE_WAY[:, held].T)


def test_of_several_splits_side_by_side_the_first_is_used_and_said_to_be():
    which = torch.randint(3, (N, 10))
    graph = Graph.from_edges(EDGES, y=NODES % 3, train_mask=which == 0, val_mask=which == 1, test_mask=which == 2)
    assert graph.split("test").tolist() == NODES[which[:, 0] == 2].tolist()
    assert "10 splits side by side. The first is used" in str(graph)


def labels_of_rows(graph):
    """Each labelled row's id → its pair and its label."""
    rows = zip(graph.row_ids().to_pylist(), graph.rows.ends.tolist(), graph.labels.tolist(), strict=True)
    return {int(name): (pair, float(graph.classes[label])) for name, pair, label in rows if name is not None}


@pytest.mark.parametrize("form", ["one way", "both ways", "split"])
def test_edge_labels_are_the_examples(form):
    data = shop()
    data["rates"].edge_label = torch.randint(1, 6, (data["rates"].num_edges,)).float()
    data = data if form == "one way" else T.ToUndirected()(data)
    if form == "split":
        relations = {"edge_types": ("buyer", "rates", "ware"), "rev_edge_types": ("ware", "rev_rates", "buyer")}
        data = T.RandomLinkSplit(neg_sampling_ratio=0, **relations)(data)[0]
    pairs = data["rates"]["edge_label_index" if form == "split" else "edge_index"].T + torch.tensor([0, 60])
    assert task_of(data) == "classify"
    graph = distgnn.prepare({"data": data, "task": "classify"})
    assert labels_of_rows(graph) == dict(enumerate(zip(pairs.tolist(), data["rates"].edge_label.tolist(), strict=True)))
    assert not unordered(messages(graph)) & unordered(graph.split("test")) and not warnings_of(graph)


def test_labelled_pairs_need_not_be_edges_and_undirected_labels_count_once():
    pairs, labels = ONE_WAY[:, ::3], torch.rand(ONE_WAY.shape[1])
    data = Data(num_nodes=N, edge_index=ONE_WAY[:, 1::3], edge_label_index=pairs, edge_label=labels[::3])
    both = Data(num_nodes=N, edge_index=EDGES, edge_label=labels.repeat(2))
    for given, wanted in ((data, labels[::3]), (both, labels)):
        assert task_of(given) == "regress"
        graph = distgnn.prepare({"data": given, "task": "regress"})
        assert sorted(graph.labels[~np.isnan(graph.labels)].tolist()) == sorted(wanted.tolist())
        assert not unordered(messages(graph)) & unordered(graph.split("test"))
        assert unordered(messages(graph)) >= unordered(data.edge_index.T) or given is both


def test_edge_labels_train_and_predict_by_column(tmp_path):
    data = shop()
    data["rates"].edge_label = (data["ware"].x[data["rates"].edge_index[1], 0] > 0).long()
    run = distgnn.train({"data": data, "train.epochs": 8, "train.lr": 0.03, "launch.threads": 1, "run.dir": tmp_path})
    found = run.predict().to_pandas()
    assert (found.label.astype(int) == data["rates"].edge_label[found.id.astype(int).tolist()].numpy()).mean() > 0.85
    del data["rates"].edge_label
    data["rates"].edge_label_index = torch.tensor([[0] * 40, [*range(40)]])
    asked = distgnn.load(run.dir, {"data": data}).predict().to_pandas().dropna(subset="id")
    assert (asked.label.astype(int) == (data["ware"].x[asked.id.astype(int).tolist(), 0] > 0).numpy()).mean() > 0.7
    assert len(asked) == 40


def test_each_edge_type_is_the_relation_of_that_number():
    types = torch.tensor([0, 1, 3]).repeat(EDGES.shape[1])[: EDGES.shape[1]]
    graph = Graph.from_pyg(Data(edge_index=EDGES, num_nodes=N, edge_type=types))
    found = np.column_stack([messages(graph), graph.relation]).tolist()
    assert sorted(found) == sorted(torch.column_stack([EDGES.T, types]).tolist())
    assert "task.target=edge_3" in warnings_of(distgnn.prepare({"data": graph, "task": "link"}))
    one = distgnn.prepare({"data": graph, "task": "link", "task.target": "edge_1"})
    assert set() < unordered(one.split("test")) < unordered(EDGES[:, types == 1].T) and not warnings_of(one)


@pytest.mark.parametrize("name", ["time", "edge_time"])
def test_pairs_with_times_are_split_by_time(name):
    time = torch.randperm(ONE_WAY.shape[1])
    data = Data(edge_index=EDGES, num_nodes=N, **{name: time.repeat(2)})
    when = dict(zip(map(tuple, ONE_WAY.T.tolist()), time.tolist(), strict=True))
    graph = distgnn.prepare({"data": data, "task": "link"})
    train, test = ([when[pair] for pair in unordered(graph.split(split))] for split in ("train", "test"))
    assert max(train) < min(test) and not warnings_of(graph)
    assert f"{name} is not used" in warnings_of(Graph.from_pyg(data))


def test_labelled_nodes_with_dates_are_split_by_time():
    days = np.random.default_rng(0).permutation(N)
    fields = {"edge_index": EDGES, "y": NODES % 2, "time": np.datetime64("2024-01-01") + days}
    graph = distgnn.prepare({"data": fields, "task": "classify"})
    assert days[graph.split("train")].max() < days[graph.split("test")].min()
    at_random = distgnn.prepare({"data": fields, "task": "classify", "data.split": "random"})
    assert days[at_random.split("train")].max() > days[at_random.split("test")].min()


def test_weight_is_the_edge_weight_where_it_can_be():
    weight = (EDGES.sum(0) + 1).float()
    graph = Graph.from_pyg(Data(edge_index=EDGES, num_nodes=N, weight=weight))
    assert graph.weight.tolist() == (messages(graph).sum(1) + 1).tolist()
    for unfit in (-weight, NODES + 1.0, ["heavy"] * len(weight)):
        graph = Graph.from_pyg(Data(edge_index=EDGES, num_nodes=N, weight=unfit))
        assert graph.weight is None and "weight is not used" in warnings_of(graph)


def test_fields_that_look_meant_are_named_and_others_are_not():
    meant = {"labels": NODES, "train_index": NODES, "node_year": NODES, "edge_weights": EDGES[0], "split": ["a"] * N}
    graph = Graph.from_pyg(Data(edge_index=EDGES, num_nodes=N, n_id=NODES, club=["a"] * N, **meant))
    assert {warning.split()[0] for warning in graph.report["warnings"]} == meant.keys()
    typed = shop()
    typed["rates"].edge_label, typed["ware"].year, typed.test_idx = typed["rates"].edge_index[0], NODES[:40], NODES
    found = {warning.split()[0] for warning in Graph.from_pyg(typed).report["warnings"]}
    assert found == {"buyer/rates/ware/edge_label", "ware/year", "test_idx"}


def test_dgl_labels_types_and_times_of_edges_are_used():
    dgl = pytest.importorskip("dgl")
    graph = dgl.graph(tuple(ONE_WAY), num_nodes=N)
    graph.edata.update(label=ONE_WAY[0] % 2, timestamp=ONE_WAY[1].double())
    graph.ndata["year"] = NODES
    for source in (DGL(path=stage(graph)), Arrays(path=stage_graph(graph))):
        found = prepare(source, TargetSpec("nodes"))
        assert source.learnable() == "classes" and found.labels.tolist() == (found.rows.ends[:, 0] % 2).tolist()
        assert found.pairs("train")[:, 1].max() < found.pairs("test")[:, 1].min()
        assert [warning.split()[0] for warning in found.report["warnings"]] == ["ndata[year]"]
    graph.edata["etype"] = ONE_WAY[0] % 3
    assert (Graph.from_dgl(graph).relation == Graph.from_dgl(graph).indices % 3).all()


@pytest.mark.parametrize("directed", [False, True])
def test_a_networkx_graph_keeps_its_ids_weights_attributes_and_direction(directed):
    nx = pytest.importorskip("networkx")
    ring = nx.DiGraph() if directed else nx.Graph()
    ring.add_weighted_edges_from((f"n{i}", f"n{(i + 1) % 30}", 1.0 + i) for i in range(30))
    ring.add_node("alone")
    for place, name in enumerate(ring):
        ring.nodes[name].update(label="ab"[place % 2], size=place**1.5)
    graph = distgnn.prepare({"data": ring})
    ids = graph.ids("node").to_pylist()
    found = {(ids[a], ids[b]): weight for (a, b), weight in zip(messages(graph), graph.weight, strict=True)}
    assert found == {(a, b): weight for a, b, weight in ring.to_directed().edges(data="weight")}
    assert {name: graph.classes[label] for name, label in zip(ids, graph.labels, strict=True)} == dict(
        ring.nodes("label")
    )
    assert [ids[node] for node in graph.features("node")[:, 0].argsort()] == list(ring)
    bare = distgnn.prepare({"data": nx.path_graph([30, 10, 20]), "data.test_fraction": 0, "data.val_fraction": 0})
    assert sorted(bare.ids("node").to_pylist()) == ["10", "20", "30"] and bare.num_edges == 4


def test_a_square_matrix_to_recommend_from_is_of_users_and_items_unless_symmetric():
    matrix = sparse.random(50, 50, 0.2, format="csr", random_state=0)
    options = {"task": "recommend"}
    for graph in (distgnn.prepare({"data": matrix} | options), Graph.from_scipy(matrix, options=options)):
        assert [(kind.name, kind.size) for kind in graph.schema.node_types] == [("user", 50), ("item", 50)]
    assert distgnn.prepare({"data": matrix + matrix.T} | options).num_nodes == Graph.from_scipy(matrix).num_nodes == 50


def test_negative_entries_get_advice_that_drops_them():
    matrix = sparse.csr_matrix([[2.0, -1, 0], [-1, 0, 3]])
    with pytest.raises(UserError, match=r"matrix > 0.*matrix.maximum\(0\)"):
        Graph.from_scipy(matrix)
    for advised in (matrix > 0, matrix.maximum(0)):
        assert unordered(messages(Graph.from_scipy(advised))) == {(0, 2), (1, 4)}


@pytest.mark.parametrize(
    ("y", "message", "advice", "classes"),
    [
        (NODES % 2 * 2 - 1, "only one class.*data.keep_classes=-1", {"data.keep_classes": -1}, ["-1", "1"]),
        (NODES % 4 - 2, r"keep_classes=\[-2,-1\]", {"data.keep_classes": [-2, -1]}, ["-2", "-1", "0", "1"]),
        (NODES * 7 + 1500, "task=regress", {"task": "regress"}, ["y"]),
    ],
)
def test_labels_that_are_probably_misread_stop_with_advice_that_works(y, message, advice, classes):
    options = {"data": Data(edge_index=EDGES, y=y, num_nodes=N), "task": "classify"}
    with pytest.raises(UserError, match=message):
        distgnn.prepare(options)
    graph = distgnn.prepare(options | advice)
    assert graph.classes == classes and sum(len(graph.split(name)) for name in ("train", "val", "test")) == N


def test_labelled_nodes_that_no_message_reaches_stop_in_every_source(write):
    data = shop()
    data["buyer"].y = torch.arange(60) % 2
    edges = write("edges.csv", [["src", "dst"], *([f"a{i}", f"b{i % 3}"] for i in range(30))])
    nodes = write(
        "nodes.csv", [["id", "label"], *([f"a{i}", i % 2] for i in range(30)), *([f"b{i}", ""] for i in range(3))]
    )
    for options in (
        {"data": data},
        {"data": "tables", "data.edges": edges, "data.nodes": nodes, "data.directed": True},
    ):
        with pytest.raises(UserError, match=r"No message reaches.*data\.directed=false"):
            distgnn.prepare(options | {"task": "classify"})
        graph = distgnn.prepare(options | {"task": "classify", "data.directed": False})
        assert graph.in_degree[graph.split("train")].any()
    assert Graph.from_pyg(data).num_edges == data.num_edges


def test_a_new_graph_in_memory_is_read_with_the_keys_of_the_run(tmp_path):
    data = Data(x=torch.randn(N, 3), edge_index=ONE_WAY, y=NODES % 2)
    options = {"data.directed": False, "train.epochs": 1, "launch.threads": 1, "run.dir": tmp_path}
    wanted = distgnn.train({"data": data} | options).predict()["p_1"].to_numpy()
    data.edge_index = ONE_WAY.flip(0)  # the same graph, once the reverse edges are added
    np.testing.assert_allclose(distgnn.load(tmp_path, {"data": data}).predict()["p_1"].to_numpy(), wanted, atol=1e-5)
