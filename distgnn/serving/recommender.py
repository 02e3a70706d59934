"""Recommendations for known users, or for a new user's history, with the filters of a request."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch import Tensor

from distgnn.graph.graph import mapped, positions_in
from distgnn.serving.categories import CategoryCap
from distgnn.serving.exporting import EARLIER_PAIRS
from distgnn.serving.fold_in import FoldIn
from distgnn.serving.ids import IdIndex, in_one_array
from distgnn.serving.lists import Candidates, as_batch, parts
from distgnn.serving.loaded_export import LoadedExport
from distgnn.system.errors import UserError
from distgnn.tasks.pairs import pair_counts, partners
from distgnn.tasks.ranking import best_or_popular, gets_popular, keys_of_rows
from distgnn.tasks.task import fixed_sample

log = logging.getLogger(__name__)
_FITTED_USERS = 10_000  # the fold-in is fitted to at most this many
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
        catalog = export.catalog
        if catalog.target_relation is None:
            raise UserError("This run's task is about nodes, so it has no items to recommend. Ask for similar=<ids>.")
        if catalog.row_feature_width is not None:
            raise UserError("This run predicts labels of edges, so it has no lists. Give score the pairs to rank.")
        relation = catalog.schema.relations[catalog.target_relation]
        self._export, self._query_vectors = export, query_vectors
        self._undirected = relation.reverse == catalog.target_relation
        self._src, self._dst = catalog.schema.node_type(relation.src), catalog.schema.node_type(relation.dst)
        self._pairs, self._connected = export.cached("pairs", lambda: (catalog.pairs, catalog.connected))
        self._seen_pairs = export.cached("seen", lambda: self._pairs + _earlier_pairs(export))
        self.users, self.items = export.index(self._src), export.index(self._dst)

    @property
    def _counts(self) -> np.ndarray:
        """Each item's training pairs."""
        total, items = self._export.catalog.schema.num_nodes, slice(self._dst.start, self._dst.stop)
        return self._export.cached("counts", lambda: pair_counts(self._pairs[0], total)[items])

    def _popularity(self) -> Tensor:
        return self._export.cached("popularity", lambda: torch.tensor(self._counts[:, None]).float())

    def for_users(self, users: Sequence[str] | None, rules: Rules) -> Iterator[pa.RecordBatch]:
        src, dst = self._src, self._dst
        advice = None if rules.unknown_users_get_popular else " Set unknown=popular, or pass data that has them."
        names, positions = self.users.select(users, advice)
        cold = (positions < 0) | gets_popular(src, self._connected[src.start + positions])
        if known_cold := int((cold & (positions >= 0)).sum()):
            log.warning(
                "%s user(s) have no training edge, and get the popular items with no score. To train on the held-out "
                "pairs too, set train.refit=true and data.test_fraction=0.",
                f"{known_cold:,}",
            )
        rank, excluded = self._ranker(rules, len(names)), self._excluded_pairs(names, rules)
        slots = new = 0
        for part in parts(len(names), min(rules.k, dst.size)):
            nodes = np.where(positions[part] < 0, -1, positions[part] + src.start)
            hidden, first = self._seen(nodes, rules.exclude_seen), part.start << 31
            if len(excluded):
                hidden = np.union1d(hidden, excluded[slice(*excluded.searchsorted([first, part.stop << 31]))] - first)
            queries = self._query_vectors(torch.from_numpy(self._export.matrix(src).numpy()[positions[part]]))
            cold[part] |= ~queries.numpy().any(1)  # a new user whom no trained node reaches
            scores, best = rank(queries, cold[part], hidden)
            if users is None and dst.feature_width:
                slots, new = slots + (best >= 0).sum(), new + (self._counts[best[best >= 0]] == 0).sum()
            yield self._batch(names[part], scores, best, cold[part], rules)
        if slots and (count := int((self._counts == 0).sum())):
            log.info("%s", f"The {count:,} new items, which have no pair yet, fill {new / slots:.1%} of the lists.")

    def for_history(self, history: Mapping[str, float], rules: Rules) -> Iterator[pa.RecordBatch]:
        """One list, whose user is null. Without an item that the model knows, it has the popular items."""
        positions = self._positions(list(history), rules) if history else _NONE
        order = np.argsort(positions)[np.count_nonzero(positions < 0) :]
        known, weights = positions[order], np.fromiter(history.values(), np.float64)[order]
        counted = (weights > 0) & ~gets_popular(self._dst, self._connected[self._dst.start + known])
        cold = np.array([not counted.any()])
        query = self._export.cached("fold-in", self._fit_fold_in)(known[counted], weights[counted])
        scores, best = self._ranker(rules, 1)(query, cold, known if rules.exclude_seen else _NONE)
        yield self._batch(pa.nulls(1, pa.string()), scores, best, cold, rules)

    def _fit_fold_in(self) -> FoldIn:
        src, dst = self._src, self._dst
        users = fixed_sample(np.flatnonzero(self._connected[src.start : src.stop]), _FITTED_USERS)
        histories = partners(users + src.start, self._pairs[:1], self._undirected) - dst.start
        queries = self._query_vectors(self._export.matrix(src)[users])
        return FoldIn(self._export.matrix(dst), self._counts, queries, histories)

    def _positions(self, items: Sequence[str], rules: Rules) -> np.ndarray:
        """Of the distinct items. An unknown one, if the rules allow it, has -1."""
        advice = None if rules.ignore_unknown_items else " To skip such ids, set unknown_items=ignore."
        return self.items.select(items, advice)[1]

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
            excluded = np.unique((positions := self.items.positions(rules.exclude))[positions >= 0])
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
