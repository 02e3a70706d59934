"""The products of `gemm` over many segments of rows in one call. `backends.torch.segments` describes the pieces."""

from typing import Any

import numpy as np

from distgnn.ops.backends.cpu.gemm import (
    COLUMNS,
    ROWS,
    SCRATCH,
    TILE_BYTES,
    TILE_ROWS,
    ask_for,
    pack_row,
    run_task,
    tile,
)
from distgnn.ops.kernel import inner, prange, threaded
from distgnn.ops.simd import count, filling, load, multiply_add, pointer, spread, store

PIECE = 8 * ROWS
_TERMS = 48  # of an outer product at a time, so that both factors stay in the first cache
_SUMMED = 96  # products that are computed before they are added to their sums


def scratch_size(m: int, n: int) -> int:
    """For a thread, with rows of these two widths."""
    m, n = m + TILE_BYTES // 2, n + TILE_BYTES // 2
    return SCRATCH + max(ROWS * max(m, n), (_TERMS + 1) * (m + n) + m * n)


@threaded
def product(
    bounds: np.ndarray, x: np.ndarray, matrices: np.ndarray, transposed: bool, index: np.ndarray, summed: bool,
    out: np.ndarray, spare: np.ndarray, zeros: np.ndarray, scratch: np.ndarray,
) -> None:  # fmt: skip
    """Per segment r, out = x @ matrices[r], or times its transpose, for which `spare` has a matrix per thread.

    An index that is not empty chooses the rows of x or, if `summed`, the rows of `out` that the products are added to.
    """
    for part in prange(len(scratch)):
        operands = bounds, x, matrices, transposed, index, summed, out
        _own_products(np.int64(part), len(scratch), operands, spare[part], zeros, scratch[part])


