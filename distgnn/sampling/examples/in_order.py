"""Examples in order of time: a pair is predicted from its source's earlier pairs.

The anchors of `PairExamples` give way to their histories. `Examples.nodes` holds the histories' distinct items, then
the positives and the negatives, and the last targets say which of those items each example has.
"""

from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from distgnn.graph.events import HISTORY_LENGTH, Histories, Stretch, histories_of
from distgnn.ops.pattern import Pattern
from distgnn.sampling.batch import Examples, SampledExamples, Subgraph
from distgnn.sampling.examples.pairs import PairExamples
from distgnn.system.errors import UserError


class Earlier(NamedTuple):
    """n histories with E entries, among the rows of a matrix of items."""

    indptr: Tensor  # int64 [n + 1]
    rows: Tensor  # int32 [E]
    back: Tensor  # int64 [E]: 0 for a history's latest item, 1 for the one before, and so on
    weight: Tensor  # float32 [E]

    def pattern(self, items: int) -> Pattern:
        return Pattern(self.indptr, self.rows, items)


def numbered(histories: Histories) -> tuple[Tensor, Earlier]:
    """The histories' distinct items, and the histories among those."""
    items, rows = np.unique(histories.items, return_inverse=True)
    arrays = histories.indptr, rows.astype(np.int32), histories.back, histories.weight
    return torch.from_numpy(items).long(), Earlier(*map(torch.from_numpy, arrays))


class ExamplesInOrder(PairExamples):
    """Every training pair but each source's first."""

    @classmethod
    def of(cls, pairs: PairExamples) -> "ExamplesInOrder":
        return cls(pairs._graph, pairs._options, pairs._relation)

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return ExamplesInOrder, (self._graph, self._options, self._relation)

    @cached_property
    def _firsts(self) -> tuple[np.ndarray, np.ndarray]:
        """For each source with pairs, the number of its first pair and that of its first example."""
        sources = self._pairs[:, 0]
        pairs = np.flatnonzero(np.concatenate([[True], sources[1:] != sources[:-1]]))
        return pairs, pairs - np.arange(len(pairs))

    @property
    def num_examples(self) -> int:
        return len(self._pairs) - len(self._firsts[0])

    def sample(self, key: int, indices: np.ndarray, share: slice) -> SampledExamples:
        events, (first_pairs, first_examples) = self._graph.events("train"), self._firsts
        assert events.order is not None
        sources = first_examples.searchsorted(indices, "right") - 1
        places = indices + sources + 1  # in the order of time
        sampled = super().sample(key, events.order[places].astype(np.int64), share)
        stretch = Stretch(events, first_pairs[sources][share], places[share])
        items, earlier = numbered(histories_of([stretch], HISTORY_LENGTH))
        examples = sampled.examples
        nodes = torch.cat([items, examples.nodes[len(examples.weight) :]])
        return replace(sampled, examples=Examples(nodes, examples.weight, (*examples.targets, *earlier)))

    def sample_within(self, key: int, subgraph: Subgraph) -> SampledExamples:
        raise UserError("task.in_order=true needs each user's items, which a subgraph lacks. Set sampler=neighbor.")

    @staticmethod
    def earlier(examples: Examples) -> Earlier:
        return Earlier(*examples.targets[-len(Earlier._fields) :])

    def parts(self, examples: Examples, rows: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The rows of the histories' items, and those of the positives and negatives as in `PairExamples`."""
        n, options = len(examples.weight), self._options
        drawn = len(examples.targets[0]) if options.shared else n * options.negatives
        items, positives, negatives = rows.split([len(rows) - n - drawn, n, drawn])
        return items, positives, negatives if options.shared else negatives.view(n, options.negatives, *rows.shape[1:])
