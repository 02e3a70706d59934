"""RawGraph: a source's nodes and edges by index, before they are merged, split and stored."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from distgnn.data.cells import Cells
from distgnn.data.out_of_core import chunked
from distgnn.data.out_of_core.sorting import lexsort
from distgnn.graph.given_pairs import GivenPairs
from distgnn.graph.schema import MAX_NODES
from distgnn.system.errors import UserError
from distgnn.system.memory import require_memory

if TYPE_CHECKING:
    import pyarrow as pa

TRAIN, VAL, TEST, UNUSED = 0, 1, 2, 3
MAX_ROWS = 2**32
MAX_CLASSES = 2**16
_NAMED = 30


def pack(src: np.ndarray, dst: np.ndarray) -> np.ndarray:
    """A pair as one int64, so that sorting the numbers sorts the pairs."""
    return src.astype(np.int64) << 32 | dst


def ends(pairs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The sources and destinations of packed pairs, as int32 views."""
    halves = pairs.view("<i4")
    return halves[1::2], halves[::2]


def _taken(values: Cells | np.ndarray, rows: np.ndarray) -> Cells | np.ndarray:
    return values[rows] if isinstance(values, Cells) else chunked.take(values, rows)


def _new(new_of_old: np.ndarray | None, indices: np.ndarray) -> np.ndarray:
    return indices if new_of_old is None else new_of_old.take(indices)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def some_of(names: Sequence[str]) -> str:
    """For a message: the names, or the first of very many."""
    return ", ".join(names[:_NAMED]) + (f" and {len(names) - _NAMED:,} more" if len(names) > _NAMED else "")


def check_size(nodes: int, rows: int) -> None:
    if nodes > MAX_NODES:
        raise UserError(f"The graph has {nodes:,} nodes; the limit is {MAX_NODES:,}.")
    if rows > MAX_ROWS:
        raise UserError(f"The graph has {rows:,} rows of edges; the limit is {MAX_ROWS:,}.")


def check_flags(rows: int, labelled: int, classes: int, advice: str) -> None:
    """Stop if multi-label targets do not fit in memory: a byte per row and class, and training's wider copies."""
    what = f"Training on {classes:,} labels for each of {rows:,} examples"
    require_memory(classes * (rows + 3 * labelled), what, advice)


