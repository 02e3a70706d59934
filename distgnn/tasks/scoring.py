"""Scoring: how a recommender on a log with times turns embeddings into the vectors of users and items.

With v an item's direction, and n its pairs, each halved in weight for every half-life of its age:

    item   (v, τ · power · log(1 + n / 0.2))
    user   (unit(Σ_k w_k · (1 + k)^-decay · v_k), 1), over their items k = 0, 1, … from the latest back

Training, evaluation, the export and requests all go through this, so a list is the same in each.
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from distgnn.ops.aggregate import reduce_pattern
from distgnn.sampling.examples.in_order import Earlier

_TINY = 1e-30


@dataclass(frozen=True, kw_only=True)
class Scoring:
    """An export keeps these values. The defaults are those of a log without times, whose rows are used as they are."""

    cosines: bool = False  # whether only the embeddings' directions count
    biased: bool = False  # whether the last column holds the items' popularity, and 1 for users
    decay: float | None = None  # None if users have embeddings of their own
    half_life: float | None = None  # for the list of popular items; None if age does not count

    def directions(self, rows: Tensor) -> Tensor:
        """Of the model's embeddings, or of exported ones."""
        rows = pad(rows[:, :-1], (0, 1)) if self.biased else rows
        return normalize(rows) if self.cosines else rows

    def summed(self, items: Tensor, earlier: Earlier, decay: Tensor | float) -> Tensor:
        """Each history's direction, from the `directions` of its items. Without cosines it is their weighted mean."""
        pattern, weights = earlier.pattern(len(items)), earlier.weight * (-decay * earlier.back.log1p()).exp()
        sums = reduce_pattern(pattern, "mul", "sum", items, weights)
        if self.cosines:
            return normalize(sums)
        return sums / reduce_pattern(pattern.entries, "copy", "sum", weights[:, None], None).clamp(min=_TINY)

    def with_last(self, directions: Tensor, last: Tensor | float = 1.0) -> Tensor:
        """The vectors of users or, given their biases, of items."""
        if not self.biased:
            return directions
        column = torch.as_tensor(last).to(directions).expand(len(directions))
        return torch.cat([directions[:, :-1], column[:, None]], 1)
