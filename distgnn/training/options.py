"""The training options, as dataclasses. conf/config.yaml explains each key."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from distgnn.data import TargetSpec
from distgnn.distributed.embedding import RowOptimizer, TablePlacement
from distgnn.loader.features import Placement, SampleOn
from distgnn.models.inputs import InputOptions
from distgnn.models.network import ModelSpec
from distgnn.sampling.batch import Sampler
from distgnn.system.bounds import Computed, Count, Fraction, Multiple, NonNegative, Positive, Whole
from distgnn.tasks.task import Task


@dataclass(frozen=True, kw_only=True)
class TrainOptions:
    epochs: Computed[Count]
    max_steps: Count | None
    batch_size: Computed[Count]
    lr: Positive
    dense_lr: Positive | None
    encoder_lr: NonNegative | None
    weight_decay: Computed[NonNegative]
    optimizer: str
    optimizer_args: dict[str, Any] | None
    table_optimizer: RowOptimizer
    schedule: Literal["constant", "linear", "cosine"]
    warmup_steps: Whole
    decay_to: Fraction
    clip: Positive | None
    precision: Literal["float32", "bfloat16"]
    transfer: Literal["float32", "bfloat16"]
    parallel: Literal["auto", "examples", "nodes", "columns"]
    monitor: Computed[str]
    patience: Count | None
    checkpoint_every: Count | None
    checkpoint_minutes: Positive | None
    keep_checkpoints: Count
    init_from: Path | None
    refit: bool | Literal["only"]
    profile: bool
    loggers: list[Literal["tensorboard", "mlflow", "wandb"]]


@dataclass(frozen=True, kw_only=True)
class EvalOptions:
    every: Computed[Positive]
    sample: Count
    monitor_sample: Count | None
    test: bool
    memory_gb: Positive


@dataclass(frozen=True, kw_only=True)
class ExportOptions:
    ranks: Literal[1, "all"]


@dataclass(frozen=True, kw_only=True)
class LoaderOptions:
    workers: Computed[Whole]
    prefetch: Multiple
    features: Placement
    graph: SampleOn
    table: TablePlacement


@dataclass(frozen=True, kw_only=True)
class Recipe:
    model: ModelSpec
    inputs: InputOptions
    sampler: Sampler
    task: Task
    train: TrainOptions
    eval: EvalOptions
    export: ExportOptions
    loader: LoaderOptions
    seed: int

    def target_spec(self, **changes: Any) -> TargetSpec:
        """What the graph is prepared for: the task's target, with times if the sampler reads them."""
        temporal, weighted = (getattr(self.sampler, key, False) for key in ("temporal", "weighted"))
        return replace(self.task.target_spec().with_sampler(temporal, weighted is True), **changes)

    @property
    def inductive(self) -> bool:
        return self.task.target_spec().inductive

    def __post_init__(self) -> None:
        self.task.check_sampler(self.sampler)
        object.__setattr__(self, "task", self.task.for_sampler(self.sampler))
