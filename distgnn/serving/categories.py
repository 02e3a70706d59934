"""Limiting how many items of one category a list may have."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distgnn.ops.kernel import serial
from distgnn.serving.ids import IdIndex, in_one_array
from distgnn.system.errors import UserError


class CategoryCap:
    """Going down a ranking, an item is skipped if one of its categories is full. One without a category never is."""

    def __init__(self, items: IdIndex, categories: pa.Table, cap: int) -> None:
        """`categories` has a row (item, category) for each category of an item."""
        positions = items.positions(categories.column(0))
        if (positions < 0).all():
            example = f', such as "{categories.column(0)[0]}"' if len(positions) else ""
            raise UserError(f"categories names no {items.name} of this run{example}. Its first column is for items.")
        codes = pc.dictionary_encode(in_one_array(categories.column(1)))
        keys = np.unique((positions << 31 | codes.indices.to_numpy())[positions >= 0])
        self._indptr = np.searchsorted(keys, np.arange(len(items.ids) + 1) << 31)
        self._codes, self._count, self._cap = keys & (2**31 - 1), len(codes.dictionary), cap

    def room(self, allowed: np.ndarray | None) -> int:
        """An upper bound on the length of a list of the `allowed` items, or of all items."""
        sizes = np.diff(self._indptr)
        inside = np.ones(len(sizes), bool) if allowed is None else np.isin(np.arange(len(sizes)), allowed)
        members = np.bincount(self._codes[np.repeat(inside, sizes)])
        return int((inside & (sizes == 0)).sum() + members.clip(max=self._cap).sum())

    def places(self, rankings: np.ndarray, k: int) -> np.ndarray:
        """int64 [lists, k]: the places in each ranking of the first k items that the limit allows, and then -1."""
        places = np.full((len(rankings), k), -1)
        _admit(rankings, self._indptr, self._codes, self._cap, np.zeros(self._count, np.int64), places)
        return places


@serial
def _admit(
    rankings: np.ndarray, indptr: np.ndarray, codes: np.ndarray, cap: int, used: np.ndarray, places: np.ndarray
) -> None:
    for row in range(len(rankings)):
        taken = 0
        for place in range(rankings.shape[1]):
            item = rankings[row, place]
            if item < 0 or taken == places.shape[1]:
                break
            full = False
            for entry in range(indptr[item], indptr[item + 1]):
                full |= used[codes[entry]] >= cap
            if not full:
                places[row, taken] = place
                taken += 1
                for entry in range(indptr[item], indptr[item + 1]):
                    used[codes[entry]] += 1
        for place in places[row, :taken]:
            item = rankings[row, place]
            for entry in range(indptr[item], indptr[item + 1]):
                used[codes[entry]] = 0
