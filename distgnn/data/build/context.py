"""The context of a table of examples: the graph without them, which every task on the same data shares.

Its nodes' columns are stored as they were parsed. Each task encodes them, fitted on its own training period.
"""

import json
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from distgnn.data.build.builder import QUANTILES
from distgnn.data.build.csr import adjacency, relations_for_loops, stored_relations
from distgnn.data.build.encoding import encode_edges
from distgnn.data.build.files import save_arrays, write_ids
from distgnn.data.build.history import end_of, history, node_times
from distgnn.data.build.merging import merge, unmerged
from distgnn.data.build.time_scales import DAY, SECONDS, Times, require_one_scale
from distgnn.data.cells import Cells, EncoderOptions, FeatureColumn
from distgnn.data.out_of_core import chunked, strings
from distgnn.data.raw_graph import RawEdges, RawNodes, Report, check_size
from distgnn.data.source import Source, TargetSpec, require
from distgnn.graph.graph import FORMAT, StoredGraph, mapped
from distgnn.graph.schema import NodeType, Schema

CELLS = "cells"  # the start of the names of the files that a task's graph does not need
END_OF_DAY = DAY - 1


def settle_scale(tables: Sequence[RawNodes | RawEdges], way_out: Callable[[Any], str]) -> bool:
    """Put the tables' times into Unix seconds, and return whether their unit is known.

    A time at midnight is a day without a clock, so it counts from that day's last second. That rule needs no other
    row, so no later row can change what an example sees.
    """
    times = [Times(table) for table in tables]
    if not times or not require_one_scale(times, way_out):
        return False
    for each in times:
        each.convert(SECONDS)
        assert each.table.time is not None
        with np.errstate(invalid="ignore"):
            each.table.time = chunked.computed(
                lambda time: time + END_OF_DAY * (np.nan_to_num(time, posinf=1, neginf=1) % DAY == 0), each.table.time
            )
        each.table.dated = True
    return True


def build_context(source: Source, target_spec: TargetSpec, folder: Path, origin: dict[str, Any]) -> None:
    """Edge features are encoded here, fitted on the rows before `target_spec.until`."""
    raw = source.read(target_spec)
    nodes, report = raw.nodes, raw.report
    check_size(sum(each.size for each in nodes.values()), sum(len(each.pairs) for each in raw.edges.values()))
    require(
        any(len(each.pairs) for each in raw.edges.values()), "The graph is empty: no edge between two nodes is left."
    )
    tables: list[RawNodes | RawEdges] = [*nodes.values(), *raw.edges.values()]
    tables = [each for each in tables if each.time is not None]
    report.notes += [] if raw.layout else [f"Times of {each.name}: {Times(each)}" for each in tables]
    dated = settle_scale(tables, partial(_way_out, source, target_spec))
    tables = [each for each in tables if not raw.layout or each.name in raw.layout]
    first, last = min((Times(x).first for x in tables), default=0), max((Times(x).last for x in tables), default=0)
    timed, encoders = bool(first < last), {}
    for edges in raw.edges.values():
        edges.split = None
        if edges.cells is not None:
            if edges.time is not None and target_spec.until is not None:
                edges.split = chunked.computed(lambda time: (time >= target_spec.until).astype(np.int8), edges.time)
            encoders[edges.name], edges.split = encode_edges(edges, report).to_json(), None
    rows = {name: edges.copy() for name, edges in raw.edges.items() if timed or source.multigraph}
    for edges in raw.edges.values():
        merge(edges, report, source.multigraph, timed)
    relations = [unmerged(rows[x.name], x) if source.multigraph and not timed else x for x in raw.edges.values()]
    for edges in relations:
        edges.time = None
    loops = relations_for_loops(relations, nodes) if source.self_loops else set()
    schema = Schema(
        tuple(NodeType(name, start, start + nodes[name].size) for name, start in raw.starts.items()),
        stored_relations(relations),
        max((edges.features.shape[1] for edges in relations if edges.features is not None), default=0),
        timed,
    )
    save_arrays(folder, arrays := adjacency(schema, relations, loops, folder))
    if timed:
        node_time = node_times(nodes)
        timelines = history(schema, list(rows.values()), loops, node_time)
        if raw.layout:  # a delayed column's times run past the end of the data
            own_times = [time for name in raw.layout if (time := nodes[name].time) is not None]
            timelines["history_end"] = end_of(own_times)
        save_arrays(folder, timelines)
        save_arrays(folder, {} if node_time is None else {"node_time": node_time})
    degrees, cells = {}, {}
    for place, kind in enumerate(schema.node_types):
        indptr = arrays["indptr"][kind.start : kind.stop + 1]
        own = chunked.computed(np.subtract, indptr[1:], indptr[:-1]) if kind.size else np.zeros(1, int)
        degrees[kind.name] = np.quantile(own, QUANTILES, method="nearest", overwrite_input=True).tolist()
        write_ids(nodes[kind.name], folder / f"ids-{place}.parquet")
        cells[kind.name] = _save_columns(nodes[kind.name], folder, f"{CELLS}-{place}")
    facts = {"source": type(source).__name__, "degrees": degrees, "dated": dated, "layout": raw.layout}
    facts |= {"period": [float(first), float(last)], "cells": cells, "edge_encoders": encoders}
    manifest = {"format": FORMAT, "schema": schema.to_json(), "target_type": None, "target_relation": None}
    manifest |= origin | {"classes": [], "report": asdict(report) | facts}
    (folder / "graph.json").write_text(json.dumps(manifest, indent=1), encoding="utf-8")


