"""The CPU's kernels for `distgnn.pyg.draws`, which defines their results."""

import numpy as np

from distgnn.ops.kernel import inner, prange, serial, threaded
from distgnn.ops.keyed import below, fold, unit
from distgnn.ops.simd import pointer, prefetch, prefetch_far

Rule = tuple[int, bool, np.ndarray]  # the fanout, whether to replace, and weights, which are empty for a uniform draw
Drawn = tuple[np.ndarray, np.ndarray, np.ndarray]
_TASK = 256  # windows that a thread takes at a time
_AHEAD = 48  # values between a prefetch and its use


@serial
def draw(key: int, start: np.ndarray, degree: np.ndarray, rule: Rule, sources: np.ndarray) -> Drawn:
    bounds, drawn = _room(degree, rule)
    for task in range(len(bounds)):
        _draw_task(key, task, bounds[task], start, degree, rule, sources, drawn)
    return drawn


@threaded
def draw_threaded(key: int, start: np.ndarray, degree: np.ndarray, rule: Rule, sources: np.ndarray) -> Drawn:
    bounds, (windows, places, found) = _room(degree, rule)
    fanout, replace, weight = rule  # a threaded loop takes no tuple of arrays from outside
    for task in prange(len(bounds)):
        own, drawn = (fanout, replace, weight), (windows, places, found)
        _draw_task(key, np.int64(task), bounds[task], start, degree, own, sources, drawn)
    return windows, places, found


@inner
def _count(size: int, rule: Rule) -> int:
    return rule[0] * (size > 0) if rule[1] else min(size, rule[0])


@inner
def _room(degree: np.ndarray, rule: Rule) -> tuple[np.ndarray, Drawn]:
    """Where each task's edges begin, and the arrays for all of them."""
    bounds, total = np.empty(-(-len(degree) // _TASK), np.int64), 0
    for task in range(len(bounds)):
        bounds[task] = total
        for size in degree[task * _TASK : (task + 1) * _TASK]:
            total += _count(size, rule)
    return bounds, (np.empty(total, np.int64), np.empty(total, np.int64), np.empty(total, np.int64))


@inner
def _draw_task(
    key: int, task: int, out: int, start: np.ndarray, degree: np.ndarray, rule: Rule, sources: np.ndarray, drawn: Drawn
) -> None:
    """The edges are chosen first and their sources read afterwards, by when those have been prefetched."""
    (fanout, replace, weight), begin, widest = rule, out, 0
    for size in degree[task * _TASK : (task + 1) * _TASK]:
        widest = max(widest, size * (size > fanout))
    taken, scores = np.zeros(widest, np.uint8), np.empty(min(fanout, widest))
    window, place, found = pointer(drawn[0]), pointer(drawn[1]), pointer(drawn[2])
    for i in range(task * _TASK, min((task + 1) * _TASK, len(start))):
        first, size, own = start[i], degree[i], fold(key, i)
        count = _count(size, rule)
        if replace:
            for j in range(count):
                place[out + j] = first + below(own, j, size)
        elif count == size:
            for j in range(count):
                place[out + j] = first + j
        elif len(weight):
            _race(own, first, weight[first : first + size], scores, drawn[1][out : out + count])
        else:
            for j in range(count):
                top = size - count + j
                hit = below(own, j, top + 1)
                hit += taken[np.uint64(hit)] * (top - hit)  # arithmetic, since a branch would often be mispredicted
                taken[np.uint64(hit)], place[out + j] = 1, first + hit
            for j in range(count):
                taken[np.uint64(place[out + j] - first)] = 0
        for j in range(count):
            window[out + j] = i
            prefetch_far(sources, place[out + j])
        out += count
    for e in range(begin, out):
        found[e] = pointer(sources)[place[e]]


@inner
def _race(key: int, first: int, weight: np.ndarray, scores: np.ndarray, winners: np.ndarray) -> None:
    """Keep the edges of the lowest scores in order, by insertion. Few get that far, or even need their logarithm."""
    count = len(winners)
    for j in range(len(weight) if count else 0):
        uniform = unit(key, j)
        if j >= count and not uniform < scores[count - 1] * weight[j]:  # -log(1 - u) is at least u
            continue
        score, rank = -np.log1p(-uniform) / weight[j], min(j, count)
        while rank and score < scores[rank - 1]:
            if rank < count:
                scores[rank], winners[rank] = scores[rank - 1], winners[rank - 1]
            rank -= 1
        if rank < count:
            scores[rank], winners[rank] = score, first + j


@serial
def read(values: np.ndarray, places: np.ndarray) -> np.ndarray:
    out, last = np.empty(len(places), np.int64), len(places) - 1
    for i in range(len(places)):
        prefetch_far(values, pointer(places)[min(i + _AHEAD, last)])
        pointer(out)[i] = pointer(values)[pointer(places)[i]]
    return out


@serial
def count_below(keys: np.ndarray, start: np.ndarray, degree: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    counts = np.empty(len(start), np.int64)
    for i in range(len(start)):
        ahead = min(i + 8, len(start) - 1)
        for quarter in range(1, 4):
            prefetch(keys, start[ahead] + degree[ahead] * quarter // 4)
        counts[i] = np.searchsorted(keys[start[i] : start[i] + degree[i]], bounds[i])
    return counts


@serial
def number_sparse(values: np.ndarray, first: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """By a hash table with linear probing, whose entries are 1 + a value's number."""
    distinct, numbers = np.concatenate((first, values)), np.empty(len(values), np.int32)
    bits = 4
    while 1 << bits < 2 * len(distinct):
        bits += 1
    table, count = np.zeros(1 << bits, np.int32), 0
    for i in range(len(distinct)):  # it is compacted in place, behind the values that are still to be read
        prefetch(table, _slot(distinct[min(i + _AHEAD, len(distinct) - 1)], bits))
        value = distinct[i]
        slot = _slot(value, bits)
        while table[slot] and distinct[table[slot] - 1] != value:
            slot = (slot + 1) & (len(table) - 1)
        if not table[slot]:
            distinct[count], table[slot] = value, count + 1
            count += 1
        if i >= len(first):
            numbers[i - len(first)] = table[slot] - 1
    return distinct[:count], numbers


@inner
def _slot(value: int, bits: int) -> int:
    return fold(0, value) & ((1 << bits) - 1)
