"""Exact top-k lists of unseen items, for evaluation and for answers alike."""

from collections.abc import Callable, Iterable

import numpy as np
import torch
from torch import Tensor

from distgnn.ops.topk import top_k

ITEM_CHUNK = 2**13


def best_unseen(queries: Tensor, items: Iterable[Tensor], k: int, seen: np.ndarray) -> tuple[Tensor, Tensor]:
    """`top_k` on the CPU's side. `seen` holds ascending keys: query << 31 | position among the items."""
    indptr = np.searchsorted(seen, np.arange(len(queries) + 1) << 31)
    scores, best = top_k(queries, items, k, torch.from_numpy(indptr), torch.from_numpy(seen & (2**31 - 1)))
    return scores.cpu(), best.cpu()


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
