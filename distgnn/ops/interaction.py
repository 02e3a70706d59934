"""What NGCF's two linear maps are applied to, in one pass each way."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from distgnn.graph.block import Block
from distgnn.ops.aggregate import own_and_sum
from distgnn.ops.kernel import compiled, prange, threaded
from distgnn.ops.operands import array


def sum_and_product(block: Block, x: Tensor, w: Tensor) -> Tensor:
    """[D, 2 · in]: x_v + a_v beside x_v ⊙ a_v, where a_v = Σ_e w_e · x_src(e). `w` gets no gradient."""
    both = own_and_sum(block, x, w)
    if compiled(both):
        return _Interaction.apply(both).flatten(1).to(x.dtype)
    own, summed = both.unbind(1)
    return torch.cat([own + summed, own * summed], 1).to(x.dtype)


class _Interaction(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, both: Tensor) -> Tensor:
        ctx.save_for_backward(both)
        _interact(array(both), array(both[:0]), array(out := torch.empty_like(both)))
        return out

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        (both,) = ctx.saved_tensors
        _interact(array(both), array(grad), array(out := torch.empty_like(both)))
        return out


@threaded
def _interact(both: np.ndarray, grad: np.ndarray, out: np.ndarray) -> None:
    """The result, or with a `grad` its gradient."""
    for i in prange(len(both)):
        for f in range(both.shape[2]):
            own, summed = both[i, 0, f], both[i, 1, f]
            if len(grad):
                of_sum, of_product = grad[i, 0, f], grad[i, 1, f]
                out[i, 0, f], out[i, 1, f] = of_sum + of_product * summed, of_sum + of_product * own
            else:
                out[i, 0, f], out[i, 1, f] = own + summed, own * summed
