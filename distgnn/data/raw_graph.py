"""What every source is read into: nodes and edges by index, before they are merged, split and stored."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from distgnn.data.cells import Cells
from distgnn.errors import UserError
from distgnn.graph.schema import MAX_NODES

if TYPE_CHECKING:
    import pyarrow as pa

TRAIN, VAL, TEST, UNUSED = 0, 1, 2, 3
MAX_ROWS = 2**32
MAX_CLASSES = 2**16
CHUNK = 2**18


def chunks(length: int, step: int = CHUNK) -> Iterator[slice]:
    """Slices whose temporaries stay in the processor's cache, and are small beside an array of `length`."""
    return (slice(start, min(start + step, length)) for start in range(0, length, step))


def pack(src: np.ndarray, dst: np.ndarray) -> np.ndarray:
    """A pair as one int64, so that sorting the numbers sorts the pairs."""
    return src.astype(np.int64) << 32 | dst


def ends(pairs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The sources and destinations of packed pairs, as int32 views."""
    halves = pairs.view("<i4")
    return halves[1::2], halves[::2]


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def check_size(nodes: int, rows: int) -> None:
    if nodes > MAX_NODES:
        raise UserError(f"The graph has {nodes:,} nodes; the limit is {MAX_NODES:,}.")
    if rows > MAX_ROWS:
        raise UserError(f"The graph has {rows:,} rows of edges; the limit is {MAX_ROWS:,}.")


@dataclass
class RawNodes:
    """The n nodes of one type.

    ids       strings, or None for "0", "1", …
    hashes    uint64 [n], each a function of the id alone; None with `ids`
    features  float32 [n, F], which are stored as they are; or else
    cells     the columns that an encoder makes features of
    labels    int32 [n], an index into `classes` or -1; or uint8 [n, classes], with `labelled` as bool [n]
    split     int8 [n], where the source has its own
    time      float64 [n], where it is needed; -inf for a node without one
    meaning   what the feature columns stand for, as far as the source says
    """

    name: str
    size: int
    ids: "pa.Array | pa.ChunkedArray | None" = None
    hashes: np.ndarray | None = None
    features: np.ndarray | None = None
    labels: np.ndarray | None = None
    labelled: np.ndarray | None = None
    classes: list[str] = field(default_factory=list)
    split: np.ndarray | None = None
    meaning: list[Any] = field(default_factory=list)
    cells: Cells | None = None
    time: np.ndarray | None = None

    def keep(self, kept: np.ndarray, numbered: bool = True) -> None:
        """With `numbered`, nodes without ids keep their old numbers as ids."""
        import pyarrow as pa

        if self.ids is None and numbered:
            self.ids, self.hashes = pa.array(np.arange(self.size)), np.arange(self.size, dtype=np.uint64)
        self.size, self.ids = int(kept.sum()), None if self.ids is None else self.ids.filter(kept)
        for name in ("hashes", "features", "cells", "labels", "labelled", "split", "time"):
            if getattr(self, name) is not None:
                setattr(self, name, getattr(self, name)[kept])

    def set_labels(self, array: np.ndarray, as_values: bool, place: str) -> None:
        return self.set_values(array) if as_values else self.set_numeric_labels(array, place)

    def set_values(self, values: np.ndarray, names: list[str] | None = None) -> None:
        """Take targets to regress, [n] or [n, targets], with NaN where one is unknown."""
        with np.errstate(over="ignore"):
            rows = values.reshape(self.size, -1).astype(np.float32)
        if np.isinf(rows).any():
            raise UserError(f'A target of the nodes "{self.name}" is infinite, or beyond float32. Mend or rescale it.')
        self.labels, self.labelled = rows[:, 0] if rows.shape[1] == 1 else rows, np.asarray(~np.isnan(rows).all(axis=1))
        self.classes = names or (["y"] if rows.shape[1] == 1 else [f"y{place}" for place in range(rows.shape[1])])

    def set_numeric_labels(self, values: np.ndarray, place: str) -> None:
        """Take class numbers [n], negative or NaN where there is none, or flags [n, classes]."""
        values = values.reshape(self.size, -1)
        known = values.min(axis=1) >= 0
        if values.shape[1] > 1:
            if not np.isin(values[known], (0, 1)).all():
                raise UserError(f"{place} has several labels a node, so each must be 0 or 1. Or set task=regress.")
            self.labels, self.labelled = (values == 1).astype(np.uint8), known
            self.classes = [str(column) for column in range(values.shape[1])]
            return
        names, numbers = np.unique(values[known, 0], return_inverse=True)
        if len(names) > MAX_CLASSES or (names % 1 != 0).any():
            raise UserError(
                f"{place} does not hold classes: those are whole numbers, at most {MAX_CLASSES:,} of them. "
                "To predict numbers, set task=regress."
            )
        self.labels = np.full(self.size, -1, np.int32)
        self.labels[known] = numbers
        self.classes = [str(int(name)) for name in names]


@dataclass
class RawEdges:
    """The m rows of one relation.

    pairs     int64 [m], packed indices within the types `src` and `dst`
    weight    float32 [m]
    features  float32 [m, F]
    cells     the columns that an encoder makes `features` of, before the rows are merged
    time      float64 [m], where the split or the sampler needs it; `dated` if the table has dates, and not numbers
    split     int8 [m], where the source has its own
    reverse   the name of the relation that holds the same edges turned round: its own for an undirected relation
              within one type, and None for a directed one
    loops     loops that stay in the graph, as a directed relation of their own; those among `pairs` are dropped
    examples  where the rows are labelled, their labels, ids and the head's features, as those of m nodes
    row       int64 [m]: each row's place among the examples
    parallel  whether a pair may stand several times when the graph is stored
    """

    name: str
    src: str
    dst: str
    pairs: np.ndarray
    reverse: str | None
    weight: np.ndarray | None = None
    features: np.ndarray | None = None
    time: np.ndarray | None = None
    split: np.ndarray | None = None
    loops: "RawEdges | None" = None
    cells: Cells | None = None
    dated: bool = False
    examples: RawNodes | None = None
    row: np.ndarray | None = None
    parallel: bool = False

    @property
    def symmetric(self) -> bool:
        return self.reverse == self.name

    def arrays(self) -> dict[str, Any]:
        names = ("pairs", "weight", "features", "cells", "time", "split", "row")
        return {name: getattr(self, name) for name in names if getattr(self, name) is not None}

    def copy(self) -> "RawEdges":
        """With arrays of its own, since merging changes them in place."""
        return replace(self, **{name: array.copy() for name, array in self.arrays().items()})

    def keep(self, rows: np.ndarray) -> None:
        """Narrow or reorder the rows, one array at a time, so that only one is ever held twice."""
        for name in list(self.arrays()):
            setattr(self, name, getattr(self, name)[rows])


def reverse_name(name: str, src: str, dst: str, directed: bool, both_ways: bool = False) -> str | None:
    return f"rev_{name}" if both_ways else None if directed else name if src == dst else f"rev_{name}"


@dataclass
class Report:
    """What `prepare` tells the user. `dropped` counts by reason; a note or a warning is a sentence or two."""

    read: list[dict[str, Any]] = field(default_factory=list)
    dropped: dict[str, int] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    graded: list[str] = field(default_factory=list)  # the relations whose weights come from events or age

    def warn(self, message: str) -> None:
        """Say that the data may have been misread, and what to set if it was. Shown whenever the graph is used."""
        if message not in self.warnings:
            self.warnings.append(message)

    def drop(self, reason: str, count: Any) -> None:
        if count:
            self.dropped[reason] = self.dropped.get(reason, 0) + int(count)


@dataclass
class RawGraph:
    """`order` says how pairs are split where the source has no split; `main` is the relation to learn by default."""

    nodes: dict[str, RawNodes]
    edges: dict[str, RawEdges]
    report: Report = field(default_factory=Report)
    order: Literal["random", "last", "time"] = "random"
    main: str | None = None
