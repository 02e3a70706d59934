"""What tasks on single nodes share, and NodeTask, the base class of users' own."""

from abc import abstractmethod
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from distgnn.data import TargetSpec
from distgnn.distributed.world import World
from distgnn.errors import UserError
from distgnn.graph.catalog import Catalog
from distgnn.graph.graph import SPLITS, Graph, Split
from distgnn.sampling.batch import Examples
from distgnn.sampling.nodes import NodeSampler
from distgnn.tasks.task import Metrics, Objective, Outputs, Penalty, Task, fixed_sample

_CHUNK = 2**14


class NodeObjective(Objective):
    splits = SPLITS
    example_sampler: NodeSampler

    def __init__(self, graph: Graph, targets: np.ndarray | None = None) -> None:
        """`targets` has a row per node of the target type. By default they are the labels."""
        self.graph, self.example_sampler = graph, NodeSampler(graph, values=targets)

    def targets(self, nodes: np.ndarray) -> Tensor:
        return self.example_sampler.targets(nodes)[0]

    def scored(self, nodes: np.ndarray, outputs: Outputs) -> Iterator[tuple[Tensor, Tensor]]:
        """Collective: the head's outputs and the targets of this rank's share of the nodes, a chunk at a time."""
        for part in outputs.world.chunks(len(nodes), _CHUNK):
            yield outputs.head(outputs.fetch(torch.tensor(nodes[part]))).cpu(), self.targets(nodes[part])

    def gathered(self, nodes: np.ndarray, outputs: Outputs) -> tuple[Tensor, Tensor]:
        """Collective: the same for all of the nodes, in order, on every rank."""
        by_rank = outputs.world.gather([values for values, _ in self.scored(nodes, outputs)])
        return torch.cat([values for turn in zip(*by_rank, strict=True) for values in turn]), self.targets(nodes)

    def size(self, split: Split) -> int:
        return len(self.graph.nodes(split))

    def counts(self, split: Split, limit: int) -> dict[str, int]:
        return {"nodes": self.size(split)}


class NodeTask(Task):
    """A task of your own on the labelled nodes. Sampling, ranks, checkpoints and files are taken care of."""

    metrics: tuple[str, ...] = ("loss",)  # those of `evaluate`; the first picks the best model
    lower_is_better: tuple[str, ...] = ()  # "loss" always is
    target: str | None = None  # the node type, where several have labels

    def targets(self, graph: Graph) -> Any:
        """An array or tensor with a row per node of the target type. By default the classes' numbers, or flags."""
        return None

    @abstractmethod
    def head(self, width: int, classes: list[str]) -> nn.Module:
        """Layers from embeddings [n, width] to outputs [n, …]."""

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
        return TargetSpec(kind="nodes", target=self.target)

    def bind(self, graph: Graph) -> Objective:
        return _OwnObjective(self, graph)

    def build_head(self, width: int, trained_on: Graph | Catalog) -> nn.Module:
        return self.head(width, trained_on.classes)

    def predictions(self, head: nn.Module, embeddings: Tensor, trained_on: Catalog) -> dict[str, Any]:
        columns = self.predict(head(embeddings), trained_on.classes)
        return {name: x.numpy() if isinstance(x, Tensor) else x for name, x in columns.items()}


class _OwnObjective(NodeObjective):
    def __init__(self, task: NodeTask, graph: Graph) -> None:
        assert graph.labels is not None
        self._task, self._name, targets = task, type(task).__name__, task.targets(graph)
        if targets is not None and len(targets := np.asarray(targets)) != len(graph.labels):
            raise UserError(f"{self._name}.targets gave {len(targets):,} rows for {len(graph.labels):,} nodes.")
        super().__init__(graph, targets)
        self.metrics = tuple(dict.fromkeys([*task.metrics, "loss"]))
        self.lower_is_better = (*task.lower_is_better, "loss")

    def _losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        losses = self._task.loss(outputs, targets)
        if losses.shape != (len(targets),):
            raise UserError(
                f"{self._name}.loss returned shape {tuple(losses.shape)} for {len(targets)} examples. "
                "It must return one loss for each, as reduction='none' does."
            )
        return losses

    def loss(self, examples: Examples, embeddings: Tensor, head: nn.Module, penalty: Penalty) -> Tensor:
        return (self._losses(head(embeddings), _widened(examples.targets[0])) * examples.weight).sum()

    def evaluate(self, split: Split, outputs: Outputs, limit: int) -> Metrics:
        values, targets = self.gathered(fixed_sample(self.graph.nodes(split), limit), outputs)
        targets = _widened(targets)
        found = {"loss": self._losses(values, targets).mean()} | self._task.evaluate(values, targets)
        if absent := [name for name in self.metrics if name not in found]:
            raise UserError(f"{self._name}.metrics names {absent[0]}, which its evaluate does not return.")
        return {name: float(found[name]) for name in dict.fromkeys([*self.metrics, *found])}

    def baseline(self, split: Split, world: World, limit: int) -> None:
        return None

    def counts(self, split: Split, limit: int) -> dict[str, int]:
        return {"nodes": self.size(split), "ranked": min(self.size(split), limit)}


def _widened(targets: Tensor) -> Tensor:
    """In the types that torch's losses take: int64 classes, and float32 flags and values."""
    return targets.float() if targets.is_floating_point() or targets.dtype == torch.uint8 else targets.long()
