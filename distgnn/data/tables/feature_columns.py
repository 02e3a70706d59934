"""Which columns of a node or edge table are features, and of what kind."""

import re
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any

from distgnn.data.cells import MATRIX, EncoderOptions, FeatureColumn, Kind
from distgnn.data.features.categories import natural
from distgnn.data.features.labels import NO_VALUE, as_cell
from distgnn.data.io import times, values
from distgnn.data.io.columns import Column
from distgnn.data.io.database import literal
from distgnn.data.io.dialect import is_number
from distgnn.data.io.names import EVIDENT, plain, words_of
from distgnn.data.io.table import Table
from distgnn.data.tables.specs import FileSource, Keys, listed
from distgnn.system.errors import UserError

_CODE_WORDS = {"id", "idx", "uid", "uuid", "guid", "hash", "key", "code", "zip", "zipcode", "postcode", "isbn", "phone"}
_DATE = re.compile(
    r"(\d{4}[-/]\d\d?[-/]\d\d?|(\d\d?[-./]\d\d?[-./]|\d\d?[- ][A-Za-z]{3,9}[- ]|[A-Za-z]{3,9} \d\d?,? )\d{4})([ T].*)?"
)
_CODE = re.compile(r"0\d{2,}|\d+(\.\d+)*\.\d\d?\.\d+|\d+(\.\d+)+\.\d\d?")  # no amount has such zeros or dots
_SPELLED = ("true", "false", "nan", "inf", "-inf")
_VECTOR_NAMES = set().union(*EVIDENT["features"])
_FEW, _SAMPLE = 20, 100  # with fewer filled cells among the first rows, a column is judged by so many later ones

Entry = dict[str, Any]  # a column of a stored encoder


@dataclass
class Chosen:
    """The feature columns of a table.

    columns  each with its entry in an earlier run's encoder, if it keeps that encoding
    unused   for each other column, why it is left out
    matrix   the earlier run's entry for the .npy file
    """

    options: EncoderOptions
    columns: list[tuple[Column, FeatureColumn, Entry | None]] = field(default_factory=list)
    unused: dict[str, str] = field(default_factory=dict)
    matrix: Entry | None = None


def named_columns(table: Table, keys: Keys, given: dict[str, Any]) -> dict[str, list[Column]]:
    """The columns that each key lists. A key that is null is left out."""
    return {
        key: [table.named(keys(key), each) for each in listed(names)]
        for key, names in given.items()
        if names is not None
    }


def choose_columns(
    table: Table,
    named: dict[str, list[Column]],
    free: list[Column],
    source: FileSource,
    separator: str | None,
    stored: dict[str, Any] | None,
    exactly: bool,
) -> Chosen:
    """Decide which columns are features, and of what kind.

    `named` maps the keys features, categorical and text to their columns. `free` has the columns without another role.
    `stored` is the table's encoder in an earlier run. With `exactly` its columns are read, and no others. Without, a
    column that it knows keeps its encoding, unless the keys that shape it have changed.
    """
    if stored and "columns" not in stored:
        return _plain_numbers(table, named, free, EncoderOptions(**stored["options"]))
    if stored and exactly:
        return _as_stored(table, stored, free, source)
    scale = "none" if source.scale == "auto" and source.normalize_features else source.scale
    chosen = Chosen(EncoderOptions(scale, source.category_width, separator or "|", source.text_model))
    entries = stored["columns"] if stored and EncoderOptions(**stored["options"]) == chosen.options else []
    known = {plain(entry["name"]): entry for entry in entries} | {entry["name"]: entry for entry in entries}
    chosen.matrix = next((entry for entry in entries if entry["named"] == MATRIX), None)
    roles = {column.sql: role for role, columns in named.items() for column in columns}
    for column in _sampled(table, _candidates(named, free, source, chosen.unused), source):
        role, entry = roles.get(column.sql, ""), known.get(column.name) or known.get(plain(column.name))
        kind = _kind(table, column, role, "categorical" not in named, source, chosen.unused)
        width = len(_entries(table, column)[0]) if kind == "vector" else 1
        if entry and entry["named"] == role and (entry["width"] == width or kind != "vector"):
            chosen.columns.append((column, _restored(entry), entry))
        elif kind is not None:
            chosen.columns.append((column, FeatureColumn(column.name, kind, role, width), None))
    chosen.columns.sort(key=lambda each: (each[1].kind != "vector", each[1].kind in ("category", "text")))
    return chosen


