"""Kernels that draw a set of nodes and find the edges among them."""

from typing import Any

import numpy as np

from distgnn.ops.kernel import inner, prange, serial, threaded
from distgnn.ops.keyed import below, fold
from distgnn.ops.simd import pointer, prefetch

_HUB = 32  # a node with this many times more edges than the subgraph has nodes is searched, not scanned
_TASKS = 64


@threaded
def induce(
    nodes: np.ndarray,
    indptr: np.ndarray,
    indices: np.ndarray,
    relation: np.ndarray,
    member: np.ndarray,
    place: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """(indptr, indices, global edges) among the ascending `nodes`. `relation` is empty where there is only one.

    `member`, a bit per node, and `place`, an int32 per node, are scratch space; `member` is zeros between calls.
    """
    room = _mark(nodes, indptr, member, place)
    ends, edges, sources = np.empty(len(nodes), np.int64), np.empty(room[-1], np.int64), np.empty(room[-1], np.int32)
    for task in prange(_TASKS):
        _scan(_span(len(nodes), task), nodes, (indptr, indices, relation, member, place), room, (ends, edges, sources))
    return _close_up(nodes, member, room, ends, edges, sources)


@inner
def _span(count: int, task: int) -> tuple[Any, Any]:
    return count * np.int64(task) // _TASKS, count * (np.int64(task) + 1) // _TASKS


@inner
def _mark(nodes: np.ndarray, indptr: np.ndarray, member: np.ndarray, place: np.ndarray) -> np.ndarray:
    """Returns where each node's edges would start if all were kept."""
    room = np.zeros(len(nodes) + 1, np.int64)
    for i in range(len(nodes)):
        member[nodes[i] >> 3] |= 1 << (nodes[i] & 7)
        place[nodes[i]] = i
        room[i + 1] = room[i] + indptr[nodes[i] + 1] - indptr[nodes[i]]
    return room


@inner
def _scan(span: tuple[int, int], nodes: np.ndarray, graph: Any, room: np.ndarray, results: Any) -> None:
    indptr, indices, relation, member, place = graph
    ends, edges, sources = results
    listed, bits, kept, count = pointer(indices), pointer(member), pointer(edges), room[span[0]]
    for i in range(span[0], span[1]):
        ahead = min(i + 6, len(nodes) - 1)
        for line in range(0, min(room[ahead + 1] - room[ahead] + 15, 128), 16):
            prefetch(indices, indptr[nodes[ahead]] + line)
        start, stop = indptr[nodes[i]], indptr[nodes[i] + 1]
        if stop - start > _HUB * len(nodes):
            count = _search(nodes, indices, relation, start, stop, edges, count)
        else:
            for edge in range(start, stop):
                source, kept[count] = listed[edge], edge
                count += bits[source >> 3] >> (source & 7) & 1
        ends[i] = count
    for e in range(room[span[0]], count):
        sources[e] = pointer(place)[listed[kept[e]]]


@inner
def _close_up(
    nodes: np.ndarray, member: np.ndarray, room: np.ndarray, ends: np.ndarray, edges: np.ndarray, sources: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Join the tasks' results, and clear `member`."""
    bounds, count = np.zeros(len(nodes) + 1, np.int64), 0
    for task in range(_TASKS):
        first, stop = _span(len(nodes), task)
        gap = room[first] - count
        for i in range(first, stop):
            bounds[i + 1], member[nodes[i] >> 3] = ends[i] - gap, 0
        for e in range(count, bounds[stop]):
            pointer(edges)[e], pointer(sources)[e] = pointer(edges)[e + gap], pointer(sources)[e + gap]
        count = bounds[stop]
    return bounds, sources[:count].copy(), edges[:count].copy()


@inner
def _search(
    nodes: np.ndarray, indices: np.ndarray, relation: np.ndarray, start: int, stop: int, edges: np.ndarray, count: int
) -> int:
    while start < stop:
        end = start + np.searchsorted(relation[start:stop], relation[start], "right") if len(relation) else stop
        for node in nodes:
            edge = start + np.searchsorted(indices[start:end], node)
            if edge < end and indices[edge] == node:
                edges[count] = edge
                count += 1
        start = end
    return count


@serial
def by_degree(key: int, count: int, num_nodes: int, indices: np.ndarray) -> np.ndarray:
    """Nodes in proportion to their out-degree plus one, with replacement."""
    nodes = np.empty(count, np.int32)
    for i in range(count):
        slot = below(key, i, num_nodes + len(indices))
        nodes[i] = slot if slot < num_nodes else indices[slot - num_nodes]
    return nodes


@serial
def walks(key: int, count: int, length: int, indptr: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """The nodes of walks against the edges from uniform roots, with repeats. A walk stays at a dead end."""
    nodes = np.empty((length + 1, count), np.int32)
    for i in range(count):
        nodes[0, i] = below(key, i, len(indptr) - 1)
    for hop in range(length):  # all walks advance together, so that their loads overlap
        own = fold(key, -1 - hop)
        for i in range(count):
            node = nodes[hop, i]
            degree = indptr[node + 1] - indptr[node]
            nodes[hop + 1, i] = indices[indptr[node] + below(own, i, degree)] if degree else node
    return nodes.ravel()
