"""Sampling a rank's share of each step through torch's DataLoader, in worker processes if asked."""

import os
import pickle
import signal
import sys
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager, nullcontext
from dataclasses import dataclass
from functools import cached_property
from itertools import starmap
from types import ModuleType
from typing import Any

import torch
from torch.utils.data import DataLoader, Dataset, DistributedSampler, _utils

from distgnn.distributed.world import World
from distgnn.loader.prefetch import examples_of
from distgnn.sampling.batch import Batches, BatchSpec, SampledBatch, Sampler
from distgnn.sampling.neighbor import NeighborBatches
from distgnn.system.environment import role
from distgnn.system.errors import UserError
from distgnn.system.failures import CONTINUES, REPORTS, Failure, Lost
from distgnn.system.machine import use_threads
from distgnn.system.signals import shielded, start_resource_tracker

_NO_SHARED_MEMORY = (
    "The loader's workers ran out of shared memory in /dev/shm. Give the container more (docker run --shm-size=8g), or "
    "set loader.workers=0."
)


@dataclass(frozen=True)
class Steps(Dataset[SampledBatch]):
    """A dataset of batches, indexed by (step, share). A worker gets it without the arrays, and maps them itself."""

    sampler: Sampler
    spec: BatchSpec
    device: torch.device

    @cached_property
    def batches(self) -> Batches:
        return self.sampler.bind(self.spec, self.device)

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        return Steps, (self.sampler, self.spec, self.batches.device)

    def __getitem__(self, index: tuple[int, slice]) -> SampledBatch:
        return self.batches.sample(*index)


class StepShares(DistributedSampler[tuple[int, slice]]):
    """This rank's share of each step. Nothing is padded or dropped, so a share may be empty."""

    def __init__(self, batches: Batches, steps: range, world: World) -> None:
        super().__init__(steps, world.size, world.rank, shuffle=False)  # type: ignore[arg-type]
        self._batches, self._steps, self._world = batches, steps, world

    def __iter__(self) -> Iterator[tuple[int, slice]]:
        return ((step, self._world.share(self._batches.global_size(step))) for step in self._steps)

    def __len__(self) -> int:
        return len(self._steps)


def load(
    dataset: Steps, steps: range, world: World, workers: int, prefetch: int
) -> Generator[SampledBatch, None, None]:
    """Yield this rank's share of each step. Workers are used only for sampling on the CPU.

    They are spawned, because a process that is forked after a threaded kernel has run aborts.
    """
    on_host = dataset.batches.device.type == "cpu"
    if not on_host and isinstance(dataset.batches, NeighborBatches):
        with closing(examples_of(dataset.batches, steps, world)) as drawn:
            yield from starmap(dataset.batches.around, drawn)
        return
    options: dict[str, Any] = {}
    if workers and on_host:
        options = {"num_workers": workers, "prefetch_factor": prefetch, "multiprocessing_context": "spawn"}
        options |= {"persistent_workers": True, "worker_init_fn": _start_worker, "collate_fn": _to_shared_memory}
        start_resource_tracker()
    loader = DataLoader(
        dataset,
        batch_size=None,
        sampler=StepShares(dataset.batches, steps, world),
        pin_memory=on_host and world.device.type == "cuda",
        generator=torch.Generator(),
        **options,
    )
    # A signal goes to the rank's whole process group, and the rank needs its workers until it has saved.
    with shielded(), _without_main() if options and not _names_main(dataset) else nullcontext():
        batches: Any = iter(loader)
    if options:  # torch would raise a worker's death from a signal handler, in the middle of any step or collective
        _utils.signal_handling._remove_worker_pids(id(batches))
        batches._worker_pids_set = False
    try:
        yield from batches
    except (RuntimeError, OSError, EOFError) as error:
        if "shared memory" in str(error):
            raise UserError(_NO_SHARED_MEMORY) from error
        if options and (death := _dead_worker(batches._workers, world)):
            raise death from error
        raise
    finally:
        if options:  # torch would stop them at exit with SIGTERM, which they block, and wait for them
            batches._shutdown_workers()


def _names_main(dataset: Steps) -> bool:
    """Whether a worker needs a class that the user's script defines."""
    return b"__main__" in pickle.dumps(dataset, 5, buffer_callback=lambda array: None)


@contextmanager
def _without_main() -> Iterator[None]:
    """Processes that are spawned here do not run the user's script again, so it needs no `__main__` guard."""
    main, sys.modules["__main__"] = sys.modules["__main__"], ModuleType("__main__")
    try:
        yield
    finally:
        sys.modules["__main__"] = main


def _dead_worker(workers: list[Any], world: World) -> Failure | None:
    """The error for a worker that has died, if any. It waits up to a second, since the connection breaks first."""
    for number, worker in enumerate(workers):
        worker.join(1 / len(workers))
        if not (status := worker.exitcode):
            continue
        if status == -signal.SIGBUS:
            return UserError(_NO_SHARED_MEMORY)
        end = f"ended with status {status}" if status > 0 else f"was ended by signal {-status}"
        end += f" ({signal.strsignal(-status)})" if status < 0 else ""
        end += ", as happens when the host runs out of memory" if status == -signal.SIGKILL else ""
        can_resume = role.get() is not None or REPORTS in os.environ  # a user's own loop has no checkpoints
        return Lost(f"Loader worker {number} of rank {world.rank} {end}." + f" {CONTINUES}" * can_resume)
    return None


def _start_worker(worker: int) -> None:
    use_threads(1)


def _to_shared_memory(batch: Any) -> SampledBatch:
    """Done here, because the worker's queue would do it in a thread, where a failure leaves the rank waiting."""
    return batch.apply(torch.Tensor.share_memory_)
