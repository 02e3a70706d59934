"""With whole neighborhoods, a model on blocks is its dense full-graph formula."""

from copy import deepcopy
from functools import partial
from types import SimpleNamespace

import pytest
import torch
from torch.nn.functional import elu, layer_norm, leaky_relu, linear, normalize

from distgnn.distributed.routing import ShardedRows
from distgnn.models import GAT
from distgnn.models.typed import RelationalConv, TypedConv
from distgnn.ops import use_backend
from tests.cases import LOG, dense_adjacency, random_tables, trainer_of, typed_tables


def symmetric(adjacency):
    return adjacency / (adjacency.sum(1, keepdim=True) * adjacency.sum(0)).sqrt().clamp(min=1e-9)


def ngcf(model, graph, h):
    """A message per edge, as the paper writes it."""
    weights, outputs = symmetric(dense_adjacency(graph)), [h]
    for layer in model.layers:
        messages = (h @ layer.w1.T)[None] + (h[:, None] * h[None]) @ layer.w2.T
        h = leaky_relu(h @ layer.w1.T + (weights[:, :, None] * messages).sum(1), 0.2)
        outputs.append(normalize(h) if model.normalize else h)
    return torch.cat(outputs, 1)


def lightgcn(model, graph, h):
    weights = symmetric(dense_adjacency(graph))
    layers = sum(weights.matrix_power(power + 1) @ h for power in range(len(model.layers)))
    return (model.input_weight * h + layers) / (len(model.layers) + model.input_weight)


def sage_conv(conv, adjacency, h):
    degree = adjacency.sum(1, keepdim=True)
    if conv.aggregator == "gcn":
        return conv.linear((adjacency @ h + h) / (degree + 1))
    if conv.aggregator == "pool":
        gathered = (adjacency[:, :, None] * conv.pool(h).relu()[None]).amax(1)
    else:
        gathered = adjacency @ h / (degree.clamp(min=1e-9) if conv.aggregator == "mean" else 1)
    return conv.linear(torch.cat([h, gathered], 1))


def of_relation(conv, index):
    """One relation's SAGEConv, on slices of the layer's parameters."""
    parts = {"aggregator": conv.aggregator}
    for name, each in conv.relations.items():
        bias = None if each.bias is None else each.biases[index]
        parts[name] = partial(linear, weight=each.weight[index], bias=bias)
    return SimpleNamespace(**parts)


def typed_conv(conv, graph, h):
    parts, alone = [], iter(conv.alone)
    for kind in graph.schema.node_types:
        reaching = [i for i, relation in enumerate(graph.schema.relations) if relation.dst == kind.name]
        outputs = [sage_conv(of_relation(conv, i), dense_adjacency(graph, i), h) for i in reaching] or [next(alone)(h)]
        reduce = {"sum": torch.sum, "mean": torch.mean, "max": torch.amax}[conv.combine]
        parts.append(reduce(torch.stack(outputs), 0)[kind.start : kind.stop])
    return torch.cat(parts)


def by_type(maps, graph, h):
    kinds = enumerate(graph.schema.node_types)
    return torch.cat([linear(h[kind.start : kind.stop], maps.weight[t], maps.biases[t]) for t, kind in kinds])


def relational_conv(conv, graph, h):
    weights = conv.linear.weight if conv.mix is None else torch.einsum("rb,boi->roi", conv.mix, conv.linear.weight)
    bare = SimpleNamespace(aggregator=conv.aggregator, pool=conv.pool, linear=lambda x: x[:, -h.shape[1] :])
    total, present = 0, 0
    for index, weight in enumerate(weights):
        adjacency = dense_adjacency(graph, index)
        has_edges = adjacency.sum(1, keepdim=True) > 0
        total, present = total + has_edges * (sage_conv(bare, adjacency, h) @ weight.T), present + has_edges
    own = by_type(conv.own_linear, graph, h * (present == 0) if conv.aggregator == "gcn" else h)
    return own + total / present.clamp(min=1)


