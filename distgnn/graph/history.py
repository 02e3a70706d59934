"""History: every row of a graph's edge tables as a message edge with a time, held-out rows included."""

from dataclasses import dataclass

import numpy as np

from distgnn.graph.segments import Segments


@dataclass(frozen=True)
class Timeline:
    """Edges in segments, each in order of time, so that those before any time are a prefix."""

    segments: Segments
    time: np.ndarray  # float64 [H]; -inf for an edge that has always been there
    weight: np.ndarray | None  # float32 [H]; None where all are 1


@dataclass(frozen=True)
class History:
    """H edges. An edge counts from the later of its own time and that of its source node.

    Edges of one time are ordered by their source and content, so no order depends on other rows or on the files'.
    """

    incoming: Timeline  # a segment is a node's in-edges of one relation
    indices: np.ndarray  # int32 [H]: each edge's source
    edge_features: np.ndarray | None  # float32 [H, F]
    outgoing: Timeline | None  # segment v is v's out-edges of the relations that have no reverse, if there are such
    end: float  # one usual step after the last time: the moment at which all of the data is past

    @property
    def nbytes(self) -> int:
        """Of its arrays, and of the running sums of its weights in float64."""
        arrays = [self.indices, self.edge_features]
        for each in filter(None, (self.incoming, self.outgoing)):
            arrays += [*vars(each.segments).values(), each.time, *[each.weight] * 3]
        return sum(x.nbytes for x in arrays if x is not None)


def history_in(arrays: dict[str, np.ndarray]) -> History | None:
    """From a graph's arrays, by the names of their files."""

    def timeline(name: str) -> Timeline:
        segments = Segments(arrays[f"{name}_offsets"], arrays.get(f"{name}_first"), arrays.get(f"{name}_relation"))
        return Timeline(segments, arrays[f"{name}_time"], arrays.get(f"{name}_weight"))

    if "history_end" not in arrays:
        return None
    outgoing = timeline("history_out") if "history_out_time" in arrays else None
    indices, features, end = arrays["history_indices"], arrays.get("history_edge_features"), arrays["history_end"]
    return History(timeline("history"), indices, features, outgoing, float(end[0]))


def without_empty_segments(offsets: np.ndarray, num_nodes: int, relations: int) -> dict[str, np.ndarray]:
    """Today's arrays for the history of a graph before format 5, whose segment v · R + r is there even if empty."""
    filled = np.flatnonzero(offsets[1:] > offsets[:-1])
    return {
        "history_offsets": np.append(offsets[filled], offsets[-1]),
        "history_first": np.searchsorted(filled, np.arange(num_nodes + 1) * relations),
        "history_relation": (filled % relations).astype(np.int16),
    }
