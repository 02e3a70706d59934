"""The optimiser of the dense parameters, and the schedule of all learning rates.

An optimiser's `update(factor)` takes a step at `factor` times the learning rates, and leaves a parameter without a
gradient as it is. Its state is keyed by "<part>/<parameter's name>", so it does not depend on the parameters' order.
"""

import inspect
import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from distgnn.ops.backends.constants import ADAM_EPSILON, BETAS
from distgnn.system.errors import UserError
from distgnn.training.options import TrainOptions


def rate_factor(options: TrainOptions, step: int, horizon: int) -> float:
    """The factor on all learning rates at a step: warm-up, then decay until step `horizon`, then constant."""
    if step < options.warmup_steps:
        return (step + 1) / options.warmup_steps
    done = min((step - options.warmup_steps) / max(horizon - 1 - options.warmup_steps, 1), 1)
    left = {"constant": 1, "linear": 1 - done, "cosine": (1 + math.cos(math.pi * done)) / 2}[options.schedule]
    return options.decay_to + (1 - options.decay_to) * left


class TorchOptimizer:
    """Any optimiser of torch.optim, named by train.optimizer."""

    def __init__(
        self, parameters: Mapping[str, Tensor], rates: dict[str, float], weight_decay: float, options: TrainOptions
    ) -> None:
        unfit = ("Optimizer", "LBFGS", "SparseAdam")  # these need a closure, or sparse gradients
        classes: dict[str, Any] = {
            name.lower(): cls for name, cls in vars(torch.optim).items() if isinstance(cls, type) and name not in unfit
        }
        if (cls := classes.get(options.optimizer.lower())) is None:
            raise UserError(f"train.optimizer is {options.optimizer}. Use one of {', '.join(sorted(classes))}.")
        arguments = dict(options.optimizer_args or {})
        if own := [name for name in ("lr", "weight_decay") if name in arguments]:
            raise UserError(f"train.optimizer_args has {own[0]}. Set train.{own[0]} instead.")
        if weight_decay or "weight_decay" in inspect.signature(cls).parameters:
            arguments["weight_decay"] = weight_decay
        self._names, self._rates = list(parameters), [rates[name] for name in parameters]
        groups = [{"params": [p], "lr": rate} for p, rate in zip(parameters.values(), self._rates, strict=True)]
        try:
            self._optimizer = cls(groups or [{"params": []}], **arguments)
        except (TypeError, ValueError) as error:
            raise UserError(
                f"torch.optim.{cls.__name__} refuses this model or train.optimizer_args: {error}."
            ) from None

    def update(self, factor: float) -> None:
        for group, rate in zip(self._optimizer.param_groups, self._rates, strict=False):
            group["lr"] = rate * factor
        self._optimizer.step()

    def state_dict(self) -> dict[str, Tensor]:
        state = self._optimizer.state_dict()["state"]
        return {
            f"{part}/{self._names[i]}": x for i, parts in state.items() for part, x in parts.items() if x is not None
        }

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        by_index: dict[int, dict[str, Tensor]] = {}
        for key, x in state.items():
            part, _, name = key.partition("/")
            by_index.setdefault(self._names.index(name), {})[part] = x.clone()
        self._optimizer.load_state_dict(self._optimizer.state_dict() | {"state": by_index})


class DenseAdam:
    """The default. It calls torch's fused Adam directly, since torch.optim's classes load the compiler, slowly."""

    def __init__(self, parameters: Mapping[str, Tensor], rates: dict[str, float], weight_decay: float) -> None:
        self._weight_decay = weight_decay
        self.state = {
            f"{part}/{name}": torch.zeros_like(p) for name, p in parameters.items() for part in ("mean", "square")
        }
        self.state |= {f"steps/{name}": torch.zeros((), device=p.device) for name, p in parameters.items()}
        self._groups: dict[tuple[float, torch.dtype], list[tuple[Tensor, ...]]] = {}  # each parameter with its state
        for name, p in parameters.items():
            state = (self.state[f"{part}/{name}"] for part in ("mean", "square", "steps"))
            self._groups.setdefault((rates[name], p.dtype), []).append((p, *state))

    def state_dict(self) -> dict[str, Tensor]:
        return self.state

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        for name, value in state.items():
            self.state[name].copy_(value)

    @torch.no_grad()
    def update(self, factor: float) -> None:
        for (rate, _), group in self._groups.items():
            if not (used := [(p, p.grad, *state) for p, *state in group if p.grad is not None]):
                continue
            parameters, gradients, means, squares, steps = map(list, zip(*used, strict=True))
            torch._foreach_add_(steps, 1)
            torch._fused_adam_(
                parameters, gradients, means, squares, [], steps, lr=rate * factor, beta1=BETAS[0], beta2=BETAS[1],
                weight_decay=self._weight_decay, eps=ADAM_EPSILON, amsgrad=False, maximize=False,
            )  # fmt: skip
