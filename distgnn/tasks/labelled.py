"""Labelled examples, and the base of the supervised tasks."""

from collections.abc import Callable, Iterator
from copy import copy
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from distgnn.graph.examples import ExampleTable
from distgnn.graph.graph import SPLITS, Split, StoredGraph
from distgnn.sampling.batch import Examples
from distgnn.sampling.examples.labelled import LabelledExamples
from distgnn.tasks.heads import head_inputs
from distgnn.tasks.task import Objective, Outputs, distinct, fixed_sample

_CHUNK, _OUTPUTS = 2**14, 2**24  # the most examples, and outputs of the head, at a time


class Labelled:
    """A graph's labelled examples. A member is one's number, and its row is the head's input for it."""

    def __init__(self, graph: StoredGraph, targets: np.ndarray | None = None) -> None:
        """`targets` stand in for the graph's labels."""
        self._graph, self.example_source = graph, LabelledExamples(graph, targets)
        on_edges, self.has_table = graph.target_relation is not None, graph.has_table
        self.noun = "edges" if on_edges else "nodes" if graph.rows is None else "examples"
        # Without time, a training edge's own message is in the embeddings of its ends, so it cannot be measured.
        self.splits = SPLITS[1:] if on_edges else SPLITS

    def members(self, split: Split) -> np.ndarray:
        return self._graph.members(split)

    def nodes(self, members: np.ndarray) -> np.ndarray:
        """The ascending nodes whose embeddings make the members' rows."""
        rows = self._graph.rows
        return members if rows is None else distinct(rows.ends[members], self._graph.num_nodes)

    def targets(self, members: np.ndarray) -> Tensor:
        return self.example_source.labels(members)

    def training_rows(self, examples: Examples, embeddings: Tensor) -> Tensor:
        """A row per example, from the embeddings of examples.nodes."""
        return head_inputs(embeddings, *examples.targets[1:])

    def rows(self, members: np.ndarray, outputs: Outputs) -> Tensor:
        """Collective: a row per member."""
        return self.rows_of(self._graph.examples(members), outputs)

    def rows_of(self, table: ExampleTable, outputs: Outputs) -> Tensor:
        """The same for any examples on this graph."""
        source = self.example_source
        return head_inputs(outputs.fetch(*source.seeds(table)), *source.described(table))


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
