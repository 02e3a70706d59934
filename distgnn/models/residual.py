"""Residual layers around any convolution, with the norm before it, so that deep models train."""

from collections.abc import Callable

from torch import Tensor, nn

from distgnn.graph.block import Block
from distgnn.models.layer import Dropout
from distgnn.ops import Gathered
from distgnn.ops.dense import linear
from distgnn.ops.gathered import dense

_OUTPUT_GAIN = 0.2  # on the initial weights; with large dot products, a loss on pairs collapses all outputs


class Activated(nn.Module):
    """dropout(ReLU(LayerNorm(h))). Batch norm would depend on which nodes share a rank, and this reads one row."""

    def __init__(self, width: int, p: float, name: str) -> None:
        super().__init__()
        self.norm, self.dropout = nn.LayerNorm(width), Dropout(p, negative_slope=0, name=name)

    def forward(self, block: Block, h: Tensor) -> Tensor:
        return self.dropout(block, self.norm(h))


class Projection(nn.Module):
    """W x + b for the destinations, after `before`."""

    def __init__(self, before: nn.Module, in_width: int, width: int, gain: float) -> None:
        super().__init__()
        self.before, self.linear = before, nn.Linear(in_width, width)
        nn.init.xavier_uniform_(self.linear.weight, gain)
        nn.init.zeros_(self.linear.bias)

    def forward(self, block: Block, h: Tensor | Gathered) -> Tensor:
        return linear(dense(self.before(block, h[: block.num_dst])), self.linear.weight, self.linear.bias)


class ResidualLayer(nn.Module):
    """h' = h + conv(before(h)). In the first layer, whose input has another width, `skip` takes the place of h."""

    def __init__(
        self, before: nn.Module, conv: nn.Module, first: bool, skip: Projection | None, output: Projection | None
    ) -> None:
        super().__init__()
        self.before, self.conv, self.first, self.skip, self.output = before, conv, first, skip, output

    def forward(self, block: Block, h: Tensor | Gathered) -> Tensor:
        h = h if self.first else dense(h)
        out = self.conv(block, self.before(block, h))
        if not self.first:
            out = (h if block.num_src == block.num_dst else h[: block.num_dst]) + out
        elif self.skip is not None:
            out = self.skip(block, h) + out
        return out if self.output is None else self.output(block, out)


def residual_layers(
    conv: Callable[[int], nn.Module], in_width: int, width: int, depth: int, p: float, input_p: float, skips_input: bool
) -> list[ResidualLayer]:
    """With f(h) = dropout(ReLU(LayerNorm(h))): h¹ = conv(x), hˡ⁺¹ = hˡ + conv(f(hˡ)), and the output is W f(h) + b.

    `conv(in_width)` makes a layer without activation. `skips_input` adds a linear map of a node's own x to h¹, for a
    convolution that has no weights for the node itself.
    """
    layers = []
    for index in range(depth):
        first, last = index == 0, index == depth - 1
        before = Dropout(input_p, name="input") if first else Activated(width, p, "input")
        skip = Projection(before, in_width, width, 1) if first and skips_input else None
        output = Projection(Activated(width, p, "output"), width, width, _OUTPUT_GAIN) if last else None
        layers.append(ResidualLayer(before, conv(in_width if first else width), first, skip, output))
    return layers
