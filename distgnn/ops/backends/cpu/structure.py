"""Kernels on a CSR structure and a value per entry."""

import numpy as np

from distgnn.ops.kernel import serial
from distgnn.ops.simd import exactly, pointer, spread, store

_RUN = 16


@serial
def transpose(indptr: np.ndarray, columns: np.ndarray, num_columns: int) -> tuple[np.ndarray, ...]:
    """A counting sort: (indptr, rows, each entry's place in the original)."""
    cursor = np.zeros(num_columns + 2, np.int64)
    for column in columns:
        cursor[column + 2] += 1
    for column in range(num_columns):
        cursor[column + 2] += cursor[column + 1]
    rows, origin = np.empty(len(columns), np.int32), np.empty(len(columns), np.int32)
    for row in range(len(indptr) - 1):
        for entry in range(indptr[row], indptr[row + 1]):
            place = cursor[columns[entry] + 1]
            cursor[columns[entry] + 1] = place + 1
            rows[place], origin[place] = row, entry
    return cursor[:-1], rows, origin


@serial
def by_relation(indptr: np.ndarray, relation: np.ndarray, count: int) -> tuple[np.ndarray, ...]:
    """A counting sort of the entries and of their groups at once."""
    entries, groups = np.zeros(count + 2, np.int64), np.zeros(count + 2, np.int64)
    for row in range(len(indptr) - 1):
        before = -1
        for entry in range(indptr[row], indptr[row + 1]):
            entries[relation[entry] + 2] += 1
            groups[relation[entry] + 2] += relation[entry] != before
            before = relation[entry]
    for r in range(count):
        entries[r + 2] += entries[r + 1]
        groups[r + 2] += groups[r + 1]
    order, stops, rows = (
        np.empty(len(relation), np.int32),
        np.zeros(groups[-1] + 1, np.int64),
        np.empty(groups[-1], np.int64),
    )
    for row in range(len(indptr) - 1):
        before = -1
        for entry in range(indptr[row], indptr[row + 1]):
            r = relation[entry]
            place, group = entries[r + 1], groups[r + 1] + (r != before)
            entries[r + 1], groups[r + 1], before = place + 1, group, r
            order[place], stops[group], rows[group - 1] = entry, place + 1, row
    return order, stops, rows, groups[:-1]


@serial
def scale_by_ends(
    indptr: np.ndarray, columns: np.ndarray, w: np.ndarray, of_rows: np.ndarray, of_columns: np.ndarray
) -> np.ndarray:
    """Each entry's value times its column's factor and its row's."""
    out = repeat(indptr, of_rows)
    for entry in range(len(out)):
        out[entry] = of_columns[np.uint32(columns[entry])] * out[entry] * w[entry]
    return out


@serial
def repeat(indptr: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Each row's value, for each of its entries."""
    out = np.empty(indptr[-1] + _RUN, values.dtype)
    run = exactly(pointer(out), _RUN)
    for row in range(len(indptr) - 1):  # whole vectors, whose surplus the next rows overwrite
        for entry in range(indptr[row], indptr[row + 1], _RUN):
            store(spread(run, values[row]), pointer(out), entry)
    return out[: indptr[-1]]
