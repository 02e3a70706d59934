"""Pairwise products, maxima and the softmax over a pattern's entries. A slot is one head of one row."""

import triton
import triton.language as tl

from distgnn.ops.backends.triton.hubs import chunk_job, entry_of, row_job
from distgnn.ops.backends.triton.indexing import own_columns, own_places
from distgnn.ops.backends.triton.launch import kernel


@kernel("a", "b", "winners")
def pairwise(
    indptr: tl.tensor,
    columns: tl.tensor,
    a: tl.tensor,
    b: tl.tensor,
    winners: tl.tensor,
    out: tl.tensor,
    num_rows: tl.int64,
    num_chunks: tl.int64,
    HEADS: tl.constexpr,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
    ADD: tl.constexpr,
) -> None:
    """out[e, h] = Σ_f a[column(e), h, f] · b[row(e), h, f], or +, of the values whose entry in `winners` is e.

    The rows' jobs are followed by the chunks'. One launch does both, since neither needs the other's result.
    """
    slot = own_places(ROWS)[:, None, None]
    job, head = slot // HEADS, slot % HEADS
    is_row, is_chunk = job < num_rows, (job >= num_rows) & (job < num_rows + num_chunks)
    start, count, first, chunks = row_job(indptr, job, is_row)
    chunk_row, chunk_start, chunk_count = chunk_job(indptr, num_rows, job - num_rows, is_chunk)
    start, count = tl.where(is_row, start, chunk_start), tl.where(is_row, count, chunk_count)
    of_row = (tl.where(is_row, job, chunk_row) * HEADS + head) * WIDTH
    across = tl.arange(0, COLUMNS)[None, None, :]
    if COLUMNS >= WIDTH:  # the row's values stay in registers for all its entries
        held = tl.load(b + of_row + across, (count > 0) & (across < WIDTH), 0)
    done, most = 0, tl.max(count)
    while done < most:
        turn = done + tl.arange(0, DEPTH)[None, :, None]
        live, entry = turn < count, entry_of(start, turn, first, chunks)
        of_column = (tl.load(columns + entry, live, 0).to(tl.int64) * HEADS + head) * WIDTH
        total = tl.zeros([ROWS, DEPTH, COLUMNS], tl.float32)
        for left in range(0, WIDTH, COLUMNS):
            column = left + across
            needed, inside = (done < count) & (column < WIDTH), live & (column < WIDTH)
            if winners is not None:
                inside &= tl.load(winners + of_row + column, needed, -1) == entry
            own = held if COLUMNS >= WIDTH else tl.load(b + of_row + column, needed, 0)
            values = tl.where(inside, own.to(tl.float32), 0)
            if a is not None:
                other = tl.load(a + of_column + column, inside, 0).to(tl.float32)
                values = values + other if ADD else values * other
            total += values
        tl.store(out + entry * HEADS + head, tl.sum(total, 2, keep_dims=True), live)
        done += DEPTH


@triton.jit
def _own_rows(indptr: tl.tensor, num_rows: tl.tensor, HEADS: tl.constexpr, ROWS: tl.constexpr) -> tl.tuple:
    """Each [ROWS, 1]: the slots, whether they exist, their first entries and how many they have."""
    slot = own_places(ROWS)[:, None]
    live = slot // HEADS < num_rows
    start = tl.load(indptr + slot // HEADS, live, 0)
    return slot, live, start, tl.load(indptr + slot // HEADS + 1, live, 0) - start


@kernel("x", "out", "winners")
def largest(
    indptr: tl.tensor,
    columns: tl.tensor,
    x: tl.tensor,
    w: tl.tensor,
    out: tl.tensor,
    winners: tl.tensor,
    num_rows: tl.int64,
    sign: tl.float32,
    HEADS: tl.constexpr,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    ADD: tl.constexpr,
) -> None:
    slot, exists, start, count = _own_rows(indptr, num_rows, HEADS, ROWS)
    head, column = slot % HEADS, own_columns(COLUMNS)[None, :]
    best = tl.full([ROWS, COLUMNS], float("-inf"), tl.float32)
    winner = tl.zeros([ROWS, COLUMNS], tl.int32)
    turn, most = 0, tl.max(count)
    while turn < most:
        live = turn < count
        source = tl.load(columns + start + turn, live, 0).to(tl.int64)
        values = tl.load(x + (source * HEADS + head) * WIDTH + column, live & (column < WIDTH), 0)
        if w is not None:
            weight = tl.load(w + (start + turn) * HEADS + head, live, 0)
            values = values + weight if ADD else values * weight
        values *= sign
        wins = live & ((values > best) | ((values != values) & (best == best)))
        best, winner = tl.where(wins, values, best), tl.where(wins, turn, winner)
        turn += 1
    inside = exists & (column < WIDTH)
    tl.store(out + slot * WIDTH + column, tl.where(count > 0, best * sign, 0), inside)
    tl.store(winners + slot * WIDTH + column, (start + winner).to(tl.int32), inside)


@kernel()
def softmax(
    indptr: tl.tensor,
    x: tl.tensor,
    grad: tl.tensor,
    out: tl.tensor,
    num_rows: tl.int64,
    HEADS: tl.constexpr,
    ROWS: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:
    """The softmax of the scores x over each row's entries. With `grad`, x is that softmax and out the gradient."""
    slot, _, start, count = _own_rows(indptr, num_rows, HEADS, ROWS)
    turns, most = tl.arange(0, DEPTH)[None, :], tl.max(count)
    first = (start + turns) * HEADS + slot % HEADS

    if grad is None:
        tops, done = tl.full([ROWS, DEPTH], float("-inf"), tl.float32), most * 0
        while done < most:
            tops = tl.maximum(tops, tl.load(x + first + done * HEADS, done + turns < count, float("-inf")))
            done += DEPTH
        top = tl.where(count > 0, tl.max(tops, 1, keep_dims=True), 0)

    terms, done = tl.zeros([ROWS, DEPTH], tl.float32), most * 0
    while done < most:
        at, live = first + done * HEADS, done + turns < count
        if grad is None:
            terms += tl.exp(tl.load(x + at, live, float("-inf")) - top)
        else:
            terms += tl.load(x + at, live, 0) * tl.load(grad + at, live, 0)
        done += DEPTH

    total, done = tl.where(count > 0, tl.sum(terms, 1, keep_dims=True), 1), most * 0
    while done < most:
        at, live = first + done * HEADS, done + turns < count
        if grad is None:
            tl.store(out + at, tl.exp(tl.load(x + at, live, float("-inf")) - top) / total, live)
        else:
            tl.store(out + at, tl.load(x + at, live, 0) * (tl.load(grad + at, live, 0) - total), live)
        done += DEPTH
