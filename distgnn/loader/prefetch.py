"""Preparing later batches while a GPU runs the current step: in threads on the host, and on a side stream."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from itertools import chain, islice
from typing import TypeVar

import torch
from torch import Tensor

from distgnn.distributed.world import World
from distgnn.sampling.batch import SampledBatch, SampledExamples
from distgnn.sampling.examples.epochs import ExampleBatches

Item = TypeVar("Item")
Result = TypeVar("Result")
_STEPS_AT_A_TIME = 8  # of examples; with fewer, passing Python's lock to and fro would cost more than the draw


def ahead(function: Callable[[Item], Result], items: Iterable[Item], threads: int) -> Generator[Result, None, None]:
    """`map`, with so many threads that each work an item ahead. `function` must issue no collective."""
    if not threads:
        yield from map(function, items)
        return
    with ThreadPoolExecutor(threads, "distgnn-ahead") as pool:
        submitted = (pool.submit(function, item) for item in items)
        pending = deque(islice(submitted, threads))
        while pending:
            pending.extend(islice(submitted, 1))
            yield pending.popleft().result()


def examples_of(
    batches: ExampleBatches, steps: range, world: World
) -> Generator[tuple[int, SampledExamples], None, None]:
    """Each step with this rank's examples. Beside a GPU they are drawn ahead, so that the host keeps launching."""
    device = world.device

    def draw(step: int) -> tuple[int, SampledExamples]:
        drawn = batches.examples(step, world.share(batches.global_size(step)))
        if device.type != "cuda":
            return step, drawn
        with torch.cuda.device(device):  # pinning would otherwise open a context on the first GPU
            return step, SampledExamples(drawn.examples.apply(Tensor.pin_memory), drawn.excluded)

    if device.type == "cpu":
        yield from map(draw, steps)
        return
    runs = (steps[first : first + _STEPS_AT_A_TIME] for first in range(0, len(steps), _STEPS_AT_A_TIME))
    for drawn in ahead(lambda run: list(map(draw, run)), runs, 1):
        yield from drawn


class SideStream:
    """A CUDA stream beside the main one, which is the current stream when this is made. On a CPU it does nothing."""

    def __init__(self, device: torch.device) -> None:
        self._side = torch.cuda.Stream(device) if device.type == "cuda" else None
        if self._side is not None:
            self._main = torch.cuda.current_stream(device)
            self._side.wait_stream(self._main)

    def current(self) -> AbstractContextManager[object]:
        """Within this context, kernels are queued on the side stream."""
        return nullcontext() if self._side is None else torch.cuda.stream(self._side)

    def hand_over(self, batch: SampledBatch, others: Iterable[Tensor]) -> None:
        """Let the main stream use a batch and other tensors that the side stream has made. The host does not wait."""
        if self._side is not None:
            self._main.wait_stream(self._side)
            for tensor in chain(batch.tensors(), others):
                if tensor.is_cuda:  # or the side stream could reuse its memory while the step still reads it
                    tensor.record_stream(self._main)
