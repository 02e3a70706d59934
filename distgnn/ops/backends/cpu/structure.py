"""Kernels that make one CSR structure from another."""

import numpy as np

from distgnn.ops.kernel import serial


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
def with_own_rows(
    indptr: np.ndarray,
    columns: np.ndarray,
    w: np.ndarray,
    out_indptr: np.ndarray,
    out_columns: np.ndarray,
    out_w: np.ndarray,
) -> None:
    """Twice the rows: row 2i is column i alone with weight 1, and row 2i + 1 is row i."""
    out_indptr[-1] = len(out_columns)
    for row in range(len(indptr) - 1):
        own = indptr[row] + row
        out_indptr[2 * row], out_indptr[2 * row + 1] = own, own + 1
        out_columns[own], out_w[own] = row, 1
        for entry in range(indptr[row], indptr[row + 1]):
            out_columns[entry + row + 1], out_w[entry + row + 1] = columns[entry], w[entry]
