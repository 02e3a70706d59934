"""The loss weights of training pairs, from their edge weights."""

import numpy as np

from distgnn.graph.graph import StoredGraph
from distgnn.graph.store import derived

_CHUNK = 2**22


def _keys(src: np.ndarray, dst: np.ndarray) -> np.ndarray:
    return src.astype(np.int64) << 32 | dst


class PairWeights:
    """A pair's edge weight divided by the mean over its source's pairs, so that each user's total stays the same."""

    def __init__(self, graph: StoredGraph) -> None:
        arrays = derived(graph, "pair-weights", {"format": 1}, lambda: _compute(graph))
        self._keys, self._weights = arrays["keys"], arrays["weights"]

    def __call__(self, src: np.ndarray, dst: np.ndarray) -> np.ndarray:
        """float32, for edges of the target relation."""
        return self._weights[np.searchsorted(self._keys, _keys(src, dst))]


def _compute(graph: StoredGraph) -> dict[str, np.ndarray]:
    assert graph.weight is not None
    parts, weights = [], []
    for start in range(0, graph.num_edges, _CHUNK):
        edges = np.arange(start, min(start + _CHUNK, graph.num_edges))
        edges = edges if graph.relation is None else edges[graph.relation[edges] == graph.target_relation]
        parts.append(_keys(graph.indices[edges], np.searchsorted(graph.indptr, edges, "right") - 1))
        weights.append(graph.weight[edges])
    keys, pair_of_edge = np.unique(np.concatenate(parts), return_inverse=True)
    sums, sources = np.bincount(pair_of_edge, np.concatenate(weights)), keys >> 32
    means = np.bincount(sources, sums)[sources] / np.bincount(sources)[sources]
    return {"keys": keys, "weights": (sums / means).astype(np.float32)}
