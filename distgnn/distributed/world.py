"""The process group, behind the few collectives that we use. A world of one rank needs no group."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from datetime import timedelta
from functools import cache
from importlib import import_module
from itertools import count
from typing import TypeVar, cast

import torch
import torch.distributed as dist
from torch import Tensor

from distgnn.distributed.rendezvous import FOREVER, announce, await_outcome, meet, roll_call
from distgnn.errors import RunError, UserError
from distgnn.launchers.failures import failure_of
from distgnn.launchers.signals import handled

T = TypeVar("T")
_groups = count()  # a sweep makes one after another


@dataclass
class Traffic:
    seconds: float = 0.0  # inside collectives, which includes waiting for the slowest rank
    bytes: int = 0  # sent to other ranks


@dataclass(frozen=True)
class World:
    device: torch.device
    rank: int = 0
    size: int = 1
    store: dist.Store | None = None  # of a group that we have made ourselves
    traffic: Traffic = field(default_factory=Traffic)
    group: dist.ProcessGroup | None = None  # None is the default group

    @property
    def has_group(self) -> bool:
        return self.store is not None or self.size > 1

    @property
    def backend(self) -> str:
        return "no process group" if not self.has_group else "nccl" if self.device.type == "cuda" else "gloo"

    def all_reduce(self, tensor: Tensor) -> Tensor:
        """The sum over all ranks, in place."""
        if self.has_group:
            with self._collective(2 * tensor.nbytes * (self.size - 1) // self.size):
                dist.all_reduce(tensor, group=self.group)
        return tensor

    def any_rank(self, *flags: bool) -> list[bool]:
        """Whether each flag is set on some rank. Flags travel by gloo, so that no GPU is waited for."""
        return (
            list(flags)
            if not self.has_group
            else self.all_reduce(torch.tensor(flags, dtype=torch.int32)).bool().tolist()
        )

    def gather(self, value: T) -> list[T]:
        """Every rank's value, on every rank."""
        values = [value] * self.size
        if self.has_group:
            with self._collective(0):
                dist.all_gather_object(values, value, self.group)
        return values

    def together(self, action: Callable[[], T]) -> list[T]:
        """Every rank's result of `action`. If it fails with one of our errors on any rank, it does on all."""
        outcome: T | Exception
        try:
            outcome = action()
        except (UserError, RunError) as error:
            outcome = error
        outcomes = self.gather(outcome)
        for failure in outcomes:
            if isinstance(failure, Exception):
                raise failure
        return cast(list[T], outcomes)

    def all_to_all(self, tensor: Tensor, send: list[int], receive: list[int]) -> Tensor:
        """Send the next send[r] rows to rank r, and return the receive[r] rows from each rank r, in order."""
        result = tensor.new_empty(sum(receive), *tensor.shape[1:])
        with self._collective(tensor.nbytes * (len(tensor) - send[self.rank]) // max(len(tensor), 1)):
            dist.all_to_all_single(result, tensor.contiguous(), receive, send, self.group)
        return result

    def patient(self) -> "World":
        """Collective. The same ranks with no timeout, for work of any length. A rank's death is still seen at once."""
        return self if self.store is None else replace(self, group=dist.new_group(timeout=FOREVER, backend="gloo"))

    def share(self, count: int) -> slice:
        """This rank's part of `count` things. Lower ranks get the odd ones."""
        return slice(-(-count * self.rank // self.size), -(-count * (self.rank + 1) // self.size))

    def chunks(self, count: int, size: int) -> Iterator[slice]:
        """This rank's part of `count` things, at most `size` at a time, in as many turns as every other rank's."""
        for start in range(0, count, size * self.size):
            part = self.share(min(size * self.size, count - start))
            yield slice(start + part.start, start + part.stop)

    @contextmanager
    def _collective(self, sent: int) -> Iterator[None]:
        start = time.perf_counter()
        try:
            yield
        except RuntimeError as error:
            raise dist.DistError(str(error)) from error
        self.traffic.seconds += time.perf_counter() - start
        self.traffic.bytes += sent


def current_world(device: torch.device | str, distributed: bool | World) -> World:
    """In a user's own loop: the ranks of torch.distributed's default group, if there is one and they are wanted."""
    if isinstance(distributed, World):
        return distributed
    device = torch.device(device)
    if device.type == "cuda" and device.index is None:
        device = torch.device("cuda", torch.cuda.current_device())
    if not (distributed and dist.is_initialized()):
        return World(device)
    # Sizes and flags travel between hosts' memories, which a group of NCCL alone cannot do.
    group = _with_gloo(dist.group.WORLD) if dist.get_backend() == "nccl" else None
    return World(device, dist.get_rank(), dist.get_world_size(), group=group)


@cache
def _with_gloo(default: dist.ProcessGroup) -> dist.ProcessGroup:
    return dist.new_group(backend="cpu:gloo,cuda:nccl")


def launched() -> bool:
    """Whether this process is a rank that torchrun or our launcher started."""
    return "RANK" in os.environ and "WORLD_SIZE" in os.environ


@cache
def _rendezvous(limit: timedelta) -> tuple[dist.Store, int, int]:
    """The store, the rank and the world size. Rank 0 may hold the store, so it is kept for a sweep's next job."""
    return next(dist.rendezvous("env://", timeout=limit))


@contextmanager
def joined(device: torch.device, timeout: float) -> Iterator[World]:
    """Join the job's process group, if there is one, and close it afterwards. One rank's error is raised on all."""
    if not launched():
        yield World(device)
        return
    # DDP would import this later, and its default arguments would then hold the group open for good. The others would
    # wait for a rank that has failed and gone on to a sweep's next job.
    import_module("torch.distributed.nn")
    limit = timedelta(seconds=timeout)
    shared, rank, size = _rendezvous(limit)
    store = meet(shared, rank, size, FOREVER if next(_groups) else limit)  # in a sweep rank 0 may still be exporting
    try:
        backend = "cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo"
        dist.init_process_group(backend, store=store, rank=rank, world_size=size, timeout=limit)
        yield World(device, rank, size, store)
    except Exception as error:
        # DDP has collectives of its own, and gloo's errors have no class.
        if isinstance(error, dist.DistError) or (type(error) is RuntimeError and "/gloo/" in str(error)):
            with handled(lambda number: None):  # the agent is ending its ranks just now
                raise roll_call(store, rank, size, error) from error
        announce(store, failure := failure_of(error))
        if failure is error:
            raise
        raise failure from error
    finally:
        if dist.is_initialized():
            dist.destroy_process_group()


@contextmanager
def alone(world: World) -> Iterator[None]:
    """What rank 0 does after the group has closed. Under torchrun the ranks of the other hosts sleep until it ends.

    Their agents would else give up after 300 s, and one of them may hold the rendezvous that rank 0's agent needs.
    """
    if world.store is None or "TORCHELASTIC_RUN_ID" not in os.environ:
        yield
        return
    try:
        yield
    except Exception as error:
        announce(world.store, failure_of(error))
        raise
    if world.rank == 0:
        announce(world.store, None)
    elif os.environ["GROUP_RANK"] != "0":
        await_outcome(world.store)
