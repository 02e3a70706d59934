"""Learned embeddings, sharded by row and updated outside DDP. A step costs O(rows looked up)."""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from distgnn.distributed.world import World
from distgnn.embedding.rows import Route, own_rows
from distgnn.ops.rowwise import Numbering, adagrad_rows, adam_rows, sum_rows

RowOptimizer = Literal["adam", "adagrad"]


@dataclass(frozen=True)
class Lookup:
    values: Tensor  # a leaf, which the backward pass gives a gradient
    route: Route


@dataclass(frozen=True)
class RowGradient:
    rows: Tensor  # distinct rows of this rank's shard
    values: Tensor  # summed over all lookups on all ranks


class ShardedTable:
    """`state` has this rank's rows of "weight" and of the optimiser's moments. All start as zeros."""

    def __init__(self, count: int, width: int, optimizer: RowOptimizer, world: World) -> None:
        self.world, self.optimizer = world, optimizer
        own = len(own_rows(count, world))
        parts = ("weight", "mean", "square") if optimizer == "adam" else ("weight", "square")
        self.state = {part: torch.zeros(own, width, device=world.device) for part in parts}
        self._numbering = Numbering(own, world.device)

    def lookup(self, rows: Tensor) -> Lookup:
        """Collective."""
        route = Route(rows, self.world)
        values = route.from_owners(self.state["weight"].index_select(0, route.requested))
        return Lookup(values.requires_grad_(), route)

    def gradient(self, lookup: Lookup) -> RowGradient:
        """Collective: after the backward pass, each owner gets its rows' gradients."""
        grad = lookup.values.grad
        received = lookup.route.to_owners(torch.zeros_like(lookup.values) if grad is None else grad)
        rows, numbers = self._numbering(lookup.route.requested)
        return RowGradient(rows, received if len(rows) == len(numbers) else sum_rows(received, numbers, len(rows)))

    def update(self, gradient: RowGradient, lr: float, step: int) -> None:
        """Steps count from 1."""
        state = self.state
        if self.optimizer == "adam":
            adam_rows(state["weight"], state["mean"], state["square"], gradient.rows, gradient.values, lr, step)
        else:
            adagrad_rows(state["weight"], state["square"], gradient.rows, gradient.values, lr)
