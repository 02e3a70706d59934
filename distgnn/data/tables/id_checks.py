"""Refusing ids that are probably no ids, such as `NULL`, `Total` or a header's names, or that are one id spelled twice.

`data.keep_ids` names those that are real, and `data.missing` those whose rows are dropped. The checks look at the
distinct ids, so none reads a file again.
"""

import re
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from distgnn.data.io.columns import Column
from distgnn.data.io.database import Database, literal
from distgnn.data.io.names import override
from distgnn.data.io.selection import Selection
from distgnn.data.io.table import Table
from distgnn.data.out_of_core import chunked, strings
from distgnn.data.raw_graph import RawNodes, Report, counted
from distgnn.data.tables.id_index import IdIndex
from distgnn.system.errors import UserError

_GAP = r"(?i:null|\(null\)|na|#?n/a|<na>|nan|none|nil|undefined|\\n|-|\?|#ref!)"
_REMARK = r"(?i:(grand |sub-?)?totals?:?|sum|summe|gesamt|average|(#+|%+|--|//) .*)"
_ROUNDED = r"\d([.,]\d+)?[eE]\+(1[1-9]|[2-9]\d)"  # a spreadsheet shows numbers of 12 digits and more like this
_GROUPED = r"[1-9]\d{0,2}((['\x{a0}, ]\d{3})+|(\.\d{3}){2,})"  # a whole number with marks between its thousands
_ONLY_A_GAP = r"NULL|NaN|.*[/\\(<!].*"  # the other gaps are words or signs too
_VOCABULARY = 1000  # among so many words, some are likely to be "none" or "total"
_UNLIKELY = 0.02  # the chance below which a coincidence is not believed


def drop_missing_ids(selection: Selection, table: Table, *names: str) -> None:
    """Leave out the rows where one of the selection's ids `names` is a gap or a remark that `data.missing` lists.

    Other entries of `data.missing`, such as -1, are about labels and features, and may well be ids.
    """
    marks = [mark.lower() for mark in table.reading.missing if re.fullmatch(f"{_GAP}|{_REMARK}", mark)]
    if marks:
        missing = (
            f"({_among(f'lower({name})', marks)} AND NOT {_among(name, table.reading.keep_ids)})" for name in names
        )
        selection.leave_out(" OR ".join(missing), "have an id that data.missing lists")


def check_edge_ids(table: Table, ends: tuple[Column, Column], named: dict[int, str], report: Report) -> None:
    """`named` has the result of `IdIndex.named_in` for the ends 0 and 1, or for those that may hold text."""
    for side, ids in named.items():
        if not ends[side].is_integer:
            _check_values(table, ids, "n = 1" if side == 0 else "false", report)
    if len(named) == 2 and _may_be_header(table, ends):
        firsts = [column.sample[0] for column in ends]
        facts = f"sum(n) FILTER ({_among('id', firsts)}), count(*) FILTER (n = 1) / sum(n)"
        (first_src, single_src), (first_dst, single_dst) = (
            table.database.rows(f"SELECT {facts} FROM {ids}")[0] for ids in named.values()
        )
        if first_src == first_dst == 1:
            fix = "set data.header=true; if not, data.header=false. If only some files have one, delete it there"
            _refuse_header(table, ends, single_src * single_dst, fix, report)


def check_node_ids(table: Table, column: Column, index: IdIndex, report: Report) -> None:
    """Check the rows of a node table that no edge names."""
    if column.is_integer:
        return
    ids = f"(SELECT *, 1 AS n, false AS listed FROM {index.table(index.listed)})"
    is_idle = f"code NOT IN (SELECT code FROM {index.named})"
    _check_values(table, ids, "true", report, only=is_idle)
    if _may_be_header(table, [column]):
        is_first = f"bool_or({is_idle} AND id = {literal(column.sample[0])})"
        first_is_idle, share = table.database.rows(f"SELECT {is_first}, avg(({is_idle})::INTEGER) FROM {ids}")[0]
        if first_is_idle:
            fix = 'call its column of ids "id"; if not, add a header that does, or set data.header=false'
            _refuse_header(table, [column], share, fix, report)


def _among(value: str, choices: Sequence[str]) -> str:
    return f"{value} IN ({', '.join(map(literal, choices))})" if choices else "false"


