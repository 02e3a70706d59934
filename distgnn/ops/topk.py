"""Exact top-k by dot product, in memory bounded by the queries and one chunk of candidates."""

from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor

from distgnn.ops.kernel import compiled, inner, prange, threaded

_TILE = 2**21  # scores at a time on the CPU, so that they are still in the cache when they are scanned
_DEVICE_TILE = 2**27
_RUN = 32  # scores that are tested against the threshold together


def top_k(queries: Tensor, chunks: Iterable[Tensor], k: int, indptr: Tensor, excluded: Tensor) -> tuple[Tensor, Tensor]:
    """Each query's k best candidates, best first: float32 scores and int64 indices, both [queries, k].

    The candidates are the rows of `chunks`, numbered in order. Query i never gets those in the ascending int64
    excluded[indptr[i]:indptr[i + 1]]. A list that runs out of candidates ends in -1. On the CPU, ties go to the lower
    index.
    """
    scores = queries.new_full((len(queries), k), -torch.inf)
    best = torch.full((len(queries), k), -1, device=queries.device)
    offset = 0
    for chunk in chunks:
        rows = max(1, (_TILE if compiled(queries) else _DEVICE_TILE) // max(len(chunk), 1))
        for start in range(0, len(queries), rows):
            part = slice(start, start + rows)
            tile, bounds = queries[part] @ chunk.T, indptr[start : start + rows + 1]
            if compiled(queries):
                _offer(tile.numpy(), offset, bounds.numpy(), excluded.numpy(), scores[part].numpy(), best[part].numpy())
            else:
                scores[part], best[part] = _merged(tile, offset, bounds, excluded, scores[part], best[part])
        offset += len(chunk)
    best, order = best.sort(dim=1)
    scores, order = scores.gather(1, order).sort(dim=1, descending=True, stable=True)
    return scores, best.gather(1, order).masked_fill(scores == -torch.inf, -1)


def _merged(
    tile: Tensor, offset: int, bounds: Tensor, excluded: Tensor, scores: Tensor, best: Tensor
) -> tuple[Tensor, Tensor]:
    columns = excluded[int(bounds[0]) : int(bounds[-1])].to(tile.device) - offset
    rows = torch.repeat_interleave(bounds.diff()).to(tile.device)
    inside = (columns >= 0) & (columns < tile.shape[1])
    tile[rows[inside], columns[inside]] = -torch.inf
    new_scores, new = tile.topk(min(best.shape[1], tile.shape[1]))
    scores, order = torch.cat([scores, new_scores], 1).topk(best.shape[1])
    return scores, torch.cat([best, new + offset], 1).gather(1, order)


@threaded
def _offer(
    tile: np.ndarray, offset: int, bounds: np.ndarray, excluded: np.ndarray, scores: np.ndarray, best: np.ndarray
) -> None:
    """Each row of (scores, best) is a heap with its worst entry first."""
    for i in prange(len(tile)):
        row, own = tile[i], excluded[bounds[i] : bounds[i + 1]]
        for place in range(np.searchsorted(own, offset), np.searchsorted(own, offset + len(row))):
            row[own[place] - offset] = -np.inf
        for start in range(0, len(row), _RUN):
            run, worst, better = row[start : start + _RUN], scores[i, 0], False
            for j in range(len(run)):
                better |= run[j] > worst
            if better:
                for j in range(len(run)):
                    if run[j] > scores[i, 0]:
                        _replace_worst(scores[i], best[i], run[j], offset + start + j)


@inner
def _replace_worst(scores: np.ndarray, best: np.ndarray, score: float, index: int) -> None:
    place = 0
    while 2 * place + 1 < len(scores):
        child, other = 2 * place + 1, min(2 * place + 2, len(scores) - 1)
        if scores[other] < scores[child] or (scores[other] == scores[child] and best[other] > best[child]):
            child = other
        if scores[child] >= score:
            break
        scores[place], best[place] = scores[child], best[child]
        place = child
    scores[place], best[place] = score, index
