"""Predicting who trades next, each pair from its own past: python temporal_links.py RATINGS_CSV [RUNS]

The file has a header, and its first columns are source, destination, rating and time, in order of time.
"""

import sys

import numpy as np
import torch
from torch import nn
from torch.nn.functional import binary_cross_entropy_with_logits
from torch_geometric.data import Data
from torch_geometric.nn import GraphConv

from distgnn.pyg import LinkNeighborLoader

DAY = 86_400


class Model(nn.Module):
    """Nodes have no features, so all that it knows comes from the edges and their ages."""

    def __init__(self, width=16):
        super().__init__()
        self.first, self.second = GraphConv(1, width), GraphConv(width, width)
        self.head = nn.Sequential(nn.Linear(2 * width, width), nn.ReLU(), nn.Linear(width, 1))

    def forward(self, batch):
        now = batch.edge_label_time[batch.batch[batch.edge_index[1]]]
        recency = 1 / (2 + (now - batch.edge_time) / (30 * DAY))
        h = self.first(torch.ones(batch.num_nodes, 1), batch.edge_index, recency).relu()
        src, dst = self.second(h, batch.edge_index, recency)[batch.edge_label_index]
        return self.head(torch.cat([src, dst], 1)).view(-1)


def main(path, runs=1):
    rows = torch.from_numpy(np.loadtxt(path, np.int64, delimiter=",", skiprows=1, usecols=(0, 1, 3)))
    ids, pairs = rows[:, :2].T.unique(return_inverse=True)
    data = Data(edge_index=torch.cat([pairs, pairs.flip(0)], 1), edge_time=rows[:, 2].repeat(2), num_nodes=len(ids))

    def loader_of(part):
        # The bound includes the seed's own time, so one second less keeps a pair from seeing itself.
        seeds = {"edge_label_index": pairs[:, part], "edge_label_time": rows[part, 2] - 1, "neg_sampling": "binary"}
        return LinkNeighborLoader(data, [5, 2], time_attr="edge_time", batch_size=512, shuffle=True, **seeds)

    train, test = loader_of(slice(-len(rows) // 10)), loader_of(slice(-len(rows) // 10, None))
    for seed in range(int(runs)):
        torch.manual_seed(seed)
        model = Model()
        optimizer = torch.optim.Adam(model.parameters(), 0.01)
        for batch in train:
            optimizer.zero_grad()
            binary_cross_entropy_with_logits(model(batch), batch.edge_label).backward()
            optimizer.step()
        scores, labels = torch.cat([torch.stack([model(batch).detach(), batch.edge_label]) for batch in test], 1)
        print(f"test AUC {(scores[labels == 1, None] > scores[labels == 0]).float().mean():.4f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
