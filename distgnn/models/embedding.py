"""A model without message passing: each node's learned embedding, plus a projection of any features."""

from torch import Tensor, nn

from distgnn.graph.block import Block
from distgnn.models.layer import Dropout
from distgnn.models.model import Model
from distgnn.system.bounds import DropRate, Width


class OwnRow(nn.Module):
    """h'_v = h_v."""

    def __init__(self, dropout: float) -> None:
        super().__init__()
        self.dropout = Dropout(dropout)

    def forward(self, block: Block, h: Tensor) -> Tensor:
        return self.dropout(block, h[: block.num_dst])


class Embedding(Model):
    """It has no weights, and its embeddings are `hidden` wide. The edges shape them only through the task's loss."""

    wants_embeddings = True
    reads_edges = False
    only_sums = True

    def __init__(self, hidden: Width, dropout: DropRate) -> None:
        super().__init__()
        self.layers = nn.ModuleList([OwnRow(dropout)])
