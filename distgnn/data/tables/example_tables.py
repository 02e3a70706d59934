"""Reading a table of examples: what each is about, its time, its labels, its split, and columns of its own."""

from dataclasses import replace
from typing import Any

import numpy as np

from distgnn.data.build.example_rows import Placed, RawExamples, place
from distgnn.data.features.encoder import Encoder
from distgnn.data.io import times, values
from distgnn.data.io.columns import Column
from distgnn.data.io.database import Database, connect
from distgnn.data.io.names import EVIDENT, for_type, override, plain, singulars, words_of
from distgnn.data.io.paths import Paths
from distgnn.data.io.selection import Selection
from distgnn.data.io.table import Table
from distgnn.data.out_of_core import chunked, spill
from distgnn.data.out_of_core.strings import GrowingStrings
from distgnn.data.raw_graph import RawNodes, Report
from distgnn.data.source import Learnable, Source, TargetSpec, require
from distgnn.data.tables.edge_labels import holds_amounts
from distgnn.data.tables.edge_tables import split_column
from distgnn.data.tables.feature_cells import CellReader
from distgnn.data.tables.feature_columns import choose_columns, named_columns
from distgnn.data.tables.specs import Keys, WithExamples, listed
from distgnn.data.tables.targets import LabelReader
from distgnn.data.tables.time_columns import other_dates
from distgnn.graph.graph import StoredGraph
from distgnn.system.errors import UserError

HEAD = "examples"  # the name of their encoder among a graph's heads
End = tuple[str, list[Column]]  # a node type, and the columns of its key


def _open(database: Database, paths: Paths, key: str, source: WithExamples) -> Table:
    reading = replace(source.reading(), lists=False, of_nodes=True, header=True)
    table = Table(
        database,
        paths,
        key,
        reading if key == "data.examples" else replace(reading, separator=None, skip_bad_rows=False),
    )
    require(not table.is_empty, f"{table.name} has no rows.")
    return table


def _time(table: Table, source: WithExamples, stored: str | None = None) -> Column | None:
    """The column that a key names, or one with a name such as `date`, or else the only one of dates."""
    if source.time == times.NO_TIME and source.names_example_columns:
        return None
    for name in (stored, source.time, getattr(source, "node_time", None)):
        if isinstance(name, str) and table.has(name):
            return table.named("data.time", name)
    if source.time is not None and source.names_example_columns and not source.inherited:
        return table.named("data.time", source.time)
    if column := table.find("data.time", None, EVIDENT["time"]):
        return column
    dates = other_dates(table, [source.label, source.head_features])
    if len(dates) > 1:
        choices = " or ".join(override("data.time", each.name) for each in dates)
        raise UserError(f"{table.name} has several columns of dates. Say which has the examples' times: {choices}.")
    return dates[0] if dates else None


def _labels(table: Table, source: WithExamples) -> list[Column]:
    """The columns that data.label names, or one with a name such as `label`, or the only one without another use."""
    found = [table.find("data.label", each, EVIDENT["label"]) for each in listed(source.label) or [None]]
    if all(found):
        return [column for column in found if column]
    named = {plain(str(name)) for name in (*listed(source.head_features), *listed(source.id), "split", source.split)}
    rest = [x for x in table.data_columns if x is not _time(table, source) and plain(x.name) not in named]
    ids = [x for x in rest if words_of(x.name)[-1] in ("id", "key", "src", "dst")]
    is_named = bool(ids) or any(map(table.has, listed(source.id)))
    rest = [x for x in rest if x not in ids]
    rest = rest if is_named and len(rest) == 1 else [x for x in rest if x is not table.data_columns[0]]
    if len(rest) != 1:
        raise table.lacks("evident label column", "data.label", fits=rest.__contains__)
    return rest


def read_kind_of_labels(source: WithExamples) -> Learnable:
    assert source.examples is not None
    with connect() as database:
        table = _open(database, source.examples, "data.examples", source)
        return "numbers" if holds_amounts(table, _labels(table, source)) else "classes"


def _names_of(kind: str, layout: dict[str, Any]) -> tuple[set[str], set[str]]:
    """The names of a column of this type's ids: the type's own, and those that a database has for them."""
    own = {word + suffix for word in singulars(kind) for suffix in ("", "id")}
    if not layout:
        return own, set().union(*for_type(kind, "id")[:-1])
    keys = [layout[kind]["key"]] if kind in layout else []
    links = (key for table in layout.values() for key in table["foreign"] if key["parent"] == kind)
    keys += [key["columns"] for key in links if [key["parent_columns"]] == keys[:1]]
    return own, {plain(key[0]) for key in keys if len(key) == 1} - {"id"}


