"""The neighbor draw and the numbering of nodes. `backends.torch.neighbors` defines the draw."""

from typing import Any

import numpy as np

from distgnn.ops.kernel import inner, prange, serial, threaded
from distgnn.ops.keyed import below, fold, unit
from distgnn.ops.simd import pointer, prefetch, prefetch_far

_NODES_PER_TASK = 256


@threaded
def draw(
    key: int, nodes: np.ndarray, fanouts: np.ndarray, offsets: np.ndarray, indices: np.ndarray, cumulative: np.ndarray,
    first_segment: np.ndarray, relation: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:  # fmt: skip
    """The last two are empty where each node has one segment."""
    indptr = _bounds(nodes, fanouts, offsets, first_segment, relation)
    total = indptr[-1]
    edges, correction = np.empty(total, np.int64), np.empty(total, np.float32)
    reached, sources = _followed_by(nodes, total)
    # Hubs come early in `nodes`, so the threads take turns rather than halves.
    tasks = -(-len(nodes) // _NODES_PER_TASK)
    for turn in prange(tasks):
        first: Any = (np.int64(turn) * 1_000_003 % tasks if tasks < 1_000_003 else np.int64(turn)) * _NODES_PER_TASK
        some, graph = nodes[first : first + _NODES_PER_TASK], (offsets, indices, cumulative, first_segment, relation)
        _draw_some(key, some, fanouts, graph, indptr[first], (edges, sources, correction))
    return indptr, edges, reached, correction


@inner
def _followed_by(nodes: np.ndarray, room: int) -> tuple[np.ndarray, np.ndarray]:
    """An array that starts with the nodes and has room for more, and a view of that room."""
    reached = np.empty(len(nodes) + room, np.int64)
    for i in range(len(nodes)):
        reached[i] = nodes[i]
    return reached, reached[len(nodes) :]


@inner
def _bounds(nodes: np.ndarray, fanouts: np.ndarray, offsets: np.ndarray, first: Any, relation: Any) -> np.ndarray:
    indptr, starts, last = np.empty(len(nodes) + 1, np.int64), pointer(offsets), len(nodes) - 1
    total = indptr[0] = 0
    for i in range(len(nodes)):
        if len(first):
            prefetch(first, nodes[min(i + 32, last)])
            ahead = first[nodes[min(i + 12, last)]]
            prefetch(offsets, ahead)
            prefetch(offsets, ahead + 8)
            prefetch(relation, ahead)
            for segment in range(pointer(first)[nodes[i]], pointer(first)[nodes[i] + 1]):
                total += min(starts[segment + 1] - starts[segment], fanouts[pointer(relation)[segment]])
        else:
            prefetch(offsets, nodes[min(i + 32, last)])
            total += min(starts[nodes[i] + 1] - starts[nodes[i]], fanouts[0])
        indptr[i + 1] = total
    return indptr


@inner
def _draw_some(key: int, nodes: np.ndarray, fanouts: np.ndarray, graph: Any, first: int, results: Any) -> None:
    """The edges are chosen first and their sources read afterwards, by when those have been prefetched."""
    offsets, indices, cumulative, first_segment, relation = graph
    edges, sources, correction = pointer(results[0]), pointer(results[1]), pointer(results[2])
    relations, out, typed, segments = len(fanouts), first, len(first_segment) > 0, pointer(first_segment)
    for i in range(len(nodes)):
        node, ahead = nodes[i], nodes[min(i + 8, len(nodes) - 1)]
        prefetch(offsets, segments[ahead] if typed else ahead)
        for segment in range(segments[node] if typed else node, segments[node + 1] if typed else node + 1):
            r = np.int64(pointer(relation)[segment]) if typed else 0
            start, fanout = pointer(offsets)[segment], pointer(fanouts)[r]
            degree, own = pointer(offsets)[segment + 1] - start, fold(key, node * relations + r)
            if degree <= fanout:
                prefetch_far(indices, start)
                prefetch_far(indices, start + degree - 1)
                for j in range(degree):
                    edges[out + j], correction[out + j] = start + j, 1
            elif len(cumulative):
                sums = cumulative[start : start + degree + 1]
                weight = sums[-1] - sums[0]
                for j in range(fanout):
                    place = min(np.searchsorted(sums, sums[0] + unit(own, j) * weight, "right"), degree) - 1
                    edges[out + j] = start + place
                    correction[out + j] = weight / (fanout * (sums[place + 1] - sums[place]))
            else:
                rotation, low, stride = below(own, -1, degree), 0, (degree << 16) // max(fanout, 1)
                factor = np.float32(degree / fanout)
                for j in range(fanout):
                    high = (j + 1) * stride >> 16 if j + 1 < fanout else degree
                    place = rotation + low + below(own, j, high - low)
                    edge = start + place - degree * (place >= degree)
                    prefetch_far(indices, edge)
                    edges[out + j], correction[out + j], low = edge, factor, high
            out += min(degree, fanout)
    for e in range(first, out):
        sources[e] = pointer(indices)[edges[e]]


@serial
def number(seen: np.ndarray, first: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    distinct = np.empty(min(len(seen), len(first) + len(values)) + 1, np.int64)
    numbers = np.empty(len(values), np.int32)
    table, given, found, numbered = pointer(seen), pointer(values), pointer(distinct), pointer(numbers)
    count, last = len(first), len(values) - 1
    for i in range(count):
        found[i], table[first[i]] = first[i], i + 1
    for i in range(len(values)):
        prefetch(seen, given[min(i + 48, last)])
        value = found[count] = given[i]
        new = int(table[value] == 0)  # arithmetic, since a branch here is mispredicted half of the time
        count += new
        known = table[value] = table[value] + new * count
        numbered[i] = known - 1
    if count > len(seen) // 16:  # more than one a cache line
        seen[:] = 0
    else:
        for i in range(count):
            table[found[i]] = 0
    return distinct[:count], numbers
