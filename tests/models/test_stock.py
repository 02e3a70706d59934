"""Models written for PyG or DGL, held to their own forward pass over the whole graph."""

import json
import shutil
from functools import cache

import numpy as np
import pytest
import torch
import yaml
from torch import nn

import distgnn
from distgnn import UserError
from distgnn.data import stage_graph, to_dgl
from distgnn.distributed.world import World
from distgnn.runs.folder import RunFolder
from distgnn.runs.trained import trained_model
from distgnn.training.parallel.choice import choose
from tests.cases import CPU, NODES, QUICK, exported, labelled_edges, scalars, setup_of, trainer_of, typed_tables
from tests.training.test_parallel import STEPS, assert_same_run, back_to_the_middle, train_on

pyg = pytest.importorskip("torch_geometric.nn")
slow = pytest.mark.slow


def stock(name, **keys):
    target = f"torch_geometric.nn.{name}" if hasattr(pyg, name) else f"tests.models.pyg_models.{name}"
    sizes = {"hidden_channels": 8} if hasattr(getattr(pyg, name, None), "inference") else {}
    return {"model._target_": target} | {f"model.{key}": value for key, value in (sizes | keys).items()}


@cache
def directed(weighted=False):
    """With loops, nodes without edges, and in-degrees that differ from the out-degrees."""
    random = np.random.default_rng(0)
    edges = np.unique(np.hstack([random.integers(57, size=(2, 240)), [range(9)] * 2]), axis=1)
    fields = {"edge_index": edges, "x": random.normal(size=(60, 5)).astype(np.float32), "y": np.arange(60) % 3}
    fields |= {"edge_weight": random.uniform(0.2, 3, edges.shape[1]).astype(np.float32)} if weighted else {}
    return {"data": "arrays", "data.path": stage_graph(fields), "data.directed": True}


CASES = {
    "gcn": lambda: directed() | stock("GCN", dropout=0.3),
    "gcn-weighted": lambda: directed(True) | stock("GCN", num_layers=3, jk="cat"),
    "sage": lambda: directed() | stock("GraphSAGE", num_layers=3, norm="layer_norm", norm_kwargs={"mode": "node"}),
    "gat": lambda: directed() | stock("GAT", heads=2, dropout=0.3),
    "gin": lambda: directed() | stock("GIN"),
    "one-layer": lambda: directed() | stock("SGConv", out_channels=4, K=2),
    "sage-on-types": lambda: typed_tables() | stock("GraphSAGE"),
    **{name: lambda name=name: directed() | stock(name) for name in ("Tutorial", "Residual", "Branches", "WithoutPyg")},
    "Propagating": lambda: directed(True) | stock("Propagating"),
    **{name: lambda name=name: typed_tables() | stock(name) for name in ("Relational", "Converted", "HGT")},
    "PerRelation": lambda: typed_tables() | stock("PerRelation"),
}
QUICK_CASES = ("gcn", "Residual", "Propagating", "Converted")


def whole_graph_forward(options, graph, network, x):
    """The rows of each node type, from a fresh copy of the user's class that has the network's weights."""
    recipe, schema = setup_of(options).recipe, graph.schema
    module = recipe.model.construct(network.inputs.layout).eval()
    edges = torch.tensor(np.stack([graph.indices, np.arange(graph.num_nodes).repeat(np.diff(graph.indptr))])).long()
    kinds, name = {kind.name: slice(kind.start, kind.stop) for kind in schema.node_types}, type(module).__name__
    arguments = [x, edges]
    if name in ("Converted", "HGT", "PerRelation"):
        arguments = [{name: x[rows] for name, rows in kinds.items()}, {}]
        for index, each in enumerate(schema.relations):
            starts = torch.tensor([[kinds[each.src].start], [kinds[each.dst].start]])
            arguments[1][each.src, each.name, each.dst] = edges[:, graph.relation == index] - starts
    elif name == "Tutorial":
        arguments = [pytest.importorskip("torch_geometric.data").Data(x, edges)]
    elif name == "Relational":
        arguments.append(torch.tensor(graph.relation).long())
    elif name in ("GCN", "Propagating") and graph.weight is not None:
        arguments.append(torch.tensor(graph.weight))
    module.load_state_dict(network.model.module.state_dict())
    result = module(*arguments)
    if name == "HGT":
        return module, {"user": result}
    return module, result if isinstance(result, dict) else {name: result[rows] for name, rows in kinds.items()}


