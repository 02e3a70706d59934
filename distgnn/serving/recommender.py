"""Recommendations for known users, or for histories of items, with the filters of a request."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch import Tensor

from distgnn.graph.graph import SPLITS, mapped, positions_in
from distgnn.serving.categories import CategoryCap
from distgnn.serving.exporting import EARLIER_PAIRS
from distgnn.serving.histories import Clicks, FoldIn, InOrder
from distgnn.serving.ids import IdIndex, in_one_array
from distgnn.serving.lists import Candidates, as_batch, parts
from distgnn.serving.loaded_export import LoadedExport
from distgnn.system.errors import UserError
from distgnn.tasks.pairs import pair_counts, partners
from distgnn.tasks.ranking import best_or_popular, gets_popular, keys_of_rows
from distgnn.tasks.recency import popularity_of

log = logging.getLogger(__name__)
_HISTORY_COST = 512  # a history takes about as much memory as a list of this length
_SKIP_UNKNOWN = " To skip such ids, set unknown_items=ignore."
_DEEPER = 4  # if the limit per category leaves a list short, this many times as many items are ranked
_FEW_UNKNOWN = 20  # so many distinct excluded ids may all be unknown just because they are new
_NONE = np.empty(0, np.int64)
Lists = tuple[np.ndarray, np.ndarray]  # scores, and positions among the items; a short list ends in -1


@dataclass(frozen=True, kw_only=True)
class Rules:
    """The options of `Run.recommend`, checked. Tables have two columns of text."""

    k: int
    items: Sequence[str] | None
    unknown_users_get_popular: bool
    ignore_unknown_items: bool
    exclude: Sequence[str] | None
    exclude_pairs: pa.Table | None
    exclude_seen: bool
    categories: pa.Table | None
    per_category: int | None
    mark_popular: bool


class Recommender:
    """Ranks the items of an export. Each answer is a stream of at least one record batch."""

    def __init__(self, export: LoadedExport, query_vectors: Callable[[Tensor], Tensor]) -> None:
        """`query_vectors` is the task's `queries`."""
        self._export, self._query_vectors = export, query_vectors
        self._take_relation()
        self._connected = export.cached("connected", lambda: export.catalog.connected_in_export)
        self.users, self.items = export.index(self._src), export.index(self._dst)

    def _take_relation(self) -> None:
        """Set the node types of the users and the items, and their pairs."""
        export, catalog = self._export, self._export.catalog
        if catalog.target_relation is None:
            raise UserError("This run's task is about nodes, so it has no items to recommend. Ask for similar=<ids>.")
        if catalog.row_feature_width is not None:
            raise UserError("This run predicts labels of edges, so it has no lists. Give score the pairs to rank.")
        relation = catalog.schema.relations[catalog.target_relation]
        self._undirected = relation.reverse == catalog.target_relation
        self._src, self._dst = catalog.schema.node_type(relation.src), catalog.schema.node_type(relation.dst)
        pairs = export.cached("pairs", lambda: catalog.pairs)
        has_times = export.cached("times", lambda: catalog.events("train").time is not None)
        self._exported_pairs = pairs if has_times else pairs[:1]  # those that the embeddings rest on
        self._seen_pairs = export.cached("seen", lambda: pairs + _earlier_pairs(export))

    @property
    def _counts(self) -> np.ndarray:
        """Each item's pairs in the graph that was exported."""
        total, items = self._export.catalog.schema.num_nodes, slice(self._dst.start, self._dst.stop)
        counts = (pair_counts(pairs, total)[items] for pairs in self._exported_pairs)
        return self._export.cached("counts", lambda: np.sum(list(counts), 0))

    def _popularity(self) -> Tensor:
        def compute() -> Tensor:
            events = list(map(self._export.catalog.events, SPLITS[: len(self._exported_pairs)]))
            return torch.from_numpy(popularity_of(events, self._dst, self._export.scoring.half_life)[:, None])

        return self._export.cached("popularity", compute)

    def for_users(self, users: Sequence[str] | None, rules: Rules) -> Iterator[pa.RecordBatch]:
        src, dst, scoring = self._src, self._dst, self._export.scoring
        names, positions = self._select_users(users, rules)
        cold = self._is_cold(positions)
        if known_cold := int((cold & (positions >= 0)).sum()):
            advice = " To train on the held-out pairs too, set train.refit=true and data.test_fraction=0."
            log.warning(
                "%s user(s) have no training edge, and get the popular items with no score.%s",
                f"{known_cold:,}",
                advice * (len(self._exported_pairs) == 1),
            )
        rank, excluded = self._ranker(rules, len(names)), self._excluded_pairs(names, rules)
        slots = new = 0
        for part in parts(len(names), min(rules.k, dst.size)):
            queries = self._query_vectors(torch.from_numpy(self._export.matrix(src).numpy()[positions[part]]))
            cold[part] |= ~queries.numpy()[:, : -1 if scoring.biased else None].any(1)  # no trained node reaches them
            scores, best = rank(queries, cold[part], self._hidden(positions, part, excluded, rules))
            if users is None and dst.feature_width:
                slots, new = slots + (best >= 0).sum(), new + (self._counts[best[best >= 0]] == 0).sum()
            yield self._batch(names[part], scores, best, cold[part], rules)
        if slots and (count := int((self._counts == 0).sum())):
            log.info("%s", f"The {count:,} new items, which have no pair yet, fill {new / slots:.1%} of the lists.")

    def for_histories(
        self, users: Sequence[str] | None, histories: Mapping[Any, Mapping[str, float]], rules: Rules
    ) -> Iterator[pa.RecordBatch]:
        """A list for each of the `users`, whose histories are fresh clicks, or else for each name, as a new user.

        A history has its oldest item first. Where the model knows nothing of a user, the list has the popular items.
        """
        if users is None:
            names, positions = pa.array(list(histories), pa.string()), np.full(len(histories), -1)
        else:
            names, positions = self._select_users(users, rules)
        listed = [histories.get(name, {}) for name in names.to_pylist()]
        rank, excluded = self._ranker(rules, len(names)), self._excluded_pairs(names, rules)
        known, scoring = np.where(self._is_cold(positions), -1, positions), self._export.scoring
        for part in parts(len(names), max(min(rules.k, self._dst.size), _HISTORY_COST)):
            clicks, hidden = self._clicks(listed[part], rules), self._hidden(positions, part, excluded, rules)
            hidden = np.union1d(hidden, clicks.rows << 31 | clicks.items) if rules.exclude_seen else hidden
            counted = (clicks.weights > 0) & ~gets_popular(self._dst, self._connected[self._dst.start + clicks.items])
            directions = self._export.cached("histories", self._history_reader)(known[part], clicks.select(counted))
            cold = np.count_nonzero(directions.numpy(), 1) == 0
            queries = scoring.with_last(scoring.directions(directions))
            yield self._batch(names[part], *rank(queries, cold, hidden), cold, rules)

    def _history_reader(self) -> InOrder | FoldIn:
        export = self._export
        return (
            FoldIn(export, self._query_vectors, self._undirected) if export.scoring.decay is None else InOrder(export)
        )

    def _select_users(self, users: Sequence[str] | None, rules: Rules) -> tuple[pa.Array, np.ndarray]:
        advice = None if rules.unknown_users_get_popular else " Set unknown=popular, or pass data that has them."
        return self.users.select(users, advice)

    def _is_cold(self, users: np.ndarray) -> np.ndarray:
        return (users < 0) | gets_popular(self._src, self._connected[self._src.start + users])

    def _clicks(self, histories: Sequence[Mapping[str, float]], rules: Rules) -> Clicks:
        """Without the items that the run does not know, if the rules allow those."""
        names = [item for history in histories for item in reversed(list(history))]
        weights = np.array([weight for history in histories for weight in reversed(list(history.values()))])
        advice = None if rules.ignore_unknown_items else _SKIP_UNKNOWN
        items = self.items.find(names, advice) if names else _NONE
        return Clicks(np.arange(len(histories)).repeat(list(map(len, histories))), items, weights).select(items >= 0)

    def _hidden(self, users: np.ndarray, part: slice, excluded: np.ndarray, rules: Rules) -> np.ndarray:
        """`_seen` for a part of the users, with their share of `_excluded_pairs`."""
        nodes, first = np.where(users[part] < 0, -1, users[part] + self._src.start), part.start << 31
        hidden = self._seen(nodes, rules.exclude_seen) if nodes.max() >= 0 else _NONE
        if len(excluded):
            hidden = np.union1d(hidden, excluded[slice(*excluded.searchsorted([first, part.stop << 31]))] - first)
        return hidden

    def _positions(self, items: Sequence[str], rules: Rules) -> np.ndarray:
        """Of the distinct items. An unknown one, if the rules allow it, has -1."""
        return self.items.select(items, None if rules.ignore_unknown_items else _SKIP_UNKNOWN)[1]

    def _seen(self, nodes: np.ndarray, exclude_seen: bool) -> np.ndarray:
        """Ascending keys row << 31 | item: each node's items in any split, and the node itself. Unknown ones are -1."""
        order = np.argsort(nodes)[np.count_nonzero(nodes < 0) :]
        own = [np.stack([nodes[order]] * 2, 1)] if self._src == self._dst else []
        hidden = self._seen_pairs + own if exclude_seen else own
        keys = partners(nodes[order], hidden, self._undirected) - self._dst.start
        return np.sort(order[keys >> 31] << 31 | keys & (2**31 - 1))

    def _excluded_pairs(self, users: pa.Array, rules: Rules) -> np.ndarray:
        """Ascending keys: place among `users` << 31 | item."""
        if rules.exclude_pairs is None or not len(rules.exclude_pairs):
            return _NONE
        first, second = map(in_one_array, rules.exclude_pairs.columns)
        rows = positions_in(users, first)
        if (items := self.items.positions(second)).max() < 0:
            if self.items.positions(first).max() >= 0 and self.users.positions(second).max() >= 0:
                raise UserError("exclude_pairs has the items first and the users second. Swap them.")
            _report_no_known_id("exclude_pairs", second, self.items, rules)
        elif rows.max() < 0 and self.users.positions(first).max() < 0:
            _report_no_known_id("exclude_pairs", first, self.users, rules)
        return np.unique((rows << 31 | items)[(rows >= 0) & (items >= 0)])

    def _ranker(self, rules: Rules, lists: int) -> Callable[[Tensor, np.ndarray, np.ndarray], Lists]:
        """Return rank(queries, cold, hidden). `cold` queries get the popular items; `hidden` is as `_seen` gives."""
        allowed, excluded = None, _NONE
        if rules.items is not None:
            allowed = np.sort((positions := self._positions(rules.items, rules))[positions >= 0])
            if not len(allowed):
                log.warning("The lists are empty: the run knows no allowed item, such as %r.", rules.items[0])
        if rules.exclude:
            excluded = np.unique((positions := self.items.find(rules.exclude, None))[positions >= 0])
            if not len(excluded):
                _report_no_known_id("exclude", pa.array(rules.exclude), self.items, rules)
        # For a few lists, masking some items is cheaper than copying all the others.
        if len(excluded) and (allowed is not None or lists * len(excluded) > self._dst.size):
            allowed, excluded = np.setdiff1d(np.arange(self._dst.size) if allowed is None else allowed, excluded), _NONE
        candidates, cap = Candidates(self._dst.size, allowed), None
        k = min(rules.k, len(candidates))
        if rules.categories is not None and rules.per_category is not None:
            cap = CategoryCap(self.items, rules.categories, rules.per_category)
            k = min(k, cap.room(allowed))

        def rank(queries: Tensor, cold: np.ndarray, hidden: np.ndarray) -> Lists:
            if not k:
                return np.zeros((len(queries), 0), np.float32), np.zeros((len(queries), 0), np.int64)
            if len(excluded):
                hidden = np.union1d(hidden, np.arange(len(queries))[:, None] << 31 | excluded)
            hidden = candidates.renumbered(hidden)
            if cap is None:
                return self._best(queries, cold, hidden, candidates, k)
            return self._capped(queries, cold, hidden, candidates, k, cap)

        return rank

    def _best(self, queries: Tensor, cold: np.ndarray, hidden: np.ndarray, candidates: Candidates, k: int) -> Lists:
        device, count = self._export.device, len(queries)
        items = () if cold.all() else candidates.chunks(self._export.matrix(self._dst), count, device)
        popularity = candidates.chunks(self._popularity(), count, device) if cold.any() else ()
        scores, best = best_or_popular(queries.to(device), items, cold, popularity, k, hidden)
        return scores, candidates.positions(best)

    def _capped(
        self, queries: Tensor, cold: np.ndarray, hidden: np.ndarray, candidates: Candidates, k: int, cap: CategoryCap
    ) -> Lists:
        """The lists under a limit per category. More items are ranked until each list is full or none is left."""
        scores, best = np.zeros((len(queries), k), np.float32), np.full((len(queries), k), -1)
        short, depth = np.arange(len(queries)), k
        while len(short):
            depth, still = min(depth * _DEEPER, len(candidates)), []
            for part in parts(len(short), depth):
                rows = short[part]
                values, rankings = self._best(queries[rows], cold[rows], keys_of_rows(hidden, rows), candidates, depth)
                places = cap.places(rankings, k)
                scores[rows] = np.take_along_axis(values, places, 1)
                best[rows] = np.where(places < 0, -1, np.take_along_axis(rankings, places, 1))
                still.append(rows[(places[:, -1] < 0) & (rankings[:, -1] >= 0) & (depth < len(candidates))])
            short = np.concatenate(still)
        return scores, best

    def _batch(
        self, users: pa.Array, scores: np.ndarray, best: np.ndarray, cold: np.ndarray, rules: Rules
    ) -> pa.RecordBatch:
        batch = as_batch(("user", "item"), users, self.items.ids, best, scores, cold)
        marked = rules.mark_popular or rules.unknown_users_get_popular
        return batch.append_column("popular", batch["score"].is_null()) if marked else batch


def _earlier_pairs(export: LoadedExport) -> list[np.ndarray]:
    """For the export of new data: the pairs that only the run's own data has. They still count as seen."""
    path = export.folder.with_name(EARLIER_PAIRS)
    return [mapped(path)] if path.exists() else []


def _report_no_known_id(key: str, ids: pa.Array, index: IdIndex, rules: Rules) -> None:
    """An exclusion names only unknown ids. Stop if they are probably known ones, written in another way."""
    ids = pc.unique(ids)
    fact = f"{key} excludes nothing: the run knows none of its {index.name} ids, such as {ids[0].as_py()!r}."
    if not rules.ignore_unknown_items:
        index.refuse_other_spelling(ids, key)
        if len(ids) > _FEW_UNKNOWN:
            raise UserError(f"{fact} Give the run's own ids or, if these are all new, set unknown_items=ignore.")
    log.warning("%s", fact)
