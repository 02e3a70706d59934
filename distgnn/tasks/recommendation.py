"""The recommender's loss and metrics."""

from collections.abc import Callable
from functools import cached_property, partial
from itertools import product
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import normalize, softplus

from distgnn.distributed.world import World
from distgnn.graph.graph import SPLITS, Split, StoredGraph
from distgnn.ops.log_sum_exp import log_sum_exp
from distgnn.sampling.batch import Examples
from distgnn.sampling.examples.pairs import PairOptions
from distgnn.tasks.pairs import PairObjective, partners
from distgnn.tasks.popularity import POWERS, FittedPower, best_power, smooth_recalls
from distgnn.tasks.ranking import best_or_popular, best_unseen, gets_popular, in_chunks, keys_of_rows, ranking_sums
from distgnn.tasks.recency import popularity_of
from distgnn.tasks.task import Metrics, Outputs, Penalty, distinct, fixed_sample

if TYPE_CHECKING:
    from distgnn.tasks.recommend import Recommend

CANDIDATES = 8  # fitting the popularity power reorders each user's best k times this many items
_NAMES = ("recall", "ndcg", "precision", "hit_rate")
_LISTED_CHUNK = 2**23  # the most entries of lists at a time
_EPOCHS, _STEPS = 2, 80  # train.epochs=auto trains at least this long, by both measures
_SMALL_GRAPH = 2**18  # nodes
Lister = Callable[[np.ndarray, int], np.ndarray]  # from ascending users and k to their lists, as positions of items


