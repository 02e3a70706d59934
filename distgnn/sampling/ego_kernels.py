"""Kernels of the ego sampler: walks with restart, the edges among their nodes, and Laplacian positions.

`graph` is (indptr, indices, relation, excluded, hidden): `relation` is empty where there is only one, and the ascending
`pair_keys` in `excluded` count as no edges in the relations for which the mask `hidden` is true.
"""

from typing import Any

import numpy as np

from distgnn.ops.kernel import inner, prange, threaded
from distgnn.ops.keyed import below, unit

_HUB = 16  # a node with this many times more edges than the subgraph has nodes is searched, not scanned
_SAME = 1e-6  # eigenvalues that are nearer than this are one
_ORTHOGONAL = 1e-4  # a seed whose projection on an eigenspace is shorter has none


@threaded
def walk(
    keys: np.ndarray, seeds: np.ndarray, most: int, steps: int, restart: float, graph: Any
) -> tuple[np.ndarray, np.ndarray]:
    """Per seed the nodes that its walk visits, itself first, and how many in-edges each has from the others.

    Both are [seeds, most], and -1 past a subgraph's end.
    """
    members, counts = np.full((len(seeds), most), -1, np.int64), np.full((len(seeds), most), -1, np.int64)
    for i in prange(len(seeds)):
        _walk(keys[i], seeds[i], steps, restart, graph, members[i], counts[i])
    return members, counts


@threaded
def connect(
    members: np.ndarray, places: np.ndarray, bounds: np.ndarray, width: int, graph: Any
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """(sources, global edges, positions) of the block that has `members` at `places`, and `bounds` as its indptr."""
    sources, edges = np.empty(bounds[-1], np.int32), np.empty(bounds[-1], np.int64)
    positions = np.zeros((len(bounds) - 1, width), np.float32)
    for i in prange(len(members)):
        _connect(members[i], places[i], bounds, graph, sources, edges, positions)
    return sources, edges, positions


@inner
def _walk(key: int, seed: int, steps: int, restart: float, graph: Any, members: np.ndarray, counts: np.ndarray) -> None:
    indptr, indices = graph[0], graph[1]
    table, node, size = _table(len(members)), seed, 1
    members[0] = seed
    table[_slot(table, members, seed)] = 0
    for step in range(steps if indptr[seed + 1] > indptr[seed] else 0):
        if size == len(members):
            break
        if indptr[node + 1] == indptr[node] or unit(key, 2 * step) < restart:
            node = seed
        edge = indptr[node] + below(key, 2 * step + 1, indptr[node + 1] - indptr[node])
        if not _is_excluded(graph, edge, node):
            node = indices[edge]
            slot = _slot(table, members, node)
            if table[slot] < 0:
                table[slot], members[size] = size, node
                size += 1
    for j in range(size):
        counts[j] = _in_edges(members[j], members[:size], table, graph, np.empty(0, np.int32), counts[:0])


@inner
def _connect(
    members: np.ndarray,
    places: np.ndarray,
    bounds: np.ndarray,
    graph: Any,
    sources: np.ndarray,
    edges: np.ndarray,
    positions: np.ndarray,
) -> None:
    size = 1
    while size < len(members) and members[size] >= 0:
        size += 1
    table, linked = _table(len(members)), np.zeros((size, size))
    for j in range(size):
        table[_slot(table, members, members[j])] = j
    for j in range(size):
        start, stop = bounds[places[j]], bounds[places[j] + 1]
        _in_edges(members[j], members[:size], table, graph, sources[start:stop], edges[start:stop])
        for edge in range(start, stop):
            linked[j, sources[edge]] = linked[sources[edge], j] = sources[edge] != j
            sources[edge] = places[sources[edge]]
    if size > 1 and positions.shape[1]:
        _laplacian_positions(linked, places, positions)


@inner
def _table(most: int) -> np.ndarray:
    """An empty hash table from nodes to their numbers in a subgraph. It is sparse, since most lookups miss."""
    size = 16
    while size < 16 * most:
        size *= 2
    return np.full(size, -1, np.int32)


@inner
def _slot(table: np.ndarray, members: np.ndarray, node: int) -> int:
    slot = (node * 2654435761 >> 15) & (len(table) - 1)
    while table[slot] >= 0 and members[table[slot]] != node:
        slot = (slot + 1) & (len(table) - 1)
    return slot


@inner
def _is_excluded(graph: Any, edge: int, node: int) -> bool:
    _, indices, relation, excluded, hidden = graph
    if not len(excluded) or (len(relation) and not hidden[relation[edge]]):
        return False
    pair = min(indices[edge], node) << 31 | max(indices[edge], node)
    return excluded[min(np.searchsorted(excluded, pair), len(excluded) - 1)] == pair


@inner
def _in_edges(
    node: int, members: np.ndarray, table: np.ndarray, graph: Any, sources: np.ndarray, edges: np.ndarray
) -> int:
    """Count a node's edges from the members, and list them where there is room."""
    indptr, indices, relation = graph[0], graph[1], graph[2]
    start, stop, count = indptr[node], indptr[node + 1], 0
    if stop - start <= _HUB * len(members):
        for edge in range(start, stop):
            source = table[_slot(table, members, np.int64(indices[edge]))]
            if source >= 0 and not _is_excluded(graph, edge, node):
                if len(edges):
                    sources[count], edges[count] = source, edge
                count += 1
        return count
    while start < stop:
        end = start + np.searchsorted(relation[start:stop], relation[start], "right") if len(relation) else stop
        for number in range(len(members)):
            edge = start + np.searchsorted(indices[start:end], members[number])
            while edge < end and indices[edge] == members[number] and not _is_excluded(graph, edge, node):
                if len(edges):
                    sources[count], edges[count] = number, edge
                count, edge = count + 1, edge + 1
        start = end
    return count


@inner
def _laplacian_positions(linked: np.ndarray, places: np.ndarray, positions: np.ndarray) -> None:
    """Eigenvectors of I - D^-½ A D^-½ of a connected graph whose node 0 is the seed, by ascending eigenvalue above 0.

    An eigenvector's sign is arbitrary, and so is the basis of a repeated eigenvalue. The seed's projection on an
    eigenspace is neither, so each column is one of those, scaled to a mean square of 1. Eigenspaces that are orthogonal
    to the seed are skipped.
    """
    size, column, first = len(linked), 0, 1
    scale = np.empty(size)
    for j in range(size):
        scale[j] = 1 / np.sqrt(linked[j].sum())
    for j in range(size):
        for k in range(size):
            linked[j, k] *= -scale[j] * scale[k]
    values, vectors = np.linalg.eigh(linked)
    while first < size and column < positions.shape[1]:
        stop = first + 1
        while stop < size and values[stop] - values[stop - 1] < _SAME:
            stop += 1
        for j in range(size):
            scale[j] = 0
            for k in range(first, stop):
                scale[j] += vectors[j, k] * vectors[0, k]
        if scale[0] > _ORTHOGONAL**2:  # which is the projection's squared length
            for j in range(size):
                positions[places[j], column] = scale[j] * np.sqrt(size / scale[0])
            column += 1
        first = stop
