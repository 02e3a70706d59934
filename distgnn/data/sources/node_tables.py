"""A node type's ids in their order, and what its table says about them."""

import numpy as np
import pyarrow as pa

from distgnn.data.features.categories import categories, natural
from distgnn.data.io import values
from distgnn.data.io.database import Database, literal
from distgnn.data.io.names import EVIDENT, for_type, is_index, plain
from distgnn.data.io.paths import expand
from distgnn.data.io.table import Check, Column, Selection, Table
from distgnn.data.raw_graph import CHUNK, RawNodes, Report, check_size, counted
from distgnn.data.sources.edge_tables import split_column
from distgnn.data.sources.specs import Keys, NodeTable, listed
from distgnn.errors import UserError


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


class NodeReader:
    def __init__(self, table: Table, name: str, spec: NodeTable, keys: Keys, split: str) -> None:
        self.table, self.name, self.spec, self.keys = table, name, spec, keys
        if table.is_empty:
            raise UserError(f"{table.name} has no rows.")
        column = table.find(keys("id"), spec.id, for_type(name, "id"))
        if column is None and table.has_header:
            raise table.lacks("evident id column", keys("id"))
        self.id = column or table.columns[0]
        self.label = table.find(keys("label"), spec.label, EVIDENT["label"])
        self.split = split_column(table, split)
        self.categorical = [table.named(keys("categorical"), each) for each in listed(spec.categorical)]
        taken = [self.id, self.label, self.split, table.find("data.split", None, EVIDENT["split"]), *self.categorical]
        free = [column for column in table.columns if column not in taken and not is_index(column.name)]
        self.features = self._feature_columns(free)
        self.unused = [column.name for column in free if column not in self.features]

    def _feature_columns(self, free: list[Column]) -> list[Column]:
        """Those that the user names; else none beside an .npy file; else `features`; else all numeric ones, by name."""
        if self.spec.features is not None or self.spec.features_path is not None:
            return [self.table.named(self.keys("features"), each) for each in listed(self.spec.features)]
        evident = self.table.find(self.keys("features"), None, EVIDENT["features"])
        if evident in free and not evident.is_numeric:
            return [evident]
        return sorted((column for column in free if column.is_numeric), key=lambda column: natural(column.name))

    def read(self, index: str, with_labels: bool, category_width: int, report: Report) -> RawNodes:
        table, selection = self.table, Selection()
        database = table.database
        if table.has_header and self.id.is_text:
            again = " AND ".join(f"{each.sql}::VARCHAR = {literal(each.name)}" for each in table.columns[:3])
            selection.checks.append(Check(again, "repeat the header", fault=False))
        values.take_id(selection, self.id, "id", "id")
        table.taken["id"] = self.id.name
        for place, column in enumerate(self.categorical):
            values.take_category(selection, column, f"kind{place}", self.spec.label_separator)
        if with_labels and self.label:
            values.take_category(selection, self.label, "label", self.spec.label_separator)
            table.taken["label"] = self.label.name
            if self.split:
                values.take_split(selection, self.split, optional=True)
                table.taken["split"] = self.split.name
        small = ", ".join(selection.values)
        width = values.take_vector(selection, table, self.features, "features") if self.features else 0
        columns = {"features": self.features, "categorical": self.categorical}
        table.taken |= {role: [column.name for column in each] for role, each in columns.items() if each}
        table.taken |= {"not used": self.unused} if self.unused else {}

        rows = table.run(selection, lambda query: database.arrow(f"SELECT fate, {small} FROM ({query})"))
        fates = rows["fate"].to_numpy()
        table.account(selection, dict(enumerate(np.bincount(fates).tolist())), report)
        rows = rows.filter(fates == 0)
        database.connection.register("listed", pa.table({"id": rows["id"], "place": np.arange(len(rows))}))
        twice = "SELECT count(*), min(id) FROM (SELECT id FROM listed GROUP BY id HAVING count(*) > 1)"
        repeats, example = database.rows(twice)[0]
        if repeats:
            raise UserError(
                f'{table.name} lists {counted(repeats, "id")} more than once, such as "{example}". Keep one row each.'
            )
        nodes = number_ids(database, self.name, "FROM listed", index)
        order = database.arrow(f"SELECT place FROM {index} ORDER BY idx").column(0).to_numpy()
        rows = rows.take(order)

        blocks = [self._vectors(selection, width, order)] if width else []
        if self.spec.features_path is not None:
            blocks.append(self._from_file(np.flatnonzero(fates != 1), fates, order))
        nodes.meaning = [plain(column.name) for column in self.features]
        for place, column in enumerate(self.categorical):
            kinds = categories(rows[f"kind{place}"], f'The column "{column.name}" of {table.name}', report)
            blocks.append(kinds.features(category_width))
            nodes.meaning.append([plain(column.name), category_width or kinds.names])
        nodes.features = None if not blocks else blocks[0] if len(blocks) == 1 else np.hstack(blocks, dtype=np.float32)
        if "label" in selection.values:
            self._set_labels(nodes, rows, report)
        return nodes

    def _vectors(self, selection: Selection, width: int, order: np.ndarray) -> np.ndarray:
        """A second pass, so that each row goes straight to its place and the matrix is held once."""
        features, places, done = np.empty((len(order), width), np.float32), np.argsort(order), 0
        query = f"SELECT features FROM ({self.table.query(selection)}) WHERE fate = 0"
        for batch in self.table.database.batches(query, 16 * CHUNK // width + 1):
            features[places[done : done + len(batch)]] = batch.column(0).flatten().to_numpy().reshape(-1, width)
            done += len(batch)
        return features

    def _from_file(self, filled: np.ndarray, fates: np.ndarray, order: np.ndarray) -> np.ndarray:
        array = feature_file(self.spec, self.keys)
        if len(array) != len(filled):
            raise UserError(
                f"{self.spec.features_path} has {counted(len(array), 'row')} and {self.table.name} has "
                f"{len(filled):,}. The two must list the same nodes in the same order."
            )
        return array[np.flatnonzero(fates[filled] == 0)[order]]

    def _set_labels(self, nodes: RawNodes, rows: pa.Table, report: Report) -> None:
        classes = categories(rows["label"], f"The label column of {self.table.name}", report)
        nodes.classes, nodes.labels = classes.names, classes.labels(several=pa.types.is_list(rows["label"].type))
        nodes.labelled = rows["label"].is_valid().to_numpy()
        if "split" in rows.column_names:
            nodes.split = rows["split"].to_numpy()
