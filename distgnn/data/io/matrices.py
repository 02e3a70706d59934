"""Reading auxiliary files: lists of ids or pairs, a matrix of numbers, a row of counts."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from distgnn.data.io.database import connect
from distgnn.data.io.dialect import WHOLE_LINE, Reading
from distgnn.data.io.names import EVIDENT, plain
from distgnn.data.io.selection import Selection
from distgnn.data.io.table import Table
from distgnn.data.io.values import take_id
from distgnn.data.out_of_core import spill
from distgnn.data.raw_graph import Report
from distgnn.data.source import require

_PLAIN = Reading(lists=False, has_keys=False)  # no data key governs these files


def read_ids(path: str) -> list[str]:
    """The column of ids in a table with a header, or else a text file's lines."""
    with connect() as database:
        table = Table(database, path, "The list of ids", _PLAIN)
        if not table.has_header or (table.form.dialect and table.form.dialect.separator == " "):
            table = Table(database, path, "The list of ids", replace(_PLAIN, separator=WHOLE_LINE))
        evident = [each for role in ("id", "user", "item") for each in EVIDENT[role][0]]
        columns = [column for column in table.columns if plain(column.name) in evident] or table.columns
        names = ", ".join(column.name for column in columns)
        require(len(columns) == 1, f"{path} has the columns {names}. Give a file with one column of ids.")
        selection = Selection()
        take_id(selection, columns[0], "id", "id")
        found = table.read_whole(selection, ["id"])
    require(len(found), f"{path} has no rows.")
    return found.column(0).to_pylist()


def read_pairs(path: str, key: str, roles: tuple[str, str]) -> pa.Table:
    """Two columns of ids as text: those whose names suit the `roles`, or else the file's only two, in their order."""
    with connect() as database:
        table = Table(database, path, key, replace(_PLAIN, names=frozenset(roles)))
        found = [table.find(key, None, EVIDENT.get(role, [{role}])) for role in roles]
        selection = Selection()
        for role, column in zip(roles, table.pair(found, key, roles), strict=True):
            take_id(selection, column, f"{role}_id", role)
        selection.checks = [replace(check, fault=False) for check in selection.checks]  # a gap pairs nothing
        return table.read_whole(selection, selection.values)


def read_matrix(path: Path, kind: str, report: Report) -> np.ndarray:
    """A headerless CSV of `kind`: BIGINT, finite FLOAT, or LABEL, which is FLOAT with NaN for a gap."""
    with connect() as database:
        table = Table(database, str(path), "data.path", replace(_PLAIN, separator=",", header=False))
        cells = ", ".join(f"TRY_CAST({column.sql} AS {kind.replace('LABEL', 'FLOAT')})" for column in table.columns)
        selection, width = Selection({"cells": f"[{cells}]"}), len(table.columns)
        if kind != "LABEL":
            sound = f"list_count(cells) = {width} AND isfinite(list_sum(cells)::DOUBLE)"
            selection.refuse(f"NOT ({sound})", "have a field that is no finite number", hint="Mend it.")
        table.taken["columns"] = [column.name for column in table.columns]
        selection.keeps_empty_rows = kind == "LABEL"  # pandas writes a missing label as ""
        count = table.check(selection, report)
        require(count, f"{path} has no rows.")
        matrix, done = spill.zeros((count, width), np.int64 if kind == "BIGINT" else np.float32), 0
        for batch in table.batches(selection, ["cells"], count):
            matrix[done : done + len(batch)] = batch.column(0).flatten().to_numpy(False).reshape(-1, width)
            done += len(batch)
    return matrix


def read_counts(path: Path) -> dict[str, int]:
    with connect() as database:
        columns = Table(database, str(path), "data.path", replace(_PLAIN, separator=",", header=True)).columns
    sound = all(column.sample and column.sample[0].isdecimal() for column in columns)
    require(sound, f"{path} must have a row of node types and a row of their sizes.")
    return {column.name: int(column.sample[0]) for column in columns}
