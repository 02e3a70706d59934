"""The recommender on a log with times: users are their latest items, and popularity is recent. See `Scoring`."""

from dataclasses import asdict, replace
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor, nn

from distgnn.distributed.world import World
from distgnn.graph.catalog import connected_after
from distgnn.graph.events import HISTORY_LENGTH, Stretch, histories_of
from distgnn.graph.graph import SPLITS, Split, StoredGraph
from distgnn.ops.pattern import Pattern
from distgnn.ops.sparse import pairwise
from distgnn.sampling.batch import Examples
from distgnn.sampling.examples.in_order import Earlier, ExamplesInOrder, numbered
from distgnn.tasks.pairs import partners, stretches_of
from distgnn.tasks.popularity import smooth_recall
from distgnn.tasks.ranking import best_or_popular, gets_popular, in_chunks, ranking_sums
from distgnn.tasks.recency import best_half_life, half_lives, popularity_of
from distgnn.tasks.recommendation import CANDIDATES, Recommendation
from distgnn.tasks.scoring import Scoring
from distgnn.tasks.task import Export, Metrics, Outputs, Penalty, fixed_sample

if TYPE_CHECKING:
    from distgnn.tasks.recommend import Recommend

_POWERS = np.array([0, 0.25, 0.5, 0.75, 1, 1.4, 2, 3])
_STEEPNESS = np.array([0, 0.5, 1, 1.5])
_PRIOR = 0.1  # a value that is n choices away from the default must add n² times this to the sum of the users' recalls
_FEW_PAIRS = 0.2  # an item with less recent popularity than this counts about as one with none
_FIRST_DECAY, _DECAY_RATE = 0.5, 4  # one number has far to go in a short run, so it moves faster than the embeddings


class FittedRecency(nn.Module):
    """The head on a log with times. It computes nothing, and keeps the values of `Scoring` in the checkpoints.

    Training learns the decay that foretells a user's very next item. Lists are for a longer time, so validation
    multiplies it by `steepness`. It also fits the `power` and the `half_life`.
    """

    power: Tensor
    half_life: Tensor
    steepness: Tensor

    def __init__(self, in_order: bool) -> None:
        super().__init__()
        self.learned = nn.Parameter(torch.zeros(())) if in_order else None
        for name in ("power", "half_life", "steepness"):
            self.register_buffer(name, torch.ones((), dtype=torch.float64))

    @property
    def decay(self) -> Tensor:
        assert self.learned is not None
        return _FIRST_DECAY + _DECAY_RATE * self.learned

    def forward(self, embeddings: Tensor) -> Tensor:
        return embeddings


