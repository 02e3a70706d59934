"""A block is one hop, and a model that takes it for a whole subgraph is stopped."""

import pytest
import torch

import distgnn
from tests.cases import NODES

pyg = pytest.importorskip("torch_geometric.nn")


def first_batch(sampler=None):
    graph = distgnn.prepare(NODES)
    sampler = sampler or distgnn.NeighborSampler([3, 3])
    return next(iter(distgnn.DataLoader(graph, graph.split("train"), sampler, 8, layers=2)))


@pytest.mark.parametrize("model", [pyg.GraphSAGE(8, 4, 2), pyg.GCN(8, 4, 2), pyg.SGConv(8, 4, K=2)])
def test_two_hops_along_the_first_block_are_refused(model):
    batch = first_batch()
    with pytest.raises(distgnn.UserError, match=r"second step along blocks\[0\]\.edge_index.*distgnn\.pyg"):
        model(batch.x, batch.blocks[0].edge_index)


def test_layers_side_by_side_on_one_block_pass_and_the_watch_ends_with_the_next_block():
    batch, hooks = first_batch(), torch.nn.modules.module._global_forward_pre_hooks
    (first, second), watching = batch.blocks, set(hooks)
    h = sum(pyg.SAGEConv(8, 4)(batch.x, first.edge_index) for _ in range(2))[: first.num_dst]
    assert set(hooks) == watching
    assert len(pyg.SAGEConv(4, 4)((h, h[:8]), second.edge_index)) == 8 and max(watching) not in hooks


def test_a_subgraph_serves_any_number_of_layers():
    batch = first_batch(distgnn.SaintSampler(budget=50))
    assert len(pyg.GraphSAGE(8, 4, 2)(batch.x, batch.blocks[0].edge_index)) == len(batch.y)
