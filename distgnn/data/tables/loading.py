"""Reading a source's node and edge tables into a RawGraph."""

from dataclasses import replace
from typing import Any

import numpy as np

from distgnn.data.io.database import Database, connect
from distgnn.data.io.table import Table
from distgnn.data.io.times import is_dated
from distgnn.data.out_of_core import chunked, progress, spill
from distgnn.data.raw_graph import RawEdges, RawGraph, RawNodes, Report, counted
from distgnn.data.source import Learnable, TargetSpec, require
from distgnn.data.tables.edge_labels import holds_amounts
from distgnn.data.tables.edge_tables import EdgeReader
from distgnn.data.tables.id_checks import check_spellings
from distgnn.data.tables.id_index import DenseIds, IdIndex, dense_ids
from distgnn.data.tables.node_tables import NodeReader, feature_file
from distgnn.data.tables.specs import FileSource, GraphTables, listed
from distgnn.data.tables.time_columns import choose_times


def _node_readers(database: Database, source: FileSource, plan: GraphTables) -> dict[str, NodeReader]:
    reading = replace(source.reading(), lists=False, of_nodes=True)
    tables = {
        name: Table(database, spec.path, keys("path"), reading)
        for name, (spec, keys) in plan.nodes.items()
        if spec.path is not None
    }
    shared = ("id", "features", "categorical", "text") if plan.shared_columns else ()
    given = [(key, each) for spec, _ in plan.nodes.values() for key in shared for each in listed(getattr(spec, key))]
    for key, each in given + [("ignore", each) for each in listed(source.ignore)]:
        require(
            isinstance(each, int) or any(table.has(each) for table in tables.values()),
            f'data.{key} names "{each}", and no feature table has such a column.',
        )
    readers = {}
    for name, table in tables.items():
        spec, keys = plan.nodes[name]
        own: dict[str, Any] = {
            key: list(filter(table.has, listed(names))) for key in shared if (names := getattr(spec, key)) is not None
        }
        own |= {"id": next(iter(own["id"]), None)} if "id" in own else {}
        readers[name] = NodeReader(table, name, replace(spec, **own), keys, source)
    return readers


def read_label_kind(source: FileSource) -> Learnable | None:
    """Whether the first labelled relation has classes or numbers. Without one, "classes" if a node table has labels."""
    plan = source.tables()
    with connect() as database:
        for spec, keys in plan.edges.values():
            if spec.edge_label is not None:
                table = Table(database, spec.path, keys("path"), source.reading())
                columns = [table.named(keys("edge_label"), each) for each in listed(spec.edge_label)]
                return "numbers" if holds_amounts(table, columns) else "classes"
        return "classes" if any(reader.labels for reader in _node_readers(database, source, plan).values()) else None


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
        for node_reader in tables.values() if labelled or target_spec.kind == "context" else ():
            node_reader.labels = []  # they stay out of the features all the same
        relations = [EdgeReader(database, name, plan, source, target_spec, name == labelled) for name in plan.edges]
        if source.order == "auto" != source.split and target_spec.kind != "context":
            own = [reader.split for reader in tables.values()] + [reader.has_split for reader in relations]
            require(
                any(own),
                f'data.split is "{source.split}", and no table has such a column. '
                "Set it to auto, random, last, time or a column's name.",
            )
        node_times = choose_times(source, target_spec, tables, relations, target)
        feature_bytes = sum(reader.check(target_spec, node_times.get(name), report) for name, reader in tables.items())
        row_bytes = sum(reader.check(report) for reader in relations)
        _check_disk(feature_bytes, row_bytes, np.dtype(source.feature_dtype).itemsize)

        # Rows are read with a temporary code for each id. Once all ids are known, node indices replace the codes.
        indices = {name: _index(database, name, plan, tables.get(name), relations) for name in plan.nodes}
        database.keep_order(False)
        edges = {reader.name: reader.read(indices, report) for reader in relations}
        nodes, index_of_code = dict[str, RawNodes](), dict[str, np.ndarray | None]()
        for name in plan.nodes:
            nodes[name], index_of_code[name] = _nodes(indices.pop(name), tables.get(name), source, target_spec, report)
        for reader in relations:
            progress.begin(f"numbering the rows of {reader.name}")
            rows = edges[reader.name]
            rows.renumber(index_of_code[rows.src], index_of_code[rows.dst])
            rows.examples = None if reader.examples is None else reader.examples.rows(len(rows.pairs), report)
        for name, column in node_times.items():
            nodes[name].dated = is_dated(tables[name].table, column, source.time_format)
            nodes[name].time_key = tables[name].keys("node_time")
    edges = _divided(edges, relations, report)
    return RawGraph(nodes, edges, report, main=main if main in edges else None)


