"""What the layers of several models are made of."""

import torch
from torch import Tensor, nn

from distgnn.graph.block import Block
from distgnn.ops import Gathered, dropout
from distgnn.ops.kernel import compiled
from distgnn.ops.keyed import key_of
from distgnn.ops.rowwise import take


class Dropout(nn.Module):
    """LeakyReLU and dropout in one pass, called as `dropout(block, h)` on a block's source or destination rows.

    The mask is a function of the step, the layer, the node and `name`, so it does not depend on the rank. Two in one
    layer need different names. A `negative_slope` of 0 is ReLU, and 1 is no activation.
    """

    def __init__(self, p: float, negative_slope: float = 1.0, name: str = "dropout") -> None:
        super().__init__()
        self.p, self.negative_slope, self.name = p, negative_slope, name

    def forward(self, block: Block, h: Tensor | Gathered) -> Tensor | Gathered:
        p = self.p if self.training else 0.0
        if p == 0 and self.negative_slope == 1:
            return h
        return dropout(h, p, key_of(block.key, self.name), block.nodes[: len(h)], self.negative_slope)


def per_destination(block: Block, values: Tensor) -> Tensor:
    """[D] → [E]."""
    if compiled(values) and not values.requires_grad:
        return torch.from_numpy(values.numpy().repeat(block.indptr.diff().numpy(), 0))
    return values.index_select(0, block.destinations)


def symmetric_weights(block: Block) -> Tensor:
    """float32 [E]: scale / √(d_u d_v), with the degrees of the full training graph."""

    def compute() -> Tensor:
        of_sources = take(block.src_degree.rsqrt(), block.indices)
        return of_sources.mul_(per_destination(block, block.dst_degree.rsqrt())).mul_(block.scale)

    return block.memo("symmetric weights", compute)
