"""The gather-sum. A slot is one head of one row, and a program sums a tile of slots × columns.

Hubs are split in a fixed way, so no sum needs an atomic and the host need not know the degrees. The entries are cut
into chunks of `CHUNK`. `sum_chunks` sums each chunk that lies within one row, and `sum_rows` adds those sums to the
row's other entries, of which there are fewer than 2 · CHUNK.
"""

import triton
import triton.language as tl

from distgnn.ops.backends.triton.indexing import own_columns, own_places, row_of
from distgnn.ops.backends.triton.launch import kernel

CHUNK = 64
DEPTH = 4  # entries of a slot whose loads are in flight together


@triton.jit
def _sum_entries(
    operands: tl.tuple,
    start: tl.tensor,
    count: tl.tensor,
    gap_at: tl.tensor,
    gap: tl.tensor,
    head: tl.tensor,
    column: tl.tensor,
    HEADS: tl.constexpr,
    WIDTH: tl.constexpr,
    STRIDE: tl.constexpr,
    DEPTH: tl.constexpr,
) -> tl.tensor:
    """[slots, DEPTH, columns]: sums of `count` entries from `start`, leaving out `gap` of them at `gap_at`."""
    columns, origin, index, x, w, winners = operands
    total = tl.zeros([start.shape[0], DEPTH, column.shape[2]], tl.float32)
    done, most = 0, tl.max(count)
    while done < most:
        turn = done + tl.arange(0, DEPTH)[None, :, None]
        live, entry = turn < count, start + turn
        entry += tl.where(entry >= gap_at, gap, 0)
        source = tl.load(columns + entry, live, 0).to(tl.int64)
        if index is not None:
            source = tl.load(index + source, live, 0)
        if origin is not None:
            entry = tl.load(origin + entry, live, 0).to(tl.int64)
        at, inside = source * STRIDE + head * WIDTH + column, live & (column < WIDTH)
        values = tl.load(x + at, inside, 0).to(tl.float32)
        if winners is not None:
            values = tl.where(tl.load(winners + at, inside, -1) == entry, values, 0)
        if w is not None:
            values *= tl.load(w + entry * HEADS + head, live, 0)
        total += values
        done += DEPTH
    return total


@kernel("x", "winners", "partial")
def sum_chunks(
    indptr: tl.tensor,
    columns: tl.tensor,
    origin: tl.tensor,
    index: tl.tensor,
    x: tl.tensor,
    w: tl.tensor,
    winners: tl.tensor,
    partial: tl.tensor,
    num_rows: tl.int64,
    num_chunks: tl.int64,
    HEADS: tl.constexpr,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    CHUNK: tl.constexpr,
    DEPTH: tl.constexpr,
    PAIRED: tl.constexpr,
) -> None:
    """With `PAIRED`, x is [nodes, 2, F] and its second halves are summed."""
    slot, column = own_places(ROWS)[:, None, None], own_columns(COLUMNS)[None, None, :]
    start, live = slot // HEADS * CHUNK, slot // HEADS < num_chunks
    live &= tl.load(indptr + row_of(indptr, num_rows, start, live) + 1, live, 0) >= start + CHUNK
    operands = columns, origin, index, x + PAIRED * WIDTH, w, winners
    STRIDE: tl.constexpr = (HEADS + PAIRED) * WIDTH
    count = tl.where(live, CHUNK, 0)
    total = _sum_entries(operands, start, count, start, start * 0, slot % HEADS, column, HEADS, WIDTH, STRIDE, DEPTH)
    tl.store(partial + slot * WIDTH + column, tl.sum(total, 1, keep_dims=True), live & (column < WIDTH))


@kernel("x", "winners", "partial", "out")
def sum_rows(
    indptr: tl.tensor,
    columns: tl.tensor,
    origin: tl.tensor,
    index: tl.tensor,
    x: tl.tensor,
    w: tl.tensor,
    winners: tl.tensor,
    partial: tl.tensor,
    out: tl.tensor,
    num_rows: tl.int64,
    num_nodes: tl.int64,
    HEADS: tl.constexpr,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    CHUNK: tl.constexpr,
    DEPTH: tl.constexpr,
    PAIRED: tl.constexpr,
    WITH_OWN: tl.constexpr,
) -> None:
    """out[i, h] = Σ w[e, h] · x[index[column(e)], h], of the values whose entry in `winners` is e.

    `WITH_OWN` makes out [rows, 2, F], with x[index[i]] beside the sum. `PAIRED` is the gradient of that: x is
    [num_nodes, 2, F], and x[i, 0] is added to the sum of the x[column(e), 1].
    """
    slot, column = own_places(ROWS)[:, None, None], own_columns(COLUMNS)[None, None, :]
    row, head = slot // HEADS, slot % HEADS
    live = row < num_rows
    start, stop = tl.load(indptr + row, live, 0), tl.load(indptr + row + 1, live, 0)
    first = (start + (CHUNK - 1)) // CHUNK
    chunks = tl.maximum(stop // CHUNK - first, 0)
    count, gap = (stop - start - chunks * CHUNK).to(tl.int32), chunks * CHUNK
    operands = columns, origin, index, x + PAIRED * WIDTH, w, winners
    STRIDE: tl.constexpr = (HEADS + PAIRED) * WIDTH
    total = _sum_entries(operands, start, count, first * CHUNK, gap, head, column, HEADS, WIDTH, STRIDE, DEPTH)

    done, most = 0, tl.max(chunks)
    while done < most:
        turn = done + tl.arange(0, DEPTH)[None, :, None]
        at = ((first + turn) * HEADS + head) * WIDTH + column
        total += tl.load(partial + at, (turn < chunks) & (column < WIDTH), 0)
        done += DEPTH

    result, inside = tl.sum(total, 1, keep_dims=True), live & (column < WIDTH)
    if PAIRED:
        result += tl.load(x + row * STRIDE + column, inside & (row < num_nodes), 0)
    if WITH_OWN:
        own = row if index is None else tl.load(index + row, live, 0)
        tl.store(out + row * (2 * WIDTH) + column, tl.load(x + own * WIDTH + column, inside, 0).to(tl.float32), inside)
        slot = 2 * row + 1
    tl.store(out + slot * WIDTH + column, result, inside)
