"""The contract between a task and the training loop."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

import numpy as np
from torch import Tensor

from distgnn.data import TargetSpec
from distgnn.distributed.world import World
from distgnn.graph.graph import Graph, Split
from distgnn.ops.keyed import key_of, permuted
from distgnn.sampling.batch import Examples, ExampleSampler

Metrics = dict[str, float]


@dataclass(frozen=True)
class Outputs:
    """The network's exact outputs for any nodes. `fetch` is collective, so all ranks call it equally often."""

    fetch: Callable[[Tensor], Tensor]
    world: World


class Objective(ExampleSampler, Protocol):
    """A task on one graph."""

    num_outputs: int | None  # of a linear head on the embeddings, if the task needs one
    splits: tuple[Split, ...]  # those that a run reports
    metrics: tuple[str, ...]  # the first is the one to monitor unless the user names another

    def loss(self, examples: Examples, outputs: Tensor, penalty: Callable[[], Tensor]) -> Tensor:
        """Σ weight · loss. `outputs` has a row per entry of examples.nodes, and `penalty()` its embedding's ‖·‖²."""

    def size(self, split: Split) -> int: ...

    def evaluate(self, split: Split, outputs: Outputs, limit: int) -> Metrics:
        """Collective. Where ranking is needed, it is done for a fixed sample of at most `limit` users or edges."""

    def baseline(self, split: Split, world: World, limit: int) -> tuple[str, Metrics]:
        """The name and the metrics of the task's trivial answer."""

    def notes(self, split: Split, limit: int) -> dict[str, int]:
        """Counts that a reader of the split's metrics should know."""


@runtime_checkable
class Task(Protocol):
    def target_spec(self) -> TargetSpec: ...

    def bind(self, graph: Graph) -> Objective: ...

    def lengths(self, graph: Graph) -> Tensor | None:
        """float32 [N]: the length of each node's embedding, where the loss has settled only its direction."""


def fixed_sample(values: np.ndarray, limit: int) -> np.ndarray:
    """At most `limit` of the values, in their order. The choice is the same in every run."""
    return values if len(values) <= limit else values[np.sort(permuted(key_of("sample"), 0, limit, len(values)))]
