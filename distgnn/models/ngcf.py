"""Neural Graph Collaborative Filtering (Wang et al. 2019)."""

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize as unit_rows

from distgnn.graph.block import Block
from distgnn.models.layer import Dropout, symmetric_weights
from distgnn.models.model import Model
from distgnn.ops.aggregate import sum_and_product
from distgnn.ops.dense import linear
from distgnn.system.bounds import Depth, DropRate, Width


class NGCFLayer(nn.Module):
    """h'_v = LeakyReLU_0.2(W₁(h_v + a_v) + W₂(h_v ⊙ a_v)), where a_v = Σ_u h_u / √(d_u d_v).

    That is the paper's sum of a message per edge, since both of its terms are linear in h_u. W₁ starts as the identity
    and W₂ as zero, so that training starts from plain propagation. Node dropout drops all of a source's messages.
    """

    def __init__(self, in_width: int, width: int, dropout: float, node_dropout: float) -> None:
        super().__init__()
        self.w1 = nn.Parameter(torch.eye(width, in_width))
        self.w2 = nn.Parameter(torch.zeros(width, in_width))
        self.node_dropout = Dropout(node_dropout, name="nodes")
        self.activation = Dropout(dropout, negative_slope=0.2)

    def forward(self, block: Block, h: Tensor) -> Tensor:
        weights = symmetric_weights(block)
        if self.training and self.node_dropout.p:
            kept = self.node_dropout(block, weights.new_ones(block.num_src, 1))
            weights = weights * kept.squeeze(1).index_select(0, block.indices)
        return self.activation(block, linear(sum_and_product(block, h, weights), torch.cat([self.w1, self.w2], 1)))


class NGCF(Model):
    """The readout concatenates the input and each layer's output, which `normalize` scales to length one."""

    wants_embeddings = True

    def __init__(
        self, in_width: int, hidden: Width, layers: Depth, dropout: DropRate, node_dropout: DropRate, normalize: bool
    ) -> None:
        super().__init__()
        widths = [in_width] + [hidden] * (layers - 1)
        self.layers = nn.ModuleList(NGCFLayer(width, hidden, dropout, node_dropout) for width in widths)
        self.normalize = normalize

    def readout(self, outputs: list[Tensor]) -> Tensor:
        return torch.cat([outputs[0], *(unit_rows(h) if self.normalize else h for h in outputs[1:])], 1)
