"""The dense product for a left matrix that is mostly zeros, as a gradient is behind ReLU and dropout.

It takes the same sums in the same order, less the terms that are zero.
"""

from typing import Any

import numpy as np

from distgnn.ops.backends.cpu.gemm import ROWS, pack
from distgnn.ops.kernel import inner, prange, threaded
from distgnn.ops.simd import REGISTER_BYTES, count, filling, load, lowest_bit, multiply_add, pointer, spread, store

PANEL_BYTES = 8 * REGISTER_BYTES  # eight registers of sums
_DEPTH, _COLUMNS = 64, 256  # a bit of a mask per term; the most columns in a task
_SUMS = (_DEPTH + 1) * _COLUMNS  # where they start in a thread's scratch space
SCRATCH = _SUMS + ROWS * _COLUMNS


@threaded
def product(
    a: np.ndarray, transposed: bool, b: np.ndarray, bias: np.ndarray, out: np.ndarray, scratch: np.ndarray
) -> None:
    """As `gemm.product`."""
    for part in prange(len(scratch)):
        _part(np.int64(part), len(scratch), (a, transposed, b, bias, out), scratch[part])


@inner
def _part(part: int, parts: int, operands: Any, scratch: np.ndarray) -> None:
    a, transposed, b, bias, out = operands
    (slices, m, n), depth, own = out.shape, len(b), pointer(scratch)
    zero, masks = filling(own, PANEL_BYTES), np.empty(ROWS, np.int64)
    lanes = count(zero)
    across, down = -(-n // _COLUMNS), -(-m // ROWS)
    a_row, a_step = (1, m) if transposed else (depth, 1)
    for task in range(slices * across * down * part // parts, slices * across * down * (part + 1) // parts):
        piece, top, left = task // (across * down), task // across % down * ROWS, task % across * _COLUMNS
        rows, width, stop = min(ROWS, m - top), min(_COLUMNS, n - left), depth * (piece + 1) // slices
        for column in range(0, width, lanes):
            for row in range(rows):
                store(load(zero, pointer(bias), left + column), own, _SUMS + column * rows + row * lanes)
        for k in range(depth * piece // slices, stop, _DEPTH):
            terms, corner = min(_DEPTH, stop - k), top * a_row + k * a_step
            pack(zero, pointer(b), k * n + left, n, terms, width, lanes, own, 0)
            _mark(pointer(a), corner, a_row, a_step, rows, terms, pointer(masks))
            for column in range(0, width, lanes):
                for row in range(rows):
                    at, mask = _SUMS + column * rows + row * lanes, masks[row]
                    total = load(zero, own, at)
                    while mask:
                        term, mask = lowest_bit(mask), mask & (mask - 1)
                        factor = spread(zero, pointer(a)[corner + row * a_row + term * a_step])
                        total = multiply_add(factor, load(zero, own, column * (terms + 1) + term * lanes), total)
                    store(total, own, at)
        for column in range(0, width, lanes):
            for row in range(rows):
                at, to = _SUMS + column * rows + row * lanes, (piece * m + top + row) * n + left + column
                for j in range(min(lanes, width - column)):
                    pointer(out)[to + j] = own[at + j]


@inner
def _mark(a: Any, corner: int, a_row: int, a_step: int, rows: int, terms: int, masks: Any) -> None:
    """A bit for each value that is not zero. Either loop runs along the memory, so that it vectorises."""
    for row in range(rows):
        mask = np.int64(0)
        for term in range(terms if a_step == 1 else 0):
            mask |= np.int64(a[corner + row * a_row + term] != 0) << term
        masks[row] = mask
    for term in range(0 if a_step == 1 else terms):
        for row in range(rows):
            masks[row] |= np.int64(a[corner + term * a_step + row] != 0) << term
