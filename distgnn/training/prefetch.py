"""Batches and their features on the rank's device. On a GPU the next is staged on a side stream during this step."""

from collections.abc import Iterator

import torch
from torch import Tensor

from distgnn.models.inputs import InputBatch, InputStore
from distgnn.ops import Gathered
from distgnn.sampling.batch import Batch
from distgnn.training.clock import Clock

Fed = tuple[Batch, InputBatch]


def prefetch_inputs(batches: Iterator[Batch], store: InputStore, device: torch.device, clock: Clock) -> Iterator[Fed]:
    def stage() -> Fed | None:
        with clock("sampling"):
            batch = next(batches, None)
        if batch is None:
            return None
        with clock("fetching"):
            batch = batch.apply(lambda x: x.to(device, non_blocking=True)) if device.type != "cpu" else batch
            return batch, store.gather(batch.blocks[0].nodes)

    staged = iter(stage, None)
    return on_side_stream(staged, device) if device.type == "cuda" else staged


def on_side_stream(staged: Iterator[Fed], device: torch.device) -> Iterator[Fed]:
    """Kernels are only queued when a step returns, so the staging that follows overlaps them."""
    streams = torch.get_device_module(device)
    side, main = streams.Stream(), streams.current_stream()
    side.wait_stream(main)

    def hand_over(tensor: Tensor) -> Tensor:
        if tensor.is_cuda:
            tensor.record_stream(main)  # or the side stream could reuse its memory while the step still reads it
        return tensor

    while True:
        with streams.stream(side):
            fed = next(staged, None)
        if fed is None:
            return
        main.wait_stream(side)
        batch, input_batch = fed
        batch.apply(hand_over)
        for part in (
            *input_batch.features,
            *input_batch.feature_positions,
            input_batch.rows,
            input_batch.row_positions,
        ):
            if part is not None:
                hand_over(part.index if isinstance(part, Gathered) else part)
        yield fed
