"""The vectors of users whose request brings items: new users, and known ones with fresh clicks.

They come from the export and the catalog alone.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, normalize

from distgnn.graph.events import HISTORY_LENGTH, Histories, histories_of
from distgnn.graph.graph import SPLITS
from distgnn.sampling.examples.in_order import numbered
from distgnn.serving.ids import example_types
from distgnn.serving.loaded_export import LoadedExport
from distgnn.tasks.pairs import pair_counts, partners, stretches_of
from distgnn.tasks.task import fixed_sample

_POPULARITY_POWER = -0.25  # chosen on validation data: a rare item says more about its user
_RIDGE = 1.0
_TINY = 1e-12
_FITTED_USERS = 10_000  # the fold-in is fitted to at most this many
_LOW = 2**31 - 1


class Clicks(NamedTuple):
    """The entries of several histories. Those of one history have its latest item first."""

    rows: np.ndarray  # int64: whose history
    items: np.ndarray  # int64: positions among the items
    weights: np.ndarray  # float64, positive

    def select(self, chosen: np.ndarray) -> "Clicks":
        return Clicks(self.rows[chosen], self.items[chosen], self.weights[chosen])

    def then(self, older: "Clicks") -> "Clicks":
        """Both, by history. An item that a history has twice counts where it is latest."""
        both = Clicks(*map(np.concatenate, zip(self, older, strict=True)))
        firsts = np.sort(np.unique(both.rows << 31 | both.items, return_index=True)[1])
        return both.select(firsts[np.argsort(both.rows[firsts], kind="stable")])

    def histories(self, count: int) -> Histories:
        """The rows must be ascending. Each history's largest weight becomes 1, so that all fit into float32."""
        indptr, largest = self.rows.searchsorted(np.arange(count + 1)), np.zeros(count)
        np.maximum.at(largest, self.rows, self.weights)
        back = np.arange(len(self.rows)) - indptr[self.rows]
        return Histories(indptr, self.items, back, (self.weights / largest[self.rows]).astype(np.float32))


class InOrder:
    """For a model whose users are the sums of their latest items: the same sum, with the clicks as the latest."""

    def __init__(self, export: LoadedExport) -> None:
        (self._src, self._dst), self._scoring = example_types(export.catalog).values(), export.scoring
        self._events, self._items = list(map(export.catalog.events, SPLITS)), export.matrix(self._dst)

    def __call__(self, users: np.ndarray, clicks: Clicks) -> Tensor:
        """float32 [users, width]: directions. `users` are positions, or -1 for new ones."""
        if users.max() >= 0:
            nodes = np.where(users < 0, -1, users + self._src.start)
            indptr, items, _, weights = histories_of(stretches_of(nodes, self._events), HISTORY_LENGTH)
            rows = np.arange(len(users)).repeat(np.diff(indptr))
            clicks = clicks.then(Clicks(rows, items.astype(np.int64) - self._dst.start, weights))
        latest = clicks.select(clicks.histories(len(users)).back < HISTORY_LENGTH)
        distinct, earlier = numbered(latest.histories(len(users)))
        assert self._scoring.decay is not None
        return self._scoring.summed(self._scoring.directions(self._items[distinct]), earlier, self._scoring.decay)


class FoldIn:
    """For any other model: user = mean length · unit(x W), where x = unit(Σ_i w_i (1 + n_i)^-¼ · unit(item i)).

    Item i has n_i users, and the weight w_i in the history. W is the ridge regression, pulled toward the identity, of
    the trained users' directions on their own x. So it imitates what the model does with a user's items. A known
    user's embedding moves by as much as the clicks move that imitation of it.
    """

    def __init__(self, export: LoadedExport, query_vectors: Callable[[Tensor], Tensor], undirected: bool) -> None:
        catalog, self._export, self._query_vectors = export.catalog, export, query_vectors
        (self._src, dst), self._undirected = example_types(catalog).values(), undirected
        self._first_item, self._items = dst.start, export.scoring.directions(export.matrix(dst))
        self._pairs = catalog.pairs if catalog.events("train").time is not None else catalog.pairs[:1]
        counts = sum(pair_counts(pairs, catalog.schema.num_nodes)[dst.start : dst.stop] for pairs in self._pairs)
        lengths = self._items.norm(dim=1).clamp(min=_TINY).numpy()
        self._weights = ((1.0 + counts) ** _POPULARITY_POWER / lengths).astype(np.float32)
        connected = catalog.connected_in_export[self._src.start : self._src.stop]
        users = fixed_sample(np.flatnonzero(connected), _FITTED_USERS)
        trained, x = self._trained(users), normalize(self._sums(self._own(users), len(users)))
        prior = _RIDGE * torch.eye(x.shape[1])
        self._map = torch.linalg.solve(x.T @ x + prior, x.T @ normalize(trained) + prior)
        self._length = float(trained.norm(dim=1).mean())

    def _trained(self, users: np.ndarray) -> Tensor:
        return self._export.scoring.directions(self._query_vectors(self._export.matrix(self._src)[users]))

    def _own(self, users: np.ndarray) -> Clicks:
        """The pairs that the distinct users' embeddings rest on."""
        order = np.argsort(users)[np.count_nonzero(users < 0) :]
        keys = partners(users[order] + self._src.start, self._pairs, self._undirected) - self._first_item
        return Clicks(order[keys >> 31], keys & _LOW, np.ones(len(keys)))

    def _sums(self, clicks: Clicks, count: int) -> Tensor:
        indptr, items, _, weights = clicks.select(np.argsort(clicks.rows << 31 | clicks.items)).histories(count)
        offsets, rows, scale = map(torch.from_numpy, (indptr[:-1], items, weights * self._weights[items]))
        return embedding_bag(rows, self._items, offsets, mode="sum", per_sample_weights=scale)

    def _imitated(self, clicks: Clicks, count: int) -> Tensor:
        return normalize(self._sums(clicks, count) @ self._map)

    def __call__(self, users: np.ndarray, clicks: Clicks) -> Tensor:
        """As for `InOrder`. The order of the clicks does not count."""
        if users.max() < 0:
            return self._imitated(clicks, len(users)) * self._length
        own, trained = self._own(users), self._trained(users)
        trained[torch.from_numpy(users < 0)] = 0
        lengths = trained.norm(dim=1, keepdim=True)
        change = self._imitated(clicks.then(own), len(users)) - self._imitated(own, len(users))
        return trained + change * lengths.where(lengths > 0, self._length)
