"""Source, the base class of the `data=` options, and TargetSpec, which says what a graph is prepared for."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, Literal, Self

from distgnn.data.out_of_core.spill import DEFAULT_GB
from distgnn.data.raw_graph import RawGraph
from distgnn.system.errors import UserError

TaskName = Literal["recommend", "classify", "regress", "link"]
MAX_STRUCTURAL_WIDTH = 256


@dataclass(frozen=True)
class TargetSpec:
    """What is learned on a graph: the labels of the node type `target`, or the pairs of the relation `target`.

    The kind "values" is "nodes" with numbers to predict: float32 labels, whose names stand in place of classes.
    The kind "given" is "nodes" for a user's own loop: the labels stay as the source has them, and it may have none.
    The kind "unlabelled" drops any labels and their split, and splits all nodes of the largest type at random.

    `inductive` leaves out every edge at a node of the target type that does not train. `refit` moves the validation
    examples into training. Neither changes the numbering of the nodes or the test examples. `everything` is for
    serving newer data: no edge is held out, and labels may be absent. `temporal` adds the History that temporal
    sampling reads. Where the source labels a relation's rows, those stand in for the nodes of "nodes" and "values".
    """

    kind: Literal["nodes", "values", "pairs", "given", "unlabelled"]
    target: str | None = None
    inductive: bool = False
    refit: bool = False
    everything: bool = False
    temporal: bool = field(default=False, metadata={"released": False})


def require(condition: object, message: str) -> None:
    if not condition:
        raise UserError(message)


def added_key(default: object, *, released: object) -> Any:
    """A field that the first release lacked. `released` is the value with which it behaves as that release did."""
    return field(default=default, metadata={"released": released})


def identifying_keys(keys: Any) -> dict[str, Any]:
    """The fields of a dataclass that a graph depends on.

    An `added_key` at its released value is left out, so that older graphs keep their cache keys.
    """
    return {
        each.name: getattr(keys, each.name)
        for each in fields(keys)
        if each.metadata.get("shapes_graph", True)
        and ("released" not in each.metadata or getattr(keys, each.name) != each.metadata["released"])
    }


@dataclass(frozen=True, kw_only=True)
class Source(ABC):
    """A data group of the configuration. Its fields are the keys, which conf/data explains."""

    seed: int = 0
    val_fraction: float = 0.1
    test_fraction: float = 0.1
    directed: bool = False
    self_loops: bool = False
    normalize_features: bool = False
    labels_per_class: int | None = None
    degree_encoding: int = 0
    laplacian_positions: int = 0
    feature_dtype: Literal["float32", "float16"] = added_key("float32", released="float32")
    memory_gb: float = field(default=DEFAULT_GB, metadata={"shapes_graph": False})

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
    def default_task(self) -> TaskName: ...

    @abstractmethod
    def read(self, target_spec: TargetSpec) -> RawGraph:
        """The nodes and edges as the source lists them. Heavy libraries are imported here, not before."""

    def identity(self) -> dict[str, object]:
        """All that the graph depends on, as JSON. A source that reads files gives their content for their paths."""
        return {"source": type(self).__name__} | identifying_keys(self)

    def inheriting(self, encoders: dict[str, Any] | None) -> Self:
        """The source with the fitted feature encoders of an earlier run. Only tables have any use for them."""
        return self

    @property
    def inherited(self) -> dict[str, Any] | None:
        return None

    @property
    def keeps_repeats(self) -> bool:
        """Whether the rows of a pair stay apart, as parallel edges."""
        return False

    def split_starts(self) -> tuple[float | None, float | None]:
        """The times at which validation and test begin, where the user has given them."""
        return None, None

    def files(self) -> list[Path]:
        """The user's files that `read` opens."""
        return []
