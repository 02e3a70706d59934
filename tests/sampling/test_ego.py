"""Ego subgraphs, against dense matrices and NumPy's eigenvectors."""

import networkx as nx
import numpy as np
import pytest
import torch

import distgnn
from distgnn.loader.dataloader import DataLoader
from distgnn.sampling import EgoSampler
from distgnn.sampling.per_example import Seeds
from distgnn.system.errors import UserError
from tests.cases import batches_of, dense_adjacency, edges_of, random_tables, setup_of, typed_tables


def graph_of(network):
    return distgnn.Graph.from_edges(np.array(list(network.to_directed().edges)).T, num_nodes=len(network))


def draw(graph, seeds, key=0, draws=None, **options):
    return EgoSampler(**options).per_example(graph, 1).sample(Seeds(torch.as_tensor(seeds), draws=draws), key)[0][0]


def subgraph(block, seed):
    """A seed's nodes, its dense adjacency, and its rows of `structure`."""
    own, matrix = block.owner == seed, torch.zeros(block.num_dst, block.num_src)
    matrix.index_put_((block.destinations, block.indices.long()), block.scale, accumulate=True)
    assert not matrix[own][:, ~own].any()
    return block.nodes[own], matrix[own][:, own], block.structure[own]


GRAPHS = {
    "weighted": lambda: setup_of(random_tables(weighted=True) | {"data.directed": True, "data.self_loops": True}).graph,
    "typed": lambda: setup_of(typed_tables()).graph,
    "multigraph": lambda: setup_of(random_tables() | {"data.multigraph": True}).graph,
    "hub": lambda: graph_of(nx.wheel_graph(150)),  # whose edges are searched, not scanned
    "isolated": lambda: setup_of(random_tables()).graph,
}


@pytest.mark.parametrize("case", GRAPHS)
def test_a_subgraph_has_all_edges_among_its_nodes_and_its_own_degrees(case):
    graph = GRAPHS[case]()
    seeds, full = torch.arange(graph.num_nodes)[-30:], dense_adjacency(graph)
    block = draw(graph, seeds, nodes=6)
    assert torch.equal(block.nodes[: len(seeds)], seeds) and block.num_seeds == len(seeds)
    assert block.owner.bincount().max() == 6
    for seed in range(len(seeds)):
        (nodes, matrix, structure), own = subgraph(block, seed), block.owner == seed
        assert len(nodes.unique()) == len(nodes)
        torch.testing.assert_close(matrix, full[nodes][:, nodes])
        torch.testing.assert_close((block.dst_degree[own], block.src_degree[own]), (matrix.sum(1), matrix.sum(0)))
        assert structure[:, 0].tolist() == [1] + [0] * (len(nodes) - 1)
        counts = full if graph.weight is None else full > 0
        degrees = counts[nodes][:, nodes].sum(1), counts[nodes].sum(1)
        for columns, degree in zip((structure[:, 1:9], structure[:, 9:24]), degrees, strict=True):
            torch.testing.assert_close(columns.sum(1), (1 + degree).log2())
    if case == "typed":
        parts = map(block.of_relation, range(len(block.schema.relations)))
        torch.testing.assert_close(sum(part.dst_degree for part in parts), block.dst_degree)


def test_a_seeds_subgraph_depends_on_its_key_and_draw_and_not_on_its_company():
    graph = graph_of(nx.gnm_random_graph(60, 300, seed=0))
    among = draw(graph, [3, 7, 7, 7], draws=torch.tensor([0, 0, 1, 0]), nodes=8)
    alone = draw(graph, [7], nodes=8)
    for seed in (1, 3):
        assert all(map(torch.equal, subgraph(among, seed), subgraph(alone, 0)))
        assert torch.equal(among.copies[among.owner == seed], alone.copies)
    assert not torch.equal(subgraph(among, 2)[0], alone.nodes) and among.copies[1] != among.copies[2]
    assert not torch.equal(draw(graph, [7], key=1, nodes=8).nodes, alone.nodes)
    assert draw(graph, torch.arange(0)).structure.shape == (0, 32)


def test_a_walk_returns_to_its_seed_as_often_as_it_is_told():
    ring = graph_of(nx.cycle_graph(2000, nx.DiGraph))  # two steps reach a third node unless the second restarts
    sizes = draw(ring, torch.arange(2000), steps=2, restart=0.3).owner.bincount()
    assert (sizes == 2).float().mean() == pytest.approx(0.3, abs=0.03) and sizes.max() == 3


def test_positions_are_the_laplacians_first_eigenvectors_with_the_seeds_sign():
    block = draw(graph_of(nx.gnm_random_graph(14, 40, seed=1)), [0, 5], nodes=14, steps=2000, positions=4)
    for seed in range(2):
        _, matrix, structure = subgraph(block, seed)
        laplacian = nx.normalized_laplacian_matrix(nx.from_numpy_array(matrix.double().numpy())).toarray()
        vectors = np.linalg.eigh(laplacian)[1][:, 1:5]
        np.testing.assert_allclose(structure[:, -4:], vectors * np.sign(vectors[0]) * 14**0.5, atol=1e-5)


@pytest.mark.parametrize("network", [nx.star_graph(9), nx.cycle_graph(10), nx.complete_graph(7), nx.petersen_graph()])
def test_positions_do_not_depend_on_the_order_of_a_walk_where_eigenvalues_repeat(network):
    graph = graph_of(network)
    block = draw(graph, [1] * 12, draws=torch.arange(12), nodes=len(network), steps=5000, restart=0.1)
    drawn = [subgraph(block, seed) for seed in range(12)]
    assert len({tuple(nodes.tolist()) for nodes, _, _ in drawn}) > 1
    first, *others = (structure[nodes.argsort(), -8:] for nodes, _, structure in drawn)
    torch.testing.assert_close(others, [first] * 11)
    vectors = first[:, first.any(0)].double().numpy()
    mapped = nx.normalized_laplacian_matrix(network).toarray() @ vectors
    values = (mapped * vectors).mean(0)
    np.testing.assert_allclose(mapped, vectors * values, atol=1e-5)
    assert len(values) and (np.diff(values, prepend=0) > 1e-3).all()


def test_a_target_edge_is_neither_walked_nor_part_of_a_subgraph():
    options = random_tables() | {"task": "link", "sampler": "ego", "train.batch_size": 60}
    setup, batches = batches_of(options)
    batch = batches.sample(0, slice(0, 60))
    block, (examples,) = batch.blocks[0], batch.examples
    anchors, positives, _ = setup.objective.example_source.parts(examples, block.nodes[examples.nodes])
    targets = set(map(frozenset, zip(anchors.tolist(), positives.tolist(), strict=True)))
    assert len(targets) == 60 and not targets & set(map(frozenset, edges_of(block)))
    assert block.num_edges and (block.src_degree[block.num_seeds :] > 0).all()  # each came by an edge that is there


def test_the_public_loader_yields_subgraphs_to_pool():
    graph = setup_of(random_tables()).graph
    batch = next(iter(DataLoader(graph, np.arange(5), EgoSampler(nodes=4), 5, layers=2, shuffle=False)))
    block = batch.blocks[-1]
    assert batch.x.shape == (block.num_src, 4) and block.num_seeds == 5
    assert batch.y[:5].tolist() == graph.labels[:5].tolist() and batch.weight[:5].sum() == batch.weight.sum() == 1


def test_subgraphs_too_large_for_their_eigenvectors_are_refused():
    with pytest.raises(UserError, match="at most 512"):
        EgoSampler(nodes=513)
