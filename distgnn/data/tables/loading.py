"""Reading a source's node and edge tables into a RawGraph."""

from dataclasses import replace
from typing import Any

import numpy as np

from distgnn.data.io.columns import Column
from distgnn.data.io.database import Database, connect
from distgnn.data.io.dialect import Reading
from distgnn.data.io.names import plain
from distgnn.data.io.table import Table
from distgnn.data.io.times import is_dated
from distgnn.data.out_of_core import chunked, progress, spill
from distgnn.data.raw_graph import RawEdges, RawGraph, RawNodes, Report, counted
from distgnn.data.source import COLUMN_OR_RANDOM, TargetSpec, require
from distgnn.data.tables.dense_ids import DenseIds, dense_ids
from distgnn.data.tables.edge_labels import holds_amounts
from distgnn.data.tables.edge_tables import ORDERS, EdgeReader
from distgnn.data.tables.id_checks import check_spellings
from distgnn.data.tables.id_index import IdIndex
from distgnn.data.tables.node_tables import NodeReader, feature_file
from distgnn.data.tables.specs import FileSource, GraphTables, listed
from distgnn.data.tables.time_columns import choose_times


def reading_of(source: FileSource, plan: GraphTables) -> Reading:
    """The keys that say how to parse the files."""
    tables: list[Any] = [table for table, _ in (*plan.nodes.values(), *plan.edges.values())]
    keys = ("id", "label", "features", "categorical", "text", "src", "dst", "time", "node_time", "edge_label")
    names = {name for table in tables for key in keys for name in listed(getattr(table, key, None))}
    separator = {"tab": "\t", "\\t": "\t", "space": " "}.get(source.separator or "", source.separator)
    given = frozenset(plain(name) for name in names if isinstance(name, str))
    same = ("header", "lists", "skip_bad_rows", "encoding", "quotes", "decimal")
    marks: dict[str, Any] = {
        key: tuple(mark or "null" for mark in listed(getattr(source, key))) for key in ("missing", "keep_ids")
    }
    return Reading(separator, names=given, **{key: getattr(source, key) for key in same} | marks)


def _node_readers(database: Database, source: FileSource, plan: GraphTables) -> dict[str, NodeReader]:
    reading = replace(reading_of(source, plan), lists=False, of_nodes=True)
    tables = {
        name: Table(database, spec.path, keys("path"), reading)
        for name, (spec, keys) in plan.nodes.items()
        if spec.path is not None
    }
    present = {name: {plain(column.name) for column in table.columns} for name, table in tables.items()}
    shared = ("id", "features", "categorical", "text") if plan.shared_columns else ()
    given = [(key, each) for spec, _ in plan.nodes.values() for key in shared for each in listed(getattr(spec, key))]
    for key, each in given + [("ignore", each) for each in listed(source.ignore)]:
        require(
            isinstance(each, int) or any(plain(each) in names for names in present.values()),
            f'data.{key} names "{each}", and no feature table has such a column.',
        )
    readers = {}
    for name, table in tables.items():
        spec, keys = plan.nodes[name]
        own: dict[str, Any] = {
            key: [each for each in listed(names) if isinstance(each, int) or plain(each) in present[name]]
            for key in shared
            if (names := getattr(spec, key)) is not None
        }
        own |= {"id": next(iter(own["id"]), None)} if "id" in own else {}
        readers[name] = NodeReader(table, name, replace(spec, **own), keys, source)
    return readers


def has_labels(source: FileSource) -> bool:
    with connect() as database:
        return any(reader.labels for reader in _node_readers(database, source, source.tables()).values())


def edge_labels_are_amounts(source: FileSource) -> bool:
    plan = source.tables()
    spec, keys = next((spec, keys) for spec, keys in plan.edges.values() if spec.edge_label is not None)
    with connect() as database:
        return holds_amounts(Table(database, spec.path, keys("path"), reading_of(source, plan)), spec, keys)


def _labelled_relation(plan: GraphTables, target_spec: TargetSpec) -> str | None:
    """The relation whose labelled rows are the examples, if there is one."""
    for spec, keys in plan.edges.values():
        stray = [key for key in ("edge_id", "head_features") if getattr(spec, key) is not None]
        require(spec.edge_label is not None or not stray, f"{keys(''.join(stray[:1]))} needs {keys('edge_label')}.")
    labelled = [name for name, (spec, _) in plan.edges.items() if spec.edge_label is not None]
    if target_spec.kind not in ("nodes", "values") or target_spec.target not in (None, *labelled):
        return None
    require(
        target_spec.target or len(labelled) < 2,
        f"Several relations have labels. Set task.target to one of {', '.join(labelled)}.",
    )
    return target_spec.target or next(iter(labelled), None)


