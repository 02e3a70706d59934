"""Choosing which column of each table holds its times, and which tables' times are read."""

import re
from contextlib import nullcontext, suppress

from distgnn.data.io.columns import Column
from distgnn.data.io.dialect import is_date, is_time
from distgnn.data.io.names import EVIDENT, override, plain
from distgnn.data.io.table import Table
from distgnn.data.io.times import NO_TIME, holds_dates, is_dated, mostly, take_time, with_cells
from distgnn.data.source import TargetSpec, require
from distgnn.data.tables.edge_tables import EdgeReader
from distgnn.data.tables.node_tables import NodeReader
from distgnn.data.tables.specs import ColumnKeys, FileSource, listed
from distgnn.system.errors import UserError

_DATE_AS_NUMBER = re.compile(r"(19|20)\d\d[01]\d[0-3]\d|\d{9,}(\.\d*)?")
_NAME_OF_A_TIME = re.compile(r"(?i:time|date|stamp|when|(\b|_)(at|on|ts|day)$)|[a-z](At|On)$")


def choose_times(
    source: FileSource,
    target_spec: TargetSpec,
    nodes: dict[str, NodeReader],
    relations: list[EdgeReader],
    target: str | None,
) -> dict[str, Column]:
    """Add the times to what the relations' readers select, and return the node tables' columns of times.

    `target` is the relation whose rows are the examples, if they are not nodes. Other tables' times are read only
    where the examples have times.
    """
    if target_spec.kind == "context":
        for reader in relations:
            _select_times(reader, target_spec, required=False, guess=False)
        found = {name: column for name, each in nodes.items() if (column := _node_time(each, "if present"))}
        for name, column in found.items():
            nodes[name].roles.append(column)
        return found
    wanted, on_nodes = source.wants_times(target_spec), target is None and target_spec.kind != "pairs"
    if target_spec.triples:
        for reader in relations:
            if wanted != "no" or reader.spec.half_life is not None:
                _select_times(reader, target_spec, required=False, guess=len(relations) == 1)
        for each in nodes.values():
            each.roles += [column] if each.spec.node_time and (column := _node_time(each, "no")) else []
        return {}
    labelled = [name for name, reader in nodes.items() if on_nodes and _is_target(reader, target_spec)]
    examples = next((reader for reader in reversed(relations) if reader.may_hold(target)), None)  # the longest name
    others = [reader for reader in relations if reader is not examples]
    columns = {name: _node_time(reader, wanted if name in labelled else "no") for name, reader in nodes.items()}
    timed = wanted != "no" and any(columns[name] for name in labelled)
    if examples and (wanted != "no" or examples.spec.half_life is not None):
        alone = not any(columns.values()) and not any(_edge_time(each, each.scans[0].table) for each in others)
        guess = alone and target_spec.by_time
        timed = _select_times(examples, target_spec, wanted == "yes", guess) and wanted != "no"
    by_time = timed and source.order != "last" and target_spec.by_time and target_spec.kind != "unlabelled"
    all_tables = by_time or target_spec.temporal is True
    for reader in others:
        if all_tables or (timed and examples and source.order != "last") or reader.spec.half_life is not None:
            _select_times(reader, target_spec, required=False, guess=False)
    chosen = {}
    for name, column in columns.items():
        is_meant = nodes[name].spec.node_time is not None or (timed and name in labelled)
        if column and is_meant:
            nodes[name].roles.append(column)  # which keeps it out of the features
        cuts = by_time and (others or not target_spec.events)  # a log's own pairs are split by their own times
        if column and (cuts or (is_meant and (all_tables or (timed and on_nodes)))):
            chosen[name] = column
    return chosen


def _is_target(reader: NodeReader, target_spec: TargetSpec) -> bool:
    """Newer data need not have the labels."""
    newer = target_spec.everything and (target_spec.target or len(reader.source.tables().nodes) == 1)
    return bool(reader.labels or newer) and target_spec.target in (None, reader.name)


def _is_among(table: Table, column: Column, keys: list[ColumnKeys]) -> bool:
    names = [name for key in keys for name in listed(key)]
    return table.columns.index(column) in names or plain(column.name) in {plain(str(name)) for name in names}


def _evident(table: Table, key: str, features: list[ColumnKeys]) -> Column | None:
    """The column with a name such as `time` or `day`, unless it holds such as weekdays, or durations to learn from."""
    column = table.find(key, None, EVIDENT["time"])
    if column is None or holds_dates(cells := with_cells(table, column)) or mostly(cells, _DATE_AS_NUMBER.fullmatch):
        return column
    if cells.is_numeric:
        return column if cells.sample and cells.type != "BOOLEAN" and not _is_among(table, column, features) else None
    return column if mostly(cells, lambda cell: is_date(cell) or re.search(r"\b(19|20)\d\d", cell)) else None


