"""Node classification, with one label or several per node."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy, one_hot

from distgnn.data import TargetSpec
from distgnn.distributed.world import World
from distgnn.graph.graph import SPLITS, Graph, Split
from distgnn.sampling.batch import Examples, SampledExamples, Subgraph
from distgnn.tasks.task import Metrics, Outputs

_CHUNK = 2**14


@dataclass(frozen=True, kw_only=True)
class Classify:
    target: str | None = None
    inductive: bool = False

    def target_spec(self) -> TargetSpec:
        return TargetSpec(kind="nodes", target=self.target, inductive=self.inductive)

    def bind(self, graph: Graph) -> "Classification":
        return Classification(graph)

    def lengths(self, graph: Graph) -> None:
        return None


def decide(logits: Tensor, multilabel: bool) -> Tensor:
    """bool [nodes, classes]: the likeliest class and, with several labels per node, all with a chance above 1/2."""
    best = one_hot(logits.argmax(1), logits.shape[1]).bool()
    return best | (logits > 0) if multilabel else best


def _losses(logits: Tensor, labels: Tensor) -> Tensor:
    if labels.dim() == 1:
        return cross_entropy(logits, labels.long(), reduction="none")
    return binary_cross_entropy_with_logits(logits, labels.to(logits.dtype), reduction="none").sum(1)


class Classification:
    """Accuracy needs all of a node's labels right. Macro-F1 averages over the classes that occur or are predicted."""

    splits = SPLITS

    def __init__(self, graph: Graph) -> None:
        assert graph.labels is not None and graph.target_type is not None
        self._graph, self._labels = graph, graph.labels
        self._first = graph.schema.node_type(graph.target_type).start
        self._multilabel = graph.labels.ndim == 2
        self.num_examples = len(graph.nodes("train"))
        self.num_outputs: int | None = len(graph.classes)
        ordered = ("micro_f1", "accuracy") if self._multilabel else ("accuracy", "micro_f1")
        self.metrics: tuple[str, ...] = (*ordered, "macro_f1", "loss")

    def __reduce__(self) -> tuple[type, tuple[Graph]]:
        return Classification, (self._graph,)

    def _labels_of(self, nodes: np.ndarray) -> Tensor:
        return torch.from_numpy(self._labels[nodes - self._first])

    def pick(self, key: int, chosen: np.ndarray, share: slice) -> SampledExamples:
        nodes = self._graph.nodes("train")[chosen[share]].astype(np.int64)
        weight = torch.full((len(nodes),), 1 / len(chosen))
        return SampledExamples(Examples(torch.from_numpy(nodes), weight, (self._labels_of(nodes),)))

    @cached_property
    def _trains(self) -> np.ndarray:
        trains = np.zeros(self._graph.num_nodes, bool)
        trains[self._graph.nodes("train")] = True
        return trains

    def pick_within(self, key: int, subgraph: Subgraph) -> SampledExamples:
        nodes = subgraph.block.nodes.numpy()
        positions = np.flatnonzero(self._trains[nodes])
        weight = torch.from_numpy(subgraph.node_weight[positions]) / self.num_examples
        return SampledExamples(Examples(torch.from_numpy(positions), weight, (self._labels_of(nodes[positions]),)))

    def loss(self, examples: Examples, outputs: Tensor, penalty: Callable[[], Tensor]) -> Tensor:
        return (_losses(outputs, examples.targets[0]) * examples.weight).sum()

    def size(self, split: Split) -> int:
        return len(self._graph.nodes(split))

    def evaluate(self, split: Split, outputs: Outputs, limit: int) -> Metrics:
        nodes, world, classes = self._graph.nodes(split), outputs.world, len(self._graph.classes)
        totals = torch.zeros(2, dtype=torch.float64)  # the loss, and the nodes that are right
        counts = torch.zeros(2, classes, dtype=torch.float64)  # 2 TP, and 2 TP + FP + FN
        for part in world.chunks(len(nodes), _CHUNK):
            logits, labels = outputs.fetch(torch.tensor(nodes[part])).cpu(), self._labels_of(nodes[part])
            true = labels.bool() if self._multilabel else one_hot(labels.long(), classes).bool()
            decided = decide(logits, self._multilabel)
            totals += torch.stack([_losses(logits, labels).double().sum(), (decided == true).all(1).sum()])
            counts += torch.stack([2 * (decided & true).sum(0), decided.sum(0) + true.sum(0)])
        loss, accuracy = (world.all_reduce(totals) / len(nodes)).tolist()
        hits, occurrences = world.all_reduce(counts)
        micro, macro = float(hits.sum() / occurrences.sum()), float((hits / occurrences).nanmean())
        return {"accuracy": accuracy, "micro_f1": micro, "macro_f1": macro, "loss": loss}

    def baseline(self, split: Split, world: World, limit: int) -> tuple[str, Metrics]:
        """With several labels per node: as many of the commonest as a training node has on average."""
        labels = self._labels_of(self._graph.nodes("train"))
        counts = labels.sum(0) if self._multilabel else labels.bincount(minlength=len(self._graph.classes))
        logits = torch.full((len(counts),), -1.0)
        logits[counts.topk(max(1, round(float(counts.sum()) / len(labels)))).indices] = 1
        metrics = self.evaluate(split, Outputs(lambda nodes: logits.expand(len(nodes), -1), world), limit)
        del metrics["loss"]
        return "commonest", metrics

    def notes(self, split: Split, limit: int) -> dict[str, int]:
        return {"nodes": self.size(split)}
