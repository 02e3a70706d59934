"""What a task must provide: its targets, head, loss, metrics and predictions.

A Task holds the options. `Task.bind(graph)` gives an Objective, which training and evaluation call.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np
from torch import Tensor, nn

from distgnn.data import TargetSpec
from distgnn.distributed.world import World
from distgnn.graph.catalog import Catalog
from distgnn.graph.graph import Split, StoredGraph
from distgnn.models.view import View
from distgnn.ops.keyed import key_of, permuted
from distgnn.sampling.batch import Examples, ExampleSource, Sampler
from distgnn.system.errors import UserError

Metrics = dict[str, float]
Penalty = Callable[
    [], Tensor
]  # per entry of examples.nodes, the squared length of its learned input embedding; collective
_HEAD = "head."  # the prefix of the head's tensors in a checkpoint
_CHUNK = 2**22


@dataclass(frozen=True)
class Outputs:
    """A model's embeddings of any nodes, and its head."""

    embed: Callable[..., Tensor]  # takes nodes and, if `sampled`, their times and draws
    world: World
    head: nn.Module = field(default_factory=nn.Identity)
    sampled: bool = False
    # Where `embed` has seen held-out edges: a collective that gives the same from only the edges before a split.
    before: Callable[[Split], Callable[..., Tensor]] | None = None

    def fetch(self, nodes: Tensor, times: Tensor | None = None, draws: Tensor | None = None) -> Tensor:
        """[nodes, width]. Collective: all ranks must call it equally often.

        `times` and `draws` are as in Examples, and matter only if `sampled`. Without times, nodes see all of the data.
        """
        return self.embed(nodes, times, draws) if self.sampled else self.embed(nodes)


@dataclass(frozen=True)
class Step:
    """What a loss can be computed from, for one Examples of a training step. The functions are collective."""

    examples: Examples
    embed: Callable[[View], list[Tensor]]  # per entry of examples.nodes: its embedding, and the view's layers
    nodes: Callable[[], Tensor]  # per entry, its index in the graph
    head: nn.Module
    penalty: Penalty
    world: World  # the ranks that share these examples' batch; a subgraph is one rank's alone


class Export(NamedTuple):
    """What is written of a model."""

    fetch: Callable[[Tensor], Tensor]  # from nodes to their rows, which are as wide as the embeddings
    note: dict[str, Any]  # what queries must know beside those, as JSON