def _check_values(table: Table, ids: str, may_be_remark: str, report: Report, only: str = "true") -> None:
    """`ids` is SQL for distinct ids, with `n`, their numbers of rows, and `listed`: whether a node table has them."""
    reading = table.reading
    kind = (
        f"CASE WHEN regexp_full_match(id, {literal(_GAP)}) THEN 'a missing value' "
        f"WHEN {may_be_remark} AND regexp_full_match(id, {literal(_REMARK)}) THEN 'a total or a remark' "
        f"WHEN regexp_full_match(id, {literal(_ROUNDED)}) THEN 'rounded' END"
    )
    found = table.database.rows(
        f"SELECT id, n, listed, {kind} AS kind FROM {ids} WHERE kind IS NOT NULL AND {only} "
        "QUALIFY row_number() OVER (PARTITION BY kind ORDER BY n DESC, id) <= 50 ORDER BY n DESC, id"
    )
    rounded = [name for name, _, _, kind in found if kind == "rounded"]
    if rounded and not any(re.fullmatch(_ROUNDED, name) for name in reading.keep_ids):
        raise UserError(
            f'{table.name} has ids like "{rounded[0]}". That is how a spreadsheet rounds long numbers, which merges '
            "different ids into one. Export the file again from its source, with the ids as text. If such ids are "
            f"real, name one, as in {override('data.keep_ids', [*reading.keep_ids, rounded[0]])}."
        )
    odd = [row for row in found if row[3] != "rounded" and row[0] not in reading.keep_ids]
    if not odd:
        return
    words, share, usual = table.database.rows(
        f"SELECT count(*) FILTER (is_word), avg(is_word::INTEGER), avg(n) "
        f"FROM (SELECT n, NOT regexp_matches(id, '\\d') AS is_word FROM {ids})"
    )[0]
    refused = {}
    for name, rows, is_listed, kind in odd:
        is_word = share > 0.5 and not re.fullmatch(_ONLY_A_GAP, name) and (kind == "a missing value" or name.isalpha())
        if not is_word or not (is_listed or (words >= _VOCABULARY and rows <= 10 * usual)):
            refused[name] = rows, kind
        elif not is_listed:
            report.warn(
                f'{table.name} has the id "{name}" in {counted(rows, "row")}, and {words:,} other words as ids, so it '
                f"was read as one of them. If it is {kind}, list it in data.missing."
            )
    if refused:
        names, rows = ", ".join(f'"{name}"' for name in refused), sum(rows for rows, _ in refused.values())
        kinds = " or ".join(dict.fromkeys(kind for _, kind in refused.values()))
        raise UserError(
            f"{table.name} has {names} as an id, in {counted(rows, 'row')}. That looks like {kinds}. To drop those "
            f"rows, set {override('data.missing', [*reading.missing, *refused])}; if it is a real id, "
            f"{override('data.keep_ids', [*reading.keep_ids, *refused])}."
        )


def _without_numbers(cell: str) -> str:
    return re.sub(r"\d+", "0", cell)


def _may_be_header(table: Table, columns: Sequence[Column]) -> bool:
    """Whether the first cells could be names: words with hardly a digit, and not the next row's with other digits."""
    dialect = table.form.dialect
    if table.has_header or table.reading.header is not None or dialect is None or dialect.lists:
        return False
    return all(
        len(column.sample) > 2
        and re.search(r"[^\W\d]", first := column.sample[0])
        and sum(map(str.isdigit, first)) < 3
        and _without_numbers(first) != _without_numbers(column.sample[1])
        for column in columns
    )


def _refuse_header(table: Table, columns: Sequence[Column], chance: float, fix: str, report: Report) -> None:
    """The first row names ids that nothing else does. `chance` is how likely that is for any row of this table.

    If it is likely, and the first ids look like the others, the row is taken for data.
    """
    cells = ", ".join(column.sample[0] for column in columns)
    message = f'The first row of {table.name}, "{cells}", names what no other row does. If it is a header, {fix}.'
    shapes = [[_without_numbers(cell) for cell in column.sample] for column in columns]
    stands_out = any(
        all("0" in shape for shape in others) and ("0" not in first or len(set(others)) == 1)
        for first, *others in shapes
    )
    if stands_out or chance < _UNLIKELY:
        raise UserError(message)
    report.warn(f"{message} It was read as data, since many rows are like that.")


def _simplified(ids: pa.Array) -> pa.Array:
    if not pc.all(pc.string_is_ascii(ids)).as_py():
        ids = pc.replace_substring_regex(pc.utf8_normalize(ids, "NFKD"), r"\p{Cf}", "")
    if pc.any(is_grouped := pc.match_substring_regex(ids, f"^{_GROUPED}$")).as_py():
        ids = pc.if_else(is_grouped, pc.replace_substring_regex(ids, r"\D", ""), ids)
    return pc.replace_substring_regex(pc.utf8_lower(ids), r"\.0*$|(\s)\s+", r"\1")


def check_spellings(database: Database, nodes: RawNodes, keep_ids: Sequence[str], report: Report) -> None:
    """Find ids that differ only in case, Unicode form, spaces, a final full stop, or the form of a number.

    Names and titles have a few such pairs that are really two things. Many of them are refused, and so is any number
    that is written in two ways, such as 2 and 2.0.
    """
    assert nodes.ids is not None
    if all(_simplified(ids).equals(ids) for ids in strings.pieces(nodes.ids, chunked.CHUNK)):
        return
    keys = strings.GrowingStrings(nodes.size)
    for ids in strings.pieces(nodes.ids, chunked.CHUNK):
        keys.append(_simplified(ids))
    table = database.register({"key": keys.array, "id": nodes.ids})
    is_number = f"bool_or(regexp_full_match(id, {literal(f'-?[0-9]+[.]0+|{_GROUPED}')}))"
    groups = (
        f"SELECT min(id) AS one, max(id) AS other, {is_number} AS is_number, "
        f"bool_or({_among('id', keep_ids)}) AS is_kept FROM {table} GROUP BY key HAVING count(*) > 1"
    )
    example = "first([one, other] ORDER BY is_number DESC, one)"
    cases, has_numbers, is_kept, pair = database.rows(
        f"SELECT count(*), bool_or(is_number), bool_or(is_kept), {example} FROM ({groups})"
    )[0]
    if not cases or is_kept:
        return
    one, other = (ascii(name)[1:-1] for name in pair)
    message = (
        f'The {nodes.name} ids "{one}" and "{other}" are two nodes, as in {counted(cases, "case")} of ids that look '
        "alike. If they mean the same, write them alike."
    )
    if has_numbers:
        message += " A column of floats or amounts changes how a number is written, so store ids as text."
    if has_numbers or cases > _UNLIKELY * nodes.size:
        fix = override("data.keep_ids", [*keep_ids, pair[0]])
        raise UserError(f"{message} If such ids do differ, name one, as in {fix}.")
    report.warn(message)
