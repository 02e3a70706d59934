"""The names of a graph's arrays, which are PyG's, and which node type or relation each array belongs to.

An untyped graph has `edge_index`, `x`, `y` and so on. A typed one has `paper/x` and `author/writes/paper/edge_index`.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from distgnn.data.raw_graph import TEST, TRAIN, UNUSED, VAL, Report, check_size, counted
from distgnn.data.source import require
from distgnn.system.memory import require_memory

Fields = Mapping[str, np.ndarray]
Triple = tuple[str, str, str]

# Each field, with the other names that it may have.
_SPLIT_FIELDS = {
    "train_mask": (),
    "val_mask": ("valid_mask",),
    "test_mask": (),
    "train_idx": (),
    "val_idx": ("valid_idx",),
    "test_idx": (),
}
EDGE_LABEL_FIELDS = (
    "edge_label", "edge_label_index", "edge_label_time",
    "pos_edge_label", "pos_edge_label_index", "neg_edge_label", "neg_edge_label_index",
)  # fmt: skip
NODE_FIELDS = {"num_nodes": (), "x": (), "y": (), **_SPLIT_FIELDS, "time": ("node_time",)}
EDGE_FIELDS = {
    "edge_index": (),
    "edge_weight": ("weight",),
    "edge_attr": (),
    **{f"edge_{name}": (name, *others) for name, others in _SPLIT_FIELDS.items()},
    "edge_time": ("time",),
    "edge_type": (),
    **dict.fromkeys(EDGE_LABEL_FIELDS, ()),
}
KNOWN_NAMES = dict.fromkeys(
    name for table in (NODE_FIELDS, EDGE_FIELDS) for own, others in table.items() for name in (own, *others)
)
_TELLING_WORDS = re.compile(
    r"x|y|w|t|ts|(label|target|class|rating|weight|time|timestamp|date|year|mask|split|e?type|reltype|attr|feat|feature"
    r"|idx|index|indice|train|val|valid|test)s?"
)


def looks_like_a_field(name: str) -> bool:
    """Whether a name suggests features, labels, weights, times, types or a split."""
    return any(_TELLING_WORDS.fullmatch(word) for word in re.split(r"[\W_]+", name.casefold()))


@dataclass
class Store:
    """The arrays of one node type or relation. `size` counts its nodes or edges.

    `names` has the name of each field among `arrays`. `left` is shared by all stores of a graph: it has the names that
    nothing has read yet, each with the reason if one is known.
    """

    arrays: Fields
    names: dict[str, str]
    left: dict[str, str]
    noun: str
    size: int = 0

    def get(self, name: str, rows: int | None = None) -> np.ndarray | None:
        """A field with a row for each node or edge, or with that many `rows`."""
        array, rows = self._numbers(name), self.size if rows is None else rows
        if array is not None:
            require(
                array.shape[:1] == (rows,),
                f"{self.names[name]} has the shape {list(array.shape)}. It needs a row for each of the "
                f"{counted(rows, self.noun)}.",
            )
        return array

    def _numbers(self, name: str) -> np.ndarray | None:
        if name not in self.names:
            return None
        array = self.arrays[name := self.names[name]]
        self.left.pop(name, None)
        require(array.dtype.kind in "biuf", f"{name} holds {array.dtype.name}, where numbers are needed.")
        return array

    def column(self, name: str, kinds: str, size: int | None = None) -> np.ndarray | None:
        """For a field whose name people also use for other things: None unless it has one value of `kinds` per row."""
        if name not in self.names:
            return None
        array, size = self.arrays[self.names[name]], self.size if size is None else size
        if array.dtype.kind not in kinds or array.shape not in ((size,), (size, 1)):
            self.skip(name, f"it is not one {'number' if 'f' in kinds else 'integer'} per {self.noun}")
            return None
        self.left.pop(self.names[name], None)
        return array.reshape(size)

    def pass_over(self, *endings: str) -> None:
        """Leave the fields with these endings unread without a word, since the task plainly has no use for them."""
        for own, name in self.names.items():
            if own.endswith(endings):
                self.left.pop(name, None)

    def skip(self, name: str, reason: str) -> None:
        """Note why a field is not used, for a warning."""
        if name in self.names:
            self.left[self.names[name]] = reason

    def times(self, name: str, size: int | None = None) -> tuple[np.ndarray | None, bool]:
        """float64, with NaN for none; and whether they were dates, which become Unix seconds."""
        values = self.column(name, "iufM", size)
        if values is None or values.dtype.kind != "M":
            return None if values is None else values.astype(np.float64), False
        return (values - np.datetime64(0, "s")) / np.timedelta64(1, "s"), True

    def split(self, report: Report) -> np.ndarray | None:
        """int8 [size], from masks or indices. Where those overlap, the earlier split wins."""
        prefix = "edge_" if self.noun == "edge" else ""
        parts = {TRAIN: "train", VAL: "val", TEST: "test"}
        masks = {code: self._members(prefix + name, report) for code, name in parts.items()}
        if all(mask is None for mask in masks.values()):
            return None
        split = np.full(self.size, TRAIN if masks[TRAIN] is None else UNUSED, np.int8)
        taken = np.zeros(self.size, bool)
        for code, mask in masks.items():
            if mask is not None:
                reason = f"{parts[code]} {self.noun}s that are in an earlier split too, and count only there"
                report.drop(reason, np.count_nonzero(mask & taken))
                split[mask & ~taken] = code
                taken |= mask
        return split

    def _members(self, part: str, report: Report) -> np.ndarray | None:
        """bool [size]: the mask of one split."""
        if (mask := self.get(f"{part}_mask")) is not None:
            name = self.names[f"{part}_mask"]
            require(np.isin(mask, (0, 1)).all(), f"{name} must hold true and false only.")
            if (count := mask[:1].size) > 1:
                report.warn(f"The masks hold {count} splits side by side. The first is used; for another, give [:, k].")
            return (mask if mask.ndim == 1 else mask[:, 0]) != 0
        if (indices := self._numbers(f"{part}_idx")) is None:
            return None
        is_mask = indices.dtype.kind == "b" and indices.shape == (self.size,)
        is_list = indices.dtype.kind in "iu" and indices.squeeze().ndim <= 1
        require(
            is_mask or not indices.size or (is_list and indices.min() >= 0 and indices.max() < self.size),
            f"{self.names[f'{part}_idx']} must be one list of {self.noun} indices, from 0 to {self.size - 1:,}.",
        )
        return indices if is_mask else np.isin(np.arange(self.size), indices)

    def index(self, name: str) -> np.ndarray | None:
        """int64 [2, columns]: a field with the form of `edge_index`."""
        if (columns := self._numbers(name)) is None:
            return None
        name, shape = self.names[name], list(columns.shape)
        advice = " Transpose it." if shape[1:] == [2] else ""
        require(columns.ndim == 2 == len(columns), f"{name} has the shape {shape}, not [2, edges].{advice}")
        require(columns.dtype.kind in "iu", f"{name} holds {columns.dtype.name}. Node indices are integers.")
        require(columns.min(initial=0) >= 0, f"{name} holds {columns.min(initial=0)}. Node indices count from 0.")
        check_size(int(columns.max(initial=0)) + 1, columns.shape[1])
        return columns.astype(np.int64, copy=False)


@dataclass
class Stores:
    """A graph's arrays, by node type and by relation."""

    arrays: Fields
    nodes: dict[str, Store] = field(init=False)
    relations: dict[Triple, Store] = field(init=False)

    def __post_init__(self) -> None:
        self._left, self.relations = dict.fromkeys(self.arrays, ""), {}
        for name in self.arrays:
            *types, last = name.split("/")
            if last == "edge_index":
                form = f"<source type>/<relation>/<destination type>/{last}"
                require(len(types) in (0, 3), f"{name} must be called {form}.")
                src, relation, dst = types or ("node", "edge", "node")
                self.relations[src, relation, dst] = self._store(name.removesuffix(last), EDGE_FIELDS, "edge")
        if untyped := "edge_index" in self.arrays:
            require(len(self.relations) == 1, "The arrays have an edge_index both with types and without.")
        types = [name.partition("/")[0] for name in self.arrays if name.count("/") == 1 and not untyped]
        types += [name for src, _, dst in self.relations for name in (src, dst)]
        self.nodes = {name: self._store("" if untyped else f"{name}/", NODE_FIELDS, "node") for name in types}
        needed = self._count_edges()
        if untyped:
            self._share_out(self.nodes["node"], self.relations["node", "edge", "node"], needed["node"])
        for name, store in self.nodes.items():
            store.size = _node_count(name, store, needed[name])

    def _store(self, prefix: str, table: Mapping[str, tuple[str, ...]], noun: str) -> Store:
        found = {own: [prefix + name for name in (own, *others)] for own, others in table.items()}
        names = {own: name for own, names in found.items() for name in reversed(names) if name in self.arrays}
        return Store(self.arrays, names, self._left, noun)

    def _count_edges(self) -> dict[str, int]:
        """Set the size of each relation. Returns how many nodes of each type the edges need."""
        needed = dict.fromkeys(self.nodes, 0)
        for (src, _, dst), store in self.relations.items():
            columns = store.index("edge_index")
            assert columns is not None
            store.size = columns.shape[1]
            for name, row in zip((src, dst), columns, strict=True):
                needed[name] = max(needed[name], int(row.max(initial=-1)) + 1)
        return needed

    def _share_out(self, nodes: Store, edges: Store, needed: int) -> None:
        """Without types, `time` or a mask is the edges' only if its length is theirs and not the nodes', as in PyG."""
        shared = set(nodes.names.values()) & set(edges.names.values())
        certain = {own: name for own, name in nodes.names.items() if name not in shared}
        count = _node_count("node", Store(self.arrays, certain, {}, "node"), needed)
        for name in shared:
            on_edges = not name.endswith("_idx") and self.arrays[name].shape[:1] == (edges.size,) != (count,)
            other = nodes if on_edges else edges
            other.names = {own: each for own, each in other.names.items() if each != name}

    @property
    def main(self) -> Triple | None:
        """The relation to learn by default: the only one, or the only one with labels.

        The reverses that PyG's ToUndirected adds do not count.
        """
        own = [triple for triple in self.relations if not triple[1].startswith("rev_")]
        labelled = [triple for triple in own if any("edge_label" in name for name in self.relations[triple].names)]
        return next((found[0] for found in (own, labelled) if len(found) == 1), None)

    def skip_times(self, reason: str) -> None:
        for stores, name in ((self.nodes.values(), "time"), (self.relations.values(), "edge_time")):
            for store in stores:
                store.skip(name, reason)
                store.names.pop(name, None)

    def name_unused(self, report: Report) -> None:
        """Warn of each array that was not read, if it looks meant to be."""
        for name, reason in self._left.items():
            if reason or looks_like_a_field(name.rpartition("/")[2]):
                report.warn(f"{name} is not used: {reason or _NOT_KNOWN}.")


_NOT_KNOWN = (
    "distgnn reads x, y, time, train_mask or train_idx and the like for val and test, edge_weight, edge_attr, "
    "edge_time, edge_type, edge_label and edge_label_index, each under one name. Rename it if it is one of those"
)


def _node_count(name: str, store: Store, needed: int) -> int:
    """`num_nodes`, else the rows of the nodes' first array, else as many as the edges need."""
    size = needed
    if own := next((own for own in store.names if not own.endswith(("_idx", "time"))), None):
        array, place = store.arrays[store.names[own]], store.names[own]
        if own == "num_nodes":
            require(array.size == 1 and array.dtype.kind in "iu", f"{place} must be one whole number.")
            store.left.pop(place, None)
        size = int(array.item()) if own == "num_nodes" else len(np.atleast_1d(array))
        require(
            size >= needed,
            f"edge_index names the {name} {needed - 1:,}, and {place} is for {counted(size, 'node')}. "
            "Node indices count from 0.",
        )
    check_size(size, 0)
    advice = "Number the nodes from 0 without gaps, or read their ids with data=tables."
    require_memory(24 * size, f"A graph of {size:,} nodes", advice)
    return size
