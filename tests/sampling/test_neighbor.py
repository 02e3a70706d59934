from collections import Counter

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from distgnn import UserError
from distgnn.distributed.world import World
from distgnn.loader.workers import StepShares
from distgnn.ops import spmm, use_backend
from distgnn.ops.keyed import permuted
from distgnn.sampling.neighbor import Neighborhoods
from tests.cases import (
    CPU,
    LOG,
    NODES,
    batches_of,
    dense_adjacency,
    edges_of,
    random_tables,
    setup_of,
    tables,
    typed_tables,
)

FIELDS = ("indptr", "indices", "nodes", "edges", "correction", "src_degree", "dst_degree")


def same_blocks(first, second):
    pairs = zip(first.blocks, second.blocks, strict=True)
    return all(torch.equal(getattr(a, name), getattr(b, name)) for a, b in pairs for name in FIELDS)


def test_each_layer_draws_its_fanout_of_real_edges_and_destinations_lead_the_sources():
    setup, batches = batches_of(NODES | {"sampler.fanouts": [5, -1, 2], "train.batch_size": 16}, layers=3)
    graph, blocks = setup.graph, batches.sample(0, slice(0, 16)).blocks
    adjacency = dense_adjacency(graph)
    for block, fanout in zip(blocks, [5, 10**9, 2], strict=True):
        degrees = np.diff(graph.indptr)[block.nodes[: block.num_dst]]
        assert block.indptr.diff().tolist() == np.minimum(degrees, fanout).tolist()
        assert len(set(edges_of(block))) == block.num_edges
        assert all(adjacency[v, u] for u, v in edges_of(block))
        assert len(block.nodes.unique()) == block.num_src
    assert all(torch.equal(blocks[i].nodes[: blocks[i].num_dst], blocks[i + 1].nodes) for i in (0, 1))


@pytest.mark.parametrize("task", ["classify", "link"])
def test_layers_that_take_the_whole_graph_share_a_block_and_keep_their_own_keys(task):
    options = NODES | {"task": task, "sampler.fanouts": [2, *[-1] * 7], "train.batch_size": 16}
    batches = batches_of(options, layers=8)[1]
    blocks, excluded = batches.sample(3, slice(0, 16)).blocks, batches.examples(3, slice(0, 16)).excluded
    assert blocks[0].indices is not blocks[1].indices is blocks[2].indices
    for layer, block in enumerate(blocks):
        drawn = batches.block(3, layer, block.nodes[: block.num_dst], excluded)
        assert block.key == drawn.key and all(torch.equal(getattr(block, x), getattr(drawn, x)) for x in FIELDS)


@pytest.mark.parametrize(("weights", "by_weight"), [(False, False), (True, False), (True, True)])
def test_sampled_sums_are_unbiased(weights, by_weight):
    graph = setup_of(random_tables(weighted=weights)).graph
    neighborhoods, nodes = Neighborhoods(graph, weighted=by_weight), torch.arange(graph.num_nodes)
    identity, draws = torch.eye(graph.num_nodes), 3000
    blocks = (neighborhoods.sample(nodes, [3], key) for key in range(draws))
    samples = torch.stack([spmm(block, "mul", "sum", identity, block.scale) for block in blocks])
    error = (samples.mean(0) - dense_adjacency(graph)).abs()
    assert (error <= 5 * samples.std(0) / draws**0.5 + 1e-4).all()
    assert samples.std(0).max() > 0.5


def test_weighted_sampling_prefers_heavy_edges():
    graph = setup_of(tables([(0, 1), (0, 2), (0, 3)], 4, weights=[1, 1, 8])).graph
    hub, heavy = (graph.ids("node").to_pylist().index(name) for name in "03")
    neighborhoods = Neighborhoods(graph, weighted=True)
    draws = [edges_of(neighborhoods.sample(torch.tensor([hub]), [2], key)) for key in range(1000)]
    assert Counter(u for edges in draws for u, _ in edges)[heavy] == pytest.approx(1600, abs=80)


