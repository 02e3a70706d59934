"""A layer written with DGL's user-defined functions."""

import torch
from torch import nn


class Gated(nn.Module):
    class Layer(nn.Module):
        def __init__(self, in_width, width):
            super().__init__()
            self.project, self.gate = nn.Linear(in_width, width), nn.Linear(2 * width, 1)

        def on_graph(self, graph, h):
            with graph.local_scope():
                z = self.project(h)
                own = z[: graph.num_dst_nodes()]
                graph.srcdata["z"], graph.dstdata["own"] = z, own
                if not graph.num_edges():
                    return own
                graph.apply_edges(lambda e: {"gate": self.gate(torch.cat([e.src["z"], e.dst["own"]], 1)).sigmoid()})
                graph.update_all(
                    lambda e: {"m": e.src["z"] * e.data["gate"]}, lambda nodes: {"out": nodes.mailbox["m"].mean(1)}
                )
                return own + graph.dstdata["out"]

        def forward(self, block, h):
            return self.on_graph(block.to_dgl(), h)

    def __init__(self, in_width):
        super().__init__()
        self.layers = nn.ModuleList([self.Layer(in_width, 8), self.Layer(8, 8)])
