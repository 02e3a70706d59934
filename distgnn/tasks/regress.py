"""Regression of one numeric target or several."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn.functional import huber_loss, l1_loss, mse_loss

from distgnn.data import TargetSpec
from distgnn.distributed.world import World
from distgnn.graph.catalog import Catalog
from distgnn.graph.graph import Split, StoredGraph
from distgnn.sampling.batch import Examples
from distgnn.tasks.heads import head_for
from distgnn.tasks.labelled import Labelled, SupervisedObjective
from distgnn.tasks.task import Metrics, Outputs, Penalty, Task

_LOSSES: dict[str, Callable[..., Tensor]] = {"mse": mse_loss, "mae": l1_loss, "huber": huber_loss}
_NAMES = ("r2", "rmse", "mae")


@dataclass(frozen=True, kw_only=True)
class Regress(Task):
    target: str | None = None
    inductive: bool = False
    loss: Literal["mse", "mae", "huber"] = "mse"

    def target_spec(self) -> TargetSpec:
        return TargetSpec(kind="values", target=self.target, inductive=self.inductive)

    def bind(self, graph: StoredGraph) -> "Regression":
        return Regression(self, Labelled(graph), graph.classes)

    def build_head(self, width: int, trained_on: StoredGraph | Catalog) -> nn.Module:
        return head_for(trained_on, width, lambda inputs: Regressor(inputs, len(trained_on.classes)))

    def predictions(self, head: nn.Module, embeddings: Tensor, trained_on: Catalog) -> dict[str, Any]:
        return dict(zip(trained_on.classes, head(embeddings).T.contiguous().numpy(), strict=True))


class Regressor(nn.Linear):
    """A linear layer that learns standardised targets. Outside training, its outputs are in the user's units."""

    mean: Tensor
    scale: Tensor

    def __init__(self, width: int, targets: int) -> None:
        super().__init__(width, targets)
        self.register_buffer("mean", torch.zeros(targets))
        self.register_buffer("scale", torch.ones(targets))

    def forward(self, rows: Tensor) -> Tensor:
        values = super().forward(rows)
        return values if self.training else values * self.scale + self.mean


def _regressor_in(head: nn.Module) -> Regressor:
    return next(module for module in head.modules() if isinstance(module, Regressor))


class Regression(SupervisedObjective):
    """A target that is NaN is unknown. With several targets, r2 is the mean of theirs, and each has its own errors."""

    def __init__(self, options: Regress, labelled: Labelled, names: list[str]) -> None:
        super().__init__(labelled)
        self._loss, self._names = _LOSSES[options.loss], names
        targets = self._columns(self.targets("train")).double()
        self._mean = targets.nanmean(0).nan_to_num()
        self._deviation = (targets - self._mean).square().nanmean(0).sqrt().nan_to_num()
        each = [f"{metric}/{name}" for name in names for metric in _NAMES]
        self.metrics = _NAMES if len(names) == 1 else ("r2", *each)
        self.lower_is_better = tuple(metric for metric in self.metrics if not metric.startswith("r2"))

    def _columns(self, targets: Tensor) -> Tensor:
        return targets.view(len(targets), len(self._names))

    def initialize(self, head: nn.Module) -> None:
        regressor = _regressor_in(head)
        regressor.mean.copy_(self._mean)
        regressor.scale.copy_(torch.where(self._deviation > 0, self._deviation, 1))

    def standardized(self, targets: Tensor, head: nn.Module) -> Tensor:
        regressor = _regressor_in(head)
        return (self._columns(targets) - regressor.mean) / regressor.scale

    def loss(self, examples: Examples, embeddings: Tensor, head: nn.Module, penalty: Penalty) -> Tensor:
        values, scaled = self.training_outputs(examples, embeddings, head), self.standardized(examples.targets[0], head)
        losses = self._loss(values, scaled.nan_to_num(), reduction="none") * ~scaled.isnan()
        return (losses.mean(1) * examples.weight).sum()

    def evaluate(self, split: Split, outputs: Outputs, limit: int) -> Metrics:
        return self._measure(self.scored(self.members(split), outputs), outputs.world)

    def _measure(self, chunks: Iterable[tuple[Tensor, Tensor]], world: World) -> Metrics:
        """Collective, from this rank's (predictions, targets)."""
        sums = torch.zeros(5, len(self._names), dtype=torch.float64)
        for predicted, targets in chunks:
            targets = self._columns(targets).double()
            known, errors, centred = ~targets.isnan(), predicted - targets, targets - self._mean
            terms = torch.stack([known, centred, centred.square(), errors.square(), errors.abs()])
            sums += terms.where(known, 0).sum(1)
        count, *totals = world.all_reduce(sums)
        mean, square, squared_error, error = (total / count.clamp(min=1) for total in totals)
        variance = square - mean.square()
        r2 = torch.where(variance > 1e-12 * square, 1 - squared_error / variance, 0)
        by_target = torch.stack([r2, squared_error.sqrt(), error], 1).flatten().tolist()
        return dict(zip(self.metrics, by_target if len(r2) == 1 else [float(r2.mean()), *by_target], strict=True))

    def baseline(self, split: Split, world: World, limit: int) -> tuple[str, Metrics]:
        targets = self.targets(split)
        return "mean", self._measure([(self._mean, targets[world.share(len(targets))])], world)
