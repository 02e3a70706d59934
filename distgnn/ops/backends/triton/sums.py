"""The gather-sum. A slot is one head of one row, and a program sums a tile of slots × columns.

`sum_chunks` sums the chunks of `hubs`, and `sum_rows` then adds those sums to that of each row's other entries.
"""

import triton
import triton.language as tl

from distgnn.ops.backends.triton.hubs import chunk_job, entry_of, row_job
from distgnn.ops.backends.triton.indexing import own_columns, own_places
from distgnn.ops.backends.triton.launch import kernel


@triton.jit
def _sum_entries(
    operands: tl.tuple,
    job: tl.tuple,
    head: tl.tensor,
    column: tl.tensor,
    HEADS: tl.constexpr,
    WIDTH: tl.constexpr,
    STRIDE: tl.constexpr,
    DEPTH: tl.constexpr,
) -> tl.tensor:
    """[slots, DEPTH, columns]: parts of the sums of the jobs' entries."""
    columns, origin, index, x, w, winners = operands
    start, count, first, chunks = job
    total = tl.zeros([start.shape[0], DEPTH, column.shape[2]], tl.float32)
    done, most = 0, tl.max(count)
    while done < most:
        turn = done + tl.arange(0, DEPTH)[None, :, None]
        live, entry = turn < count, entry_of(start, turn, first, chunks)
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
    DEPTH: tl.constexpr,
    PAIRED: tl.constexpr,
) -> None:
    """With `PAIRED`, x is [nodes, 2, F] and its second halves are summed."""
    slot, column = own_places(ROWS)[:, None, None], own_columns(COLUMNS)[None, None, :]
    _, start, count = chunk_job(indptr, num_rows, slot // HEADS, slot // HEADS < num_chunks)
    operands = columns, origin, index, x + PAIRED * WIDTH, w, winners
    STRIDE: tl.constexpr = (HEADS + PAIRED) * WIDTH
    job = start, count, start * 0, start * 0
    total = _sum_entries(operands, job, slot % HEADS, column, HEADS, WIDTH, STRIDE, DEPTH)
    tl.store(partial + slot * WIDTH + column, tl.sum(total, 1, keep_dims=True), (count > 0) & (column < WIDTH))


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
    start, count, first, chunks = row_job(indptr, row, live)
    operands = columns, origin, index, x + PAIRED * WIDTH, w, winners
    STRIDE: tl.constexpr = (HEADS + PAIRED) * WIDTH
    total = _sum_entries(operands, (start, count, first, chunks), head, column, HEADS, WIDTH, STRIDE, DEPTH)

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
