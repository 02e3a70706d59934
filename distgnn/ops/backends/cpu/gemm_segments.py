"""The products of `gemm` over many segments of rows in one call. `backends.torch.segments` describes the pieces."""

from typing import Any

import numpy as np

from distgnn.ops.backends.cpu.gemm import COLUMNS, ROWS, run_task
from distgnn.ops.kernel import inner, prange, threaded

PIECE = 8 * ROWS
PRODUCT, TRANSPOSED, OUTER = 0, 1, 2


@threaded
def multiply(
    kind: int, bounds: np.ndarray, x: np.ndarray, rows: np.ndarray, matrices: np.ndarray, spare: np.ndarray,
    zeros: np.ndarray, scratch: np.ndarray,
) -> None:  # fmt: skip
    """Per segment r, rows = x @ matrices[r], or x @ matrices[r].T; or under OUTER, matrices[r] = x.T @ rows.

    `spare` has matrices of a product's shape: one for each thread, or under OUTER one for each stretch of rows.
    """
    for part in prange(len(scratch)):
        _own_pieces(kind, np.int64(part), bounds, x, rows, matrices, spare, zeros, scratch)
    if kind == OUTER:
        _add_later_pieces(bounds, matrices, spare)


@inner
def _own_pieces(
    kind: int, part: int, bounds: Any, x: Any, rows: Any, matrices: Any, spare: Any, zeros: Any, scratch: Any
) -> None:
    """The threads take turns. An outer product's first piece goes to its result, and the later ones to `spare`."""
    for r in range(len(bounds) - 1):
        for stretch in range(bounds[r] // PIECE, bounds[r + 1] // PIECE + 1):
            if (r + stretch) % len(scratch) != part:
                continue
            start, stop = max(bounds[r], stretch * PIECE), min(bounds[r + 1], (stretch + 1) * PIECE)
            if start == stop:
                if kind == OUTER and start == bounds[r]:
                    matrices[r] = 0
                continue
            if kind == OUTER:
                b, out = rows[start:stop], matrices[r : r + 1] if start == bounds[r] else spare[stretch : stretch + 1]
            else:
                b, out = matrices[r], rows[start:stop].reshape(1, stop - start, rows.shape[1])
            if kind == TRANSPOSED:
                b = _transposed(b, spare[part])
            for task in range(-(-out.shape[1] // ROWS) * -(-out.shape[2] // COLUMNS)):
                run_task(x[start:stop], kind == OUTER, b, zeros, out, task, scratch[part])


@inner
def _transposed(matrix: Any, out: Any) -> Any:
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            out[i, j] = matrix[j, i]
    return out


@inner
def _add_later_pieces(bounds: Any, matrices: Any, spare: Any) -> None:
    for r in range(len(bounds) - 1):
        for stretch in range(bounds[r] // PIECE + 1, -(-bounds[r + 1] // PIECE)):
            for i in range(matrices.shape[1]):
                for j in range(matrices.shape[2]):
                    matrices[r, i, j] += spare[stretch, i, j]
