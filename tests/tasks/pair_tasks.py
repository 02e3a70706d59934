"""Users' losses on pairs, in a module that ranks can import."""

from torch.nn.functional import cross_entropy, softplus

import distgnn


class Again(distgnn.PairTask):
    """The loss of each built-in task, written by a user."""

    def __init__(self, like: str, options: dict | None = None):
        self.like, self.options = like, options or {}

    def loss(self, pairs):
        if self.like == "classify":
            return cross_entropy(pairs.outputs, pairs.labels, reduction="none")
        if self.like == "regress":
            return (pairs.outputs - pairs.labels).square().mean(1)
        true, false = (pairs.src * pairs.dst).sum(1), (pairs.src[:, None] * pairs.negatives).sum(2)
        if self.like == "link":
            return softplus(-true) + softplus(false).mean(1)
        return softplus(false - true[:, None]).mean(1)


class Everything(Again):
    reads_layers = True

    def loss(self, pairs):
        view = pairs.view(lambda h, noise: h + 0.1 * noise, drop_edges=0.3)
        self.seen = pairs, view
        of_layers = sum(
            (ours.src - theirs.dst).square().mean(1) for ours, theirs in zip(pairs.layers, view.layers, strict=True)
        )
        odd = pairs.gather(pairs.nodes.dst)[:, None] % 2
        return super().loss(pairs) + of_layers + (pairs.gather(view.src) * odd).cumsum(0).tanh().square().mean()


class Averaged(distgnn.PairTask):
    def loss(self, pairs):
        return pairs.src.mean()
