"""`data=arrays`: a graph as an .npz file of arrays under PyG's names, which is how a graph in memory is staged.

An untyped graph has `edge_index`, `x`, `y` and so on. A typed one has `paper/x` and `author/writes/paper/edge_index`.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from distgnn.data.io.paths import content, expand
from distgnn.data.out_of_core import chunked
from distgnn.data.raw_graph import (
    MAX_CLASSES,
    TEST,
    TRAIN,
    UNUSED,
    VAL,
    RawEdges,
    RawGraph,
    RawNodes,
    check_size,
    counted,
    ends,
    pack,
    reverse_name,
)
from distgnn.data.source import Source, TargetSpec, TaskName, require
from distgnn.data.sources.tables import check_names
from distgnn.system.errors import UserError
from distgnn.system.memory import require_memory

MASKS = {TRAIN: "train_mask", VAL: "val_mask", TEST: "test_mask"}
NODE_FIELDS = ("num_nodes", "x", "y", *MASKS.values())
EDGE_FIELDS = ("edge_index", "edge_weight", "edge_attr", *(f"edge_{mask}" for mask in MASKS.values()))
Fields = Mapping[str, np.ndarray]
Triple = tuple[str, str, str]


def as_matrix(values: np.ndarray | None) -> np.ndarray | None:
    """float32 [rows, all else]."""
    if values is None:
        return None
    with np.errstate(over="ignore"):  # what overflows is refused as not finite
        return values.reshape(len(values), int(np.prod(values.shape[1:]))).astype(np.float32, copy=False)


def split_by_masks(masks: Mapping[int, np.ndarray | None], size: int) -> np.ndarray | None:
    """int8 [size]. Of several splits side by side, the first. Where masks overlap, the earlier split wins."""
    if all(mask is None for mask in masks.values()):
        return None
    split = np.full(size, TRAIN if masks[TRAIN] is None else UNUSED, np.int8)
    for code in (TEST, VAL, TRAIN):
        if (mask := masks[code]) is not None:
            split[(mask if mask.ndim == 1 else mask[:, 0]) != 0] = code
    return split


@dataclass(frozen=True)
class _Store:
    """The arrays of one node type or relation."""

    fields: Fields
    prefix: str

    def get(self, name: str, rows: int | None = None, noun: str = "node") -> np.ndarray | None:
        name = self.prefix + name
        if name not in self.fields:
            return None
        array = self.fields[name]
        require(array.dtype.kind in "biuf", f"{name} holds {array.dtype.name}, where numbers are needed.")
        require(
            rows is None or array.shape[:1] == (rows,),
            f"{name} has the shape {list(array.shape)}. It needs a row for each of the {counted(rows or 0, noun)}.",
        )
        return array

    def split(self, size: int, of_edges: bool = False) -> np.ndarray | None:
        masks = {}
        for code, name in MASKS.items():
            name = f"edge_{name}" if of_edges else name
            masks[code] = mask = self.get(name, size, "edge" if of_edges else "node")
            require(mask is None or np.isin(mask, (0, 1)).all(), f"{self.prefix}{name} must hold true and false only.")
        return split_by_masks(masks, size)


@dataclass(frozen=True, kw_only=True)
class Arrays(Source):
    """Node i of a type has the id "i" and the type's i-th index. Each column of `edge_index` is a message edge."""

    path: str | None = None
    directed: bool | None = None  # type: ignore[assignment]

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.path is not None, "data=arrays needs an .npz file with an edge_index. Set data.path.")

    def identity(self) -> dict[str, object]:
        return super().identity() | {"path": content(self.path, "data.path")}

    def files(self) -> list[Path]:
        return list(expand(str(self.path), "data.path"))

    @contextmanager
    def _open(self) -> Iterator[Fields]:
        files = self.files()
        require(len(files) == 1, f"data.path names {len(files)} files. data=arrays reads one.")
        try:
            with files[0].open("rb") as file, np.lib.npyio.NpzFile(file) as fields:
                require(_relations(fields), f"{self.path} has no edge_index. It has {', '.join(fields)}.")
                yield fields
        except (BadZipFile, ValueError) as error:
            raise UserError(f"{self.path} is not an .npz file of numbers, as numpy.savez writes: {error}.") from error

    def field_names(self) -> set[str]:
        """Those that any node type or relation has, such as "y"."""
        with self._open() as fields:
            return {name.rpartition("/")[2] for name in fields}

    def default_task(self) -> TaskName:
        with self._open() as fields:
            main = _main(_relations(fields))
            labels = [fields[name] for name in fields if name.rpartition("/")[2] == "y"]
        if labels:
            return "regress" if any(each.dtype.kind == "f" and (each % 1 > 0).any() for each in labels) else "classify"
        return "recommend" if main and main[0] != main[2] else "link"

    def read(self, target_spec: TargetSpec) -> RawGraph:
        raw = RawGraph({}, {})
        with self._open() as fields:
            relations = _relations(fields)
            columns = {triple: _edge_index(store) for triple, store in relations.items()}
            for name, store in _node_types(fields, relations).items():
                nodes = raw.nodes[name] = RawNodes(name, _size(name, store, columns))
                nodes.features = as_matrix(store.get("x", nodes.size))
                if target_spec.kind != "pairs":
                    _take_labels(nodes, store, target_spec.kind)
                    nodes.split = store.split(nodes.size)
            for triple, store in relations.items():
                edges = self._edges(triple, relations, pack(*columns.pop(triple)), target_spec.kind == "pairs")
                raw.edges[edges.name] = edges
                raw.main = edges.name if triple == _main(relations) else raw.main
                _warn_of_repeats(edges, store, raw)
        check_names(list(raw.nodes), "node type")
        check_names(list(raw.edges), "relation")
        return raw

    def _edges(self, triple: Triple, relations: dict[Triple, _Store], pairs: np.ndarray, masked: bool) -> RawEdges:
        (src, name, dst), store = triple, relations[triple]
        if sum(other[1] == name for other in relations) > 1:
            name = "_".join(triple)
        edges = RawEdges(name, src, dst, pairs, reverse_name(name, src, dst, self.directed is not False))
        if (features := as_matrix(store.get("edge_attr", len(pairs), "edge"))) is not None:
            edges.features = chunked.copy(features)
        require(
            edges.features is None or np.isfinite(edges.features).all(),
            f"{store.prefix}edge_attr holds a value that is no finite number. Fill it in.",
        )
        if (weight := as_matrix(store.get("edge_weight", len(pairs), "edge"))) is not None:
            require(
                weight.shape[1] == 1 and (np.isfinite(weight) & (weight > 0)).all(),
                f"{store.prefix}edge_weight must be one positive number an edge. Give other values as edge_attr.",
            )
            edges.weight = chunked.copy(weight[:, 0])
        if masked and (split := store.split(len(pairs), of_edges=True)) is not None:
            edges.split = np.where(split == UNUSED, np.int8(TRAIN), split)
        if src == dst:
            _set_loops_aside(edges)
            if self.directed is None and _lists_both_ways(edges):
                edges.reverse = name
                if edges.split is None:
                    edges.keep(np.less(*ends(edges.pairs)))
        return edges


