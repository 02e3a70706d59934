"""The SL@K loss (Yang et al. 2025) beside the softmax, under the default recipe on Gowalla's validation data."""

import shutil
from dataclasses import replace
from functools import partial
from unittest.mock import patch

import numpy as np
import torch
from torch.nn.functional import normalize

from benchmarks.accuracy.recommendation import logs
from benchmarks.accuracy.runs import OUT, train
from distgnn.sampling.examples.pairs import PairExamples
from distgnn.tasks.pairs import partners
from distgnn.tasks.recommendation import Recommendation

K, DRAWN, WIDTHS = 20, 1000, (0.5, 1.5, 3)


class _WithUsers(PairExamples):
    def _with_negatives(self, key, anchors, *others):
        examples = super()._with_negatives(key, anchors, *others)
        return replace(examples, targets=(*examples.targets, torch.from_numpy(anchors)))


class TopKWeighted(Recommendation):
    """A pair's softmax loss is weighted by sigmoid((cos - β) / width), which passes gradients too.

    β is the user's K-th highest cosine among their own items and DRAWN random ones. Each validation renews it.
    """

    def __init__(self, options, graph, width):
        super().__init__(options, graph)
        self.example_source = _WithUsers(graph, self.example_source._options, graph.target_relation)
        self._width, self._quantiles = width, torch.zeros(self.src.size)

    def loss(self, examples, embeddings, head, penalty):
        users, items, _ = self._vectors(examples, embeddings, head)
        weight = torch.sigmoid(((users * items).sum(1) - self._quantiles[examples.targets[-1]]) / self._width)
        return super().loss(replace(examples, weight=examples.weight * weight), embeddings, head, penalty)

    def validation_nodes(self, limit):
        return np.arange(self.graph.num_nodes)

    def calibrate(self, outputs, limit):
        super().calibrate(outputs, limit)
        rows = normalize(outputs.fetch(torch.arange(self.graph.num_nodes)))
        for users in torch.arange(self.src.size).split(1024):
            keys = torch.from_numpy(partners(users.numpy(), [self.graph.pairs("train")], False))
            owners, items = keys >> 31, keys & (2**31 - 1)
            places = torch.arange(len(keys)) - torch.searchsorted(owners, owners)
            own = torch.full((len(users), int(places.max()) + 1), -1.0)
            own[owners, places] = (rows[users[owners]] * rows[items]).sum(1)
            drawn = rows[users] @ rows[torch.randint(self.dst.start, self.dst.stop, (DRAWN,))].T
            self._quantiles[users] = torch.cat([own, drawn], 1).topk(K).values[:, -1]


def top_k_loss():
    def validated(objective):
        shutil.rmtree(OUT / "top-k-loss", ignore_errors=True)
        with patch("distgnn.tasks.recommend.Recommendation", objective):
            metrics = train("top-k-loss", logs()["gowalla"] | {"eval.test": False}).metrics
        return {name: round(metrics["val"][name], 4) for name in ("recall@20", "ndcg@20")} | {"steps": metrics["steps"]}

    losses = {f"SL@{K}, width {width}": partial(TopKWeighted, width=width) for width in WIDTHS}
    figures = {}
    for name, objective in ({"softmax": Recommendation} | losses).items():
        figures[name] = validated(objective)
        print(name, figures[name], flush=True)
    return figures


ROWS = (top_k_loss,)
