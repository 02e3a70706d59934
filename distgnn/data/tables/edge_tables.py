"""Reading a relation's tables, in two passes: the first checks and counts the rows, and the second reads them."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np
import pyarrow as pa

from distgnn.data.io import values
from distgnn.data.io.columns import Column
from distgnn.data.io.database import Database, literal
from distgnn.data.io.dialect import is_time
from distgnn.data.io.names import EVIDENT, TRIPLE_ENDS, for_type, plain
from distgnn.data.io.selection import Selection
from distgnn.data.io.table import Table
from distgnn.data.io.times import NO_TIME, holds_dates
from distgnn.data.out_of_core import spill
from distgnn.data.raw_graph import TEST, TRAIN, VAL, RawEdges, Report, check_size, pack, reverse_name
from distgnn.data.source import COLUMN_OR_RANDOM, TargetSpec
from distgnn.data.tables.edge_labels import ExampleReader, cell_reader
from distgnn.data.tables.feature_cells import CellReader
from distgnn.data.tables.filters import take_filter
from distgnn.data.tables.id_checks import check_edge_ids, drop_missing_ids
from distgnn.data.tables.id_index import DenseIds, IdIndex
from distgnn.data.tables.layout_checks import check_layout, is_directed
from distgnn.data.tables.relation_column import RelationReader
from distgnn.data.tables.specs import FileSource, GraphTables, listed
from distgnn.data.tables.weights import decay, take_weight
from distgnn.system.errors import UserError

_NO_IDS = {name for role in ("time", "rating", "weight", "split") for name in EVIDENT[role][0]}


def split_column(table: Table, split: str) -> Column | None:
    """The table's column with the user's own split, if it has one: `split`, or the one that `data.split` names."""
    name = "split" if split in ("auto", COLUMN_OR_RANDOM) else plain(split)
    return None if split in ("random", "last", "time") else table.find("data.split", None, [{name}])


@dataclass
class Scan:
    """One of a relation's tables, with what is selected from it and how many of its rows are kept."""

    table: Table
    selection: Selection
    held_out: bool  # whether it is the table of val_path or test_path
    names: list[str]  # of the selected values that the readers of features and labels need
    kept: int = 0


