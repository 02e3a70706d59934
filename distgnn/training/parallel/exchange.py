"""Rows that travel between ranks within the forward pass, and their gradients on the way back."""

from dataclasses import dataclass
from typing import Any, Protocol

import torch
from torch import Tensor

from distgnn.distributed.columns import join_columns, split_columns
from distgnn.distributed.routing import Route
from distgnn.distributed.world import World
from distgnn.ops.rowwise import sum_rows, take


class Exchange(Protocol):
    """A collective linear map from the rows that this rank has computed to those that it needs next."""

    def forward(self, h: Tensor, width: int) -> Tensor:
        """`width` is that of whole rows."""

    def backward(self, gradient: Tensor) -> Tensor: ...

    def tensors(self) -> list[Tensor]: ...


@dataclass(frozen=True)
class RowExchange:
    """Each wanted node's row comes from its owner."""

    route: Route
    places: Tensor  # of each of `route.requested` among this rank's rows
    count: int  # of this rank's rows

    def forward(self, h: Tensor, width: int) -> Tensor:
        return self.route.start_from_owners(take(h, self.places), h.dtype)()

    def backward(self, gradient: Tensor) -> Tensor:
        return sum_rows(self.route.start_to_owners(gradient, gradient.dtype)(), self.places, self.count)

    def tensors(self) -> list[Tensor]:
        return [*self.route.tensors(), self.places]


@dataclass(frozen=True)
class ColumnExchange:
    """Each wanted node's row comes in slices, one from each rank of the group."""

    across: World
    wanted: list[int]  # how many rows each rank wants
    places: Tensor  # of those among this rank's rows, rank after rank
    count: int  # of this rank's rows

    def forward(self, h: Tensor, width: int) -> Tensor:
        return join_columns(take(h, self.places), self.wanted, width, self.across)

    def backward(self, gradient: Tensor) -> Tensor:
        return sum_rows(split_columns(gradient, self.wanted, self.across), self.places, self.count)

    def tensors(self) -> list[Tensor]:
        return [self.places]


@dataclass
class _Cut:
    exchange: Exchange | None
    before: Tensor
    after: Tensor
    seeds: int  # how many of the first rows the readout gets too
    gradient: Tensor | None = None  # of `after`
    seeds_gradient: Tensor | None = None


class Tape:
    """Cuts autograd's graph at each exchange, so that the backward pass can be taken one stretch at a time.

    So every rank sends its gradients in the same order and from its main thread, whatever its model has used.
    """

    def __init__(self) -> None:
        self._cuts: list[_Cut] = []

    def cross(self, exchange: Exchange | None, h: Tensor, width: int = 0, seeds: int = 0) -> tuple[Tensor, Tensor]:
        """Collective: the exchange's result, and h[:seeds]. Without an exchange, this only cuts the graph."""
        after = h.detach() if exchange is None else exchange.forward(h.detach().contiguous(), width)
        self._cuts.append(cut := _Cut(exchange, h, after, seeds))
        anchor = torch.empty(0, device=h.device, requires_grad=True)
        return _Resumed.apply(anchor, cut, False), _Resumed.apply(anchor, cut, True)

    def backward(self, loss: Tensor) -> None:
        """Collective: the backward pass, from the loss to the last cut, and from each cut to the one before."""
        loss.backward()
        while self._cuts:
            cut = self._cuts.pop()
            gradient = torch.zeros_like(cut.after) if cut.gradient is None else cut.gradient.contiguous()
            gradient = gradient if cut.exchange is None else cut.exchange.backward(gradient)
            if cut.seeds_gradient is not None:
                # A gradient of just the seeds' size may be the very tensor that the readout gave to another cut.
                gradient = gradient.clone() if len(gradient) == cut.seeds else gradient
                gradient[: cut.seeds] += cut.seeds_gradient
            if cut.before.requires_grad:
                cut.before.backward(gradient)


class _Resumed(torch.autograd.Function):
    """The rows after a cut, or the seeds' rows, which hand it their gradient. Unlike a leaf, they may be changed."""

    @staticmethod
    def forward(ctx: Any, anchor: Tensor, cut: _Cut, of_seeds: bool) -> Tensor:
        ctx.cut, ctx.field = cut, "seeds_gradient" if of_seeds else "gradient"
        return (cut.before[: cut.seeds] if of_seeds else cut.after).detach()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[None, None, None]:
        setattr(ctx.cut, ctx.field, gradient)
        return None, None, None
