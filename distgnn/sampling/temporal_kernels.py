"""The kernels of temporal sampling, on the arrays of a `Timeline`.

A *copy* is a node as of one time, and its *owner* is the index of that time among the batch's distinct `moments`.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from distgnn.ops.kernel import inner, intrinsic, prange, serial, threaded
from distgnn.ops.keyed import below, fold
from distgnn.ops.simd import pointer, prefetch

_TASK = 256  # copies that a thread takes at a time
_SHORT = 32  # entries of `periods`, which fill one cache line


def periods_of(time: np.ndarray) -> dict[str, np.ndarray]:
    """The times as int16 period numbers. They are a quarter of the size, and nearly every search needs only them.

    `starts` are quantiles, and an edge's entry in `periods` is how many of them its time has reached.
    """
    starts = np.unique(np.sort(time[:: len(time) // 2**20 + 1])[:: min(len(time), 2**20) // (2**15 - 2) + 1])
    periods = np.zeros(len(time) + _SHORT, np.int16)
    for first in range(0, len(time), 2**20):
        part = time[first : first + 2**20]
        periods[first : first + len(part)] = np.searchsorted(starts, part, "right")
    return {"starts": starts, "periods": periods}


@threaded
def count_earlier(
    nodes: np.ndarray, owner: np.ndarray, moments: np.ndarray, relations: int, offsets: np.ndarray, time: np.ndarray,
    starts: np.ndarray, periods: np.ndarray,
) -> Any:  # fmt: skip
    """int64 [copies, relations]: the edges of each segment that are strictly earlier than the owner's moment."""
    counts, now = np.empty((len(nodes), relations), np.int64), _periods_at(starts, moments)
    for task in prange(-(-len(nodes) // _TASK)):
        part, scratch = slice(np.int64(task) * _TASK, (np.int64(task) + 1) * _TASK), np.empty((5, _TASK), np.int64)
        for r in range(relations):
            _search(nodes[part], owner[part], moments, now, r, offsets, time, periods, counts[part], scratch)
    return counts


@intrinsic
def _count_below(typing_context: Any, data: Any, start: Any, size: Any, bound: Any) -> Any:
    """How many of `size` ≤ _SHORT int16 from `start` on are below the bound, by one comparison of _SHORT of them."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data, start, size, bound = arguments
        vector, int32, int64 = ir.VectorType(ir.IntType(16), _SHORT), ir.IntType(32), ir.IntType(64)
        values = builder.load(builder.bitcast(builder.gep(data, [start]), vector.as_pointer()), align=2)
        first = builder.insert_element(vector(None), bound, int32(0))
        bounds = builder.shuffle_vector(first, first, ir.VectorType(int32, _SHORT)(None))
        flags = builder.zext(builder.bitcast(builder.icmp_signed("<", values, bounds), ir.IntType(_SHORT)), int64)
        return builder.ctpop(builder.and_(flags, builder.sub(builder.shl(int64(1), size), int64(1))))

    return types.int64(data, types.int64, types.int64, types.int16), generate


@inner
def _periods_at(starts: Any, moments: Any) -> Any:
    return np.searchsorted(starts, moments, "right")


@inner
def _search(
    nodes: Any, owner: Any, moments: Any, now: Any, r: int, offsets: Any, time: Any, periods: Any, counts: Any,
    scratch: Any,
) -> None:  # fmt: skip
    """Binary searches that advance together, without branches, so that their cache misses overlap.

    Each one's first edge that is not of an earlier period stays within low … low + left. Once that is short, its edges
    are counted. Only edges of the moment's own period need their times read.
    """
    low, left, stop, own = pointer(scratch[0]), pointer(scratch[1]), pointer(scratch[2]), pointer(scratch[3])
    active, bounds, coarse, relations = pointer(scratch[4]), pointer(offsets), pointer(periods), counts.shape[1]
    unfinished = 0
    for j in range(len(nodes)):
        prefetch(offsets, pointer(nodes)[min(j + 32, len(nodes) - 1)] * relations + r)
        segment = pointer(nodes)[j] * relations + r
        start, end = bounds[segment], bounds[segment + 1]
        low[j], left[j], stop[j], own[j], active[unfinished] = (
            start,
            end - start,
            end,
            pointer(now)[pointer(owner)[j]],
            j,
        )
        pointer(counts)[j * relations + r] = -start
        unfinished += end - start > _SHORT
        prefetch(periods, start + ((end - start) >> 1) * (end - start > _SHORT))
    while unfinished:
        searches, unfinished = unfinished, 0
        for k in range(searches):
            j = active[k]
            half = left[j] >> 1
            start, size = low[j] + half * (coarse[low[j] + half] < own[j]), left[j] - half
            low[j], left[j], active[unfinished] = start, size, j
            unfinished += size > _SHORT
            prefetch(periods, start + (size >> 1) * (size > _SHORT))
    for j in range(len(nodes)):
        prefetch(periods, low[min(j + 24, len(nodes) - 1)] + _SHORT - 1)
        period = np.int16(own[j])
        place = low[j] + _count_below(coarse, low[j], left[j], period)
        if (coarse[place] == period) & (place < stop[j]):
            place += np.searchsorted(time[place : stop[j]], moments[owner[j]])
        pointer(counts)[j * relations + r] += place


@threaded
def draw_earlier(
    keys: np.ndarray, nodes: np.ndarray, times: np.ndarray, counts: np.ndarray, fanouts: np.ndarray, latest: bool,
    offsets: np.ndarray, time: np.ndarray, indices: np.ndarray,
) -> Any:  # fmt: skip
    """Of each segment's first `counts` edges, the latest f, or f at random: one from each of f rotated strata.

    Returns (indptr over the copies, edges, their sources, corrections, ages, relations).
    """
    indptr = np.zeros(len(nodes) + 1, np.int64)
    for i in range(len(nodes)):
        indptr[i + 1] = indptr[i]
        for r in range(len(fanouts)):
            indptr[i + 1] += min(counts[i, r], fanouts[r])
    total = indptr[-1]
    edges, sources, relation = np.empty(total, np.int64), np.empty(total, np.int32), np.empty(total, np.uint8)
    correction, age = np.empty(total, np.float32), np.empty(total, np.float32)
    for task in prange(-(-len(nodes) // _TASK)):
        start: Any = np.int64(task) * _TASK
        stop = min(start + _TASK, len(nodes))
        _choose(start, stop, keys, nodes, counts, fanouts, latest, offsets, time, indptr, edges, correction, relation)
        _read(start, stop, times, time, indices, indptr, edges, sources, age)
    return indptr, edges, sources, correction, age, relation


@inner
def _choose(
    first: int, stop: int, keys: Any, nodes: Any, counts: Any, fanouts: Any, latest: bool, offsets: Any, time: Any,
    indptr: Any, edges: Any, correction: Any, relation: Any,
) -> None:  # fmt: skip
    """A draw is keyed by what the copy can see, and not by its node's number, which later rows may change."""
    relations, out, bits = len(fanouts), indptr[first], time.view(np.int64)
    chosen, factors, kinds = pointer(edges), pointer(correction), pointer(relation)
    for i in range(first, stop):
        prefetch(time, offsets[nodes[min(i + 8, stop - 1)] * relations])
        for r in range(relations):
            start, degree = offsets[nodes[i] * relations + r], counts[i, r]
            fanout = min(degree, fanouts[r])
            if latest or fanout == degree or not fanout:
                for j in range(fanout):
                    chosen[out + j] = start + degree - fanout + j
            else:
                own = fold(fold(keys[i], bits[start]), degree * relations + r)
                rotation, low, stride = below(own, -1, degree), 0, (degree << 16) // fanout
                for j in range(fanout):
                    high = (j + 1) * stride >> 16 if j + 1 < fanout else degree
                    place = rotation + low + below(own, j, high - low)
                    chosen[out + j], low = start + place - degree * (place >= degree), high
            factor = np.float32(degree / fanout)
            for j in range(fanout):
                factors[out + j], kinds[out + j] = factor, r
            out += fanout


@inner
def _read(
    first: int, stop: int, times: Any, time: Any, indices: Any, indptr: Any, edges: Any, sources: Any, age: Any
) -> None:
    chosen, last = pointer(edges), indptr[stop] - 1
    for i in range(first, stop):
        for e in range(indptr[i], indptr[i + 1]):
            ahead = chosen[min(e + 24, last)]
            prefetch(indices, ahead)
            prefetch(time, ahead)
            pointer(sources)[e] = pointer(indices)[chosen[e]]
            pointer(age)[e] = times[i] - pointer(time)[chosen[e]]


@serial
def number_copies(
    nodes: np.ndarray, owner: np.ndarray, num_owners: int, indptr: np.ndarray, sources: np.ndarray
) -> Any:
    """Give each owner one copy of each source that it lacks. Returns (nodes, owners, each edge's source among those).

    The owners take turns with one hash table, which is as small as one subgraph and so stays in the fastest cache.
    """
    starts, sizes = np.zeros(num_owners + 2, np.int64), np.zeros(num_owners + 1, np.int64)
    for i in range(len(nodes)):
        starts[owner[i] + 2] += 1
        sizes[owner[i]] += 1 + indptr[i + 1] - indptr[i]
    starts, by_owner = np.cumsum(starts), np.empty(len(nodes), np.int64)
    for i in range(len(nodes)):
        by_owner[starts[owner[i] + 1]] = i
        starts[owner[i] + 1] += 1
    bits = 4
    while 1 << bits < 4 * sizes.max():
        bits += 1
    count, most = len(nodes), len(nodes) + len(sources)
    all_nodes, all_owners = np.empty(most, np.int64), np.empty(most, np.int64)
    all_nodes[:count], all_owners[:count] = nodes, owner
    # An entry is owner << 31 | node, so those of earlier owners are smaller than any of this one's, and count as free.
    entries, places, positions = np.full(1 << bits, -1), np.empty(1 << bits, np.int32), np.empty(len(sources), np.int32)
    count = _number(all_nodes, all_owners, by_owner, starts, indptr, sources, positions, entries, places, bits)
    return all_nodes[:count], all_owners[:count], positions


@inner
def _number(
    nodes: Any, owners: Any, by_owner: Any, starts: Any, indptr: Any, sources: Any, positions: Any, entries: Any,
    places: Any, bits: int,
) -> int:  # fmt: skip
    entry, place, count = pointer(entries), pointer(places), len(by_owner)
    for turn in range(len(starts) - 2):
        for k in range(starts[turn], starts[turn + 1]):
            slot = _slot(entry, bits, turn, nodes[by_owner[k]])
            entry[slot], place[slot] = turn << 31 | nodes[by_owner[k]], by_owner[k]
        for k in range(starts[turn], starts[turn + 1]):
            for e in range(indptr[by_owner[k]], indptr[by_owner[k] + 1]):
                node = np.int64(pointer(sources)[e])
                slot = _slot(entry, bits, turn, node)
                if entry[slot] < turn << 31:
                    entry[slot], place[slot] = turn << 31 | node, count
                    pointer(nodes)[count], pointer(owners)[count] = node, turn
                    count += 1
                pointer(positions)[e] = place[slot]
    return count


@inner
def _slot(entry: Any, bits: int, turn: int, node: int) -> Any:
    slot = np.int64(np.uint64(node) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(64 - bits))
    while entry[slot] >= turn << 31 and entry[slot] != turn << 31 | node:
        slot = (slot + 1) & ((1 << bits) - 1)
    return slot


@serial
def running_sums(offsets: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """float64 [H]: each edge's weight plus that of the edges before it in its segment."""
    sums = weight.astype(np.float64)
    for segment in range(len(offsets) - 1):
        for e in range(offsets[segment] + 1, offsets[segment + 1]):
            sums[e] += sums[e - 1]
    return sums


@serial
def between(
    segments: np.ndarray, sources: np.ndarray, times: np.ndarray, offsets: np.ndarray, time: np.ndarray,
    indices: np.ndarray, by_source: np.ndarray,
) -> Any:  # fmt: skip
    """How many edges of each segment are from the source and before the time, and the latest of them or -1.

    `by_source` lists each segment's edges by source, and then by time.
    """
    counts, latest = np.zeros(len(segments), np.int64), np.full(len(segments), -1)
    for i in range(len(segments)):
        edges = by_source[offsets[segments[i]] : offsets[segments[i] + 1]]
        stop = _first_from(edges, indices, time, sources[i], times[i])
        counts[i] = stop - _first_from(edges, indices, time, sources[i], -np.inf)
        if counts[i]:
            latest[i] = edges[stop - 1]
    return counts, latest


@inner
def _first_from(edges: Any, indices: Any, time: Any, source: int, moment: float) -> int:
    low, high = 0, len(edges)
    while low < high:
        middle = (low + high) >> 1
        edge = edges[middle]
        if indices[edge] < source or (indices[edge] == source and time[edge] < moment):
            low = middle + 1
        else:
            high = middle
    return low