@pytest.mark.parametrize(
    "options",
    [
        lambda: NODES | {"sampler.fanouts": [3, -1]},
        lambda: LOG | {"sampler.fanouts": [0, 4]},
        lambda: NODES | {"task": "link", "sampler.fanouts": 4},
        lambda: random_tables(weighted=True) | {"sampler.fanouts": 2, "sampler.weighted": True},
        lambda: typed_tables() | {"sampler.fanouts": 2, "sampler.relation_fanouts": {"follows": [1, 3]}},
    ],
)
def test_tensor_operations_draw_the_very_same_neighbors(options):
    _, batches = batches_of(options() | {"train.batch_size": 8})
    for step, share in [(0, slice(0, 8)), (1, slice(2, 5)), (5, slice(0, 0))]:
        compiled = batches.sample(step, share)
        with use_backend("torch"):
            assert same_blocks(batches.sample(step, share), compiled)


def test_fanouts_differ_by_relation():
    options = {"sampler.fanouts": 1, "sampler.relation_fanouts": {"follows": 3, "rev_buys": 0}}
    setup, batches = batches_of(typed_tables() | options)
    block = batches.sample(0, slice(None)).blocks[0]
    for index, relation in enumerate(setup.graph.schema.relations):
        part = block.of_relation(index)
        fanout = {"follows": 3, "rev_buys": 0}.get(relation.name, 1)
        assert part.indptr.diff().tolist() == part.dst_degree.clamp(max=fanout).tolist()


def test_a_hub_gives_only_its_fanout_spread_over_all_its_edges():
    graph = setup_of(tables([(0, leaf) for leaf in range(1, 5001)], 5001)).graph
    hub = int(graph.in_degree.argmax())
    block = Neighborhoods(graph).sample(torch.tensor([hub]), [10], 7)
    assert block.correction.tolist() == [500] * 10
    assert block.edges.sort().values.diff().max() < 1500


def test_draws_are_fresh_each_step_and_repeat_at_any_thread_count():
    _, batches = batches_of(NODES | {"sampler.fanouts": 2, "train.batch_size": 1000})
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    first, second = (batches.sample(step, slice(None)) for step in (0, 1))
    assert set(edges_of(first.blocks[1])) != set(edges_of(second.blocks[1]))
    torch.set_num_threads(2)
    again = batches.sample(0, slice(None))
    torch.set_num_threads(threads)
    assert same_blocks(again, first)


@pytest.mark.parametrize(("ranks", "batch_size"), [(1, 50), (3, 7), (4, 2), (7, 1000)])
def test_an_epoch_gives_each_example_to_one_rank_once(ranks, batch_size):
    setup, batches = batches_of(NODES | {"train.batch_size": batch_size, "sampler.fanouts": 1}, layers=1)
    orders = []
    for epoch in (0, 1):
        steps = range(epoch * batches.steps_per_epoch, (epoch + 1) * batches.steps_per_epoch)
        shares = [list(StepShares(batches, steps, World(CPU, rank, ranks))) for rank in range(ranks)]
        assert {len(share) for share in shares} == {len(steps)}
        sampled = [batches.sample(*index) for share in shares for index in share]
        orders.append(torch.cat([batch.blocks[0].nodes[batch.examples[0].nodes] for batch in sampled]).tolist())
        assert sorted(orders[-1]) == setup.graph.nodes("train").tolist()
    assert orders[0] != orders[1]


@given(st.integers(-(2**63), 2**63 - 1), st.integers(1, 3000))
def test_the_keyed_order_is_a_permutation(key, size):
    assert sorted(permuted(key, 0, size, size)) == list(range(size))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sampler.fanouts": [5, 5, 5], "model.layers": 2}, "3 entries for a model of 2 layers"),
        ({"sampler.fanouts": -2}, "-1 for all"),
        ({"sampler.weighted": True}, "needs edge weights"),
        ({"sampler.relation_fanouts": {"likes": 2}}, "likes, but the relations are edge"),
    ],
)
def test_fanouts_that_cannot_work_are_refused(options, message):
    with pytest.raises(UserError, match=message):
        batches_of(NODES | options)
