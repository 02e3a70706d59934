"""Segments: a node's in-edges of one relation. Only those that have an edge are listed."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Segments:
    """G runs of consecutive edges, ordered by node and relation. Without `first`, segment v has all of node v's."""

    offsets: np.ndarray  # int64 [G + 1]: segment g has edges offsets[g]:offsets[g + 1]
    first: np.ndarray | None = None  # int64 [N + 1]: node v has segments first[v]:first[v + 1]
    relation: np.ndarray | None = None  # int16 [G]

    def find(self, nodes: np.ndarray, relation: int) -> tuple[np.ndarray, np.ndarray]:
        """int64: where each node's edges of the relation start and stop."""
        if self.first is None or self.relation is None:
            return self.offsets[nodes], self.offsets[nodes + 1]
        start, stop = (self._first_from(nodes, each) for each in (relation, relation + 1))
        return self.offsets[start], self.offsets[stop]

    def _first_from(self, nodes: np.ndarray, relation: int) -> np.ndarray:
        """Each node's first segment that is not of an earlier relation."""
        assert self.first is not None and self.relation is not None
        low, high = self.first[nodes], self.first[nodes + 1]
        while len(active := np.flatnonzero(low < high)):
            middle = (low[active] + high[active]) // 2
            earlier = self.relation[middle] < relation
            low[active[earlier]], high[active[~earlier]] = middle[earlier] + 1, middle[~earlier]
        return low
