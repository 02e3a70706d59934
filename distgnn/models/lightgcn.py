"""LightGCN (He et al. 2020)."""

from torch import Tensor, nn

from distgnn.bounds import Count, DropRate
from distgnn.graph.block import Block
from distgnn.models.layer import Dropout, symmetric_weights
from distgnn.ops import spmm


class LightGCNLayer(nn.Module):
    """h'_v = Σ_u h_u / √(d_u d_v)."""

    def __init__(self, dropout: float) -> None:
        super().__init__()
        self.dropout = Dropout(dropout)

    def forward(self, block: Block, h: Tensor) -> Tensor:
        return self.dropout(block, spmm(block, "mul", "sum", h, symmetric_weights(block)))


class LightGCN(nn.Module):
    """No weights of its own: all that it learns is in its inputs, which are `hidden` wide."""

    readout = "mean"
    wants_embeddings = True

    def __init__(self, hidden: Count, layers: Count, dropout: DropRate) -> None:
        super().__init__()
        self.layers = nn.ModuleList(LightGCNLayer(dropout) for _ in range(layers))
