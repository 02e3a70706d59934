"""Turning merged edges into the CSR arrays of in-edges that `Graph` describes."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from distgnn.data.build.merging import sort, turn
from distgnn.data.out_of_core import chunked, progress, spill
from distgnn.data.out_of_core.chunked import chunks, firsts
from distgnn.data.raw_graph import RawEdges, RawNodes, ends, pack
from distgnn.graph.schema import MAX_RELATIONS, Relation, Schema
from distgnn.system.errors import UserError


def relations_for_loops(relations: list[RawEdges], nodes: dict[str, RawNodes]) -> set[str]:
    """The relations that get `data.self_loops`: for each node type, the first within that type, or else a new one."""
    homes = set()
    for name in nodes:
        home = next((edges for edges in relations if edges.src == edges.dst == name), None)
        if home is None:
            home = RawEdges(f"{name}_loop", name, name, np.empty(0, np.int64), f"{name}_loop")
            relations.append(home)
        homes.add(home.name)
    return homes


def stored_relations(relations: list[RawEdges]) -> tuple[Relation, ...]:
    """The schema's relations: each of these, followed by its reverse if that is a separate relation."""
    stored: list[Relation] = []
    for edges in relations:
        here = len(stored)
        if edges.reverse is None or edges.symmetric:
            stored.append(Relation(edges.name, edges.src, edges.dst, here if edges.symmetric else None))
        else:
            stored.append(Relation(edges.name, edges.src, edges.dst, here + 1))
            stored.append(Relation(edges.reverse, edges.dst, edges.src, here))
    names = [relation.name for relation in stored]
    if len(names) > MAX_RELATIONS:
        raise UserError(f"The graph has {len(names)} relations with their reverses; the limit is {MAX_RELATIONS}.")
    for name in names:
        if names.count(name) > 1:
            raise UserError(f'Two relations are called "{name}", counting those added as reverses. Rename one.')
    return tuple(stored)


def _add_reverses_and_loops(edges: RawEdges, loops: int) -> None:
    """Append an undirected relation's other direction, the source's own loops, and loops at nodes 0 to `loops` - 1."""
    count, lacking = len(edges.pairs), spill.full(loops, True, bool)
    if edges.loops is not None and loops:
        lacking[ends(edges.loops.pairs)[0]] = False
    nodes = chunked.flatnonzero(lacking)
    for name in list(edges.arrays()):
        array = getattr(edges, name)
        value = np.array({"weight": 1, "row": -1}.get(name, 0), array.dtype)
        added = (
            chunked.computed(pack, nodes, nodes)
            if name == "pairs"
            else np.broadcast_to(value, (len(nodes), *array.shape[1:]))
        )
        own = [] if edges.loops is None else [getattr(edges.loops, name)]
        setattr(edges, name, chunked.concatenate([array] * (1 + edges.symmetric) + [added, *own]))
    if edges.symmetric:
        turn(edges.pairs[:count])


def _by_destination(edges: RawEdges) -> Iterator[str]:
    """Yield the name of the reverse relation and then of `edges`, with `edges` sorted by that one's destinations."""
    if edges.reverse is not None and not edges.symmetric:
        if edges.src == edges.dst:
            sort(edges)
        yield edges.reverse
    progress.begin(f"sorting the edges of {edges.name} by destination")
    turn(edges.pairs)
    sort(edges)
    yield edges.name


def _counts(schema: Schema, relations: list[RawEdges]) -> dict[str, np.ndarray]:
    """Per stored relation, the number of in-edges of each node of its destination type."""
    counts = {}
    for edges in relations:
        counts[edges.name] = chunked.bincount(ends(edges.pairs)[1], schema.node_type(edges.dst).size)
        if edges.reverse is not None and not edges.symmetric:
            counts[edges.reverse] = chunked.bincount(ends(edges.pairs)[0], schema.node_type(edges.src).size)
    return counts


class _Degrees:
    """In- and out-degrees, as sums of weights in float64. Without any weights they follow from the counts alone."""

    def __init__(self, schema: Schema, relations: list[RawEdges], counts: dict[str, np.ndarray], folder: Path) -> None:
        self._schema, self._counted = schema, all(edges.weight is None for edges in relations)
        shape = schema.num_nodes, len(schema.relations)
        self._into = spill.zeros(shape, np.float32, folder / "relation_degree.npy" if shape[1] > 1 else None)
        self._out = spill.zeros(schema.num_nodes, np.float64)
        for number, relation in enumerate(schema.relations) if self._counted else ():
            self._into[_span(schema, relation.dst), number] = counts[relation.name]
            if relation.reverse is not None:
                self._out[_span(schema, relation.src)] += counts[schema.relations[relation.reverse].name]

    def add(self, number: int, edges: RawEdges) -> None:
        """Add the schema's relation `number`, which `edges` holds as ascending (destination, source) pairs."""
        relation = self._schema.relations[number]
        if self._counted and relation.reverse is not None:
            return
        span, out = _span(self._schema, relation.dst), self._out[_span(self._schema, relation.src)]
        into = spill.zeros(span.stop - span.start, np.float64)
        for part in chunks(len(edges.pairs)):
            dst, src = ends(edges.pairs[part])
            weight = np.ones(len(src)) if edges.weight is None else edges.weight[part].astype(np.float64)
            starts = np.flatnonzero(firsts(dst))
            into[dst[starts]] += np.add.reduceat(weight, starts)
            np.add.at(out, src, weight)
        self._into[span, number] = into

    def arrays(self) -> dict[str, np.ndarray]:
        into = chunked.computed(lambda own: own.sum(axis=1), self._into)
        out = chunked.computed(lambda own: own.astype(np.float32), self._out)
        if chunked.count(lambda one, other: ~np.isfinite(one + other), into, out):
            raise UserError("The weights at a node add up to more than float32 holds. Scale them down.")
        return {"in_degree": into, "out_degree": out} | (
            {"relation_degree": self._into} if self._into.shape[1] > 1 else {}
        )


