"""A multilayer perceptron on each node's own inputs: the baseline that shows what the edges add."""

from torch import Tensor, nn

from distgnn.graph.block import Block
from distgnn.models.layer import Dropout
from distgnn.models.model import Model
from distgnn.ops.gathered import Gathered, dense
from distgnn.system.bounds import Depth, DropRate, Width


class MLPLayer(nn.Module):
    """The whole MLP, as a single layer that ignores its block's edges. ReLU and dropout follow all but the last map."""

    def __init__(self, in_width: int, width: int, depth: int, p: float) -> None:
        super().__init__()
        self.linears = nn.ModuleList(nn.Linear(width if index else in_width, width) for index in range(depth))
        self.between = nn.ModuleList(
            Dropout(p, negative_slope=0, name=f"dropout {index}") for index in range(depth - 1)
        )

    def forward(self, block: Block, inputs: Tensor | Gathered) -> Tensor:
        h = self.linears[0](dense(inputs[: block.num_dst]))
        for between, linear in zip(self.between, self.linears[1:], strict=True):
            h = linear(between(block, h))
        return h


class MLP(Model):
    takes_gathered = True  # so that inference never reads the neighbors' features
    reads_edges = False

    def __init__(self, in_width: int, hidden: Width, layers: Depth, dropout: DropRate) -> None:
        super().__init__()
        self.layers = nn.ModuleList([MLPLayer(in_width, hidden, layers, dropout)])
