"""Cells as ids, numbers, times and vectors: SQL that gives NULL for a cell that is none, and the check that says so."""

import re
from datetime import UTC, datetime

from distgnn.data.io.database import literal
from distgnn.data.io.dialect import is_number
from distgnn.data.io.names import plain
from distgnn.data.io.table import Check, Column, Selection, Table
from distgnn.data.raw_graph import TEST, TRAIN, UNUSED, VAL
from distgnn.errors import UserError

_SPACES = " \t\xa0"
_ENTRY = r"[^\s,;\[\]]+"
_SPLITS = {TRAIN: ["train", "training"], VAL: ["val", "valid", "validation", "dev"], TEST: ["test", "testing"]}
_CLOCKS = ["", " %H:%M:%S", " %H:%M", " %H:%M:%S.%f", " %I:%M:%S %p", " %I:%M %p"]
_NAMED_MONTHS = ["%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y"]
_CONDITION = re.compile(r"\s*(.+?)\s*(==|!=|<=|>=|=|<|>|\snot in\s|\sin\s)\s*(.*?)\s*")


def text(column: Column) -> str:
    """Without padding, and NULL for an empty cell. A whole number is the same text in any column type."""
    cell = column.sql
    if column.type in ("FLOAT", "DOUBLE"):
        return f"CASE WHEN isnan({cell}) THEN NULL ELSE regexp_replace({cell}::VARCHAR, '\\.0$', '') END"
    if not column.is_text:
        return f"{cell}::VARCHAR"
    # trim() decodes every character, so it is kept from the cells that do not need it.
    trailing = " OR ".join(f"ends_with({cell}, '{space}')" for space in _SPACES)
    padded = f"{cell} < '!' OR starts_with({cell}, chr(160)) OR {trailing}"
    return f"CASE WHEN {padded} THEN nullif(trim({cell}, '{_SPACES}'), '') ELSE {cell} END"


def take_id(selection: Selection, column: Column, name: str, role: str) -> None:
    selection.values[name] = text(column)
    selection.checks.append(Check(f"{name} IS NULL", f"have no {role}"))
    if column.type in ("FLOAT", "DOUBLE"):
        exact = 2**24 if column.type == "FLOAT" else 2**53
        hint = "Such numbers have lost digits. Store ids as integers or text."
        selection.checks.append(Check(f"abs({column.sql}) >= {exact}", f"have a float as {role}", True, name, hint))


def number(table: Table, column: Column, kind: str = "DOUBLE") -> str:
    """`1,234` and `1.234` are read only where the table's other numbers show that the mark is a decimal one."""
    cell = column.sql
    if not column.is_text:
        return f"TRY_CAST({cell} AS {kind})"
    mark = "." if table.has_decimal_commas else ","
    thousands = f"regexp_full_match({cell}, '\\s*-?[1-9]\\d{{0,2}}[{mark}]\\d{{3}}\\s*')"
    either = f"if({thousands}, NULL, TRY_CAST(replace(trim({cell}), ',', '.') AS {kind}))"
    truth = f"CASE lower(trim({cell})) WHEN 'true' THEN 1 WHEN 'false' THEN 0 END"
    return f"coalesce({'' if table.has_decimal_commas else f'TRY_CAST({cell} AS {kind}), '}{either}, {truth})"


def _not_finite(value: str) -> str:
    return f"NOT coalesce(isfinite({value}), false)"


def take_number(selection: Selection, table: Table, column: Column, name: str) -> None:
    selection.values[name] = number(table, column, "FLOAT")
    selection.checks.append(Check(_not_finite(name), f'have no finite number under "{column.name}"', True, column.sql))


def _take_list(selection: Selection, column: Column, name: str) -> int:
    """A list, or its text as JSON or numpy prints it. Returns its length, which is the first row's."""
    cells, first = column.sql, (column.sample or [""])[0]
    if column.is_text:
        cells, first = f"regexp_extract_all({cells}, '{_ENTRY}')", re.findall(_ENTRY, first)
    selection.values[name] = f"TRY_CAST({cells} AS FLOAT[])"
    reason = f'have no list of {len(first)} finite numbers under "{column.name}"'
    selection.checks.append(Check(_not_whole(name, len(first)), reason, True, column.sql))
    return len(first)


