"""Node classification, with one label or several per node."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy, one_hot

from distgnn.data import TargetSpec
from distgnn.distributed.world import World
from distgnn.graph.catalog import Catalog
from distgnn.graph.graph import Graph, Split
from distgnn.sampling.batch import Examples
from distgnn.tasks.nodes import NodeObjective
from distgnn.tasks.task import Metrics, Outputs, Penalty, Task, fixed_sample

_CALIBRATED_LOGITS = 2**19  # at most, in the sample that the temperature is fitted to
_TEMPERATURES = 0.25, 1000.0


@dataclass(frozen=True, kw_only=True)
class Classify(Task):
    target: str | None = None
    inductive: bool = False
    calibrate: bool = True

    def target_spec(self) -> TargetSpec:
        return TargetSpec(kind="nodes", target=self.target, inductive=self.inductive)

    def bind(self, graph: Graph) -> "Classification":
        return Classification(self, graph)

    def build_head(self, width: int, trained_on: Graph | Catalog) -> nn.Module:
        return Logits(width, len(trained_on.classes), self.calibrate)

    def predictions(self, head: nn.Module, embeddings: Tensor, trained_on: Catalog) -> dict[str, Any]:
        import pyarrow as pa

        logits, classes, multilabel = head(embeddings), trained_on.classes, trained_on.multilabel
        decided = decide(logits, multilabel)
        label = pa.array(classes, pa.string()).take(decided.nonzero()[:, 1].numpy())
        if multilabel:
            label = pa.ListArray.from_arrays(np.append(0, decided.sum(1).cumsum(0).numpy()), label)
        columns = _probabilities(logits, multilabel).T.contiguous().numpy()
        return {"label": label} | {f"p_{name}": column for name, column in zip(classes, columns, strict=True)}


class Logits(nn.Linear):
    """A linear head. Outside training its output is divided by a temperature (Guo et al. 2017), if it has one."""

    temperature: Tensor | None

    def __init__(self, width: int, classes: int, calibrated: bool) -> None:
        super().__init__(width, classes)
        nn.init.xavier_uniform_(
            self.weight, gain=2
        )  # embeddings start short, and weight decay would keep a small head so
        self.register_buffer("temperature", torch.ones(()) if calibrated else None)

    def forward(self, embeddings: Tensor) -> Tensor:
        logits = super().forward(embeddings)
        return logits if self.training or self.temperature is None else logits / self.temperature


def decide(logits: Tensor, multilabel: bool) -> Tensor:
    """bool [nodes, classes]: the likeliest class and, with several labels per node, all with a probability above ½."""
    best = one_hot(logits.argmax(1), logits.shape[1]).bool()
    return best | (logits > 0) if multilabel else best


def _probabilities(logits: Tensor, multilabel: bool) -> Tensor:
    return logits.sigmoid() if multilabel else logits.softmax(1)


def _losses(logits: Tensor, labels: Tensor) -> Tensor:
    if labels.dim() == 1:
        return cross_entropy(logits, labels.long(), reduction="none")
    return binary_cross_entropy_with_logits(logits, labels.to(logits.dtype), reduction="none").sum(1)


def best_temperature(logits: Tensor, labels: Tensor) -> float:
    """The one with the least loss, by bisection: the loss is convex in its inverse.

    The labels are smoothed as if one more example had been wrong, so that a sample without a mistake does not ask for
    certainty.
    """
    multilabel, doubt = labels.dim() == 2, 1 / (len(labels) + 1)
    true = labels.float() if multilabel else one_hot(labels.long(), logits.shape[1]).float()
    wanted = true * (1 - doubt) + doubt / (2 if multilabel else logits.shape[1])
    low, high = _TEMPERATURES
    for _ in range(14):
        middle = (low * high) ** 0.5
        too_sure = ((_probabilities(logits / middle, multilabel) - wanted) * logits).sum() > 0
        low, high = (middle, high) if too_sure else (low, middle)
    return (low * high) ** 0.5


class Classification(NodeObjective):
    """Accuracy needs all of a node's labels right. Macro-F1 averages over the classes that occur or are predicted."""

    def __init__(self, options: Classify, graph: Graph) -> None:
        assert graph.labels is not None
        super().__init__(graph)
        self._options, self._multilabel = options, graph.labels.ndim == 2
        ordered = ("micro_f1", "accuracy") if self._multilabel else ("accuracy", "micro_f1")
        self.metrics = (*ordered, "macro_f1", "loss")

    def loss(self, examples: Examples, embeddings: Tensor, head: nn.Module, penalty: Penalty) -> Tensor:
        return (_losses(head(embeddings), examples.targets[0]) * examples.weight).sum()

    def calibrate(self, outputs: Outputs, limit: int) -> None:
        if isinstance(outputs.head, Logits) and (temperature := outputs.head.temperature) is not None:
            nodes = fixed_sample(self.graph.nodes("val"), min(limit, _CALIBRATED_LOGITS // len(self.graph.classes)))
            temperature.fill_(1)
            temperature.fill_(best_temperature(*self.gathered(nodes, outputs)))

    def evaluate(self, split: Split, outputs: Outputs, limit: int) -> Metrics:
        nodes, world, classes = self.graph.nodes(split), outputs.world, len(self.graph.classes)
        totals = torch.zeros(2, dtype=torch.float64)  # the loss, and the nodes that are right
        counts = torch.zeros(2, classes, dtype=torch.float64)  # 2 TP, and 2 TP + FP + FN
        for logits, labels in self.scored(nodes, outputs):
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
        labels = self.targets(self.graph.nodes("train"))
        counts = labels.sum(0) if self._multilabel else labels.bincount(minlength=len(self.graph.classes))
        logits = torch.full((len(counts),), -1.0)
        logits[counts.topk(max(1, round(float(counts.sum()) / len(labels)))).indices] = 1
        metrics = self.evaluate(split, Outputs(lambda nodes: logits.expand(len(nodes), -1), world), limit)
        del metrics["loss"]
        return "commonest", metrics
