"""Reading a database into a RawGraph: a node type for each table, and a relation for each foreign key."""

from dataclasses import asdict, replace
from pathlib import Path

import numpy as np

from distgnn.data.build.context import settle_scale
from distgnn.data.build.time_scales import Times
from distgnn.data.database.keys import settle_keys
from distgnn.data.database.layout import Layout, TableLayout, column_in, key_columns
from distgnn.data.database.options import DatabaseKeys
from distgnn.data.database.rows import TableRows, type_name
from distgnn.data.database.times import settle_times
from distgnn.data.io.database import Database
from distgnn.data.io.names import EVIDENT, plain
from distgnn.data.io.table import Table
from distgnn.data.io.times import with_cells
from distgnn.data.out_of_core import chunked, spill
from distgnn.data.raw_graph import RawEdges, RawGraph, RawNodes, Report, counted, ends, pack
from distgnn.data.source import require
from distgnn.data.tables.specs import duration_of, listed


def load(database: Database, files: dict[str, Path], declared: Layout, source: DatabaseKeys, serving: bool) -> RawGraph:
    """`declared` is empty for a folder. When `serving`, the tables, keys and times are those of the run."""
    report, stored = Report(), (source.inherited or {}).get("database") if serving else None
    tables = _open(database, files, bool(declared), source, stored, report)
    if stored:
        layout = {name: TableLayout.from_json(own) for name, own in stored.items()}
    else:
        layout = _layout(tables, declared, source, report)
    delays = _delays(tables, layout, source)
    rows = {name: TableRows(name, tables[name], layout, source, list(delays[name]), serving) for name in layout}
    raw = RawGraph({}, {}, report, layout={name: asdict(own) for name, own in layout.items()})
    for each in rows.values():
        found = each.read(report)
        require(
            not (taken := found.keys() & raw.nodes), f"Two node types would be called {''.join(taken)}. Rename one."
        )
        raw.nodes |= found
    links: dict[tuple[str, str], RawEdges] = {}
    for name, own in layout.items():
        for key in own.foreign:
            relation = type_name(f"{name}_{key.name}" + f"_{key.parent}" * ((name, key.name) in links))
            raw.edges[relation] = rows[name].edges(key, rows[key.parent], relation, report, serving)
            links.setdefault((name, key.name), raw.edges[relation])
    ranges = {name: str(Times(raw.nodes[name])) for name in layout if raw.nodes[name].time is not None}
    dated = settle_scale([raw.nodes[name] for name in ranges], lambda _: "Or choose other columns with data.times.")
    for name in layout:
        _inherit_time(raw, name, layout, links)
    report.notes[:0] = _schema_lines(raw, layout, ranges)
    for name, own_delays in delays.items():
        for (column, given), kind in zip(own_delays.items(), list(rows[name].features)[1:], strict=True):
            _delay(raw, name, kind, column, given, dated)
    raw.nodes, raw.edges = dict(sorted(raw.nodes.items())), dict(sorted(raw.edges.items()))
    return raw


def _open(
    database: Database, files: dict[str, Path], is_copy: bool, source: DatabaseKeys, stored: dict | None, report: Report
) -> dict[str, Table]:
    """The tables to consider, by the names of their node types."""
    reading, tables = replace(source.reading(), lists=False, of_nodes=True, header=True), dict[str, Table]()
    ignored = {plain(name) for name in listed(source.ignore)}
    for original, path in sorted(files.items()):
        name = type_name(original)
        if plain(name) in ignored or (stored and name not in stored):
            continue
        require(name.casefold() not in map(str.casefold, tables), f"Two tables are called {name}. Rename one.")
        table = Table(database, str(path), "data.path", reading)
        if is_copy:
            table.name = table.files.name = f"the table {original}"
        holds_examples = table.has("split") and any(map(table.has, set().union(*EVIDENT["label"])))
        if not stored and (table.is_empty or holds_examples):
            report.notes.append(f"{original} is left out: it {'is empty' if table.is_empty else 'holds examples'}.")
            continue
        table.columns = [with_cells(table, column) if column.is_text else column for column in table.columns]
        tables[name] = table
    lacking = [name for name in stored or () if name not in tables]
    require(not lacking, f"The run was trained on the table {''.join(lacking[:1])}, which {source.path} lacks.")
    for key in ("ignore", "features", "categorical", "text") if not stored else ():
        for given in map(str, listed(getattr(source, key))):
            columns = ((table, column_in(given, name, tables)) for name, table in tables.items())
            is_table = plain(given) in map(plain, files if key == "ignore" else map(str, listed(source.head_features)))
            require(
                is_table or any(column is not None and table.has(column) for table, column in columns),
                f'data.{key} names "{given}", and the database has no such {"table or " * (key == "ignore")}column.',
            )
    return tables