def _ends(
    table: Table, free: list[Column], kinds: list[str], layout: dict[str, Any], wanted: list[str], given: list
) -> list[End]:
    """What the examples are about. `wanted` are the types that data.entity names, and `given` the columns of ids."""
    names = {kind: _names_of(kind, layout) for kind in wanted or kinds}
    columns = [table.named("data.id", name) for name in given]
    key = layout.get(wanted[0], {}).get("key", []) if len(wanted) == 1 else []
    if len(key) > 1 and (len(columns) == len(key) or all(map(table.has, key))):
        return [(wanted[0], columns or [table.named("data.id", name) for name in key])]
    if columns and len(columns) == len(wanted):
        return [(kind, [column]) for kind, column in zip(wanted, columns, strict=True)]
    found: list[End] = []
    for column in columns or free:
        tiers = ([kind for kind in names if plain(column.name) in names[kind][tier]] for tier in (0, 1))
        if len(fitting := next(filter(None, tiers), list(names) if columns else [])) == 1:
            found.append((fitting[0], [column]))
    found.sort(key=lambda end: wanted.index(end[0]) if wanted else 0)
    if (wanted and [kind for kind, _ in found] == wanted) or (not wanted and len(found) in (1, 2)):
        return found
    for roles in (["id"], ["src", "dst"]) if wanted or len(kinds) == 1 else ():
        usual = [each for role in roles if (each := table.find("data.id", None, EVIDENT[role]))]
        if len(usual) == len(roles) == len(wanted or roles):
            return [(kind, [column]) for kind, column in zip(wanted or kinds * 2, usual, strict=False)]
    raise UserError(
        f"It is not certain what the examples of {table.name} are about. Its columns are "
        f"{', '.join(column.name for column in table.columns)}, and the node types are {', '.join(kinds)}. Name one "
        f"type, or two for pairs, and their columns of ids, as in data.entity={(wanted or kinds)[0]} "
        f"{override('data.id', free[0].name if free else 'id')}."
    )


def _entities(source: WithExamples, kinds: list[str]) -> list[str]:
    spelled = {plain(kind): kind for kind in kinds} | {kind: kind for kind in kinds}
    wanted = [spelled.get(name) or spelled.get(plain(name), "") for name in listed(source.entity)]
    require(
        all(wanted) and len(wanted) <= 2,
        f"data.entity is {source.entity}. Name one of {', '.join(kinds)}, or a list of two for pairs.",
    )
    return wanted


