"""ROC and precision-recall curves of one positive class. Equal scores count as one threshold."""

import torch
from torch import Tensor


def _counts(scores: Tensor, positive: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The distinct scores, descending, and the true and the false positives at or above each."""
    ordered, order = scores.sort(descending=True)
    last = torch.cat([ordered[1:] != ordered[:-1], torch.ones(1, dtype=torch.bool)]).nonzero().squeeze(1)
    true = positive[order].cumsum(0)[last].double()
    return ordered[last], true, last + 1 - true


def areas(scores: Tensor, positive: Tensor) -> dict[str, float]:
    """`pr_auc`, as average precision, and `roc_auc`. Neither exists without both kinds of example."""
    if positive.all() or not positive.any():
        return {}
    _, true, false = _counts(scores, positive)
    zero = true.new_zeros(1)
    precision = (true.diff(prepend=zero) * true / (true + false)).sum() / true[-1]
    roc = torch.trapezoid(torch.cat([zero, true]), torch.cat([zero, false])) / (true[-1] * false[-1])
    return {"pr_auc": float(precision), "roc_auc": float(roc)}


def best_threshold(scores: Tensor, positive: Tensor) -> float:
    """The threshold with the highest F1, halfway between two scores. There must be a positive example."""
    distinct, true, false = _counts(scores, positive)
    best = int((2 * true / (true + false + true[-1])).argmax())
    return float(distinct[best : best + 2].mean())


def corrected_threshold(scores: Tensor, positive: Tensor, default: float, weight: float) -> float:
    """The threshold with the fewest mistakes, if it beats `default` by two standard errors, and otherwise `default`.

    A missed positive counts as `weight` mistakes.
    """
    distinct, true, false = _counts(scores, positive)
    reached = scores >= default
    more_true, more_false = true - (reached & positive).sum(), false - (reached & ~positive).sum()
    gain, variance = weight * more_true - more_false, weight**2 * more_true.abs() + more_false.abs()
    best = int(gain.argmax())
    return float(distinct[best : best + 2].mean()) if gain[best] > 2 * variance[best].sqrt() else default
