"""Exact top-k lists of unseen items, for both evaluation and queries."""

from collections.abc import Callable, Iterable

import numpy as np
import torch
from torch import Tensor

from distgnn.graph.schema import NodeType
from distgnn.ops.topk import top_k

ITEM_CHUNK = 2**13


def best_unseen(queries: Tensor, items: Iterable[Tensor], k: int, seen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`top_k` as arrays. `seen` holds ascending keys: query << 31 | position among the items."""
    indptr = np.searchsorted(seen, np.arange(len(queries) + 1) << 31)
    scores, best = top_k(queries, items, k, torch.from_numpy(indptr), torch.from_numpy(seen & (2**31 - 1)))
    return scores.cpu().numpy(), best.cpu().numpy()


def gets_popular(kind: NodeType, connected: np.ndarray) -> np.ndarray:
    """Which nodes of a type the model knows nothing about: those with neither a training edge nor features."""
    return ~connected & (kind.feature_width == 0)


def best_or_popular(
    queries: Tensor, items: Iterable[Tensor], cold: np.ndarray, popularity: Iterable[Tensor], k: int, seen: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """`best_unseen`, except that the `cold` queries get the most popular items.

    `popularity` has the items' counts as chunks [n, 1]. `items` is always read to its end, so it may be collective.
    """
    if not cold.any():
        return best_unseen(queries, items, k, seen)
    scores, best = np.zeros((len(queries), k), np.float32), np.zeros((len(queries), k), np.int64)
    warm_rows, cold_rows = np.flatnonzero(~cold), np.flatnonzero(cold)
    scores[warm_rows], best[warm_rows] = best_unseen(queries[warm_rows], items, k, keys_of_rows(seen, warm_rows))
    ones = queries.new_ones(len(cold_rows), 1)
    scores[cold_rows], best[cold_rows] = best_unseen(ones, popularity, k, keys_of_rows(seen, cold_rows))
    return scores, best


def keys_of_rows(keys: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Select the keys (query << 31 | item) of the ascending queries `rows`, and renumber those queries from 0."""
    if not len(rows):
        return keys[:0]
    places = np.searchsorted(rows, keys >> 31).clip(max=len(rows) - 1)
    return (places << 31 | keys & (2**31 - 1))[rows[places] == keys >> 31]


def in_chunks(fetch: Callable[[Tensor], Tensor], start: int, stop: int) -> Iterable[Tensor]:
    return (fetch(torch.arange(first, min(first + ITEM_CHUNK, stop))) for first in range(start, stop, ITEM_CHUNK))


def ranking_sums(best: np.ndarray, wanted: np.ndarray, k: int) -> np.ndarray:
    """Recall, NDCG, precision and hit rate at k, each summed over the lists `best`.

    `wanted` holds keys like `seen`, at least one per list. NDCG's ideal is min(k, wanted items) hits at the top.
    """
    best = best[:, :k]
    hits = np.isin(np.arange(len(best))[:, None] << 31 | best, wanted)
    relevant, found = np.bincount(wanted >> 31, minlength=len(best)), hits.sum(1)
    gains = 1 / np.log2(np.arange(min(k, max(best.shape[1], relevant.max(initial=0)))) + 2)
    ndcg = (hits * gains[: best.shape[1]]).sum(1) / gains.cumsum()[np.minimum(relevant, k) - 1]
    return np.array([(found / relevant).sum(), ndcg.sum(), found.sum() / k, (found > 0).sum()])
