"""Kernels that draw a set of nodes and find the edges among them."""

import numpy as np

from distgnn.ops.kernel import prefetch, serial
from distgnn.ops.keyed import below, fold

_HUB = 32  # a node with this many times more edges than the subgraph has nodes is searched, not scanned


@serial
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
    room = 1
    for i in range(len(nodes)):
        member[nodes[i] >> 3] |= 1 << (nodes[i] & 7)
        place[nodes[i]] = i
        room += indptr[nodes[i] + 1] - indptr[nodes[i]]
    bounds, edges, count = np.zeros(len(nodes) + 1, np.int64), np.empty(room, np.int64), 0
    for i in range(len(nodes)):
        ahead = indptr[nodes[min(i + 8, len(nodes) - 1)]]
        prefetch(indices, ahead)
        prefetch(indices, ahead + 16)
        start, stop = indptr[nodes[i]], indptr[nodes[i] + 1]
        if stop - start > _HUB * len(nodes):
            count = _search(nodes, indices, relation, start, stop, edges, count)
        else:
            for edge in range(start, stop):
                source = np.uint32(indices[np.uint64(edge)])
                edges[np.uint64(count)] = edge
                count += int(member[source >> np.uint32(3)] >> (source & np.uint32(7)) & np.uint32(1) != 0)
        bounds[i + 1] = count
    sources = np.empty(count, np.int32)
    for e in range(count):
        sources[e] = place[indices[edges[e]]]
    for node in nodes:
        member[node >> 3] = 0
    return bounds, sources, edges[:count].copy()


@serial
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
