"""World: the process group, and the collectives that we use. A single rank needs no group."""

import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from datetime import timedelta
from functools import cache
from importlib import import_module
from itertools import count, pairwise
from typing import TypeVar, cast

import torch
import torch.distributed as dist
from torch import Tensor

from distgnn.distributed import shared_memory
from distgnn.distributed.rendezvous import FOREVER, announce, await_outcome, meet, roll_call
from distgnn.distributed.watch import WATCHDOG_DELAY, Watch
from distgnn.system.errors import RunError, UserError
from distgnn.system.failures import CONTINUES, Lost, failure_of, report_and_exit
from distgnn.system.machine import local_size
from distgnn.system.signals import handled

T = TypeVar("T")
CUDA_BACKEND = "cpu:gloo,cuda:nccl"  # sizes and flags are on the host, and travel by gloo
_SMALL_SUM = 2**22  # bytes of all ranks together, up to which each may as well get all the others' terms
_groups = count()  # how many this process has joined; a sweep joins one per job


@dataclass
class Traffic:
    """The number of collectives that a rank has issued, and their bytes."""

    issued: int = 0
    bytes: int = 0  # sent to other ranks
    timer: Callable[[], AbstractContextManager[None]] = nullcontext  # times each wait for a collective


@dataclass(frozen=True)
class World:
    """The ranks of a job, as one of them sees them. All must issue the same collectives in the same order.

    That holds across groups too: NCCL can deadlock otherwise. So no thread of ours issues any.
    """

    device: torch.device
    rank: int = 0
    size: int = 1
    store: dist.Store | None = None  # None in a user's own process group
    traffic: Traffic = field(default_factory=Traffic)
    group: dist.ProcessGroup | None = None  # None is the default group
    staging_group: dist.ProcessGroup | None = None  # only on GPUs
    members: range | None = None  # see `among`: these ranks' numbers in the process group
    memory: shared_memory.SharedMemory | None = None  # carries rows and small sums if all ranks are on one host's CPU

    def among(self, members: range) -> "World":
        """Some of the ranks, this one included, as a world of their own. It needs no new process group.

        Its collectives are those of all ranks, in which nothing passes between this world and another. So the other
        ranks must issue the same collectives at the same time, in worlds of the same size.
        """
        if len(members) == self.size:
            return self
        if len(members) == 1:
            return World(self.device, traffic=self.traffic)
        return replace(self, rank=members.index(self.rank), size=len(members), members=members)

    @property
    def staging(self) -> "World":
        """The same ranks on a second communicator, so that staging the next batch need not queue behind the step."""
        return self if self.staging_group is None else replace(self, group=self.staging_group)

    @property
    def has_group(self) -> bool:
        return self.store is not None or self.size > 1

    @property
    def backend(self) -> str:
        if not self.has_group:
            return "no process group"
        return "nccl" if self.device.type == "cuda" and "nccl" in CUDA_BACKEND else "gloo"

    def all_reduce(self, tensor: Tensor) -> Tensor:
        """The sum over all ranks, in place."""
        if self.members or (self.memory and tensor.nbytes * self.size <= _SMALL_SUM):
            return tensor.copy_(self._start_sharing(tensor)().sum(0))
        if self.has_group:
            with self._collective(self._ring_bytes(tensor)):
                dist.all_reduce(tensor, group=self.group)
        return tensor

    def _start_sharing(self, tensor: Tensor) -> Callable[[], Tensor]:
        """Returns a function that waits for all ranks' tensors, stacked."""
        return self.start_all_to_all(tensor.expand(self.size, *tensor.shape), [1] * self.size, [1] * self.size)

    def start_all_reduce(self, tensor: Tensor) -> dist.Work:
        """Start `all_reduce`. It needs a process group."""
        self.traffic.issued += 1
        self.traffic.bytes += self._ring_bytes(tensor)
        with _as_dist_error():
            return dist.all_reduce(tensor, group=self.group, async_op=True)

    def _ring_bytes(self, tensor: Tensor) -> int:
        return 2 * tensor.nbytes * (self.size - 1) // self.size

    def start_any_rank(self, *flags: bool) -> Callable[[], list[bool]]:
        """Start `any_rank`. Returns a function that waits for the answer."""
        if self.size == 1:
            return lambda: list(flags)
        if self.memory:
            arrived = self._start_sharing(torch.tensor(flags, dtype=torch.bool))
            return lambda: arrived().any(0).tolist()
        work = self.start_all_reduce(counts := torch.tensor(flags, dtype=torch.int32))

        def answer() -> list[bool]:
            with _as_dist_error():
                work.wait()
            return counts.bool().tolist()

        return answer

    def any_rank(self, *flags: bool) -> list[bool]:
        """Whether each flag is set on some rank. Flags travel by gloo, so that no GPU is waited for."""
        return self.start_any_rank(*flags)()

    def gather(self, value: T) -> list[T]:
        """Every rank's value, on every rank."""
        if not self.has_group:
            return [value]
        values = [value] * dist.get_world_size(self.group)
        with self._collective(0):
            dist.all_gather_object(values, value, self.group)
        return [values[rank] for rank in self.members] if self.members else values

    def together(self, action: Callable[[], T]) -> list[T]:
        """Run `action`, and return every rank's result. A UserError or RunError on any rank is raised on all."""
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
        return self.start_all_to_all(tensor, send, receive)()

    def start_all_to_all(
        self, tensor: Tensor, send: list[int], receive: list[int], out: Tensor | None = None
    ) -> Callable[[], Tensor]:
        """Start `all_to_all`. Returns a function that waits for the rows, which are written to `out` if it is given."""
        result = tensor.new_empty(sum(receive), *tensor.shape[1:]) if out is None else out
        with self._collective(tensor.nbytes * (len(tensor) - send[self.rank]) // max(len(tensor), 1)):
            send, receive = self._for_all_ranks(send), self._for_all_ranks(receive)
            operands = result, tensor.contiguous(), receive, send
            if self.memory:
                wait = self.memory.start(*operands)
            else:
                wait = dist.all_to_all_single(*operands, self.group, async_op=True).wait

        def received() -> Tensor:
            with _as_dist_error(), self.traffic.timer():
                wait()
            return result

        return received

    def _for_all_ranks(self, counts: list[int]) -> list[int]:
        if not self.members:
            return counts
        own = dict(zip(self.members, counts, strict=True))
        return [own.get(rank, 0) for rank in range(dist.get_world_size(self.group))]

    def patient(self) -> "World":
        """Collective. The same ranks with no timeout, for work of any length. A rank's death is still seen at once."""
        if self.store is None:
            return self
        return replace(self, group=dist.new_group(timeout=FOREVER, backend="gloo"), traffic=Traffic(), memory=None)

    def share(self, count: int) -> slice:
        """This rank's part of `count` things. The parts differ by at most one, and rank 0's is never the smaller."""
        return slice(-(-count * self.rank // self.size), -(-count * (self.rank + 1) // self.size))

    def shares(self, count: int) -> list[int]:
        """The sizes of all ranks' parts."""
        return [
            stop - start for start, stop in pairwise(-(-count * rank // self.size) for rank in range(self.size + 1))
        ]

    def chunks(self, count: int, size: int) -> Iterator[slice]:
        """This rank's part of `count` things, at most `size` at a time, in as many turns as every other rank's."""
        for start in range(0, count, size * self.size):
            part = self.share(min(size * self.size, count - start))
            yield slice(start + part.start, start + part.stop)

    @contextmanager
    def _collective(self, sent: int) -> Iterator[None]:
        self.traffic.issued += 1
        self.traffic.bytes += sent
        with _as_dist_error(), self.traffic.timer():
            yield


@contextmanager
def _as_dist_error() -> Iterator[None]:
    """Raise gloo's errors, which are plain RuntimeErrors, as DistError."""
    try:
        yield
    except (torch.OutOfMemoryError, torch.AcceleratorError):  # these are local to this rank
        raise
    except RuntimeError as error:
        raise dist.DistError(str(error)) from error


def _is_collective_error(error: Exception) -> bool:
    """Whether a collective has failed. DDP raises gloo's errors as plain RuntimeErrors, so the text must tell.

    Each names a source file of gloo, except the one that other pending collectives get after a timeout.
    """
    of_gloo = type(error) is RuntimeError and ("/gloo/" in str(error) or "timeout caused pair closure" in str(error))
    return of_gloo or isinstance(error, dist.DistError)


def current_world(device: torch.device | str, distributed: bool | World) -> World:
    """In a user's own loop: the ranks of torch.distributed's default group, if there is one and they are wanted."""
    if isinstance(distributed, World):
        return distributed
    device = torch.device(device)
    if device.type == "cuda" and device.index is None:
        device = torch.device("cuda", torch.cuda.current_device())
    if not (distributed and dist.is_initialized()):
        return World(device)
    world = World(device, dist.get_rank(), dist.get_world_size())
    # `get_backend` gives only what was asked for, which may be nothing, "nccl" or "cuda:nccl" for the same group.
    backends = dict(pair.split(":") for pair in dist.get_backend_config().split(","))
    if "cpu" in backends and backends.get("cuda") != "nccl":
        return world
    both = ",".join(map(":".join, ({"cpu": "gloo"} | backends).items()))
    steps, staging = (_group(dist.group.WORLD, both, purpose) for purpose in ("steps", "staging"))
    return replace(world, group=steps, staging_group=staging)


@cache
def _group(default: dist.ProcessGroup, backend: str, purpose: str) -> dist.ProcessGroup:
    """One per default group and purpose. A group of NCCL alone cannot carry the host's tensors."""
    return dist.new_group(backend=backend)


def launched() -> bool:
    """Whether this process is a rank that torchrun or our launcher started."""
    return "RANK" in os.environ and "WORLD_SIZE" in os.environ


@cache
def _rendezvous(limit: timedelta) -> tuple[dist.Store, int, int]:
    """The store, the rank and the world size. Rank 0 may hold the store, so it is kept for a sweep's next job."""
    return next(dist.rendezvous("env://", timeout=limit))


@contextmanager
def joined(device: torch.device, timeout: float) -> Iterator[World]:
    """Join the job's process group, if there is one, and close it afterwards. One rank's error is raised on all.

    On GPUs an error is raised only if all ranks meet it. Otherwise each rank reports it and ends its process.
    """
    if not launched():
        yield World(device)
        return
    # Imported before the group exists. Otherwise DDP imports it later, its default arguments keep the group open for
    # good, and the other ranks wait for one that has failed and gone on to a sweep's next job.
    import_module("torch.distributed.nn")
    limit = timedelta(seconds=min(timeout, 10**8))  # the clocks of torch and Python overflow beyond some years
    shared, rank, size = _rendezvous(limit)
    store = meet(shared, rank, size, FOREVER if next(_groups) else limit)  # in a sweep rank 0 may still be exporting
    world, watch = World(device, rank, size, store), None
    if device.type != "cpu" and size > 1:
        watch = Watch(store, rank, size, timeout, lambda: world.traffic.issued)
        limit += timedelta(seconds=WATCHDOG_DELAY)
        # CUDA may otherwise start two communicators' kernels in different orders on two GPUs, and so deadlock.
        os.environ.setdefault("NCCL_LAUNCH_ORDER_IMPLICIT", "1")
    try:
        backend = CUDA_BACKEND if device.type == "cuda" else "gloo"
        dist.init_process_group(backend, store=store, rank=rank, world_size=size, timeout=limit)
        if device.type == "cpu" and 1 < size == local_size() and shared_memory.IS_AVAILABLE:
            world = replace(world, memory=shared_memory.SharedMemory(rank, world.gather, limit.total_seconds()))
        yield replace(world, staging_group=dist.new_group(timeout=limit)) if watch else world
    except Exception as error:
        broken = _is_collective_error(error)
        if broken:
            with handled(lambda number: None):  # the agent is ending its ranks just now
                failure = roll_call(store, rank, size, error)
        else:
            failure = failure_of(error)
        if watch or not broken:
            announce(store, failure)
        if watch:
            watch.stop()
            with handled(lambda number: None):
                if not watch.all_stop_here() or broken or isinstance(error, torch.AcceleratorError):
                    report_and_exit(failure)
        if failure is error:
            raise
        raise failure from error
    except (KeyboardInterrupt, SystemExit):
        if watch:
            announce(store, failure := Lost(f"Rank {rank} was interrupted. {CONTINUES}"))
            report_and_exit(failure)
        raise
    finally:
        if watch:
            watch.stop()
        if world.memory:
            world.memory.close()
        if dist.is_initialized():
            dist.destroy_process_group()


@contextmanager
def alone(world: World) -> Iterator[None]:
    """Wraps what rank 0 does after the group has closed. Under torchrun, other hosts' ranks wait until it is done.

    Otherwise their agents give up after 300 s, and one of them may hold the rendezvous that rank 0's agent needs.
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
