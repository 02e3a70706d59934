"""Prefetching on a GPU: the next batch is prepared on a side stream while the current step runs."""

from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext

import torch
from torch import Tensor

from distgnn.sampling.batch import SampledBatch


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
            batch.apply(self._record)
            for tensor in others:
                self._record(tensor)

    def _record(self, tensor: Tensor) -> Tensor:
        if tensor.is_cuda:
            tensor.record_stream(self._main)  # or the side stream could reuse its memory while the step still reads it
        return tensor
