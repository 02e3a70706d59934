"""The fused input of NGCF's two linear maps, with its gradient."""

from typing import Any

import torch
from torch import Tensor

from distgnn.graph.block import Block
from distgnn.ops.aggregate import own_and_sum
from distgnn.ops.backends.choice import backend_for


def sum_and_product(block: Block, x: Tensor, w: Tensor) -> Tensor:
    """[D, 2 · in]: x_v + a_v beside x_v ⊙ a_v, where a_v = Σ_e w_e · x_src(e). `w` gets no gradient."""
    return _Interaction.apply(own_and_sum(block, x, w)).flatten(1).to(x.dtype)


class _Interaction(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, both: Tensor) -> Tensor:
        ctx.save_for_backward(both)
        return backend_for(both).interact(both, None)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        return backend_for(grad).interact(ctx.saved_tensors[0], grad)
