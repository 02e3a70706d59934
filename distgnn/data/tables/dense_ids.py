"""Ids that are small whole numbers, as those of most large graphs are. They need no hash table and no sort."""

import numpy as np
import pyarrow as pa

from distgnn.data.out_of_core import chunked, spill
from distgnn.data.raw_graph import RawNodes
from distgnn.graph.schema import MAX_NODES

_SPARSEST = 4  # the range of the ids may be this many times the number of cells


class DenseIds:
    """Replaces an `IdIndex` for a node type that has no node table. An id is its own code."""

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
    """A DenseIds if the ids are dense enough. `ranges` has each column's least id, greatest id and cell count."""
    if not ranges:
        return None
    least, greatest, cells = zip(*ranges, strict=True)
    is_dense = min(least) >= 0 and max(greatest) < min(_SPARSEST * sum(cells), MAX_NODES)
    return DenseIds(name, max(greatest)) if is_dense else None
