"""Exact top-k by dot product, in memory bounded by the queries and one chunk of candidates."""

from collections.abc import Iterable

import torch
from torch import Tensor

from distgnn.ops.backends.choice import backend_for


def top_k(queries: Tensor, chunks: Iterable[Tensor], k: int, indptr: Tensor, excluded: Tensor) -> tuple[Tensor, Tensor]:
    """Each query's k best candidates, best first: float32 scores and int64 indices, both [queries, k].

    The candidates are the rows of `chunks`, numbered in order. Query i never gets those in the ascending int64
    excluded[indptr[i]:indptr[i + 1]]. A list that runs out of candidates ends in -1. Ties go to the lower index.
    `indptr` and `excluded` are on the host.
    """
    offset, backend = 0, backend_for(queries)
    single = len(queries) == 1 and k > 0 and queries.dtype == torch.float32
    if single and (found := backend.top_k_of_one(queries, chunks, k, excluded)):
        return found
    scores = queries.new_full((len(queries), k), -torch.inf)
    best = torch.full((len(queries), k), -1, device=queries.device)
    ends = indptr.numpy()
    indptr, excluded = indptr.to(queries.device), excluded.to(queries.device)
    for chunk in chunks:
        rows = max(1, backend.scores_at_a_time // max(len(chunk), 1))
        # The backend's product wants the candidates as columns, and that copy pays only over several tiles.
        product, columns = (backend.product, chunk.T.contiguous()) if len(queries) > rows else (torch.mm, chunk.T)
        for start in range(0, len(queries), rows):
            part = slice(start, start + rows)
            first, last = int(ends[start]), int(ends[min(start + rows, len(queries))])
            tile, bounds = product(queries[part], columns), indptr[start : start + rows + 1] - first
            backend.offer(tile, offset, bounds, excluded[first:last], scores[part], best[part])
        offset += len(chunk)
    best, order = best.sort(dim=1)
    scores, order = scores.gather(1, order).sort(dim=1, descending=True, stable=True)
    return scores, best.gather(1, order).masked_fill(scores == -torch.inf, -1)
