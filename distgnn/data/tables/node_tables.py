"""Reading a node table: its ids, features, labels and split."""

from dataclasses import replace

import numpy as np

from distgnn.data.io import times, values
from distgnn.data.io.columns import Column
from distgnn.data.io.database import literal
from distgnn.data.io.formats import open_array
from distgnn.data.io.names import EVIDENT, for_type, is_index, override
from distgnn.data.io.paths import expand
from distgnn.data.io.selection import Selection
from distgnn.data.io.table import Table
from distgnn.data.out_of_core import chunked, spill
from distgnn.data.raw_graph import UNUSED, RawNodes, Report, counted
from distgnn.data.source import TargetSpec
from distgnn.data.tables.edge_tables import split_column
from distgnn.data.tables.feature_cells import CellReader
from distgnn.data.tables.feature_columns import choose_columns, named_columns
from distgnn.data.tables.id_checks import check_node_ids, drop_missing_ids
from distgnn.data.tables.id_index import IdIndex
from distgnn.data.tables.specs import FileSource, Keys, NodeTable, listed
from distgnn.data.tables.targets import LabelReader
from distgnn.system.errors import UserError

_DTYPES = {"split": np.int8, "time": np.float64}
_CANDIDATES = 30  # columns that are tried as the id, where the edges name unknown nodes


def feature_file(spec: NodeTable, keys: Keys) -> np.ndarray:
    assert spec.features_path is not None
    path = next(iter(expand(spec.features_path, keys("features_path"))))
    array = open_array(path)
    if array.ndim != 2 or array.dtype.kind not in "fiub":
        raise UserError(f"{path} holds {array.dtype} of shape {array.shape}. Features are numbers, one row a node.")
    return array


