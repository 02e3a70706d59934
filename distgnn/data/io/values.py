"""SQL that parses cells as ids, numbers, categories and splits, and the checks that report unreadable cells."""

import re
from dataclasses import replace

from distgnn.data.io.columns import Column
from distgnn.data.io.database import literal
from distgnn.data.io.selection import SKIP_HINT, Selection
from distgnn.data.io.table import Table
from distgnn.data.raw_graph import TEST, TRAIN, UNUSED, VAL

NO_KEY = "'null', 'na', 'n/a', 'nan', 'none', '\\n'"  # SQL for the ways to write that a foreign key is empty
_SPACES = " \t\xa0"
_ENTRY = r"[^\s,;\[\]]+"
_GROUPS = "\xa0\u202f'"  # marks between thousands that are never decimal ones
_UNIT = r"\s?[$€£%]\s?"
_SPLITS = {TRAIN: ["train", "training"], VAL: ["val", "valid", "validation", "dev"], TEST: ["test", "testing"]}


def text(column: Column) -> str:
    """SQL for a cell as trimmed text, or NULL if it is empty. A whole number gives the same text in any column type."""
    cell = column.sql
    if column.type in ("FLOAT", "DOUBLE"):
        return f"CASE WHEN isnan({cell}) THEN NULL ELSE regexp_replace({cell}::VARCHAR, '\\.0$', '') END"
    if not column.is_text:
        return f"{cell}::VARCHAR"
    # trim() decodes every character, so it is kept from the cells that do not need it.
    trailing = " OR ".join(f"ends_with({cell}, '{space}')" for space in _SPACES)
    padded = f"{cell} < '!' OR starts_with({cell}, chr(160)) OR {trailing}"
    return f"CASE WHEN {padded} THEN nullif(trim({cell}, '{_SPACES}'), '') ELSE {cell} END"


def key_text(column: Column) -> str:
    """`text`, where 3.0 becomes 3, as pandas writes that in a column with empty cells."""
    return f"regexp_replace({text(column)}, '^(-?\\d+)[.,]0+$', '\\1')"


def take_id(selection: Selection, column: Column, name: str, role: str) -> None:
    selection.values[name] = text(column)
    selection.refuse(f"{column.sql if column.is_integer else name} IS NULL", f"have no {role}")
    if column.type in ("FLOAT", "DOUBLE"):
        exact = 2**24 if column.type == "FLOAT" else 2**53
        hint = "Such numbers have lost digits. Store ids as integers or text."
        selection.refuse(f"abs({column.sql}) >= {exact}", f"have a float as {role}", name, hint)


def take_relation(selection: Selection, column: Column) -> None:
    selection.values["relation"] = key_text(column)
    selection.refuse("relation IS NULL", "have no relation")


def number(table: Table, column: Column, kind: str = "DOUBLE") -> str:
    """SQL for a cell as a number. `1,234` is NULL unless other numbers, or `data.decimal`, show the decimal mark."""
    cell = column.sql
    if not column.is_text:
        return f"TRY_CAST({cell} AS {kind})"
    has_commas = table.decimal_mark == "," if table.decimal_mark else table.has_decimal_commas
    mark = "." if has_commas else ","
    unclear = ".," if _neither_mark_is_known(table) else mark
    thousands = f"regexp_full_match({cell}, '\\s*-?[1-9]\\d{{0,2}}[{unclear}]\\d{{3}}\\s*')"
    either = f"if({thousands}, NULL, TRY_CAST(replace(trim({cell}), ',', '.') AS {kind}))"
    readings = [either] if "." in unclear else [f"TRY_CAST({cell} AS {kind})", either]
    groups = f"[{_GROUPS}{mark + ' ' if table.decimal_mark else ''}]"  # `1 200` may be a list
    is_grouped = literal(rf"\s*-?[1-9]\d{{0,2}}({groups}\d{{3}})+([{table.decimal_mark or '.,'}]\d+)?\s*")
    bare = f"replace(regexp_replace(trim({cell}), {literal(groups)}, '', 'g'), ',', '.')"
    readings.append(f"if(regexp_full_match({cell}, {is_grouped}), TRY_CAST({bare} AS {kind}), NULL)")
    return f"coalesce({', '.join(readings)}, CASE lower(trim({cell})) WHEN 'true' THEN 1 WHEN 'false' THEN 0 END)"


