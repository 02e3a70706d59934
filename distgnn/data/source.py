"""Source, the base class of the `data=` options, and TargetSpec, which says what a graph is prepared for."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, Literal, Self

from distgnn.data.out_of_core.spill import DEFAULT_GB
from distgnn.data.raw_graph import RawEdges, RawGraph, RawNodes
from distgnn.system.errors import UserError

Learnable = Literal["classes", "numbers", "pairs between types", "pairs within a type"]
Order = Literal["auto", "random", "last", "time"]
MAX_STRUCTURAL_WIDTH = 256
COLUMN_OR_RANDOM = "column or random"  # a value of `data.split` in migrated runs: `auto` that ignores all times


@dataclass(frozen=True)
class TargetSpec:
    """What a graph is prepared for: the labels of the node type `target`, or the pairs of the relation `target`.

    kind        nodes: classes, of nodes or of a relation's labelled rows. values: numbers in place of classes.
                pairs: the relation's edges. unlabelled: all nodes of the largest type, split at random.
                given: nodes for a user's own loop, with the labels that the source has, if any.
                context: no target, and all times; it is what the graphs of all tables of examples share
    inductive   leave out every edge at a node of the target type that is not in the training split
    refit       move the validation examples into training
    everything  for serving newer data: hold out no edge, and allow labels to be absent
    until       with `everything`: edges later than this pass no messages. None reads no times, unless `temporal`
    temporal    add the History that temporal sampling reads. auto: if the examples have times
    by_time     if the examples have times, split them by time and hide later edges, unless `data.split` says otherwise
    events      for a recommender: add the pairs' `Events` and, if they have times, the graph at each later split
    triples     for pairs: those of all relations, each with its relation

    `inductive` and `refit` change neither the numbering of the nodes nor the test examples.
    """

    kind: Literal["nodes", "values", "pairs", "given", "unlabelled", "context"]
    target: str | None = None
    inductive: bool = False
    refit: bool = False
    everything: bool = False
    temporal: bool | Literal["auto"] = False
    by_time: bool = True
    until: float | None = None
    events: bool = False
    triples: bool = False

    def with_sampler(self, temporal: bool | Literal["auto"], weighted: bool) -> Self:
        """Add the sampler's keys of these names. `auto` becomes false if the task or the sampler rules it out."""
        if temporal == "auto" and (weighted or self.inductive or self.events or self.triples or not self.by_time):
            temporal = False
        return replace(self, temporal=temporal)


def require(condition: object, message: str) -> None:
    if not condition:
        raise UserError(message)


def identifying_keys(keys: Any) -> dict[str, Any]:
    """The fields of a dataclass that a graph depends on, with their values."""
    return {each.name: getattr(keys, each.name) for each in fields(keys) if each.metadata.get("shapes_graph", True)}


@dataclass(frozen=True, kw_only=True)
class Source(ABC):
    """A choice of `data=`. Its fields are its keys, which its file in conf/data explains."""

    seed: int = 0
    split: str = "auto"
    val_fraction: float = 0.1
    test_fraction: float = 0.1
    directed: bool = False
    self_loops: bool = False
    normalize_features: bool = False
    labels_per_class: int | None = None
    degree_encoding: int = 0
    laplacian_positions: int = 0
    feature_dtype: Literal["float32", "float16"] = "float32"
    memory_gb: float = field(default=DEFAULT_GB, metadata={"shapes_graph": False})
    inherited: dict[str, Any] | None = field(default=None, init=False, compare=False, metadata={"shapes_graph": False})
    multigraph = False  # whether the rows of a pair stay apart, as parallel edges; a key of tables only
    skip_bad_rows = False  # a key of files only
    is_live = False  # whether it is a server, whose rows may change while its keys and files do not
    allows_deciding_columns = False  # whether only a plain copy of the label stops; migrated runs on tables set it

    def __post_init__(self) -> None:
        require(0 < self.memory_gb < 2**20, f"data.memory_gb is {self.memory_gb}. Give a positive number of gigabytes.")
        require(self.seed >= 0, f"data.seed is {self.seed}. It must be 0 or more.")
        require(
            self.val_fraction >= 0 and self.test_fraction >= 0 and self.val_fraction + self.test_fraction < 1,
            f"data.val_fraction is {self.val_fraction} and data.test_fraction is {self.test_fraction}. "
            "Each must be 0 or more, and their sum less than 1.",
        )
        require(
            self.labels_per_class is None or self.labels_per_class >= 1,
            f"data.labels_per_class is {self.labels_per_class}. It must be 1 or more, or null for all labels.",
        )
        for key in ("degree_encoding", "laplacian_positions"):
            width = getattr(self, key)
            require(
                0 <= width <= MAX_STRUCTURAL_WIDTH, f"data.{key} is {width}. It must be 0 to {MAX_STRUCTURAL_WIDTH}."
            )

    @abstractmethod
    def learnable(self) -> Learnable:
        """What the data offers to learn, from which the default task follows: its labels, or else its pairs."""

    @abstractmethod
    def read(self, target_spec: TargetSpec) -> RawGraph:
        """The nodes and edges as the source lists them. Import slow libraries here: a cached graph needs none."""

    def identity(self) -> dict[str, object]:
        """Everything that the graph depends on, as JSON. Files are represented by a hash of their content."""
        return {"source": type(self).__name__} | identifying_keys(self)

    def inheriting(self, encoders: dict[str, Any] | None) -> Self:
        """This source, with an earlier run's feature encoders as `inherited`. Only tables have any."""
        return self

    @property
    def order(self) -> Order:
        """How `data.split` asks for the examples to be split, where the data has no split of its own."""
        orders: dict[str, Order] = {"random": "random", COLUMN_OR_RANDOM: "random", "last": "last", "time": "time"}
        return orders.get(self.split, "auto")

    def wants_times(self, target_spec: TargetSpec) -> Literal["yes", "if present", "no"]:
        """Whether the examples' times are used: because a key asks for that, by default, or not at all."""
        asked = self.order in ("time", "last") or self.split_starts() != (None, None)
        if target_spec.temporal is True or (asked and not target_spec.everything):
            return "yes"
        orders = ("auto", "time", "last") if target_spec.events else ("auto", "time")
        by_default = target_spec.by_time and target_spec.kind != "unlabelled" and self.order in orders
        has_a_use = target_spec.temporal or target_spec.events or target_spec.until is not None
        has_a_use = has_a_use or not target_spec.everything
        return "if present" if by_default and has_a_use else "no"

    def ignoring_times(self, table: RawNodes | RawEdges | None, target_spec: TargetSpec) -> str:
        """For advice: the keys that make the graph ignore the times of a table or, with None, all times."""
        if table is not None and table.time_key:
            return f"{table.time_key}=none"
        return "data.split=random" + " and sampler.temporal=false" * (target_spec.temporal is True)

    @property
    def whole_graph_key(self) -> str | None:
        """A key that is set and computes something from all edges at once, which rules out temporal sampling."""
        return next((f"data.{key}" for key in ("degree_encoding", "laplacian_positions") if getattr(self, key)), None)

    def split_starts(self) -> tuple[float | None, float | None]:
        """The times at which validation and test begin, where the user has given them."""
        return None, None

    def files(self) -> list[Path]:
        """The user's files that `read` opens."""
        return []