def _layout(schema: Schema, counts: dict[str, np.ndarray]) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """`indptr`, and each relation's shifts, written over its counts: its i-th edge goes to i + shift[destination]."""
    indptr = spill.zeros(schema.num_nodes + 1, np.int64)
    for relation in schema.relations:
        indptr[1:][_span(schema, relation.dst)] += counts[relation.name]
    np.cumsum(indptr, out=indptr)
    cursor = chunked.copy(indptr[:-1])
    for relation in schema.relations:
        earlier = 0
        for count, free in chunked.pieces(counts[relation.name], cursor[_span(schema, relation.dst)]):
            stops = earlier + np.cumsum(count)
            free += count
            count[:], earlier = free - stops, stops[-1]
    return indptr, counts


def _span(schema: Schema, node_type: str) -> slice:
    return slice(schema.node_type(node_type).start, schema.node_type(node_type).stop)


def _edge_arrays(schema: Schema, relations: list[RawEdges], total: int, folder: Path) -> dict[str, np.ndarray]:
    """The graph's arrays with an entry per edge, as zeros. One that does not fit in memory is mapped from its file."""
    columns: dict[str, tuple[Any, tuple[int, ...]]] = {"indices": (np.int32, ())}
    if len(schema.relations) > 1:
        columns["relation"] = np.uint8, ()
    if any(edges.is_weighted for edges in relations):
        columns["weight"] = np.float32, ()
    if schema.edge_feature_width:
        columns["edge_features"] = np.float32, (schema.edge_feature_width,)
    spill.require_disk(total * sum(np.dtype(column).itemsize for column in columns.values()), "its edges")
    arrays = {name: spill.zeros((total, *row), dtype, folder / f"{name}.npy") for name, (dtype, row) in columns.items()}
    if any(edges.row is not None for edges in relations):
        arrays["row"] = spill.full(total, -1, np.int64)
    return arrays


def adjacency(schema: Schema, relations: list[RawEdges], loops: set[str], folder: Path) -> dict[str, np.ndarray]:
    """The CSR arrays and degrees, for the caller to save in `folder`. This empties `relations` to save memory.

    The relations named in `loops` get a loop at every node. Where rows are examples, the array "row" has each
    edge's example, or -1.
    """
    progress.begin("counting the edges of each node")
    number = {relation.name: index for index, relation in enumerate(schema.relations)}
    for edges in relations:
        if edges.symmetric or edges.name in loops or edges.loops is not None:
            _add_reverses_and_loops(edges, schema.node_type(edges.dst).size if edges.name in loops else 0)
    counts = _counts(schema, relations)
    degrees = _Degrees(schema, relations, counts, folder)
    indptr, shifts = _layout(schema, counts)
    arrays = {"indptr": indptr} | _edge_arrays(schema, relations, int(indptr[-1]), folder)
    for edges in relations:
        for name in _by_destination(edges):
            progress.begin(f"writing the edges of {name}", len(edges.pairs))
            first = schema.node_type(schema.relations[number[name]].src).start
            _fill(arrays, edges, number[name], first, shifts.pop(name))
            degrees.add(number[name], edges)
        edges.pairs = np.empty(0, np.int64)
    return arrays | degrees.arrays()


def _fill(arrays: dict[str, np.ndarray], edges: RawEdges, number: int, first: int, shift: np.ndarray) -> None:
    """Write the edges of the schema's relation `number` into the arrays. Its source type begins at node `first`."""

    def fill(part: slice) -> int:
        dst, src = ends(edges.pairs[part])
        places: slice | np.ndarray = slice(part.start + shift[dst[0]], part.stop + shift[dst[0]])
        if shift[dst[0]] != shift[dst[-1]]:  # other relations' edges lie between
            places = np.arange(part.start, part.stop) + shift.take(dst)
        arrays["indices"][places] = src + first
        if "relation" in arrays:
            arrays["relation"][places] = number
        if "weight" in arrays:
            arrays["weight"][places] = 1 if edges.weight is None else edges.weight[part]
        if edges.features is not None:
            arrays["edge_features"][places, : edges.features.shape[1]] = edges.features[part]
        if edges.row is not None:
            arrays["row"][places] = edges.row[part]
        return len(src)

    for done in chunked.in_threads(fill, chunks(len(edges.pairs))):
        progress.advance(done)