def sage(model, graph, h):
    for layer in model.layers:
        typed = {TypedConv: typed_conv, RelationalConv: relational_conv}.get(type(layer.conv))
        h = typed(layer.conv, graph, h) if typed else sage_conv(layer.conv, dense_adjacency(graph), h)
        if isinstance(layer.norm, torch.nn.LayerNorm):
            h = layer_norm(h, h.shape[1:], layer.norm.weight, layer.norm.bias)
        h = h if layer is model.layers[-1] else h.relu()
    return h if model.readout == "last" else normalize(h)


def gat(model, graph, h):
    adjacency = dense_adjacency(graph) + torch.eye(len(h))
    for layer in model.layers:
        z = (h @ layer.weight.T).view(len(h), layer.heads, -1)
        scores = leaky_relu((z * layer.attend_src).sum(2)[None] + (z * layer.attend_dst).sum(2)[:, None], 0.2)
        attention = (scores + adjacency.log()[:, :, None]).softmax(1)
        h = torch.einsum("vuh,uhf->vhf", attention, z).flatten(1) + layer.bias
        h = h if layer.last else elu(h)
    return h


def residual(model, graph, x):
    """Each convolution is the formula of a plain model that has it as its only layer."""

    def conv(layer, h):
        if isinstance(model, GAT):
            return gat(SimpleNamespace(layers=[layer.conv]), graph, h)
        return sage(SimpleNamespace(layers=[SimpleNamespace(conv=layer.conv, norm=None)], readout="last"), graph, h)

    def activated(part, h):
        centred = h - h.mean(1, keepdim=True)
        return (centred / (centred.square().mean(1, keepdim=True) + 1e-5).sqrt() * part.weight + part.bias).relu()

    first, *others = model.layers
    h = conv(first, x) + (first.skip.linear(x) if first.skip else 0)
    for layer in others:
        h = h + conv(layer, activated(layer.before.norm, h))
    output = model.layers[-1].output
    return output.linear(activated(output.before.norm, h))


def typed_gat(model, graph, h):
    """A score and a message for each relation, destination and source. The last relations are the types' loops."""
    shares = [dense_adjacency(graph, index) for index in range(len(graph.schema.relations))]
    shares = [each / each.sum(1, keepdim=True).clamp(min=1e-9) for each in shares]
    nodes = torch.arange(len(h))
    shares += [torch.diag((nodes >= kind.start) & (nodes < kind.stop)) for kind in graph.schema.node_types]
    for layer in model.layers:
        z = (h @ layer.weight.T).view(len(h), layer.heads, -1)
        scores = (z * layer.attend_src).sum(2)[None] + (z * layer.attend_dst).sum(2)[:, None]
        weights = torch.stack(shares)[..., None] * leaky_relu(scores + layer.typed.scores[:, None, None], 0.2).exp()
        messages = z + layer.typed.messages[:, None]
        summed = torch.einsum("rvuh,ruhf->vhf", weights / weights.sum((0, 2), keepdim=True), messages)
        h = summed.flatten(1) + layer.bias + by_type(layer.typed.own, graph, h)
        h = h if layer.last else elu(h)
    return h


def dense_inputs(network, graph, table):
    layout, parts = network.inputs.layout, []
    if layout.raw:
        return torch.tensor(graph.features("node"))
    for kind in graph.schema.node_types:
        h = table[layout.first_row(kind.name) :][: kind.size] if kind in layout.embedded else 0
        if kind in layout.featured:
            own, x = network.inputs.projections[layout.featured.index(kind)], torch.tensor(graph.features(kind.name))
            h = h + (own.gain * (x - own.centre) @ own.weight.T if layout.fits_gains else own(x))
        parts.append(h)
    return torch.cat(parts)


