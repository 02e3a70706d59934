"""A view: another forward pass over a step's blocks, with random numbers of its own, for a contrastive loss."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from distgnn.graph.block import Block
from distgnn.ops.keyed import below_tensor, key_of, uniform_rows, unit_tensor
from distgnn.sampling.adjacency import pair_keys

Perturb = Callable[[Tensor, Tensor], Tensor]  # (a layer's output, noise of the same shape) → the output to go on with
_NOISE_ROWS = 512


@dataclass(frozen=True)
class View:
    """The default is the step's own pass. Every draw follows from the step and the node or edge, on any rank."""

    number: int = 0
    perturb: Perturb | None = None
    drop_edges: float = 0.0
    with_layers: bool = False  # whether the input and each layer's output follow the embedding, as further columns

    def block(self, block: Block, step_key: int) -> Block:
        """A pair of nodes loses its edges in both directions and in all layers. The others make up for them."""
        if self.drop_edges:
            pairs = pair_keys(block.nodes[block.indices], block.nodes[block.destinations])
            keep = unit_tensor(key_of(step_key, "edges", self.number), pairs) >= self.drop_edges
            block = replace(block, correction=block.correction / (1 - self.drop_edges)).select(keep)
        return block.keyed(key_of(block.key, "view", self.number)) if self.number else block

    def output(self, block: Block, h: Tensor) -> Tensor:
        return h if self.perturb is None else self.perturb(h, _noise(block, h))


def _noise(block: Block, h: Tensor) -> Tensor:
    """Uniform on [0, 1). A node's row is the sum of two from a small table, modulo 1: a hash per value is slow."""
    nodes = (block.nodes if block.copies is None else block.copies)[: len(h)]
    rows = torch.arange(2 * _NOISE_ROWS, device=h.device)
    table = uniform_rows(key_of(block.key, "noise"), rows, h.shape[1], 12**-0.5) + 0.5
    places = below_tensor(key_of(block.key, "places"), nodes, _NOISE_ROWS**2)
    first, second = (table.index_select(0, x) for x in (places // _NOISE_ROWS, places % _NOISE_ROWS + _NOISE_ROWS))
    return first.add_(second).frac_().to(h.dtype)
