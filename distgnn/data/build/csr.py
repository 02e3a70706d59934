"""Turning merged edges into the CSR arrays of in-edges that `Graph` describes."""

from collections import Counter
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
        raise UserError(f"The graph has {len(names):,} relations with their reverses; the limit is {MAX_RELATIONS:,}.")
    for name, count in Counter(names).items():
        if count > 1:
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


def _indptr(schema: Schema, relations: list[RawEdges]) -> np.ndarray:
    indptr = spill.zeros(schema.num_nodes + 1, np.int64)
    for edges in relations:
        for (pairs,) in chunked.pieces(edges.pairs):
            np.add.at(indptr[1:][_span(schema, edges.dst)], ends(pairs)[1], 1)
            if edges.reverse is not None and not edges.symmetric:
                np.add.at(indptr[1:][_span(schema, edges.src)], ends(pairs)[0], 1)
    return np.cumsum(indptr, out=indptr)


def _degrees(arrays: dict[str, np.ndarray], symmetric: bool) -> dict[str, np.ndarray]:
    """In- and out-degrees, as sums of weights in float64. They are the same if every edge has its reverse."""
    indptr, indices, weight = arrays["indptr"], arrays["indices"], arrays.get("weight")
    into = chunked.computed(lambda start, stop: (stop - start) * float(weight is None), indptr[:-1], indptr[1:])
    out = into if symmetric and weight is None else spill.zeros(len(into), np.float64)
    for part in () if out is into else chunks(len(indices)):
        values = np.ones(part.stop - part.start) if weight is None else weight[part].astype(np.float64)
        np.add.at(out, indices[part], values)
        if weight is not None:
            dst = indptr.searchsorted(np.arange(part.start, part.stop), "right") - 1
            starts = np.flatnonzero(firsts(dst))
            into[dst[starts]] += np.add.reduceat(values, starts)
    if chunked.count(lambda one, other: one + other > np.finfo(np.float32).max, into, out):
        raise UserError("The weights at a node add up to more than float32 holds. Scale them down.")
    sums = {"in_degree": into, "out_degree": out}
    return {name: chunked.computed(lambda own: own.astype(np.float32), array) for name, array in sums.items()}


def _span(schema: Schema, node_type: str) -> slice:
    return slice(schema.node_type(node_type).start, schema.node_type(node_type).stop)


def _edge_arrays(schema: Schema, relations: list[RawEdges], total: int, folder: Path) -> dict[str, np.ndarray]:
    """The graph's arrays with an entry per edge, as zeros. One that does not fit in memory is mapped from its file."""
    columns: dict[str, tuple[Any, tuple[int, ...]]] = {"indices": (np.int32, ())}
    if len(schema.relations) > 1:
        columns["relation"] = schema.relation_dtype, ()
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
    indptr = _indptr(schema, relations)
    arrays = {"indptr": indptr} | _edge_arrays(schema, relations, int(indptr[-1]), folder)
    free = chunked.copy(indptr[1:])  # a node's edges are written from the last backwards, and so are the relations
    for edges in reversed(relations):
        for name in _by_destination(edges):
            progress.begin(f"writing the edges of {name}", len(edges.pairs))
            relation = schema.relations[number[name]]
            _fill(arrays, edges, number[name], schema.node_type(relation.src).start, free[_span(schema, relation.dst)])
        edges.pairs = np.empty(0, np.int64)
    del free
    return arrays | _degrees(arrays, all(relation.reverse is not None for relation in schema.relations))


def _fill(arrays: dict[str, np.ndarray], edges: RawEdges, number: int, first: int, free: np.ndarray) -> None:
    """Write the edges of the schema's relation `number`, whose source type begins at node `first`.

    A destination's edges go just before its place in `free`, which then moves to the first of them.
    """

    def fill(part: slice) -> tuple[np.ndarray, np.ndarray, int]:
        dst, src = ends(edges.pairs[part])
        starts = np.flatnonzero(firsts(dst))
        nodes, bounds = dst[starts], np.append(starts + part.start, 0)
        bounds[[0, -1]] = edges.pairs.searchsorted(pack(nodes[[0, -1]] + np.array([0, 1]), np.zeros(2, np.int64)))
        shifts = free[nodes] - bounds[1:]
        places: slice | np.ndarray = slice(part.start + shifts[0], part.stop + shifts[0])
        if shifts[0] != shifts[-1]:  # other relations' edges lie between
            places = np.arange(part.start, part.stop) + shifts.repeat(np.diff(starts, append=len(dst)))
        arrays["indices"][places] = src + first
        if "relation" in arrays:
            arrays["relation"][places] = number
        if "weight" in arrays:
            arrays["weight"][places] = 1 if edges.weight is None else edges.weight[part]
        if edges.features is not None:
            arrays["edge_features"][places, : edges.features.shape[1]] = edges.features[part]
        if edges.row is not None:
            arrays["row"][places] = edges.row[part]
        finished = bounds[1:] <= part.stop  # the next part still needs the place of a node that goes on there
        return nodes[finished], (bounds[:-1] + shifts)[finished], len(src)

    for nodes, places, done in chunked.in_threads(fill, chunks(len(edges.pairs))):
        free[nodes] = places
        progress.advance(done)