def read_examples(
    paths: Paths,
    key: str,
    source: WithExamples,
    kinds: list[str],
    layout: dict[str, Any],
    target_spec: TargetSpec,
    report: Report,
) -> RawExamples:
    """`kinds` are the graph's node types, and `layout` is that of its database. `key` names the paths in messages.

    For a trained run, `source.inherited` says which columns to read. Under the kind "given", no label is read.
    """
    serving = target_spec.everything
    stored = (source.inherited or {}).get("examples", {}) if serving else {}
    with connect() as database:
        table, selection = _open(database, paths, key, source), Selection()
        time, split = _time(table, source, stored.get("time")), split_column(table, source.split)
        require(
            split or serving or source.order != "auto" or source.split == "auto",
            f'data.split is "{source.split}", and {table.name} has no such column. Set it to auto, random or time.',
        )
        if stored:
            has_labels = target_spec.kind != "given" and all(map(table.has, stored["labels"]))
            labels = [table.named("data.label", name) for name in stored["labels"] if has_labels]
        else:
            labels = _labels(table, source)
        given = stored.get("ids") or listed(source.id)
        given = given if all(map(table.has, given)) or (source.names_example_columns and not stored) else []
        free = [column for column in table.data_columns if column not in (time, split, *labels)]
        ends = _ends(table, free, kinds, layout, stored.get("types") or _entities(source, kinds), given)
        for side, (kind, columns) in enumerate(ends):
            selection.values[f"end{side}"] = " || '|' || ".join(map(values.key_text, columns))
            selection.refuse(f"end{side} IS NULL", f"have no {kind} id")
            table.taken.setdefault(f"{kind} id", []).extend(column.name for column in columns)
            free = [column for column in free if column not in columns]
        if own := next((x for x in free if plain(x.name) in ("id", "example", "exampleid")), None):
            selection.values["example"], table.taken["example id"] = values.text(own), own.name
        if time:
            times.take_time(selection, table, time, source.time_format)
            hint = selection.checks[-1].hint.removesuffix(" Or ignore all times, with data.split=random.")
            selection.checks[-1], table.taken["time"] = replace(selection.checks[-1], hint=hint), time.name
        if split and not serving:
            values.take_split(selection, split, optional=True)
            table.taken["split"] = split.name
        names, label_reader = (
            list(selection.values),
            LabelReader(source, source.label_separator, target_spec.kind == "values"),
        )
        if labels:
            label_reader.select(selection, table, labels)
        head = _head(table, source, labels, serving)
        head.select(selection, table)
        size = table.check(selection, report)
        require(size, f"No row of {table.name} is left. Set data.skip_bad_rows=false to see why.")
        numbers = {"time": np.float64, "split": np.int8}
        read: dict[str, Any] = {
            x: spill.GrowingArray(numbers[x], size) if x in numbers else GrowingStrings(size) for x in names
        }
        for batch in table.batches(selection, [*names, *["label"] * bool(labels), *head.names], size):
            for name, column in read.items():
                column.append(batch[name].to_numpy(zero_copy_only=False) if name in numbers else batch[name])
            head.add(batch)
            if labels:
                label_reader.add(batch["label"])
        arrays = {name: column.array for name, column in read.items()}
        rows = RawNodes(table.name, size, arrays.get("example"), split=arrays.get("split"), time=arrays.get("time"))
        rows.dated = time is not None and times.is_dated(table, time, source.time_format)
    if labels:
        checked = target_spec.kind == "nodes" and not serving
        label_reader.set_labels(rows, "data.label" if checked else None, report, "example")
    rows.cells = head.cells(chunked.arange(size))
    if (unused := [x.name for x in free if x is not own and x.name not in head.used.get(table, [])]) and not serving:
        table.taken["unused"] = unused
        report.notes.append(
            "A column of the examples is used only if it is known at their time. Name those that are, as in "
            f"{override('data.head_features', unused[-1])}."
        )
    columns_used = {"types": [kind for kind, _ in ends], "ids": [x.name for _, columns in ends for x in columns]}
    found = columns_used | {"time": time and time.name, "labels": [column.name for column in labels]}
    return RawExamples(rows, [arrays[f"end{side}"] for side in range(len(ends))], stored or found)


def placed_examples(context: StoredGraph, source: WithExamples, target_spec: TargetSpec) -> Placed:
    """The examples of `data.examples`, split. New data for a run may have none."""
    report, layout, kinds = Report(), context.report["layout"], [kind.name for kind in context.schema.node_types]
    if source.examples is None:
        columns, stored = (source.inherited or {})["examples"], source.stored_encoder("heads", HEAD)
        rows = RawNodes(
            "the examples", 0, features=np.empty((0, Encoder.from_json(stored).width if stored else 0), np.float32)
        )
        examples = RawExamples(rows, [GrowingStrings().array for _ in columns["types"]], columns)
    else:
        examples = read_examples(source.examples, "data.examples", source, kinds, layout, target_spec, report)
    delay = source.delay_of_labels(examples.columns["labels"], [kind for kind in kinds if kind not in layout])
    placed = place(context, examples, source, target_spec, report, delay)
    if context.history is not None and not target_spec.everything:
        source.require_times_around(placed.columns["types"], layout)
    return placed


def read_asked_examples(path: str, source: Source, encoders: dict[str, Any] | None, types: list[str]) -> RawExamples:
    """Examples to predict, about nodes of these `types`, read and encoded as the run's own were."""
    columns = {"types": types, "ids": [], "time": None, "labels": []}
    files = source if isinstance(source, WithExamples) else WithExamples()
    files = files.inheriting({"examples": columns} | (encoders or {}))
    layout = (encoders or {}).get("database", {})
    examples = read_examples(path, "examples", files, types, layout, TargetSpec("given", everything=True), Report())
    if cells := examples.rows.cells:
        examples.rows.features = np.concatenate(
            [x for _, x in Encoder.fit(cells, cells.values, Report()).encode(cells)]
        )
    return examples


def _head(table: Table, source: WithExamples, labels: list[Column], serving: bool) -> CellReader:
    stored = source.stored_encoder("heads", HEAD)
    named = named_columns(table, Keys(), {"head_features": None if serving else source.head_features})
    if copies := [column.name for column in named.get("head_features", []) if column in labels]:
        raise UserError(f'data.head_features names "{copies[0]}", which is the label. Take it out.')
    for key in ("categorical", "text"):
        wanted = {plain(str(name)) for name in listed(getattr(source, key))}
        named[key] = [column for column in named.get("head_features", []) if plain(column.name) in wanted]
    return CellReader(table, choose_columns(table, named, [], source, source.label_separator, stored, serving), source)
