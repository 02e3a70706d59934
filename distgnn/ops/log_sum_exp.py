"""A fused log-sum-exp of dot products, the denominator of the sampled softmax."""

from typing import Any

import torch
from torch import Tensor

from distgnn.ops.backends.choice import backend_for
from distgnn.ops.library import differentiable
from distgnn.ops.operands import widened

_MASKED = -1e4  # a logit that adds nothing, and gives no NaN where all of a row are masked


def log_sum_exp(queries: Tensor, keys: Tensor, bias: Tensor, masked: Tensor) -> Tensor:
    """[n]: log Σ_j exp(queries_i · keys_j + bias_j), without the flat positions `masked`. The bias gets no gradient."""
    if not keys.shape[0]:
        return (queries @ keys.T).logsumexp(1)
    return _log_sum_exp(widened(queries), widened(keys), widened(bias), masked)


class _LogSumExp(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, queries: Tensor, keys: Tensor, bias: Tensor, masked: Tensor) -> Tensor:
        backend = backend_for(queries)
        shares = backend.product(queries, keys.T, bias).to(queries.dtype)  # autocast may have lowered it
        shares.view(-1).index_fill_(0, masked, _MASKED)
        top, total = backend.exponentiate(shares)
        ctx.save_for_backward(queries, keys, shares, (top > _MASKED) / total)
        return top + total.log()

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        queries, keys, shares, normaliser = ctx.saved_tensors
        scale, product = (grad * normaliser)[:, None], backend_for(grad).product
        return product(shares, keys).mul_(scale), product(queries * scale, shares, transposed=True).T, None, None


_log_sum_exp = differentiable(_LogSumExp)
