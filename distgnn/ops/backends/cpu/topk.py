"""Top-k by a heap per query."""

import numpy as np

from distgnn.ops.kernel import inner, prange, serial, threaded

_RUN = 32  # scores that are tested against the threshold together


@threaded
def offer(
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


@serial
def offer_products(
    query: np.ndarray, chunk: np.ndarray, offset: int, excluded: np.ndarray, scores: np.ndarray, best: np.ndarray
) -> None:
    """`offer` for one query, which meets each candidate's row once and keeps no tile."""
    for i in range(len(chunk)):
        score = np.float32(0)
        for j in range(len(query)):
            score += chunk[i, j] * query[j]
        if score > scores[0]:
            place = np.searchsorted(excluded, offset + i)
            if place == len(excluded) or excluded[place] != offset + i:
                _replace_worst(scores, best, score, offset + i)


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
