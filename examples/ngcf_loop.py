"""NGCF with the BPR loss in a loop of your own, its embedding table sharded over the ranks.

torchrun --standalone --nproc-per-node=2 ngcf_loop.py ratings.csv embeddings.parquet
"""

import sys

import pyarrow as pa
import pyarrow.parquet as pq
import torch
import torch.distributed as dist
from torch import nn
from torch.nn.functional import leaky_relu, softplus

import distgnn
from distgnn import ops


class NGCFLayer(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.w1, self.w2 = nn.Parameter(torch.eye(width)), nn.Parameter(torch.zeros(width, width))

    def forward(self, block, h):
        norm = (block.src_degree[block.indices] * block.dst_degree[block.destinations]).rsqrt()
        own, neighbors = h[: block.num_dst], ops.spmm(block, "mul", "sum", h, block.scale * norm)
        return leaky_relu((own + neighbors) @ self.w1 + (own * neighbors) @ self.w2, 0.2)


class NGCF(nn.Module):
    def __init__(self, num_nodes, width=64):
        super().__init__()
        self.table = distgnn.ShardedEmbedding(num_nodes, width, lr=0.01)  # DDP and Adam do not see it
        self.layers = nn.ModuleList([NGCFLayer(width), NGCFLayer(width)])

    def forward(self, batch):
        outputs = [self.table(batch.input_nodes)]
        for layer, block in zip(self.layers, batch.blocks, strict=True):
            outputs.append(layer(block, outputs[-1]))
        return torch.cat([h[: len(batch.output_nodes)] for h in outputs], 1)


def main(log, out, epochs=5):
    graph = distgnn.prepare({"data": "interactions", "data.path": log})
    loader = distgnn.DataLoader(graph, distgnn.Pairs(exclude=False), distgnn.NeighborSampler([10, 10]), 1024)
    model = NGCF(graph.num_nodes)
    parallel, optimizer = nn.parallel.DistributedDataParallel(model), torch.optim.Adam(model.parameters(), 0.001)
    for epoch in range(int(epochs)):
        loader.set_epoch(epoch)
        for batch in loader:
            h = parallel(batch)
            margins = (h[batch.src] * (h[batch.negatives[:, 0]] - h[batch.dst])).sum(1)
            optimizer.zero_grad()
            (softplus(margins) * batch.weight).sum().backward()
            optimizer.step()
            model.table.step()

    items = graph.schema.node_type("item")
    rows = distgnn.infer(graph, model.layers, model.table, nodes=range(items.start, items.stop), readout="concat")
    if dist.get_rank() == 0:
        pq.write_table(pa.table({"id": graph.ids("item"), "embedding": list(rows.numpy())}), out)


if __name__ == "__main__":
    dist.init_process_group("gloo")
    main(*sys.argv[1:])
    dist.destroy_process_group()
