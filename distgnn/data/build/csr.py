"""Merged edges → the in-edge CSR arrays that `Graph` describes."""

from collections.abc import Iterator

import numpy as np

from distgnn.data.build.merging import firsts, sort, turn
from distgnn.data.raw_graph import RawEdges, RawNodes, chunks, ends, pack
from distgnn.errors import UserError
from distgnn.graph.schema import MAX_RELATIONS, Relation, Schema


def homes_for_loops(relations: list[RawEdges], nodes: dict[str, RawNodes]) -> set[str]:
    """The relations that get the loops: each type's first within itself, or else a new, empty one."""
    homes = set()
    for name in nodes:
        home = next((edges for edges in relations if edges.src == edges.dst == name), None)
        if home is None:
            home = RawEdges(f"{name}_loop", name, name, np.empty(0, np.int64), f"{name}_loop")
            relations.append(home)
        homes.add(home.name)
    return homes


def stored_relations(relations: list[RawEdges]) -> tuple[Relation, ...]:
    """Each relation, followed by its reverse where that is another one."""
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


def _widen(edges: RawEdges, loops: int) -> None:
    """Append the other direction of an undirected relation, its own loops, and loops at the first `loops` nodes."""
    count, nodes = len(edges.pairs), np.arange(loops)
    if edges.loops is not None:
        nodes = np.setdiff1d(nodes, ends(edges.loops.pairs)[0])
    for name in list(edges.arrays()):
        array = getattr(edges, name)
        shape = (len(nodes), *array.shape[1:])
        extra = pack(nodes, nodes) if name == "pairs" else np.full(shape, name == "weight", "f4")
        if name == "row":
            extra = np.full(shape, -1)
        if edges.loops is not None:
            extra = np.concatenate([extra, getattr(edges.loops, name)])
        setattr(edges, name, np.concatenate([array, array, extra] if edges.symmetric else [array, extra]))
    if edges.symmetric:
        turn(edges.pairs[:count])


def _by_destination(edges: RawEdges) -> Iterator[str]:
    """Rearrange `edges` into ascending (destination, source) pairs of each stored relation in turn, and name it."""
    if edges.reverse is not None and not edges.symmetric:
        if edges.src == edges.dst:
            sort(edges)
        yield edges.reverse
    turn(edges.pairs)
    sort(edges)
    yield edges.name


def _count(values: np.ndarray, counts: np.ndarray) -> None:
    for part in chunks(len(values)):
        np.add.at(counts, values[part], 1)


def adjacency(schema: Schema, relations: list[RawEdges], loops: set[str]) -> dict[str, np.ndarray]:
    """Consumes `relations`. Those named in `loops` get a loop at every node.

    Where rows are examples, the array "row" has each edge's example, or -1.
    """
    number = {relation.name: index for index, relation in enumerate(schema.relations)}
    spans = {node_type.name: slice(node_type.start, node_type.stop) for node_type in schema.node_types}
    counts = {relation.name: np.zeros(schema.node_type(relation.dst).size, np.int64) for relation in schema.relations}
    for edges in relations:
        if edges.symmetric or edges.name in loops or edges.loops is not None:
            _widen(edges, len(counts[edges.name]) if edges.name in loops else 0)
        _count(ends(edges.pairs)[1], counts[edges.name])
        if edges.reverse is not None and not edges.symmetric:
            _count(ends(edges.pairs)[0], counts[edges.reverse])

    indptr = np.zeros(schema.num_nodes + 1, np.int64)
    for relation in schema.relations:
        indptr[1:][spans[relation.dst]] += counts[relation.name]
    np.cumsum(indptr, out=indptr)
    # The i-th edge of a relation, in its own order, goes to place i + shift[its destination].
    cursor, shifts = indptr[:-1].copy(), {}
    for relation in schema.relations:
        count = counts.pop(relation.name)
        shifts[relation.name] = cursor[spans[relation.dst]] - (np.cumsum(count) - count)
        cursor[spans[relation.dst]] += count

    total = int(indptr[-1])
    arrays: dict[str, np.ndarray] = {"indptr": indptr, "indices": np.empty(total, np.int32)}
    if len(number) > 1:
        arrays["relation"] = np.empty(total, np.uint8)
    if any(edges.weight is not None and (edges.weight != 1).any() for edges in relations):
        arrays["weight"] = np.ones(total, np.float32)
    if schema.edge_feature_width:
        arrays["edge_features"] = np.zeros((total, schema.edge_feature_width), np.float32)
    if any(edges.row is not None for edges in relations):
        arrays["row"] = np.full(total, -1)
    by_relation = np.zeros((schema.num_nodes, len(number)), np.float32)
    out_degree = np.zeros(schema.num_nodes)
    for edges in relations:
        for name in _by_destination(edges):
            relation = schema.relations[number[name]]
            in_degree = np.zeros(len(shifts[name]))
            for part in chunks(len(edges.pairs)):
                dst, src = ends(edges.pairs[part])
                src = src + spans[relation.src].start
                places = np.arange(part.start, part.stop) + shifts[name][dst]
                weight = np.ones(len(src)) if edges.weight is None else edges.weight[part].astype(np.float64)
                arrays["indices"][places] = src
                if "relation" in arrays:
                    arrays["relation"][places] = number[name]
                if "weight" in arrays:
                    arrays["weight"][places] = weight
                if edges.features is not None:
                    arrays["edge_features"][places, : edges.features.shape[1]] = edges.features[part]
                if edges.row is not None:
                    arrays["row"][places] = edges.row[part]
                starts = np.flatnonzero(firsts(dst))
                in_degree[dst[starts]] += np.add.reduceat(weight, starts)
                np.add.at(out_degree, src, weight)
            by_relation[spans[relation.dst], number[name]] = in_degree
    if len(number) > 1:
        arrays["relation_degree"] = by_relation
    arrays |= {"in_degree": by_relation.sum(axis=1), "out_degree": out_degree.astype(np.float32)}
    if not np.isfinite(arrays["in_degree"] + arrays["out_degree"]).all():
        raise UserError("The weights at a node add up to more than float32 holds. Scale them down.")
    return arrays
