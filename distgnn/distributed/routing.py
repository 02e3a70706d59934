"""Matrices sharded by row: row i is row i // size of rank i % size."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from distgnn.distributed.world import World
from distgnn.ops import Gathered
from distgnn.ops.backends.choice import backend_for
from distgnn.ops.rowwise import take

PIECE = 2**21  # values that are made on the host, or copied to it, at a time


def grouped_by_owner(rows: Tensor, world: World) -> tuple[Tensor, Tensor, Tensor]:
    """A stable sort by owner, with this rank's own rows first.

    Returns the order, each row's place in it, and the counts: of the own rows, and then of each other rank's.
    """
    owners = rows % world.size
    by_owner = backend_for(rows).group((owners + 1) * (owners != world.rank), world.size + 1)
    order, places = by_owner.columns, torch.empty_like(by_owner.columns)
    places[order] = torch.arange(len(rows), dtype=places.dtype, device=rows.device)
    return order, places, by_owner.lengths


class Route:
    """The all-to-all between a rank that wants some rows and their owners. Making and using one is collective.

    It serves the embedding table, sharded features, and the layers' outputs in training and in inference.
    """

    def __init__(self, rows: Tensor, world: World, ahead: bool = False, counts: Tensor | None = None) -> None:
        """A route that is made `ahead` of its step is made on `world.staging`. Rows always travel on `world`.

        If the rows are in the order of `grouped_by_owner` already, giving its `counts` spares two copies of them.
        """
        self._world, maker = world, world.staging if ahead else world
        self._order: Tensor | None = None
        self._places: Tensor | None = None
        self.requested = rows  # the rows of this rank's shard that are wanted: by itself, and then by each other rank
        if world.size > 1:
            in_shard, ones = (rows // world.size).int(), [1] * world.size
            if counts is None:
                self._order, self._places, counts = grouped_by_owner(rows, world)
                in_shard = take(in_shard, self._order)
            counts = counts.cpu()
            self._own, *self._send = counts.tolist()
            self._receive = maker.all_to_all(counts[1:], ones, ones).tolist()
            self.requested = self._start(in_shard, self._send, self._receive, maker)().long()

    def tensors(self) -> list[Tensor]:
        return [x for x in (self.requested, self._order, self._places) if x is not None]

    def start_to_owners(self, values: Tensor, sent_as: torch.dtype) -> Callable[[], Tensor]:
        """Send a value per wanted row to its owner. Returns a function that waits for a value per `requested` row."""
        sent, dtype = (values if self._order is None else take(values, self._order)).to(sent_as), values.dtype
        if self._world.size == 1:
            return lambda: sent.to(dtype)
        arrived = self._start(sent, self._send, self._receive, self._world)
        return lambda: arrived().to(dtype)

    def start_from_owners(self, values: Tensor, sent_as: torch.dtype) -> Callable[[], Tensor]:
        """The other way. Rows that stay on their rank are rounded to `sent_as` too, so ranks change no value."""
        sent, dtype, places = values.to(sent_as), values.dtype, self._places
        if self._world.size == 1:
            return lambda: sent.to(dtype)
        arrived = self._start(sent, self._receive, self._send, self._world)
        return lambda: (arrived() if places is None else take(arrived(), places)).to(dtype)

    def _start(self, values: Tensor, send: list[int], receive: list[int], world: World) -> Callable[[], Tensor]:
        """This rank's own values are the first, and are copied while the others travel."""
        own = self._own
        result = values.new_empty(own + sum(receive), *values.shape[1:])
        arrived = world.start_all_to_all(values[own:], send, receive, result[own:])
        result[:own] = values[:own]
        return lambda: (arrived(), result)[1]


def rows_on(device: torch.device, matrix: Tensor, rows: Tensor) -> Tensor:
    """`matrix[rows]` on the device. From the host they go through pinned memory, so that the copy does not wait."""
    rows = rows.to(matrix.device)
    if matrix.requires_grad:
        return matrix.index_select(0, rows).to(device)
    if not (matrix.is_cpu and device.type == "cuda"):
        return Gathered(matrix, rows).dense().to(device)
    pinned = torch.empty(len(rows), *matrix.shape[1:], dtype=matrix.dtype, pin_memory=True)
    return torch.index_select(matrix, 0, rows, out=pinned).to(device, non_blocking=True)


def own_rows(count: int, world: World) -> range:
    return range(world.rank, count, world.size)


def pieces(matrix: Tensor) -> Iterator[slice]:
    step = max(1, PIECE // max(matrix.shape[1], 1))
    return (slice(start, min(start + step, len(matrix))) for start in range(0, len(matrix), step))


def fill(shard: Tensor, world: World, read: Callable[[Tensor], Tensor]) -> Tensor:
    """Fill a rank's shard, a piece at a time, from `read(rows)`. Those are global row numbers, on the CPU."""
    for piece in pieces(shard):
        shard[piece] = read(torch.arange(piece.start, piece.stop) * world.size + world.rank)
    return shard


@dataclass(frozen=True)
class ShardedRows:
    """A matrix of which this rank holds `shard`, on its device or on the host."""

    shard: Tensor
    world: World

    @property
    def width(self) -> int:
        return self.shard.shape[1]

    def fetch(self, rows: Tensor) -> Tensor:
        """Any rows, on this rank's device. Every rank must call this, if only with no rows."""
        device = self.world.device
        route = Route(rows.to(device, torch.int64), self.world)
        return route.start_from_owners(rows_on(device, self.shard, route.requested), self.shard.dtype)()

    def whole(self, count: int) -> Tensor:
        """Collective: all `count` rows, on the host."""
        return fill(torch.empty(count, self.width), World(torch.device("cpu")), self.fetch)

    def view(self, rows: Tensor) -> Tensor | Gathered:
        """Like `fetch`, but without a copy if the whole matrix is on this rank's device."""
        at_hand = self.world.size == 1 and self.shard.device == self.world.device
        return Gathered(self.shard, rows.to(self.shard.device)) if at_hand else self.fetch(rows)
