import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse

import distgnn
from distgnn import Graph, UserError
from distgnn.config.targets import default_task
from distgnn.data import Arrays, stage_graph

EDGES = torch.tensor([[0, 1, 2, 10, 3, 3], [1, 0, 10, 3, 3, 1]])  # one pair both ways, a loop, and isolated nodes
X, Y = torch.arange(24.0).reshape(12, 2) * 1000, torch.tensor([5, 2, 2, 5, 0, -1, 2, 5, 0, 0, 2, 5])


def columns(graph):
    """(source, destination) → (weight, features), by the store's own arrays."""
    dst = np.repeat(np.arange(graph.num_nodes), np.diff(graph.indptr))
    weight = np.ones(len(dst)) if graph.weight is None else graph.weight
    attr = np.zeros((len(dst), 0)) if graph.edge_features is None else graph.edge_features
    found = {(int(a), int(b)): (w, f.tolist()) for a, b, w, f in zip(graph.indices, dst, weight, attr, strict=True)}
    assert len(found) == graph.num_edges
    return found


def listed(edge_index):
    return set(map(tuple, edge_index.T.tolist()))


def test_indices_direction_loops_features_and_class_numbers_stay_as_given():
    graph = Graph.from_edges(EDGES, x=X.clone().requires_grad_(), y=Y)
    assert graph.num_nodes == 12 and columns(graph).keys() == listed(EDGES)
    assert graph.features("node").tolist() == X.tolist() and graph.labels.tolist() == Y.tolist()
    splits = [graph.split(name) for name in ("train", "val", "test")]
    assert splits[0].dtype == torch.int64 and sorted(torch.cat(splits).tolist()) == [*range(5), *range(6, 12)]
    assert Graph.from_edges(EDGES.numpy(), x=X.numpy(), y=Y.numpy()).key == graph.key
    assert pickle.loads(pickle.dumps(graph)).split("train").tolist() == splits[0].tolist()


@pytest.mark.parametrize("kind", ["directed", "both ways", "both ways with other weights"])
def test_each_column_is_one_message_edge_with_its_weight_and_features(kind):
    rng = np.random.default_rng(0)
    dense = rng.integers(1, 9, (15, 15)) * (rng.random((15, 15)) < 0.2)
    dense = {"directed": dense, "both ways": dense + dense.T}.get(kind, dense + 2 * dense.T)
    index = rng.permutation(np.argwhere(dense)).T
    weight = dense[*index]
    graph = Graph.from_edges(index, edge_weight=weight, edge_attr=np.stack([weight, -weight], 1), num_nodes=15)
    assert columns(graph) == {(a, b): (dense[a, b], [dense[a, b], -dense[a, b]]) for a, b in listed(index)}
    assert (graph.schema.relations[0].reverse == 0) == (kind == "both ways")
    assert graph.in_degree.tolist() == dense.sum(0).tolist() and graph.out_degree.tolist() == dense.sum(1).tolist()
    weights = {pair: weight for pair, (weight, _) in columns(Graph.from_scipy(sparse.csc_matrix(dense))).items()}
    assert weights == {pair: dense[pair] for pair in listed(index)}


def test_options_add_reverses_and_loops():
    graph = Graph.from_edges(EDGES, options={"data.directed": False, "data.self_loops": True})
    assert columns(graph).keys() == listed(EDGES) | listed(EDGES.flip(0)) | {(node, node) for node in range(11)}


def test_without_labels_nothing_is_held_out_unless_asked():
    ring = np.stack([np.arange(200), np.arange(1, 201) % 200])
    ring = np.hstack([ring, ring[::-1]])
    graph = Graph.from_edges(ring)
    assert graph.labels is None and graph.num_edges == 400
    assert graph.split("train").tolist() == list(range(200)) and not len(graph.split("val")) + len(graph.split("test"))
    assert 60 < len(Graph.from_edges(ring, options={"data.test_fraction": 0.5}).split("test")) < 140
    for_pairs = Graph.from_edges(ring, options={"task": "link"})
    held = listed(for_pairs.split("test").T) | listed(for_pairs.split("val").T)
    assert held and columns(for_pairs).keys() == listed(ring) - held - {(b, a) for a, b in held}


@pytest.mark.parametrize("y", [X[:, 0] / 7 - 3, (X / 7).double(), Y.float()])
def test_float_targets_stay_floats(y):
    labels = Graph.from_edges(EDGES, y=y).labels
    assert labels.dtype == np.float32 and labels.tolist() == y.float().tolist()


def test_the_default_task_follows_the_graph():
    graphs = [{"edge_index": EDGES, "y": y} for y in (Y, Y.float(), Y / 4, None)] + [sparse.eye(3, 4)]
    tasks = [default_task(Arrays(path=stage_graph(graph))) for graph in graphs]
    assert tasks == ["classify", "classify", "regress", "link", "recommend"]


def test_repeated_columns_are_merged_with_a_warning(caplog):
    assert Graph.from_edges([[0, 0, 1], [1, 1, 2]]).num_edges == 2
    assert "edge_weight of ones" in caplog.text
    assert columns(Graph.from_edges([[0, 0, 1], [1, 1, 2]], edge_weight=np.ones(3)))[0, 1][0] == 2


