"""Building the `History` arrays and the node times, for temporal sampling."""

from functools import partial
from typing import NamedTuple

import numpy as np

from distgnn.data.build.merging import row_digests
from distgnn.data.out_of_core import chunked, progress, spill
from distgnn.data.out_of_core.sorting import lexsort, sort_values
from distgnn.data.raw_graph import RawEdges, RawNodes, ends, pack
from distgnn.data.source import require
from distgnn.graph.schema import Schema


class Messages(NamedTuple):
    """A table's rows in one direction, with global node indices."""

    rows: RawEdges
    relation: str | None  # None for a direction that passes no messages, and only counts in out-degrees
    src: np.ndarray
    dst: np.ndarray
    time: np.ndarray


def _always(count: int) -> np.ndarray:
    return np.broadcast_to(-np.inf, count)


def _not_before(node_time: np.ndarray, time: np.ndarray, nodes: np.ndarray) -> np.ndarray:
    return np.maximum(time, node_time[nodes])


def node_times(nodes: dict[str, RawNodes]) -> np.ndarray | None:
    """float64 [N], with -inf for a node without a time. None where no node has one."""
    if all(each.time is None for each in nodes.values()):
        return None
    return chunked.concatenate([_always(each.size) if each.time is None else each.time for each in nodes.values()])


def messages(
    tables: list[RawEdges], starts: dict[str, int], node_time: np.ndarray | None
) -> tuple[list[Messages], list[Messages]]:
    """The rows in each direction that passes messages, and the rows of directed relations turned round.

    This drops the tables' loops. `starts` has the global index of each type's first node.
    """
    parts: list[Messages] = []
    one_way: list[Messages] = []
    for rows in tables:
        rows.drop_loops()
        ends_of = zip(ends(rows.pairs), (rows.src, rows.dst), strict=True)
        src, dst = (chunked.computed(partial(np.add, starts[name]), end) for end, name in ends_of)
        own = _always(len(src)) if rows.time is None else rows.time
        forward, backward = (
            own if node_time is None else chunked.computed(partial(_not_before, node_time), own, end)
            for end in (src, dst)
        )
        parts.append(Messages(rows, rows.name, src, dst, forward))
        (one_way if rows.reverse is None else parts).append(Messages(rows, rows.reverse, dst, src, backward))
    return parts, one_way


def history(
    schema: Schema, tables: list[RawEdges], loops: set[str], node_time: np.ndarray | None
) -> dict[str, np.ndarray]:
    """The arrays of a History. The relations named in `loops` get a loop at every node, which has always been there."""
    progress.begin("ordering the edges in time")
    number: dict[str | None, int] = {relation.name: index for index, relation in enumerate(schema.relations)}
    parts, one_way = messages(tables, {kind.name: kind.start for kind in schema.node_types}, node_time)
    for name in sorted(loops):
        relation = schema.relations[number[name]]
        kind = schema.node_type(relation.dst)
        every, always = chunked.arange(kind.stop, np.int32)[kind.start :], _always(kind.size)
        rows = RawEdges(name, kind.name, kind.name, chunked.computed(pack, every, every), name)
        parts.append(Messages(rows, name, every, every, always))
        one_way += [] if relation.reverse is not None else [Messages(rows, None, every, every, always)]

    arrays, order = _timeline("history", parts, schema.num_nodes, number)
    arrays["history_indices"] = chunked.take(chunked.concatenate([part.src for part in parts]), order)
    if schema.edge_feature_width:
        arrays["history_edge_features"] = _features(parts, order, schema.edge_feature_width)
    if one_way:
        arrays |= _timeline("history_out", one_way, schema.num_nodes, {None: 0})[0]
    times = [part.time for part in parts] + ([] if node_time is None else [node_time])
    return arrays | {"history_end": end_of(times)}


def _timeline(name: str, parts: list[Messages], nodes: int, number: dict[str | None, int]) -> tuple[dict, np.ndarray]:
    """A Timeline's arrays, and the order into which it puts the parts' edges. `number` numbers the relations."""
    relations = len(number)
    segments, start = spill.zeros(sum(len(part.dst) for part in parts), np.int64), 0
    for part in parts:
        for own, dst in chunked.pieces(segments[start : (start := start + len(part.dst))], part.dst):
            own[:] = dst.astype(np.int64) * relations + number[part.relation]
    time, src = chunked.concatenate([part.time for part in parts]), chunked.concatenate([part.src for part in parts])
    digests = chunked.concatenate([row_digests(len(part.src), part.rows.weight, part.rows.features) for part in parts])
    order = lexsort((digests, src, time, segments))
    arrays = {f"{name}_{part}": x for part, x in _segments(segments, order, nodes, relations).items()}
    arrays[f"{name}_time"] = chunked.take(time, order)
    if any(part.rows.is_weighted for part in parts):
        one = np.float32(1)
        weights = [
            np.broadcast_to(one, len(part.src)) if part.rows.weight is None else part.rows.weight for part in parts
        ]
        arrays[f"{name}_weight"] = chunked.take(chunked.concatenate(weights), order)
    return arrays, order


def _segments(numbers: np.ndarray, order: np.ndarray, nodes: int, relations: int) -> dict[str, np.ndarray]:
    """The arrays of `Segments`, from each edge's destination · R + relation and the order that sorts those."""

    def bounds(values: np.ndarray) -> np.ndarray:
        return chunked.cumsum(chunked.concatenate([np.zeros(1, np.int64), chunked.bincount(values, nodes)]))

    if relations == 1:
        return {"offsets": bounds(numbers)}
    ordered = chunked.take(numbers, order)
    starts = chunked.flatnonzero(chunked.firsts(ordered))
    return {
        "offsets": chunked.concatenate([starts, np.array([len(order)])]),
        "first": bounds(chunked.computed(lambda some: ordered[some] // relations, starts)),
        "relation": chunked.computed(lambda some: (ordered[some] % relations).astype(np.int16), starts),
    }


def _features(parts: list[Messages], order: np.ndarray, width: int) -> np.ndarray:
    features, places, start = spill.zeros((len(order), width), np.float32), chunked.inverse(order), 0
    for part in parts:
        if part.rows.features is not None:
            features[places[start : start + len(part.src)], : part.rows.features.shape[1]] = part.rows.features
        start += len(part.src)
    return features


def end_of(parts: list[np.ndarray]) -> np.ndarray:
    """float64 [1]: the last of these times plus their median gap, so that even the latest edge has a usual age."""
    times = sort_values(chunked.concatenate(parts))
    times = times[times.searchsorted(-np.inf, "right") : times.searchsorted(np.inf)]
    distinct = chunked.take(times, chunked.firsts(times))
    require(
        len(distinct) > 1,
        "sampler.temporal=true needs edges or nodes of different times, and all that were read have the same or none. "
        "Name the column with data.time or data.node_time.",
    )
    step = np.median(chunked.computed(np.subtract, distinct[1:], distinct[:-1]), overwrite_input=True)
    return np.array([max(distinct[-1] + step, np.nextafter(distinct[-1], np.inf))], np.float64)
