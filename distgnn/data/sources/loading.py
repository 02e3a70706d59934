"""A plan of tables → Contents."""

from dataclasses import replace
from typing import Any

from distgnn.data.io.database import Database, connect, literal
from distgnn.data.io.names import plain
from distgnn.data.io.scan import Reading
from distgnn.data.io.table import Table
from distgnn.data.raw_graph import RawGraph, RawNodes, Report, counted
from distgnn.data.source import TargetSpec, require
from distgnn.data.sources.edge_tables import ORDERS, EdgeReader
from distgnn.data.sources.node_tables import NodeReader, feature_file, number_ids
from distgnn.data.sources.specs import FileSource, Plan, listed
from distgnn.errors import UserError


def _reading(source: FileSource, plan: Plan) -> Reading:
    tables: list[Any] = [table for table, _ in (*plan.nodes.values(), *plan.edges.values())]
    keys = ("id", "label", "features", "categorical", "src", "dst", "time")
    names = {name for table in tables for key in keys for name in listed(getattr(table, key, None))}
    separator = {"tab": "\t", "\\t": "\t", "space": " "}.get(source.separator or "", source.separator)
    given = frozenset(plain(name) for name in names if isinstance(name, str))
    return Reading(separator, source.header, source.lists, source.skip_bad_rows, given, source.encoding)


def _node_readers(database: Database, source: FileSource, plan: Plan) -> dict[str, NodeReader]:
    reading = replace(_reading(source, plan), lists=False)
    readers, unmatched = {}, listed(source.categorical)
    for name, (spec, keys) in plan.nodes.items():
        if spec.path is None:
            continue
        table = Table(database, spec.path, keys("path"), reading)
        if plan.shared_categorical:
            present = {plain(column.name) for column in table.columns}
            own = [each for each in listed(spec.categorical) if isinstance(each, int) or plain(each) in present]
            spec, unmatched = replace(spec, categorical=own), [each for each in unmatched if each not in own]
        readers[name] = NodeReader(table, name, spec, keys, source.split)
    if plan.shared_categorical and unmatched:
        raise UserError(f'data.categorical names "{unmatched[0]}", and no feature table has such a column.')
    return readers


def has_labels(source: FileSource) -> bool:
    with connect() as database:
        return any(reader.label for reader in _node_readers(database, source, source.plan()).values())


def load(source: FileSource, plan: Plan, target_spec: TargetSpec) -> RawGraph:
    in_time = source.split in ("last", "time") and not target_spec.everything
    require(
        target_spec.kind == "pairs" or not in_time,
        f"data.split={source.split} splits edges. To classify, split the nodes by a column, or at random.",
    )
    report = Report()
    main = plan.main or (next(iter(plan.edges)) if len(plan.edges) == 1 else None)
    with connect() as database:
        tables = _node_readers(database, source, plan)
        relations = [
            EdgeReader(
                database, name, plan, source, _reading(source, plan), in_time and name == (target_spec.target or main)
            )
            for name in plan.edges
        ]
        if source.split not in ("auto", *ORDERS):
            own = [reader.split for reader in tables.values()] + [reader.has_split for reader in relations]
            require(
                any(own),
                f'data.split is "{source.split}", and no table has such a column. '
                "Set it to auto, random, last, time or a column's name.",
            )
        indices = {name: f"index{place}" for place, name in enumerate(plan.nodes)}
        nodes = {
            name: reader.read(indices[name], target_spec.kind == "nodes", source.category_width, report)
            for name, reader in tables.items()
        }
        database.keep_order(False)
        database.rows("CREATE TEMP TABLE named (type VARCHAR, id VARCHAR, file VARCHAR)")
        for reader in relations:
            reader.collect_ids(report)
        for name, (spec, keys) in plan.nodes.items():
            if name not in nodes and spec.features_path is not None:
                features = feature_file(spec, keys)
                nodes[name] = RawNodes(name, len(features), features=features)
                rows = f"SELECT range::VARCHAR AS id, range AS idx FROM range({len(features)})"
                database.rows(f"CREATE TEMP TABLE {indices[name]} AS {rows}")
            if name not in nodes:
                ids = f"SELECT DISTINCT id FROM named WHERE type = {literal(name)}"
                nodes[name] = number_ids(database, name, ids, indices[name])
            elif not source.skip_bad_rows:
                _check_known(
                    database,
                    name,
                    indices[name],
                    tables[name].table.name if name in tables else str(spec.features_path),
                )
        database.rows("DROP TABLE named")
        edges = {reader.name: reader.read(indices, report) for reader in relations}
    order: Any = source.split if in_time else "random"
    return RawGraph({name: nodes[name] for name in plan.nodes}, edges, report, order, main)


def _check_known(database: Database, name: str, index: str, table: str) -> None:
    unknown = f"FROM named ANTI JOIN {index} USING (id) WHERE type = {literal(name)}"
    count, example, file = database.rows(f"SELECT count(DISTINCT id), min(id), arg_min(file, id) {unknown}")[0]
    require(
        not count,
        f'The edges name {counted(count, name + " id")} that {table} lacks, such as "{example}" in {file}. '
        "Add the nodes, or set data.skip_bad_rows=true to drop those edges.",
    )
