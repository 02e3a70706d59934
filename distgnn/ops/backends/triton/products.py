"""Matrix products over segments of rows, with a program for each of the pieces of `backends.torch.segments`.

They multiply in full float32, as torch does by default.
"""

import triton
import triton.language as tl

from distgnn.ops.backends.triton.indexing import row_of
from distgnn.ops.backends.triton.launch import kernel

PRODUCT_PIECE, OUTER_PIECE = 32, 512  # rows
SIDE = 32  # of a program's part of the result
_DEPTH = tl.constexpr(16)  # terms of the sum that it takes at a time


@triton.jit
def _piece(bounds: tl.tensor, first_pieces: tl.tensor, num_segments: tl.tensor, PIECE: tl.constexpr) -> tl.tuple:
    """This program's segment, its first row, and the row after its last."""
    piece = tl.program_id(0).to(tl.int64)
    segment = row_of(first_pieces, num_segments, piece, piece >= 0)
    start = (piece - segment) * PIECE
    return (
        segment,
        tl.maximum(start, tl.load(bounds + segment)),
        tl.minimum(start + PIECE, tl.load(bounds + segment + 1)),
    )


@kernel()
def segment_product(
    bounds: tl.tensor,
    first_pieces: tl.tensor,
    x: tl.tensor,
    weights: tl.tensor,
    out: tl.tensor,
    num_segments: tl.int64,
    IN: tl.constexpr,
    OUT: tl.constexpr,
    TRANSPOSED: tl.constexpr,
    PIECE: tl.constexpr,
    SIDE: tl.constexpr,
) -> None:
    segment, start, stop = _piece(bounds, first_pieces, num_segments, PIECE)
    rows, columns = start + tl.arange(0, PIECE)[:, None], tl.program_id(1) * SIDE + tl.arange(0, SIDE)[None, :]
    matrix, total = weights + segment * (IN * OUT), tl.zeros((PIECE, SIDE), tl.float32)
    done = tl.where(start < stop, 0, IN)
    while done < IN:
        across, down = done + tl.arange(0, _DEPTH)[None, :], done + tl.arange(0, _DEPTH)[:, None]
        left = tl.load(x + rows * IN + across, (rows < stop) & (across < IN), 0)
        cells = columns * IN + down if TRANSPOSED else down * OUT + columns
        total = tl.dot(left, tl.load(matrix + cells, (down < IN) & (columns < OUT), 0), total, input_precision="ieee")
        done += _DEPTH
    tl.store(out + rows * OUT + columns, total, (rows < stop) & (columns < OUT))


@kernel()
def outer_of_pieces(
    bounds: tl.tensor,
    first_pieces: tl.tensor,
    x: tl.tensor,
    y: tl.tensor,
    out: tl.tensor,
    num_segments: tl.int64,
    IN: tl.constexpr,
    OUT: tl.constexpr,
    PIECE: tl.constexpr,
    SIDE: tl.constexpr,
) -> None:
    """out[piece] = xᵀ y over the piece's rows."""
    _, start, stop = _piece(bounds, first_pieces, num_segments, PIECE)
    tiles = (OUT + SIDE - 1) // SIDE
    own = tl.program_id(1) // tiles * SIDE + tl.arange(0, SIDE)[:, None]
    columns = tl.program_id(1) % tiles * SIDE + tl.arange(0, SIDE)[None, :]
    total = tl.zeros((SIDE, SIDE), tl.float32)
    while start < stop:
        across, down = start + tl.arange(0, _DEPTH)[None, :], start + tl.arange(0, _DEPTH)[:, None]
        left = tl.load(x + across * IN + own, (across < stop) & (own < IN), 0)
        right = tl.load(y + down * OUT + columns, (down < stop) & (columns < OUT), 0)
        total = tl.dot(left, right, total, input_precision="ieee")
        start += _DEPTH
    cells = tl.program_id(0).to(tl.int64) * (IN * OUT) + own * OUT + columns
    tl.store(out + cells, total, (own < IN) & (columns < OUT))