def _relations(fields: Fields) -> dict[Triple, _Store]:
    relations = {}
    for name in fields:
        *types, last = name.split("/")
        if last == "edge_index":
            require(len(types) in (0, 3), f"{name} must be called <source type>/<relation>/<destination type>/{last}.")
            src, relation, dst = types or ("node", "edge", "node")
            relations[src, relation, dst] = _Store(fields, name.removesuffix(last))
    return relations


def _main(relations: dict[Triple, _Store]) -> Triple | None:
    """The relation to learn by default: the only one, apart from the reverses that PyG's ToUndirected adds."""
    own = [triple for triple in relations if not triple[1].startswith("rev_")]
    return own[0] if len(own) == 1 else None


def _node_types(fields: Fields, relations: dict[Triple, _Store]) -> dict[str, _Store]:
    if "edge_index" in fields:
        require(len(relations) == 1, "The arrays have an edge_index both with types and without.")
        return {"node": _Store(fields, "")}
    names = [name.partition("/")[0] for name in fields if name.count("/") == 1]
    names += [name for src, _, dst in relations for name in (src, dst)]
    return {name: _Store(fields, f"{name}/") for name in names}


def _edge_index(store: _Store) -> np.ndarray:
    name, columns = f"{store.prefix}edge_index", store.get("edge_index")
    assert columns is not None
    advice = " Transpose it." if columns.shape[1:] == (2,) else ""
    require(columns.ndim == 2 == len(columns), f"{name} has the shape {list(columns.shape)}, not [2, edges].{advice}")
    require(columns.dtype.kind in "iu", f"{name} holds {columns.dtype.name}. Node indices are integers.")
    require(columns.min(initial=0) >= 0, f"{name} holds {columns.min(initial=0)}. Node indices count from 0.")
    check_size(int(columns.max(initial=0)) + 1, columns.shape[1])
    return columns.astype(np.int64, copy=False)


