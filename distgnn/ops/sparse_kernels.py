"""The three loops over a Pattern. Each output is computed by one thread in a fixed order.

Node values are [nodes, H, F] and edge values [entries, H]. An empty array stands for an operand that is absent.
"""

import numpy as np

from distgnn.ops.kernel import prange, prefetch, serial, threaded

_AHEAD = 8  # entries between a row's prefetch and its use


@serial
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
    heads, width = x.shape[1:]
    for part in prange(parts):
        for row in range(_first_row(indptr, part, parts), _first_row(indptr, part + 1, parts)):
            for head in range(heads):
                for f in range(width):
                    out[row, head, f] = 0
            for entry in range(indptr[row], indptr[row + 1]):
                ahead = columns[min(entry + _AHEAD, len(columns) - 1)] * heads * width
                for f in range(0, heads * width, 16):
                    prefetch(x, ahead + f)
                column = columns[entry]
                edge = origin[entry] if len(origin) else entry
                for head in range(heads):
                    scale = w[edge, head] if len(w) else np.float32(1)
                    for f in range(width):
                        out[row, head, f] += scale * x[column, head, f]


@threaded
def pair_rows(
    indptr: np.ndarray, columns: np.ndarray, a: np.ndarray, b: np.ndarray, add: bool, out: np.ndarray, parts: int
) -> None:
    heads, width = a.shape[1:]
    for part in prange(parts):
        for row in range(_first_row(indptr, part, parts), _first_row(indptr, part + 1, parts)):
            for entry in range(indptr[row], indptr[row + 1]):
                column = columns[entry]
                for head in range(heads):
                    if add:
                        out[entry, head] = a[column, head, 0] + b[row, head, 0]
                    else:
                        total = out.dtype.type(0)
                        for f in range(width):
                            total += a[column, head, f] * b[row, head, f]
                        out[entry, head] = total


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
    heads, width = x.shape[1:]
    for part in prange(parts):
        for row in range(_first_row(indptr, part, parts), _first_row(indptr, part + 1, parts)):
            for head in range(heads):
                for f in range(width):
                    best[row, head, f], where[row, head, f] = -np.inf, min(indptr[row], len(columns) - 1)
            for entry in range(indptr[row], indptr[row + 1]):
                column = columns[entry]
                for head in range(heads):
                    scale = np.float32(sign) * (w[entry, head] if len(w) and not add else np.float32(1))
                    shift = np.float32(sign) * (w[entry, head] if len(w) and add else np.float32(0))
                    for f in range(width):
                        value = scale * x[column, head, f] + shift
                        if value > best[row, head, f] or value != value:
                            best[row, head, f], where[row, head, f] = value, entry