def inputs_of(trainer, nodes):
    batch = trainer.store.gather(nodes)
    return distgnn.ops.gathered.dense(trainer.state.network.inputs(batch, trainer.state.table.rows.fetch(batch.rows)))


@pytest.mark.parametrize("case", [case if case in QUICK_CASES else pytest.param(case, marks=slow) for case in CASES])
def test_inference_and_a_step_on_all_neighbors_compute_the_models_own_forward_and_gradient(case, tmp_path):
    options = CASES[case]() | {"sampler.fanouts": -1, "train.batch_size": 4, "eval.memory_gb": 2e-5}
    trainer = trainer_of(options, tmp_path)
    list(trainer.steps(range(2)))
    graph, network = trainer.setup.graph, trainer.state.network.eval()
    x = inputs_of(trainer, torch.arange(graph.num_nodes)).detach()
    module, expected = whole_graph_forward(options, graph, network, x)
    found = trainer.inference.embeddings(trainer.state.table.rows).fetch(torch.arange(graph.num_nodes))
    for name, rows in expected.items():
        kind = graph.schema.node_type(name)
        torch.testing.assert_close(found[kind.start : kind.stop], rows, atol=1e-5, rtol=1e-4)

    blocks, kind = trainer.way.batches.sample(0, slice(0, 4)).blocks, graph.schema.node_type(graph.target_type)
    seeds = blocks[-1].nodes[: blocks[-1].num_dst]
    sampled, whole = network.encode(blocks, x[blocks[0].nodes]), expected[kind.name][seeds - kind.start]
    torch.testing.assert_close(sampled, whole, atol=1e-5, rtol=1e-4)
    (sampled.square().sum() + whole.square().sum()).backward()
    for ours, theirs in zip(network.model.module.parameters(), module.parameters(), strict=True):
        gradients = (torch.zeros_like(x) if x.grad is None else x.grad for x in (ours, theirs))
        torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("model", [stock("GCNConv", out_channels=4), stock("GraphConv", out_channels=4)])
def test_a_sum_over_sampled_neighbors_is_on_average_the_sum_over_all(model, tmp_path):
    trainer = trainer_of(NODES | model | {"sampler.fanouts": 3}, tmp_path)
    network, x, seeds = trainer.state.network.eval(), inputs_of(trainer, torch.arange(300)) + 1, torch.arange(20)
    draws = [trainer.way.batches.blocks(step, seeds, None) for step in range(100)]
    mean = torch.stack([network.encode(blocks, x[blocks[0].nodes]) for blocks in draws]).mean(0)
    whole = whole_graph_forward(NODES | model, trainer.setup.graph, network, x)[1]["node"][seeds]
    assert draws[0][0].correction.mean() > 3 and (mean - whole).norm() < 0.06 * whole.norm()


def test_a_list_of_bare_layers_gets_relu_between_them(tmp_path):
    trainer = trainer_of(directed() | stock("Bare"), tmp_path)
    graph, outputs = trainer.setup.graph, [inputs_of(trainer, torch.arange(60))]
    edges = torch.tensor(np.stack([graph.indices, np.arange(60).repeat(np.diff(graph.indptr))])).long()
    for index, layer in enumerate(trainer.state.network.model.layers):
        h = layer.conv.module(outputs[-1], edges)
        outputs.append(h.relu() if index < 2 else h)
    found = trainer.inference.embeddings(trainer.state.table.rows).fetch(torch.arange(60))
    torch.testing.assert_close(found, torch.cat(outputs, 1), atol=1e-5, rtol=1e-4)