def _node_time(reader: NodeReader, wanted: str) -> Column | None:
    """`wanted` is `Source.wants_times` for the examples' table, and "no" for the others."""
    table, spec, key = reader.table, reader.spec, reader.keys("node_time")
    if spec.node_time not in (None, NO_TIME):
        return table.find(key, spec.node_time)
    if wanted == "yes":
        require(spec.node_time is None, f"{key} is {NO_TIME}, and another key needs the times. Drop one of the two.")
        if column := table.find(key, None, EVIDENT["time"]):
            return column
        raise table.lacks("evident time column, which a split or a sampler in time needs", key)
    # Only the examples' table must say which of several columns is meant.
    with suppress(UserError) if wanted == "no" else nullcontext():
        column = None if spec.node_time else _evident(table, key, [spec.features, spec.categorical, spec.text])
        return None if column in reader.roles else column
    return None


def _edge_time(reader: EdgeReader, table: Table, required: bool = False) -> Column | None:
    """The column that the key names, or one with an evident name, or without a header the only column of dates."""
    spec, key = reader.spec, reader.keys("time")
    if spec.time is not None:
        return None if spec.time == NO_TIME else table.find(key, spec.time)
    if not table.has_header:
        return dates[0] if len(dates := _other_dates(reader, table)) == 1 else None
    if required:
        return table.find(key, None, EVIDENT["time"])
    return _evident(table, key, [spec.edge_label, spec.edge_features, spec.head_features, spec.weight])


def _other_dates(reader: EdgeReader, table: Table) -> list[Column]:
    spec = reader.spec
    return other_dates(table, [spec.edge_label, spec.edge_features, spec.head_features, spec.categorical, spec.text])


def other_dates(table: Table, named: list[ColumnKeys]) -> list[Column]:
    """The columns of an edge table that seem to hold times, and have no other use. `named` are keys' values."""
    taken = [name for role, names in table.taken.items() if role != "filter" for name in listed(names)]
    free = [each for each in table.columns if each.name not in taken and not _is_among(table, each, named)]
    if not table.has_header:
        return [each for each in free if each.sample and all(is_time(str(cell)) for cell in each.sample)]
    return [
        each
        for each in free
        if holds_dates(each)
        or (_NAME_OF_A_TIME.search(each.name) and mostly(with_cells(table, each), _DATE_AS_NUMBER.fullmatch))
    ]


def _select_times(reader: EdgeReader, target_spec: TargetSpec, required: bool, guess: bool) -> bool:
    """Add the times to each of a relation's tables, and return whether it has any.

    With `guess`, the only column of dates needs no key. Held-out pairs without times count as later than all others,
    and so do those that are appended to a recommender's log.
    """
    main, key, time_format = reader.scans[0].table, reader.keys("time"), reader.source.time_format
    required = required or reader.spec.half_life is not None
    first, name = _edge_time(reader, main, required), None
    if first is None and reader.spec.time is None and (dates := _other_dates(reader, main)):
        if len(dates) > 1 or not guess:
            raise _unnamed_dates(main, key, dates)
        first, name = dates[0], dates[0].name
    if first is None and not required:
        return False
    require(reader.spec.time != NO_TIME, f"{key} is {NO_TIME}, and another key needs the times. Drop one of the two.")
    for scan in reader.scans:
        table, column = scan.table, None
        is_later = scan.held_out or (target_spec.events and scan is not reader.scans[0])
        optional = is_later and reader.examples is None and target_spec.temporal is not True
        if optional and not target_spec.by_time:
            continue
        with suppress(UserError) if optional else nullcontext():
            column = table.named(key, name) if name else _edge_time(reader, table, required=True)
        if column is None and not optional:
            raise table.lacks("evident time column", key, fits=_may_be_time)
        if column is not None:
            table.taken["time"] = column.name
            take_time(scan.selection, table, column, time_format)
            reader.dated |= is_dated(table, column, time_format)
    return True


def _may_be_time(column: Column) -> bool:
    return column.is_numeric or any(re.search(r"\d\d", str(cell)) for cell in column.sample[:1])


def _unnamed_dates(table: Table, key: str, columns: list[Column]) -> UserError:
    names = [each.name if table.has_header else table.columns.index(each) for each in columns]
    shown = ", ".join(f'"{name}"' if table.has_header else f"column {name}" for name in names)
    return UserError(
        f"{table.name} has dates under {shown}, and {key} does not say whether they are the edges' times. If they are, "
        f"set {' or '.join(override(key, name) for name in names)}. If the edges were known before every example, set "
        f"{key}={NO_TIME}."
    )
