"""Warnings about suspicious ids, such as `NULL`, or two that differ only in case.

Each looks at the distinct ids or at the first rows, so none reads a file again.
"""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distgnn.data.io.columns import Column
from distgnn.data.io.database import Database, literal
from distgnn.data.io.dialect import is_time
from distgnn.data.io.names import override
from distgnn.data.io.table import Table
from distgnn.data.out_of_core import chunked, strings
from distgnn.data.raw_graph import RawNodes, Report, counted
from distgnn.data.tables.id_index import IdIndex
from distgnn.data.tables.specs import EdgeTable, Keys, listed

_GAPS = ("null", "(null)", "na", "n/a", "#n/a", "<na>", "nan", "none", "nil", "undefined", "\\n", "-", "?", "#ref!")
_ROUNDED = r"\d([.,]\d+)?[eE]\+\d\d"
_REMARK = r"(?i)(grand |sub-?)?totals?:?|sum|summe|gesamt|average|(#+|%+|--|//) .*"


def warn_of_ends(
    table: Table, ends: tuple[Column, Column], named: dict[int, str], spec: EdgeTable, keys: Keys, report: Report
) -> None:
    """`named` has SQL for the ends 0 and 1, or those that may be text: the distinct ids, with the rows `n` of each."""
    if all(column.is_integer for column in ends):
        return
    sides = " UNION ALL ".join(f"SELECT {side} AS side, id, n FROM {ids}" for side, ids in named.items())
    firsts = [column.sample[0] if column.is_text and column.sample else "" for column in ends]
    found = table.database.rows(
        f"SELECT side, id, n, CASE WHEN lower(id) IN ({', '.join(map(literal, _GAPS))}) THEN 'gap' "
        f"WHEN regexp_full_match(id, {literal(_ROUNDED)}) THEN 'rounded' "
        f"WHEN side = 0 AND n = 1 AND regexp_full_match(id, {literal(_REMARK)}) THEN 'remark' "
        f"WHEN id IN ({', '.join(map(literal, firsts))}) THEN 'first' END AS kind "
        f"FROM ({sides}) WHERE kind IS NOT NULL "
        "QUALIFY row_number() OVER (PARTITION BY side, kind ORDER BY n DESC, id) <= 50 ORDER BY side, n DESC, id"
    )

    def of_kind(wanted: str, sides: Sequence[int] = (0, 1)) -> list[tuple[str, int]]:
        return [(name, count) for side, name, count, kind in found if kind == wanted and side in sides]

    if gaps := of_kind("gap"):
        conditions = [
            f"{table.reference(column)} not in {', '.join(name for name, _ in own)}"
            for side, column in enumerate(ends)
            if (own := of_kind("gap", [side]))
        ]
        names = ", ".join(dict.fromkeys(f'"{name}"' for name, _ in gaps))
        report.warn(
            f"{table.name} has {names} as an id, {counted(sum(count for _, count in gaps), 'time')}. If that stands "
            f"for a missing value, drop those rows with {override(keys('filter'), listed(spec.filter) + conditions)}."
        )
    if rounded := of_kind("rounded"):
        report.warn(
            f'{table.name} has ids like "{rounded[0][0]}". That is how a spreadsheet rounds long numbers, which merges '
            "different ids into one. Export the file again from its source, with the ids as text."
        )
    if remarks := of_kind("remark"):
        report.warn(_remark(table, remarks[0][0]))
    if sorted(of_kind("first")) == sorted((name, 1) for name in firsts) and _may_be_header(table, ends):
        fix = "set data.header=true; if not, data.header=false. "
        fix += "Either holds for all files, so where they differ, delete the row"
        report.warn(_header(table, ", ".join(firsts), fix))


def _remark(table: Table, name: str) -> str:
    return f'{table.name} has a row with the id "{name}". If that is a total or a remark, delete the row.'


def _header(table: Table, cells: str, fix: str) -> str:
    return (
        f'The first row of {table.name}, "{cells}", was read as data, but no other row names that. If it is a header, '
        f"{fix}."
    )


