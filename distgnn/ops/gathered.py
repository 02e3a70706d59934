"""Rows of a large table, which operators read in place without a copy."""

from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from distgnn.ops.operands import check_index
from distgnn.ops.rowwise import take


@dataclass(frozen=True, eq=False)
class Gathered:
    """`table[index]`, not yet copied. The table is read-only and gets no gradient."""

    table: Tensor  # float32 [nodes, width]
    index: Tensor  # int64 [rows]

    def dense(self) -> Tensor:
        return take(self.table, check_index(self.index, self.table.shape[0], "row of the table"))

    def __len__(self) -> int:
        return len(self.index)

    def __getitem__(self, rows: slice) -> Self:
        return replace(self, index=self.index[rows])

    @property
    def shape(self) -> torch.Size:
        return torch.Size((self.index.shape[0], *self.table.shape[1:]))

    @property
    def device(self) -> torch.device:
        return self.table.device

    @property
    def dtype(self) -> torch.dtype:
        return self.table.dtype


class Widened(Gathered):
    """Rows of a float16 table that act as float32. Only the rows that are read are converted."""

    def dense(self) -> Tensor:
        return super().dense().float()

    @property
    def dtype(self) -> torch.dtype:
        return torch.float32


def dense(x: Tensor | Gathered) -> Tensor:
    return x.dense() if isinstance(x, Gathered) else x
