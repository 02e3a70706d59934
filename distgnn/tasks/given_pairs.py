"""Measuring link prediction on the positives and negatives that came with the data."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from distgnn.graph.given_pairs import GivenPairs
from distgnn.tasks.task import Metrics, Outputs, fixed_positions

HITS_AT = (20, 50, 100)  # those of ogbl-ddi, ogbl-collab and ogbl-ppa
_CHUNK = 2**16  # nodes whose embeddings are fetched at a time


def metric_names(given: GivenPairs | None) -> tuple[str, ...]:
    """Hits@K needs at least K shared negatives."""
    shared = len(given.negatives) if given and given.shares_negatives else 0
    return ("auc", "mrr", *(f"hits@{k}" for k in HITS_AT if k <= shared))


def sample_of(given: GivenPairs, limit: int) -> GivenPairs:
    """A fixed sample of the positives. Shared negatives all stay, since a rank depends on their number."""
    if len(given.positives) <= limit:
        return given
    rows = fixed_positions(len(given.positives), limit)
    return GivenPairs(given.positives[rows], given.negatives if given.shares_negatives else given.negatives[rows])


def nodes_of(given: GivenPairs) -> np.ndarray:
    return np.concatenate([given.positives.ravel(), given.negatives.ravel()])


def measure(given: GivenPairs, outputs: Outputs, queries: Callable[[Tensor], Tensor]) -> Metrics:
    """Collective. A tie counts half in AUC and MRR. Hits@K is the share of positives above the K-th best negative."""
    true, false = (_scores(rows, outputs, queries) for rows in (given.positives, given.negatives))
    pooled = np.sort(false, axis=None)
    below, up_to = np.searchsorted(pooled, true, "left"), np.searchsorted(pooled, true, "right")
    beaten = (below + up_to) / 2
    ranks = 1 + (len(pooled) - beaten if given.shares_negatives else (false > true).sum(1) + (false == true).sum(1) / 2)
    values = [beaten / len(pooled), 1 / ranks, *(len(pooled) - below < k for k in HITS_AT)]
    return {name: float(value.mean()) for name, value in zip(metric_names(given), values, strict=False)}


def _scores(rows: np.ndarray, outputs: Outputs, queries: Callable[[Tensor], Tensor]) -> np.ndarray:
    """[rows, k]: the score of each row's source with each of its k destinations."""
    scores = torch.zeros(len(rows), rows.shape[1] - 1)
    for part in outputs.world.chunks(len(rows), max(_CHUNK // rows.shape[1], 1)):
        nodes = torch.from_numpy(rows[part].astype(np.int64))
        embeddings = outputs.fetch(nodes.flatten()).unflatten(0, nodes.shape)
        scores[part] = (embeddings[:, 1:] * queries(embeddings[:, :1])).sum(2).cpu()
    return outputs.world.all_reduce(scores).numpy()
