"""Drawing negative examples, and finding those that are in fact training pairs."""

from typing import NamedTuple

import numpy as np

from distgnn.graph.graph import StoredGraph
from distgnn.ops.kernel import inner, serial
from distgnn.ops.keyed import below, fold

_REJECTIONS = 32
_SLOTS = 4  # of a hash table, per node in it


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


@inner
def _contains(ascending: np.ndarray, node: int) -> bool:
    place = np.searchsorted(ascending, node)
    return bool(place < len(ascending) and ascending[place] == node)


@serial
def is_known(edges: TargetEdges, anchor: int, other: int) -> bool:
    """Whether anchor→other is a training pair, or a loop."""
    if edges.reverse >= 0:
        row, wanted = sources(edges, anchor, edges.reverse), other
    else:
        row, wanted = sources(edges, other, edges.target), anchor
    return anchor == other or _contains(row, wanted)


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
    """The training pairs and loops in anchors × candidates, as flat positions. It reads the side with fewer edges."""
    if edges.reverse >= 0 and _total_degree(edges, anchors) < _total_degree(edges, candidates):
        return _neighbors_among(edges, edges.reverse, anchors, candidates, len(candidates), 1)
    return _neighbors_among(edges, edges.target, candidates, anchors, 1, len(candidates))


@inner
def _total_degree(edges: TargetEdges, nodes: np.ndarray) -> int:
    total = 0
    for node in nodes:
        total += edges.indptr[node + 1] - edges.indptr[node]
    return total


@serial
def _neighbors_among(
    edges: TargetEdges, relation: int, nodes: np.ndarray, others: np.ndarray, node_stride: int, other_stride: int
) -> np.ndarray:
    """i · node_stride + j · other_stride wherever others[j] is nodes[i] or one of its in-neighbors."""
    bits = 1
    while 1 << bits < _SLOTS * len(others):
        bits += 1
    latest, earlier = np.full(1 << bits, -1, np.int32), np.empty(len(others), np.int32)  # a hash table with chains
    for j in range(len(others)):
        slot = _slot(others[j], bits)
        earlier[j], latest[slot] = latest[slot], j
    found = []
    for i in range(len(nodes)):
        row = sources(edges, nodes[i], relation)
        if len(row) > 16 * len(others):
            for j in range(len(others)):
                if others[j] == nodes[i] or _contains(row, others[j]):
                    found.append(i * node_stride + j * other_stride)
            continue
        for k in range(-1, len(row)):
            node = nodes[i] if k < 0 else row[k]
            j = latest[_slot(node, bits)]
            while j >= 0:
                if others[j] == node:
                    found.append(i * node_stride + j * other_stride)
                j = earlier[j]
    return np.array(found, np.int64)


@inner
def _slot(node: int, bits: int) -> int:
    return (node * 0x9E3779B1 & 0xFFFFFFFF) >> (32 - bits)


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
