"""The graph isomorphism network (Xu et al. 2019), which pools each example's own subgraph where there is one."""

import torch
from torch import Tensor, nn

from distgnn.graph.block import Block
from distgnn.models.layer import Dropout
from distgnn.models.model import Model
from distgnn.ops import spmm
from distgnn.ops.rowwise import sum_rows
from distgnn.sampling.ego import log_degrees
from distgnn.system.bounds import Depth, DropRate, Width

_USUAL_LOG_DEGREE = 3.5  # ten neighbors


class GINLayer(nn.Module):
    """h'_v = MLP((1 + ε) h_v + Σ_u w h_u), with LayerNorm: the paper's batch norm would depend on the ranks."""

    def __init__(self, in_width: int, width: int, input_dropout: float, dropout: float) -> None:
        super().__init__()
        self.before, self.after = Dropout(input_dropout, name="input"), Dropout(dropout, negative_slope=0)
        self.epsilon = nn.Parameter(torch.zeros(1))
        self.first = nn.Linear(in_width, width, bias=False)
        self.rest = nn.Sequential(nn.LayerNorm(width), nn.ReLU(), nn.Linear(width, width), nn.LayerNorm(width))

    def forward(self, block: Block, h: Tensor) -> Tensor:
        x = self.first(self.before(block, h))  # before the sum, with which it commutes, since features may be wide
        x = torch.addcmul(spmm(block, "mul", "sum", x, block.scale), x[: block.num_dst], 1 + self.epsilon)
        return self.after(block, self.rest(x))


class GIN(Model):
    """With z_v the outputs of all layers side by side, a seed's embedding is A z_seed + b + B mean_v z_v.

    The mean is over the seed's own subgraph. `degree` adds c log(1 + the seed's degree), which the layers' sums and
    norms blur more than a few labels can undo. A sampler that gives the seed no subgraph leaves both terms out.
    """

    def __init__(
        self,
        in_width: int,
        hidden: Width,
        layers: Depth,
        dropout: DropRate,
        input_dropout: DropRate,
        degree: bool = False,
    ) -> None:
        super().__init__()
        self.layers = nn.ModuleList([GINLayer(in_width, hidden, input_dropout, dropout)])
        self.layers.extend(GINLayer(hidden, hidden, 0, dropout) for _ in range(layers - 1))
        self.of_seed = nn.Linear(layers * hidden, hidden)
        self.of_subgraph = nn.Linear(layers * hidden, hidden, bias=False)
        self.of_degree = nn.Linear(1, hidden, bias=False) if degree else None

    def readout(self, outputs: list[Tensor]) -> Tensor:
        return self.of_seed(torch.cat(outputs[1:], 1))

    def pool_subgraphs(self, block: Block, outputs: list[Tensor]) -> Tensor:
        """[seeds, hidden], from the inputs and each layer's outputs for all of the block's destinations."""
        assert block.owner is not None
        owner, seeds = block.owner[: block.num_dst], block.num_seeds
        sizes = sum_rows(torch.ones(len(owner), 1, device=owner.device), owner, seeds)
        means = torch.cat([sum_rows(h, owner, seeds) for h in outputs[1:]], 1) / sizes
        pooled = self.readout([h[:seeds] for h in outputs]) + self.of_subgraph(means)
        if self.of_degree is None or block.structure is None:
            return pooled
        return pooled + self.of_degree(log_degrees(block.structure[:seeds]) - _USUAL_LOG_DEGREE)