class BareDgl(nn.Module):
    activation = staticmethod(torch.tanh)

    def __init__(self, in_width):
        super().__init__()
        from dgl.nn import GATConv, GraphConv, SAGEConv

        first, second = GraphConv(in_width, 8, allow_zero_in_degree=True), GATConv(8, 4, 2, allow_zero_in_degree=True)
        self.layers = nn.ModuleList([first, second, SAGEConv(8, 8, "mean")])


@slow
def test_bare_dgl_layers_compute_dgls_forward_over_the_whole_graph(tmp_path):
    pytest.importorskip("dgl")
    trainer = trainer_of(directed() | {"model._target_": f"{__name__}.BareDgl"}, tmp_path)
    list(trainer.steps(range(2)))
    whole, h, fresh = to_dgl(trainer.setup.graph), inputs_of(trainer, torch.arange(60)), BareDgl(5)
    for index, (layer, trained) in enumerate(zip(fresh.layers, trainer.state.network.model.layers, strict=True)):
        layer.load_state_dict(trained.conv.module.state_dict())
        h = layer(whole, h.tanh() if index else h).flatten(1)
    torch.testing.assert_close(trainer.inference.embeddings(trainer.state.table.rows).fetch(torch.arange(60)), h)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (stock("Centered"), "does not give what it gives on a whole graph"),
        (stock("CountsDegrees"), "does not give what it gives on a whole graph"),
        (stock("GraphSAGE", norm="layer_norm"), "LayerNorm does without mode='node'"),
        (stock("AlwaysDrops"), "even in evaluation mode"),
        (stock("ScoresEdges"), "a tensor with a row per node"),
        (stock("OtherWidth"), "whose nodes have 64 inputs"),
        (stock("Misspelt"), r"edge type \('user', 'folows', 'user'\), but the graph's are"),
        (stock("OnlyItems"), 'needs embeddings of "user", but OnlyItems returns those of item'),
        (stock("converted"), "is the function .* Name a class"),
    ],
)
def test_a_model_that_would_be_computed_wrongly_is_refused(model, message):
    with pytest.raises(UserError, match=message):
        setup_of(typed_tables() | model).network()


def test_only_what_cannot_be_drawn_per_node_or_edge_depends_on_the_ranks():
    def kinds(model):
        return setup_of(directed() | model).network().depends_on_ranks

    assert kinds(stock("GAT", dropout=0.5)) == []
    assert kinds(stock("DropsEdges")) == ["the random draws of DropsEdges"]


def test_batch_norm_counts_each_step_once_and_sees_no_stand_in(tmp_path):
    options = directed() | stock("GraphSAGE", num_layers=3, norm="batch_norm") | {"sampler.fanouts": -1}
    trainer = trainer_of(options, tmp_path)
    network, x = trainer.state.network, inputs_of(trainer, torch.arange(60))
    module, _ = whole_graph_forward(options, trainer.setup.graph, network, x)
    blocks = trainer.way.batches.blocks(0, torch.arange(60), None)
    network.encode(blocks, x)
    module.train()(x, blocks[0].edge_index)
    assert network.depends_on_ranks == ["BatchNorm1d"]
    for ours, theirs in zip(network.model.module.norms[:2], module.norms, strict=False):
        torch.testing.assert_close(ours.module.running_var, theirs.module.running_var)


def test_dividing_by_columns_is_refused():
    setup = setup_of(directed() | stock("GCN") | {"train.parallel": "columns", "inputs.use": "embedding"})
    with pytest.raises(UserError, match=r"train\.parallel=columns needs .* a model whose layers and readout only sum"):
        choose(setup, setup.network(), World(CPU, 0, 2))


def test_a_run_needs_only_the_class_and_reopens_without_trust_which_other_classes_of_pyg_need(tmp_path):
    run = distgnn.train(QUICK | NODES | {"model": pyg.GraphSAGE, "train.max_steps": 16, "run.dir": tmp_path / "run"})
    stored = yaml.safe_load((run.dir / "config.yaml").read_text())
    assert (stored["model"]["hidden_channels"], stored["model"]["num_layers"]) == (64, 2)
    assert distgnn.load(run.dir).evaluate()["test"] == pytest.approx(run.metrics["test"])
    assert run.metrics["test"]["accuracy"] > 0.7
    stored["model"] = {"_target_": "torch_geometric.nn.Sequential", "input_args": "x", "modules": []}
    (run.dir / "config.yaml").write_text(json.dumps(stored))
    with pytest.raises(UserError, match="not written for distgnn"):
        distgnn.load(run.dir).evaluate()


