"""`infer`: the layer-wise pass over a user's own layers."""

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, Literal

import torch
from torch import Tensor, nn

from distgnn.distributed.embedding import ShardedEmbedding
from distgnn.distributed.routing import ShardedRows, fill
from distgnn.distributed.world import World, current_world
from distgnn.graph.block import Block
from distgnn.graph.graph import StoredGraph
from distgnn.inference.layerwise import LayerwisePass
from distgnn.inference.scratch import Scratch
from distgnn.loader.dataloader import require_graph
from distgnn.loader.features import Features, place
from distgnn.loader.seeds import node_indices
from distgnn.models.model import READOUTS, Readout
from distgnn.models.network import checked_output
from distgnn.models.stock.calling import edge_arguments, is_conv
from distgnn.ops.gathered import Gathered, dense
from distgnn.sampling.adjacency import CPU
from distgnn.system.bounds import Positive, converted
from distgnn.system.errors import UserError

_USUAL_WIDTH = 256  # assumed of the layers' outputs, to choose the size of a chunk


def infer(
    graph: StoredGraph,
    layers: Iterable[Any],
    x: Tensor | ShardedEmbedding | None = None,
    *,
    nodes: Any = None,
    activation: Callable[[Tensor], Tensor] | None = None,
    readout: Literal["last", "concat", "mean"] | Readout = "last",
    device: torch.device | str = "cpu",
    memory_gb: float = 2,
    distributed: bool = True,
) -> Tensor:
    """Exact layer-wise inference over full neighborhoods: the outputs of `nodes`, or of all nodes, on the CPU.

    A layer is called as `layer(block, h)`, and a PyG layer as `layer((h, h[:block.num_dst]), block.edge_index)`, with
    the graph's `edge_weight`, `edge_attr` and `edge_type` if it takes them. Each module that runs is in evaluation mode
    during the call. `activation` follows each layer but the last. `x` has a row per node; by default it is the graph's
    features. What exceeds `memory_gb` goes to disk, the result included.

    With `distributed`, all ranks of torch.distributed's default group must call this. They share the work, and each
    gets the whole result.
    """
    require_graph(graph)
    layers, world = list(layers), x.world if isinstance(x, ShardedEmbedding) else current_world(device, distributed)
    if not layers or not (callable(readout) or readout in READOUTS):
        raise UserError(f"infer needs at least one layer, and as readout a function or {', '.join(READOUTS)}.")
    wanted = None if nodes is None else torch.from_numpy(node_indices(graph, nodes, "nodes"))
    inputs, width = _inputs(graph, x, world)
    scratch = Scratch(converted("memory_gb", memory_gb, Positive), CPU)
    calls = [partial(_call, layer, i, activation if i + 1 < len(layers) else None) for i, layer in enumerate(layers)]
    combine = None if readout == "last" else readout if callable(readout) else READOUTS[readout]
    owners = [getattr(part, "__self__", part) for part in (*layers, activation)]  # a method's is its module
    with evaluating(*(part for part in owners if isinstance(part, nn.Module))), _evaluating_whatever_runs():
        h = LayerwisePass(graph, world, scratch, max(width, _USUAL_WIDTH)).run(inputs, calls, combine)
    if wanted is None and world.size == 1:
        return h.shard
    result = scratch.matrix(graph.num_nodes if wanted is None else len(wanted), h.width)
    return fill(result, World(CPU), lambda rows: h.fetch(rows if wanted is None else wanted[rows]))


@contextmanager
def evaluating(*modules: nn.Module) -> Iterator[None]:
    """Evaluation mode without gradients; afterwards each submodule has the mode that it had."""
    before = [(part, part.training) for module in modules for part in module.modules()]
    try:
        for module in modules:
            module.eval()
        with torch.no_grad():
            yield
    finally:
        for part, training in before:
            part.training = training


@contextmanager
def _evaluating_whatever_runs() -> Iterator[None]:
    """`evaluating`, for each module that this thread calls: a layer may be a plain function that calls modules."""
    thread = threading.get_ident()
    with ExitStack() as switched:

        def switch(module: nn.Module, _inputs: object) -> None:
            if module.training and threading.get_ident() == thread:
                switched.enter_context(evaluating(module))

        with nn.modules.module.register_module_forward_pre_hook(switch):
            yield


def _inputs(graph: StoredGraph, x: Tensor | ShardedEmbedding | None, world: World) -> tuple[Features, int]:
    kind, *others = graph.schema.node_types
    if x is None and not others and (features := graph.features(kind.name)) is not None:
        return place(features, graph.out_degree, "auto", world), kind.feature_width
    if isinstance(x, ShardedEmbedding) and x.num_embeddings == graph.num_nodes:
        x.require_stepped()
        return x.rows, x.embedding_dim
    if isinstance(x, Tensor) and x.dim() == 2 and len(x) == graph.num_nodes:
        return ShardedRows(x.detach(), World(world.device)), x.shape[1]
    raise UserError(
        f"infer needs as x a matrix or a ShardedEmbedding with a row for each of {graph.num_nodes:,} nodes."
    )


def _call(
    layer: Any, index: int, activation: Callable[[Tensor], Tensor] | None, block: Block, h: Tensor | Gathered
) -> Tensor:
    h = dense(h)
    if not is_conv(layer):
        h = layer(block, h)
    else:
        h = layer((h, h[: block.num_dst]), block.edge_index, **edge_arguments(layer, block))
    h = checked_output(h, block, f"Layer {index}")
    return h if activation is None else activation(h)
