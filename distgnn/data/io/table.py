"""The table reader. A first pass checks and counts the rows, and a second yields them in batches."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

import duckdb
import pyarrow as pa

from distgnn.data.io import bad_rows
from distgnn.data.io.columns import Column, Columns
from distgnn.data.io.database import Database, is_out_of_memory
from distgnn.data.io.dialect import Reading
from distgnn.data.io.paths import Paths
from distgnn.data.io.selection import BAD_ROW, Selection
from distgnn.data.io.table_files import TableFiles
from distgnn.data.out_of_core import progress
from distgnn.data.raw_graph import Report
from distgnn.system.errors import UserError

Result = TypeVar("Result")
_SAMPLE = 100  # rows


class Table(Columns):
    """The rows of the files that `paths` names. `key` is the configuration's name for them, for messages."""

    def __init__(self, database: Database, paths: Paths, key: str, reading: Reading) -> None:
        super().__init__(TableFiles(database, paths, key, reading))
        self.database = database
        sample, types = self._explained(Selection(), lambda: self._first_rows("* EXCLUDE (broken, blank)", _SAMPLE))
        self.is_empty, self._row_bytes = not len(sample), sample.nbytes // max(len(sample), 1)
        self.columns = [
            Column(name, f"c{place}", str(types[place]), _filled(sample.column(place)))
            for place, name in enumerate(self.files.column_names)
        ]

    def _scan(self) -> str:
        return self.files.scan(self.reading.skip_bad_rows)

    def _first_rows(self, values: str, count: int) -> tuple[pa.Table, list[Any]]:
        result = self.database.connection.sql(f"SELECT {values} FROM ({self._scan()}) WHERE NOT blank LIMIT {count}")
        return result.to_arrow_table(), result.types

    def first_cells(self, columns: Sequence[Column], count: int) -> list[list[str]]:
        """For each column, its cells in the first `count` rows, as text."""
        values = ", ".join(f"coalesce(trim({column.sql}::VARCHAR), '')" for column in columns)
        rows, _ = self._explained(Selection(), lambda: self._first_rows(values, count))
        return [cells.to_pylist() for cells in rows.columns]

    def range_of(self, column: Column) -> tuple[Any, Any]:
        """The least and the greatest value, over all rows."""
        extremes = f"SELECT min({column.sql}), max({column.sql})"
        return self.files.attempt(lambda: self.database.rows(f"{extremes} FROM ({self._scan()})")[0])

    def query(self, selection: Selection) -> str:
        """SQL for the rows with the selection's values and `fate`. It fails at a bad row, unless those are skipped."""
        return selection.query(self._scan(), stop=not self.reading.skip_bad_rows)

    def run(self, selection: Selection, use: Callable[[str], Result]) -> Result:
        """`use(query)`, with whatever is wrong in the files as a UserError."""
        return self._explained(selection, lambda: use(self.query(selection)))

    def rows(self, query: Callable[[str], str]) -> list[tuple]:
        """The result of a query, which is given the SQL for all of the table's rows."""
        return self.run(Selection(), lambda rows: self.database.rows(query(rows)))

    def read_whole(self, selection: Selection, values: Iterable[str]) -> pa.Table:
        """Both passes at once, for a table that fits in memory."""
        self.check(selection, Report())
        select = f"SELECT {', '.join(values)} FROM"
        return self.run(selection, lambda rows: self.database.arrow(f"{select} ({rows}) WHERE fate = 0"))

    def check(self, selection: Selection, report: Report) -> int:
        """The first pass. Reports how the table is read and which rows are left out, and returns how many are kept."""
        progress.begin(f"checking the rows of {self.name}")
        skip = self.reading.skip_bad_rows
        counts = self._explained(selection, lambda: bad_rows.count(self.files, selection, skip))
        if counts.too_many_are_bad:
            raise bad_rows.too_many(self, selection, counts)
        for fate, check in selection.by_fate().items():
            report.drop(f"{self.name}: rows that {check.reason}", counts.by_fate.get(fate))
        report.drop(f"{self.name}: rows that cannot be parsed", counts.unparsed)
        entry = {"name": self.name, "files": len(self.files.forms), "form": self.files.describe()}
        report.read.append(entry | {"rows": sum(counts.by_fate.values()), "columns": self.taken})
        return counts.by_fate.get(0, 0)

    def batches(self, selection: Selection, values: Sequence[str], kept: int) -> Iterator[pa.RecordBatch]:
        """The second pass: the SQL `values` of the rows that `check` kept."""
        progress.begin(f"reading {self.name}", kept)
        query = f"SELECT {', '.join(values)} FROM ({self.query(selection)}) WHERE fate = 0"
        with self.files.translating_errors():
            try:
                for batch in self.database.batches(query, self._row_bytes):
                    if (kept := kept - len(batch)) < 0:
                        break
                    progress.advance(len(batch))
                    yield batch
            except OSError as error:  # which is how Arrow hands on DuckDB's errors
                raise error if is_out_of_memory(error) else duckdb.Error(str(error)) from None
        if kept:
            raise UserError(f"{self.name} changed while it was read. Try again when it is whole.")

    def _explained(self, selection: Selection, work: Callable[[], Result]) -> Result:
        """Call `work`. If a bad row stops it, say which, and advise skipping such rows only where that would do."""
        try:
            return self.files.attempt(work)
        except UserError as error:
            if BAD_ROW in str(error) or "skip_bad_rows" in str(error):
                raise bad_rows.explain(self, selection, error) from None
            raise


def _filled(values: Any) -> list[Any]:
    """The cells of a column of text or lists that are not empty."""
    if not any(kind in str(values.type) for kind in ("string", "list")):
        return []
    stripped = (value.strip() if isinstance(value, str) else value for value in values.to_pylist())
    return [value for value in stripped if value is not None and value != ""]
