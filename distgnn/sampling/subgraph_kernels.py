"""Kernels that draw a set of nodes and find the edges among them."""

from typing import Any

import numpy as np

from distgnn.ops.kernel import inner, prange, serial, threaded
from distgnn.ops.keyed import below, fold
from distgnn.ops.simd import bit_count, lowest_bit, pointer, prefetch_far

_HUB = 32  # a node with this many times more edges than the subgraph has nodes is searched, not scanned
_TASKS = 64
_AHEAD = 24  # draws between a prefetch and its use
_DIGIT = 11  # bits


@threaded
def induce(
    nodes: np.ndarray,
    indptr: np.ndarray,
    indices: np.ndarray,
    relation: np.ndarray,
    member: np.ndarray,
    first_place: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """(indptr, indices, global edges) among the ascending `nodes`. `relation` is empty where there is only one.

    The last two are scratch space, with a value per 64 nodes. `member` gets a bit for each, and is zeros between calls.
    `first_place` gets the place of the first member, from which the others' are counted.
    """
    starts, room = _mark(nodes, indptr, member, first_place)
    ends, edges, sources = np.empty(len(nodes), np.int64), np.empty(room[-1], np.int64), np.empty(room[-1], np.int32)
    for task in prange(_TASKS):
        graph = starts, indices, relation, member, first_place
        _scan(_span(len(nodes), task), nodes, graph, room, (ends, edges, sources))
    return _close_up(nodes, member, room, ends, edges, sources)


@inner
def _span(count: int, task: int) -> tuple[Any, Any]:
    return count * np.int64(task) // _TASKS, count * (np.int64(task) + 1) // _TASKS


@inner
def _mark(nodes: np.ndarray, indptr: np.ndarray, member: np.ndarray, first_place: np.ndarray) -> tuple[Any, Any]:
    """Returns where each node's edges start in the graph, and where they would in the result if all were kept."""
    starts, room = np.empty(len(nodes), np.int64), np.empty(len(nodes) + 1, np.int64)
    given, bounds, total = pointer(nodes), pointer(indptr), 0
    for i in range(len(nodes)):
        prefetch_far(indptr, given[min(i + 32, len(nodes) - 1)])
        pointer(starts)[i], pointer(room)[i] = bounds[given[i]], total
        total += bounds[given[i] + 1] - bounds[given[i]]
    room[-1] = total
    for i in range(len(nodes) - 1, -1, -1):
        pointer(member)[given[i] >> 6] |= 1 << (given[i] & 63)
        pointer(first_place)[given[i] >> 6] = i
    return starts, room


@inner
def _scan(span: tuple[int, int], nodes: np.ndarray, graph: Any, room: np.ndarray, results: Any) -> None:
    starts, indices, relation, member, first_place = graph
    ends, edges, sources = results
    listed, bits, kept, bounds = pointer(indices), pointer(member), pointer(edges), pointer(room)
    count = bounds[span[0]]
    for i in range(span[0], span[1]):
        ahead = min(i + 8, len(nodes) - 1)
        for line in range(0, min(bounds[ahead + 1] - bounds[ahead] + 15, 256), 16):
            prefetch_far(indices, pointer(starts)[ahead] + line)
        start = pointer(starts)[i]
        stop = start + bounds[i + 1] - bounds[i]
        if stop - start > _HUB * len(nodes):
            count = _search(nodes, indices, relation, start, stop, edges, count)
        else:
            for first in range(start, stop, 64):
                found = 0  # a bit per edge: few are kept, and a store for each would hold up the loads
                for edge in range(min(first + 64, stop) - 1, first - 1, -1):
                    found = 2 * found + (bits[listed[edge] >> 6] >> (listed[edge] & 63) & 1)
                while found:
                    kept[count], count, found = first + lowest_bit(found), count + 1, found & (found - 1)
        pointer(ends)[i] = count
    for e in range(bounds[span[0]], count):
        source = listed[kept[e]]
        before = bits[source >> 6] & ((1 << (source & 63)) - 1)
        pointer(sources)[e] = pointer(first_place)[source >> 6] + bit_count(before)


@inner
def _close_up(
    nodes: np.ndarray, member: np.ndarray, room: np.ndarray, ends: np.ndarray, edges: np.ndarray, sources: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Join the tasks' results, and clear `member`."""
    bounds, count = np.zeros(len(nodes) + 1, np.int64), 0
    for task in range(_TASKS):
        first, stop = _span(len(nodes), task)
        for i in range(first, stop):
            pointer(bounds)[i + 1], pointer(member)[nodes[i] >> 6] = ends[i] - room[first] + count, 0
        count = bounds[stop]
    joined_sources, joined_edges = np.empty(count, np.int32), np.empty(count, np.int64)
    for task in range(_TASKS):
        first, stop = _span(len(nodes), task)
        gap = room[first] - bounds[first]
        for e in range(bounds[first], bounds[stop]):
            pointer(joined_edges)[e], pointer(joined_sources)[e] = pointer(edges)[e + gap], pointer(sources)[e + gap]
    return bounds, joined_sources, joined_edges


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
    """Draw nodes in proportion to their out-degree plus one, with replacement."""
    slots, nodes = np.empty(count, np.int64), np.empty(count, np.int32)
    for i in range(count):
        slots[i] = below(key, i, num_nodes + len(indices)) - num_nodes
    for i in range(count):
        prefetch_far(indices, slots[min(i + _AHEAD, count - 1)])
        nodes[i] = slots[i] + num_nodes if slots[i] < 0 else pointer(indices)[slots[i]]
    return nodes


@serial
def walks(key: int, count: int, length: int, indptr: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """The nodes, with repeats, of walks along in-edges from uniformly drawn roots. A walk stays at a dead end."""
    nodes, edges = np.empty((length + 1, count), np.int32), np.empty(count, np.int64)
    for i in range(count):
        nodes[0, i] = below(key, i, len(indptr) - 1)
    for hop in range(length):  # all walks advance together, so that their loads overlap
        own = fold(key, -1 - hop)
        for i in range(count):
            prefetch_far(indptr, nodes[hop, min(i + _AHEAD, count - 1)])
            start = pointer(indptr)[nodes[hop, i]]
            degree = pointer(indptr)[nodes[hop, i] + 1] - start
            edges[i] = start + below(own, i, degree) if degree else -1
            prefetch_far(indices, edges[i])
        for i in range(count):
            nodes[hop + 1, i] = pointer(indices)[edges[i]] if edges[i] >= 0 else nodes[hop, i]
    return nodes.ravel()


@serial
def distinct(nodes: np.ndarray, num_nodes: int) -> np.ndarray:
    """`np.unique` in int64, by a radix sort. It overwrites the int32 `nodes`."""
    spare, shift = np.empty_like(nodes), 0
    while num_nodes >> shift:
        places = np.zeros(2**_DIGIT + 1, np.int64)
        for node in nodes:
            pointer(places)[(node >> shift & (2**_DIGIT - 1)) + 1] += 1
        for digit in range(2**_DIGIT):
            pointer(places)[digit + 1] += pointer(places)[digit]
        for node in nodes:
            digit = node >> shift & (2**_DIGIT - 1)
            place = pointer(places)[digit]
            pointer(spare)[place], pointer(places)[digit] = node, place + 1
        nodes, spare, shift = spare, nodes, shift + _DIGIT
    found, count, last = np.empty(len(nodes), np.int64), 0, -1
    for node in nodes:
        if node != last:
            found[count], count, last = node, count + 1, node
    return found[:count]