def _size(name: str, store: _Store, columns: dict[Triple, np.ndarray]) -> int:
    """`num_nodes`, else the rows of the nodes' first array, else as many as the edges need."""
    named = (index[side] for triple, index in columns.items() for side in (0, 1) if triple[2 * side] == name)
    needed = max((int(indices.max(initial=-1)) + 1 for indices in named), default=0)
    field = next((field for field in NODE_FIELDS if store.prefix + field in store.fields), None)
    if field is None or (array := store.get(field)) is None:
        return _fitting(needed)
    if field == "num_nodes":
        require(array.size == 1 and array.dtype.kind in "iu", f"{store.prefix}num_nodes must be one whole number.")
    size = int(array.item()) if field == "num_nodes" else len(np.atleast_1d(array))
    require(
        size >= needed,
        f"edge_index names the {name} {needed - 1:,}, and {store.prefix}{field} is for {counted(size, 'node')}. "
        "Node indices count from 0.",
    )
    return _fitting(size)


def _fitting(size: int) -> int:
    check_size(size, 0)
    advice = "Number the nodes from 0 without gaps, or read their ids with data=tables."
    require_memory(24 * size, f"A graph of {size:,} nodes", advice)
    return size


def _take_labels(nodes: RawNodes, store: _Store, kind: str) -> None:
    """Class numbers stay as they are. The kind "given" also keeps floats, and integers that are no classes."""
    labels, name = store.get("y", nodes.size), f"{store.prefix}y"
    if labels is None:
        return
    require(labels.ndim <= 2, f"{name} has the shape {list(labels.shape)}, not [nodes] or [nodes, targets].")
    if kind == "values":
        return nodes.set_values(labels)
    rows, as_given = labels.reshape(nodes.size, -1), kind == "given"
    if labels.dtype.kind == "f":
        if not as_given:
            return nodes.set_numeric_labels(labels, name)
        nodes.labels, nodes.labelled = labels.astype(np.float32), ~np.isnan(rows).all(axis=1)
        return
    least, most = int(rows.min(initial=0)), int(rows.max(initial=0))
    is_class, is_flags = rows.shape[1] == 1, least >= 0 and most <= 1
    if (is_flags and not is_class) or not (as_given or (is_class and most < MAX_CLASSES)):
        return nodes.set_numeric_labels(labels, name)
    require(max(-least, most) < 2**31, f"{name} holds integers beyond 32 bits. Give it as floats.")
    nodes.labels, nodes.labelled = (rows[:, 0] if is_class else rows).astype(np.int32), rows.max(axis=1) >= 0
    nodes.classes = [str(number) for number in range(most + 1)] if is_class and most < MAX_CLASSES else []


def _set_loops_aside(edges: RawEdges) -> None:
    is_loop = np.equal(*ends(edges.pairs))
    if is_loop.any():
        own = {name: array[is_loop] for name, array in edges.arrays().items() if name != "split"}
        edges.loops = RawEdges(edges.name, edges.src, edges.dst, reverse=None, **own)
        edges.keep(~is_loop)


def _lists_both_ways(edges: RawEdges) -> bool:
    """Whether each edge has its reverse, with the same weight and features."""
    transposed = pack(*ends(edges.pairs)[::-1])
    if not np.array_equal(np.sort(edges.pairs), np.sort(transposed)):
        return False
    values = [array for array in (edges.weight, edges.features) if array is not None]
    if not values:
        return True
    there, back = np.argsort(edges.pairs, kind="stable"), np.argsort(transposed, kind="stable")
    return all(np.array_equal(array[there], array[back]) for array in values)


def _warn_of_repeats(edges: RawEdges, store: _Store, raw: RawGraph) -> None:
    if edges.weight is None and edges.split is None:
        ordered = np.sort(edges.pairs)
        if (ordered[1:] == ordered[:-1]).any():
            raw.report.warn(
                f"{store.prefix}edge_index repeats some of its columns, and each pair is kept once. "
                "To count the repeats, give an edge_weight of ones."
            )
