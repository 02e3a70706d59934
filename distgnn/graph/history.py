"""History: every row of a graph's edge tables as a message edge with a time, held-out rows included."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Timeline:
    """Edges in segments, each in order of time, so that those before any time are a prefix."""

    offsets: np.ndarray  # int64 [segments + 1]
    time: np.ndarray  # float64 [H]; -inf for an edge that has always been there
    weight: np.ndarray | None  # float32 [H]; None where all are 1


@dataclass(frozen=True)
class History:
    """H edges. An edge counts from the later of its own time and that of its source node.

    Edges of one time are ordered by their source and content, so no order depends on other rows or on the files'.
    """

    incoming: Timeline  # segment v · R + r is node v's in-edges of relation r
    indices: np.ndarray  # int32 [H]: each edge's source
    edge_features: np.ndarray | None  # float32 [H, F]
    outgoing: Timeline | None  # segment v is v's out-edges of the relations that have no reverse, if there are such
    end: float  # one usual step after the last time: the moment at which all of the data is past


def history_in(arrays: dict[str, np.ndarray]) -> History | None:
    """From a graph's arrays, by the names of their files."""

    def timeline(name: str) -> Timeline:
        return Timeline(arrays[f"{name}_offsets"], arrays[f"{name}_time"], arrays.get(f"{name}_weight"))

    if "history_end" not in arrays:
        return None
    outgoing = timeline("history_out") if "history_out_time" in arrays else None
    indices, features, end = arrays["history_indices"], arrays.get("history_edge_features"), arrays["history_end"]
    return History(timeline("history"), indices, features, outgoing, float(end[0]))
