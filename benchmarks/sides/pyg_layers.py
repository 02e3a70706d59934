"""PyG's layers on batches from distgnn's loader, for machines without pyg-lib, where PyG cannot sample.

That spares PyG its slowest part, sampling on the host. Its inference is one call a layer on the whole graph.
"""

from collections.abc import Callable
from pathlib import Path

import torch
import torch_geometric
from torch import Tensor
from torch.nn.functional import cross_entropy
from torch_geometric.nn import SAGEConv

from benchmarks.sides import peer
from benchmarks.spec import FANOUTS, Cases, Spec, Step
from distgnn import DataLoader, NeighborSampler
from distgnn.graph.block import Block
from distgnn.graph.graph import StoredGraph
from distgnn.loader.batch import NodeBatch

VERSION = f"PyG {torch_geometric.__version__}"


def _model(spec: Spec) -> peer.SAGE:
    return peer.SAGE(spec, SAGEConv, "lin_r", "lin_l")


def _sparse(indptr: Tensor, indices: Tensor, sources: int) -> Tensor:
    ones = torch.ones(len(indices), device=indices.device)
    return torch.sparse_csr_tensor(indptr.long(), indices.long(), ones, (len(indptr) - 1, sources))


def sage(spec: Spec) -> Cases:
    def case(adjacency: Callable[[Block], Tensor]) -> Step:
        def loss_of(batch: NodeBatch) -> Tensor:
            h = batch.x
            for index, (layer, block) in enumerate(zip(model.layers, batch.blocks, strict=True)):
                h = model.after(index, layer((h, h[: block.num_dst]), adjacency(block)))
            return cross_entropy(model.head(h), batch.y)

        model = _model(spec)
        return peer.training(spec, model, loader.steps(range(10**6)), loss_of)

    graph = StoredGraph(Path(spec.graph))
    loader = DataLoader(graph, graph.nodes("train"), NeighborSampler(list(FANOUTS)), spec.batch, device=spec.device)
    return {
        "on edge lists": case(lambda block: block.edge_index),
        "on sparse matrices": case(lambda block: _sparse(block.indptr, block.indices, block.num_src)),
    }


def inference(spec: Spec) -> Cases:
    x, labels, _ = (x.to(spec.device) for x in peer.node_data(spec))
    adjacency = _sparse(*(peer.tensor(spec, name).to(spec.device) for name in ("indptr", "indices")), len(x))
    return {"": peer.layer_by_layer(_model(spec), x, labels, lambda layer, h: [layer(h, adjacency)])}
