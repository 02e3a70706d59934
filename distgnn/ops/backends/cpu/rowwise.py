"""Kernels on chosen rows of a table: gathering, summing and the row optimisers."""

import numpy as np

from distgnn.ops.backends.constants import ADAGRAD_EPSILON, ADAM_EPSILON, BETAS
from distgnn.ops.kernel import inner, prange, serial, threaded
from distgnn.ops.simd import count, exactly, fence, load, pointer, prefetch_far, store, stream

_AHEAD = 12  # rows between a row's prefetch and its copy
STREAMED_BYTES = 2**25  # a result this large leaves the cache anyway, so it is written past the cache


@threaded
def take(values: np.ndarray, index: np.ndarray, out: np.ndarray) -> None:
    later = index[32:]
    for i in prange(len(index)):
        if i < len(later):
            prefetch_far(values, later[i])
        out[i] = values[np.uint64(index[i])]


@threaded
def take_rows(table: np.ndarray, index: np.ndarray, out: np.ndarray, parts: int) -> None:
    """out = table[index], for rows of at least eight int32."""
    for part in prange(parts):
        _copy_rows(table, index, out, len(index) * np.int64(part) // parts, len(index) * (np.int64(part) + 1) // parts)


@inner
def _copy_rows(table: np.ndarray, index: np.ndarray, out: np.ndarray, start: int, stop: int) -> None:
    source, result, rows, width = pointer(table), pointer(out), pointer(index), table.shape[1]
    vector, short = exactly(source, 8), exactly(source, 4)
    streamed = out.nbytes >= STREAMED_BYTES and width % 4 == 0 and out.ctypes.data % 16 == 0
    for i in range(start, stop):
        ahead = rows[min(i + _AHEAD, stop - 1)] * width
        for line in range(0, min(width + 15, 256), 16):
            prefetch_far(table, ahead + line)
        first = rows[i] * width  # read once: the compiler cannot know that no store changes it
        if streamed:
            for column in range(0, width, count(short)):
                stream(load(short, source, first + column), result, i * width + column)
            continue
        for column in range(0, width, count(vector)):
            at = min(column, width - count(vector))  # the last vector may overlap the one before it
            store(load(vector, source, first + at), result, i * width + at)
    fence()


@serial
def add_rows(sums: np.ndarray, index: np.ndarray, x: np.ndarray) -> None:
    for i in range(len(index)):
        row = index[i]
        for column in range(x.shape[1]):
            sums[row, column] += x[i, column]


@inner
def _later(rows: np.ndarray, width: int) -> np.ndarray:
    """The row to prefetch beside each. Narrow rows take less time, so it is further ahead."""
    return rows[max(256 // max(width, 16), 4) :]


@threaded
def adam(
    weight: np.ndarray, mean: np.ndarray, square: np.ndarray, rows: np.ndarray, grad: np.ndarray, rate: float
) -> None:
    width, later = grad.shape[1], _later(rows, grad.shape[1])
    for i in prange(len(rows)):
        row, ahead = rows[i], later[i] * width if i < len(later) else 0
        for line in range(ahead, ahead + width, 16):
            prefetch_far(weight, line)
            prefetch_far(mean, line)
            prefetch_far(square, line)
        for column in range(width):
            g = grad[i, column]
            m = mean[row, column] + np.float32(1 - BETAS[0]) * (g - mean[row, column])
            v = square[row, column] + np.float32(1 - BETAS[1]) * (g * g - square[row, column])
            mean[row, column] = m
            square[row, column] = v
            weight[row, column] -= rate * m / (np.sqrt(v) + np.float32(ADAM_EPSILON))


@threaded
def adagrad(weight: np.ndarray, square: np.ndarray, rows: np.ndarray, grad: np.ndarray, rate: float) -> None:
    width, later = grad.shape[1], _later(rows, grad.shape[1])
    for i in prange(len(rows)):
        row, ahead = rows[i], later[i] * width if i < len(later) else 0
        for line in range(ahead, ahead + width, 16):
            prefetch_far(weight, line)
            prefetch_far(square, line)
        for column in range(grad.shape[1]):
            g = grad[i, column]
            v = square[row, column] + g * g
            square[row, column] = v
            weight[row, column] -= rate * g / (np.sqrt(v) + np.float32(ADAGRAD_EPSILON))
