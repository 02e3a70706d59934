"""A node type's ids in their order, and what its table says about them."""

from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from distgnn.data.io import values
from distgnn.data.io.database import Database, literal
from distgnn.data.io.names import EVIDENT, for_type, is_index, override
from distgnn.data.io.paths import expand
from distgnn.data.io.table import Check, Column, Selection, Table
from distgnn.data.raw_graph import CHUNK, UNUSED, RawNodes, Report, check_size, counted
from distgnn.data.source import TargetSpec
from distgnn.data.sources.doubts import warn_of_idle_rows
from distgnn.data.sources.edge_tables import split_column
from distgnn.data.sources.feature_cells import CellReader
from distgnn.data.sources.feature_columns import choose_columns, named_columns
from distgnn.data.sources.specs import FileSource, Keys, NodeTable, listed
from distgnn.data.sources.targets import set_labels, take_labels
from distgnn.data.sources.unscaled import UnscaledFeatures
from distgnn.errors import UserError

_CANDIDATES = 30  # columns that are tried as the id, where the edges name unknown nodes


def number_ids(database: Database, name: str, ids: str, index: str) -> RawNodes:
    """Make the table `index(id, idx, …)` from the query `ids`: whole numbers ascending, then the rest bytewise."""
    whole = "if(TRY_CAST(id AS UBIGINT)::VARCHAR = id, TRY_CAST(id AS UBIGINT), NULL)"
    database.rows(
        f"CREATE TEMP TABLE {index} AS SELECT *, row_number() OVER (ORDER BY whole NULLS LAST, id) - 1 AS idx "
        f"FROM (SELECT *, {whole} AS whole FROM ({ids}))"
    )
    # MD5, since DuckDB's own hash changes between its releases.
    found = database.arrow(f"SELECT id, coalesce(whole, ('0x' || md5(id)[:16])::UBIGINT) FROM {index} ORDER BY idx")
    check_size(len(found), 0)
    return RawNodes(name, len(found), found.column(0), found.column(1).to_numpy())


def feature_file(spec: NodeTable, keys: Keys) -> np.ndarray:
    assert spec.features_path is not None
    path = next(iter(expand(spec.features_path, keys("features_path"))))
    try:
        array = np.lib.format.open_memmap(path, mode="r")
    except (ValueError, OSError) as error:
        raise UserError(f"{path} is not an .npy file of numbers: {error}.") from error
    if array.ndim != 2 or array.dtype.kind not in "fiub":
        raise UserError(f"{path} holds {array.dtype} of shape {array.shape}. Features are numbers, one row a node.")
    return np.asarray(array)


def unknown_ids(database: Database, name: str, known: str) -> tuple[int, str]:
    """How many ids of a type the edges name and the table `known` lacks, and a sentence's end with an example."""
    unknown = f"FROM named ANTI JOIN {known} USING (id) WHERE type = {literal(name)}"
    count, example, file = database.rows(f"SELECT count(DISTINCT id), min(id), arg_min(file, id) {unknown}")[0]
    return count, f'such as "{example}" in {file}'