def _layout(tables: dict[str, Table], declared: Layout, source: DatabaseKeys, report: Report) -> Layout:
    """The keys and times of the tables that a foreign key links."""
    layout = {name: TableLayout() for name in tables}
    for name, own in declared.items():
        if type_name(name) in layout:
            foreign = [replace(key, parent=type_name(key.parent)) for key in own.foreign]
            layout[type_name(name)] = TableLayout(own.key, foreign)
    ignored = {name: _ignored_columns(name, tables, source) for name in tables}
    settle_keys(tables, layout, source.keys or {}, ignored, report)
    for name, own in layout.items():
        own.ignored = sorted(ignored[name])
    parents = {key.parent for own in layout.values() for key in own.foreign}
    require(
        parents,
        f"No foreign key links the tables of {source.path}, which are {', '.join(tables) or 'none'}. Give them, as in "
        "'data.keys={orders.buyer:customers.id}'.",
    )
    if alone := [name for name, own in layout.items() if not own.foreign and name not in parents]:
        report.notes.append(f"Left out, since no foreign key links them: {', '.join(alone)}.")
    layout = {name: own for name, own in layout.items() if name not in alone}
    settle_times({name: tables[name] for name in layout}, layout, source.times or {}, ignored)
    return layout


def _ignored_columns(name: str, tables: dict[str, Table], source: DatabaseKeys) -> set[str]:
    given = (column_in(str(each), name, tables) for each in listed(source.ignore))
    wanted = {plain(column) for column in given if column is not None}
    return {column.name for column in tables[name].columns if plain(column.name) in wanted}


def _delays(tables: dict[str, Table], layout: Layout, source: DatabaseKeys) -> dict[str, dict[str, float | str]]:
    """By table and column. A name that no table has may be that of the examples' label."""
    delays: dict[str, dict[str, float | str]] = {name: {} for name in layout}
    for given, delay in (source.label_delay or {}).items():
        for name in layout:
            if (column := column_in(given, name, layout)) is not None and tables[name].has(column):
                require(
                    layout[name].time,
                    f"data.label_delay delays {name}.{column}, whose rows have no time. Set data.times or data.ignore.",
                )
                column = tables[name].named("data.label_delay", column).name
                require(
                    column not in (*key_columns(layout, name), layout[name].time),
                    f"data.label_delay delays {name}.{column}, which is a key or the rows' time, and no feature. To "
                    f"drop a link that is made later, set data.ignore={name}.{column}.",
                )
                delays[name][column] = delay
    return delays


def _inherit_time(
    raw: RawGraph, name: str, layout: Layout, links: dict[tuple[str, str], RawEdges]
) -> np.ndarray | None:
    nodes = raw.nodes[name]
    if nodes.time is None and (owner := layout[name].owner):
        time = _inherit_time(raw, owner.parent, layout, links)
        assert time is not None
        nodes.time, nodes.dated = spill.full(nodes.size, np.inf, np.float64), raw.nodes[owner.parent].dated
        for own, other in chunked.pieces(*ends(links[name, owner.name].pairs)):
            nodes.time[own] = time[other]
    return nodes.time


def _delay(raw: RawGraph, name: str, kind: str, column: str, given: float | str, dated: bool) -> None:
    """Give the node type `kind`, which holds the column, later times than its table, and the same foreign keys."""
    nodes, table = raw.nodes[kind], raw.nodes[name]
    delay, has_unit = duration_of(given, f"data.label_delay.{column}")
    require(
        has_unit == dated,
        f"data.label_delay gives {column} the delay {given}, and the times are "
        + ("dates. Add a unit, as in 30d." if dated else "plain numbers. Give a bare number in their unit."),
    )
    assert table.time is not None
    nodes.time, nodes.dated = chunked.computed(lambda time: time + delay, table.time), table.dated
    rows = chunked.arange(nodes.size)
    found = [(f"{kind}_row", name, chunked.computed(pack, rows, rows))]
    found += [
        (kind + x.name.removeprefix(name), x.dst, chunked.copy(x.pairs)) for x in raw.edges.values() if x.src == name
    ]
    for relation, parent, pairs in found:
        raw.edges[relation] = RawEdges(relation, kind, parent, pairs, f"rev_{relation}")
    raw.report.notes.append(f"  {name}.{column} is known {given} after its row, as the node type {kind}")


def _schema_lines(raw: RawGraph, layout: Layout, ranges: dict[str, str]) -> list[str]:
    lines = ["Schema"]
    for name, own in layout.items():
        nodes: RawNodes = raw.nodes[name]
        time = "no time, so every example sees all of its rows"
        if nodes.time is not None:
            time = f"time of its {own.owner.parent}" if own.owner else f"time {own.time}, {ranges[name]}"
            if unknown := chunked.count(np.isinf, nodes.time):
                time += f"; {counted(unknown, 'row')} without a time, which no other row sees"
        lines.append(f"  {name}: {counted(nodes.size, 'row')}; key {'+'.join(own.key) or 'none'}; {time}")
        lines += [f"    {key}" for key in own.foreign]
    return lines
