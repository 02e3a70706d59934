"""The kernels of temporal sampling. `backends.torch.temporal` defines their results."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from distgnn.ops.kernel import inner, intrinsic, prange, serial, threaded
from distgnn.ops.keyed import below, fold
from distgnn.ops.simd import pointer, prefetch

_TASK = 256  # windows that a thread takes at a time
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
    segments: np.ndarray, owner: np.ndarray, moments: np.ndarray, offsets: np.ndarray, time: np.ndarray,
    starts: np.ndarray, periods: np.ndarray,
) -> Any:  # fmt: skip
    counts, now = np.empty(len(segments), np.int64), _periods_at(starts, moments)
    for task in prange(-(-len(segments) // _TASK)):
        part, scratch = slice(np.int64(task) * _TASK, (np.int64(task) + 1) * _TASK), np.empty((5, _TASK), np.int64)
        _search(segments[part], owner[part], moments, now, offsets, time, periods, counts[part], scratch)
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
    segments: Any, owner: Any, moments: Any, now: Any, offsets: Any, time: Any, periods: Any, counts: Any, scratch: Any
) -> None:
    """Binary searches that advance together, without branches, so that their cache misses overlap.

    Each one's first edge that is not of an earlier period stays within low … low + left. Once that is short, its edges
    are counted. Only edges of the moment's own period need their times read.
    """
    low, left, stop, own = pointer(scratch[0]), pointer(scratch[1]), pointer(scratch[2]), pointer(scratch[3])
    active, bounds, coarse = pointer(scratch[4]), pointer(offsets), pointer(periods)
    unfinished = 0
    for j in range(len(segments)):
        prefetch(offsets, pointer(segments)[min(j + 32, len(segments) - 1)])
        start, end = bounds[pointer(segments)[j]], bounds[pointer(segments)[j] + 1]
        low[j], left[j], stop[j], own[j] = start, end - start, end, pointer(now)[pointer(owner)[j]]
        active[unfinished], pointer(counts)[j] = j, -start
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
    for j in range(len(segments)):
        prefetch(periods, low[min(j + 24, len(segments) - 1)] + _SHORT - 1)
        period = np.int16(own[j])
        place = low[j] + _count_below(coarse, low[j], left[j], period)
        if (coarse[place] == period) & (place < stop[j]):
            place += np.searchsorted(time[place : stop[j]], moments[owner[j]])
        pointer(counts)[j] += place


@threaded
def draw_earlier(
    segments: np.ndarray, owner: np.ndarray, moments: np.ndarray, offsets: np.ndarray, time: np.ndarray,
    counts: np.ndarray, bounds: np.ndarray, keys: np.ndarray, numbers: np.ndarray,
) -> Any:  # fmt: skip
    """`keys` is empty for the latest edges."""
    total = bounds[-1]
    edges, correction, age = np.empty(total, np.int64), np.empty(total, np.float32), np.empty(total, np.float32)
    for task in prange(-(-len(segments) // _TASK)):
        start: Any = np.int64(task) * _TASK
        stop = min(start + _TASK, len(segments))
        _choose(start, stop, segments, owner, offsets, time, counts, bounds, keys, numbers, edges, correction)
        _ages(start, stop, owner, moments, time, bounds, edges, age)
    return edges, correction, age


@inner
def _choose(
    first: int, stop: int, segments: Any, owner: Any, offsets: Any, time: Any, counts: Any, bounds: Any, keys: Any,
    numbers: Any, edges: Any, correction: Any,
) -> None:  # fmt: skip
    bits, chosen, factors = time.view(np.int64), pointer(edges), pointer(correction)
    for i in range(first, stop):
        prefetch(time, offsets[segments[min(i + 8, stop - 1)]])
        start, degree, out, fanout = offsets[segments[i]], counts[i], bounds[i], bounds[i + 1] - bounds[i]
        if not len(keys) or fanout == degree or not fanout:
            for j in range(fanout):
                chosen[out + j] = start + degree - fanout + j
        else:
            own = fold(fold(keys[owner[i]], bits[start]), numbers[i])
            rotation, low, stride = below(own, -1, degree), 0, (degree << 16) // fanout
            for j in range(fanout):
                high = (j + 1) * stride >> 16 if j + 1 < fanout else degree
                place = rotation + low + below(own, j, high - low)
                chosen[out + j], low = start + place - degree * (place >= degree), high
        factor = np.float32(degree / fanout)
        for j in range(fanout):
            factors[out + j] = factor


@inner
def _ages(first: int, stop: int, owner: Any, moments: Any, time: Any, bounds: Any, edges: Any, age: Any) -> None:
    chosen, last = pointer(edges), bounds[stop] - 1
    for i in range(first, stop):
        now = moments[owner[i]]
        for e in range(bounds[i], bounds[i + 1]):
            prefetch(time, chosen[min(e + 24, last)])
            pointer(age)[e] = now - pointer(time)[chosen[e]]


@serial
def number_copies(
    nodes: np.ndarray, owner: np.ndarray, num_owners: int, indptr: np.ndarray, sources: np.ndarray
) -> Any:
    """The owners take turns with one hash table, which is as small as one subgraph and so stays in the cache."""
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
