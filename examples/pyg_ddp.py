"""PyG layers and stock DDP: torchrun --nproc-per-node=2 pyg_ddp.py edges.csv nodes.parquet [cluster|saint]"""

import sys

import torch
import torch.distributed as dist
from torch.nn.functional import cross_entropy, gelu
from torch_geometric.nn import SAGEConv

import distgnn

SAMPLERS = {
    "neighbor": distgnn.NeighborSampler([10, 10]),
    "cluster": distgnn.ClusterSampler(parts=64, parts_per_subgraph=16, subgraphs_per_step=3),
    "saint": distgnn.SaintSampler(budget=8000, subgraphs_per_step=3),
}


class SAGE(torch.nn.Module):
    def __init__(self, in_width, classes):
        super().__init__()
        self.layers = torch.nn.ModuleList([SAGEConv(in_width, 64), SAGEConv(64, classes)])
        self.dropout = distgnn.Dropout(0.5)  # its mask is the same on any number of ranks

    def forward(self, blocks, h):
        for layer, block in zip(self.layers, blocks, strict=True):
            h = layer((h, h[: block.num_dst]), block.edge_index)
            h = h if layer is self.layers[-1] else self.dropout(block, gelu(h))
        return h


def main(edges, nodes, sampler="neighbor", steps=150):
    graph = distgnn.prepare({"data": "tables", "data.edges": edges, "data.nodes": nodes})
    loader = distgnn.DataLoader(graph, graph.split("train"), SAMPLERS[sampler], batch_size=1024, layers=2)
    torch.manual_seed(0)
    model = torch.nn.parallel.DistributedDataParallel(SAGE(graph.features("node").shape[1], len(graph.classes)))
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    for epoch in range(-(-int(steps) // len(loader))):
        loader.set_epoch(epoch)
        total = torch.zeros(())
        for batch in loader:
            loss = (cross_entropy(model(batch.blocks, batch.x), batch.y, reduction="none") * batch.weight).sum()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            total += loss.detach() / len(loader) / dist.get_world_size()
        dist.all_reduce(total)
        if dist.get_rank() == 0:
            print(f"{sampler} epoch {epoch}: loss {total:.6f}")
    logits = distgnn.infer(graph, model.module.layers, nodes=(test := graph.split("test")), activation=gelu)
    if dist.get_rank() == 0:
        print(f"{sampler} test accuracy {(logits.argmax(1).numpy() == graph.labels[test]).mean():.4f}")


if __name__ == "__main__":
    dist.init_process_group("gloo")
    main(*sys.argv[1:])
    dist.destroy_process_group()
