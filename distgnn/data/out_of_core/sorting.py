"""External merge sort: runs that fit the memory budget are sorted in place, and then merged a block at a time."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from distgnn.data.out_of_core import chunked, spill

_FAN_IN = 64  # runs that are merged at once
_BLOCKS = 4  # chunks of rows that a step of the merge holds


def sort_rows(columns: Sequence[np.ndarray], stable: bool = False) -> list[np.ndarray]:
    """Sort equally long arrays together, by the first. The given arrays are overwritten, so use the result."""
    columns, length = list(columns), len(columns[0])
    row_bytes = sum(column[:1].nbytes for column in columns) + 16 * (len(columns) > 1)  # the order, and its sort
    run = max(spill.budget().for_work // max(row_bytes, 1), 2)
    if len(columns) == 1 and not spill.is_on_disk(columns[0]):
        run = max(length, 2)  # numbers alone are sorted with no memory beside their own
    for start in range(0, length, run):
        if len(columns) == 1:
            _sort_numbers(columns[0][start : start + run])
        else:
            _sort_in_place([column[start : start + run] for column in columns], stable)
    while run < length:
        merged = [spill.zeros(column.shape, column.dtype) for column in columns]
        for start in range(0, length, run * _FAN_IN):
            group = slice(start, start + run * _FAN_IN)
            _merge([column[group] for column in columns], run, [column[group] for column in merged])
        columns, run = merged, run * _FAN_IN
    return columns


def sort_values(values: np.ndarray) -> np.ndarray:
    """Sort in ascending order. `values` is overwritten, so use the result."""
    return sort_rows([values])[0]


def lexsort(keys: Sequence[np.ndarray]) -> np.ndarray:
    """As `np.lexsort`: the stable order by the last key, then by the one before it, and so on."""
    order = chunked.arange(len(keys[0]))
    for key in keys:
        order = sort_rows([chunked.take(key, order), order], stable=True)[1]
    return order


def _sort_numbers(values: np.ndarray) -> None:
    """Sort in place, in threads: partition at medians until each thread has a part, and then sort the parts."""
    parts = [slice(0, len(values))]
    while 2 * len(parts) <= min(spill.budget().threads, len(values) // chunked.CHUNK):
        chunked.for_each(lambda part: values[part].partition(len(values[part]) // 2), parts)
        middles = [(part.start, (part.start + part.stop) // 2, part.stop) for part in parts]
        parts = [slice(*ends) for bounds in middles for ends in pairwise(bounds)]
    chunked.for_each(lambda part: values[part].sort(), parts)


def _sort_in_place(columns: list[np.ndarray], stable: bool) -> None:
    """Sort by the first column. For a merge, NumPy's stable sort is fast, since it finds the sorted runs."""
    if len(columns) == 1:
        columns[0].sort(kind="stable" if stable else None)
        return
    order = np.argsort(columns[0], kind="stable" if stable else None)
    for column in columns:
        column[:] = column[order]


def _merge(columns: list[np.ndarray], run: int, merged: list[np.ndarray]) -> None:
    """Merge the sorted runs of length `run` into `merged`, keeping the order of equal keys.

    Each step reads the next block of every run, and takes the rows up to the least of those blocks' last keys.
    """
    keys, done = columns[0], 0
    left = [range(start, min(start + run, len(keys))) for start in range(0, len(keys), run)]
    block = max(_BLOCKS * chunked.CHUNK // sum(column[:1].size for column in columns) // len(left), 1)
    while left:
        blocks = [keys[rows.start : rows[:block].stop] for rows in left]
        bound, owner = min((each[-1], place) for place, each in enumerate(blocks))
        counts = [each.searchsorted(bound, "right" if place <= owner else "left") for place, each in enumerate(blocks)]
        taken = [slice(rows.start, rows.start + count) for rows, count in zip(left, counts, strict=True)]
        step = [np.concatenate([column[part] for part in taken]) for column in columns]
        _sort_in_place(step, stable=True)
        for whole, rows in zip(merged, step, strict=True):
            whole[done : done + len(rows)] = rows
        done += len(step[0])
        left = [rows[count:] for rows, count in zip(left, counts, strict=True) if count < len(rows)]
