"""An embedding for a user whom the run has never seen, from their items and the export alone."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

_POPULARITY_POWER = -0.25  # chosen on validation data: a rare item says more about its user
_RIDGE = 1.0
_PAIRS = 2**14  # rows gathered at a time


class FoldIn:
    """user = mean length · unit(x W), where x = unit(Σ_i (1 + n_i)^-¼ · unit(item i)) and item i has n_i users.

    W is the ridge regression, pulled toward the identity, of the trained users' directions on their own x. So it
    imitates whatever the model does with a user's items, and needs nothing of the model but the export.
    """

    def __init__(self, items: Tensor, counts: np.ndarray, users: Tensor, histories: np.ndarray) -> None:
        """`histories` has the training pairs of `users`, as keys: row there << 31 | item."""
        self._items, self._weights = items, torch.from_numpy((1.0 + counts) ** _POPULARITY_POWER).float()
        x = self._summed(torch.from_numpy(histories >> 31), torch.from_numpy(histories & (2**31 - 1)), len(users))
        prior = _RIDGE * torch.eye(items.shape[1])
        self._map = torch.linalg.solve(x.T @ x + prior, x.T @ normalize(users) + prior)
        self._length = float(users.norm(dim=1).mean())

    def _summed(self, owners: Tensor, items: Tensor, count: int) -> Tensor:
        sums = torch.zeros(count, self._items.shape[1])
        for owner, item in zip(owners.split(_PAIRS), items.split(_PAIRS), strict=True):
            sums.index_add_(0, owner, normalize(self._items[item]) * self._weights[item, None])
        return normalize(sums)

    def __call__(self, history: np.ndarray) -> Tensor:
        """float32 [1, width]."""
        x = self._summed(torch.zeros(len(history), dtype=torch.int64), torch.from_numpy(history), 1)
        return normalize(x @ self._map) * self._length
