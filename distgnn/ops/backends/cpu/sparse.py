"""The loops over a Pattern. Each output is computed by one thread in a fixed order.

Node values are [nodes, H, F] and edge values [entries, H]. An empty array stands for an operand that is absent.
A `prange` loop only calls a part: numba would drop a write through a pointer there as dead code.
"""

from typing import Any

import numpy as np

from distgnn.ops.kernel import inner, prange, serial, threaded
from distgnn.ops.simd import count, exactly, filling, load, multiply_add, pointer, prefetch, prefetch_far, spread, store

AHEAD = 16  # entries between a row's prefetch and its use
SCATTER_LANES = 8


@inner
def _first_row(indptr: np.ndarray, part: int, parts: int) -> int:
    """Where a part starts if all parts hold equally many rows plus entries."""
    low, high = 0, len(indptr) - 1
    target = (indptr[high] + high) * part // parts
    while low < high:
        middle = (low + high) // 2
        if indptr[middle] + middle < target:
            low = middle + 1
        else:
            high = middle
    return low


@inner
def rows_of(indptr: np.ndarray, part: int, parts: int) -> tuple[int, int]:
    return _first_row(indptr, np.int64(part), parts), _first_row(indptr, np.int64(part) + 1, parts)


@inner
def _sum_spans(zero: Any, rows: tuple[int, int], operands: Any) -> None:
    """Sum a vector's worth of columns at a time. The last span may overlap the one before it."""
    indptr, columns, origin, x, w, out = operands
    heads, width = x.shape[1:]
    size, lanes, last = heads * width, count(zero), len(columns) - 1
    run = size if width == 1 else width  # the columns that one span may cover
    weighted, moved = len(w) > 0, len(origin) > 0
    source, place, values, weights = pointer(columns), pointer(origin), pointer(x), pointer(w)
    for row in range(rows[0], rows[1]):
        for head in range(size // run):
            for f in range(0, run, lanes):
                at, total = head * run + min(f, run - lanes), zero
                for entry in range(indptr[row], indptr[row + 1]):
                    ahead = source[min(entry + AHEAD, last)] * size + at
                    for line in range(0, lanes + lanes // 16, 16):
                        prefetch_far(x, ahead + line)
                    edge = place[entry] if moved else entry
                    if not weighted:
                        scale = spread(zero, x.dtype.type(1))
                    elif width == 1:
                        scale = load(zero, weights, edge * heads + at)
                    else:
                        scale = spread(zero, weights[edge * heads + head])
                    total = multiply_add(scale, load(zero, values, source[entry] * size + at), total)
                store(total, pointer(out), row * size + at)


@threaded
def sum_rows(
    indptr: np.ndarray,
    columns: np.ndarray,
    origin: np.ndarray,
    x: np.ndarray,
    w: np.ndarray,
    out: np.ndarray,
    parts: int,
) -> None:
    """out[i, h] = Σ w[e, h] · x[column(entry), h], where e is the entry or, if there is one, its origin."""
    for part in prange(parts):
        _sum_part(rows_of(indptr, part, parts), (indptr, columns, origin, x, w, out))


@inner
def _sum_part(rows: tuple[int, int], operands: Any) -> None:
    x = operands[3]
    run = x.shape[1] if x.shape[2] == 1 else x.shape[2]
    wide, half, line = filling(pointer(x), 256), filling(pointer(x), 128), filling(pointer(x), 64)
    narrow = filling(pointer(x), 32)
    if run >= count(wide):
        _sum_spans(wide, rows, operands)
    elif run >= count(half):
        _sum_spans(half, rows, operands)
    elif run >= count(line):
        _sum_spans(line, rows, operands)
    elif run >= count(narrow):
        _sum_spans(narrow, rows, operands)
    elif run:
        _sum_spans(exactly(pointer(x), 1), rows, operands)


@serial
def scatter_rows(indptr: np.ndarray, columns: np.ndarray, x: np.ndarray, w: np.ndarray, out: np.ndarray) -> None:
    """out[column(e)] += w[e] · x[row(e)], for rows of whole SCATTER_LANES. It adds in the order of the transpose."""
    size, last = x.shape[2], len(columns) - 1
    target, values, weights, sums = pointer(columns), pointer(x), pointer(w), pointer(out)
    like = exactly(values, SCATTER_LANES)
    for row in range(len(indptr) - 1):
        for entry in range(indptr[row], indptr[row + 1]):
            ahead, to = target[min(entry + AHEAD, last)] * size, target[entry] * size
            for line in range(0, size, 16):
                prefetch(out, ahead + line)
            scale = spread(like, weights[entry])
            for f in range(0, size, SCATTER_LANES):
                store(multiply_add(scale, load(like, values, row * size + f), load(like, sums, to + f)), sums, to + f)


@inner
def _fetch_ahead(columns: np.ndarray, entry: int, x: np.ndarray, size: int) -> None:
    ahead = pointer(columns)[min(entry + AHEAD // 2, len(columns) - 1)] * size
    for line in range(0, size + 8, 16):
        prefetch_far(x, ahead + line)


@threaded
def pair_rows(
    indptr: np.ndarray, columns: np.ndarray, a: np.ndarray, b: np.ndarray, add: bool, out: np.ndarray, parts: int
) -> None:
    """out[e, h] = a[column(e), h] · b[row(e), h], or their sum."""
    for part in prange(parts):
        _pair_part(rows_of(indptr, part, parts), (indptr, columns, a, b, add, out))


@inner
def _pair_part(rows: tuple[int, int], operands: Any) -> None:
    indptr, columns, a, b, add, out = operands
    heads, width = a.shape[1:]
    left, right, result, size = pointer(a), pointer(b), pointer(out), heads * width
    for row in range(rows[0], rows[1]):
        for entry in range(indptr[row], indptr[row + 1]):
            _fetch_ahead(columns, entry, a, size)
            source, own, to = columns[entry] * size, row * size, entry * heads
            if width == 1:
                for head in range(heads):
                    u, v = left[source + head], right[own + head]
                    result[to + head] = u + v if add else u * v
                continue
            for head in range(heads):
                total = out.dtype.type(0)
                for f in range(head * width, (head + 1) * width):
                    total += left[source + f] * right[own + f]
                result[to + head] = total


@threaded
def largest_entries(
    indptr: np.ndarray,
    columns: np.ndarray,
    x: np.ndarray,
    w: np.ndarray,
    add: bool,
    sign: int,
    best: np.ndarray,
    where: np.ndarray,
    parts: int,
) -> None:
    """The first largest of sign · (x · w) or sign · (x + w) in each row, without the sign, and its entry."""
    for part in prange(parts):
        _largest_part(rows_of(indptr, part, parts), (indptr, columns, x, w, add, np.float32(sign), best, where))


@inner
def _largest_part(rows: tuple[int, int], operands: Any) -> None:
    indptr, columns, x, w, add, sign, best, where = operands
    heads, width = x.shape[1:]
    values, top, held, size = pointer(x), pointer(best), pointer(where), heads * width
    for row in range(rows[0], rows[1]):
        begin, end, own = indptr[row], indptr[row + 1], row * size
        for f in range(own, own + size):
            top[f], held[f] = -np.inf if begin < end else 0, begin
        for entry in range(begin, end):
            _fetch_ahead(columns, entry, x, size)
            source = columns[entry] * size
            for head in range(heads):
                scale = sign * w[entry, head] if len(w) and not add else sign
                shift = sign * w[entry, head] if len(w) and add else np.float32(0)
                for f in range(head * width, (head + 1) * width):
                    value, before, place = scale * values[source + f] + shift, top[own + f], held[own + f]
                    wins = (value > before) | (value != value)
                    top[own + f], held[own + f] = value if wins else before, np.int32(entry) if wins else place
        for f in range(own, own + size):
            top[f] *= sign


@threaded
def largest_gradients(
    indptr: np.ndarray,
    rows: np.ndarray,
    origin: np.ndarray,
    x: np.ndarray,
    w: np.ndarray,
    add: bool,
    where: np.ndarray,
    grad: np.ndarray,
    grad_x: np.ndarray,
    grad_w: np.ndarray,
    parts: int,
) -> None:
    """Over the transposed pattern: each entry takes the gradient of the values that it won."""
    for part in prange(parts):
        _gradient_part(rows_of(indptr, part, parts), (indptr, rows, origin, x, w, add, where, grad, grad_x, grad_w))


@inner
def _gradient_part(columns: tuple[int, int], operands: Any) -> None:
    indptr, rows, origin, x, w, add, where, grad, grad_x, grad_w = operands
    heads, width = grad.shape[1:]
    values, held, given, result, size = pointer(x), pointer(where), pointer(grad), pointer(grad_x), heads * width
    zero, one = grad.dtype.type(0), grad.dtype.type(1)
    for column in range(columns[0], columns[1]):
        own = column * size
        for f in range(own, own + size):
            result[f] = 0
        for place in range(indptr[column], indptr[column + 1]):
            entry, at = origin[place], rows[place] * size
            for head in range(heads):
                multiplies, total = len(w) > 0 and not add, zero
                scale = w[entry, head] if multiplies else one
                for f in range(head * width, (head + 1) * width):
                    share, winner = given[at + f], held[at + f]
                    share = share if winner == entry else zero
                    result[own + f] += scale * share
                    total += share * values[own + f] if multiplies else share
                if len(w):
                    grad_w[entry, head] = total


@threaded
def softmax_rows(indptr: np.ndarray, stage: int, a: np.ndarray, b: np.ndarray, out: np.ndarray, parts: int) -> None:
    """Over each row's entries: stage 0 is a - max(a); 1 is a / Σ a; 2, the gradient, is a · (b - Σ a · b)."""
    for part in prange(parts):
        _softmax_part(rows_of(indptr, part, parts), indptr, stage, a.shape[1], (a, b, out))


@inner
def _softmax_part(rows: tuple[int, int], indptr: np.ndarray, stage: int, heads: int, operands: Any) -> None:
    a, b, out = pointer(operands[0]), pointer(operands[1]), pointer(operands[2])
    for row in range(rows[0], rows[1]):
        start, stop = indptr[row] * heads, indptr[row + 1] * heads
        for first in range(start, min(start + heads, stop)):
            total, at = a[first] * b[first] if stage == 2 else a[first], first + heads
            while at < stop:
                total = max(total, a[at]) if stage == 0 else total + (a[at] if stage == 1 else a[at] * b[at])
                at += heads
            at = first
            while at < stop:
                out[at] = a[at] - total if stage == 0 else a[at] / total if stage == 1 else a[at] * (b[at] - total)
                at += heads