class NodeReader:
    """`read` takes the table's rows. `nodes` numbers them, once the table `named` has the ids that the edges name."""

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

    def _features(self, target_spec: TargetSpec) -> CellReader | UnscaledFeatures:
        table, spec = self.table, self.spec
        free = [column for column in table.columns if column not in self.roles and not is_index(column.name)]
        if self.source.version == 1:
            return UnscaledFeatures(table, spec, self.keys, free, self.source.category_width)
        features = [] if spec.features is None and spec.features_path is not None else spec.features
        given = {"features": features, "categorical": spec.categorical, "text": spec.text}
        named = named_columns(table, self.keys, given)
        if any(column in self.labels for each in named.values() for column in each) and target_spec.kind != "pairs":
            raise UserError(f"The label column of {table.name} is named as a feature too. Take it out of the features.")
        stored = self.source.stored_encoder("nodes", self.name)
        chosen = choose_columns(table, named, free, self.source, spec.label_separator, stored, target_spec.everything)
        return CellReader(table, chosen, self.source)

    def read(self, target_spec: TargetSpec, needs_time: bool, report: Report) -> None:
        """`needs_time` says whether the labelled nodes are split or sampled by their times."""
        table, selection = self.table, Selection()
        database = table.database
        if table.has_header and self.id.is_text:
            again = " AND ".join(f"{each.sql}::VARCHAR = {literal(each.name)}" for each in table.columns[:3])
            selection.checks.append(Check(again, "repeat the header", fault=False))
        values.take_id(selection, self.id, "id", "id")
        table.taken["id"] = self.id.name
        if target_spec.kind != "pairs" and self.labels:
            as_values = target_spec.kind == "values" and target_spec.target in (None, self.name)
            take_labels(selection, table, self.labels, as_values, self.spec.label_separator, self.source)
            if self.split:
                values.take_split(selection, self.split, optional=True)
                table.taken["split"] = self.split.name
        if time := self._time_column(target_spec, needs_time):
            self.roles.append(time)
            if needs_time or target_spec.temporal:
                self._take_time(selection, time)
        roles = ", ".join(name for name in selection.values if name != "given")
        self.features = self._features(target_spec)
        names = self.features.select(selection)

        rows = table.run(selection, lambda query: database.arrow(f"SELECT fate, {roles} FROM ({query})"))
        fates = rows["fate"].to_numpy()
        table.account(selection, dict(enumerate(np.bincount(fates).tolist())), report)
        self.rows = rows.filter(fates == 0)
        if not len(self.rows):
            raise UserError(f"No row of {table.name} is left. Set data.skip_bad_rows=false to see why.")
        self.listed = f"listed{len(report.read)}"
        database.connection.register(self.listed, pa.table({"id": self.rows["id"], "place": np.arange(len(self.rows))}))
        twice = f"SELECT count(*), min(id) FROM (SELECT id FROM {self.listed} GROUP BY id HAVING count(*) > 1)"
        repeats, example = database.rows(twice)[0]
        if repeats:
            raise UserError(
                f'{table.name} lists {counted(repeats, "id")} more than once, such as "{example}". Keep one row each.'
            )
        if names:
            query = f"SELECT {', '.join(names)} FROM ({table.query(selection)}) WHERE fate = 0"
            for batch in database.batches(query, min(16 * CHUNK // self.features.width + 1, CHUNK)):
                self.features.add(batch)
        if self.spec.features_path is not None:
            self.features.add_matrix(self._matrix(fates))

    def _take_time(self, selection: Selection, column: Column) -> None:
        """An empty cell is a node that has always been there, which a node with a label cannot be."""
        self.table.taken["time"] = column.name
        values.take_time(selection, self.table, column, self.source.time_format)
        needed = f"{values.text(column)} IS NOT NULL"
        needed += "".join(
            f" OR {values.text(label)} IS NOT NULL" for label in self.labels if "label" in selection.values
        )
        selection.checks[-1] = replace(check := selection.checks[-1], condition=f"{check.condition} AND ({needed})")

    def _time_column(self, target_spec: TargetSpec, needs_time: bool) -> Column | None:
        """Labelled nodes need theirs. Those of other tables count under temporal sampling, if the user names them."""
        unlabelled_newer = target_spec.everything and (target_spec.target or len(self.source.plan().nodes) == 1)
        is_target = (self.labels or unlabelled_newer) and target_spec.target in (None, self.name)
        key = self.keys("node_time")
        column = self.table.find(key, self.spec.node_time, EVIDENT["time"] if needs_time and is_target else ())
        if column is None and needs_time and is_target:
            raise self.table.lacks("evident time column, which a split or a sampler in time needs", key)
        return column

    def _matrix(self, fates: np.ndarray) -> np.ndarray:
        array, kept = feature_file(self.spec, self.keys), fates[fates != 1] == 0
        if len(array) != len(kept):
            raise UserError(
                f"{self.spec.features_path} has {counted(len(array), 'row')} and {self.table.name} has "
                f"{len(kept):,}. The two must list the same nodes in the same order."
            )
        return array if kept.all() else array[kept]

    def nodes(self, index: str, target_spec: TargetSpec, report: Report) -> RawNodes:
        database, ids = self.table.database, f"FROM {self.listed}"
        if self._adds_unknown(report):
            unknown = f"FROM named ANTI JOIN {self.listed} USING (id) WHERE type = {literal(self.name)}"
            ids = f"SELECT * {ids} UNION ALL SELECT DISTINCT id, -1 {unknown}"
        warn_of_idle_rows(self.table, self.id, self.listed, self.name, report)
        nodes = number_ids(database, self.name, ids, index)
        order = database.arrow(f"SELECT place FROM {index} ORDER BY idx").column(0).to_numpy()
        if isinstance(self.features, UnscaledFeatures):
            nodes.features, nodes.meaning = self.features.matrix(order, report)
        else:
            nodes.cells = self.features.cells(order)
        if "time" in self.rows.column_names:
            nodes.time = np.append(self.rows["time"].cast(pa.float64()).to_numpy(), np.nan)[order]
            nodes.time[~np.isfinite(nodes.time)] = -np.inf
        if "label" in self.rows.column_names:
            self._set_labels(nodes, self.rows.take(pa.array(order, mask=order < 0)), target_spec, report)
        return nodes

    def _adds_unknown(self, report: Report) -> bool:
        """Whether the edges bring nodes of their own. Refuses where the table's ids seem not to be theirs."""
        database, table, source = self.table.database, self.table.name, self.source
        count, example = unknown_ids(database, self.name, self.listed)
        if not count or (source.version == 1 and source.skip_bad_rows):
            return False
        total = database.rows(f"SELECT count(DISTINCT id) FROM named WHERE type = {literal(self.name)}")[0][0]
        problem = f"The edges name {counted(count, self.name + ' id')} that {table} lacks, {example}."
        matched, most = total - count, 2 * count > total
        better, found = self._best_id_column() if most or self.spec.id is None else (self.id, 0)
        if better is not self.id and (10 * (total - found) < count or (most and 2 * found > total)):
            advice = override(
                self.keys("id"), self.table.columns.index(better) if is_index(better.name) else better.name
            )
            raise UserError(f'{problem} Its column "{better.name}" has {found:,} of their {total:,} ids. Set {advice}.')
        if source.skip_bad_rows and matched:
            return False
        if not matched:
            raise UserError(
                f'{problem} It has none of their ids: those under "{self.id.name}" are like "{self.rows["id"][0]}". '
                "Write the ids alike in both files, or leave the table out."
            )
        is_part = matched >= max(0.9 * len(self.rows), 10)  # as when only the labelled nodes are listed
        if source.version == 1 or (most and not is_part):
            raise UserError(f"{problem} Add the nodes, or set data.skip_bad_rows=true to drop those edges.")
        idle = len(self.rows) - matched
        report.warn(
            f"{problem} They are nodes with missing features and no label; data.skip_bad_rows=true drops their edges "
            f"instead.{f' The table has {idle:,} that no edge names.' if idle else ''}"
        )
        return True

    def _best_id_column(self) -> tuple[Column, int]:
        """Of the columns without repeats, the one that has most of the edges' ids, and how many."""
        columns = [column for column in self.table.columns[:_CANDIDATES] if not column.is_list]
        cells = f"unnest([{', '.join(map(values.text, columns))}]) AS id, unnest(range({len(columns)})) AS place"
        ends = f"(SELECT DISTINCT id, true AS hit FROM named WHERE type = {literal(self.name)})"

        def count(query: str) -> list[Any]:
            return self.table.database.rows(
                f"SELECT place, count(hit) AS hits FROM (SELECT {cells} FROM ({query})) LEFT JOIN {ends} USING (id) "
                "GROUP BY place HAVING count(DISTINCT id) = count(id) ORDER BY hits DESC, place LIMIT 1"
            )

        place, hits = next(iter(self.table.run(Selection(), count)), (0, 0))
        return columns[place], hits

    def _set_labels(self, nodes: RawNodes, rows: pa.Table, target_spec: TargetSpec, report: Report) -> None:
        if "split" in rows.column_names:
            nodes.split = rows["split"].fill_null(UNUSED).to_numpy()
        is_target = target_spec.kind == "nodes" and target_spec.target in (None, self.name)
        key = self.keys("label") if is_target and self.source.version > 1 and not target_spec.everything else None
        set_labels(nodes, rows["label"], self.table, self.labels, target_spec.kind == "values", key, report)
