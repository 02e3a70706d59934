"""Prefetching on a GPU: the next batch is prepared on a side stream during the current step."""

from collections.abc import Iterator

import torch
from torch import Tensor

from distgnn.loader.batch import Batch
from distgnn.sampling.batch import SampledBatch


def on_side_stream(staged: Iterator[Batch], device: torch.device) -> Iterator[Batch]:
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
            batch = next(staged, None)
        if batch is None:
            return
        main.wait_stream(side)
        SampledBatch(batch.blocks, batch.examples).apply(hand_over)
        for tensor in batch.inputs.tensors():
            hand_over(tensor)
        yield batch
