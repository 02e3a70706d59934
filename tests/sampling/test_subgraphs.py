import numpy as np
import pytest
import torch

import distgnn
from distgnn import UserError
from distgnn.graph.store import derived_folder
from distgnn.ops import spmm
from distgnn.sampling.cluster import partition
from distgnn.sampling.subgraph_kernels import distinct, walks
from distgnn.sampling.subgraphs import Inducer
from tests.cases import (
    LOG,
    NO_HOLDOUT,
    NODES,
    QUICK,
    batches_of,
    dense_adjacency,
    edges_of,
    random_tables,
    scalars,
    setup_of,
    tables,
    typed_tables,
)

STAR = [(0, leaf) for leaf in range(1, 400)] + [(1, 2)]


@pytest.mark.parametrize("options", [random_tables, typed_tables, lambda: tables(STAR, 400)])
def test_a_subgraph_has_exactly_the_edges_among_its_nodes(options):
    graph = setup_of(options()).graph
    inducer, adjacency, random = Inducer(graph), dense_adjacency(graph), np.random.default_rng(0)
    for size in (0, 1, 5, 25):
        nodes = np.union1d(random.choice(graph.num_nodes, size), graph.in_degree.argsort()[-2:][:size])
        block = inducer.block(nodes)
        found = spmm(block, "mul", "sum", torch.eye(len(nodes)), block.scale)
        assert torch.equal(found, adjacency[nodes][:, nodes])


@pytest.mark.parametrize("options", [lambda: NODES, random_tables, lambda: tables(STAR, 400)])
def test_a_renormalised_neighborhood_weighs_what_it_does_in_the_full_graph(options):
    graph = setup_of(options()).graph
    nodes, adjacency = np.arange(0, graph.num_nodes, 2), dense_adjacency(graph)
    block, kept = Inducer(graph).renormalised_block(nodes), adjacency[nodes][:, nodes]
    expected = (kept * (adjacency[nodes].sum(1) / kept.sum(1))[:, None]).nan_to_num()
    torch.testing.assert_close(spmm(block, "mul", "sum", torch.eye(len(nodes)), block.scale), expected)


@pytest.mark.parametrize("kind", ["node", "edge", "walk"])
def test_saint_estimates_converge_to_the_full_graph_and_only_with_its_normalisation(kind):
    edges = [(0, 1), (0, 2), (0, 3), (0, 4), (1, 2), (4, 5), (5, 6), (2, 7)]
    sampler = {"sampler": "saint", "sampler.kind": kind, "sampler.budget": 6, "sampler.clip": None}
    setup, batches = batches_of(tables(edges, 8) | sampler | {"sampler.coverage": 5000})
    x, node_losses, draws = torch.arange(1.0, 9)[:, None], torch.arange(8.0) % 3 + 1, 3000
    sums, raw_sums, present = torch.zeros(8), torch.zeros(8), torch.zeros(8)
    loss = raw_loss = edge_loss = 0
    for number in range(draws):
        subgraph = batches.subgraph(number)
        block, nodes = subgraph.block, subgraph.block.nodes
        sums[nodes] += spmm(block, "mul", "sum", x[nodes], block.scale)[:, 0]
        raw_sums[nodes] += spmm(block, "copy", "sum", x[nodes])[:, 0]
        present[nodes] += 1
        examples = setup.objective.example_source.sample_within(number, subgraph).examples
        loss += float((examples.weight * node_losses[nodes[examples.nodes]]).sum()) / draws
        raw_loss += float(node_losses[nodes].sum()) / 8 / draws
        edge_loss += float(subgraph.edge_weight.sum()) / draws

    exact = (dense_adjacency(setup.graph) @ x)[:, 0]
    assert sums / present == pytest.approx(exact, rel=0.08)
    assert loss == pytest.approx(float(node_losses.mean()), rel=0.03)
    assert edge_loss == pytest.approx(2 * len(edges), rel=0.05)
    assert raw_sums / present != pytest.approx(exact, rel=0.15)
    assert raw_loss != pytest.approx(float(node_losses.mean()), rel=0.15)


@pytest.mark.parametrize("sampler", [{"sampler": "saint"}, {"sampler": "cluster", "sampler.parts": 16}])
@pytest.mark.parametrize("data", [NODES, LOG, NODES | {"task": "link"}])
def test_an_epoch_covers_the_examples_and_a_step_weighs_one_in_expectation(sampler, data):
    setup, batches = batches_of(data | sampler | {"sampler.subgraphs_per_step": 1})
    steps = [batches.sample(step, slice(None)).examples[0] for step in range(150)]
    assert np.mean([float(examples.weight.sum()) for examples in steps]) == pytest.approx(1, abs=0.12)
    per_step = np.mean([len(examples.weight) for examples in steps])
    assert batches.steps_per_epoch == pytest.approx(
        setup.objective.example_source.num_examples / per_step, rel=0.2, abs=0.6
    )


