"""SimGCL (Yu et al. 2022): LightGCN with BPR, and a contrast between two noisy views. `python simgcl.py [log.csv]`"""

import sys

import torch
from torch.nn.functional import cross_entropy, normalize, softplus

import distgnn


class SimGCL(distgnn.PairTask):
    like = "recommend"

    def __init__(self, weight: float = 0.02, epsilon: float = 0.1, temperature: float = 0.2):
        self.weight, self.epsilon, self.temperature = weight, epsilon, temperature
        self.options = {"l2": 1e-4}

    def perturb(self, h, noise):
        return h + self.epsilon * h.sign() * normalize(noise)

    def contrast(self, pairs, nodes, first, second):
        """InfoNCE among the distinct nodes of the whole batch, on all ranks."""
        nodes, order = pairs.gather(nodes).sort(stable=True)
        distinct = order[nodes.diff(prepend=nodes.new_tensor([-1])) > 0]
        first, second = (normalize(pairs.gather(view)[distinct]) for view in (first, second))
        return cross_entropy(first @ second.T / self.temperature, torch.arange(len(first), device=first.device))

    def loss(self, pairs):
        bpr = softplus((pairs.src * (pairs.negatives[:, 0] - pairs.dst)).sum(1))
        one, two = pairs.view(self.perturb), pairs.view(self.perturb)
        users = self.contrast(pairs, pairs.nodes.src, one.src, two.src)
        items = self.contrast(pairs, pairs.nodes.dst, one.dst, two.dst)
        return bpr + self.weight * (users + items)


OPTIONS = {"model": "lightgcn", "model.hidden": 64, "model.input_weight": 0, "inputs.start": "random"}
OPTIONS |= {"train.batch_size": 2048, "train.lr": 0.02, "train.epochs": 50}

if __name__ == "__main__":
    data = {"data": "interactions", "data.path": sys.argv[1]} if len(sys.argv) > 1 else {"data": "demo"}
    print(distgnn.train(data | OPTIONS | {"task": SimGCL}).metrics["test"])
