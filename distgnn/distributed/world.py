"""The process group, behind the few collectives that we use. A world of one rank needs no group."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import timedelta
from itertools import count
from typing import Any, TypeVar, cast

import torch
import torch.distributed as dist
from torch import Tensor

from distgnn.errors import RunError, UserError

T = TypeVar("T")
_ROLL_CALL_SECONDS = 3
_ARRIVAL = timedelta(hours=6)  # a host may have to prepare or partition the graph first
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
    store: dist.Store | None = None
    traffic: Traffic = field(default_factory=Traffic)

    @property
    def backend(self) -> str:
        return "no process group" if self.store is None else "nccl" if self.device.type == "cuda" else "gloo"

    def sum(self, tensor: Tensor) -> Tensor:
        """The sum over all ranks, in place."""
        if self.store is not None:
            with self._collective(2 * tensor.nbytes * (self.size - 1) // self.size):
                dist.all_reduce(tensor)
        return tensor

    def any(self, *flags: bool) -> list[bool]:
        """Whether each flag is set on some rank. Flags travel by gloo, so that no GPU is waited for."""
        return list(flags) if self.store is None else self.sum(torch.tensor(flags, dtype=torch.int32)).bool().tolist()

    def gather(self, value: T) -> list[T]:
        """Every rank's value, on every rank."""
        values = [value] * self.size
        if self.store is not None:
            with self._collective(0):
                dist.all_gather_object(values, value)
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

    def exchange(self, tensor: Tensor, send: list[int], receive: list[int]) -> Tensor:
        """Send the next send[r] rows to rank r, and return the receive[r] rows from each rank r, in order."""
        result = tensor.new_empty(sum(receive), *tensor.shape[1:])
        with self._collective(tensor.nbytes * (len(tensor) - send[self.rank]) // max(len(tensor), 1)):
            dist.all_to_all_single(result, tensor.contiguous(), receive, send)
        return result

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
            raise RunError(f"{self._roll_call()} The same command continues from the last checkpoint.") from error
        self.traffic.seconds += time.perf_counter() - start
        self.traffic.bytes += sent

    def _roll_call(self) -> str:
        """After a collective has failed: the ranks that do not report here are the dead or hung ones."""
        assert self.store is not None
        try:
            self.store.set(f"present/{self.rank}", "")
            time.sleep(_ROLL_CALL_SECONDS)
            absent = [str(rank) for rank in range(self.size) if not self.store.check([f"present/{rank}"])]
        except RuntimeError:
            return "The host of rank 0 died or cannot be reached."
        if not absent:
            return "The ranks lost contact with each other."
        return f"Rank {', '.join(absent)} died, or hung for longer than launch.timeout."


def launched() -> bool:
    """Whether this process is a rank that torchrun or our launcher started."""
    return "RANK" in os.environ and "WORLD_SIZE" in os.environ


@contextmanager
def joined(device: torch.device, timeout: float) -> Iterator[World]:
    """Join the job's process group, if there is one, and close it afterwards."""
    if not launched():
        yield World(device)
        return
    limit = timedelta(seconds=timeout)
    shared, rank, size = next(dist.rendezvous("env://", timeout=limit))
    # The agent's store outlives a restart, and would hand out the addresses of the ranks before it.
    store = dist.PrefixStore(f"distgnn/{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}/{next(_groups)}", shared)
    store.set(f"arrived/{rank}", "")
    store.wait([f"arrived/{other}" for other in range(size)], _ARRIVAL)
    options: dict[str, Any] = {"backend": "cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo"}
    dist.init_process_group(store=store, rank=rank, world_size=size, timeout=limit, **options)
    try:
        yield World(device, rank, size, store)
    finally:
        dist.destroy_process_group()
