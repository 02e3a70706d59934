"""Matching a graph's nodes and examples, by id, with those of the graph that a model was trained on."""

import numpy as np

from distgnn.graph.catalog import Catalog
from distgnn.graph.graph import StoredGraph

_CHUNK = 2**22


def keys_of(examples: np.ndarray) -> np.ndarray:
    """An int64 for each node of [n], or each pair of [n, 2]. Ascending examples give ascending keys."""
    examples = examples.astype(np.int64)
    return examples if examples.ndim == 1 else examples[:, 0] << 32 | examples[:, 1]


def among(keys: np.ndarray, ascending: np.ndarray) -> np.ndarray:
    """Which of the keys the ascending array has."""
    if not len(ascending):
        return np.zeros(len(keys), bool)
    return ascending[np.searchsorted(ascending, keys).clip(max=len(ascending) - 1)] == keys


class Renumbering:
    """From a run's nodes and pairs to the same ones in another graph."""

    def __init__(self, catalog: Catalog, graph: StoredGraph) -> None:
        self._nodes = np.full(catalog.schema.num_nodes, -1)
        names = {kind.name for kind in catalog.schema.node_types}
        for kind in (kind for kind in graph.schema.node_types if kind.name in names):
            old = catalog.schema.node_type(kind.name)
            positions = catalog.positions(old, graph.ids(kind.name))
            self._nodes[old.start + positions[positions >= 0]] = kind.start + np.flatnonzero(positions >= 0)
        relation = graph.target_relation
        self._pairs = relation is not None
        self._undirected = relation is not None and graph.schema.relations[relation].reverse == relation

    def keys(self, examples: np.ndarray) -> np.ndarray:
        """Of nodes or pairs of that graph. An undirected pair has one key, whichever way it is written."""
        return keys_of(np.sort(examples, 1) if self._undirected else examples)

    def __call__(self, keys: np.ndarray) -> np.ndarray:
        """The keys there, without the examples that name a node which that graph lacks."""
        found = [keys[:0]]
        for start in range(0, len(keys), _CHUNK):
            part = keys[start : start + _CHUNK]
            nodes = self._nodes[np.stack([part >> 32, part & (2**32 - 1)], 1) if self._pairs else part]
            moved = self.keys(nodes)
            found.append(moved[moved >= 0])  # a -1 at either end makes a key negative
        return np.concatenate(found)
