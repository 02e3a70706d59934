"""A matrix product after Goto and van de Geijn (2008) whose sums have an order that no thread count changes."""

from typing import Any

import numpy as np

from distgnn.ops.kernel import inner, prange, threaded
from distgnn.ops.simd import (
    REGISTER_BYTES,
    count,
    exactly,
    filling,
    load,
    multiply_add,
    pointer,
    prefetch,
    prefetch_far,
    spread,
    store,
)

TILE_ROWS, TILE_BYTES = 6, 2 * REGISTER_BYTES  # twelve registers of sums
ROWS, COLUMNS, DEPTH = 264, 256, 256  # a task's share of the result, and how much of the sum it takes at a time
_BAND = 48  # rows of a task that meet every panel before the next ones do, so that they stay in the cache
_B, _A = 0, (DEPTH + 1) * COLUMNS  # where a thread's scratch space holds what
_EDGE = _A + (DEPTH + 1) * ROWS // TILE_ROWS * 8
SCRATCH = _EDGE + ROWS * TILE_BYTES // 4


@inner
def tile(zero: Any, source: Any, last: int, depth: int, b: Any, panel: int, initial: Any, to: Any) -> None:
    """Six rows of one panel: to = initial + source @ b. Rows after `last` repeat it.

    A matrix is (pointer, offset, row stride), and `source` has a column stride too.
    """
    (a, at, a_row, a_step), (start, start_at, start_row), (c, c_at, c_row) = source, initial, to
    r1, r2, r3, r4, r5 = min(1, last), min(2, last), min(3, last), min(4, last), min(5, last)
    c0 = load(zero, start, start_at)
    c1 = load(zero, start, start_at + r1 * start_row)
    c2 = load(zero, start, start_at + r2 * start_row)
    c3 = load(zero, start, start_at + r3 * start_row)
    c4 = load(zero, start, start_at + r4 * start_row)
    c5 = load(zero, start, start_at + r5 * start_row)
    for k in range(depth):
        row, here = load(zero, b, panel + k * count(zero)), at + k * a_step
        c0 = multiply_add(spread(zero, a[here]), row, c0)
        c1 = multiply_add(spread(zero, a[here + r1 * a_row]), row, c1)
        c2 = multiply_add(spread(zero, a[here + r2 * a_row]), row, c2)
        c3 = multiply_add(spread(zero, a[here + r3 * a_row]), row, c3)
        c4 = multiply_add(spread(zero, a[here + r4 * a_row]), row, c4)
        c5 = multiply_add(spread(zero, a[here + r5 * a_row]), row, c5)
    store(c0, c, c_at)
    store(c1, c, c_at + r1 * c_row)
    store(c2, c, c_at + r2 * c_row)
    store(c3, c, c_at + r3 * c_row)
    store(c4, c, c_at + r4 * c_row)
    store(c5, c, c_at + r5 * c_row)


@inner
def pack(zero: Any, b: Any, at: int, b_row: int, depth: int, width: int, take: int, out: Any, out_at: int) -> None:
    """Cut [depth, width] of b into panels of `take` columns, each stored as `depth` consecutive vectors."""
    for k in range(depth):  # one more than the depth, so that the panels fall into different sets of the cache
        pack_row(zero, b, at + k * b_row, width, take, out, out_at + k * count(zero), (depth + 1) * count(zero))


@inner
def pack_row(zero: Any, b: Any, at: int, width: int, take: int, out: Any, place: int, stride: int) -> None:
    """Copy a vector from each `take` columns of a row, to places that are `stride` apart."""
    for column in range(0, width, take):
        if column + count(zero) <= width:
            store(load(zero, b, at + column), out, place)
        else:
            store(zero, out, place)
            for j in range(width - column):
                out[place + j] = b[at + column + j]
        place += stride


@inner
def ask_for(x: Any, at: int, width: int) -> None:
    """Prefetch values that a later tile needs. A narrow product would otherwise wait for the memory."""
    for column in range(at, at + width, 16):
        prefetch_far(x, column)


@inner
def run_task(
    a: np.ndarray, transposed: bool, b: np.ndarray, bias: np.ndarray, out: np.ndarray, task: int, scratch: np.ndarray
) -> None:
    slices, m, n = out.shape
    across, down = -(-n // COLUMNS), -(-m // ROWS)
    part, top, left = task // (across * down), task // across % down * ROWS, task % across * COLUMNS
    rows, width = min(ROWS, m - top), min(COLUMNS, n - left)
    first, stop = len(b) * part // slices, len(b) * (part + 1) // slices
    data, c, packed = pointer(a), pointer(out), pointer(scratch)
    zero = filling(c, TILE_BYTES)
    lanes, corner = count(zero), (part * m + top) * n + left
    panels = -(-width // lanes)
    for k in range(first, stop, DEPTH):
        depth = min(DEPTH, stop - k)
        pack(zero, pointer(b), k * n + left, n, depth, width, lanes, packed, _B)
        if transposed:
            pack(exactly(c, 8), data, k * m + top, m, depth, rows, TILE_ROWS, packed, _A)
        for turn in range(-(-rows // _BAND) * panels):
            band, column = turn // panels * _BAND, turn % panels * lanes
            panel = _B + column * (depth + 1)
            for row in range(band, min(band + _BAND, rows), TILE_ROWS):
                for ahead in range(row, row + TILE_ROWS):
                    prefetch(out, corner + ahead * n + column + (k > first) * lanes)
                if column + lanes <= width:
                    to = c, corner + row * n + column, n
                else:  # the last columns do not fill a vector, so they are summed aside
                    to = packed, _EDGE + row * lanes, lanes
                start = (pointer(bias), left + column, 0) if k == first else to
                if transposed:
                    source = packed, _A + row // TILE_ROWS * 8 * (depth + 1), 1, 8
                else:
                    source = data, (top + row) * len(b) + k, len(b), 1
                    for ahead in range(turn % panels, TILE_ROWS, panels):
                        ask_for(a, (top + row + _BAND + ahead) * len(b) + k, depth)
                tile(zero, source, rows - 1 - row, depth, packed, panel, start, to)
    edge = width % lanes
    for row in range(rows):
        for j in range(edge):
            c[corner + row * n + width - edge + j] = packed[_EDGE + row * lanes + j]


@threaded
def product(
    a: np.ndarray, transposed: bool, b: np.ndarray, bias: np.ndarray, out: np.ndarray, scratch: np.ndarray
) -> None:
    """out[s] = bias + slice s of the sum in a @ b, or in a.T @ b if `transposed`. `scratch` has a row per thread."""
    slices, m, n = out.shape
    tasks, parts = slices * -(-m // ROWS) * -(-n // COLUMNS), len(scratch)
    for part in prange(parts):
        for task in range(tasks * part // parts, tasks * (part + 1) // parts):
            run_task(a, transposed, b, bias, out, np.int64(task), scratch[part])
