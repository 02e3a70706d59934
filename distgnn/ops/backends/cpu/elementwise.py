"""Kernels that pass once over a matrix: keyed dropout, NGCF's interaction, and a softmax's exponentials."""

import numpy as np

from distgnn.ops.backends.constants import COLUMN_FIRST, COLUMN_SECOND, COLUMN_STEP
from distgnn.ops.kernel import inner, prange, threaded
from distgnn.ops.keyed import fold
from distgnn.ops.simd import pointer, read, write

_LEAST = np.float32(-60)  # below this an exponential counts as 0, so that no product meets a slow subnormal number


@threaded
def scale_rows(
    values: np.ndarray,
    signs: np.ndarray,
    index: np.ndarray,
    rows: np.ndarray,
    key: int,
    threshold: np.int32,
    first_column: int,
    gains: np.ndarray,
    out: np.ndarray,
) -> None:
    for i in prange(len(out)):
        source = index[i] if len(index) else np.int64(i)
        _scale_row(values[source], signs[source], fold(key, rows[i]), threshold, first_column, gains, out[i])


@inner
def _scale_row(
    values: np.ndarray,
    signs: np.ndarray,
    row_key: int,
    threshold: np.int32,
    first_column: int,
    gains: np.ndarray,
    out: np.ndarray,
) -> None:
    counter, salt = np.uint32(row_key + first_column * COLUMN_STEP), np.uint32(row_key >> 32)
    positive, negative, dropped = gains[0], gains[1], gains[2]
    given, sign, result = pointer(values), pointer(signs), pointer(out)
    for column in range(len(out)):
        gain = positive if read(sign, column) > 0 else negative
        write(read(given, column) * (gain if _draw(counter, salt) >= threshold else dropped), result, column)
        counter = np.uint32(counter + np.uint32(COLUMN_STEP))


@inner
def _draw(counter: np.uint32, salt: np.uint32) -> np.int32:
    """numba widens every result to 64 bits; each cast lets LLVM narrow it again."""
    x = np.uint32(np.uint32(counter ^ np.uint32(counter >> 16)) * np.uint32(COLUMN_FIRST))
    x = np.uint32(x ^ salt)
    return np.int32(np.uint32(x ^ np.uint32(x >> 13)) * np.uint32(COLUMN_SECOND))


@threaded
def interact(both: np.ndarray, grad: np.ndarray, out: np.ndarray) -> None:
    """`Backend.interact`: (a, b) → (a + b, a ⊙ b), or with a `grad` the gradient of that."""
    for i in prange(len(both)):
        for f in range(both.shape[2]):
            own, summed = both[i, 0, f], both[i, 1, f]
            if len(grad):
                of_sum, of_product = grad[i, 0, f], grad[i, 1, f]
                out[i, 0, f], out[i, 1, f] = of_sum + of_product * summed, of_sum + of_product * own
            else:
                out[i, 0, f], out[i, 1, f] = own + summed, own * summed


@threaded
def exponentiate(logits: np.ndarray, top: np.ndarray, total: np.ndarray) -> None:
    """Each row becomes exp(row - its top), and `total` its sum."""
    for i in prange(len(logits)):
        top[i], total[i] = _exponentiate_row(logits[i])


@inner
def _exponentiate_row(logits: np.ndarray) -> tuple[np.float32, np.float32]:
    row, order = pointer(logits), np.int32(-(2**31))
    for j in range(len(logits)):  # as integers, whose maximum vectorises
        order = max(order, _ordered(np.float32(row[j]).view(np.int32)))
    top, total = np.int32(_ordered(order)).view(np.float32), np.float32(0)
    for j in range(len(logits)):
        x = row[j] - top
        row[j] = share = np.float32(0) if x < _LEAST else _exp(x)
        total += share
    return top, total


@inner
def _ordered(bits: np.int32) -> np.int32:
    """Between a float's bits and an integer that sorts as the float does, in either direction."""
    return np.int32(bits ^ ((bits >> 31) & 0x7FFFFFFF))


@inner
def _exp(x: np.float32) -> np.float32:
    """e^x = 2^n · e^r for x in -87 … 0, with e^r by its Taylor series. Unlike libm's, it vectorises."""
    n = np.rint(x * np.float32(np.log2(np.e)))
    r, series = x - n * np.float32(np.log(2)), np.float32(1 / 720)
    for coefficient in (1 / 120, 1 / 24, 1 / 6, 1 / 2, 1.0, 1.0):
        series = series * r + np.float32(coefficient)
    return series * np.int32((np.int32(n) + 127) << 23).view(np.float32)
