"""PairTask: a built-in task on pairs or labelled edges, with a user's own loss."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields, replace
from functools import cached_property
from itertools import count
from typing import Any, Literal

import torch
from torch import Tensor, nn

from distgnn.data import TargetSpec
from distgnn.graph.catalog import Catalog
from distgnn.graph.graph import StoredGraph
from distgnn.models.view import Perturb, View
from distgnn.system.bounds import DropRate, check_fields, converted
from distgnn.system.errors import UserError
from distgnn.tasks.classify import Classify
from distgnn.tasks.contrast import AllReduce
from distgnn.tasks.custom import checked_losses, for_loss
from distgnn.tasks.labelled import SupervisedObjective
from distgnn.tasks.link import Link
from distgnn.tasks.pairs import PairObjective
from distgnn.tasks.recommend import Recommend
from distgnn.tasks.regress import Regress, Regression
from distgnn.tasks.task import Export, Objective, Outputs, Step, Task

_BUILT_IN: dict[str, tuple[Any, dict[str, Any]]] = {
    "link": (Link, {}),
    "recommend": (Recommend, {"loss": "bpr", "in_order": False}),  # each pair has its user, and negatives of its own
    "classify": (Classify, {}),
    "regress": (Regress, {}),
}
_OF_THE_LOSS = (
    "loss",
    "hardest",
    "decoder",
    "n3",
    "class_weight",
    "in_order",
)  # only the built-in loss follows these


class PairTask(Task):
    """The base class for your own loss on pairs or labelled edges. Define `loss`.

    All else is as in the built-in task that `like` names: the examples, the head, the metrics and the queries.
    """

    like: Literal["link", "recommend", "classify", "regress"] = "link"
    options: Mapping[str, Any] = {}  # that task's keys, such as {"negatives": 4}
    reads_layers: bool = False  # whether the loss needs `pairs.layers`
    needs_whole_rows = True

    @abstractmethod
    def loss(self, pairs: "EmbeddedPairs") -> Tensor:
        """[n]: each pair's loss. n may be 0."""

    @cached_property
    def _built_in(self) -> Task:
        name = type(self).__name__
        if self.like not in _BUILT_IN:
            raise UserError(f"{name}.like is {self.like!r}. Use one of {', '.join(_BUILT_IN)}.")
        cls, fixed = _BUILT_IN[self.like]
        known = [each.name for each in fields(cls) if each.name not in _OF_THE_LOSS]
        if unknown := sorted(self.options.keys() - known):
            raise UserError(f"{name}.options has {unknown[0]}. Of task={self.like}, it takes {', '.join(known)}.")
        check_fields(task := cls(**self.options, **fixed))
        return task

    def step_loss(self, objective: Objective, step: Step) -> Tensor:
        view = View(with_layers=self.reads_layers)
        losses = self.loss(EmbeddedPairs(objective, step, view, count(1)))
        losses = checked_losses(losses, len(step.examples.weight), type(self).__name__)
        if isinstance(objective, PairObjective):
            losses = losses + objective.l2(step.examples, self.options.get("l2", 0), step.penalty)
        return (losses * step.examples.weight).sum()

    def target_spec(self) -> TargetSpec:
        return self._built_in.target_spec()

    def bind(self, graph: StoredGraph) -> Objective:
        if self.like in ("classify", "regress") and graph.rows is None:
            raise UserError(
                f"{type(self).__name__} learns labels of edges. Name their column with data.edge_label. For labels of "
                "nodes, subclass NodeTask."
            )
        return self._built_in.bind(graph)

    def build_head(self, width: int, trained_on: StoredGraph | Catalog) -> nn.Module:
        return self._built_in.build_head(width, trained_on)

    def predictions(self, head: nn.Module, embeddings: Tensor, trained_on: Catalog) -> dict[str, Any]:
        return self._built_in.predictions(head, embeddings, trained_on)

    def export(self, graph: StoredGraph, outputs: Outputs) -> Export:
        return self._built_in.export(graph, outputs)

    def lengths(self, graph: StoredGraph, head: nn.Module | None = None) -> Tensor | None:
        return self._built_in.lengths(graph, head)


@dataclass(frozen=True)
class Ends:
    """Something for each node of n pairs."""

    src: Tensor  # [n, …]
    dst: Tensor  # [n, …]
    negatives: Tensor  # [n, negatives, …]; labelled edges have none


class EmbeddedPairs:
    """A rank's n pairs of one step. `src`, `dst` and `negatives` are their embeddings, shaped as in `Ends`.

    All ranks must use the same attributes and methods in the same order, also if n is 0.
    """

    def __init__(self, objective: Objective, step: Step, view: View, numbers: Iterator[int]) -> None:
        self._objective, self._step, self._view, self._numbers = objective, step, view, numbers
        self._rows, *self._layers = step.embed(view)
        ends = self._ends(self._rows)
        self.src, self.dst, self.negatives = ends.src, ends.dst, ends.negatives

    def _ends(self, rows: Tensor) -> Ends:
        if isinstance(self._objective, PairObjective):
            return Ends(*self._objective.example_source.parts(self._step.examples, rows))
        return Ends(rows[0::2], rows[1::2], rows[0::2, None][:, :0])

    @cached_property
    def nodes(self) -> Ends:
        """The nodes' indices in the graph."""
        return self._ends(self._step.nodes())

    @property
    def layers(self) -> list[Ends]:
        """The model's input, and then each layer's output."""
        if not self._layers:
            raise UserError("pairs.layers needs reads_layers = True in the PairTask's class.")
        return list(map(self._ends, self._layers))

    @cached_property
    def outputs(self) -> Tensor:
        """For labelled edges, the head's [n, classes] logits, or its [n, columns] standardised numbers."""
        return self._labelled.training_outputs(self._step.examples, self._rows, self._step.head)

    @property
    def labels(self) -> Tensor:
        """For labelled edges: int64 [n] classes, rows of 0 and 1, or standardised numbers that may be NaN."""
        objective, labels = self._labelled, self._step.examples.targets[0]
        return (
            objective.standardized(labels, self._step.head) if isinstance(objective, Regression) else for_loss(labels)
        )

    @property
    def _labelled(self) -> SupervisedObjective:
        if not isinstance(self._objective, SupervisedObjective):
            raise UserError('Only labelled edges have outputs and labels. Set like = "classify" or "regress".')
        return self._objective

    def view(self, perturb: Perturb | None = None, drop_edges: float = 0.0) -> "EmbeddedPairs":
        """The same pairs from another forward pass, with its own dropout masks.

        `perturb(h, noise)` replaces each layer's output, where `noise` is uniform on [0, 1). `drop_edges` is the share
        of the edges to leave out.
        """
        share = converted("drop_edges", drop_edges, DropRate) if drop_edges else 0.0
        view = replace(self._view, number=next(self._numbers), perturb=perturb, drop_edges=share)
        return EmbeddedPairs(self._objective, self._step, view, self._numbers)

    def gather(self, x: Tensor) -> Tensor:
        """The rows `x` of all ranks in the order of the whole batch, with gradients. A subgraph is its own batch."""
        world = self._step.world
        if world.size == 1:
            return x
        counts = world.gather(len(x))
        before, after = (
            x.new_zeros(sum(part), *x.shape[1:]) for part in (counts[: world.rank], counts[world.rank + 1 :])
        )
        return AllReduce.apply(torch.cat([before, x, after]), world)
