"""SQL that parses cells as ids, numbers, times and vectors, and the checks that report unreadable cells."""

import re
from datetime import UTC, datetime

from distgnn.data.io.columns import Column
from distgnn.data.io.database import literal
from distgnn.data.io.dialect import is_number
from distgnn.data.io.explaining import SKIP_HINT
from distgnn.data.io.names import plain
from distgnn.data.io.table import Check, Selection, Table
from distgnn.data.io.time_formats import CLOCKS, advise_format
from distgnn.data.raw_graph import TEST, TRAIN, UNUSED, VAL
from distgnn.system.errors import UserError

_SPACES = " \t\xa0"
_ENTRY = r"[^\s,;\[\]]+"
_GROUPS = "\xa0\u202f'"  # marks between thousands that are never decimal ones
_SHORT_DATE = re.compile(r"\d\d?([-./])(\d\d?|[A-Za-z]{3})\1\d\d?(,? .*)?")
_SPLITS = {TRAIN: ["train", "training"], VAL: ["val", "valid", "validation", "dev"], TEST: ["test", "testing"]}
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
    selection.checks.append(Check(f"{column.sql if column.is_integer else name} IS NULL", f"have no {role}"))
    if column.type in ("FLOAT", "DOUBLE"):
        exact = 2**24 if column.type == "FLOAT" else 2**53
        hint = "Such numbers have lost digits. Store ids as integers or text."
        selection.checks.append(Check(f"abs({column.sql}) >= {exact}", f"have a float as {role}", True, name, hint))


def number(table: Table, column: Column, kind: str = "DOUBLE") -> str:
    """`1,234` and `1.234` are read only where the table's other numbers, or `data.decimal`, show what the mark is."""
    cell = column.sql
    if not column.is_text:
        return f"TRY_CAST({cell} AS {kind})"
    warn_of_thousands(table, column)
    has_commas = table.decimal_mark == "," if table.decimal_mark else table.has_decimal_commas
    mark = "." if has_commas else ","
    thousands = f"regexp_full_match({cell}, '\\s*-?[1-9]\\d{{0,2}}[{mark}]\\d{{3}}\\s*')"
    either = f"if({thousands}, NULL, TRY_CAST(replace(trim({cell}), ',', '.') AS {kind}))"
    readings = [either] if has_commas else [f"TRY_CAST({cell} AS {kind})", either]
    groups = f"[{_GROUPS}{mark + ' ' if table.decimal_mark else ''}]"  # `1 200` may be a list
    is_grouped = literal(rf"\s*-?[1-9]\d{{0,2}}({groups}\d{{3}})+([{table.decimal_mark or '.,'}]\d+)?\s*")
    bare = f"replace(regexp_replace(trim({cell}), {literal(groups)}, '', 'g'), ',', '.')"
    readings.append(f"if(regexp_full_match({cell}, {is_grouped}), TRY_CAST({bare} AS {kind}), NULL)")
    return f"coalesce({', '.join(readings)}, CASE lower(trim({cell})) WHEN 'true' THEN 1 WHEN 'false' THEN 0 END)"


def _may_be_grouped(column: Column, mark: str) -> str | None:
    """An example, if every value that has the mark could be a whole number with the mark between its thousands."""
    marked = [value for value in column.sample if mark in value] if column.is_text else []
    grouped = all(re.fullmatch(rf"-?[1-9]\d{{0,2}}([{mark}]\d{{3}})+", value) for value in marked)
    return marked[0] if marked and grouped else None


def warn_of_thousands(table: Table, column: Column) -> None:
    """Where semicolons part the fields, the decimal mark is mostly the comma."""
    dialect, example = table.form.dialect, _may_be_grouped(column, ".")
    if example and dialect and dialect.separator == ";" and not table.decimal_mark and not table.has_decimal_commas:
        table.warnings.append(
            f'{table.name} has numbers like "{example}" under "{column.name}", whose point was read as a decimal one. '
            "If it stands between thousands, set data.decimal=comma; if not, data.decimal=point."
        )


