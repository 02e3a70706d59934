"""Keeping a step's target pairs from passing messages, so that no example sees its own answer."""

from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from distgnn.graph.block import Block
from distgnn.ops.rowwise import sum_rows
from distgnn.sampling.adjacency import neighborhood_of_edges, pair_keys


@dataclass(frozen=True)
class ExcludedEdges:
    """The edges between any of `pairs` in any of `relations`, in both directions, and the single `edges`."""

    pairs: Tensor  # int64: ascending `pair_keys`
    relations: tuple[int, ...]
    edges: Tensor | None = None  # int64, ascending: global indices, for one of several parallel edges

    def to(self, device: torch.device) -> Self:
        edges = None if self.edges is None else self.edges.to(device, non_blocking=True)
        return replace(self, pairs=self.pairs.to(device, non_blocking=True), edges=edges)

    def remove_from(self, block: Block) -> Block:
        """The block without these edges.

        The remaining edges make up the lost weight, or a node's total would betray that one of its edges is a target.
        """
        if not len(self.pairs):
            return block
        found = self._found_in(block)
        group, count = neighborhood_of_edges(block)
        before, after = sum_rows(torch.stack([block.scale, block.scale * ~found], 1), group, count).unbind(1)
        return replace(block, correction=block.correction * (before / after).index_select(0, group)).select(~found)

    def _found_in(self, block: Block) -> Tensor:
        """bool [E]."""
        found = (
            torch.zeros_like(block.edges, dtype=torch.bool) if self.edges is None else _isin(block.edges, self.edges)
        )
        if not self.relations:
            return found
        ends = block.nodes.index_select(0, block.indices), block.nodes.index_select(0, block.destinations)
        joins_pair = _isin(pair_keys(*ends), self.pairs)
        if block.relation is not None and len(self.relations) < len(block.schema.relations):
            hidden = torch.tensor(sorted(self.relations)).to(block.relation.device, non_blocking=True)
            joins_pair &= _isin(block.relation.long(), hidden)
        return found | joins_pair


def _isin(values: Tensor, ascending: Tensor) -> Tensor:
    """`torch.isin` would sort both."""
    return ascending[torch.searchsorted(ascending, values).clamp_(max=len(ascending) - 1)] == values