class Objective(ABC):
    """A task bound to one graph. The methods that take Outputs are collective, and are called without gradients."""

    example_source: ExampleSource
    splits: tuple[Split, ...]  # those that a run reports
    metrics: tuple[str, ...]  # the first is the one to monitor unless the user names another
    lower_is_better: tuple[str, ...] = ("loss",)
    world: World  # set before training, for a loss that compares a rank's examples with the other ranks'

    @property
    def computed(self) -> dict[str, Any]:
        """The values that the task's `auto` keys stand for on this graph. They are stored with the run."""
        return {}

    def automatic_batch_size(self, spectral_start: bool) -> int:
        """The value of train.batch_size=auto: a power of two from 256 to 8,192 that gives 32 to 64 steps an epoch."""
        return min(max(1 << (self.example_source.num_examples // 64).bit_length(), 256), 8192)

    def automatic_fanout(self) -> int | None:
        """The value of sampler.fanouts=auto, or None to leave it to the sampler."""
        return None

    def automatic_epochs(self, steps_per_epoch: int) -> int:
        """The value of train.epochs=auto: so many that early stopping ends the run."""
        return 200

    def initialize(self, head: nn.Module) -> None:  # noqa: B027
        """Before training: set what the head takes from the training data, such as the scale of the targets."""

    @abstractmethod
    def loss(self, examples: Examples, embeddings: Tensor, head: nn.Module, penalty: Penalty) -> Tensor:
        """Σ weight · loss. `embeddings` has a row per entry of examples.nodes."""

    def calibrate(self, outputs: Outputs, limit: int) -> None:  # noqa: B027
        """Before each validation: fit the head's buffers, which training ignores, to the validation data."""

    def on_sample(self, limit: int) -> "Objective":
        """For eval.monitor_sample: this objective, with a fixed sample of `limit` as its validation split."""
        return self

    def validation_nodes(self, limit: int) -> np.ndarray | None:
        """The ascending nodes that `calibrate` and `evaluate("val")` may fetch. None stands for all nodes."""
        return None

    @abstractmethod
    def size(self, split: Split) -> int: ...

    @abstractmethod
    def evaluate(self, split: Split, outputs: Outputs, limit: int) -> Metrics:
        """The split's metrics. A task that ranks many candidates measures a fixed sample of at most `limit`."""

    @abstractmethod
    def baseline(self, split: Split, world: World, limit: int) -> tuple[str, Metrics] | None:
        """The name and the metrics of the task's trivial answer, if it has one."""

    @abstractmethod
    def counts(self, split: Split, limit: int) -> dict[str, int]:
        """The sizes that a reader of the split's metrics should know."""

    def is_better(self, metric: str, value: float, other: float) -> bool:
        return value < other if metric in self.lower_is_better else value > other


class Task(ABC):
    """A choice of `task=`, whose constructor takes its keys. Only `bind` and `lengths` need the graph."""

    needs_whole_rows = (
        False  # whether its loss may read or change the layers' outputs, so that columns cannot be divided
    )

    @abstractmethod
    def target_spec(self) -> TargetSpec:
        """What the graph is prepared for."""

    @abstractmethod
    def bind(self, graph: StoredGraph) -> Objective: ...

    def step_loss(self, objective: Objective, step: Step) -> Tensor:
        """Σ weight · loss, as `objective` computes it from the embeddings."""
        return objective.loss(step.examples, step.embed(View())[0], step.head, step.penalty)

    def check_sampler(self, sampler: Sampler) -> None:  # noqa: B027
        """Raise a UserError if the task cannot be learned under this sampler."""

    def for_sampler(self, sampler: Sampler) -> Self:
        """The task with the `auto` keys that the sampler decides."""
        return self

    def hidden_features(self) -> float:
        """The share of node features that training drops under sampler=ego."""
        return 0.0

    def build_head(self, width: int, trained_on: StoredGraph | Catalog) -> nn.Module:
        """The task's own layers, on embeddings of this width. They are trained and stored with the model."""
        return nn.Identity()

    def predictions(self, head: nn.Module, embeddings: Tensor, trained_on: Catalog) -> dict[str, Any]:
        """The columns of `predict` for some nodes: Arrow or NumPy arrays, with a value per node."""
        raise UserError(
            "This run's task predicts nothing about single nodes. For that, train with task=classify or regress."
        )

    def queries(self, sources: Tensor) -> Tensor:
        """For a task on pairs: the vectors whose dot product with a destination's embedding is the pair's score."""
        return sources

    def export(self, graph: StoredGraph, outputs: Outputs) -> Export:
        return Export(outputs.fetch, {})

    def lengths(self, graph: StoredGraph, head: nn.Module | None = None) -> Tensor | None:
        """float32 [N]: the length of each node's embedding, for a loss that trains only its direction."""
        return None


def split_head(state: dict[str, Tensor]) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """Split a network's state dict into the encoder's and the head's. The head's names lose their prefix."""
    head = {name.removeprefix(_HEAD): x for name, x in state.items() if name.startswith(_HEAD)}
    return {name: x for name, x in state.items() if not name.startswith(_HEAD)}, head


def load_head(head: nn.Module, state: dict[str, Tensor]) -> nn.Module:
    """Load the head from the state dict of a whole network, and put it in evaluation mode."""
    try:
        head.load_state_dict(split_head(state)[1])
    except RuntimeError as error:
        raise UserError(f"The task's head is no longer the one that was trained. {error}") from error
    return head.eval()


def distinct(nodes: np.ndarray, num_nodes: int) -> np.ndarray:
    """int32: the same as `np.unique(nodes)`, but using only one byte per node of the graph."""
    found = np.zeros(num_nodes, bool)
    for start in range(0, len(nodes), _CHUNK):
        found[nodes[start : start + _CHUNK]] = True
    return np.flatnonzero(found).astype(np.int32)


def fixed_sample(values: np.ndarray, limit: int) -> np.ndarray:
    """At most `limit` of the values, in their order. The choice is the same in every run."""
    return values if len(values) <= limit else values[fixed_positions(len(values), limit)]


def fixed_positions(count: int, limit: int) -> np.ndarray:
    """The ascending positions that `fixed_sample` picks among `count` values."""
    return np.arange(count) if count <= limit else np.sort(permuted(key_of("sample"), 0, limit, count))
