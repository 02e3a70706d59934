"""The denominator of a softmax over dot products, with one pass over its matrix and no second one of that size."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from distgnn.ops.dense import has_kernel, product
from distgnn.ops.kernel import inner, prange, threaded
from distgnn.ops.lanes import pointer
from distgnn.ops.operands import array

_MASKED = -1e4  # a logit that adds nothing, and gives no NaN where all of a row are masked
_LEAST = np.float32(-60)  # below this an exponential counts as 0, so that no product meets a slow subnormal number


def log_sum_exp(queries: Tensor, keys: Tensor, bias: Tensor, masked: Tensor) -> Tensor:
    """[n]: log Σ_j exp(queries_i · keys_j + bias_j), without the flat positions `masked`. The bias gets no gradient."""
    if has_kernel(queries, keys, bias) and queries.dtype == torch.float32 and len(keys):
        return _LogSumExp.apply(queries, keys, bias, masked)
    logits = torch.addmm(bias.detach(), queries, keys.T)
    return logits.flatten().index_fill(0, masked, _MASKED).view(logits.shape).logsumexp(1)


class _LogSumExp(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, queries: Tensor, keys: Tensor, bias: Tensor, masked: Tensor) -> Tensor:
        shares, top, total = product(queries, keys.T, bias), *queries.new_empty(2, len(queries))
        shares.view(-1).index_fill_(0, masked, _MASKED)
        _exponentiate(array(shares), array(top), array(total))
        ctx.save_for_backward(queries, keys, shares, (top > _MASKED) / total)
        return top + total.log()

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        queries, keys, shares, normaliser = ctx.saved_tensors
        scale = (grad * normaliser)[:, None]
        return product(shares, keys).mul_(scale), product(queries * scale, shares, transposed=True).T, None, None


@threaded
def _exponentiate(logits: np.ndarray, top: np.ndarray, total: np.ndarray) -> None:
    """Each row becomes exp(row - its top), and `total` its sum."""
    for i in prange(len(logits)):
        top[i], total[i] = _exponentiate_row(logits[i])


@inner
def _exponentiate_row(logits: np.ndarray) -> tuple[np.float32, np.float32]:
    row, order = pointer(logits), np.int32(-(2**31))
    for j in range(len(logits)):  # as integers, whose maximum vectorises
        order = max(order, _ordered(np.float32(row[j]).view(np.int32)))
    top, total = np.int32(_ordered(order)).view(np.float32), np.float32(0)
    for j in range(len(logits)):
        x = row[j] - top
        row[j] = share = np.float32(0) if x < _LEAST else _exp(x)
        total += share
    return top, total


@inner
def _ordered(bits: np.int32) -> np.int32:
    """Between a float's bits and an integer that sorts as the float does, in either direction."""
    return np.int32(bits ^ ((bits >> 31) & 0x7FFFFFFF))


@inner
def _exp(x: np.float32) -> np.float32:
    """e^x = 2^n · e^r for x in -87 … 0, with e^r by its Taylor series. Unlike libm's, it vectorises."""
    n = np.rint(x * np.float32(np.log2(np.e)))
    r, series = x - n * np.float32(np.log(2)), np.float32(1 / 720)
    for coefficient in (1 / 120, 1 / 24, 1 / 6, 1 / 2, 1.0, 1.0):
        series = series * r + np.float32(coefficient)
    return series * np.int32((np.int32(n) + 127) << 23).view(np.float32)