def same_columns(table: Table, chosen: Chosen, key: str, source: FileSource, gaps: bool) -> list[Column]:
    """Find in another file the columns that were chosen in the first. With `gaps`, absent ones count as empty."""
    names = [column.name if table.has_header else int(column.sql[1:]) for column, _, _ in chosen.columns]
    kept = [name for name in names if not gaps or table.has(name)]
    read = dict(zip(kept, _sampled(table, [table.named(key, name) for name in kept], source), strict=True))
    return [read.get(name) or Column(str(name), "NULL::VARCHAR", "VARCHAR", []) for name in names]


def _restored(entry: Entry) -> FeatureColumn:
    return FeatureColumn(entry["name"], entry["kind"], entry["named"], entry["width"])


def _as_stored(table: Table, stored: dict[str, Any], free: list[Column], source: FileSource) -> Chosen:
    entries = [entry for entry in stored["columns"] if "unused" not in entry and entry["named"] != MATRIX]
    present = {key(column.name): column for key in (plain, str) for column in table.columns}
    found = {entry["name"]: present.get(entry["name"]) or present.get(plain(entry["name"])) for entry in entries}
    if lacking := [f'"{name}"' for name, column in found.items() if column is None]:
        raise UserError(
            f"{table.name} has other columns than the run was trained on: it lacks {', '.join(lacking[:8])}. "
            "Give it the same features; their cells may be empty."
        )
    columns = _sampled(table, [column for column in found.values() if column], source)
    return Chosen(
        EncoderOptions(**stored["options"]),
        [(column, _restored(entry), entry) for column, entry in zip(columns, entries, strict=True)],
        {column.name: "the run did not use it" for column in free},
        next((entry for entry in stored["columns"] if entry["named"] == MATRIX), None),
    )


def _plain_numbers(table: Table, named: dict[str, list[Column]], free: list[Column], options: EncoderOptions) -> Chosen:
    """The named features, or else a list column `features`, or else all numbers; and then the named categories."""
    categories = named.get("categorical", [])
    free = sorted((each for each in free if each not in categories), key=lambda each: natural(each.name))
    numbers = [each for each in free if each.is_numeric]
    vectors = sorted(filter(_is_vector_by_name, free), key=lambda each: plain(each.name) == "embedding")
    chosen = Chosen(options, unused={column.name: "the run did not use it" for column in free})
    for column in named.get("features", named.get("edge_features", vectors[:1] or numbers)):
        is_vector = column.is_list or _is_vector_by_name(column)
        width = len(next(iter(_entries(table, column)), [])) if is_vector else 1
        feature = FeatureColumn(column.name, "vector" if is_vector else "number", "features", width)
        chosen.columns.append((column, feature, None))
    chosen.columns += [(each, FeatureColumn(each.name, "category", "categorical"), None) for each in categories]
    return chosen


def _candidates(
    named: dict[str, list[Column]], free: list[Column], source: FileSource, unused: dict[str, str]
) -> list[Column]:
    """The columns to consider: the named ones and, if no features are named, a list column `features` or all."""
    ignored = {plain(name) for name in listed(source.ignore)}
    given = [column for columns in named.values() for column in columns]
    vectors = [each for each in free if _is_vector_by_name(each) and plain(each.name) not in ignored]
    if "features" in named:
        found, why = [], "it is not among the named features"
    elif vectors:
        found = [min(vectors, key=lambda each: plain(each.name) == "embedding")]
        why = f'"{found[0].name}" holds the features; data.features can name both'
    else:
        found, why = sorted((each for each in free if each not in given), key=lambda each: natural(each.name)), ""
    kept = {column.sql: column for column in (*found, *given) if plain(column.name) not in ignored}
    for column in free:
        if column.sql not in kept:
            unused[column.name] = "data.ignore names it" if plain(column.name) in ignored else why
    return list(kept.values())


def missing_marks(source: FileSource) -> list[str]:
    """`data.missing` as cells show it, in lower case."""
    return [as_cell(mark) for mark in listed(source.missing)]