def load(source: FileSource, plan: GraphTables, target_spec: TargetSpec) -> RawGraph:
    labelled, report = _labelled_relation(plan, target_spec), Report()
    main = plan.main or (next(iter(plan.edges)) if len(plan.edges) == 1 else None)
    target = (target_spec.target or main) if target_spec.kind == "pairs" else labelled
    with connect() as database:
        tables = _node_readers(database, source, plan)
        for node_reader in tables.values() if labelled else ():
            node_reader.labels = []  # they stay out of the features all the same
        relations = [
            EdgeReader(database, name, plan, source, reading_of(source, plan), target_spec, name == labelled)
            for name in plan.edges
        ]
        if source.split not in ("auto", COLUMN_OR_RANDOM, *ORDERS):
            own = [reader.split for reader in tables.values()] + [reader.has_split for reader in relations]
            require(
                any(own),
                f'data.split is "{source.split}", and no table has such a column. '
                "Set it to auto, random, last, time or a column's name.",
            )
        node_times = choose_times(source, target_spec, tables, relations, target)
        nodes, edges = _read(database, source, plan, tables, relations, target_spec, node_times, report)
        for name, column in node_times.items():
            nodes[name].dated = is_dated(tables[name].table, column, source.time_format)
            nodes[name].time_key = tables[name].keys("node_time")
    return RawGraph(nodes, edges, report, main=main)


def _read(
    database: Database,
    source: FileSource,
    plan: GraphTables,
    tables: dict[str, NodeReader],
    relations: list[EdgeReader],
    target_spec: TargetSpec,
    node_times: dict[str, Column],
    report: Report,
) -> tuple[dict[str, RawNodes], dict[str, RawEdges]]:
    """Check all tables, read them with a temporary code for each id, and then replace the codes by node indices."""
    feature_bytes = sum(reader.check(target_spec, node_times.get(name), report) for name, reader in tables.items())
    row_bytes = sum(reader.check(report) for reader in relations)
    _check_disk(feature_bytes, row_bytes, np.dtype(source.feature_dtype).itemsize)
    indices: dict[str, IdIndex | DenseIds] = {}
    nodes: dict[str, RawNodes] = {}
    for name, (spec, keys) in plan.nodes.items():
        columns = [column for reader in relations for column in reader.id_columns(name)]
        indices[name] = listing = IdIndex(database, name, columns + ([tables[name].id] if name in tables else []))
        if name in tables:
            tables[name].read(listing)
        elif spec.features_path is not None:
            nodes[name] = _numbered_rows(listing, feature_file(spec, keys))
        elif listing.is_integer:
            indices[name] = (
                dense_ids(name, [each for reader in relations for each in reader.id_ranges(name)]) or listing
            )
    database.keep_order(False)
    by_time = not target_spec.everything and (source.order == "time" or source.wants_times(target_spec) == "if present")
    edges = {reader.name: reader.read(indices, by_time, report) for reader in relations}
    index_of_code: dict[str, np.ndarray | None] = {}
    for name, (spec, _) in plan.nodes.items():
        index = indices.pop(name)
        if isinstance(index, DenseIds):
            nodes[name], index_of_code[name] = index.nodes()
            continue
        if name in nodes:
            count, example = index.unlisted()
            require(
                source.skip_bad_rows or not count,
                f"The edges name {counted(count, name + ' id')} that {spec.features_path} lacks, {example}. "
                "Add the nodes, or set data.skip_bad_rows=true to drop those edges.",
            )
            index_of_code[name] = chunked.arange(nodes[name].size, np.int32)
            continue
        nodes[name], codes = tables[name].nodes(index, target_spec, report) if name in tables else index.numbered()
        index_of_code[name] = chunked.inverse(codes, np.int32)
        if not index.is_integer:
            check_spellings(database, nodes[name], listed(source.keep_ids), report)
    for reader in relations:
        progress.begin(f"numbering the rows of {reader.name}")
        edges[reader.name].renumber(index_of_code[reader.spec.src_type], index_of_code[reader.spec.dst_type])
        reader.label(edges[reader.name], report)
    return {name: nodes[name] for name in plan.nodes}, edges


def _check_disk(feature_bytes: int, row_bytes: int, stored_value: int) -> None:
    """Stop if the disk cannot hold the rows. The graph's size depends on how many are repeats, so that only warns."""
    budget = spill.budget()
    spilled = max(feature_bytes + row_bytes - budget.for_arrays, 0)
    sorted_copy = 0 if budget.holds(row_bytes) else row_bytes
    features = feature_bytes // 4 * stored_value
    spill.require_disk(spilled + max(sorted_copy, features // 2), "the rows of its tables")
    spill.warn_of_disk(spilled + features + 2 * row_bytes, "unless many of its rows are repeats")


def _numbered_rows(index: IdIndex, features: np.ndarray) -> RawNodes:
    """Without a table, row i of an .npy file is the node with the id i."""
    ids = index.select("range", "range::VARCHAR", "id")
    for batch in index.database.batches(f"SELECT {ids} FROM range({len(features)})"):
        index.codes(batch, "id")
    index.listed = len(features)
    return RawNodes(index.name, len(features), features=features)