@slow
@pytest.mark.parametrize(
    "options",
    [
        lambda: NODES | {"sampler": "cluster", "sampler.parts": 16},
        lambda: NODES | {"sampler": "saint"},
        lambda: NODES | {"sampler": "ego"},
        lambda: NODES | {"task": "link", "train.precision": "bfloat16"},
        lambda: NODES | {"task.inductive": True},
        lambda: labelled_edges(),
    ],
    ids=["cluster", "saint", "ego", "link", "inductive", "temporal"],
)
@pytest.mark.parametrize("model", ["GCN", "GAT"])
def test_it_learns_under_every_sampler(model, options, tmp_path):
    short = {"train.max_steps": 30, "train.patience": None, "eval.every": 100, "run.dir": tmp_path}
    losses = scalars(distgnn.train(QUICK | options() | stock(model, hidden_channels=32, dropout=0.1) | short).dir)
    assert np.mean(losses[-5:]) < 0.9 * losses[0]


@slow
def test_three_ranks_train_the_same_model_as_one_by_examples_and_by_nodes_and_one_resumes_it(tmp_path):
    """An epoch's last batch is one example, so two ranks have none."""
    common = QUICK | {"train.max_steps": STEPS, "train.patience": None, "sampler.fanouts": 2, "eval.every": 1}
    common |= {"train.lr": 0.003, "train.checkpoint_every": STEPS // 2, "train.keep_checkpoints": STEPS}
    names, cases = ("gcn", "gat", "gin", "Residual", "Propagating", "Converted", "HGT", "PerRelation"), {}
    for name, options in ({name: CASES[name]() for name in names} | {"bare": directed() | stock("Bare")}).items():
        cases[name] = common | options | {"train.batch_size": setup_of(options).objective.size("train") - 1}
    runs = {(name, way): tmp_path / f"{name}-{way}" for name in cases for way in ("examples", "nodes")}
    jobs = [cases[name] | {"train.parallel": way, "run.dir": str(path)} for (name, way), path in runs.items()]
    assert "depends on the number of ranks" not in train_on(3, jobs, tmp_path)
    for (name, _), path in runs.items():
        assert_same_run(path, distgnn.train(cases[name] | {"run.dir": tmp_path / name}).dir)
    back_to_the_middle(resumed := shutil.copytree(runs["Converted", "nodes"], tmp_path / "resumed"))
    assert_same_run(distgnn.train(cases["Converted"] | {"run.dir": resumed}).dir, tmp_path / "Converted")


@slow
@pytest.mark.parametrize("model", ["GraphSAGE", "GCN"])
def test_on_facebook_two_ranks_reach_92_percent_and_export_the_full_forward_pass(model, public_data, tmp_path):
    files = {
        f"data.{name.partition('.')[0]}": public_data / "facebook" / name for name in ("edges.csv", "nodes.parquet")
    }
    options = {"data": "tables", "model._target_": f"torch_geometric.nn.{model}"} | {
        k: str(x) for k, x in files.items()
    }
    options |= {"model.dropout": 0.5} if model == "GraphSAGE" else {}
    run = distgnn.train(options | QUICK | {"launch.nproc": 2, "run.dir": tmp_path / "run"})
    network = (setup := setup_of(options)).network()
    network.load_state_dict(trained_model(RunFolder(run.dir)).checkpoint.dense("network"))
    x = torch.tensor(setup.graph.features("node")).float()
    expected = whole_graph_forward(options, setup.graph, network, x)[1]["node"].detach().numpy()
    found = exported(run.dir / "embeddings", "node")[1]
    np.testing.assert_allclose(found, expected, atol=1e-4, rtol=1e-4)
    assert run.metrics["test"]["accuracy"] >= 0.92