def _take_scalars(selection: Selection, table: Table, columns: list[Column], name: str) -> None:
    """As one list with one check: an expression for each of a thousand columns takes DuckDB seconds to plan."""
    cells = f"[{', '.join(f'{column.sql}::VARCHAR' for column in columns)}]"
    if any(column.is_text for column in columns):
        each = number(table, Column("", "cell", "VARCHAR", []), "FLOAT")
        selection.values[name] = f"list_transform({cells}, lambda cell: {each})"
    else:
        selection.values[name] = f"[{', '.join(number(table, column, 'FLOAT') for column in columns)}]"
    place = f"list_position(list_transform({name}, lambda x: {_not_finite('x')}), true)"
    shown = f"concat([{', '.join(literal(column.name) for column in columns)}][{place}], ' = ', {cells}[{place}])"
    selection.checks.append(
        Check(_not_whole(name, len(columns)), "have a feature that is no finite number", True, shown)
    )


def _not_whole(name: str, length: int) -> str:
    counts = f"len({name}) = {length} AND list_count({name}) = {length}"
    return f"NOT coalesce({counts} AND isfinite(coalesce(list_sum({name}), 0)), false)"


def take_vector(selection: Selection, table: Table, columns: list[Column], name: str) -> int:
    """List columns and then numeric ones, side by side as one FLOAT list. Returns its length."""
    lists = [each for each in columns if each.is_list or (plain(each.name) == "features" and not each.is_numeric)]
    scalars = [each for each in columns if each not in lists]
    width = sum(_take_list(selection, column, f"{name}_{place}") for place, column in enumerate(lists))
    if scalars:
        _take_scalars(selection, table, scalars, f"{name}_{len(lists)}")
    selection.values[name] = " || ".join(f"{name}_{place}" for place in range(len(lists) + bool(scalars)))
    return width + len(scalars)


def take_category(selection: Selection, column: Column, name: str, separator: str | None) -> None:
    """A cell's class, or list of classes. pandas writes the class 3 as 3.0 in a column with a gap."""
    filled = f"{text(column)} IS NOT NULL"
    if column.is_list:
        cells = f"TRY_CAST({column.sql} AS VARCHAR[])"
        selection.checks.append(
            Check(f"{filled} AND {name} IS NULL", f'have no list under "{column.name}"', True, column.sql)
        )
    elif separator:
        cells = f"string_split({text(column)}, {literal(separator)})"
    else:
        selection.values[name] = f"regexp_replace({text(column)}, '^(-?\\d+)[.,]0+$', '\\1')"
        return
    selection.values[name] = f"list_filter(list_transform({cells}, lambda cell: trim(cell)), lambda cell: cell <> '')"


def take_split(selection: Selection, column: Column, optional: bool) -> None:
    cases = " ".join(f"WHEN '{word}' THEN {code}" for code, words in _SPLITS.items() for word in words)
    unused = f"WHEN '' THEN {UNUSED}" if optional else ""
    selection.values["split"] = f"(CASE lower(coalesce({text(column)}, '')) {cases} {unused} END)::TINYINT"
    selection.checks.append(Check("split IS NULL", "have a split other than train, val and test", True, column.sql))


def time(table: Table, column: Column, time_format: str | None) -> str:
    """Seconds since 1970, or the number in the cell. Without a zone, a time is in UTC."""
    cell = text(column)
    if time_format is not None:
        return f"epoch(try_strptime({cell}, {literal(time_format)}))"
    if not column.is_text:
        return number(table, column) if column.is_numeric else f"epoch(TRY_CAST({column.sql} AS TIMESTAMPTZ))"
    words = f"regexp_replace(regexp_replace({cell}, '^(\\w+)[-./]\\s*(\\w+)[-./]\\s*', '\\1 \\2 '), ',', '', 'g')"
    formats = [day + clock for day in [*_day_and_month(table, column), *_NAMED_MONTHS] for clock in _CLOCKS]
    iso = f"if(regexp_matches({column.sql}, '^\\s*\\d{{4}}[-/]'), epoch(TRY_CAST({cell} AS TIMESTAMPTZ)), NULL)"
    spelled = f"if(regexp_matches({words}, '^\\w+ \\w+ \\d{{4}}'), epoch(try_strptime({words}, {formats})), NULL)"
    readings = [number(table, column), iso] if column.is_numeric else [iso, number(table, column)]  # the likely first
    return f"coalesce({', '.join(readings)}, {spelled})"


