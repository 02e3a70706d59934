"""Recommendation: rank all items for each user by the dot product."""

from dataclasses import dataclass, field, replace
from typing import Annotated, Literal, Self

import torch
from annotated_types import MinLen
from torch import Tensor, nn

from distgnn.data import TargetSpec
from distgnn.graph.catalog import Catalog
from distgnn.graph.graph import StoredGraph
from distgnn.sampling.batch import Sampler
from distgnn.sampling.examples.pairs import NegativeSampling
from distgnn.sampling.neighbor import NeighborSampler
from distgnn.system.bounds import Computed, Draws, Fraction, Int64, NonNegative, Positive, Whole
from distgnn.system.errors import UserError
from distgnn.tasks.pairs import pair_counts
from distgnn.tasks.popularity import FittedPower
from distgnn.tasks.recommendation import Recommendation
from distgnn.tasks.task import Export, Outputs, Task
from distgnn.tasks.timed_recommendation import FittedRecency, TimedRecommendation

_SOME_PAIRS = 2**20


@dataclass(frozen=True, kw_only=True)
class Recommend(Task):
    target: str | None = None
    # "no events" is the value of runs that were stored without this key. Times then only split a log, and if asked to.
    in_order: Computed[bool | Literal["no events"]] = "no events"
    loss: Literal["softmax", "bpr"] = "softmax"
    negatives: Computed[Draws] = None
    negative_sampling: Computed[NegativeSampling] = None
    negative_power: Fraction = 1.0
    hardest: bool = False
    temperature: Computed[Positive] = None
    popularity_power: NonNegative | Literal["auto", "fit"] | None = "auto"
    new_item_prior: NonNegative | Literal["auto"] = "auto"
    l2: NonNegative = 0.0
    positive_fraction: Fraction = 0.5
    k: Annotated[list[Int64], MinLen(1)] = field(default_factory=lambda: [20])
    whole_below: Whole = 1_000_000
    # This is no key. Only the configuration of a stored run sets it, so that the run goes on as it began.
    measure_fallback: bool = True  # users without edges or features are measured on the popular items that they get

    def __post_init__(self) -> None:
        if self.hardest and (self.loss != "bpr" or (self.negatives or 1) < 2):
            raise UserError("task.hardest picks one of several negatives. Set task.loss=bpr and task.negatives=8, say.")

    @property
    def cosines(self) -> bool:
        """Whether training scores by cosine over the temperature, and not by the dot product."""
        return self.loss == "softmax" or self.temperature is not None

    @property
    def sampling(self) -> NegativeSampling:
        return self.negative_sampling or ("popularity" if self.loss == "softmax" else "uniform")

    def target_spec(self) -> TargetSpec:
        events = self.in_order != "no events"
        return TargetSpec(kind="pairs", target=self.target, by_time=events, events=events)

    def for_sampler(self, sampler: Sampler) -> Self:
        """A history's items must be seeds that all examples share."""
        if isinstance(sampler, NeighborSampler) and True not in (sampler.temporal, sampler.latest):
            return self
        if self.in_order is True:
            raise UserError("task.in_order=true needs sampler=neighbor, without sampler.temporal=true. Drop one.")
        return replace(self, in_order=False) if self.in_order is None else self

    def is_in_order(self, graph: StoredGraph | Catalog) -> bool:
        """Whether a user is the sum of their items. Under `auto`, not if that would ignore other edges of theirs."""
        assert graph.target_relation is not None
        relations, target = graph.schema.relations, graph.schema.relations[graph.target_relation]
        possible = _has_times(graph) and target.src != target.dst
        if self.in_order is True and not possible:
            raise UserError(
                "task.in_order=true needs a log of users and items whose times are used. Name their column with "
                "data.time, and do not set data.split=random."
            )
        others = [each for at, each in enumerate(relations) if each.dst == target.src and at != target.reverse]
        if self.in_order is not None or not possible or others:
            return self.in_order is True
        users = graph.events("train").pairs[:_SOME_PAIRS, 0]
        return bool((users[1:] == users[:-1]).any())  # a user's first pair is no example

    def bind(self, graph: StoredGraph) -> Recommendation:
        in_order = self.is_in_order(graph)
        return TimedRecommendation(self, graph, in_order) if _has_times(graph) else Recommendation(self, graph)

    def export(self, graph: StoredGraph, outputs: Outputs) -> Export:
        if not _has_times(graph):
            return super().export(graph, outputs)
        return TimedRecommendation(self, graph, self.is_in_order(graph)).export(outputs)

    def build_head(self, width: int, trained_on: StoredGraph | Catalog) -> nn.Module:
        if _has_times(trained_on):
            return FittedRecency(self.is_in_order(trained_on))
        return FittedPower() if self.popularity_power == "fit" and self._power_factor else nn.Identity()

    def lengths(self, graph: StoredGraph, head: nn.Module | None = None) -> Tensor | None:
        """(1 + training pairs)^popularity_power. With times, popularity is left to `export`."""
        if _has_times(graph):
            return None
        power = float(head.power) if isinstance(head, FittedPower) else self.unfitted_power(graph)
        return None if power is None else (self.popularity(graph) + 1).pow_(power)

    def unfitted_power(self, graph: StoredGraph) -> float | None:
        """The given popularity power, or else that of a formula.

        Against negatives drawn by popularity, cos / τ learns log p(i | u) - log popularity(i). Ranking needs the second
        term back: cos + τ log popularity, which orders the best items as cos · popularity^(τ / their cosine) does.
        That cosine grows with τ, and the automatic power is a fit to the best ones on validation data.
        Under BPR with uniform negatives a direction already holds much of the popularity, so the power is lower.
        """
        if not isinstance(self.popularity_power, str):
            return self.popularity_power
        return self._power_factor * self.bind(graph).temperature ** 0.5 if self._power_factor else None

    @property
    def _power_factor(self) -> float | None:
        if not self.cosines:
            return None
        if self.sampling == "popularity":
            return 0.6 - 0.2 * (1 - self.negative_power)
        return 0.25 if self.loss == "bpr" else None

    def popularity(self, graph: StoredGraph) -> Tensor:
        """Each node's training pairs. An item with features and no pair is new, not unpopular, and gets the prior."""
        counts = torch.from_numpy(pair_counts(graph.pairs("train"), graph.num_nodes)).float()
        assert graph.target_relation is not None
        kind = graph.schema.node_type(graph.schema.relations[graph.target_relation].dst)
        items, prior = counts[kind.start : kind.stop], self.new_item_prior
        if kind.feature_width:
            items[items == 0] = float(items[items > 0].double().mean()) if prior == "auto" else prior
        return counts


def _has_times(graph: StoredGraph | Catalog) -> bool:
    return graph.events("train").time is not None
