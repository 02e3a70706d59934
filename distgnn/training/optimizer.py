"""Adam for the dense parameters, and the schedule of all learning rates."""

import math
from collections.abc import Mapping

import torch
from torch import Tensor
from torch.optim.adam import adam

from distgnn.ops.rowwise import ADAM_EPSILON, BETAS
from distgnn.training.options import TrainOptions


def rate_factor(options: TrainOptions, step: int, horizon: int) -> float:
    """What the learning rates are multiplied by at a step. Past the horizon it stays at its last value."""
    if step < options.warmup_steps:
        return (step + 1) / options.warmup_steps
    done = min((step - options.warmup_steps) / max(horizon - 1 - options.warmup_steps, 1), 1)
    left = {"constant": 1, "linear": 1 - done, "cosine": (1 + math.cos(math.pi * done)) / 2}[options.schedule]
    return options.decay_to + (1 - options.decay_to) * left


class DenseAdam:
    """torch's fused Adam, with its state by name. `torch.optim.Adam` imports the compiler, which is slow."""

    def __init__(self, parameters: Mapping[str, Tensor], rates: dict[str, float], weight_decay: float) -> None:
        self._parameters, self._rates, self._weight_decay = parameters, rates, weight_decay
        self.state = {
            f"{part}/{name}": torch.zeros_like(p) for name, p in parameters.items() for part in ("mean", "square")
        }
        self.state |= {f"steps/{name}": torch.zeros((), device=p.device) for name, p in parameters.items()}

    def gradients(self) -> list[Tensor]:
        return [p.grad for p in self._parameters.values() if p.grad is not None]

    @torch.no_grad()
    def update(self, factor: float) -> None:
        """Take a step and drop the gradients. A parameter without one stays as it is."""
        for rate in set(self._rates.values()):
            used = {name: p for name, p in self._parameters.items() if self._rates[name] == rate and p.grad is not None}
            means, squares, steps = (
                [self.state[f"{part}/{name}"] for name in used] for part in ("mean", "square", "steps")
            )
            gradients = [p.grad for p in used.values() if p.grad is not None]
            adam(
                list(used.values()), gradients, means, squares, [], steps,
                fused=True, amsgrad=False, maximize=False, beta1=BETAS[0], beta2=BETAS[1], eps=ADAM_EPSILON,
                lr=rate * factor, weight_decay=self._weight_decay,
            )  # fmt: skip
        for parameter in self._parameters.values():
            parameter.grad = None