class TimedRecommendation(Recommendation):
    """A split is ranked with all earlier ones as history. Methods take the `last` split that they may know."""

    user_chunk = 2**11  # each brings the rows of their history and of their candidates

    def __init__(self, options: "Recommend", graph: StoredGraph, in_order: bool) -> None:
        super().__init__(options, graph)
        # Within one node type a row is both a user and an item, so it has no column to spare, and is scaled instead.
        self._fits = options.cosines and options.popularity_power == "fit" and self.src != self.dst
        self._in_order = in_order
        self._scoring = Scoring(cosines=options.cosines, biased=self._fits)
        self._recent, self._known = cache(self._recent_popularity), cache(self._known_nodes)
        if in_order:
            self.example_source = ExamplesInOrder.of(self.example_source)
            self.metrics = (f"history_recall@{options.k[0]}", *self.metrics)

    @property
    def computed(self) -> dict[str, Any]:
        return super().computed | {"in_order": self._in_order}

    @cached_property
    def _half_life(self) -> float:
        """The one that suits popularity alone."""
        return best_half_life(self.graph.events("train"), self.graph.events("val"), self.dst, self.options.k[0])

    @property
    def _usual_power(self) -> float:
        """Negatives that are drawn by n^p make cos / τ learn log p(i | u) - p log n. Ranking adds that term back."""
        return self.options.negative_power if self.options.sampling == "popularity" else 0.25

    def initialize(self, head: nn.Module) -> None:
        assert isinstance(head, FittedRecency)
        head.power.fill_(self._usual_power)
        head.half_life.fill_(self._half_life)

    def _vectors(self, examples: Examples, embeddings: Tensor, head: nn.Module) -> tuple[Tensor, Tensor, Tensor]:
        users, items, negatives = self.example_source.parts(examples, self._scoring.directions(embeddings))
        if self._in_order:
            assert isinstance(head, FittedRecency)
            users = self._scoring.summed(users, ExamplesInOrder.earlier(examples), head.decay)
        return users, items, negatives

    def l2(self, examples: Examples, strength: float, penalty: Penalty) -> Tensor | float:
        """In order, the mean over a history stands for its user."""
        if not (strength and self._in_order):
            return super().l2(examples, strength, penalty)
        items, positives, negatives = self.example_source.parts(examples, penalty())
        users = Scoring().summed(items[:, None], ExamplesInOrder.earlier(examples), 0)[:, 0]
        return strength / 2 * (users + positives + (0 if self._shared else negatives.mean(1)))

    def validation_nodes(self, limit: int) -> np.ndarray:
        return self.example_source.all_destinations if self._in_order else super().validation_nodes(limit)

    def _known_nodes(self, last: Split) -> np.ndarray:
        """bool [N]: the nodes whose embeddings rest on edges or features."""
        connected = connected_after(self.graph, last)
        kinds = self.graph.schema.node_types
        return np.concatenate([~gets_popular(kind, connected[kind.start : kind.stop]) for kind in kinds])

    def _recent_popularity(self, last: Split, half_life: float, with_prior: bool) -> np.ndarray:
        """float32 [items]. An item with features and no pair is new, not unpopular, and may get the prior."""
        popularity = popularity_of(list(map(self.graph.events, _up_to(last))), self.dst, half_life)
        if with_prior and self.dst.feature_width:
            is_new, prior = self._recent(last, np.inf, False) == 0, self.options.new_item_prior
            popularity[is_new] = popularity[~is_new].mean(dtype=np.float64) if prior == "auto" else prior
        return popularity

    def _popular(self, split: Split) -> np.ndarray:
        return self._recent(_before(split), self._half_life, False)

    def _bias(self, last: Split, half_life: float, items: np.ndarray) -> np.ndarray:
        """At a power of 1, for positions among the items."""
        return np.log1p(self._recent(last, half_life, True)[items] / _FEW_PAIRS) * np.float32(self.temperature)

    def _directions(self, outputs: Outputs, last: Split, nodes: Tensor) -> Tensor:
        """Collective. A node that nothing is known of has only its random start, which would be noise."""
        rows = self._scoring.directions(outputs.fetch(nodes))
        return rows * torch.from_numpy(self._known(last)[nodes.numpy(), None]).to(rows.device)

    def _item_vectors(self, outputs: Outputs, last: Split, nodes: Tensor) -> Tensor:
        """Collective."""
        rows, items, head = self._directions(outputs, last, nodes), nodes.numpy() - self.dst.start, outputs.head
        assert isinstance(head, FittedRecency)
        if self._fits:
            bias = float(head.power) * self._bias(last, float(head.half_life), items)
            return self._scoring.with_last(rows, torch.from_numpy(bias))
        lengths = (1 + self._recent(last, float(head.half_life), True)[items, None]) ** self._given_power
        return rows * torch.from_numpy(lengths).to(rows)

    @cached_property
    def _given_power(self) -> float:
        return self.options.unfitted_power(self.graph) or 0

    def _decay(self, head: nn.Module, steepness: float | None = None) -> float:
        assert isinstance(head, FittedRecency)
        return float(head.decay.detach()) * (float(head.steepness) if steepness is None else steepness)

    def _histories(self, outputs: Outputs, last: Split, stretches: list[Stretch]) -> tuple[Tensor, Earlier]:
        """Collective: the directions of the histories' items, and the histories among those."""
        items, earlier = numbered(histories_of(stretches, HISTORY_LENGTH))
        rows = self._directions(outputs, last, items)
        return rows, Earlier(*(x.to(rows.device) for x in earlier))

    def _user_directions(self, outputs: Outputs, last: Split, users: np.ndarray, given: list[Stretch]) -> Tensor:
        """Collective. Zeros for a user that nothing is known of. The pairs `given` follow those of the splits."""
        if not self._in_order:
            return self._directions(outputs, last, torch.from_numpy(users))
        stretches = [*stretches_of(users, map(self.graph.events, _up_to(last))), *given]
        return self._scoring.summed(*self._histories(outputs, last, stretches), self._decay(outputs.head))

    def _lists(
        self, users: np.ndarray, split: Split, outputs: Outputs, k: int, given: list[Stretch] | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        last, seen = _before(split), self.seen(users, split)
        directions = self._user_directions(outputs, last, users, given or [])
        seen = np.union1d(seen, self._keys(given)) if given else seen
        items = in_chunks(lambda nodes: self._item_vectors(outputs, last, nodes), self.dst.start, self.dst.stop)
        cold, popular = ~directions.any(1).cpu().numpy(), torch.from_numpy(self._popular(split)[:, None]).to(directions)
        return best_or_popular(self._scoring.with_last(directions), items, cold, [popular], min(k, self.dst.size), seen)

    def _keys(self, given: list[Stretch]) -> np.ndarray:
        """The pairs as keys: row << 31 | position of the item."""
        indptr, items, *_ = histories_of(given, self.dst.size)
        return np.arange(len(indptr) - 1).repeat(np.diff(indptr)) << 31 | items - self.dst.start

    def _validating(self, limit: int) -> np.ndarray:
        """The validation users that the model can know something of.

        A cut by date may leave few with a training pair. In order, a newcomer counts too, by `_given`.
        """
        users = fixed_sample(self._users("val"), limit)
        if not self._in_order:
            return users[self._known("train")[users]]
        ((_, starts, stops),) = self._given(users)
        return users[(self.degrees[users] > 0) | (stops > starts)]

    def _given(self, users: np.ndarray) -> list[Stretch]:
        """In order, the older half of each newcomer's validation pairs is their history, and the rest is wanted."""
        if not self._in_order:
            return []
        ((events, starts, stops),) = stretches_of(users, [self.graph.events("val")])
        return [Stretch(events, starts, starts + (stops - starts) // 2 * (self.degrees[users] == 0))]

    def _wanted(self, users: np.ndarray, given: list[Stretch]) -> np.ndarray:
        wanted = partners(users, [self.graph.pairs("val")], self.undirected) - self.dst.start
        return np.setdiff1d(wanted, self._keys(given), assume_unique=True) if given else wanted

    def calibrate(self, outputs: Outputs, limit: int) -> None:
        """Choose the values that give the best recall when each user's top items are reordered by them.

        The steepness is fitted under the last popularity, and that under the last steepness.
        """
        head, ranked, choices = outputs.head, self._validating(limit), half_lives(self.graph.events("train"))
        assert isinstance(head, FittedRecency)
        if not (self._fits or self._in_order):
            return
        k, outputs = self.options.k[0], self.as_of("val", outputs)
        by_popularity, by_steepness = np.zeros((len(choices), len(_POWERS))), np.zeros(len(_STEEPNESS))
        for part in outputs.world.chunks(len(ranked), self._users_at_a_time(CANDIDATES * k)):
            users, given = ranked[part], self._given(ranked[part])
            scores, best = self._lists(users, "val", outputs, CANDIDATES * k, given)
            wanted = self._wanted(users, given)
            worth = np.isin(np.arange(len(users))[:, None] << 31 | best, wanted) / np.bincount(wanted >> 31)[:, None]
            kept = worth.any(1)
            users, scores, best, worth = users[kept], scores[kept], best[kept], worth[kept]
            if self._fits:
                cosines = scores - float(head.power) * self._bias("train", float(head.half_life), best)
                for row, bias in enumerate(self._bias("train", each, best) for each in choices):
                    by_popularity[row] += [smooth_recall(cosines + float(p) * bias, worth, k) for p in _POWERS]
            if self._in_order:
                by_steepness += [smooth_recall(each, worth, k) for each in self._rescored(outputs, users, best)]
        sums = (outputs.world.all_reduce(torch.from_numpy(x)).numpy() for x in (by_popularity, by_steepness))
        by_popularity, by_steepness = sums
        if self._fits:
            penalty = _penalty(np.array(choices), self._half_life)[:, None] / 4 + _penalty(_POWERS, self._usual_power)
            row, column = divmod(int(np.argmax(by_popularity - penalty)), len(_POWERS))
            head.half_life.fill_(choices[row])
            head.power.fill_(_POWERS[column])
        head.steepness.fill_(_STEEPNESS[np.argmax(by_steepness - _penalty(_STEEPNESS, 1))])

    def _rescored(self, outputs: Outputs, users: np.ndarray, best: np.ndarray) -> list[np.ndarray]:
        """Collective: the scores of the validation users' candidates `best`, under each steepness."""
        stretches = [*stretches_of(users, [self.graph.events("train")]), *self._given(users)]
        histories = self._histories(outputs, "train", stretches)
        candidates, places = np.unique(best.clip(min=0), return_inverse=True)
        items = self._item_vectors(outputs, "train", torch.from_numpy(candidates + self.dst.start))
        indptr = torch.arange(len(users) + 1, device=items.device) * best.shape[1]
        pattern, found = Pattern(indptr, torch.from_numpy(places.ravel()).int().to(items.device), len(items)), []
        for steepness in _STEEPNESS:
            queries = self._scoring.with_last(self._scoring.summed(*histories, self._decay(outputs.head, steepness)))
            scores = pairwise(pattern, items[:, None], queries[:, None], False).view(best.shape)
            found.append(np.where(best < 0, -np.inf, scores.cpu().numpy()))
        return found

    def evaluate(self, split: Split, outputs: Outputs, limit: int) -> Metrics:
        """In order, validation also has `history_recall`: the recall of the users of `_validating`."""
        outputs = self.as_of(split, outputs)
        metrics = super().evaluate(split, outputs, limit)
        if split != "val" or not self._in_order:
            return metrics
        k, ranked = self.options.k[0], self._validating(limit)
        newcomers, total = ranked[self.degrees[ranked] == 0], torch.zeros((), dtype=torch.float64)
        for part in outputs.world.chunks(len(newcomers), self._users_at_a_time(k)):
            users, given = newcomers[part], self._given(newcomers[part])
            total += ranking_sums(self._lists(users, split, outputs, k, given)[1], self._wanted(users, given), k)[0]
        warm = metrics.get(f"warm_recall@{k}", metrics[f"recall@{k}"])
        total = outputs.world.all_reduce(total) + warm * (len(ranked) - len(newcomers))
        return metrics | {self.metrics[0]: float(total) / len(ranked) if len(ranked) else warm}

    def baseline(self, split: Split, world: World, limit: int) -> tuple[str, Metrics]:
        return "recent popularity", super().baseline(split, world, limit)[1]

    def export(self, outputs: Outputs) -> Export:
        """The vectors at the end of the log, with every split as history."""

        def rows_of(nodes: Tensor) -> Tensor:
            is_item, is_user = ((nodes >= kind.start) & (nodes < kind.stop) for kind in (self.dst, self.src))
            rows = self._directions(outputs, "test", nodes)
            users = self._user_directions(outputs, "test", nodes[is_user].numpy(), [])
            rows[is_user.to(rows.device)] = self._scoring.with_last(users)
            rows[is_item.to(rows.device)] = self._item_vectors(outputs, "test", nodes[is_item])
            return rows

        decay = self._decay(outputs.head) if self._in_order else None
        scoring = replace(self._scoring, decay=decay, half_life=self._half_life if self._half_life < np.inf else None)
        note = {"scoring": asdict(scoring)}
        return Export(lambda nodes: torch.cat([rows_of(part) for part in nodes.cpu().split(self.user_chunk)]), note)


def _up_to(last: Split) -> tuple[Split, ...]:
    return SPLITS[: SPLITS.index(last) + 1]


def _before(split: Split) -> Split:
    return SPLITS[SPLITS.index(split) - 1]


def _penalty(choices: np.ndarray, usual: float) -> np.ndarray:
    """Keeps a fitted value near the usual one where there are few users."""
    nearest = 0 if usual == np.inf else np.argmin(np.abs(choices - usual))
    return _PRIOR * (np.arange(len(choices)) - nearest) ** 2
