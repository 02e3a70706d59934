"""Drawing negative examples, and finding those that are in fact training pairs."""

from typing import NamedTuple

import numpy as np

from distgnn.graph.graph import StoredGraph
from distgnn.ops.kernel import serial
from distgnn.ops.keyed import below, fold

_REJECTIONS = 32
_SIEVE = 2**15


class TargetEdges(NamedTuple):
    """A graph's or a block's in-edges as the kernels take them, and which relation holds the training pairs."""

    indptr: np.ndarray
    indices: np.ndarray
    relation: np.ndarray  # empty where there is only one
    target: int
    reverse: int  # the relation that has the target's edges transposed, or -1


def target_edges(graph: StoredGraph, target: int) -> TargetEdges:
    reverse = graph.schema.relations[target].reverse
    relation = np.empty(0, np.uint8) if graph.relation is None else graph.relation
    relation.flags.writeable = False  # as the mapped arrays are, so that the kernels have one signature
    return TargetEdges(graph.indptr, graph.indices, relation, target, -1 if reverse is None else reverse)


@serial
def sources(edges: TargetEdges, node: int, relation: int) -> np.ndarray:
    """A node's in-neighbors by one relation, ascending."""
    start, stop = edges.indptr[node], edges.indptr[node + 1]
    if len(edges.relation) and start < stop and not edges.relation[start] == edges.relation[stop - 1] == relation:
        own = edges.relation[start:stop]
        start, stop = start + np.searchsorted(own, relation), start + np.searchsorted(own, relation, "right")
    return edges.indices[start:stop]


@serial
def is_known(edges: TargetEdges, anchor: int, other: int) -> bool:
    """Whether anchor→other is a training pair, or a loop."""
    if edges.reverse >= 0:
        row, wanted = sources(edges, anchor, edges.reverse), other
    else:
        row, wanted = sources(edges, other, edges.target), anchor
    place = np.searchsorted(row, wanted)
    return bool(anchor == other or (place < len(row) and row[place] == wanted))


@serial
def draw_negatives(
    key: int, edges: TargetEdges, anchors: np.ndarray, first: int, count: int, pool: np.ndarray
) -> np.ndarray:
    """int64 [anchors, count]: uniform draws from the nodes in `pool` that the anchor has no pair with, or -1.

    The draws of anchors[i] are keyed by first + i.
    """
    negatives = np.full((len(anchors), count), -1)
    for i in range(len(anchors) if len(pool) else 0):
        for j in range(count):
            own = fold(fold(key, first + i), j)
            # Rejection is O(1) unless the anchor knows nearly all of the pool. Then a scan ends the search.
            for attempt in range(_REJECTIONS + len(pool)):
                scanned = max(attempt - _REJECTIONS, 0)
                node = pool[(below(own, attempt - scanned, len(pool)) + scanned) % len(pool)]
                if not is_known(edges, anchors[i], node):
                    negatives[i, j] = node
                    break
            if negatives[i, j] < 0:
                break
    return negatives


@serial
def known_among(edges: TargetEdges, anchors: np.ndarray, candidates: np.ndarray) -> np.ndarray:
    """The training pairs in anchors × candidates, as flat positions. The candidates are distinct and ascending."""
    sieve = np.zeros(_SIEVE, np.bool_)
    for node in candidates:
        sieve[node % _SIEVE] = True
    found = []
    for i in range(len(anchors)):
        row = sources(edges, anchors[i], edges.reverse)
        if edges.reverse < 0 or len(row) > 16 * len(candidates):
            for j in range(len(candidates)):
                if is_known(edges, anchors[i], candidates[j]):
                    found.append(i * len(candidates) + j)
            continue
        for k in range(-1, len(row)):
            node = anchors[i] if k < 0 else row[k]
            if sieve[node & (_SIEVE - 1)]:
                j = int(np.searchsorted(candidates, node))
                if j < len(candidates) and candidates[j] == node:
                    found.append(i * len(candidates) + j)
    return np.array(found, np.int64)


@serial
def occurrences(nodes: np.ndarray, num_nodes: int) -> np.ndarray:
    """`np.bincount`, without its copy of the nodes in 64 bits."""
    counts = np.zeros(num_nodes, np.int64)
    for node in nodes:
        counts[node] += 1
    return counts


@serial
def walk_on(key: int, edges: TargetEdges, anchors: np.ndarray, ends: np.ndarray, length: int) -> np.ndarray:
    """Prolong each edge anchor→end to a walk of 1 to `length` edges. One that returns to its anchor keeps its end."""
    result = ends.copy()
    for i in range(len(ends)):
        own, node = fold(key, i), ends[i]
        for hop in range(below(own, -1, length)):
            row = sources(edges, node, edges.target)
            if len(row):
                node = row[below(own, hop, len(row))]
        if node != anchors[i]:
            result[i] = node
    return result
