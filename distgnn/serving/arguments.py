"""Checking the arguments of a query, and converting them to one form."""

import math
import os
from collections.abc import Iterable, Sized
from typing import Any

import pyarrow as pa

from distgnn import data
from distgnn.data.io.matrices import read_pairs
from distgnn.serving.ids import IdIndex
from distgnn.system.bounds import Count, converted
from distgnn.system.errors import UserError
from distgnn.system.memory import require_memory

PairTable = Any  # a mapping from an id to one value or several, a pandas or Arrow table, or the path of a table


def count_of(key: str, value: object) -> int:
    return value if type(value) is int and 0 < value < 2**31 else min(converted(key, value, Count), 2**31 - 1)


def require_room(asked: Sized | None, queries: IdIndex, among: Sized | None, items: IdIndex, k: int) -> None:
    """Refuse lists that would not fit in memory as one table. A row has a rank, a score, and two ids."""
    rows = len(queries.ids if asked is None else asked) * min(k, len(items.ids if among is None else among))
    require_memory(18 * rows, f"A table of {rows:,} rows", "Lower k, or name a file with out, which takes little.")


def is_chosen(key: str, value: object, choice: str) -> bool:
    """For an argument that is either "error" or `choice`."""
    if value not in ("error", choice):
        raise UserError(f"{key} cannot be {value!r}: it should be 'error' or '{choice}'.")
    return value == choice


def ids_of(ids: Any) -> list[str] | None:
    if ids is None:
        return None
    return [str(one) for one in ids] if isinstance(ids, Iterable) and not isinstance(ids, str) else [str(ids)]


def pairs_of(pairs: PairTable, key: str, roles: tuple[str, str]) -> pa.Table | None:
    """The pairs as two columns of text. A table is read as a file is, which takes longer than a mapping."""
    if pairs is None:
        return None
    if isinstance(pairs, str | os.PathLike):
        return read_pairs(os.fspath(pairs), key, roles)
    if hasattr(pairs, "columns") and len(pairs):
        return read_pairs(data.stage(pairs), key, roles)
    try:
        given = [] if hasattr(pairs, "columns") else pairs.items() if hasattr(pairs, "items") else pairs
        filled = ((one, others) for one, others in given if not (isinstance(others, float) and math.isnan(others)))
        rows = [(str(one), other) for one, others in filled for other in ids_of(others) or ()]
    except (TypeError, ValueError):
        raise UserError(f"{key} must be a mapping, a table or a file of ({', '.join(roles)}) pairs.") from None
    return pa.table({role: pa.array([row[place] for row in rows], pa.string()) for place, role in enumerate(roles)})