def _divided(edges: dict[str, RawEdges], readers: list[EdgeReader], report: Report) -> dict[str, RawEdges]:
    """With a relation for each value in place of each table that has a column of relations."""
    relations, graded = dict[str, RawEdges](), list[str]()
    for reader in readers:
        for part in reader.types.divided(edges[reader.name], report) if reader.types else [edges[reader.name]]:
            require(part.name not in relations, f'Two relations are called "{part.name}". Rename one in data.edges.')
            relations[part.name] = part
            graded += [part.name] if reader.name in report.graded else []
    report.graded = graded
    return relations


def _index(
    database: Database, name: str, plan: GraphTables, table: NodeReader | None, relations: list[EdgeReader]
) -> IdIndex | DenseIds:
    """The index of a node type's ids, with those that its table or feature file lists."""
    ends = [end for reader in relations for end in reader.id_columns(name)]
    index = IdIndex(database, name, [column for _, column in ends] + ([table.id] if table else []))
    if table:
        table.read(index)
    elif plan.nodes[name][0].features_path is not None:  # without a table, row i is the node with the id i
        index.listed = len(feature_file(*plan.nodes[name]))
        ids = index.select("range", "range::VARCHAR", "id")
        for batch in database.batches(f"SELECT {ids} FROM range({index.listed})"):
            index.codes(batch, "id")
    elif index.is_integer:
        return (
            dense_ids(name, [(*scan.table.range_of(column), scan.kept) for scan, column in ends if scan.kept]) or index
        )
    return index


def _nodes(
    index: IdIndex | DenseIds, table: NodeReader | None, source: FileSource, target_spec: TargetSpec, report: Report
) -> tuple[RawNodes, np.ndarray | None]:
    """A type's nodes in their final order, and the node of each code; None if that is the code itself."""
    if isinstance(index, DenseIds):
        return index.nodes()
    if table is None and index.listed is not None:
        (spec, keys), (count, example) = source.tables().nodes[index.name], index.unlisted()
        require(
            source.skip_bad_rows or not count,
            f"The edges name {counted(count, index.name + ' id')} that {spec.features_path} lacks, {example}. "
            "Add the nodes, or set data.skip_bad_rows=true to drop those edges.",
        )
        nodes = RawNodes(index.name, index.listed, features=feature_file(spec, keys))
        return nodes, chunked.arange(nodes.size, np.int32)
    nodes, codes = table.nodes(index, target_spec, report) if table else index.numbered()
    if not index.is_integer:
        check_spellings(index.database, nodes, listed(source.keep_ids), report)
    return nodes, chunked.inverse(codes, np.int32)


def _check_disk(feature_bytes: int, row_bytes: int, stored_value: int) -> None:
    """Stop if the disk cannot hold the rows. The graph's size depends on how many are repeats, so that only warns."""
    budget = spill.budget()
    spilled = max(feature_bytes + row_bytes - budget.for_arrays, 0)
    sorted_copy = 0 if budget.holds(row_bytes) else row_bytes
    features = feature_bytes // 4 * stored_value
    spill.require_disk(spilled + max(sorted_copy, features // 2), "the rows of its tables")
    spill.warn_of_disk(spilled + features + 2 * row_bytes, "unless many of its rows are repeats")
