"""Stopping `model(x, blocks[0].edge_index)`, which would run without an error and compute something else.

A block is one hop. Its sources that are no destinations have no in-edges in it, so a second layer on the same edges
reads rows that the first has computed without their neighbors.
"""

import sys
import weakref
from typing import Any

import torch
from torch import Tensor, nn

from distgnn.graph.block import Block
from distgnn.system.errors import UserError

_MISTAKE = (
    "{} takes a second step along blocks[0].edge_index. A block is one hop, so the result would be wrong. For "
    "model(x, edge_index), take batches from distgnn.pyg.NeighborLoader, or give the model's class to distgnn.train. "
    "With this loader, give each layer its own block: conv((h, h[: block.num_dst]), block.edge_index)."
)


def watch(block: Block) -> None:
    """Watch what PyG's layers do with a loader's first block, until one gets other edges or the block is gone."""
    pyg = sys.modules.get("torch_geometric.nn")
    if pyg is None or block.num_src == block.num_dst:
        return
    watched, sources = weakref.ref(block), block.num_src
    inputs: list[tuple[object, weakref.ref[Tensor]]] = []

    def check(layer: nn.Module, args: tuple[Any, ...]) -> None:
        if torch.compiler.is_compiling() or not isinstance(layer, pyg.MessagePassing) or not (own := watched()):
            return
        given = [x for x in args if isinstance(x, Tensor) and x.shape == (2, own.num_edges)]
        x = args[0][-1] if args and isinstance(args[0], tuple) else next(iter(args), None)
        if not any(torch.equal(each.cpu(), own.edge_index.cpu()) for each in given):
            handle.remove()
        elif isinstance(x, Tensor) and len(x) == sources:  # the layer computes all sources, as on a whole graph
            inputs.append((layer, weakref.ref(x)))
            if getattr(layer, "K", 1) > 1 or (layer is not inputs[0][0] and x is not inputs[0][1]()):
                raise UserError(_MISTAKE.format(type(layer).__name__))

    handle = nn.modules.module.register_module_forward_pre_hook(check)
    weakref.finalize(block, handle.remove)