class Recommendation(PairObjective):
    """With u a user, i an item of theirs and j the negatives:

    bpr      mean_j softplus(u·j - u·i)                                 (Rendle et al. 2009)
    softmax  -log(e^s(u,i) / (e^s(u,i) + Σ_j e^s(u,j))), s = cos / τ     (Wu et al. 2024)

    `hardest` turns BPR's mean into a maximum, which is dynamic negative sampling (Zhang et al. 2013). Given a
    temperature, BPR scores with s too.
    """

    user_chunk = 2**15  # the most users that are ranked at a time

    def __init__(self, options: "Recommend", graph: StoredGraph) -> None:
        shared = options.loss == "softmax"
        self._negatives = options.negatives or (1024 if shared else 1)
        sampling = PairOptions(
            self._negatives, shared, options.sampling, options.positive_fraction, negative_power=options.negative_power
        )
        super().__init__(graph, sampling)
        self.options = options
        highest = 0.25 if options.negative_power == 1 else 0.18  # less popular negatives are easier to tell apart
        self.temperature = options.temperature or min(max(3.5 / self.dst.size ** (1 / 3), 0.07), highest)
        self.metrics = self._list_metrics = tuple(f"{name}@{k}" for k in options.k for name in (*_NAMES, "coverage"))

    @property
    def computed(self) -> dict[str, Any]:
        temperature = self.temperature if self.options.cosines else None
        negatives = {"negatives": self._negatives, "negative_sampling": self.options.sampling}
        return negatives | {"temperature": temperature, "in_order": self.options.in_order or False}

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
        users, items, negatives = self._vectors(examples, embeddings, head)
        users = users / self.temperature if cosines else users
        if self.options.loss == "bpr":
            margins = ((negatives - items[:, None]) * users[:, None]).sum(2)
            losses = softplus(margins.amax(1)) if self.options.hardest else softplus(margins).mean(1)
        else:
            log_repeats, known = examples.targets[:2]
            losses = softplus(log_sum_exp(users, negatives, log_repeats, known) - (users * items).sum(1))
        return torch.dot(losses + self.l2(examples, self.options.l2, penalty), examples.weight)

    def _vectors(self, examples: Examples, embeddings: Tensor, head: nn.Module) -> tuple[Tensor, Tensor, Tensor]:
        """Of the examples' users, their items, and the negatives."""
        return self.example_source.parts(examples, normalize(embeddings) if self.options.cosines else embeddings)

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
        for part in outputs.world.chunks(len(ranked), self._users_at_a_time(CANDIDATES * k)):
            users = ranked[part]
            scores, best = self._lists(users, "val", outputs, CANDIDATES * k)
            wanted = partners(users, [self.graph.pairs("val")], self.undirected) - first
            hits = np.isin(np.arange(len(users))[:, None] << 31 | best, wanted)
            popularity = self._popularity.numpy()[best + first]
            cosines = np.where(best < 0, -np.inf, scores / popularity ** float(head.power))
            recalls += smooth_recalls(cosines, popularity, hits / np.bincount(wanted >> 31)[:, None], k)
        recalls = outputs.world.all_reduce(torch.from_numpy(recalls)).numpy()
        head.power.fill_(best_power(recalls, self.options.unfitted_power(self.graph) or 0))

    def evaluate(self, split: Split, outputs: Outputs, limit: int) -> Metrics:
        """Measure the lists that `recommend` would give if it knew only the earlier splits."""
        outputs = self.as_of(split, outputs)
        return self.measure(split, lambda users, k: self._lists(users, split, outputs, k)[1], outputs.world, limit)

    def baseline(self, split: Split, world: World, limit: int) -> tuple[str, Metrics]:
        popular = torch.from_numpy(self._popular(split)[:, None])

        def lists(users: np.ndarray, k: int) -> np.ndarray:
            return best_unseen(torch.ones(len(users), 1), [popular], min(k, self.dst.size), self.seen(users, split))[1]

        return "popularity", self.measure(split, lists, world, limit)

    def measure(self, split: Split, lists: Lister, world: World, limit: int) -> Metrics:
        """Collective: the metrics of any lists.

        Where some users have no training pair, recall and NDCG are also given for warm and cold users apart. Where
        items with features have none, `new_items` is their share of the lists.
        """
        ks, ranked = self.options.k, fixed_sample(self._users(split), limit)
        sums = np.zeros((2, len(ks), len(_NAMES)))  # of warm users, and of cold ones
        shown = np.zeros((len(ks), self.dst.size + 1), np.int64)  # the end of a short list, -1, lands in the last
        for part in world.chunks(len(ranked), self._users_at_a_time(max(ks))):
            users = ranked[part]
            best, is_cold = lists(users, max(ks)), self.degrees[users] == 0
            wanted = partners(users, [self.graph.pairs(split)], self.undirected) - self.dst.start
            for row, k in enumerate(ks):
                for group, members in enumerate(map(np.flatnonzero, (~is_cold, is_cold))):
                    sums[group, row] += ranking_sums(best[members], keys_of_rows(wanted, members), k)
                shown[row] += np.bincount(best[:, :k].ravel() % shown.shape[1], minlength=shown.shape[1])
        sums, shown = (world.all_reduce(torch.from_numpy(x)).numpy() for x in (sums, shown))
        shown = shown[:, :-1]
        overall = np.column_stack([sums.sum(0) / len(ranked), (shown > 0).mean(1)])
        metrics = dict(zip(self._list_metrics, overall.ravel().tolist(), strict=True))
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
        return max(1, min(self.user_chunk, _LISTED_CHUNK // min(k, self.dst.size)))

    def _lists(self, users: np.ndarray, split: Split, outputs: Outputs, k: int) -> tuple[np.ndarray, np.ndarray]:
        """Collective: the scores and positions of the users' best items, without those of earlier splits."""
        graph, first, stop = self.graph, self.dst.start, self.dst.stop
        connected = (graph.in_degree[users] > 0) | (graph.out_degree[users] > 0)
        cold = gets_popular(self.src, connected) & self.options.measure_fallback
        queries, items = outputs.fetch(torch.from_numpy(users)), in_chunks(partial(self._items, outputs), first, stop)
        popularity = [torch.from_numpy(self._popular(split)[:, None]).to(queries)] if cold.any() else []
        return best_or_popular(queries, items, cold, popularity, min(k, self.dst.size), self.seen(users, split))

    def seen(self, users: np.ndarray, split: Split) -> np.ndarray:
        """What the ascending users' lists leave out, as `best_unseen` takes it: themselves, and their earlier items."""
        earlier = [self.graph.pairs(name) for name in SPLITS[: SPLITS.index(split)]]
        own = [np.stack([users, users], 1)] if self.src == self.dst else []
        return partners(users, earlier + own, self.undirected) - self.dst.start

    def _popular(self, split: Split) -> np.ndarray:
        """float32 [items]: what the baseline and the lists of cold users rank by."""
        return self._training_popularity

    @cached_property
    def _training_popularity(self) -> np.ndarray:
        return popularity_of([self.graph.events("train")], self.dst)

    def _items(self, outputs: Outputs, nodes: Tensor) -> Tensor:
        """The items' embeddings, scaled by the popularity power that was fitted last."""
        rows = outputs.fetch(nodes)
        if not isinstance(outputs.head, FittedPower):
            return rows
        return normalize(rows) * self._popularity[nodes, None].pow(float(outputs.head.power)).to(rows.device)

    def counts(self, split: Split, limit: int) -> dict[str, int]:
        users, (cold_users, cold_items) = len(self._users(split)), self.cold(split)
        return {"users": users, "ranked": min(users, limit), "cold_users": cold_users, "cold_items": cold_items}
