"""A node's own row beside the weighted sum of its neighbors' rows, which is the input of GraphSAGE and NGCF layers.

Source s is row s of x or, where `index` is not empty, row index[s]. Rows of uint16 are read as float16.
"""

from typing import Any

import numpy as np

from distgnn.ops.backends.cpu.sparse import AHEAD, rows_of
from distgnn.ops.kernel import inner, prange, threaded
from distgnn.ops.simd import count, exactly, filling, load, multiply_add, pointer, prefetch, prefetch_far, spread, store


@threaded
def own_and_sum(
    indptr: np.ndarray,
    columns: np.ndarray,
    index: np.ndarray,
    x: np.ndarray,
    w: np.ndarray,
    out: np.ndarray,
    parts: int,
) -> None:
    """out[i] is source i, and then Σ w[e] · source columns[e] over row i's entries."""
    for part in prange(parts):
        _sum_part(rows_of(indptr, part, parts), (indptr, columns, index, x, w, out))


@inner
def _sum_part(rows: tuple[int, int], operands: Any) -> None:
    width, out = operands[3].shape[1], pointer(operands[5])
    wide, narrow = filling(out, 256), filling(out, 32)
    if width >= count(wide):
        _sum_spans(wide, rows, operands)
    elif width >= count(narrow):
        _sum_spans(narrow, rows, operands)
    elif width:
        _sum_spans(exactly(out, 1), rows, operands)


@inner
def _sum_spans(zero: Any, rows: tuple[int, int], operands: Any) -> None:
    indptr, columns, index, x, w, out = operands
    width, lanes, last, indexed = x.shape[1], count(zero), len(columns) - 1, len(index) > 0
    source, row_of, values, weights = pointer(columns), pointer(index), pointer(x), pointer(w)
    for row in range(rows[0], rows[1]):
        own, later = row, min(row + 2, rows[1] - 1)
        if indexed:
            own, later = row_of[own], row_of[later]
        for f in range(0, width, lanes):
            at, total = min(f, width - lanes), zero
            for line in range(0, lanes + lanes // 16, 16):
                prefetch_far(x, later * width + at + line)
            for entry in range(indptr[row], indptr[row + 1]):
                now, ahead = np.int64(source[entry]), np.int64(source[min(entry + AHEAD, last)])
                if indexed:
                    now, ahead = row_of[now], row_of[ahead]
                for line in range(0, lanes + lanes // 16, 16):
                    prefetch_far(x, ahead * width + at + line)
                total = multiply_add(spread(zero, weights[entry]), load(zero, values, now * width + at), total)
            store(load(zero, values, own * width + at), pointer(out), 2 * row * width + at)
            store(total, pointer(out), (2 * row + 1) * width + at)


@threaded
def gradient(
    indptr: np.ndarray,
    rows: np.ndarray,
    origin: np.ndarray,
    grad: np.ndarray,
    w: np.ndarray,
    out: np.ndarray,
    parts: int,
) -> None:
    """The sources' gradient, over the transposed pattern. A source's own term comes at its row's place in the sum."""
    for part in prange(parts):
        _gradient_part(rows_of(indptr, part, parts), (indptr, rows, origin, grad, w, out))


@inner
def _gradient_part(sources: tuple[int, int], operands: Any) -> None:
    width, out = operands[5].shape[1], pointer(operands[5])
    wide, narrow = filling(out, 256), filling(out, 32)
    if width >= count(wide):
        _gradient_spans(wide, sources, operands)
    elif width >= count(narrow):
        _gradient_spans(narrow, sources, operands)
    elif width:
        _gradient_spans(exactly(out, 1), sources, operands)


@inner
def _gradient_spans(zero: Any, sources: tuple[int, int], operands: Any) -> None:
    indptr, rows, origin, grad, w, out = operands
    width, lanes, last = out.shape[1], count(zero), len(rows) - 1
    row_of, place, values, weights, one = pointer(rows), pointer(origin), pointer(grad), pointer(w), spread(zero, 1)
    for source in range(sources[0], sources[1]):
        for f in range(0, width, lanes):
            at, total, pending = min(f, width - lanes), zero, source < len(grad)
            for entry in range(indptr[source], indptr[source + 1]):
                row, ahead = np.int64(row_of[entry]), min(entry + AHEAD, last)
                prefetch(w, place[ahead])
                for line in range(0, lanes + lanes // 16, 16):
                    prefetch_far(grad, (2 * row_of[ahead] + 1) * width + at + line)
                if pending and row >= source:
                    total, pending = multiply_add(one, load(zero, values, 2 * source * width + at), total), False
                factor = spread(zero, weights[place[entry]])
                total = multiply_add(factor, load(zero, values, (2 * row + 1) * width + at), total)
            if pending:
                total = multiply_add(one, load(zero, values, 2 * source * width + at), total)
            store(total, pointer(out), source * width + at)
