"""Fitting the popularity power: an item's score is cosine · (1 + training pairs)^power."""

import numpy as np
import torch
from torch import Tensor, nn

POWERS = np.linspace(0, 0.8, 41)
_PRIOR = 50  # a power that is 0.1 from the formula's must add 0.5 to the sum of the users' recalls
_CHUNK = 2**12  # hits


class FittedPower(nn.Module):
    """The head of `task.popularity_power=fit`. It computes nothing, and keeps the power in the checkpoints."""

    power: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("power", torch.zeros((), dtype=torch.float64))

    def forward(self, embeddings: Tensor) -> Tensor:
        return embeddings


def smooth_recalls(cosines: np.ndarray, popularity: np.ndarray, worth: np.ndarray, k: int) -> np.ndarray:
    """For each of POWERS, the sum of the users' recalls at k, with the cut at k softened to reduce noise.

    The arguments are [users, candidates]. `worth` is 1 / the user's wanted items for those, and 0 for the others.
    """
    (users, places), sums = worth.nonzero(), np.zeros(len(POWERS))
    for start in range(0, len(users), _CHUNK):
        rows, columns = users[start : start + _CHUNK], places[start : start + _CHUNK]
        scores, step = cosines[rows], popularity[rows] ** np.float32(POWERS[1])
        for position in range(len(POWERS)):
            ranks = (scores > scores[np.arange(len(rows)), columns, None]).sum(1)
            sums[position] += (worth[rows, columns] / (1 + (ranks / k) ** 2)).sum()
            scores *= step
    return sums


def smooth_recall(scores: np.ndarray, worth: np.ndarray, k: int) -> float:
    """The same for one way to score."""
    (users, places), total = worth.nonzero(), 0.0
    for start in range(0, len(users), _CHUNK):
        rows, columns = users[start : start + _CHUNK], places[start : start + _CHUNK]
        ranks = (scores[rows] > scores[rows, columns, None]).sum(1)
        total += (worth[rows, columns] / (1 + (ranks / k) ** 2)).sum()
    return total


def best_power(recalls: np.ndarray, formula: float) -> float:
    """The power with the highest recall, after a penalty that keeps it near `formula` if there are few users."""
    return float(POWERS[np.argmax(recalls - _PRIOR * (POWERS - formula) ** 2)])