@inner
def _own_products(part: int, parts: int, operands: Any, spare: Any, zeros: Any, own: Any) -> None:
    """A thread has a range of the result's rows. So a sum has a fixed order, but the index must ascend in a segment."""
    bounds, x, matrices, transposed, index, summed, out = operands
    low, high, size = len(out) * part // parts, len(out) * (part + 1) // parts, _SUMMED if summed else ROWS
    for r in range(len(bounds) - 1):
        first, last = max(bounds[r], low), min(bounds[r + 1], high)
        if summed:
            sums = index[bounds[r] : bounds[r + 1]]
            first, last = bounds[r] + np.searchsorted(sums, low), bounds[r] + np.searchsorted(sums, high)
        b = _transposed(matrices[r], spare) if transposed and first < last else matrices[r]
        for start in range(first, last, size):
            stop = min(start + size, last)
            a = x[start:stop] if summed or not len(index) else _gathered(x, index[start:stop], own)
            rows = _room(own, stop - start, out.shape[1]) if summed else out[start:stop]
            for i in range(start, stop if summed else start):
                ask_for(out, index[i] * out.shape[1], out.shape[1])
            for task in range(-(-out.shape[1] // COLUMNS)):
                run_task(a, False, b, zeros, rows.reshape(1, *rows.shape), task, own)
            if summed:
                _add(rows, index[start:stop], out)


@inner
def _room(own: Any, rows: int, width: int) -> Any:
    return own[SCRATCH : SCRATCH + rows * width].reshape(rows, width)


@inner
def _gathered(x: Any, index: Any, own: Any) -> Any:
    zero, width = filling(pointer(x), TILE_BYTES), x.shape[1]
    for i in range(len(index)):
        pack_row(zero, pointer(x), index[i] * width, width, count(zero), pointer(own), SCRATCH + i * width, count(zero))
    return _room(own, len(index), width)


@inner
def _add(rows: Any, index: Any, out: Any) -> None:
    values, sums, width = pointer(rows), pointer(out), out.shape[1]
    zero = filling(sums, 64)
    one, whole = spread(zero, out.dtype.type(1)), width - width % count(zero)
    for i in range(len(index)):
        at, to = i * width, index[i] * width
        for j in range(0, whole, count(zero)):
            store(multiply_add(one, load(zero, values, at + j), load(zero, sums, to + j)), sums, to + j)
        for j in range(whole, width):
            sums[to + j] += values[at + j]


@inner
def _transposed(matrix: Any, out: Any) -> Any:
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            out[i, j] = matrix[j, i]
    return out


@threaded
def outer(
    bounds: np.ndarray, x: np.ndarray, x_index: np.ndarray, y: np.ndarray, y_index: np.ndarray, out: np.ndarray,
    spare: np.ndarray, scratch: np.ndarray,
) -> None:  # fmt: skip
    """Per segment r, out[r] = x.T @ y. An index that is not empty chooses its factor's rows.

    A segment's first piece goes to its result, and the later ones to `spare`, which has a matrix per stretch of rows.
    """
    for part in prange(len(scratch)):
        _own_pieces(np.int64(part), len(scratch), bounds, (x, x_index, y, y_index), out, spare, scratch[part])
    _add_later_pieces(bounds, out, spare)


@inner
def _own_pieces(part: int, parts: int, bounds: Any, factors: Any, out: Any, spare: Any, own: Any) -> None:
    """A thread has the pieces whose middle lies in its range of the rows."""
    for r in range(len(bounds) - 1):
        for stretch in range(bounds[r] // PIECE, bounds[r + 1] // PIECE + 1):
            start, stop = max(bounds[r], stretch * PIECE), min(bounds[r + 1], (stretch + 1) * PIECE)
            if (start + stop) * parts // (2 * bounds[-1] + 1) == part and (start < stop or start == bounds[r]):
                _outer_piece(factors, start, stop, out[r] if start == bounds[r] else spare[stretch], own)


@inner
def _outer_piece(factors: Any, start: int, stop: int, out: Any, own: Any) -> None:
    """The scratch space holds some rows of x, their rows of y in panels, and the sums, all padded to whole vectors."""
    (x, x_index, y, y_index), (m, n), room = factors, out.shape, pointer(own)
    zero = filling(room, TILE_BYTES)
    lanes = count(zero)
    x_row, wide = -(-m // lanes) * lanes + 16, -(-n // lanes) * lanes
    panels, sums = _TERMS * x_row, _TERMS * x_row + (_TERMS + 1) * wide
    share = -(-_TERMS // max(-(-m // TILE_ROWS) * wide // lanes, 1))  # of the next terms, which each tile asks for
    for at in range(sums, sums + m * wide, lanes):
        store(zero, room, at)
    for k in range(start, stop, _TERMS):
        depth = min(_TERMS, stop - k)
        for i in range(depth):
            pack_row(zero, pointer(x), _row(x_index, k + i) * m, m, lanes, room, i * x_row, lanes)
            pack_row(
                zero, pointer(y), _row(y_index, k + i) * n, n, lanes, room, panels + i * lanes, (_TERMS + 1) * lanes
            )
        asked = k + depth
        for column in range(0, wide, lanes):
            for row in range(0, m, TILE_ROWS):
                for i in range(asked, min(asked + share, k + depth + _TERMS)):
                    ask_for(x, _row(x_index, i) * m, m)
                    ask_for(y, _row(y_index, i) * n, n)
                asked, to = asked + share, (room, sums + row * wide + column, wide)
                tile(zero, (room, row, 1, x_row), m - 1 - row, depth, room, panels + column * (_TERMS + 1), to, to)
    for i in range(m):
        for j in range(0, n - n % lanes, lanes):
            store(load(zero, room, sums + i * wide + j), pointer(out), i * n + j)
        for j in range(n - n % lanes, n):
            pointer(out)[i * n + j] = room[sums + i * wide + j]


@inner
def _row(index: Any, i: int) -> int:
    return index[min(i, len(index) - 1)] if len(index) else i


@inner
def _add_later_pieces(bounds: Any, matrices: Any, spare: Any) -> None:
    for r in range(len(bounds) - 1):
        for stretch in range(bounds[r] // PIECE + 1, -(-bounds[r + 1] // PIECE)):
            for i in range(matrices.shape[1]):
                for j in range(matrices.shape[2]):
                    matrices[r, i, j] += spare[stretch, i, j]
