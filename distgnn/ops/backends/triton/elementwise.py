"""Kernels that pass once over a matrix: keyed dropout, NGCF's interaction, exponentials and the row optimisers."""

import triton.language as tl

from distgnn.ops.backends import constants
from distgnn.ops.backends.triton.indexing import fold, own_columns, own_places
from distgnn.ops.backends.triton.launch import kernel

_STEP = tl.constexpr(constants.COLUMN_STEP % 2**32)
_FIRST = tl.constexpr(constants.COLUMN_FIRST % 2**32)
_SECOND = tl.constexpr(constants.COLUMN_SECOND % 2**32)
_MEAN_RATE, _SQUARE_RATE = (tl.constexpr(1 - beta) for beta in constants.BETAS)


@kernel("values", "signs", "out")
def dropout(
    values: tl.tensor,
    signs: tl.tensor,
    index: tl.tensor,
    rows: tl.tensor,
    out: tl.tensor,
    count: tl.int64,
    key: tl.int64,
    threshold: tl.int32,
    first_column: tl.int32,
    positive: tl.float32,
    negative: tl.float32,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    i, column = own_places(ROWS)[:, None], own_columns(COLUMNS)[None, :]
    live = i < count
    inside, source = live & (column < WIDTH), i if index is None else tl.load(index + i, live, 0)
    row_key = fold(key, tl.load(rows + i, live, 0))
    draw = row_key.to(tl.uint32) + (column + first_column).to(tl.uint32) * _STEP
    draw = ((draw ^ (draw >> 16)) * _FIRST) ^ (row_key >> 32).to(tl.uint32)
    kept = ((draw ^ (draw >> 13)) * _SECOND).to(tl.int32) >= threshold
    x = tl.load(values + source * WIDTH + column, inside, 0).to(tl.float32)
    sign = x if signs is None else tl.load(signs + source * WIDTH + column, inside, 0).to(tl.float32)
    result = x * tl.where(kept, tl.where(sign > 0, positive, negative), 0)
    tl.store(out + i * WIDTH + column, result.to(out.dtype.element_ty), inside)


@kernel("both", "grad", "out")
def interact(
    both: tl.tensor,
    grad: tl.tensor,
    out: tl.tensor,
    count: tl.int64,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    i, column = own_places(ROWS)[:, None], own_columns(COLUMNS)[None, :]
    at, inside = i * (2 * WIDTH) + column, (i < count) & (column < WIDTH)
    a, b = tl.load(both + at, inside, 0), tl.load(both + at + WIDTH, inside, 0)
    if grad is None:
        left, right = a + b, a * b
    else:
        of_sum, of_product = tl.load(grad + at, inside, 0), tl.load(grad + at + WIDTH, inside, 0)
        left, right = of_sum + of_product * b, of_sum + of_product * a
    tl.store(out + at, left, inside)
    tl.store(out + at + WIDTH, right, inside)


@kernel()
def exponentiate(
    logits: tl.tensor,
    out_top: tl.tensor,
    out_total: tl.tensor,
    count: tl.int64,
    width: tl.int64,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """The width is no constant, since the number of distinct negatives changes from step to step."""
    i, columns = own_places(ROWS)[:, None], tl.arange(0, COLUMNS)[None, :]
    first, live = logits + i * width + columns, i < count
    tops, done = tl.full([ROWS, COLUMNS], float("-inf"), tl.float32), 0
    while done < width:
        tops = tl.maximum(tops, tl.load(first + done, live & (done + columns < width), float("-inf")))
        done += COLUMNS
    top = tl.where(live, tl.max(tops, 1, keep_dims=True), 0)
    tl.debug_barrier()  # every thread has read the rows before any overwrites them
    totals, done = tl.zeros([ROWS, COLUMNS], tl.float32), 0
    while done < width:
        inside = live & (done + columns < width)
        shares = tl.exp(tl.load(first + done, inside, float("-inf")) - top)
        tl.store(first + done, shares, inside)
        totals += shares
        done += COLUMNS
    tl.store(out_top + i, top, live)
    tl.store(out_total + i, tl.sum(totals, 1, keep_dims=True), live)


@kernel("weight", "mean", "square", "grad")
def update_rows(
    weight: tl.tensor,
    mean: tl.tensor,
    square: tl.tensor,
    rows: tl.tensor,
    grad: tl.tensor,
    count: tl.int64,
    rate: tl.float32,
    epsilon: tl.float32,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """Adam, or without a `mean` Adagrad. The rows are distinct, so each value belongs to one thread."""
    i, column = own_places(ROWS)[:, None], own_columns(COLUMNS)[None, :]
    at, inside = tl.load(rows + i, i < count, 0).to(tl.int64) * WIDTH + column, (i < count) & (column < WIDTH)
    direction, second = tl.load(grad + i * WIDTH + column, inside, 0), tl.load(square + at, inside, 0)
    if mean is None:
        second += direction * direction
    else:
        first = tl.load(mean + at, inside, 0)
        second += (direction * direction - second) * _SQUARE_RATE
        direction = first + (direction - first) * _MEAN_RATE
        tl.store(mean + at, direction, inside)
    tl.store(square + at, second, inside)
    change = tl.div_rn(rate * direction, tl.sqrt_rn(second) + epsilon)
    tl.store(weight + at, tl.load(weight + at, inside, 0) - change, inside)
