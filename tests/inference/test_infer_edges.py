"""`infer` against PyG's own pass over the whole graph."""

import pytest
import torch
from torch import nn

import distgnn

pyg = pytest.importorskip("torch_geometric")
LAYERS = {
    "weights": (lambda: pyg.nn.GraphConv(8, 8), "edge_weight"),
    "attention": (lambda: pyg.nn.GATConv(8, 8, edge_dim=4), "edge_attr"),
    "gine": (lambda: pyg.nn.GINEConv(nn.Linear(8, 8), edge_dim=4), "edge_attr"),
    "types": (lambda: pyg.nn.RGCNConv(8, 8, 3), "edge_type"),
    "built without edge features": (lambda: pyg.nn.TransformerConv(8, 8), None),
    "plain": (lambda: pyg.nn.SAGEConv(8, 8), None),
}


@pytest.fixture
def data():
    torch.manual_seed(0)
    edges = torch.randint(60, (2, 300)).unique(dim=1)
    count = edges.shape[1]
    own = {"edge_weight": torch.rand(count) + 0.1, "edge_attr": torch.randn(count, 4)}
    return pyg.data.Data(x=torch.randn(60, 8), edge_index=edges, edge_type=torch.randint(3, (count,)), **own)


@pytest.mark.parametrize("kind", LAYERS)
def test_a_pyg_layer_gets_the_edge_data_that_it_takes(data, kind):
    make, name = LAYERS[kind]
    layer = make()
    wanted = layer(data.x, data.edge_index, **({name: data[name]} if name else {}))
    torch.testing.assert_close(distgnn.infer(distgnn.Graph.from_pyg(data), [layer]), wanted, atol=1e-5, rtol=1e-4)


def test_a_module_that_a_function_calls_is_in_evaluation_mode(data):
    dropout = nn.Dropout(0.5)
    found = distgnn.infer(distgnn.Graph.from_pyg(data), [lambda block, h: dropout(h[: block.num_dst])])
    assert torch.equal(found, data.x) and dropout.training and torch.is_grad_enabled()
    assert not torch.equal(dropout(data.x), data.x)
