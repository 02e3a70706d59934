"""Which rows of one matrix feed which rows of another: the structure that the sparse kernels walk."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from distgnn.graph.block import Block
from distgnn.ops.kernel import compiled, serial
from distgnn.ops.operands import array
from distgnn.ops.rowwise import take


@dataclass(frozen=True, eq=False)
class Pattern:
    """A CSR matrix without values."""

    indptr: Tensor  # int64 [rows + 1]
    columns: Tensor  # int32 [entries]
    num_columns: int
    origin: Tensor | None = None  # int32 [entries]: of a transpose, each entry's place in the original

    @property
    def num_rows(self) -> int:
        return len(self.indptr) - 1

    @cached_property
    def lengths(self) -> Tensor:
        return self.indptr.diff()

    @cached_property
    def rows(self) -> Tensor:
        """int64 [entries]."""
        return torch.repeat_interleave(self.lengths, output_size=len(self.columns))

    @cached_property
    def entries(self) -> "Pattern":
        """The same rows, fed by values that belong to the entries and not to their columns."""
        places = segments(self.indptr, len(self.columns)).columns if self.origin is None else self.origin
        return Pattern(self.indptr, places, len(self.columns))

    @cached_property
    def transposed(self) -> "Pattern":
        """Each column's entries stay in their order, which fixes the order of a gradient's sums."""
        if compiled(self.columns):
            parts = _transpose(array(self.indptr), array(self.columns), self.num_columns)
            indptr, columns, origin = map(torch.from_numpy, parts)
            return Pattern(indptr, columns, self.num_rows, origin)
        ordered, origin = self.columns.sort(stable=True)
        bounds = torch.arange(self.num_columns + 1, dtype=torch.int32, device=ordered.device)
        return Pattern(torch.searchsorted(ordered, bounds), self.rows[origin].int(), self.num_rows, origin.int())

    def through(self, index: Tensor, num_columns: int) -> "Pattern":
        """Column c replaced by index[c]."""
        return Pattern(self.indptr, take(index.int(), self.columns), num_columns)

    def with_own_rows(self, w: Tensor) -> tuple["Pattern", Tensor]:
        """Twice the rows, and their weights: row 2i is column i alone with weight 1, and row 2i + 1 is row i."""
        count, total = self.num_rows, self.num_rows + len(self.columns)
        indptr, columns = self.indptr.new_empty(2 * count + 1), self.columns.new_empty(total)
        weights = w.new_empty(total)
        if compiled(w):
            _interleave(*map(array, (self.indptr, self.columns, w, indptr, columns, weights)))
        else:
            own = torch.arange(count + 1, device=w.device)
            indptr[::2] = self.indptr + own
            indptr[1::2] = indptr[:-1:2] + 1
            places = torch.cat([indptr[:-1:2], torch.arange(len(w), device=w.device) + self.rows + 1])
            columns.index_copy_(0, places, torch.cat([own[:-1].int(), self.columns]))
            weights.index_copy_(0, places, torch.cat([w.new_ones(count), w]))
        return Pattern(indptr, columns, self.num_columns), weights


def pattern_of(block: Block) -> Pattern:
    return block.memo(Pattern, lambda: Pattern(block.indptr, block.indices, block.num_src))


def segments(indptr: Tensor, total: int) -> Pattern:
    """Row i is fed by columns indptr[i]:indptr[i + 1]."""
    return Pattern(indptr, torch.arange(total, dtype=torch.int32, device=indptr.device), total)


@serial
def _transpose(indptr: np.ndarray, columns: np.ndarray, num_columns: int) -> tuple[np.ndarray, ...]:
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
def _interleave(
    indptr: np.ndarray,
    columns: np.ndarray,
    w: np.ndarray,
    out_indptr: np.ndarray,
    out_columns: np.ndarray,
    out_w: np.ndarray,
) -> None:
    out_indptr[-1] = len(out_columns)
    for row in range(len(indptr) - 1):
        own = indptr[row] + row
        out_indptr[2 * row], out_indptr[2 * row + 1] = own, own + 1
        out_columns[own], out_w[own] = row, 1
        for entry in range(indptr[row], indptr[row + 1]):
            out_columns[entry + row + 1], out_w[entry + row + 1] = columns[entry], w[entry]
