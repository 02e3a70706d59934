"""Recommendations, similar nodes and predictions under the user's ids, from exported embeddings and a catalog."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor
from torch.nn.functional import linear, normalize

from distgnn.errors import UserError
from distgnn.graph.catalog import Catalog
from distgnn.graph.schema import NodeType
from distgnn.inference.export import read_embeddings, width_of
from distgnn.inference.scratch import Scratch
from distgnn.tasks.classify import decide
from distgnn.tasks.pairs import pair_counts, partners
from distgnn.tasks.ranking import ITEM_CHUNK, best_unseen

log = logging.getLogger(__name__)
_RESULTS = 2**20  # rows of an answer at a time


@dataclass(frozen=True)
class Served:
    """The embeddings of one graph. Each answer is a stream of record batches, at least one."""

    catalog: Catalog
    folder: Path
    scratch: Scratch  # on the CPU
    device: torch.device

    def recommend(
        self, users: Sequence[str] | None, items: Sequence[str] | None, k: int, unknown_get_popular: bool
    ) -> Iterator[pa.RecordBatch]:
        """No list has an item that its user has in any split. Users whom the model cannot know get popular ones."""
        catalog = self.catalog
        if catalog.target_relation is None:
            raise UserError("This run classifies nodes, so it has no items to recommend. Ask for similar=<ids>.")
        relation = catalog.schema.relations[catalog.target_relation]
        src, dst = catalog.schema.node_type(relation.src), catalog.schema.node_type(relation.dst)
        hint = None if unknown_get_popular else " Set unknown=popular, or pass data that has them."
        names, positions = self._asked(src, users, hint)
        allowed = np.unique(self._asked(dst, items, "")[1])
        known = positions >= 0
        cold = ~known | ~(catalog.connected[src.start + positions] | (src.feature_width > 0))
        if (cold & known).any():
            log.warning(
                "%s user(s) have no training edge, and get the popular items with no score. train.refit=true or "
                "passing the data again gives them their own.",
                f"{(cold & known).sum():,}",
            )

        user_rows, item_rows, item_ids = self._matrix(src), self._matrix(dst), catalog.ids(dst).take(allowed)
        counted = pair_counts(catalog.pairs[0][: None if cold.any() else 0], catalog.schema.num_nodes)
        counts = torch.tensor(counted[dst.start : dst.stop, None]).float()
        k = min(k, len(allowed))
        for part in _parts(len(positions), k):
            shape = len(positions[part]), k
            scores, best = np.zeros(shape, np.float32), np.zeros(shape, np.int64)
            for chosen, popular in ((np.flatnonzero(~cold[part]), False), (np.flatnonzero(cold[part]), True)):
                if not len(chosen):
                    continue
                rows, inverse = np.unique(positions[part][chosen], return_inverse=True)
                nodes = np.where(rows < 0, -1, rows + src.start)
                own = [np.stack([nodes, nodes], 1)[rows >= 0]] if src == dst else []
                seen = partners(nodes, catalog.pairs + own, relation.reverse == catalog.target_relation) - dst.start
                queries, candidates = (torch.ones(len(rows), 1), counts) if popular else (user_rows[rows], item_rows)
                found = self._best(queries, candidates, allowed, k, seen)
                scores[chosen], best[chosen] = found[0][inverse], found[1][inverse]
            lists = _lists(("user", "item"), names[part], item_ids, best, scores, cold[part])
            yield lists.append_column("popular", lists["score"].is_null()) if unknown_get_popular else lists

    def similar(
        self, ids: Sequence[str] | None, node_type: str | None, among: Sequence[str] | None, k: int
    ) -> Iterator[pa.RecordBatch]:
        """By the cosine, within one node type: by default the items, or the classified nodes."""
        kind = self.node_type(node_type)
        names, positions = self._asked(kind, ids, "")
        allowed = np.unique(self._asked(kind, among, "")[1])
        rows, all_ids = self._matrix(kind, unit=True), self.catalog.ids(kind).take(allowed)
        k = min(k, len(allowed))
        for part in _parts(len(positions), k):
            own = np.arange(len(positions[part])) << 31 | positions[part]
            scores, best = self._best(rows[positions[part]], rows, allowed, k, own)
            yield _lists(("id", "similar"), names[part], all_ids, best, scores, np.zeros(len(best), bool))

    def predict(self, weight: Tensor, bias: Tensor, trained_on: Catalog) -> Iterator[pa.RecordBatch]:
        classes, multilabel = trained_on.classes, trained_on.multilabel
        for ids, embeddings in read_embeddings(self.folder, self.node_type(trained_on.target_type)):
            logits = linear(embeddings, weight, bias)
            decided = decide(logits, multilabel)
            label = pa.array(classes, pa.string()).take(decided.nonzero()[:, 1].numpy())
            if multilabel:
                label = pa.ListArray.from_arrays(np.append(0, decided.sum(1).cumsum(0).numpy()), label)
            chances = (logits.sigmoid() if multilabel else logits.softmax(1)).T.contiguous().numpy()
            yield pa.record_batch([ids, label, *chances], names=["id", "label", *(f"p_{name}" for name in classes)])

    def node_type(self, name: str | None) -> NodeType:
        catalog, names = self.catalog, [kind.name for kind in self.catalog.schema.node_types]
        if name is None:
            relation = catalog.target_relation
            name = catalog.target_type if relation is None else catalog.schema.relations[relation].dst
        if name not in names:
            raise UserError(f'This run has no node type "{name}". Its types are {", ".join(names)}.')
        return catalog.schema.node_type(name)

    def _asked(self, kind: NodeType, ids: Sequence[str] | None, hint: str | None) -> tuple[pa.Array, np.ndarray]:
        """The distinct ids asked for, or all, and their positions. Unknown ids are an error, unless `hint` is None."""
        if ids is None:
            return self.catalog.ids(kind), np.arange(kind.size)
        if not ids:
            raise UserError(f"The list of {kind.name} ids is empty.")
        names = pa.array(list(dict.fromkeys(ids)), pa.large_string())
        positions = self.catalog.positions(kind, names)
        if hint is not None and (unknown := names.filter(positions < 0).to_pylist()):
            shown = ", ".join(map(repr, unknown[:5])) + (", …" if len(unknown) > 5 else "")
            raise UserError(f"This run does not know {len(unknown):,} {kind.name} id(s): {shown}.{hint}")
        return names, positions

    def _matrix(self, kind: NodeType, unit: bool = False) -> Tensor:
        matrix, start = self.scratch.matrix(kind.size, width_of(self.folder, kind)), 0
        for _, rows in read_embeddings(self.folder, kind):
            matrix[start : start + len(rows)] = normalize(rows) if unit else rows
            start += len(rows)
        return matrix

    def _best(
        self, queries: Tensor, candidates: Tensor, allowed: np.ndarray, k: int, seen: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Scores, and positions in `allowed`. `seen` has keys over all candidates."""
        if len(allowed) < len(candidates):
            columns = seen & (2**31 - 1)
            places = np.searchsorted(allowed, columns).clip(max=len(allowed) - 1)
            seen = (seen - columns + places)[allowed[places] == columns]
        chunks = (
            candidates.index_select(0, rows).to(self.device) for rows in torch.from_numpy(allowed).split(ITEM_CHUNK)
        )
        scores, best = best_unseen(queries.to(self.device), chunks, k, seen)
        return scores.numpy(), best.numpy()


def _parts(count: int, k: int) -> Iterator[slice]:
    size = max(1, min(_RESULTS // k, 2**15))
    return (slice(start, start + size) for start in range(0, count, size))


def _lists(
    names: tuple[str, str],
    queries: pa.Array,
    candidates: pa.Array,
    best: np.ndarray,
    scores: np.ndarray,
    unscored: np.ndarray,
) -> pa.RecordBatch:
    rows, ranks = np.nonzero(best >= 0)
    columns = {
        names[0]: queries.take(rows).cast(pa.string()),
        "rank": pa.array(ranks + 1, pa.int32()),
        names[1]: candidates.take(best[rows, ranks]).cast(pa.string()),
        "score": pa.array(scores[rows, ranks], mask=unscored[rows]),
    }
    return pa.record_batch(columns)