SMALL_LOG = LOG | {"data.nodes": 60, "data.edges": 400, "data.classes": 2}
DEEP = {"model.residual": True, "model.layers": 6}  # so that the first layers share a block
CASES = {
    "ngcf": (ngcf, lambda: SMALL_LOG | {"model": "ngcf"}),
    "ngcf-normalized": (ngcf, lambda: random_tables(weighted=True) | {"model": "ngcf", "model.normalize": True}),
    "lightgcn": (lightgcn, lambda: SMALL_LOG | {"model": "lightgcn"}),
    "lightgcn-paper": (lightgcn, lambda: SMALL_LOG | {"model": "lightgcn_paper"}),
    "lightgcn-directed": (lightgcn, lambda: random_tables() | {"model": "lightgcn", "data.directed": True}),
    **{
        f"sage-{name}{'-weighted' * weighted}": (
            sage,
            lambda name=name, weighted=weighted: random_tables(weighted=weighted) | {"model.aggregator": name},
        )
        for name in ("mean", "gcn", "sum", "pool")
        for weighted in (False, True)
    },
    "sage-norms": (sage, lambda: random_tables() | {"model.layer_norm": True, "model.normalize": True}),
    "sage-bipartite": (sage, lambda: SMALL_LOG | {"model": "sage"}),
    "sage-typed-mean": (sage, lambda: typed_tables() | {"model.combine": "mean", "inputs.use": {"user": "both"}}),
    "sage-typed-max": (sage, lambda: typed_tables() | {"model.combine": "max", "data.directed": True}),
    **{
        f"sage-typed-{combine}-{name}": (
            sage,
            lambda keys={"model.combine": combine, "model.aggregator": name}: typed_tables(weighted=True) | keys,
        )
        for combine, name in [
            ("present", "mean"),
            ("present", "gcn"),
            ("present", "pool"),
            ("sum", "gcn"),
            ("sum", "pool"),
        ]
    },
    "sage-bases": (sage, lambda: typed_tables() | {"model.bases": 2, "model.aggregator": "sum", "data.directed": True}),
    "gat-typed": (typed_gat, lambda: typed_tables(weighted=True) | {"model": "gat", "model.heads": 2}),
    "gat-untyped": (gat, lambda: typed_tables() | {"model": "gat", "model.heads": 2, "model.typed": False}),
    "gat": (gat, lambda: random_tables(weighted=True) | {"model": "gat", "model.heads": 2}),
    "residual-sage": (residual, lambda: random_tables(weighted=True) | DEEP),
    "residual-one-gcn": (residual, lambda: random_tables() | DEEP | {"model.aggregator": "gcn", "model.layers": 1}),
    "residual-typed": (residual, lambda: typed_tables() | DEEP | {"model.layers": 2}),
    "residual-gat": (residual, lambda: random_tables() | DEEP | {"model": "gat", "model.heads": 2}),
}


def shaken(options, folder):
    """A trainer whose weights are away from their special starting values."""
    trainer = trainer_of(options | {"sampler.fanouts": -1, "model.hidden": 6, "train.batch_size": 7}, folder)
    generator = torch.Generator().manual_seed(0)
    for parameter in trainer.state.network.parameters():
        parameter.data += 0.3 * torch.randn(parameter.shape, generator=generator)
    return trainer


@pytest.mark.parametrize("compiled", [True, False])
@pytest.mark.parametrize("case", CASES)
def test_outputs_and_gradients_equal_the_dense_formula(case, compiled, tmp_path, request):
    formula, options = CASES[case]
    trainer = shaken(options(), tmp_path)
    network, graph = trainer.state.network.eval(), trainer.setup.graph
    table = trainer.state.table.state["weight"].clone().requires_grad_()
    blocks = trainer.way.loader.dataset[0, slice(0, 7)].blocks
    input_batch = trainer.store.gather(blocks[0].nodes)
    if not compiled:
        context = use_backend("torch")
        context.__enter__()
        request.addfinalizer(lambda: context.__exit__(None, None, None))

    outputs = network.head(network(blocks, input_batch, table[input_batch.rows]))
    everything = formula(network.model, graph, dense_inputs(network, graph, table))
    expected = network.head(everything[blocks[-1].nodes[: blocks[-1].num_dst]])
    torch.testing.assert_close(outputs, expected, atol=1e-4, rtol=1e-4)
    leaves = [*network.parameters(), table]
    gradients = [torch.autograd.grad(x.sin().sum(), leaves, materialize_grads=True) for x in (outputs, expected)]
    torch.testing.assert_close(*gradients, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("memory_gb", [2, 1e-5])
@pytest.mark.parametrize("case", CASES)
def test_the_layerwise_pass_equals_the_dense_formula_in_memory_and_on_disk(case, memory_gb, tmp_path):
    formula, options = CASES[case]
    trainer = shaken(options() | {"eval.memory_gb": memory_gb}, tmp_path)
    network, graph, table = trainer.state.network, trainer.setup.graph, trainer.state.table.state["weight"]
    found = trainer.inference.embeddings(ShardedRows(table, trainer.world)).shard
    expected = formula(network.model, graph, dense_inputs(network, graph, table))
    if graph.target_relation is not None:  # the default loss, at its highest temperature
        expected = normalize(expected) * (1 + dense_adjacency(graph).sum(1, keepdim=True)) ** (0.55 * 0.18**0.5)
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)
    assert network.training


