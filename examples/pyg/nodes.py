"""Classifying Cora's papers under DDP: torchrun --nproc-per-node=2 nodes.py PLANETOID_FOLDER [RUNS]"""

import sys

import torch
import torch.distributed as dist
from torch.nn.functional import cross_entropy
from torch_geometric.io import read_planetoid_data
from torch_geometric.nn import GraphSAGE

from distgnn.pyg import NeighborLoader


def run(data):
    own = data.train_mask.nonzero().view(-1).tensor_split(dist.get_world_size())[dist.get_rank()]
    loader = NeighborLoader(data, num_neighbors=[5, 5], input_nodes=own, batch_size=35, shuffle=True)
    model = GraphSAGE(data.num_features, 32, 2, int(data.y.max()) + 1, dropout=0.5)
    parallel = torch.nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.Adam(model.parameters(), 0.01, weight_decay=5e-4)
    for _ in range(15):
        for batch in loader:
            optimizer.zero_grad()
            logits = parallel(batch.x, batch.edge_index)[: batch.batch_size]
            cross_entropy(logits, batch.y[: batch.batch_size]).backward()
            optimizer.step()

    model.eval()
    correct = 0
    for batch in NeighborLoader(data, num_neighbors=[-1, -1], input_nodes=data.test_mask, batch_size=1000):
        correct += int((model(batch.x, batch.edge_index).argmax(1) == batch.y)[: batch.batch_size].sum())
    return correct / int(data.test_mask.sum())


def main(folder, runs=1):
    data = read_planetoid_data(folder, "cora")
    for seed in range(int(runs)):
        torch.manual_seed(seed)
        accuracy = run(data)
        if dist.get_rank() == 0:
            print(f"test accuracy {accuracy:.4f}")


if __name__ == "__main__":
    dist.init_process_group("gloo")
    main(*sys.argv[1:])
    dist.destroy_process_group()