def test_pyg_and_dgl_graphs_give_the_graph_of_their_arrays():
    pyg, dgl = pytest.importorskip("torch_geometric.data"), pytest.importorskip("dgl")
    nodes = {"x": X, "y": Y, "train_mask": torch.arange(12) < 4, "test_mask": torch.arange(12) > 8}
    edges = {"edge_weight": torch.arange(1.0, 7), "edge_attr": torch.arange(12.0).reshape(6, 2)}
    wanted, other = Graph.from_edges(EDGES, **nodes, **edges), dgl.graph(tuple(EDGES), num_nodes=12)
    other.ndata.update(nodes)
    other.edata.update({"weight": edges["edge_weight"], "feat": edges["edge_attr"]})
    assert [wanted.split(name).tolist() for name in ("train", "val", "test")] == [[0, 1, 2, 3], [], [9, 10, 11]]
    for graph in (Graph.from_pyg(pyg.Data(edge_index=EDGES, **nodes, **edges)), Graph.from_dgl(other)):
        assert columns(graph) == columns(wanted) and graph.labels.tolist() == Y.tolist()
        assert graph.features("node").tolist() == X.tolist() and graph.split("test").tolist() == [9, 10, 11]


def test_a_typed_graph_keeps_its_types_in_order_and_its_reverses_leak_no_pair():
    pyg = pytest.importorskip("torch_geometric")
    typed, writes = pyg.data.HeteroData(), torch.tensor(np.argwhere(np.random.default_rng(0).random((30, 12)) < 0.4).T)
    typed["paper"].x, typed["paper"].y, typed["author"].num_nodes = X, Y, 31
    typed["author", "writes", "paper"].edge_index = writes
    typed = pyg.transforms.ToUndirected()(typed)
    graph, there = Graph.from_pyg(typed), {(a + 12, b) for a, b in listed(writes)}
    assert [(kind.name, kind.size) for kind in graph.schema.node_types] == [("paper", 12), ("author", 31)]
    assert columns(graph).keys() == there | {(b, a) for a, b in there} and graph.labels.tolist() == Y.tolist()
    graph = distgnn.prepare({"data": typed, "task": "recommend"})
    trains = listed(graph.split("train").T)
    assert trains < there and columns(graph).keys() == trains | {(b, a) for a, b in trains}


def test_frames_stand_for_paths():
    polars = pytest.importorskip("polars")
    log = {"user": ["a", "a", "b"], "item": [1, 2, 2]}
    lazy = polars.LazyFrame(log).cast({"user": polars.Categorical})
    for frame in (pd.DataFrame(log), polars.DataFrame(log), lazy):
        graph = distgnn.prepare(
            {"data": "interactions", "data.path": frame, "data.val_fraction": 0, "data.test_fraction": 0}
        )
        assert graph.ids("user").to_pylist() == ["a", "b"] and graph.split("train").tolist() == [[0, 2], [0, 3], [1, 3]]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Graph.from_edges(EDGES.T), r"shape \[6, 2\].*Transpose"),
        (lambda: Graph.from_edges(EDGES.float()), "holds float32"),
        (lambda: Graph.from_edges(-EDGES), "holds -10"),
        (lambda: Graph.from_edges(EDGES << 40), "the limit is"),
        (lambda: Graph.from_edges(EDGES[:, :0], x=X), "no edge"),
        (lambda: Graph.from_edges(EDGES, x=X[:10]), "names the node 10, and x is for 10 nodes"),
        (lambda: Graph.from_edges(EDGES, x=X, y=Y[:3]), r"y has the shape \[3\]"),
        (lambda: Graph.from_edges(EDGES, y=["a"] * 12), "y is a list of text"),
        (lambda: Graph.from_edges(EDGES, x=X, train_mask=torch.arange(12)), "true and false"),
        (lambda: Graph.from_edges(EDGES, edge_weight=torch.zeros(6)), "positive"),
        (lambda: Graph.from_edges(EDGES, y=X[:, 0] / 7, options={"task": "classify"}), "classes"),
        (lambda: Graph.from_edges(EDGES).split("valid"), "train, val, test"),
        (lambda: Graph.from_edges(sparse.eye(3)), "scipy.* cannot stand for edge_index.*from_scipy"),
        (lambda: Graph.from_edges(pd.DataFrame({"a": [1]})), "pandas.DataFrame.*data.edges"),
        (lambda: Graph.from_pyg(EDGES), "torch.Tensor.*from_edges"),
        (lambda: distgnn.prepare({"data": {"edge_index": EDGES, "edges": EDGES}}), "no array called edges"),
        (lambda: distgnn.prepare({"data": "tables", "data.edges": {1, 2}}), "A set cannot"),
        (lambda: distgnn.prepare(EDGES), "not a Tensor"),
    ],
)
def test_a_mistake_is_named(call, message):
    with pytest.raises(UserError, match=message):
        call()


def test_preparing_leaves_torch_and_numpy_as_they_were():
    def state():
        return torch.get_rng_state().tolist(), torch.get_num_threads(), np.random.get_state()[1].tolist()

    before = state()
    Graph.from_edges(EDGES + 3, options={"data.laplacian_positions": 2})
    distgnn.prepare({"data": "demo", "data.seed": 5})
    assert state() == before


def test_ranks_that_prepare_at_once_get_one_graph(empty_cache):
    script = "import distgnn, sys; print(distgnn.Graph.from_edges([[0, 1], [1, 2]]).path, 'torch' in sys.modules)"
    ranks = [subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE, text=True) for _ in range(3)]
    answers = {rank.communicate()[0] for rank in ranks}
    assert answers == {f"{folder} False\n" for folder in empty_cache.glob("graphs/[!.]*")} and len(answers) == 1


def test_a_graph_from_memory_trains(tmp_path):
    rng = np.random.default_rng(0)
    y = np.arange(300) % 2 * 3
    index = rng.integers(0, 150, (2, 900)) * 2 + np.arange(900) % 2
    graph = Graph.from_edges(index, x=y[:, None] + rng.normal(size=(300, 4)), y=y)
    run = distgnn.train({"data": graph, "train.epochs": 15, "launch.threads": 1, "run.dir": tmp_path / "run"})
    assert (np.array(run.predict()["label"].to_pylist()) == y.astype(str)).mean() > 0.9
