"""Edge features in `sage` and `gat`, and `mlp`, which reads no edge."""

import numpy as np
import pytest
import torch
from torch.nn.functional import elu, leaky_relu
from torch.utils._python_dispatch import TorchDispatchMode

from distgnn.sampling.neighbor import Neighborhoods
from tests.cases import dense_adjacency, random_tables, trainer_of, with_edge_features
from tests.models.test_formulas import by_type, dense_inputs, sage_conv, shaken


def dense_edge_features(graph):
    """[v, u] has the features of u→v."""
    dense = torch.zeros(graph.num_nodes, graph.num_nodes, graph.schema.edge_feature_width)
    dense[np.repeat(np.arange(graph.num_nodes), np.diff(graph.indptr)), graph.indices.astype(int)] = torch.tensor(
        graph.edge_features
    )
    return dense


def sage(model, graph, h):
    """A message per edge."""

    def convolved(conv, adjacency):
        weights = adjacency / (1 if conv.aggregator == "sum" else adjacency.sum(1, keepdim=True).clamp(min=1e-9))
        messages = conv.edge_linear(dense_edge_features(graph))
        return sage_conv(conv, adjacency, h) + (weights[:, :, None] * messages).sum(1)

    for layer in model.layers:
        if graph.relation is None:
            h = convolved(layer.conv, dense_adjacency(graph))
        else:
            conv, of_edges = layer.conv, dense_edge_features(graph)
            shares = [dense_adjacency(graph, index) for index in range(2)]
            shares = [each / each.sum(1, keepdim=True).clamp(min=1e-9) for each in shares]
            sums = [torch.cat([each @ h, (each[:, :, None] * of_edges).sum(1)], 1) for each in shares]
            h = by_type(conv.own_linear, graph, h) + sum(map(torch.matmul, sums, conv.linear.weight.mT))
        h = h if layer is model.layers[-1] else h.relu()
    return h


def gat(model, graph, h):
    adjacency, e = dense_adjacency(graph) + torch.eye(len(h)), dense_edge_features(graph)
    for layer in model.layers:
        z = (h @ layer.weight.T).view(len(h), layer.heads, -1)
        scores = (z * layer.attend_src).sum(2)[None] + (z * layer.attend_dst).sum(2)[:, None] + e @ layer.attend_edge.T
        attention = (leaky_relu(scores, 0.2) + adjacency.log()[:, :, None]).softmax(1)
        messages = z[None] + (e @ layer.edge_weight.T).unflatten(2, (layer.heads, -1))
        h = (attention[..., None] * messages).sum(1).flatten(1) + layer.bias
        h = h if layer.last else elu(h)
    return h


def mlp(model, graph, h):
    first, second = model.layers[0].linears
    return second(first(h).relu())


@pytest.mark.parametrize(
    ("formula", "typed", "keys"),
    [
        *((sage, False, {"model.aggregator": name}) for name in ("mean", "sum", "gcn", "pool")),
        (sage, True, {}),
        (gat, False, {"model": "gat", "model.heads": 2}),
        (mlp, False, {"model": "mlp"}),
    ],
)
def test_outputs_and_gradients_equal_the_dense_formula(formula, typed, keys, tmp_path):
    trainer = shaken(with_edge_features(typed) | keys, tmp_path)
    network, graph = trainer.state.network.eval(), trainer.setup.graph
    table = trainer.state.table.state["weight"]
    blocks = trainer.way.loader.dataset[0, slice(0, 7)].blocks
    inputs = trainer.store.gather(blocks[0].nodes)
    outputs = network(blocks, inputs, table[inputs.rows])
    expected = formula(network.model, graph, dense_inputs(network, graph, table))
    if typed:  # a batch lacks its target edges, and the whole graph has them
        block = Neighborhoods(graph).whole(torch.arange(graph.num_nodes))
        outputs = network.model.layers[1](block, network.model.layers[0](block, table))
    else:
        expected = expected[blocks[-1].nodes[: blocks[-1].num_dst]]
    torch.testing.assert_close(outputs, expected, atol=1e-4, rtol=1e-4)
    leaves = list(network.model.parameters())
    gradients = [torch.autograd.grad(x.sin().sum(), leaves) for x in (outputs, expected)]
    torch.testing.assert_close(*gradients, atol=2e-3, rtol=2e-3)


@pytest.mark.parametrize("model", ["sage", "gat"])
def test_no_tensor_has_the_hidden_width_for_each_edge(model, tmp_path):
    options = with_edge_features(edges=3000) | {"model": model, "model.hidden": 32, "sampler.fanouts": -1}
    trainer, shapes = trainer_of(options, tmp_path), []
    batch = next(trainer.way.loader.sample(range(1)))

    class Shapes(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            result = function(*args, **kwargs or {})
            shapes.extend([result.shape] if isinstance(result, torch.Tensor) else [])
            return result

    with Shapes():
        next(trainer.steps(range(1)))
    edges = {block.num_edges + loops for block in batch.blocks for loops in (0, block.num_dst)}
    assert max(shape.numel() // rows for shape in shapes for rows in edges & set(shape)) == (
        2 if model == "sage" else 8
    )


@pytest.mark.parametrize("model", ["sage", "gat"])
def test_edge_features_can_be_turned_off(model, tmp_path):
    trainer = trainer_of(with_edge_features() | {"model": model, "model.edge_features": False}, tmp_path)
    assert not [name for name in trainer.state.network.state_dict() if "edge" in name]


def test_the_perceptron_samples_no_edge(tmp_path):
    (block,) = trainer_of(random_tables() | {"model": "mlp"}, tmp_path).way.loader.dataset[0, slice(0, 7)].blocks
    assert (block.num_edges, block.num_src) == (0, 7)
