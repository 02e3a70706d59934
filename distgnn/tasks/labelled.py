"""Labelled examples, and the base of the supervised tasks."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from copy import copy
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from distgnn.graph.graph import SPLITS, Split, StoredGraph
from distgnn.sampling.batch import Examples, ExampleSource
from distgnn.sampling.examples.nodes import NodeExamples
from distgnn.tasks.task import Objective, Outputs, fixed_sample

_CHUNK, _OUTPUTS = 2**14, 2**24  # the most examples, and outputs of the head, at a time


class Labelled(ABC):
    """A graph's labelled nodes or edges. A member is one's number, and its row is the head's input for it."""

    noun: str  # plural, for reports
    splits: tuple[Split, ...] = SPLITS  # those that can be measured
    example_source: ExampleSource  # its examples have their labels in targets[0]

    @abstractmethod
    def members(self, split: Split) -> np.ndarray: ...

    @abstractmethod
    def nodes(self, members: np.ndarray) -> np.ndarray:
        """The ascending nodes whose embeddings make the members' rows."""

    @abstractmethod
    def targets(self, members: np.ndarray) -> Tensor: ...

    @abstractmethod
    def training_rows(self, examples: Examples, embeddings: Tensor) -> Tensor:
        """A row per example, from the embeddings of examples.nodes."""

    @abstractmethod
    def rows(self, members: np.ndarray, outputs: Outputs) -> Tensor:
        """Collective: a row per member."""


class LabelledNodes(Labelled):
    noun = "nodes"
    example_source: NodeExamples

    def __init__(self, graph: StoredGraph, targets: np.ndarray | None = None) -> None:
        """`targets` has a row per node of the target type. By default they are the labels."""
        self._graph, self.example_source = graph, NodeExamples(graph, values=targets)

    def members(self, split: Split) -> np.ndarray:
        return self._graph.nodes(split)

    def nodes(self, members: np.ndarray) -> np.ndarray:
        return members

    def targets(self, members: np.ndarray) -> Tensor:
        return self.example_source.targets(members)[0]

    def training_rows(self, examples: Examples, embeddings: Tensor) -> Tensor:
        return embeddings

    def rows(self, members: np.ndarray, outputs: Outputs) -> Tensor:
        return outputs.fetch(torch.tensor(members), self.example_source.times(members))


class SupervisedObjective(Objective):
    def __init__(self, labelled: Labelled, outputs: int = 1) -> None:
        """`outputs` is the number of values that the head gives per example."""
        self.chunk_size = min(_CHUNK, _OUTPUTS // outputs)
        self.labelled, self.example_source = labelled, labelled.example_source
        self.splits = labelled.splits
        self._samples: dict[Split, np.ndarray] = {}

    def members(self, split: Split) -> np.ndarray:
        return self._samples[split] if split in self._samples else self.labelled.members(split)

    def on_sample(self, limit: int) -> Self:
        sampled = copy(self)
        sampled._samples = {"val": fixed_sample(self.members("val"), limit)}
        return sampled

    def validation_nodes(self, limit: int) -> np.ndarray:
        return self.labelled.nodes(self.members("val"))

    def targets(self, split: Split) -> Tensor:
        return self.labelled.targets(self.members(split))

    def training_outputs(self, examples: Examples, embeddings: Tensor, head: nn.Module) -> Tensor:
        return head(self.labelled.training_rows(examples, embeddings))

    def scored(self, members: np.ndarray, outputs: Outputs) -> Iterator[tuple[Tensor, Tensor]]:
        """Collective: the head's outputs and the targets of this rank's share of the members, a chunk at a time."""
        for part in outputs.world.chunks(len(members), self.chunk_size):
            yield outputs.head(self.labelled.rows(members[part], outputs)).cpu(), self.labelled.targets(members[part])

    def gathered(
        self, members: np.ndarray, outputs: Outputs, keep: Callable[[Tensor], Tensor] = lambda values: values
    ) -> tuple[Tensor, Tensor]:
        """Collective: keep(the head's outputs) and the targets of all the members, in order, on every rank."""
        by_rank = outputs.world.gather([keep(values) for values, _ in self.scored(members, outputs)])
        in_order = [values for turn in zip(*by_rank, strict=True) for values in turn]
        return torch.cat(in_order), self.labelled.targets(members)

    def size(self, split: Split) -> int:
        return len(self.members(split))

    def counts(self, split: Split, limit: int) -> dict[str, int]:
        return {self.labelled.noun: self.size(split)}
