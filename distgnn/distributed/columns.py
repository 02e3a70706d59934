"""Matrices sharded by column, and by row where there are more ranks than slices of columns."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import torch
from torch import Tensor

from distgnn.distributed.world import World

_ROWS = 2**14  # that a rank takes whole at a time


@dataclass(frozen=True)
class Grid:
    """The ranks in groups of `slices` neighbors. Each rank of a group holds one slice of the columns.

    Row i belongs to group i mod the number of groups. With one slice, this is plain sharding by row.
    """

    world: World
    slices: int = 1

    @cached_property
    def across(self) -> World:
        """This rank's group: the ranks that hold the other columns of its rows."""
        first = self.world.rank - self.world.rank % self.slices
        return self.world.among(range(first, first + self.slices))

    @cached_property
    def down(self) -> World:
        """The ranks that hold the other rows of its columns."""
        return self.world.among(range(self.world.rank % self.slices, self.world.size, self.slices))

    def columns(self, width: int) -> slice:
        return self.across.share(width)


def join_columns(values: Tensor, counts: list[int], width: int, across: World) -> Tensor:
    """Collective: from slices to whole rows. `values` has this rank's columns of counts[r] rows for each rank r."""
    own, widths = counts[across.rank], across.shares(width)
    send, receive = [count * values.shape[1] for count in counts], [own * part for part in widths]
    pieces = across.all_to_all(values.reshape(-1), send, receive).split(receive)
    return torch.cat([piece.view(own, part) for piece, part in zip(pieces, widths, strict=True)], 1)


def split_columns(rows: Tensor, counts: list[int], across: World) -> Tensor:
    """Collective: the inverse of `join_columns`."""
    widths = across.shares(rows.shape[1])
    pieces = torch.cat([piece.reshape(-1) for piece in rows.split(widths, 1)])
    send, receive = [len(rows) * part for part in widths], [count * widths[across.rank] for count in counts]
    return across.all_to_all(pieces, send, receive).view(sum(counts), widths[across.rank])


def wanted_by_all(rows: Tensor, across: World) -> tuple[Tensor, list[int]]:
    """Collective: every rank's `rows`, rank after rank, and how many each has."""
    ones = [1] * across.size
    counts = across.all_to_all(torch.tensor([len(rows)] * across.size), ones, ones).tolist()
    return across.all_to_all(rows.int().repeat(across.size), [len(rows)] * across.size, counts).long(), counts


def whole_rows(shard: Tensor, shape: tuple[int, int], grid: Grid, write: bool = False) -> Iterator[Tensor]:
    """Collective: yield this rank's part of its group's rows at their whole width, a chunk at a time.

    `shape` is that of the whole matrix. With `write`, what the caller has changed in a chunk goes back into the shards.
    """
    (count, width), across = shape, grid.across
    size = _ROWS * across.size
    for start in range(0, -(-count // grid.down.size), size):  # as many turns in every group
        part = shard[start : start + size]
        if across.size == 1:
            yield part
            continue
        counts = across.shares(len(part))
        yield (rows := join_columns(part.to(across.device), counts, width, across))
        if write:
            part.copy_(split_columns(rows, counts, across))


class Slice(Protocol):
    def fetch(self, rows: Tensor) -> Tensor: ...


@dataclass(frozen=True)
class ShardedColumns:
    """A matrix of which this rank can fetch its own columns. `finish(rows, values)` is applied to whole rows."""

    own: Slice
    width: int
    grid: Grid
    finish: Callable[[Tensor, Tensor], Tensor]

    @property
    def world(self) -> World:
        return self.grid.world

    def fetch(self, rows: Tensor) -> Tensor:
        """Any whole rows, on this rank's device. Every rank must call this, if only with no rows."""
        wanted, counts = wanted_by_all(rows.to(self.world.device), self.grid.across)
        return self.finish(rows, join_columns(self.own.fetch(wanted), counts, self.width, self.grid.across))
