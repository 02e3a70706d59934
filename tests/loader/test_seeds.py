"""The forms that seeds take, and the labels of a batch's output nodes."""

import numpy as np
import pytest
import torch
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy

import distgnn
from distgnn import DataLoader, Graph, NeighborSampler, UserError

SIZE = 40
EDGES = np.unique(np.random.default_rng(0).integers(SIZE, size=(2, 200)), axis=1)
FIRST_TEN = torch.arange(SIZE) < 10


@pytest.fixture(scope="module")
def shop():
    """60 buyers, and then 40 wares with labels."""
    fields = {"buyer/num_nodes": 60, "ware/y": np.arange(SIZE) % 3, "buyer/rates/ware/edge_index": EDGES}
    return distgnn.prepare({"data": fields})


def seeds_of(graph, seeds):
    [batch] = DataLoader(graph, seeds, NeighborSampler([2]), shuffle=False)
    return batch.output_nodes.tolist()


@pytest.mark.parametrize("dtype", [torch.bool, torch.uint8, torch.int64, torch.float32])
def test_a_mask_may_hold_numbers(dtype):
    assert seeds_of(Graph.from_edges(EDGES), FIRST_TEN.to(dtype)) == list(range(10))


def test_the_indices_of_a_graph_of_two_nodes_are_no_mask():
    assert seeds_of(Graph.from_edges([[0], [1]]), [1, 0]) == [1, 0]


@pytest.mark.parametrize(("nodes", "count"), [(FIRST_TEN, 10), (torch.arange(10), 10), ([0, 1], 2), (None, SIZE)])
def test_seeds_of_one_type_count_from_its_first_node(shop, nodes, count):
    assert seeds_of(shop, ("ware", nodes)) == list(range(60, 60 + count))


@pytest.mark.parametrize(
    ("seeds", "message"),
    [
        (("wares", FIRST_TEN), "The types are buyer, ware"),
        (("ware", [SIZE]), "nodes 0 to 39"),
        (("ware", FIRST_TEN[1:]), "mask over the 40 nodes"),
        (FIRST_TEN, r"give \(type, indices or mask\)"),
        ((("buyer", "rates", "ware"), EDGES), r"Pairs\(pairs, relation=…\)"),
    ],
)
def test_seeds_that_do_not_fit_are_refused_with_the_form_that_does(shop, seeds, message):
    with pytest.raises(UserError, match=message):
        seeds_of(shop, seeds)


def subgraph_batch(labels):
    batch = next(iter(DataLoader(Graph.from_edges(EDGES, y=labels), FIRST_TEN, distgnn.SaintSampler(), layers=1)))
    is_example = FIRST_TEN[batch.output_nodes]
    assert is_example.any() and not is_example.all()
    return batch, is_example, labels[batch.output_nodes]


def test_cross_entropy_ignores_the_output_nodes_that_are_no_examples():
    batch, is_example, true = subgraph_batch(torch.arange(SIZE) % 3)
    logits = torch.randn(len(true), 3, generator=torch.Generator().manual_seed(0))
    assert torch.allclose(cross_entropy(logits, batch.y), cross_entropy(logits[is_example], true[is_example]))


def test_rows_of_flags_are_marked_and_keep_a_weighted_loss_finite():
    batch, is_example, true = subgraph_batch(torch.arange(2 * SIZE).view(SIZE, 2) % 3 // 2)
    assert torch.equal(batch.y, torch.where(is_example[:, None], true.float(), -100))
    losses = binary_cross_entropy_with_logits(torch.ones_like(batch.y), batch.y, reduction="none")
    assert (losses.sum(1) * batch.weight).sum().isfinite()


def test_float_labels_are_the_true_ones_for_every_output_node():
    batch, _, true = subgraph_batch(torch.arange(SIZE) + 0.5)
    assert torch.equal(batch.y, true)
