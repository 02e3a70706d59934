"""Shuffling examples into epochs and batches, for samplers that start from given examples."""

import numpy as np

from distgnn.ops.keyed import key_of, permuted
from distgnn.sampling.batch import SampledExamples, Setting


class ExampleBatches:
    """An epoch is a seeded permutation of the examples, cut into global batches; the last may be short."""

    def __init__(self, setting: Setting, method: str) -> None:
        self._setting = setting
        self.steps_per_epoch = -(-setting.example_sampler.num_examples // setting.batch_size)
        self.summary = f"batches of {self.global_size(0):,} with {method}"

    def global_size(self, step: int) -> int:
        size = self._setting.batch_size
        return min(size, self._setting.example_sampler.num_examples - step % self.steps_per_epoch * size)

    def _indices(self, step: int) -> np.ndarray:
        """The numbers of the global batch's examples."""
        setting, (epoch, place) = self._setting, divmod(step, self.steps_per_epoch)
        start = place * setting.batch_size
        stop = start + self.global_size(step)
        if not setting.shuffle:
            return np.arange(start, stop)
        return permuted(key_of(setting.seed, epoch, "order"), start, stop, setting.example_sampler.num_examples)

    def examples(self, step: int, share: slice) -> SampledExamples:
        setting = self._setting
        return setting.example_sampler.sample(key_of(setting.seed, step, "examples"), self._indices(step), share)
