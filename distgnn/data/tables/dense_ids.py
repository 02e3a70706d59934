"""Ids that are small whole numbers, as those of most large graphs are. They need no hash table and no sort."""

import numpy as np
import pyarrow as pa

from distgnn.data.out_of_core import chunked, spill
from distgnn.data.raw_graph import RawNodes
from distgnn.graph.schema import MAX_NODES

_SPARSEST = 4  # numbers in the range for each cell that names one


class DenseIds:
    """In place of an `IdIndex`, for a type that has no table: an id is its own code."""

    is_integer, listed = True, None

    def __init__(self, name: str, greatest: int) -> None:
        self.name, self._is_named = name, spill.zeros(greatest + 1, bool)

    def select(self, column: str, text: str, name: str) -> str:
        return f"{column}::INTEGER AS {name}_key"

    def codes(self, batch: pa.RecordBatch, name: str) -> np.ndarray:
        codes = batch[f"{name}_key"].to_numpy()
        self._is_named[codes] = True
        return codes

    def nodes(self) -> tuple[RawNodes, np.ndarray | None]:
        """The nodes in ascending order, and the index of each code; None if that is the code itself."""
        ids = chunked.flatnonzero(self._is_named)
        nodes = RawNodes(self.name, len(ids), pa.array(ids), ids.view(np.uint64))
        if len(ids) == len(self._is_named):
            return nodes, None
        return nodes, chunked.computed(lambda count: (count - 1).astype(np.int32), chunked.cumsum(self._is_named))


def dense_ids(name: str, ranges: list[tuple[int, int, int]]) -> DenseIds | None:
    """From each column's least and greatest id and number of cells. None unless the ids are dense enough."""
    if not ranges:
        return None
    least, greatest, cells = zip(*ranges, strict=True)
    is_dense = min(least) >= 0 and max(greatest) < min(_SPARSEST * sum(cells), MAX_NODES)
    return DenseIds(name, max(greatest)) if is_dense else None