def number_hint(table: Table, columns: list[Column], otherwise: str) -> str:
    """The advice for a cell that is no number, which names `data.decimal` if the first rows have such as `1,234`."""
    mark, name, decimal = (".", "point", "comma") if table.has_decimal_commas else (",", "comma", "point")
    cells = (value for column in columns if column.is_text for value in column.sample)
    if table.decimal_mark or not any(re.fullmatch(rf"-?[1-9]\d{{0,2}}([{mark}]\d{{3}})+", value) for value in cells):
        return otherwise
    other = "" if table.has_decimal_commas else "; if it is a decimal one, data.decimal=comma"
    return f"If the {name} stands between thousands, set data.decimal={decimal}{other}."


def list_entries(table: Table, column: Column) -> str:
    """The pattern of one entry of a list in text. In `0,1 1,5 2,25` spaces part the entries, so commas are decimal."""
    spaced = re.compile(r"\[?\s*-?\d+(,\d+)?([eE][-+]?\d+)?([\s;]+-?\d+(,\d+)?([eE][-+]?\d+)?)+\s*\]?")
    with_commas = [value for value in column.sample if column.is_text and "," in value]
    is_decimal = with_commas and all(map(spaced.fullmatch, with_commas))
    return r"[^\s;\[\]]+" if is_decimal else _ENTRY


def _not_finite(value: str) -> str:
    return f"NOT coalesce(isfinite({value}), false)"


def take_number(selection: Selection, table: Table, column: Column, name: str) -> None:
    selection.values[name] = number(table, column, "FLOAT")
    reason, hint = f'have no finite number under "{column.name}"', number_hint(table, [column], SKIP_HINT)
    selection.checks.append(Check(_not_finite(name), reason, True, column.sql, hint))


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
    formats = [day + clock for day in [*_day_and_month(table, column), *_NAMED_MONTHS] for clock in CLOCKS]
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
    advice = advise_format(table, text(column), examples[0].string, "%Y") or "Set data.time_format."
    raise UserError(
        f'{table.name} has dates like "{examples[0].string}" under "{column.name}", and none shows whether the day or '
        f"the month comes first. {advice}"
    )


def take_time(selection: Selection, table: Table, column: Column, time_format: str | None) -> None:
    selection.values["time"] = time(table, column, time_format)
    hint = "Mend it, set data.time_format, or set data.skip_bad_rows=true."
    short = [value for value in column.sample if _SHORT_DATE.fullmatch(value)] if time_format is None else []
    if 2 * len(short) > len(column.sample) and (advice := advise_format(table, text(column), short[0], "%y")):
        hint = f"A year of two digits does not show the order of a date. {advice}"
    selection.checks.append(Check(_not_finite("time"), f'have no time under "{column.name}"', True, column.sql, hint))


def take_filter(selection: Selection, table: Table, key: str, condition: str, time_format: str | None) -> None:
    """`column operator value`. The value is never SQL: it is compared as text, or in order as a number or a date."""
    match = _CONDITION.fullmatch(condition)
    if not match:
        raise UserError(f'{key} is "{condition}". Write it like "event = buy", "price >= 10" or "country in DE, FR".')
    name, operator, value = match[1], match[2].strip(), match[3]
    column = _filtered_column(table, key, name, condition[match.end(1) :])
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


def _filtered_column(table: Table, key: str, name: str, rest: str) -> Column:
    """By name or, where no column has that name, by position. `rest` is the operator and the value."""
    if any(name == column.name or plain(name) == plain(column.name) for column in table.columns):
        return table.named(key, name)
    if name.isdecimal() and int(name) < len(table.columns):
        return table.columns[int(name)]

    def has_value(column: Column) -> bool:
        return any(isinstance(cell, str) and cell in re.split(r"\s*[=,]\s*|\sin\s", rest) for cell in column.sample)

    fits = has_value if any(map(has_value, table.columns)) else lambda column: True
    raise table.lacks(
        f'column "{name}"', key, [table.names_like(name)], fits, lambda each: table.reference(each) + rest
    )


def _unquoted(value: str) -> str:
    return re.sub(r"""^(["'])(.*)\1$""", r"\2", value.strip())


def _seconds(value: str, key: str) -> float:
    try:
        moment = datetime.fromisoformat(_unquoted(value))
    except ValueError as error:
        raise UserError(f'{key} compares with "{value}", which is no number and no date like 2024-12-31.') from error
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
