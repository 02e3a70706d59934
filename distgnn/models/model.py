"""`Model`: everything that training and inference may ask of a model."""

from collections.abc import Callable
from functools import cache
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from distgnn.graph.block import Block

Readout = Callable[[list[Tensor]], Tensor]
READOUTS: dict[str, Readout] = {
    "last": lambda outputs: outputs[-1],
    "concat": lambda outputs: torch.cat(outputs, 1),
    "mean": lambda outputs: torch.stack(outputs).mean(0),
}


class Model(nn.Module):
    """Stateless layers, one per hop, and a readout that turns their outputs into embeddings.

    A model has no `forward`, because distgnn runs the loop over its layers: over sampled blocks in training, and one
    layer at a time over the whole graph in inference. Only `layers` is required.

    What the model computes:

    layers                `layer(block, h)` maps [block.num_src, width] to [block.num_dst, width']
    readout               "last", "concat", "mean", or a function of the list of the input and each layer's output
    pool_subgraphs        replaces the readout where each example has its own subgraph
    activation            follows each of PyG's or DGL's own layers in `layers`, but the last; ReLU unless it is set
    shares_key            all blocks of a step have the same `key`, so that two layers can draw the same mask

    What `auto` options choose for it:

    wants_embeddings      give every node a learned embedding, even if it has features
    embeds_weak_features  give one to nodes whose features say little beside their edges
    reads_edges           if false, no neighbors are sampled

    Promises that save work, and change no result:

    takes_gathered        the layers accept an `ops.Gathered` as `h`, so features are not copied
    only_sums             every layer only sums its sources' rows, so a block may repeat sources (see `Block`); and
                          no layer or readout mixes two columns, so that ranks may divide them
    reads_in_place        the first layer only sums its sources' rows, for the given options

    A subclass may have other layers, so it does not inherit the last two.
    """

    layers: nn.ModuleList
    readout: Any = "last"
    shares_key: ClassVar[bool] = False
    wants_embeddings: ClassVar[bool] = False
    embeds_weak_features: ClassVar[bool] = False
    reads_edges: ClassVar[bool] = True
    takes_gathered: bool = False
    only_sums: ClassVar[bool] = False

    @staticmethod
    def reads_in_place(options: dict[str, Any], in_width: int) -> bool:
        """`options` are the constructor's arguments."""
        return False

    def pool_subgraphs(self, block: Block, outputs: list[Tensor]) -> Tensor:
        """`outputs` have a row for each node of all subgraphs, the seeds first. The result begins with the seeds'."""
        return self.read_out(outputs)

    def read_out(self, outputs: list[Tensor]) -> Tensor:
        """Apply `readout`, whether it is a name or a function."""
        return (self.readout if callable(self.readout) else READOUTS[self.readout])(outputs)

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        for name in {"only_sums", "reads_in_place"} - vars(cls).keys():
            setattr(cls, name, vars(Model)[name])

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name in ("readout", "pool_subgraphs"):
            vars(self)[name] = value  # or the default above would hide a submodule, which torch keeps elsewhere


@cache
def as_model(cls: type[nn.Module]) -> type[Model]:
    """The class itself if it is a Model. A plain nn.Module gets Model's defaults, and keeps its parameters' names."""
    if issubclass(cls, Model):
        return cls
    bases = (Model,) if cls is nn.Module else (cls, Model)
    return type(cls.__name__, bases, {"__module__": cls.__module__})
