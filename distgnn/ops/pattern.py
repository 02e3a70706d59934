"""Pattern: the CSR structure of a sparse matrix, which the sparse primitives take."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

import torch
from torch import Tensor

from distgnn.graph.block import Block

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Pattern:
    """A CSR matrix without values. Of a block, the rows are the destinations and the columns are the sources."""

    indptr: Tensor  # int64 [rows + 1]
    columns: Tensor  # int32 [entries]
    num_columns: int
    origin: Tensor | None = None  # int32 [entries]: of a transpose, each entry's place in the original
    _memo: dict[str, Any] = field(default_factory=dict, init=False, repr=False)

    @property
    def num_rows(self) -> int:
        return self.indptr.shape[0] - 1

    @property
    def lengths(self) -> Tensor:
        return self.memo("lengths", self.indptr.diff)

    @property
    def entries(self) -> "Pattern":
        """The same rows with a column for each entry, so that a sum over it adds up values per edge, not per node."""
        indptr, origin, total = self.indptr, self.origin, self.columns.shape[0]
        return self.memo(
            "entries", lambda: segments(indptr, total) if origin is None else Pattern(indptr, origin, total)
        )

    def memo(self, name: str, compute: Callable[[], T]) -> T:
        """Compute something that depends only on the structure, such as its transpose, once."""
        if name not in self._memo:
            self._memo[name] = compute()
        return self._memo[name]

    def remembers(self, name: str) -> bool:
        return name in self._memo


def pattern_of(block: Block) -> Pattern:
    return block.memo(Pattern, lambda: Pattern(block.indptr, block.indices, block.num_src))


def segments(indptr: Tensor, total: int) -> Pattern:
    """The pattern whose row i has the consecutive columns indptr[i]:indptr[i + 1]."""
    return Pattern(indptr, torch.arange(total, dtype=torch.int32, device=indptr.device), total)
