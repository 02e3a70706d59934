"""The rows of a labelled relation, which are the examples of a task on edges."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class EdgeRows:
    """All m rows, with a label or without, by pair and then time. The graph's `labels` has one for each."""

    pairs: np.ndarray  # int32 [m, 2]: source and destination, as the table has them
    split: np.ndarray  # int8 [m]: 0, 1 and 2 for train, val and test. Only rows of 0 are among the graph's edges
    features: np.ndarray  # float32 [m, F]: the row's own columns that the head sees
    time: np.ndarray | None  # float64 [m]
    edges: np.ndarray | None  # int64 [m, 2]: in a multigraph, the row's own message edges or -1


def edge_rows_in(arrays: dict[str, np.ndarray]) -> EdgeRows | None:
    """From a graph's arrays, by the names of their files."""
    if "row_pairs" not in arrays:
        return None
    required = arrays["row_pairs"], arrays["row_split"], arrays["row_features"]
    return EdgeRows(*required, arrays.get("row_time"), arrays.get("row_edges"))
