"""Refusing an edge table whose first two columns would be taken for an edge's ends, and are something else.

Naming the columns of the ends always lets the user go on.
"""

import re
from collections.abc import Sequence
from itertools import pairwise

from distgnn.data.io.columns import Column
from distgnn.data.io.dialect import is_date, is_number, is_time
from distgnn.data.io.names import override
from distgnn.data.io.table import Table
from distgnn.data.source import require
from distgnn.data.tables.specs import EdgeTable, Keys, listed
from distgnn.system.errors import UserError

_ROWS = 10_000  # that are looked at
_FEW = 10  # distinct values, such as ratings or kinds of event


def check_layout(table: Table, ends: tuple[Column, Column], spec: EdgeTable, keys: Keys) -> None:
    """Call it when all columns that have a role are in `table.taken`."""
    if spec.src is not None or spec.dst is not None:
        return
    as_given = " ".join(
        f"{keys(end)}={table.columns.index(each)}" for end, each in zip(("src", "dst"), ends, strict=True)
    )
    _check_sides(table, ends, spec, keys, as_given)
    if table.is_matrix and (ends[0].name, ends[1].name) in (("column0", "column1"), ("0", "1")):
        raise UserError(f"{table.matrix_advice} If it does list pairs, set {as_given}.")
    if table.has_header or len(table.columns) < 3 or spec.relation is not None:
        return
    third_column = table.columns[2]
    roles = [*table.taken.values(), spec.edge_label, spec.edge_features, spec.head_features, spec.edge_id]
    if any(name in (2, third_column.name) for names in roles for name in listed(names)):
        return
    first, second, third = table.first_cells(table.columns[:3], _ROWS)
    one_type = spec.src_type == spec.dst_type
    start = f"{table.name} has no header, so its first two columns would be the pair."
    if _is_first_no_end(first, second, third, one_type):
        time = f" {keys('time')}=0" if _ascends(first) or all(map(is_time, first)) else ""
        raise UserError(
            f'{start} But the first, with values like "{first[0]}", looks like a time or a row number. If so, set '
            f"{keys('src')}=1 {keys('dst')}=2{time}; if not, {as_given}."
        )
    if _is_second_a_relation(first, second, third, one_type):
        typed = "" if "src" in keys.renamed else f", or {keys('relation')}=1 to keep the relations apart"
        raise UserError(
            f'{start} But the second repeats values like "{second[0]}", as in rows of head, relation and tail. If the '
            f"third is the other end, set {keys('src')}=0 {keys('dst')}=2{typed}; if not, {as_given}."
        )


def is_directed(table: Table, given: bool | None, keys: Keys, typed: bool) -> bool:
    """What the key `directed` says, or else the graph file. Other tables are undirected unless `typed`."""
    file = table.files.first
    require(
        not given or file.directed is not False,
        f"{table.name} holds an undirected graph, whose edges start at either end. Set {keys('directed')}=false.",
    )
    return next(each for each in (given, file.directed, typed) if each is not None)


def _check_sides(table: Table, ends: tuple[Column, Column], spec: EdgeTable, keys: Keys, as_given: str) -> None:
    """Refuse a file that has two kinds of node where the relation has one, or the reverse."""
    file = table.files.first
    if file.is_bipartite and spec.src_type == spec.dst_type:
        two_types = f"data=interactions {override('data.path', table.name)}"
        two_types = two_types if keys.prefix == "data" else f"{keys('src_type')} and {keys('dst_type')} to two types"
        raise UserError(
            f"{table.name} is bipartite: it numbers the two ends of its edges apart, so that 1 on one side is not 1 on "
            f"the other. Set {two_types}. If the numbers do mean the same nodes, set {as_given}."
        )
    if file.directed is False and spec.src_type != spec.dst_type:
        sources, destinations = table.first_cells(ends, _ROWS)
        if both := set(sources) & set(destinations):
            raise UserError(
                f'{table.name} holds an undirected graph, and does not say whether "{min(both)}" is a {spec.src_type} '
                f"or a {spec.dst_type}. Give each node the attribute bipartite, 0 for a {spec.src_type} and 1 for a "
                f"{spec.dst_type}, or make the graph directed."
            )


def _ascends(cells: Sequence[str]) -> bool:
    numbers = [float(cell) for cell in cells if re.fullmatch(r"\d+(\.\d+)?", cell)]
    return len(numbers) == len(cells) and all(a <= b for a, b in pairwise(numbers))


def _overlap(one: Sequence[str], other: Sequence[str]) -> float:
    """The Jaccard index of two columns' values."""
    return len({*one} & {*other}) / len({*one, *other})


def _is_first_no_end(first: list[str], second: list[str], third: list[str], one_type: bool) -> bool:
    """Whether the first column holds dates or ascending Unix times, or lacks the ids that the next two share."""
    if all(map(is_date, first)) and all(re.search(r"\b\d{4}\b", cell) for cell in first):
        return not any(map(is_date, second))
    if len(set(third)) <= _FEW or any(map(_is_amount_or_time, third)):
        return False
    if _ascends(first) and all(re.fullmatch(r"1\d{9}(\d{3})?(\.\d+)?", cell) for cell in first):
        return not any(map(is_time, second))
    return one_type and _overlap(second, third) > 0.5 and _overlap(first, second) < 0.25


def _is_second_a_relation(first: list[str], second: list[str], third: list[str], one_type: bool) -> bool:
    """Whether the second column repeats a few values, and the third has more, which look like the first's ids."""
    heads, kinds, tails = set(first), set(second), set(third)
    if any(map(_is_amount_or_time, tails)) or is_number(third[0]) != is_number(first[0]):
        return False
    shares_ids = not heads.isdisjoint(tails)
    is_far_fewer = 10 * len(kinds) <= min(len(heads), len(tails))
    if any(map(is_number, kinds)):
        return one_type and shares_ids and is_far_fewer
    if 3 * len(kinds) > 2 * min(len(tails), len(second)) or not kinds.isdisjoint(heads):
        return False
    return len(kinds) <= _FEW or (shares_ids and (is_far_fewer or not is_number(third[0])))


def _is_amount_or_time(cell: str) -> bool:
    return is_time(cell) or re.fullmatch(r"-?\d+[.,]\d+", cell) is not None
