"""DGL with `dgl.dataloading`, as its guide to stochastic training and its GraphSAGE examples have it."""

import pickle
import tempfile
from collections.abc import Iterator
from functools import partial
from typing import Any

import dgl
import torch
from dgl import dataloading
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from benchmarks import operators as cases
from benchmarks.sides import peer
from benchmarks.spec import BUDGET, FANOUTS, PARTS_PER_SUBGRAPH, RELATIONS, TYPED_WIDTH, WALK_LENGTH, Cases, Spec, Step

VERSION = f"DGL {dgl.__version__}"


class SAGE(peer.SAGE):
    def __init__(self, spec: Spec) -> None:
        super().__init__(spec, lambda width, out: dgl.nn.SAGEConv(width, out, "mean"), "fc_self", "fc_neigh")

    def forward(self, blocks: list[Any], h: Tensor) -> Tensor:
        for index, (layer, block) in enumerate(zip(self.layers, blocks, strict=True)):
            h = self.after(index, layer(block, h))
        return self.head(h)


def _graph(spec: Spec) -> Any:
    return dgl.graph(("csc", (peer.tensor(spec, "indptr"), peer.tensor(spec, "indices").long(), []))).to(spec.device)


def _node_data(spec: Spec) -> list[Tensor]:
    return [x.to(spec.device) for x in peer.node_data(spec)]


def _neighbors(spec: Spec, fanouts: tuple[int, ...] = FANOUTS) -> Any:
    seeds = peer.tensor(spec, "train_nodes").long().to(spec.device)
    sampler = dataloading.NeighborSampler(list(fanouts))
    return dataloading.DataLoader(_graph(spec), seeds, sampler, spec.device, batch_size=spec.batch, shuffle=True)


def _subgraphs(spec: Spec) -> dict[str, Any]:
    """Its cluster sampler is handed the partition that all sides use."""
    graph, parts = _graph(spec).cpu(), spec.arrays("partition")
    graph.create_formats_()
    count = len(parts["bounds"]) - 1
    with tempfile.NamedTemporaryFile() as file:
        pickle.dump((torch.from_numpy(parts["bounds"]), torch.from_numpy(parts["order"]).long()), file)
        file.flush()
        cluster = dataloading.ClusterGCNSampler(graph, count, file.name)
    loaders = {
        "cluster": dataloading.DataLoader(
            graph,
            torch.arange(count),
            cluster,
            spec.device,
            batch_size=PARTS_PER_SUBGRAPH,
            shuffle=True,
            drop_last=True,
        )
    }
    budgets = {"node": BUDGET, "edge": BUDGET // 2, "walk": (BUDGET // (WALK_LENGTH + 1), WALK_LENGTH)}
    for kind, budget in budgets.items():
        loaders[kind] = dataloading.DataLoader(
            graph, torch.arange(1000), dataloading.SAINTSampler(kind, budget), spec.device
        )
    return loaders


def sampling(spec: Spec) -> Cases:
    return {"": peer.counting(_neighbors(spec), lambda batch: batch[2][-1].num_edges())}


def loader(spec: Spec) -> Cases:
    x, labels, _ = _node_data(spec)

    def fetch(batch: Any) -> int:
        inputs, seeds, blocks = batch
        x.index_select(0, inputs), labels[seeds]
        return blocks[-1].num_edges()

    return {"": peer.counting(_neighbors(spec), fetch)}


def typed(spec: Spec) -> Cases:
    """As DGL's example of R-GCN has it: one graph with a type and a norm per edge."""
    make = partial(dgl.nn.RelGraphConv, TYPED_WIDTH, TYPED_WIDTH, RELATIONS, bias=False, self_loop=False)
    model, (x, labels, _) = peer.RGCN(spec, make, lambda layer: layer.linear_r.W), _node_data(spec)
    sizes, present = peer.relation_counts(spec)
    norm = (1 / sizes / present.repeat_interleave(peer.tensor(spec, "indptr").diff()))[:, None].to(spec.device)
    kinds = peer.tensor(spec, "relation").long().to(spec.device)

    def loss_of(batch: Any) -> Tensor:
        inputs, seeds, blocks = batch
        h = x.index_select(0, inputs)
        for index, (layer, block) in enumerate(zip(model.layers, blocks, strict=True)):
            h = model.after(index, h, layer(block, h, kinds[block.edata[dgl.EID]], norm[block.edata[dgl.EID]]))
        return cross_entropy(model.head(h), labels[seeds])

    return {"": peer.training(spec, model, _neighbors(spec, (-1, -1)), loss_of)}


def sage(spec: Spec) -> Cases:
    model, (x, labels, _) = SAGE(spec), _node_data(spec)

    def loss_of(batch: Any) -> Tensor:
        inputs, seeds, blocks = batch
        return cross_entropy(model(blocks, x.index_select(0, inputs)), labels[seeds])

    return {"": peer.training(spec, model, _neighbors(spec), loss_of)}


def subgraphs(spec: Spec) -> Cases:
    return {kind: peer.counting(loader, lambda graph: graph.num_edges()) for kind, loader in _subgraphs(spec).items()}


def subgraph_sage(spec: Spec) -> Cases:
    x, labels, trains = _node_data(spec)

    def case(loader: Any, model: SAGE) -> Step:
        def loss_of(graph: Any) -> Tensor:
            nodes = graph.ndata[dgl.NID]
            logits = model([graph] * len(model.layers), x.index_select(0, nodes))
            return cross_entropy(logits[trains[nodes]], labels[nodes][trains[nodes]])

        return peer.training(spec, model, loader, loss_of)

    return {kind: case(loader, SAGE(spec)) for kind, loader in _subgraphs(spec).items()}


def inference(spec: Spec) -> Cases:
    graph, (x, labels, _) = _graph(spec), _node_data(spec)
    sampler = dataloading.MultiLayerFullNeighborSampler(1)
    loader = dataloading.DataLoader(graph, graph.nodes(), sampler, spec.device, batch_size=peer.INFERENCE_BATCH)

    def chunks(layer: nn.Module, h: Tensor) -> Iterator[Tensor]:
        return (layer(blocks[0], h.index_select(0, inputs)) for inputs, _, blocks in loader)

    return {"": peer.layer_by_layer(SAGE(spec), x, labels, chunks)}


def at_once(spec: Spec) -> Cases:
    graph, (x, labels, _) = _graph(spec), _node_data(spec)
    return {"": peer.layer_by_layer(SAGE(spec), x, labels, lambda layer, h: [layer(graph, h)])}


def operators(spec: Spec) -> Cases:
    stored = {name: torch.from_numpy(x).long() for name, x in spec.arrays("block").items()}
    ends = stored["indices"], torch.repeat_interleave(stored["indptr"].diff())
    block = dgl.create_block(ends, len(stored["nodes"]), len(stored["indptr"]) - 1).to(spec.device)
    block.create_formats_()

    def spmm(op: str, reduce: str, x: Tensor | None = None, w: Tensor | None = None) -> Tensor:
        return dgl.ops.gspmm(block, op if op != "copy" else "copy_rhs" if x is None else "copy_lhs", reduce, x, w)

    return cases.cases(
        spec,
        spmm=spmm,
        sddmm=lambda op, src, dst: dgl.ops.gsddmm(block, op, src, dst),
        edge_softmax=lambda scores: dgl.ops.edge_softmax(block, scores),
        segment_reduce=lambda x, lengths, reduce: dgl.ops.segment_reduce(lengths, x, reduce),
        segment_mm=dgl.ops.segment_mm,
        gather_mm=lambda x, weights, index: dgl.ops.gather_mm(x, weights, idx_b=index),
    )