def _way_out(source: Source, target_spec: TargetSpec, table: RawNodes | RawEdges) -> str:
    return f"Or ignore them, with {source.ignoring_times(table, target_spec)}."


def _save_columns(nodes: RawNodes, folder: Path, name: str) -> dict[str, Any] | None:
    """Save the type's hashes and its matrix or cells, and return what else `saved_nodes` needs of those."""
    arrays = {"hashes": nodes.hashes, "matrix": nodes.features, "rows": nodes.cells.rows if nodes.cells else None}
    for place, values in enumerate(nodes.cells.values if nodes.cells else ()):
        if isinstance(values, np.ndarray):
            arrays[str(place)] = values
            continue
        with pa.ipc.new_file(folder / f"{name}-{place}.arrow", pa.schema({"cell": values.type})) as writer:
            writer.write_batch(pa.record_batch([values], ["cell"]))
    save_arrays(folder, {f"{name}-{part}": array for part, array in arrays.items() if array is not None})
    if nodes.cells is None:
        return None
    return asdict(replace(nodes.cells, values=[], rows=np.empty(0), lines=[])) | {"rows": None}


def saved_nodes(context: StoredGraph, kind: NodeType, report: Report) -> RawNodes:
    """A node type of the context, on mapped files. Its encoder's lines go to its table's entry in `report`."""
    name = f"{CELLS}-{context.schema.node_types.index(kind)}"

    def array(part: object) -> Any:
        if (path := context.path / f"{name}-{part}.arrow").exists():
            return pa.ipc.open_file(pa.memory_map(str(path))).get_batch(0)["cell"]
        return mapped(path) if (path := path.with_suffix(".npy")).exists() else None

    ids = strings.GrowingStrings(kind.size)
    for chunk in context.ids(kind.name).chunks:
        ids.append(chunk)
    nodes = RawNodes(kind.name, kind.size, ids.array, array("hashes"), array("matrix"))
    nodes.time = None if context.node_time is None else context.node_time[kind.start : kind.stop]
    if stored := context.report["cells"][kind.name]:
        columns = [FeatureColumn(**column) for column in stored["columns"]]
        entry = next(entry for entry in report.read if entry["name"] == stored["table"])
        own = {"columns": columns, "values": [array(place) for place in range(len(columns))], "rows": array("rows")}
        own |= {"options": EncoderOptions(**stored["options"]), "lines": entry["columns"]["described"]}
        nodes.cells = Cells(**stored | own)
    return nodes
