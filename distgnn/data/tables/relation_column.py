"""`data.relation`: a column that names each row's relation, so that one table holds many."""

import unicodedata
from dataclasses import replace

import numpy as np
import pyarrow as pa

from distgnn.data.io import values
from distgnn.data.io.columns import Column
from distgnn.data.io.selection import Selection
from distgnn.data.io.table import Table
from distgnn.data.out_of_core import spill
from distgnn.data.raw_graph import RawEdges, Report
from distgnn.data.source import require
from distgnn.data.tables.specs import EdgeTable, Keys
from distgnn.graph.schema import MAX_RELATIONS


class RelationReader:
    """Call `select` for each table, `add` for each batch of rows, and then `divided`."""

    def __init__(self, name: str, spec: EdgeTable, keys: Keys) -> None:
        assert spec.relation is not None
        self._column, self._key = spec.relation, keys("relation")
        self._prefix = "" if keys.prefix == "data" else f"{name}_"  # two entries of data.edges may share values
        self._codes: dict[str, int] = {}
        self._rows = spill.GrowingArray(np.int32)
        for key in ("edge_label", "edge_features"):
            require(
                getattr(spec, key) is None,
                f"{keys(key)} does not go with {self._key}. Drop one, or give data.edges an entry for each relation, "
                "with a filter that picks its rows.",
            )

    def column(self, table: Table) -> Column:
        column = table.named(self._key, self._column)
        table.taken["relation"] = column.name
        return column

    def select(self, table: Table, selection: Selection) -> None:
        values.take_relation(selection, self.column(table))

    def may_hold(self, relation: str) -> bool:
        return relation.startswith(self._prefix)

    def add(self, batch: pa.RecordBatch) -> None:
        encoded = batch["relation"].dictionary_encode()
        codes = [self._codes.setdefault(name, len(self._codes)) for name in encoded.dictionary.to_pylist()]
        require(
            len(self._codes) <= MAX_RELATIONS,
            f'{self._key} names a column with over {MAX_RELATIONS:,} values, such as "{next(iter(self._codes), "")}". '
            "A graph cannot have so many relations. Check that it is the column of edge types.",
        )
        self._rows.append(np.array(codes, np.int32)[encoded.indices.to_numpy()])

    def _warn_of_spellings(self, report: Report) -> None:
        spelled: dict[str, str] = {}
        for name in sorted(self._codes):
            first = spelled.setdefault(" ".join(unicodedata.normalize("NFKC", name).casefold().split()), name)
            if first != name:
                report.warn(
                    f"{first!a} and {name!a} are two relations, which differ only in case, spaces or Unicode form. "
                    f"If they mean the same, write them alike in the column of {self._key}."
                )
                return

    def divided(self, edges: RawEdges, report: Report) -> list[RawEdges]:
        """The table's rows as a relation for each value, in the order of their names."""
        self._warn_of_spellings(report)
        parts = edges.by_type(self._rows.array, [self._prefix + value for value in self._codes])
        parts.sort(key=lambda part: part.name)
        if edges.reverse is None or edges.symmetric:
            return [replace(part, reverse=edges.reverse and part.name) for part in parts]
        taken = {part.name for part in parts}
        for part in parts:
            part.reverse = f"rev_{part.name}"
            while part.reverse in taken:  # the column has both x and rev_x
                part.reverse += "_"
            taken.add(part.reverse)
        return parts