class NodeReader:
    """Reads a node table in two passes, `check` and `read`. `nodes` gives the result, once the edges are read too."""

    def __init__(self, table: Table, name: str, spec: NodeTable, keys: Keys, source: FileSource) -> None:
        self.table, self.name, self.spec, self.keys, self.source = table, name, spec, keys, source
        if table.is_empty:
            raise UserError(f"{table.name} has no rows.")
        column = table.find(keys("id"), spec.id, for_type(name, "id"))
        if column is None and table.has_header:
            raise table.lacks("evident id column", keys("id"))
        self.id = column or table.columns[0]
        found = [table.find(keys("label"), each, EVIDENT["label"]) for each in listed(spec.label) or [None]]
        self.labels = [column for column in found if column is not None]
        self.split = split_column(table, source.split)
        self.roles = [self.id, *self.labels, self.split, table.find("data.split", None, EVIDENT["split"])]

    def _features(self, target_spec: TargetSpec) -> CellReader:
        table, spec = self.table, self.spec
        free = [column for column in table.data_columns if column not in self.roles]
        features = [] if spec.features is None and spec.features_path is not None else spec.features
        given = {"features": features, "categorical": spec.categorical, "text": spec.text}
        named = named_columns(table, self.keys, given)
        if any(column in self.labels for each in named.values() for column in each) and target_spec.kind != "pairs":
            raise UserError(f"The label column of {table.name} is named as a feature too. Take it out of the features.")
        stored = self.source.stored_encoder("nodes", self.name)
        chosen = choose_columns(table, named, free, self.source, spec.label_separator, stored, target_spec.everything)
        return CellReader(table, chosen, self.source)

    def check(self, target_spec: TargetSpec, time: Column | None, report: Report) -> int:
        """The first pass. Returns the least number of bytes that the features will take. `time` is read if given."""
        table, selection = self.table, Selection()
        if table.has_header and self.id.is_text:
            again = " AND ".join(f"{each.sql}::VARCHAR = {literal(each.name)}" for each in table.columns[:3])
            selection.leave_out(again, "repeat the header")
        values.take_id(selection, self.id, "id", "id")
        drop_missing_ids(selection, table, "id")
        table.taken["id"] = self.id.name
        if target_spec.kind != "pairs" and self.labels:
            as_values = target_spec.kind == "values" and (
                target_spec.target in (None, self.name) or len(self.labels) > 1
            )
            self._labels = LabelReader(self.source, self.spec.label_separator, as_values)
            self._labels.select(selection, table, self.labels)
            if self.split:
                values.take_split(selection, self.split, optional=True)
                table.taken["split"] = self.split.name
        if time:
            self._take_time(selection, time)
        self._roles = [name for name in ("label", "split", "time") if name in selection.values]
        self.features, self._selection = self._features(target_spec), selection
        self.features.select(selection, table)
        self.size = table.check(selection, report)
        if not self.size:
            raise UserError(f"No row of {table.name} is left. Set data.skip_bad_rows=false to see why.")
        return 4 * self.size * self.features.width

    def read(self, index: IdIndex) -> None:
        """The second pass. It puts the table's ids into `index`, which must be empty."""
        self._values: dict[str, spill.GrowingArray] = {
            name: spill.GrowingArray(dtype, self.size) for name, dtype in _DTYPES.items() if name in self._roles
        }
        codes = spill.GrowingArray(np.int32, self.size)
        self.features.expect(self.size)
        names = [index.select(self.id.sql, "id", "id"), *self._roles, *self.features.names]
        for batch in self.table.batches(self._selection, names, self.size):
            if not len(codes):
                self._first_id = batch["id_key"][0].as_py()
            codes.append(index.codes(batch, "id"))
            self.features.add(batch)
            for name, column in self._values.items():
                column.append(batch[name].to_numpy(zero_copy_only=False))
            if "label" in self._roles:
                self._labels.add(batch["label"])
        index.listed = len(index)
        if index.listed < self.size:
            raise self._repeats(index, codes.array)
        self._row_of_code = chunked.inverse(codes.array, np.int32)
        self._file_rows = None if self.spec.features_path is None else self._matrix()

    def _repeats(self, index: IdIndex, codes: np.ndarray) -> UserError:
        counts = chunked.bincount(codes, len(index))
        repeats, example = index.database.rows(f"SELECT count(*), min(id) FROM {index.table(n=counts)} WHERE n > 1")[0]
        return UserError(
            f'{self.table.name} lists {counted(repeats, "id")} more than once, such as "{example}". Keep one row each.'
        )

    def _take_time(self, selection: Selection, column: Column) -> None:
        """Select the nodes' times. An empty cell means that a node has always existed; a labelled node needs a time."""
        self.table.taken["time"] = column.name
        times.take_time(selection, self.table, column, self.source.time_format)
        needed = f"{values.text(column)} IS NOT NULL"
        needed += "".join(
            f" OR {values.text(label)} IS NOT NULL" for label in self.labels if "label" in selection.values
        )
        selection.checks[-1] = replace(check := selection.checks[-1], condition=f"{check.condition} AND ({needed})")

    def _matrix(self) -> np.ndarray:
        array, rows = feature_file(self.spec, self.keys), spill.GrowingArray(bool, self.size)
        query = f"SELECT fate = 0 FROM ({self.table.query(self._selection)}) WHERE fate <> 1"  # but for empty lines
        for batch in self.table.database.batches(query):
            rows.append(batch.column(0).to_numpy(zero_copy_only=False))
        kept = rows.array
        if len(array) != len(kept):
            raise UserError(
                f"{self.spec.features_path} has {counted(len(array), 'row')} and {self.table.name} has "
                f"{len(kept):,}. The two must list the same nodes in the same order."
            )
        return array if kept.all() else chunked.take(array, kept)

    def nodes(self, index: IdIndex, target_spec: TargetSpec, report: Report) -> tuple[RawNodes, np.ndarray]:
        """The nodes in their final order, and the code that `index` has for each."""
        count = len(index) if self._adds_unknown(index, report) else self.size
        check_node_ids(self.table, self.id, index, report)
        nodes, codes = index.numbered(count)
        order = chunked.computed(
            lambda own: np.where(own < self.size, self._row_of_code.take(own, mode="clip"), -1), codes
        )
        if cells := self.features.cells(order, self._file_rows):
            nodes.cells = replace(cells, key=self.keys("features"), ignored=tuple(listed(self.source.ignore)))
        if "time" in self._roles:
            time = chunked.take_or(self._values["time"].array, order, np.nan)
            nodes.time = chunked.computed(lambda own: np.where(np.isfinite(own), own, -np.inf), time)
        if "split" in self._roles:
            nodes.split = chunked.take_or(self._values["split"].array, order, UNUSED)
        if "label" in self._roles:
            self._set_labels(nodes, order, target_spec, report)
        return nodes, codes

    def _adds_unknown(self, index: IdIndex, report: Report) -> bool:
        """Whether to add the nodes that only the edges name. Stops if the table seems to use other ids than they do."""
        table, source = self.table.name, self.source
        count, example = index.unlisted()
        if not count:
            return False
        total = index.database.rows(f"SELECT count(DISTINCT code) FROM {index.named}")[0][0]
        problem = f"The edges name {counted(count, self.name + ' id')} that {table} lacks, {example}."
        matched, most = total - count, 2 * count > total
        better, found = self._best_id_column(index) if most or self.spec.id is None else (self.id, 0)
        if better is not self.id and (10 * (total - found) < count or (most and 2 * found > total)):
            advice = override(
                self.keys("id"), self.table.columns.index(better) if is_index(better.name) else better.name
            )
            raise UserError(f'{problem} Its column "{better.name}" has {found:,} of their {total:,} ids. Set {advice}.')
        if source.skip_bad_rows and matched and (not most or 2 * matched >= self.size):
            return False
        if not matched:
            raise UserError(
                f'{problem} It has none of their ids: those under "{self.id.name}" are like "{self._first_id}". '
                "Write the ids alike in both files, or leave the table out."
            )
        is_part = matched >= max(0.9 * self.size, 10)  # as when only the labelled nodes are listed
        if most and not is_part:
            raise UserError(
                f"{problem} It has only {matched:,} of their {total:,} ids. Write the ids alike in both files, or add "
                "those nodes to the table; their other cells may be empty."
            )
        idle = self.size - matched
        report.warn(
            f"{problem} They are kept as nodes with missing features and no label."
            + " To drop their edges instead, set data.skip_bad_rows=true." * (not most)
            + f" The table has {idle:,} that no edge names." * bool(idle)
        )
        return True

    def _best_id_column(self, index: IdIndex) -> tuple[Column, int]:
        """Among the columns of distinct values, the one that has most of the edges' ids, and how many it has."""
        columns = [column for column in self.table.columns[:_CANDIDATES] if not column.is_list]
        cells = f"unnest([{', '.join(map(values.text, columns))}]) AS id, unnest(range({len(columns)})) AS place"
        ends = f"(SELECT DISTINCT id, true AS hit FROM {index.named})"
        best = self.table.rows(
            lambda rows: (
                f"SELECT place, count(hit) AS hits FROM (SELECT {cells} FROM ({rows})) LEFT JOIN {ends} "
                "USING (id) GROUP BY place HAVING count(DISTINCT id) = count(id) ORDER BY hits DESC, place LIMIT 1"
            )
        )
        place, hits = best[0] if best else (0, 0)
        return columns[place], hits

    def _set_labels(self, nodes: RawNodes, order: np.ndarray, target_spec: TargetSpec, report: Report) -> None:
        is_target = target_spec.kind == "nodes" and target_spec.target in (None, self.name)
        key = self.keys("label") if is_target and not target_spec.everything else None
        rows = RawNodes(self.name, self.size)
        self._labels.set_labels(rows, key, report)
        assert rows.labels is not None
        gap = np.nan if rows.labels.dtype.kind == "f" else -1 if rows.labels.ndim == 1 else 0
        nodes.classes, nodes.labels = rows.classes, chunked.take_or(rows.labels, order, gap)
        nodes.labelled = None if rows.labelled is None else chunked.take_or(rows.labelled, order, False)
