"""Parts that the models share: dropout, and degree normalisation."""

from torch import Tensor, nn

from distgnn.graph.block import Block
from distgnn.ops import Gathered, dropout
from distgnn.ops.activation import named_key
from distgnn.ops.backends.choice import backend_for
from distgnn.ops.pattern import pattern_of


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
        rows = (block.nodes if block.copies is None else block.copies)[: h.shape[0]]
        return dropout(h, p, named_key(block.key, self.name), rows, self.negative_slope, block.first_column)


def mean_weights(block: Block) -> Tensor:
    """float32 [E]: scale / d_v, with the degree of the full training graph."""
    return block.memo("mean weights", lambda: _normalized(block, None))


def relation_mean_weights(block: Block) -> Tensor:
    """float32 [E]: scale / d_v, with the degree in the edge's own relation."""
    return mean_weights(block) if block.relation_degree is None else block.scale / block.relation_degree


def symmetric_weights(block: Block) -> Tensor:
    """float32 [E]: scale / √(d_u d_v), with the degrees of the full training graph."""
    return block.memo("symmetric weights", lambda: _normalized(block, block.src_degree))


def _normalized(block: Block, src_degree: Tensor | None) -> Tensor:
    return backend_for(block.indptr).normalize(pattern_of(block), block.scale, block.dst_degree, src_degree)
