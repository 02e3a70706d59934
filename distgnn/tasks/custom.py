"""NodeTask, the base class of users' own tasks on nodes."""

from abc import abstractmethod
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from distgnn.data import TargetSpec
from distgnn.distributed.world import World
from distgnn.graph.catalog import Catalog
from distgnn.graph.graph import Split, StoredGraph
from distgnn.sampling.batch import Examples
from distgnn.system.errors import UserError
from distgnn.tasks.heads import head_for
from distgnn.tasks.labelled import Labelled, SupervisedObjective
from distgnn.tasks.task import Metrics, Objective, Outputs, Penalty, Task, fixed_sample


class NodeTask(Task):
    """The base class for your own task on labelled nodes. Define `head` and `loss`; the trainer does the rest."""

    metrics: tuple[str, ...] = ("loss",)  # those of `evaluate`; the first picks the best model
    lower_is_better: tuple[str, ...] = ()  # "loss" always is
    target: str | None = None  # the node type, where several have labels
    numeric: bool = False  # whether the label columns hold numbers to predict, and not classes

    def targets(self, graph: StoredGraph) -> Any:
        """An array or tensor with a row for each row of `graph.labels`. By default the labels."""
        return None

    @abstractmethod
    def head(self, width: int, classes: list[str]) -> nn.Module:
        """A module from embeddings [n, width] to outputs [n, …]."""

    @abstractmethod
    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """[n]: each example's loss. n may be 0."""

    def evaluate(self, outputs: Tensor, targets: Tensor) -> dict[str, Any]:
        """The `metrics` of a whole split. The mean loss is added as "loss"."""
        return {}

    def predict(self, outputs: Tensor, classes: list[str]) -> dict[str, Any]:
        """The columns of `predict` for some nodes: tensors, arrays or lists, with a value per node."""
        return {f"output_{place}": column for place, column in enumerate(outputs.view(len(outputs), -1).T)}

    def target_spec(self) -> TargetSpec:
        return TargetSpec(kind="values" if self.numeric else "nodes", target=self.target)

    def bind(self, graph: StoredGraph) -> Objective:
        return _NodeObjective(self, graph)

    def build_head(self, width: int, trained_on: StoredGraph | Catalog) -> nn.Module:
        return head_for(trained_on, width, lambda inputs: self.head(inputs, trained_on.classes))

    def predictions(self, head: nn.Module, embeddings: Tensor, trained_on: Catalog) -> dict[str, Any]:
        columns = self.predict(head(embeddings), trained_on.classes)
        return {name: x.numpy() if isinstance(x, Tensor) else x for name, x in columns.items()}


class _NodeObjective(SupervisedObjective):
    def __init__(self, task: NodeTask, graph: StoredGraph) -> None:
        if len(graph.example_types) > 1:
            raise UserError("A NodeTask learns labels of nodes. For those of edges, set task=classify or task=regress.")
        assert graph.labels is not None
        self._task, self._name, targets = task, type(task).__name__, task.targets(graph)
        if targets is not None and len(targets := np.asarray(targets)) != len(graph.labels):
            raise UserError(f"{self._name}.targets gave {len(targets):,} rows for {len(graph.labels):,} nodes.")
        super().__init__(Labelled(graph, targets))
        self._has_classes = targets is None and graph.labels.dtype.kind == "i"
        self.metrics = tuple(dict.fromkeys([*task.metrics, "loss"]))
        self.lower_is_better = (*task.lower_is_better, "loss")

    def members(self, split: Split) -> np.ndarray:
        """New data may have classes that the model has never seen. A user's loss cannot take those examples."""
        members = super().members(split)
        return members[self.labelled.targets(members).numpy() >= 0] if self._has_classes else members

    def _losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return checked_losses(self._task.loss(outputs, targets), len(targets), self._name)

    def loss(self, examples: Examples, embeddings: Tensor, head: nn.Module, penalty: Penalty) -> Tensor:
        outputs = self.training_outputs(examples, embeddings, head)
        return (self._losses(outputs, for_loss(examples.targets[0])) * examples.weight).sum()

    def validation_nodes(self, limit: int) -> np.ndarray:
        return self.labelled.nodes(fixed_sample(self.members("val"), limit))

    def evaluate(self, split: Split, outputs: Outputs, limit: int) -> Metrics:
        values, targets = self.gathered(fixed_sample(self.members(split), limit), outputs)
        targets = for_loss(targets)
        found = {"loss": self._losses(values, targets).mean()} | self._task.evaluate(values, targets)
        if absent := [name for name in self.metrics if name not in found]:
            raise UserError(f"{self._name}.metrics names {absent[0]}, which its evaluate does not return.")
        return {name: float(found[name]) for name in dict.fromkeys([*self.metrics, *found])}

    def baseline(self, split: Split, world: World, limit: int) -> None:
        return None

    def counts(self, split: Split, limit: int) -> dict[str, int]:
        return {self.labelled.noun: self.size(split), "ranked": min(self.size(split), limit)}


def for_loss(targets: Tensor) -> Tensor:
    """The targets in the types that torch's losses take: int64 classes, and float32 flags and values."""
    return targets.float() if targets.is_floating_point() or targets.dtype == torch.uint8 else targets.long()


def checked_losses(losses: Tensor, count: int, task: str) -> Tensor:
    if losses.shape != (count,):
        raise UserError(
            f"{task}.loss returned shape {tuple(losses.shape)} for {count} examples. "
            "It must return one loss for each, as reduction='none' does."
        )
    return losses
