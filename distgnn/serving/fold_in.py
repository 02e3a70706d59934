"""Fold-in: an embedding for a new user, from their items and the export alone."""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

_POPULARITY_POWER = -0.25  # chosen on validation data: a rare item says more about its user
_RIDGE = 1.0
_TINY = 1e-12
_PAIRS = 2**14  # rows gathered at a time


class FoldIn:
    """user = mean length · unit(x W), where x = unit(Σ_i w_i (1 + n_i)^-¼ · unit(item i)).

    Item i has n_i users, and the weight w_i in the history. W is the ridge regression, pulled toward the identity, of
    the trained users' directions on their own x. So it imitates what the model does with a user's items, and needs
    only the export.
    """

    def __init__(self, items: Tensor, counts: np.ndarray, users: Tensor, histories: np.ndarray) -> None:
        """`histories` has the training pairs of `users`, as keys: row in `users` << 31 | item."""
        self._items = items.numpy()  # for a few rows, NumPy is quicker than torch
        weights = torch.from_numpy((1.0 + counts) ** _POPULARITY_POWER).float() / items.norm(dim=1).clamp(min=_TINY)
        self._weights, x = weights.numpy(), torch.zeros(users.shape)
        for keys in torch.from_numpy(histories).split(_PAIRS):
            owners, own = keys >> 31, keys & (2**31 - 1)
            x.index_add_(0, owners, items[own] * weights[own, None])
        x, prior = normalize(x), _RIDGE * torch.eye(items.shape[1])
        self._map = torch.linalg.solve(x.T @ x + prior, x.T @ normalize(users) + prior).numpy()
        self._length = float(users.norm(dim=1).mean())

    def __call__(self, history: np.ndarray, weights: np.ndarray) -> Tensor:
        """float32 [1, width], from the positions of the user's items and their weights."""
        scaled = self._weights[history] * (weights / weights.max(initial=0)).astype(np.float32)
        user = scaled @ self._items[history] @ self._map
        return torch.from_numpy(user[None] * (self._length / max(math.sqrt(user @ user), _TINY)))
