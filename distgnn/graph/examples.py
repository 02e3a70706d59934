"""The examples of a supervised task, as a table."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class ExampleTable:
    """m examples, each about a node or a pair. A node may be in many."""

    ends: np.ndarray  # int [m, 1] or [m, 2]: the node, or the source and the destination
    features: np.ndarray  # float32 [m, F]: the example's own columns, which the head sees
    time: np.ndarray | None  # float64 [m]
    split: np.ndarray | None = None  # for labelled edges, int8 [m]. Only rows of 0 are among the graph's edges
    edges: np.ndarray | None = None  # for those of a multigraph, int64 [m, 2]: the row's own message edges or -1

    def __len__(self) -> int:
        return len(self.ends)

    def take(self, rows: np.ndarray | slice) -> "ExampleTable":
        """What a model needs of some examples, with int64 `ends`."""
        time = None if self.time is None else self.time[rows]
        return ExampleTable(self.ends[rows].astype(np.int64), self.features[rows], time)


def table_in(arrays: dict[str, np.ndarray]) -> ExampleTable | None:
    """From a graph's arrays, by the names of their files. None for labelled nodes, which need no table of their own."""
    ends = arrays.get("row_ends", arrays.get("row_pairs"))
    if ends is None:
        return None
    return ExampleTable(ends, arrays["row_features"], *(arrays.get(f"row_{x}") for x in ("time", "split", "edges")))