@pytest.mark.parametrize(
    "loss", [{"task.loss": "bpr"}, {"task.negative_sampling": "uniform"}, {"task.popularity_power": None}]
)
def test_embeddings_keep_the_models_lengths_where_the_loss_has_not_left_popularity_out(loss, tmp_path):
    trainer = shaken(SMALL_LOG | loss | {"model": "ngcf"}, tmp_path)
    table = trainer.state.table.state["weight"]
    found = trainer.inference.embeddings(ShardedRows(table, trainer.world)).shard
    torch.testing.assert_close(found, ngcf(trainer.state.network.model, trainer.setup.graph, table))


@pytest.mark.parametrize("aggregator", ["mean", "gcn", "pool"])
def test_graphsage_equals_dgls_sageconv(aggregator, tmp_path):
    dgl = pytest.importorskip("dgl")
    trainer = shaken(random_tables() | {"model.aggregator": aggregator}, tmp_path)
    graph, ours = trainer.setup.graph, trainer.state.network.model.layers[0].conv
    theirs = dgl.nn.SAGEConv(4, 6, aggregator)
    if aggregator == "gcn":
        theirs.fc_neigh.weight.data, theirs.bias.data = ours.linear.weight.data, ours.linear.bias.data
    else:
        theirs.fc_self.weight.data, theirs.fc_neigh.weight.data = ours.linear.weight.data.chunk(2, 1)
        theirs.fc_self.bias.data, theirs.fc_pool = ours.linear.bias.data, deepcopy(ours.pool)
    dst, src = dense_adjacency(graph).nonzero().T
    x = torch.tensor(graph.features("node"), requires_grad=True)
    block = trainer.way.loader.dataset[0, slice(0, 7)].blocks[0]
    found = ours(block, x[block.nodes])
    expected = theirs(dgl.graph((src, dst), num_nodes=len(x)), x)[block.nodes[: block.num_dst]]
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(*(torch.autograd.grad(y.sin().sum(), x) for y in (found, expected)))


@pytest.mark.parametrize("model", ["ngcf", "lightgcn", "sage", "gat"])
def test_a_batch_without_edges_gives_finite_outputs_and_gradients_twice_in_a_row(model, tmp_path):
    trainer = trainer_of(random_tables() | {"model": model, "sampler.fanouts": 0}, tmp_path)
    for result in trainer.steps(range(2)):
        assert result.blocks[0].num_edges == 0
        loss, norm = result.loss_and_norm
        assert loss.isfinite() and 0 < norm < torch.inf


def test_node_dropout_silences_whole_sources_and_keeps_the_mean(tmp_path):
    options = SMALL_LOG | {"model": "ngcf", "model.dropout": 0, "model.node_dropout": 0.5, "sampler.fanouts": -1}
    trainer = trainer_of(options | {"model.hidden": 60}, tmp_path)
    layer, block = trainer.state.network.model.layers[0], trainer.way.loader.dataset[0, slice(None)].blocks[0]
    h = torch.eye(60)[: block.num_src]
    whole = layer.eval()(block, h) - h[: block.num_dst]
    dropped = layer.train()(block, h) - h[: block.num_dst]
    kept = dropped.sum(0) > 0
    assert 10 < kept.sum() < 50
    torch.testing.assert_close(dropped, 2 * whole * kept)
