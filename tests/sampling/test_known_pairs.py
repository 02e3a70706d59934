"""The mask of shared negatives, against the dense adjacency matrix."""

import numpy as np
import pytest

from distgnn.sampling.examples.negatives import known_among, target_edges
from tests.cases import dense_adjacency, setup_of, tables, typed_tables

RANDOM = np.random.default_rng(0)
HUB = np.concatenate([RANDOM.integers(90, size=(300, 2)), [(0, v) for v in range(90)], [(v, 1) for v in range(90)]])


@pytest.mark.parametrize("directed", [False, True])
@pytest.mark.parametrize("options", [lambda: tables(HUB, 90), typed_tables], ids=["hubs", "typed"])
def test_known_pairs_are_the_graphs_edges_and_loops_whichever_side_is_read(options, directed):
    graph, random = setup_of(options() | {"data.directed": directed}).graph, np.random.default_rng(0)
    for relation in range(len(graph.schema.relations)):
        known = dense_adjacency(graph, None if graph.relation is None else relation).T.numpy() > 0
        np.fill_diagonal(known, True)
        for sizes in [(200, 2), (2, 50), (30, 30), (0, 5), (5, 0), (1, 1)]:
            anchors = np.append(random.integers(graph.num_nodes, size=sizes[0]), 0)[::-1][: sizes[0]].copy()
            candidates = np.unique(np.append(1, random.integers(graph.num_nodes, size=sizes[1]))[: sizes[1]])
            found = np.unique(known_among(target_edges(graph, relation), anchors, candidates))
            assert found.tolist() == np.flatnonzero(known[anchors][:, candidates]).tolist()