def _day_and_month(table: Table, column: Column) -> list[str]:
    """The order in dates like 01/02/2024, from the whole column: some day is past the 12th. Dots mean day first."""
    pattern = r"^(\d\d?)([-./])\s*(\d\d?)[-./]\s*\d{4}"
    examples = [match for value in column.sample if (match := re.match(pattern, value))]
    if not examples:
        return []
    most = ", ".join(f"max(TRY_CAST(regexp_extract({text(column)}, '{pattern}', {group}) AS INT))" for group in (1, 3))
    first, second = table.run(Selection(), lambda query: table.database.rows(f"SELECT {most} FROM ({query})"))[0]
    if first > 12 or second > 12 or examples[0][2] == ".":
        return ["%m %d %Y" if second > 12 >= first else "%d %m %Y"]
    form = examples[0][2].join(["%d", "%m", "%Y"]) + ["", " %H:%M", " %H:%M:%S"][min(examples[0].string.count(":"), 2)]
    raise UserError(
        f'{table.name} has dates like "{examples[0].string}" under "{column.name}", and none shows whether the day or '
        f"the month comes first. Set data.time_format, as in 'data.time_format=\"{form}\"'."
    )


def take_time(selection: Selection, table: Table, column: Column, time_format: str | None) -> None:
    selection.values["time"] = time(table, column, time_format)
    hint = "Mend it, set data.time_format, or set data.skip_bad_rows=true."
    selection.checks.append(Check(_not_finite("time"), f'have no time under "{column.name}"', True, column.sql, hint))


def take_filter(selection: Selection, table: Table, key: str, condition: str, time_format: str | None) -> None:
    """`column operator value`. The value is never SQL: it is compared as text, or in order as a number or a date."""
    match = _CONDITION.fullmatch(condition)
    if not match:
        raise UserError(f'{key} is "{condition}". Write it like "event = buy", "price >= 10" or "country in DE, FR".')
    name, operator, value = match[1], match[2].strip(), match[3]
    column = table.named(key, name)
    table.taken["filter"] = list(dict.fromkeys([*table.taken.get("filter", []), column.name]))
    if operator in ("<", "<=", ">", ">="):
        try:
            bound, cell = float(value), number(table, column)
        except ValueError:
            bound, cell = _seconds(value, key), time(table, column, time_format)
        unreadable = f"{text(column)} IS NOT NULL AND ({cell}) IS NULL"
        selection.checks.append(
            Check(unreadable, f'have a "{column.name}" that {key} cannot compare', True, column.sql)
        )
        holds = f"({cell}) {operator} {literal(bound)}::DOUBLE"
    else:
        options = [_unquoted(each) for each in (value.split(",") if operator.endswith("in") else [value])]
        holds = f"coalesce({text(column)}, '') IN ({', '.join(map(literal, options))})"
        if decimals := [option for option in options if is_number(option) and "," not in option]:
            has_point = f"regexp_matches({text(column)}, '[.,]')"  # 5 is 5.0, but 7 is not 007
            numbers = ", ".join(f"TRY_CAST({literal(option)} AS DOUBLE)" for option in decimals)
            holds = f"({holds} OR coalesce({has_point} AND {number(table, column)} IN ({numbers}), false))"
        holds = f"NOT {holds}" if operator in ("!=", "not in") else holds
    selection.checks.append(Check(f"NOT coalesce({holds}, false)", f"fail {condition.strip()}", fault=False))


def _unquoted(value: str) -> str:
    return re.sub(r"""^(["'])(.*)\1$""", r"\2", value.strip())


def _seconds(value: str, key: str) -> float:
    try:
        moment = datetime.fromisoformat(_unquoted(value))
    except ValueError as error:
        raise UserError(f'{key} compares with "{value}", which is no number and no date like 2024-12-31.') from error
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
