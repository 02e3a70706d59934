"""Recommendation: rank all items for each user by the dot product."""

from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import product
from typing import Annotated, Any, Literal

import numpy as np
import torch
from annotated_types import MinLen
from torch import Tensor, nn
from torch.nn.functional import normalize, softplus

from distgnn.data import TargetSpec
from distgnn.graph.catalog import Catalog
from distgnn.graph.graph import SPLITS, Split, StoredGraph
from distgnn.ops.log_sum_exp import log_sum_exp
from distgnn.sampling.batch import Examples
from distgnn.sampling.examples.pairs import NegativeSampling, PairOptions
from distgnn.system.bounds import Computed, Draws, Fraction, Int64, NonNegative, Positive, Whole
from distgnn.system.errors import UserError
from distgnn.tasks.pairs import PairObjective, pair_counts, partners
from distgnn.tasks.popularity import POWERS, FittedPower, best_power, smooth_recalls
from distgnn.tasks.ranking import best_or_popular, gets_popular, in_chunks, keys_of_rows, ranking_sums
from distgnn.tasks.task import Metrics, Outputs, Penalty, Task, distinct, fixed_sample

_NAMES = ("recall", "ndcg", "precision", "hit_rate")
_USER_CHUNK, _LISTED_CHUNK = 2**15, 2**23  # the most users, and entries of their lists, at a time
_CANDIDATES = 8  # fitting the popularity power reorders each user's best k times this many items
_EPOCHS, _STEPS = 2, 80  # train.epochs=auto trains at least this long, by both measures
_SMALL_GRAPH = 2**18  # nodes


@dataclass(frozen=True, kw_only=True)
class Recommend(Task):
    target: str | None = None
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
        return TargetSpec(kind="pairs", target=self.target, by_time=False)

    def bind(self, graph: StoredGraph) -> "Recommendation":
        return Recommendation(self, graph)

    def build_head(self, width: int, trained_on: StoredGraph | Catalog) -> nn.Module:
        return FittedPower() if self.popularity_power == "fit" and self._power_factor else nn.Identity()

    def lengths(self, graph: StoredGraph, head: nn.Module | None = None) -> Tensor | None:
        """(1 + training pairs)^popularity_power."""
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