class EdgeReader:
    """The constructor chooses the columns, but for those of times. Then call `check` and `read`."""

    def __init__(
        self,
        database: Database,
        name: str,
        plan: GraphTables,
        source: FileSource,
        target_spec: TargetSpec,
        labelled: bool,
    ) -> None:
        self.name, self.plan, self.source, self.target_spec = name, plan, source, target_spec
        self.spec, self.keys = plan.edges[name]
        self.dated, reading = False, source.reading()
        self.examples = ExampleReader(name, self.spec, self.keys, source, target_spec) if labelled else None
        self.types = None if self.spec.relation is None else RelationReader(name, self.spec, self.keys)
        self.cells: CellReader  # set when the first table is selected
        self.scans: list[Scan] = []
        self._columns: dict[Table, tuple[Column, Column]] = {}  # of the two ends
        for split, key in ((TRAIN, "path"), (TRAIN, "append"), (VAL, "val_path"), (TEST, "test_path")):
            if (paths := getattr(self.spec, key)) is None:
                continue
            table = Table(database, paths, self.keys(key), reading)
            if table.is_empty:
                raise UserError(f"{table.name} has no rows.")
            if table.form.dialect and table.form.dialect.lists:
                reading = replace(reading, lists=True)  # in a held-out file, all lists may be equally long
            selection = self._selection(table, split)
            names = self.cells.names if table in self.cells.used else []
            if self.types is not None:
                names = [*names, "relation"]
            if self.examples is not None:
                names = names + self.examples.select(table, selection, is_first=not self.scans)
            self.scans.append(Scan(table, selection, split != TRAIN, names))
        self.has_split = any("split" in scan.selection.values for scan in self.scans)

    def _ends(self, table: Table) -> tuple[Column, Column]:
        """The columns of sources and destinations: named by a key, or with evident names, or else the first two."""
        found: dict[str, Column | None] = {}
        types = {"src": self.spec.src_type, "dst": self.spec.dst_type}
        roles = {end: self.keys.renamed.get(end, end) for end in types}
        for end, role in roles.items():
            evident = for_type(types[end], end) if role == end and len(set(types.values())) > 1 else EVIDENT[role]
            evident = (*evident, {TRIPLE_ENDS[end]}) if self.types else evident
            found[end] = table.find(self.keys(end), getattr(self.spec, end), evident)
        table.taken |= {roles[end]: column.name for end, column in found.items() if column}
        typed_by = self.types.column(table) if self.types else None
        named = [each for each in table.data_columns if each is not typed_by]
        by_place = not table.has_header or len(named) == 2 or [each.name for each in named[:2]] == ["0", "1"]
        for end, role in roles.items():
            free = [
                column for column in named[:2] if column not in found.values() and plain(column.name) not in _NO_IDS
            ]
            moved = any(column is not None and column not in named[:2] for column in found.values())
            column = found[end] or (free[0] if by_place and free and not moved and len(named) > 1 else None)
            if column is None:
                raise table.lacks(f"evident {role} column", self.keys(end), fits=_may_hold_ids)
            found[end], table.taken[role] = column, column.name
        src, dst = found["src"], found["dst"]
        assert src is not None and dst is not None
        for (key, column), (other, same) in combinations((found | {"relation": typed_by}).items(), 2):
            if column is not None and column is same:
                raise UserError(f'{self.keys(key)} and {self.keys(other)} are both the column "{column.name}".')
        return src, dst

    def _rating(self, table: Table) -> Column:
        """Without a header, the ratings are the only other column of numbers that are no Unix times."""
        column = table.find("data.rating", self.plan.rating, EVIDENT["rating"])
        if column is None and not table.has_header:
            free = [each for each in table.columns if each.name not in table.taken.values() and each.sample]
            fitting = [each for each in free if each.is_numeric and not all(map(is_time, each.sample))]
            column = fitting[0] if len(fitting) == 1 else None
        if column is None:
            raise table.lacks("evident rating column", "data.rating", fits=lambda each: each.is_numeric)
        table.taken["rating"] = column.name
        return column

    def _pairs(self, table: Table, same_columns: bool) -> Selection:
        """Select both ends of the rows that pass `filter` and `min_rating`. Without `same_columns`, all pass."""
        selection = Selection()
        src, dst = self._columns[table] = self._ends(table)
        if table.has_header and src.is_text and dst.is_text:
            again = f"{src.sql} = {literal(src.name)} AND {dst.sql} = {literal(dst.name)}"
            selection.leave_out(again, "repeat the header")
        for condition in listed(self.spec.filter) if same_columns else []:
            take_filter(selection, table, self.keys("filter"), condition, self.source.time_format)
        for end, column in (("src", src), ("dst", dst)):
            values.take_id(selection, column, end, self.keys.renamed.get(end, end))
        drop_missing_ids(selection, table, "src", "dst")
        if self.types is not None:
            self.types.select(table, selection)
        if self.plan.min_rating is not None and same_columns:
            values.take_number(selection, table, self._rating(table), "stars")
            low = f"stars < {literal(self.plan.min_rating)}::FLOAT"
            selection.leave_out(low, f"are rated below {self.plan.min_rating:g}")
        return selection

    def _selection(self, table: Table, split: int) -> Selection:
        """All that is read of a table but its times and labels. A held-out file may have only the pairs or triples."""
        same_columns = split == TRAIN or len(table.columns) > 2 + bool(self.types)
        serving = self.target_spec.everything
        selection = self._pairs(table, same_columns)
        if same_columns:
            take_weight(selection, table, self.spec, self.keys, self.examples is not None)
            if not self.scans:
                self.cells = cell_reader(table, self.name, self.spec, self.keys, self.source, serving, "edge_features")
            # Rows that are yet to be scored have no label, nor any other column that tells of their outcome.
            unscored = self.examples is not None and serving and not self.examples.label_columns(table)
            self.cells.select(selection, table, self.keys("edge_features"), gaps=unscored)
        if split != TRAIN:
            selection.values["split"] = f"{split}::TINYINT"
            return selection
        if self.spec.time not in (None, NO_TIME):
            table.find(self.keys("time"), self.spec.time)
        if own := split_column(table, self.source.split):
            table.taken["split"] = own.name
            values.take_split(selection, own, optional=self.examples is not None)
        return selection

    def may_hold(self, relation: str | None) -> bool:
        """Whether the relation is this table or, for all that is known before the rows are read, among its types."""
        return relation == self.name or bool(relation and self.types and self.types.may_hold(relation))

    def id_columns(self, node_type: str) -> list[tuple[Scan, Column]]:
        sides = [side for side, own in enumerate((self.spec.src_type, self.spec.dst_type)) if own == node_type]
        return [(scan, self._columns[scan.table][side]) for scan in self.scans for side in sides]

    def check(self, report: Report) -> int:
        """The first pass. Returns the least number of bytes that the rows will take."""
        for scan in self.scans:
            check_layout(scan.table, self._columns[scan.table], self.spec, self.keys)
            scan.kept = scan.table.check(scan.selection, report)
            if not scan.kept and scan is self.scans[0]:
                reasons = [reason for reason in report.dropped if reason.startswith(scan.table.name)]
                why = "; ".join(reason.removeprefix(f"{scan.table.name}: ") for reason in reasons)
                raise UserError(f"No row of {scan.table.name} is left, without the {why}.")
        check_size(0, rows := sum(scan.kept for scan in self.scans))
        given = self.scans[0].selection.values
        return rows * (8 + 4 * ("weight" in given) + 8 * ("time" in given))

    def _coded(
        self, scan: Scan, names: list[str], indices: dict[str, IdIndex | DenseIds], report: Report
    ) -> Iterator[tuple[np.ndarray, pa.RecordBatch]]:
        """Each batch of rows, as packed codes of the two ids and the values `names`.

        Under `data.skip_bad_rows`, rows that name a node which the node table lacks are left out.
        """
        sides = {"src": indices[self.spec.src_type], "dst": indices[self.spec.dst_type]}
        columns = self._columns[scan.table]
        ids = [index.select(column.sql, end, end) for (end, index), column in zip(sides.items(), columns, strict=True)]
        hashed = {end: index for end, index in sides.items() if isinstance(index, IdIndex)}
        counts = {end: spill.GrowingArray(np.uint32) for end in hashed}
        for batch in scan.table.batches(scan.selection, ids + names, scan.kept):
            codes, known = {end: index.codes(batch, end) for end, index in sides.items()}, np.ones(len(batch), bool)
            for end, index in hashed.items():
                counts[end].extend(len(index) - len(counts[end]))
                np.add.at(counts[end].array, codes[end], np.uint32(1))
                if self.source.skip_bad_rows and index.listed is not None:
                    known &= codes[end] < index.listed
            pairs = pack(*codes.values())
            yield (pairs, batch) if known.all() else (pairs[known], batch.filter(known))
        named = {int(end == "dst"): index.named_in(scan.table.name, counts[end]) for end, index in hashed.items()}
        check_edge_ids(scan.table, columns, named, report)

    def read(self, indices: dict[str, IdIndex | DenseIds], report: Report) -> RawEdges:
        """The second pass. The pairs hold the ids' codes in `indices`, which the caller turns into node indices."""
        spec, total = self.spec, sum(scan.kept for scan in self.scans)
        given_direction = self.source.directed if spec.directed is None else spec.directed
        directed = is_directed(self.scans[0].table, given_direction, self.keys, bool(self.types))
        if (both_ways := self.source.reverse_edges) is None:
            both_ways = self.examples is not None or (directed and bool(self.types))
        reverse = reverse_name(self.name, spec.src_type, spec.dst_type, directed, both_ways)
        edges = RawEdges(self.name, spec.src_type, spec.dst_type, spill.zeros(total, np.int64), reverse)
        given = {name for scan in self.scans for name in scan.selection.values}
        edges.weight = spill.full(total, 1, np.float32) if "weight" in given else None
        edges.time = spill.full(total, np.inf, np.float64) if "time" in given else None
        edges.split = spill.zeros(total, np.int8) if self.has_split else None
        cell_rows = spill.full(total if self.cells.used else 0, -1, np.int64)  # -1 in a file without features
        filled = aged = featured = 0
        self.cells.expect(sum(scan.kept for scan in self.scans if scan.table in self.cells.used))
        for scan in self.scans:
            names = [name for name in edges.arrays() if name in scan.selection.values]
            for pairs, batch in self._coded(scan, names + scan.names, indices, report):
                part = slice(filled, filled := filled + len(batch))
                edges.pairs[part] = pairs
                for name in names:
                    getattr(edges, name)[part] = batch[name].to_numpy()
                if scan.table in self.cells.used:
                    self.cells.add(batch)
                    cell_rows[part] = np.arange(featured, featured := featured + len(batch))
                if self.examples is not None:
                    self.examples.add(batch)
                if self.types is not None:
                    self.types.add(batch)
            aged = filled if "time" in names and (self.examples is not None or not scan.held_out) else aged
        report.drop(f"{self.name}: rows that name a node which the node table lacks", total - filled)
        for name, array in edges.arrays().items():
            setattr(edges, name, array[:filled])
        report.graded += [self.name] if spec.event_weights or spec.half_life is not None else []
        edges.dated, edges.time_key = self.dated, self.keys("time")
        if spec.half_life is not None and aged:
            by_time = self.source.order == "time" or self.source.wants_times(self.target_spec) == "if present"
            is_split = by_time and not self.target_spec.everything
            held_out = self.source.val_fraction + self.source.test_fraction if is_split else 0
            decay(edges, aged, 1 - held_out, spec, self.keys, report)
        if featured:
            edges.cells = self.cells.cells(cell_rows[:filled])
        for scan in self.scans:
            scan.table.taken |= _unused(scan.table, self.cells.used.get(scan.table, []))
        return edges


def _unused(table: Table, features: list[str]) -> dict[str, list[str]]:
    used = [*features, *(name for names in table.taken.values() for name in listed(names))]
    unused = [column.name for column in table.data_columns if column.name not in used]
    return {"unused": unused} if unused else {}


def _may_hold_ids(column: Column) -> bool:
    is_amount = column.is_numeric and any(re.fullmatch(r"-?\d+[.,]\d*[1-9]\d*", cell) for cell in column.sample)
    return not (plain(column.name) in _NO_IDS or column.is_list or is_amount or holds_dates(column))