def amount(table: Table, column: Column) -> str:
    """`number`, also with a sign of currency or percent, and with commas that can only stand between thousands."""
    if not column.is_text:
        return number(table, column)
    bare = f"regexp_replace(replace({column.sql}, '−', '-'), '{_UNIT}', '')"
    grouped = f"regexp_full_match({bare}, '\\s*-?\\d{{1,3}}(,\\d{{3}})+(\\.\\d+|,\\d{{3}})\\s*')"
    if not table.has_decimal_commas and table.decimal_mark != ",":
        grouped += f" OR regexp_full_match({column.sql}, '\\s*-?[$£] ?-?[1-9]\\d{{0,2}},\\d{{3}}\\s*')"
    digits = replace(column, sql=f"if({grouped}, replace({bare}, ',', ''), {bare})")
    return f"coalesce({number(table, column)}, {number(table, digits)})"


def _with_mark(columns: list[Column], mark: str) -> list[str]:
    """The sampled cells that have the mark, without a sign of currency or percent."""
    return [re.sub(_UNIT, "", cell) for column in columns if column.is_text for cell in column.sample if mark in cell]


def _may_be_grouped(cell: str, mark: str) -> bool:
    """Whether the cell could be a whole number with the mark between its thousands."""
    return re.fullmatch(rf"-?[1-9]\d{{0,2}}([{mark}]\d{{3}})+", cell) is not None


def _neither_mark_is_known(table: Table) -> bool:
    """Between semicolons the point in `1.200` often groups thousands, so a number like 0.5 must show otherwise."""
    dialect = table.form.dialect
    if not dialect or dialect.separator != ";" or table.decimal_mark or table.has_decimal_commas:
        return False
    cells = (cell for each in table.columns if each.is_numeric for cell in _with_mark([each], "."))
    return not any(re.fullmatch(r"-?\d*\.\d+", cell) and not _may_be_grouped(cell, ".") for cell in cells)


def number_hint(table: Table, columns: list[Column], otherwise: str) -> str:
    """Advice for a bad number: to set `data.decimal` if the first rows have one like `1,234`, or `otherwise`."""
    if _neither_mark_is_known(table):
        return f"If 1.200 means 1200 here, set data.decimal=comma; if 1,200 does, data.decimal=point. Else: {otherwise}"
    mark, name, decimal = (".", "point", "comma") if table.has_decimal_commas else (",", "comma", "point")
    if table.decimal_mark or not any(_may_be_grouped(cell, mark) for cell in _with_mark(columns, mark)):
        return otherwise
    other = "" if table.has_decimal_commas else "; if it is a decimal one, data.decimal=comma"
    return f"If the {name} stands between thousands, set data.decimal={decimal}{other}."


def list_entries(table: Table, column: Column) -> str:
    """The pattern of one entry of a list written as text. In `0,1 1,5 2,25` the commas are decimal marks."""
    spaced = re.compile(r"\[?\s*-?\d+(,\d+)?([eE][-+]?\d+)?([\s;]+-?\d+(,\d+)?([eE][-+]?\d+)?)+\s*\]?")
    with_commas = [value for value in column.sample if column.is_text and "," in value]
    is_decimal = with_commas and all(map(spaced.fullmatch, with_commas))
    return r"[^\s;\[\]]+" if is_decimal else _ENTRY


def take_number(selection: Selection, table: Table, column: Column, name: str) -> None:
    selection.values[name] = number(table, column, "FLOAT")
    reason, hint = f'have no finite number under "{column.name}"', number_hint(table, [column], SKIP_HINT)
    selection.refuse(f"NOT coalesce(isfinite({name}), false)", reason, column.sql, hint)


def take_category(selection: Selection, column: Column, name: str, separator: str | None) -> None:
    """Select a cell's class or list of classes. 3.0 becomes 3, as pandas writes that in a column with empty cells."""
    filled = f"{text(column)} IS NOT NULL"
    if column.is_list:
        cells = f"TRY_CAST({column.sql} AS VARCHAR[])"
        selection.refuse(f"{filled} AND {name} IS NULL", f'have no list under "{column.name}"', column.sql)
    elif separator:
        cells = f"string_split({text(column)}, {literal(separator)})"
    else:
        selection.values[name] = key_text(column)
        return
    selection.values[name] = f"list_filter(list_transform({cells}, lambda cell: trim(cell)), lambda cell: cell <> '')"


def take_split(selection: Selection, column: Column, optional: bool) -> None:
    cases = " ".join(f"WHEN '{word}' THEN {code}" for code, words in _SPLITS.items() for word in words)
    unused = f"WHEN '' THEN {UNUSED}" if optional else ""
    selection.values["split"] = f"(CASE lower(coalesce({text(column)}, '')) {cases} {unused} END)::TINYINT"
    selection.refuse("split IS NULL", "have a split other than train, val and test", column.sql)