class Recommendation(PairObjective):
    """With u a user, i an item of theirs and j the negatives:

    bpr      mean_j softplus(u·j - u·i)                                 (Rendle et al. 2009)
    softmax  -log(e^s(u,i) / (e^s(u,i) + Σ_j e^s(u,j))), s = cos / τ     (Wu et al. 2024)

    `hardest` turns BPR's mean into a maximum, which is dynamic negative sampling (Zhang et al. 2013). Given a
    temperature, BPR scores with s too.
    """

    def __init__(self, options: Recommend, graph: StoredGraph) -> None:
        shared = options.loss == "softmax"
        self._negatives = options.negatives or (1024 if shared else 1)
        sampling = PairOptions(
            self._negatives, shared, options.sampling, options.positive_fraction, negative_power=options.negative_power
        )
        super().__init__(graph, sampling)
        self.options = options
        highest = 0.25 if options.negative_power == 1 else 0.18  # less popular negatives are easier to tell apart
        self.temperature = options.temperature or min(max(3.5 / self.dst.size ** (1 / 3), 0.07), highest)
        self.metrics = tuple(f"{name}@{k}" for k in options.k for name in (*_NAMES, "coverage"))

    @property
    def computed(self) -> dict[str, Any]:
        temperature = self.temperature if self.options.cosines else None
        return {"negatives": self._negatives, "negative_sampling": self.options.sampling, "temperature": temperature}

    def automatic_batch_size(self, spectral_start: bool) -> int:
        """From a spectral start, the softmax needs only a few large steps: 8 to 16 an epoch.

        On a small graph a step reaches all nodes anyway. On a large one its memory grows, so the limit is lower.
        """
        if self.options.loss == "bpr" or not spectral_start:
            return super().automatic_batch_size(spectral_start)
        largest = 16384 if self.graph.num_nodes <= _SMALL_GRAPH else 4096
        return min(max(1 << (self.example_source.num_examples // 16).bit_length(), 256), largest)

    def automatic_fanout(self) -> int | None:
        return -1 if self.graph.num_edges < self.options.whole_below else None

    def automatic_epochs(self, steps_per_epoch: int) -> int:
        """A short schedule, since the softmax overfits a long one. BPR learns from fewer negatives, and needs long."""
        if self.options.loss == "bpr":
            return super().automatic_epochs(steps_per_epoch)
        return max(_EPOCHS, -(-_STEPS // steps_per_epoch))

    def initialize(self, head: nn.Module) -> None:
        if isinstance(head, FittedPower):
            head.power.fill_(self.options.unfitted_power(self.graph) or 0)

    def loss(self, examples: Examples, embeddings: Tensor, head: nn.Module, penalty: Penalty) -> Tensor:
        cosines = self.options.cosines
        users, items, negatives = self.example_source.parts(examples, normalize(embeddings) if cosines else embeddings)
        users = users / self.temperature if cosines else users
        if self.options.loss == "bpr":
            margins = ((negatives - items[:, None]) * users[:, None]).sum(2)
            losses = softplus(margins.amax(1)) if self.options.hardest else softplus(margins).mean(1)
        else:
            log_repeats, known = examples.targets
            losses = softplus(log_sum_exp(users, negatives, log_repeats, known) - (users * items).sum(1))
        return torch.dot(losses + self.l2(examples, self.options.l2, penalty), examples.weight)

    def _users(self, split: Split) -> np.ndarray:
        pairs = self.graph.pairs(split)
        return distinct(pairs if self.undirected else pairs[:, 0], self.graph.num_nodes)

    def validation_nodes(self, limit: int) -> np.ndarray:
        nodes = [fixed_sample(self._users("val"), limit), self.example_source.all_destinations]
        return distinct(np.concatenate(nodes), self.graph.num_nodes)

    @cached_property
    def _popularity(self) -> Tensor:
        return self.options.popularity(self.graph) + 1

    def calibrate(self, outputs: Outputs, limit: int) -> None:
        """Choose the popularity power that gives the best recall when each user's top items are reordered by it."""
        if not isinstance(head := outputs.head, FittedPower):
            return
        k, recalls, first = self.options.k[0], np.zeros(len(POWERS)), self.dst.start
        outputs, ranked = self.as_of("val", outputs), fixed_sample(self._users("val"), limit)
        ranked = ranked[self.degrees[ranked] > 0]
        for part in outputs.world.chunks(len(ranked), self._users_at_a_time(_CANDIDATES * k)):
            users = ranked[part]
            scores, best = self._lists(users, "val", outputs, _CANDIDATES * k)
            wanted = partners(users, [self.graph.pairs("val")], self.undirected) - first
            hits = np.isin(np.arange(len(users))[:, None] << 31 | best, wanted)
            popularity = self._popularity.numpy()[best + first]
            cosines = np.where(best < 0, -np.inf, scores / popularity ** float(head.power))
            recalls += smooth_recalls(cosines, popularity, hits / np.bincount(wanted >> 31)[:, None], k)
        recalls = outputs.world.all_reduce(torch.from_numpy(recalls)).numpy()
        head.power.fill_(best_power(recalls, self.options.unfitted_power(self.graph) or 0))

    def evaluate(self, split: Split, outputs: Outputs, limit: int) -> Metrics:
        """Measure the lists that `recommend` would give if it knew only the earlier splits.

        Where some users have no training pair, recall and NDCG are also given for warm and cold users apart. Where
        items with features have none, `new_items` is their share of the lists.
        """
        outputs = self.as_of(split, outputs)
        ks, ranked = self.options.k, fixed_sample(self._users(split), limit)
        sums = np.zeros((2, len(ks), len(_NAMES)))  # of warm users, and of cold ones
        shown = np.zeros((len(ks), self.dst.size + 1), np.int64)  # the end of a short list, -1, lands in the last
        for part in outputs.world.chunks(len(ranked), self._users_at_a_time(max(ks))):
            users = ranked[part]
            best, is_cold = self._lists(users, split, outputs, max(ks))[1], self.degrees[users] == 0
            wanted = partners(users, [self.graph.pairs(split)], self.undirected) - self.dst.start
            for row, k in enumerate(ks):
                for group, members in enumerate(map(np.flatnonzero, (~is_cold, is_cold))):
                    sums[group, row] += ranking_sums(best[members], keys_of_rows(wanted, members), k)
                shown[row] += np.bincount(best[:, :k].ravel() % shown.shape[1], minlength=shown.shape[1])
        sums, shown = (outputs.world.all_reduce(torch.from_numpy(x)).numpy() for x in (sums, shown))
        shown = shown[:, :-1]
        overall = np.column_stack([sums.sum(0) / len(ranked), (shown > 0).mean(1)])
        metrics = dict(zip(self.metrics, overall.ravel().tolist(), strict=True))
        if not self.options.measure_fallback:
            return metrics
        cold, new = int((self.degrees[ranked] == 0).sum()), self.degrees[self.dst.start : self.dst.stop] == 0
        groups = [(0, "warm", len(ranked) - cold), (1, "cold", cold)] if cold else []
        for row, k in enumerate(ks):
            for (group, name, size), column in product(groups, range(2)):
                if size:
                    metrics[f"{name}_{_NAMES[column]}@{k}"] = float(sums[group, row, column] / size)
            if self.dst.feature_width and new.any():
                metrics[f"new_items@{k}"] = float(shown[row, new].sum() / max(shown[row].sum(), 1))
        return metrics

    def _users_at_a_time(self, k: int) -> int:
        return max(1, min(_USER_CHUNK, _LISTED_CHUNK // min(k, self.dst.size)))

    def _lists(self, users: np.ndarray, split: Split, outputs: Outputs, k: int) -> tuple[np.ndarray, np.ndarray]:
        """Collective: the scores and positions of the users' best items, without those of earlier splits."""
        graph, first, stop = self.graph, self.dst.start, self.dst.stop
        earlier = [graph.pairs(name) for name in SPLITS[: SPLITS.index(split)]]
        own = [np.stack([users, users], 1)] if self.src == self.dst else []
        seen = partners(users, earlier + own, self.undirected) - first
        connected = (graph.in_degree[users] > 0) | (graph.out_degree[users] > 0)
        cold = gets_popular(self.src, connected) & self.options.measure_fallback
        queries, items = outputs.fetch(torch.from_numpy(users)), in_chunks(partial(self._items, outputs), first, stop)
        popularity = [torch.from_numpy(self.degrees[first:stop, None]).to(queries)]
        return best_or_popular(queries, items, cold, popularity, min(k, self.dst.size), seen)

    def _items(self, outputs: Outputs, nodes: Tensor) -> Tensor:
        """The items' embeddings, scaled by the popularity power that was fitted last."""
        rows = outputs.fetch(nodes)
        if not isinstance(outputs.head, FittedPower):
            return rows
        return normalize(rows) * self._popularity[nodes, None].pow(float(outputs.head.power)).to(rows.device)

    def counts(self, split: Split, limit: int) -> dict[str, int]:
        users, (cold_users, cold_items) = len(self._users(split)), self.cold(split)
        return {"users": users, "ranked": min(users, limit), "cold_users": cold_users, "cold_items": cold_items}
