"""Shuffling examples into epochs and batches, for samplers that start from given examples."""

import numpy as np

from distgnn.ops.keyed import key_of, permuted
from distgnn.sampling.batch import BatchSpec, SampledExamples


class ExampleBatches:
    """An epoch is a seeded permutation of the examples, cut into global batches; the last may be short."""

    def __init__(self, spec: BatchSpec, method: str) -> None:
        self._spec = spec
        self.steps_per_epoch = -(-spec.example_source.num_examples // spec.batch_size)
        self.summary = f"batches of {self.global_size(0):,} with {method}"

    def global_size(self, step: int) -> int:
        size = self._spec.batch_size
        return min(size, self._spec.example_source.num_examples - step % self.steps_per_epoch * size)

    def _indices(self, step: int) -> np.ndarray:
        """The numbers of the global batch's examples."""
        spec, (epoch, place) = self._spec, divmod(step, self.steps_per_epoch)
        start = place * spec.batch_size
        stop = start + self.global_size(step)
        if not spec.shuffle:
            return np.arange(start, stop)
        return permuted(key_of(spec.seed, epoch, "order"), start, stop, spec.example_source.num_examples)

    def examples(self, step: int, share: slice) -> SampledExamples:
        spec = self._spec
        return spec.example_source.sample(key_of(spec.seed, step, "examples"), self._indices(step), share)