def test_a_walk_stays_at_a_dead_end_and_a_revisited_node_counts_once():
    options = tables([(0, 1), (1, 0), (2, 3)], 5) | {"data.directed": True, "sampler": "saint"}
    setup, batches = batches_of(options | {"sampler.walk_length": 9, "sampler.budget": 200})
    graph = setup.graph
    assert set(walks(0, 50, 9, graph.indptr, graph.indices)) == set(range(5))
    subgraph = batches.subgraph(0)
    assert subgraph.block.nodes.tolist() == list(range(5))
    assert subgraph.node_weight.min() >= 1  # N / C_v, so no node was counted in more than the N subgraphs


def test_a_round_of_clusters_holds_each_node_once_and_renormalises_within():
    options = random_tables(60, 400, weighted=True) | {"sampler": "cluster", "sampler.parts": 7}
    setup, batches = batches_of(options | {"sampler.parts_per_subgraph": 3})
    blocks = [batches.subgraph(number).block for number in range(6)]
    for turn in (blocks[:3], blocks[3:]):
        assert sorted(torch.cat([block.nodes for block in turn]).tolist()) == list(range(60))
    assert [block.nodes.tolist() for block in blocks[:3]] != [block.nodes.tolist() for block in blocks[3:]]
    part = partition(setup.graph, 7)["part"]
    assert any(part[u] != part[v] for u, v in edges_of(blocks[0]))
    for block in blocks:
        totals, reached = spmm(block, "copy", "sum", w=block.scale[:, None])[:, 0], block.indptr.diff() > 0
        assert totals[reached] == pytest.approx(block.dst_degree[reached], rel=1e-5)


def test_metis_takes_direction_loops_parallel_edges_and_isolated_nodes_and_leaves_no_part_empty():
    messy = tables([(0, 1), (0, 1), (1, 1), (2, 1), (3, 4)], 9) | {"data.directed": True, "data.self_loops": True}
    for options in (messy, typed_tables()):
        graph = setup_of(options).graph
        for parts in (1, 4, graph.num_nodes):
            found = partition(graph, parts)
            assert sorted(found["order"]) == list(range(graph.num_nodes))
            assert np.diff(found["bounds"]).min() > 0


def test_the_edge_cut_is_the_share_of_edges_between_parts():
    graph = setup_of(NODES).graph
    found = partition(graph, 4)
    between = found["part"][graph.indices] != found["part"].repeat(np.diff(graph.indptr))
    assert found["cut"][0] == pytest.approx(between.mean())
    assert between.mean() < 0.6  # a random partition cuts 0.75


def test_more_parts_than_nodes_are_refused():
    with pytest.raises(UserError, match=r"sampler.parts is 31, but the graph has only 30 nodes"):
        batches_of(random_tables() | {"sampler": "cluster", "sampler.parts": 31})


@pytest.mark.parametrize(("sampler", "size"), [("cluster", "sampler.parts"), ("saint", "sampler.budget")])
def test_cached_statistics_serve_only_the_same_data_split_and_size(sampler, size):
    def entries(changes):
        setup, _ = batches_of(LOG | {"data.nodes": 222, "sampler": sampler, size: 8} | changes)
        name = {"cluster": "metis", "saint": "saint"}[sampler]
        return set(derived_folder(setup.graph.key).glob(f"{name}-*"))

    first = entries({})
    assert len(first) == 1
    assert entries({"seed": 5}) == first
    assert not entries({"data.edges": 5000}) & first
    assert not entries({"data.val_fraction": 0.3}) & first
    assert len(entries({size: 9}) - first) == 1


@pytest.mark.parametrize(
    "task", [{"task": "classify", "data.labels_per_class": 1}, {"task": "link"}, {"task": "recommend"}]
)
def test_a_subgraph_without_examples_is_a_step_that_adds_nothing(task, tmp_path):
    sampler = {"sampler": "saint", "sampler.kind": "node", "sampler.budget": 2, "sampler.subgraphs_per_step": 1}
    options = QUICK | NODES | task | sampler | {"sampler.coverage": 1, "train.max_steps": 12, "run.dir": tmp_path}
    losses = scalars(distgnn.train(options).dir)
    assert len(losses) == 12 and 0 in losses and np.isfinite(losses).all()


def test_subgraphs_on_one_rank_do_not_touch():
    _, batches = batches_of(NODES | NO_HOLDOUT | {"sampler": "saint"})
    union = batches.sample(0, slice(0, 4)).blocks[0]
    alone = [batches.sample(0, slice(i, i + 1)).blocks[0] for i in range(4)]
    assert edges_of(union) == [edge for block in alone for edge in edges_of(block)]
    owner = torch.cat([torch.full((block.num_dst,), i) for i, block in enumerate(alone)])
    assert torch.equal(owner[union.indices], owner[union.destinations])


@pytest.mark.parametrize("num_nodes", [1, 2**11, 10**6, 2**31 - 1])
@pytest.mark.parametrize("count", [0, 3000])
def test_the_radix_sort_finds_the_distinct_nodes_of_a_graph_of_any_size(num_nodes, count):
    nodes = np.random.default_rng(0).integers(num_nodes, size=count, dtype=np.int32).repeat(2)
    assert np.unique(nodes).tolist() == distinct(nodes, num_nodes).tolist()
