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
from distgnn.system.bounds import Count, Fraction, Multiple, NonNegative, Positive, Whole
from distgnn.tasks.task import Task


@dataclass(frozen=True, kw_only=True)
class TrainOptions:
    epochs: Count | Literal["auto"]
    max_steps: Count | None
    batch_size: Count | Literal["auto"] | None
    lr: Positive
    dense_lr: Positive | None
    encoder_lr: NonNegative | None
    weight_decay: NonNegative
    optimizer: str
    optimizer_args: dict[str, Any] | None
    table_optimizer: RowOptimizer
    schedule: Literal["constant", "linear", "cosine"]
    warmup_steps: Whole
    decay_to: Fraction
    clip: Positive | None
    precision: Literal["float32", "bfloat16"]
    transfer: Literal["float32", "bfloat16"]
    monitor: str | None
    patience: Count | None
    checkpoint_every: Count | None
    checkpoint_minutes: Positive | None
    keep_checkpoints: Count
    init_from: Path | None
    refit: bool | Literal["only"]
    profile: bool


@dataclass(frozen=True, kw_only=True)
class EvalOptions:
    every: Positive | Literal["auto"] | None
    sample: Count
    monitor_sample: Count | None
    test: bool
    memory_gb: Positive

    def interval(self, steps_per_epoch: int) -> int:
        """Steps between validations. Where an epoch is a step or two, patience would otherwise run out on noise."""
        if self.every == "auto":
            return max(8, -(-steps_per_epoch // 2))
        return max(1, round(min((self.every or -(-8 // steps_per_epoch)) * steps_per_epoch, 2**62)))


@dataclass(frozen=True, kw_only=True)
class ExportOptions:
    ranks: Literal[1, "all"]


@dataclass(frozen=True, kw_only=True)
class LoaderOptions:
    workers: Whole | None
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

    def target_spec(self, **changes: bool) -> TargetSpec:
        """What the graph is prepared for: the task's target, with times if the sampler reads them."""
        changed: dict[str, Any] = {"temporal": getattr(self.sampler, "temporal", False), **changes}
        return replace(self.task.target_spec(), **changed)

    def __post_init__(self) -> None:
        self.task.check_sampler(self.sampler)
