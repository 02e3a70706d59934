"""LightGCN (He et al. 2020)."""

from torch import Tensor, nn

from distgnn.graph.block import Block
from distgnn.models.layer import Dropout, symmetric_weights
from distgnn.models.model import Model
from distgnn.ops import spmm
from distgnn.system.bounds import Depth, DropRate, Factor, Width


class LightGCNLayer(nn.Module):
    """h'_v = Σ_u h_u / √(d_u d_v)."""

    def __init__(self, dropout: float) -> None:
        super().__init__()
        self.dropout = Dropout(dropout)

    def forward(self, block: Block, h: Tensor) -> Tensor:
        return self.dropout(block, spmm(block, "mul", "sum", h, symmetric_weights(block)))


class LightGCN(Model):
    """It has no weights: it learns only its input embeddings, which are `hidden` wide.

    The readout is the mean of the inputs and the layers' outputs, in which the inputs count `input_weight` times. The
    paper's is 1. A small weight overfits less, and still gives an embedding to a node without edges.
    """

    wants_embeddings = True
    takes_gathered = True
    only_sums = True

    def __init__(self, hidden: Width, layers: Depth, dropout: DropRate, input_weight: Factor = 1.0) -> None:
        super().__init__()
        self.input_weight = input_weight
        self.readout = "mean" if input_weight == 1 else self._weighted_mean
        self.layers = nn.ModuleList(LightGCNLayer(dropout) for _ in range(layers))

    def _weighted_mean(self, outputs: list[Tensor]) -> Tensor:
        total = sum(outputs[2:], outputs[1].add(outputs[0], alpha=self.input_weight))
        return total.div_(len(self.layers) + self.input_weight)
