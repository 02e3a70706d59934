"""torch's DataLoader over our DistributedSampler: each rank samples its share of a step, in workers if asked."""

from collections.abc import Generator, Iterator
from dataclasses import dataclass
from functools import cached_property
from multiprocessing import resource_tracker
from typing import Any

import torch
from torch.utils.data import DataLoader, Dataset, DistributedSampler

from distgnn.distributed.world import World
from distgnn.errors import UserError
from distgnn.launchers.machine import use_threads
from distgnn.launchers.signals import shielded
from distgnn.sampling.batch import Batches, SampledBatch, Sampler, Setting


@dataclass(frozen=True)
class Steps(Dataset[SampledBatch]):
    """Batches by (step, share). A worker gets the options and the graph's path, and maps the arrays anew."""

    sampler: Sampler
    setting: Setting
    device: torch.device

    @cached_property
    def batches(self) -> Batches:
        return self.sampler.bind(self.setting, self.device)

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        return Steps, (self.sampler, self.setting, self.batches.device)

    def __getitem__(self, index: tuple[int, slice]) -> SampledBatch:
        return self.batches.sample(*index)


class StepSampler(DistributedSampler[tuple[int, slice]]):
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
    """Workers are spawned, since a process forked after a threaded kernel aborts. Sampling on a GPU takes none."""
    on_host = dataset.batches.device.type == "cpu"
    options: dict[str, Any] = {}
    if workers and on_host:
        options = {"num_workers": workers, "prefetch_factor": prefetch, "multiprocessing_context": "spawn"}
        options |= {"persistent_workers": True, "worker_init_fn": _start_worker, "collate_fn": _shared}
        with shielded():
            resource_tracker.ensure_running()  # apart, since starting it lets the signals in again
    loader = DataLoader(
        dataset,
        batch_size=None,
        sampler=StepSampler(dataset.batches, steps, world),
        pin_memory=on_host and world.device.type == "cuda",
        generator=torch.Generator(),
        **options,
    )
    # A signal goes to the rank's whole process group, and the rank needs its workers until it has saved.
    with shielded():
        batches: Any = iter(loader)
    try:
        yield from batches
    except RuntimeError as error:
        if "shared memory" not in str(error):
            raise
        raise UserError(
            "The loader's workers ran out of shared memory in /dev/shm. Give the container more (docker run "
            "--shm-size=8g), or set loader.workers=0."
        ) from error
    finally:
        if options:  # at exit they would get SIGTERM, and be waited for in vain
            batches._shutdown_workers()


def _start_worker(worker: int) -> None:
    use_threads(1)


def _shared(batch: Any) -> SampledBatch:
    """The worker's queue would do this in a thread, where a failure loses the batch and the rank waits forever."""
    return batch.apply(torch.Tensor.share_memory_)
