"""DGL with GraphBolt's data pipes, as its node classification example has them."""

from collections.abc import Iterator, Sequence
from typing import Any

import dgl
import torch
from dgl import graphbolt as gb
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from benchmarks.sides import peer
from benchmarks.sides.dgl_classic import SAGE
from benchmarks.spec import FANOUTS, Cases, Spec

VERSION = f"DGL {dgl.__version__}"


def _loader(spec: Spec, seeds: Tensor, fanouts: Sequence[int], batch: int, shuffle: bool) -> Any:
    graph = gb.fused_csc_sampling_graph(peer.tensor(spec, "indptr").int(), peer.tensor(spec, "indices"))
    pipe = gb.ItemSampler(gb.ItemSet(seeds, names="seeds"), batch, shuffle=shuffle).copy_to(spec.device)
    return gb.DataLoader(pipe.sample_neighbor(graph.to(spec.device), list(fanouts)))


def _neighbors(spec: Spec) -> Any:
    return _loader(spec, peer.tensor(spec, "train_nodes"), FANOUTS, spec.batch, True)


def sampling(spec: Spec) -> Cases:
    def edges(batch: Any) -> int:
        return len(batch.sampled_subgraphs[-1].sampled_csc.indices)

    return {"": peer.counting(_neighbors(spec), edges)}


def loader(spec: Spec) -> Cases:
    """Without making DGL blocks of the batch, which a user of its layers would pay for too."""
    x, labels, _ = (x.to(spec.device) for x in peer.node_data(spec))

    def fetch(batch: Any) -> int:
        x.index_select(0, batch.input_nodes), labels[batch.seeds]
        return len(batch.sampled_subgraphs[-1].sampled_csc.indices)

    return {"": peer.counting(_neighbors(spec), fetch)}


def sage(spec: Spec) -> Cases:
    model, (x, labels, _) = SAGE(spec), (x.to(spec.device) for x in peer.node_data(spec))

    def loss_of(batch: Any) -> Tensor:
        return cross_entropy(model(batch.blocks, x.index_select(0, batch.input_nodes)), labels[batch.seeds])

    return {"": peer.training(spec, model, _neighbors(spec), loss_of)}


def inference(spec: Spec) -> Cases:
    x, labels, _ = (x.to(spec.device) for x in peer.node_data(spec))
    loader = _loader(spec, torch.arange(len(x), dtype=torch.int32), [-1], peer.INFERENCE_BATCH, False)

    def chunks(layer: nn.Module, h: Tensor) -> Iterator[Tensor]:
        return (layer(batch.blocks[0], h.index_select(0, batch.input_nodes)) for batch in loader)

    return {"": peer.layer_by_layer(SAGE(spec), x, labels, chunks)}