def _may_be_header(table: Table, columns: Sequence[Column]) -> bool:
    """Whether the first cells could be names: words with hardly a digit, and not the next row's with other digits."""
    dialect = table.form.dialect
    if table.has_header or table.reading.header is not None or dialect is None or dialect.lists:
        return False
    return all(
        len(column.sample) > 2
        and re.search(r"[^\W\d]", first := column.sample[0])
        and sum(map(str.isdigit, first)) < 3
        and re.sub(r"\d+", "0", first) != re.sub(r"\d+", "0", column.sample[1])
        for column in columns
    )


def warn_of_triples(table: Table, ends: tuple[Column, Column], spec: EdgeTable, keys: Keys, report: Report) -> None:
    """Of `head relation tail` or `user event item` without a header, the first two columns are not the pair."""
    if table.has_header or spec.dst is not None or len(table.columns) < 3 or list(ends) != table.columns[:2]:
        return
    first, second, third = table.columns[:3]
    if second.is_numeric or third.is_numeric != first.is_numeric or third.name in table.taken.values():
        return
    if any(is_time(cell) or re.fullmatch(r"-?\d+[.,]\d+", cell) for cell in third.sample):
        return
    words, others = set(second.sample), set(third.sample)
    if (
        3 * len(words) <= 2 * len(others)
        and 3 * len(words) <= 2 * len(second.sample)
        and words.isdisjoint(first.sample)
    ):
        report.warn(
            f'{table.name} has no header, so its first two columns are the pair. But the second repeats words like "'
            f'{second.sample[0]}", as in rows of head, relation and tail. If the third is the other end, set '
            f"{keys('src')}=0 {keys('dst')}=2; if not, {keys('dst')}=1."
        )


def warn_of_idle_rows(table: Table, column: Column, index: IdIndex, report: Report) -> None:
    """Rows of a node table that no edge names and that look like no node."""
    if column.is_integer:
        return
    header = f"code = 0 AND {_may_be_header(table, [column])}"
    odd = f"FROM {index.table(index.listed)} WHERE {header} OR regexp_full_match(id, {literal(_REMARK)})"
    for found, is_header in table.database.rows(
        f"SELECT id, {header} FROM ({odd}) ANTI JOIN {index.named} USING (code) ORDER BY code LIMIT 2"
    ):
        report.warn(_header(table, found, 'call its column of ids "id"') if is_header else _remark(table, found))


def _simplified(ids: pa.Array) -> pa.Array:
    if not pc.all(pc.string_is_ascii(ids)).as_py():
        ids = pc.replace_substring_regex(pc.utf8_normalize(ids, "NFKD"), r"\p{Cf}", "")
    return pc.replace_substring_regex(pc.utf8_lower(ids), r"\.0*$|(\s)\s+", r"\1")


def warn_of_twins(database: Database, nodes: RawNodes, report: Report) -> None:
    """Ids that differ only in case, Unicode form, spaces, a final full stop or the `.0` of a float."""
    assert nodes.ids is not None
    if all(_simplified(ids).equals(ids) for ids in strings.pieces(nodes.ids, chunked.CHUNK)):
        return
    keys = strings.GrowingStrings(nodes.size)
    for ids in strings.pieces(nodes.ids, chunked.CHUNK):
        keys.append(_simplified(ids))
    table = database.register({"key": keys.array, "node": chunked.arange(nodes.size, np.int32)})
    shared = f"SELECT min(node) AS node FROM {table} GROUP BY key HAVING count(*) > 1"
    cases, first = database.rows(f"SELECT count(*), min(node) FROM ({shared})")[0]
    if cases:
        second = pc.index(keys.array, keys.array[first], start=first + 1).as_py()
        one, other = (ascii(nodes.ids[node].as_py())[1:-1] for node in (first, second))
        floats = " A column of floats writes 2 as 2.0, so store ids as integers or text." * bool(
            re.search(r"\.0+$", one) or re.search(r"\.0+$", other)
        )
        report.warn(
            f'The {nodes.name} ids "{one}" and "{other}" are two nodes, as in {counted(cases, "case")} of ids '
            f"that look alike. If they mean the same, write them alike.{floats}"
        )