def _sampled(table: Table, columns: list[Column], source: FileSource) -> list[Column]:
    """The columns, with no missing values in their samples. If few values are left, the whole table is searched."""
    marks = {"", *NO_VALUE, *missing_marks(source)}
    samples = {
        each.sql: [cell for cell in each.sample if not each.is_text or cell.lower() not in marks] for each in columns
    }
    if thin := [each for each in columns if (each.is_text or each.is_list) and len(samples[each.sql]) < _FEW]:
        gaps = ", ".join(map(literal, marks))
        firsts = ", ".join(
            f"min_by({each.sql}, n, {_SAMPLE}) FILTER (lower(trim({each.sql}::VARCHAR)) NOT IN ({gaps}))"
            for each in thin
        )
        numbered = "SELECT *, row_number() OVER () AS n"
        found = table.rows(lambda rows: f"SELECT {firsts} FROM ({numbered} FROM ({rows}) WHERE fate = 0)")[0]
        for each, cells in zip(thin, found, strict=True):
            cells = [cell.strip() if each.is_text else list(cell) for cell in cells or []]
            samples[each.sql] = [cell for cell in cells if cell not in ("", each.name)]
    return [replace(each, sample=samples[each.sql]) for each in columns]


def _entries(table: Table, column: Column) -> list[list[Any]]:
    entry = re.compile(values.list_entries(table, column))
    return [entry.findall(cell) if column.is_text else cell for cell in column.sample]


def _is_vector_by_name(column: Column) -> bool:
    """Whether the name marks a column of vectors. Under the name `features`, a list in text needs no brackets."""
    name = plain(column.name)
    return (name in _VECTOR_NAMES and column.is_list) or (name == "features" and not column.is_numeric)


def _is_code(column: Column) -> bool:
    """Whether the name or the cells, such as 007, 10.0.0.1 or A17, show that a column's numbers are no amounts."""
    cells = set(column.sample) if column.is_text else set()
    lettered = [cell for cell in cells if re.fullmatch(r"[A-Za-z][\w ./-]*\d", cell)]
    return len(lettered) >= 3 or any(map(_CODE.fullmatch, cells)) or words_of(column.name)[-1] in _CODE_WORDS


def _kind(
    table: Table, column: Column, named: str, finds_categories: bool, source: FileSource, unused: dict[str, str]
) -> Kind | None:
    """The column's kind. For one that is left out, returns None and puts the reason into `unused`."""
    if named in ("categorical", "edge_categorical", "text"):
        return "text" if named == "text" else "category"
    if column.type.count("[") > 1 and not named:
        unused[column.name] = "it holds lists of lists"
        return None
    if column.is_list or _is_vector_by_name(column):
        entries = _entries(table, column)
        cells = [str(entry) for each in entries[:5] for entry in each[:100] if entry is not None]
        if 2 * sum(is_number(cell) or cell.lower() in _SPELLED for cell in cells) > len(cells):
            is_dense = len(set(map(len, entries))) == 1 and any("." in cell or "," in cell for cell in cells)
            if entries[0] and (named or is_dense or _is_vector_by_name(column)):
                return "vector"
    elif _holds_dates(column, source):
        try:
            seconds(table, column, source)
            return "date"
        except UserError as error:
            if named:
                raise
            unused[column.name] = str(error).rstrip(".")
            return None
    elif column.is_numeric or (column.is_text and not column.sample) or "NULL" in column.type:
        if named or not _is_code(column):
            return "number"
    elif not (column.is_text or named or column.type.startswith("ENUM")):
        unused[column.name] = f"it has the type {column.type[:40]}"
        return None
    if named or finds_categories:
        return "category"
    unused[column.name] = "data.categorical does not name it"
    return None


def _time_format(column: Column, source: FileSource) -> str | None:
    """`data.time_format`, if it fits this column."""
    if source.time_format and column.is_text and column.sample:
        with suppress(ValueError, re.error):
            datetime.strptime(column.sample[0], source.time_format)
            return source.time_format
    return None


def _holds_dates(column: Column, source: FileSource) -> bool:
    if not column.is_text:
        return column.type.startswith(("DATE", "TIMESTAMP"))
    dates = sum(_DATE.fullmatch(cell) is not None for cell in column.sample)
    return 2 * dates > len(column.sample) or (not column.is_numeric and _time_format(column, source) is not None)


def seconds(table: Table, column: Column, source: FileSource) -> str:
    """SQL for a date as Unix seconds, and NULL for a cell that is none."""
    return f"({times.seconds(table, column, _time_format(column, source))})::DOUBLE"
