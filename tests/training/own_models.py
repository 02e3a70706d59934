"""Models as users write them."""

import os

import numpy as np
import torch
from torch import nn

from distgnn import ops


class Careless(nn.Module):
    """With torch's dropout, batch normalisation and a parameter that nothing uses."""

    class Layer(nn.Module):
        def __init__(self, in_width, width):
            super().__init__()
            self.net = nn.Sequential(nn.Linear(in_width, width), nn.BatchNorm1d(width), nn.ReLU(), nn.Dropout(0.2))
            self.unused = nn.Parameter(torch.ones(3))

        def forward(self, block, h):
            h = self.net(h)
            return h[: block.num_dst] + ops.spmm(block, "copy", "mean", h)

    def __init__(self, in_width, width: int = 16):
        super().__init__()
        self.layers = nn.ModuleList([self.Layer(in_width, width), self.Layer(width, width)])


class WrongRows(nn.Module):
    class Layer(nn.Module):
        def forward(self, block, h):
            return h

    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList([self.Layer()])


class Exploding(nn.Module):
    """Its output stops being finite at its `after`-th training step."""

    class Layer(nn.Linear):
        steps = 0

        def forward(self, block, h):
            self.steps += self.training
            return super().forward(h[: block.num_dst]) * (torch.inf if self.steps > self.after else 1)

    def __init__(self, in_width, after: int):
        super().__init__()
        self.layers = nn.ModuleList([self.Layer(in_width, 4)])
        self.layers[0].after = after


class Unusual(nn.Module):
    """Its weights come from a generator that differs by rank, and its layers change their input in place."""

    class Layer(nn.Linear):
        def forward(self, block, h):
            h = h.relu_() if self.in_place else h
            return super().forward(h[: block.num_dst] + ops.spmm(block, "copy", "mean", h))

    def __init__(self, in_width):
        super().__init__()
        self.layers = nn.ModuleList(self.Layer(in_width, in_width, bias=False) for _ in range(3))
        random = np.random.default_rng(int(os.environ.get("RANK", 0)))
        for index, layer in enumerate(self.layers):
            layer.weight.data, layer.in_place = (
                torch.tensor(random.normal(0, 0.3, layer.weight.shape)).float(),
                index == 1,
            )
