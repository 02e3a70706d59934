"""Matrices sharded by row: row i is row i // size of rank i % size."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from distgnn.distributed.world import World
from distgnn.ops import Gathered
from distgnn.ops.backends.choice import backend_for
from distgnn.ops.rowwise import take

_FILL_VALUES = 2**21  # at a time


class Route:
    """The all-to-all between a rank that wants some rows and their owners. Making and using one is collective."""

    def __init__(self, rows: Tensor, world: World, ahead: bool = False) -> None:
        """A route that is made `ahead` of its step is made on `world.staging`. Rows always travel on `world`."""
        self._world, maker = world, world.staging if ahead else world
        self.requested = rows  # the rows of this rank's shard that the ranks want, rank after rank
        if world.size > 1:
            by_owner = backend_for(rows).group(rows % world.size, world.size)
            self._order = by_owner.columns.long()
            self._places = torch.empty_like(self._order)
            self._places[self._order] = torch.arange(len(rows), device=rows.device)
            counts, ones = by_owner.lengths.cpu(), [1] * world.size
            self._send, self._receive = counts.tolist(), maker.all_to_all(counts, ones, ones).tolist()
            in_shard = take((rows // world.size).int(), self._order)
            self.requested = maker.all_to_all(in_shard, self._send, self._receive).long()

    def tensors(self) -> list[Tensor]:
        return [self.requested] if self._world.size == 1 else [self.requested, self._order, self._places]

    def start_to_owners(self, values: Tensor, sent_as: torch.dtype) -> Callable[[], Tensor]:
        """Send a value per wanted row to its owner. Returns a function that waits for a value per `requested` row."""
        if self._world.size == 1:
            return lambda: values.to(sent_as).to(values.dtype)
        arrived = self._world.start_all_to_all(take(values, self._order).to(sent_as), self._send, self._receive)
        return lambda: arrived().to(values.dtype)

    def start_from_owners(self, values: Tensor, sent_as: torch.dtype) -> Callable[[], Tensor]:
        """The other way. Rows that stay on their rank are rounded to `sent_as` too, so ranks change no value."""
        sent, dtype = values.to(sent_as), values.dtype
        if self._world.size == 1:
            return lambda: sent.to(dtype)
        arrived = self._world.start_all_to_all(sent, self._receive, self._send)
        return lambda: take(arrived(), self._places).to(dtype)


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


def fill(shard: Tensor, world: World, read: Callable[[Tensor], Tensor]) -> Tensor:
    """Fill a rank's shard, a piece at a time, from `read(rows)`. Those are global row numbers, on the CPU."""
    step = max(1, _FILL_VALUES // max(shard.shape[1], 1))
    for start in range(0, len(shard), step):
        stop = min(start + step, len(shard))
        shard[start:stop] = read(torch.arange(start, stop) * world.size + world.rank)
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