@dataclass
class RawNodes:
    """The n nodes of one type.

    ids       strings or whole numbers, or None for "0", "1", …
    hashes    uint64 [n], each a function of the id alone; None with `ids`
    features  float32 [n, F], which are stored as they are; or else
    cells     the columns that an encoder makes features of
    labels    int32 [n], an index into `classes` or -1; or uint8 [n, classes], with `labelled` as bool [n]
    split     int8 [n], where the source has its own
    time      float64 [n]; -inf for a node without one. `dated` if these are dates in Unix seconds, not plain numbers
    time_key  the key that names the column of times, for messages
    """

    name: str
    size: int
    ids: "pa.Array | None" = None
    hashes: np.ndarray | None = None
    features: np.ndarray | None = None
    labels: np.ndarray | None = None
    labelled: np.ndarray | None = None
    classes: list[str] = field(default_factory=list)
    split: np.ndarray | None = None
    cells: Cells | None = None
    time: np.ndarray | None = None
    dated: bool = False
    time_key: str | None = None

    def keep(self, kept: np.ndarray, numbered: bool = True) -> None:
        """Keep the nodes of a mask. With `numbered`, nodes without ids get their old indices as ids."""
        import pyarrow as pa

        if self.ids is None and numbered:
            self.ids, self.hashes = pa.array(chunked.arange(self.size)), chunked.arange(self.size, np.uint64)
        self.take(chunked.flatnonzero(kept))

    def take(self, rows: np.ndarray) -> None:
        """Keep the nodes at these indices, in this order."""
        from distgnn.data.out_of_core import strings

        self.size, self.ids = len(rows), None if self.ids is None else strings.take(self.ids, rows)
        for name in ("hashes", "features", "cells", "labels", "labelled", "split", "time"):
            if getattr(self, name) is not None:
                setattr(self, name, _taken(getattr(self, name), rows))

    def has_label(self) -> np.ndarray:
        """bool [n]: `labelled`, or else which nodes have a class."""
        assert self.labels is not None
        return chunked.computed(lambda own: own >= 0, self.labels) if self.labelled is None else self.labelled

    def set_values(self, values: np.ndarray) -> None:
        """Take targets to regress, [n] or [n, targets], with NaN where one is unknown."""
        with np.errstate(over="ignore"):
            rows = chunked.computed(lambda some: some.astype(np.float32), values.reshape(self.size, -1))
        if chunked.count(np.isinf, rows):
            raise UserError(f'A target of the nodes "{self.name}" is infinite, or beyond float32. Mend or rescale it.')
        self.labels = rows[:, 0] if rows.shape[1] == 1 else rows
        self.labelled = chunked.computed(lambda some: ~np.isnan(some).all(axis=1), rows)
        self.classes = ["y"] if rows.shape[1] == 1 else [f"y{place}" for place in range(rows.shape[1])]

    def set_numeric_labels(self, values: np.ndarray, place: str, negative: Sequence[int] = ()) -> None:
        """Take class numbers [n], or flags [n, classes]. NaN is no label, nor is a number below 0 not in `negative`."""
        values = values.reshape(self.size, -1)
        known = chunked.computed(lambda some: (some.min(axis=1) >= 0) | np.isin(some[:, 0], negative), values)
        if values.shape[1] > 1:
            if chunked.count(lambda some, own: ~np.isin(some[own], (0, 1)), values, known):
                raise UserError(f"{place} has several labels per node, so each must be 0 or 1. Or set task=regress.")
            self.labels, self.labelled = chunked.computed(lambda some: (some == 1).astype(np.uint8), values), known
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
    """The m rows of one relation. The arrays are its own: they are sorted and merged in place.

    pairs     int64 [m], packed indices within the types `src` and `dst`
    weight    float32 [m]
    features  float32 [m, F]
    cells     the columns that an encoder makes `features` of, before the rows are merged
    time      float64 [m], with `dated` and `time_key` as for nodes
    split     int8 [m], where the source has its own
    reverse   the name of the relation that holds the same edges reversed: its own for an undirected relation
              within one type, and None for a directed one
    loops     loops that stay in the graph, as a directed relation of their own; those among `pairs` are dropped
    examples  where the rows are labelled, their labels, ids and the head's features, as those of m nodes
    row       int64 [m]: each row's place among the examples
    parallel  whether the stored graph may have several edges for one pair
    given_pairs  for "val" or "test", the positives and negatives to measure on, by indices within the types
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
    time_key: str | None = None
    examples: RawNodes | None = None
    row: np.ndarray | None = None
    parallel: bool = False
    given_pairs: dict[str, GivenPairs] = field(default_factory=dict)

    @classmethod
    def of(cls, name: str, src: str, dst: str, pairs: np.ndarray, directed: bool) -> "RawEdges":
        return cls(name, src, dst, pairs, reverse_name(name, src, dst, directed))

    @property
    def symmetric(self) -> bool:
        return self.reverse == self.name

    @property
    def is_weighted(self) -> bool:
        return self.weight is not None and chunked.count(lambda weight: weight != 1, self.weight) > 0

    def arrays(self) -> dict[str, Any]:
        names = ("pairs", "weight", "features", "cells", "time", "split", "row")
        return {name: getattr(self, name) for name in names if getattr(self, name) is not None}

    def copy(self) -> "RawEdges":
        """A copy with arrays of its own, since merging changes them in place."""
        copies: dict[str, Any] = {name: chunked.copy(array) for name, array in self.arrays().items()}
        return replace(self, **copies)

    def keep(self, rows: np.ndarray) -> None:
        """Keep the rows of a mask, or those at some indices. Only one array at a time is held twice."""
        for name in () if rows.dtype == bool and rows.all() else list(self.arrays()):
            in_place = name == "pairs" and rows.dtype == bool
            setattr(self, name, (chunked.compact if in_place else _taken)(getattr(self, name), rows))

    def by_type(self, types: np.ndarray, names: Sequence[str]) -> list["RawEdges"]:
        """A relation for each name, with the rows whose type is that name's position. They share this one's arrays."""
        self.keep(lexsort([types]))
        bounds, arrays = accumulate(chunked.bincount(types, len(names)).tolist(), initial=0), self.arrays()
        return [
            replace(self, name=name, **{key: array[start:stop] for key, array in arrays.items()})
            for name, (start, stop) in zip(names, pairwise(bounds), strict=True)
        ]

    def drop_loops(self) -> int:
        """Remove the edges from a node to itself, and return their number."""
        rows = len(self.pairs)
        if self.src == self.dst:
            self.keep(chunked.computed(lambda pairs: np.not_equal(*ends(pairs)), self.pairs))
        return rows - len(self.pairs)

    def renumber(self, sources: np.ndarray | None, destinations: np.ndarray | None) -> None:
        """Give the ends new indices. Each argument maps old indices to new ones, or is None to leave them."""
        if sources is not None or destinations is not None:
            chunked.update(lambda pairs: pack(*map(_new, (sources, destinations), ends(pairs))), self.pairs)


def reverse_name(name: str, src: str, dst: str, directed: bool, both_ways: bool = False) -> str | None:
    """A relation's `RawEdges.reverse`. With `both_ways`, the reverse is a relation of its own even within one type."""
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
        """Add a warning, which is shown whenever the graph is used. A result that is probably wrong needs a stop."""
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
    layout: dict[str, Any] = field(default_factory=dict)  # of a database: each table's keys and time, as JSON

    @property
    def starts(self) -> dict[str, int]:
        """The global index of each node type's first node."""
        return dict(zip(self.nodes, accumulate((each.size for each in self.nodes.values()), initial=0), strict=False))
