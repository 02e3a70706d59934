"""A task of your own: classes that have an order, such as 1 to 5 stars (McCullagh's ordinal regression).

distgnn train data=tables data.edges=edges.csv data.nodes=nodes.csv task._target_=ordinal_task.Ordinal run.dir=runs/a
distgnn predict run.dir=runs/a out=levels.csv
"""

import torch
from torch import nn
from torch.nn.functional import binary_cross_entropy_with_logits

import distgnn


class Levels(nn.Module):
    """One score per node, and a cut between each two classes: output k is the log-odds of a class above k."""

    def __init__(self, width, classes):
        super().__init__()
        self.score = nn.Linear(width, 1, bias=False)
        self.cuts = nn.Parameter(torch.linspace(-2, 2, classes - 1))

    def forward(self, embeddings):
        return self.score(embeddings) - self.cuts


class Ordinal(distgnn.NodeTask):
    metrics = ("levels_off", "near")
    lower_is_better = ("levels_off",)

    def __init__(self, tolerance: int = 1):  # the key task.tolerance
        self.tolerance = tolerance

    def head(self, width, classes):
        return Levels(width, len(classes))

    def loss(self, outputs, targets):
        above = targets[:, None] > torch.arange(outputs.shape[1], device=targets.device)
        return binary_cross_entropy_with_logits(outputs, above.float(), reduction="none").sum(1)

    def evaluate(self, outputs, targets):
        off = ((outputs > 0).sum(1) - targets).abs().float()
        return {"levels_off": off.mean(), "near": (off <= self.tolerance).float().mean()}

    def predict(self, outputs, classes):
        return {"label": [classes[level] for level in (outputs > 0).sum(1)], "p_top": outputs[:, -1].sigmoid()}
