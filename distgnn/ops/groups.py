"""A block's edges by relation and destination, on which a layer with weights per relation takes a few calls."""

from dataclasses import dataclass

import torch
from torch import Tensor

from distgnn.graph.block import Block
from distgnn.ops.aggregate import check_operands, reduce_pattern, reduce_sources
from distgnn.ops.backends.choice import backend_for
from distgnn.ops.dense import segment_product, with_inverse
from distgnn.ops.gathered import Gathered
from distgnn.ops.pattern import Pattern, pattern_of
from distgnn.ops.rowwise import select_rows, sum_rows, take


@dataclass(frozen=True, eq=False)
class Groups:
    """G groups of edges, one for each relation and destination that has any, ordered by relation."""

    block: Block
    edges: Pattern  # row g lists the group's edges
    sources: Pattern  # and their sources
    destinations: Tensor  # int64 [G]
    bounds: Tensor  # int64 [R + 1]: relation r has the groups bounds[r]:bounds[r + 1]

    @property
    def count(self) -> int:
        return self.destinations.shape[0]

    @property
    def relation(self) -> Tensor:
        """int64 [G]."""
        return torch.repeat_interleave(self.bounds.diff(), output_size=self.count)

    @property
    def degree(self) -> Tensor:
        """float32 [G]: the destination's degree in the relation, in the full graph."""
        if self.block.relation_degree is None:
            return take(self.block.dst_degree, self.destinations)
        return take(self.block.relation_degree, take(self.edges.columns, self.edges.indptr[:-1]))

    def spmm(self, op: str, reduce: str, x: Tensor | Gathered | None = None, w: Tensor | None = None) -> Tensor:
        """`ops.spmm`, with a row per group."""
        check_operands(self.block, op, reduce, x, w)
        if x is None:
            assert w is not None
            return reduce_pattern(self.edges, "copy", reduce, w, None)
        return reduce_sources(self.sources, op, reduce, x, None if w is None else self.in_order(w))

    def in_order(self, w: Tensor) -> Tensor:
        """Values per edge, group after group."""
        return select_rows(w, self.edges.columns) if w.requires_grad else take(w, self.edges.columns)

    def multiply(self, x: Tensor, weights: Tensor, summed: bool = False) -> Tensor:
        """Each group's row of x [G, in] times its relation's matrix in weights [R, in, out].

        `summed` gives `to_destinations` of those, which the CPU computes without storing them.
        """
        if x.dim() != 2 or x.shape[0] != self.count or weights.shape[:-1] != (self.bounds.shape[0] - 1, x.shape[1]):
            raise ValueError(
                f"Rows of shape {list(x.shape)} and weights of shape {list(weights.shape)} do not fit {self.count} "
                f"groups of {self.bounds.shape[0] - 1} relations."
            )
        return segment_product(self.bounds, x, weights, self.destinations if summed else None, self.block.num_dst)

    def to_edges(self, x: Tensor) -> Tensor:
        """[G, …] → [E, …]: each edge gets its group's row."""
        rows, order = backend_for(x).rows(self.edges), self.edges.columns
        return select_rows(x, self.edges.memo("groups", lambda: take(rows, with_inverse(order)[1])))

    def to_destinations(self, x: Tensor) -> Tensor:
        """[G, …] → [D, …]: the sum over each destination's groups."""
        return sum_rows(x, self.destinations, self.block.num_dst)


def by_relation(block: Block) -> Groups:
    """On an accelerator this waits once per block, for the number of groups."""

    def compute() -> tuple[Pattern, Pattern, Tensor, Tensor]:
        relation = torch.zeros_like(block.indices) if block.relation is None else block.relation
        found = backend_for(relation).by_relation(pattern_of(block), relation, len(block.schema.relations))
        order, starts, destinations, bounds = found
        sources = Pattern(starts, take(block.indices, order), block.num_src)
        return Pattern(starts, order, block.num_edges), sources, destinations, bounds

    return Groups(block, *block.memo(Groups, compute))
