"""Rows of a big table that are read where they lie."""

from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True, eq=False)
class Gathered:
    """`table[index]`, not yet copied. The table is read-only and gets no gradient."""

    table: Tensor  # float32 [nodes, width]
    index: Tensor  # int64 [rows]

    def dense(self) -> Tensor:
        return self.table.index_select(0, self.index)

    def __len__(self) -> int:
        return len(self.index)

    def __getitem__(self, rows: slice) -> "Gathered":
        return Gathered(self.table, self.index[rows])

    @property
    def shape(self) -> torch.Size:
        return torch.Size((len(self.index), *self.table.shape[1:]))

    @property
    def device(self) -> torch.device:
        return self.table.device

    @property
    def dtype(self) -> torch.dtype:
        return self.table.dtype


def dense(x: Tensor | Gathered) -> Tensor:
    return x.dense() if isinstance(x, Gathered) else x
