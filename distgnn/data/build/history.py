"""Rows with times → the arrays that `History` describes, and the nodes' times."""

from typing import NamedTuple

import numpy as np

from distgnn.data.build.merging import row_digests
from distgnn.data.raw_graph import RawEdges, RawNodes, ends, pack
from distgnn.data.source import require
from distgnn.graph.schema import Schema


class _Messages(NamedTuple):
    """A table's rows in one direction, with global nodes."""

    rows: RawEdges
    relation: int
    src: np.ndarray
    dst: np.ndarray
    time: np.ndarray


def node_times(schema: Schema, nodes: dict[str, RawNodes]) -> np.ndarray | None:
    """float64 [N], with -inf for a node without a time. None where none has one."""
    if all(each.time is None for each in nodes.values()):
        return None
    listed = [nodes[kind.name] for kind in schema.node_types]
    return np.concatenate([np.full(each.size, -np.inf) if each.time is None else each.time for each in listed])


def history(schema: Schema, tables: list[RawEdges], loops: set[str], born: np.ndarray | None) -> dict[str, np.ndarray]:
    """`born` is `node_times`. The relations named in `loops` get a loop at every node, which has always been there."""
    number = {relation.name: index for index, relation in enumerate(schema.relations)}
    parts: list[_Messages] = []
    one_way: list[_Messages] = []  # turned round, for the out-degrees of relations without a reverse
    for rows in tables:
        if rows.src == rows.dst:
            rows.keep(np.not_equal(*ends(rows.pairs)))
        ends_of = zip(ends(rows.pairs), (rows.src, rows.dst), strict=True)
        src, dst = (end + schema.node_type(name).start for end, name in ends_of)
        own = np.full(len(src), -np.inf) if rows.time is None else rows.time
        forward, backward = (own if born is None else np.maximum(own, born[end]) for end in (src, dst))
        parts.append(_Messages(rows, number[rows.name], src, dst, forward))
        (one_way if rows.reverse is None else parts).append(
            _Messages(rows, number.get(rows.reverse or "", 0), dst, src, backward)
        )
    for name in sorted(loops):
        relation = schema.relations[number[name]]
        kind = schema.node_type(relation.dst)
        every = np.arange(kind.start, kind.stop, dtype=np.int32)
        rows, always = RawEdges(name, kind.name, kind.name, pack(every, every), name), np.full(kind.size, -np.inf)
        parts.append(_Messages(rows, number[name], every, every, always))
        one_way += [] if relation.reverse is not None else [_Messages(rows, 0, every, every, always)]

    arrays, order = _timeline("history", parts, schema.num_nodes, len(number))
    arrays["history_indices"] = np.concatenate([part.src for part in parts])[order]
    if schema.edge_feature_width:
        arrays["history_edge_features"] = _features(parts, order, schema.edge_feature_width)
    if one_way:
        arrays |= _timeline("history_out", one_way, schema.num_nodes, 1)[0]
    times = [part.time for part in parts] + ([] if born is None else [born])
    arrays |= {} if born is None else {"node_time": born}
    return arrays | {"history_end": np.array([_end(np.unique(np.concatenate(times)))])}


def _timeline(name: str, parts: list[_Messages], nodes: int, relations: int) -> tuple[dict, np.ndarray]:
    """The arrays, and which of all parts' edges stands at each place."""
    segments = np.concatenate([part.dst.astype(np.int64) * relations + part.relation for part in parts])
    time, src = np.concatenate([part.time for part in parts]), np.concatenate([part.src for part in parts])
    digests = [row_digests(len(part.src), part.rows.weight, part.rows.features) for part in parts]
    order = np.lexsort((np.concatenate(digests), src, time, segments))
    offsets = np.zeros(nodes * relations + 1, np.int64)
    np.cumsum(np.bincount(segments, minlength=nodes * relations), out=offsets[1:])
    arrays = {f"{name}_offsets": offsets, f"{name}_time": time[order]}
    if any(part.rows.weight is not None and (part.rows.weight != 1).any() for part in parts):
        weights = [np.ones(len(part.src), "f4") if part.rows.weight is None else part.rows.weight for part in parts]
        arrays[f"{name}_weight"] = np.concatenate(weights)[order]
    return arrays, order


def _features(parts: list[_Messages], order: np.ndarray, width: int) -> np.ndarray:
    features, places, start = np.zeros((len(order), width), np.float32), np.empty_like(order), 0
    places[order] = np.arange(len(order))
    for part in parts:
        if part.rows.features is not None:
            features[places[start : start + len(part.src)], : part.rows.features.shape[1]] = part.rows.features
        start += len(part.src)
    return features


def _end(distinct: np.ndarray) -> float:
    """Not the last time itself: at the end the latest edges are then as old as training saw such edges."""
    distinct = distinct[np.isfinite(distinct)]
    require(
        len(distinct) > 1,
        "sampler.temporal=true needs edges or nodes of different times, and all that were read have the same or none. "
        "Name the column with data.time or data.node_time.",
    )
    return float(max(distinct[-1] + np.median(np.diff(distinct)), np.nextafter(distinct[-1], np.inf)))
