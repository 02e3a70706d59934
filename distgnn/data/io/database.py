"""The DuckDB connection that reads users' files, and the quoting of their text for SQL."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa

from distgnn.data.out_of_core import chunked, spill
from distgnn.graph.store import cache_root
from distgnn.system.errors import RunError

_LEAST_MEMORY = 2**28  # the buffers of two threads, which count against the limit


def literal(text: object) -> str:
    return "'" + str(text).replace("'", "''").replace("\0", "' || chr(0) || '") + "'"


@dataclass(frozen=True)
class Database:
    connection: duckdb.DuckDBPyConnection
    scratch: Path  # a folder that is removed with the connection
    _numbers: Iterator[int] = field(default_factory=count)

    def rows(self, query: str) -> list[tuple]:
        return self.connection.execute(query).fetchall()

    def arrow(self, query: str) -> pa.Table:
        return self.connection.sql(query).to_arrow_table()

    def batches(self, query: str, row_bytes: int = 0) -> pa.RecordBatchReader:
        """The query's rows in batches of a few megabytes, given about how many bytes a row takes."""
        return self.connection.sql(query).to_arrow_reader(chunked.CHUNK // max(row_bytes // 32, 2) + 1)

    def register(self, columns: dict[str, Any]) -> str:
        """Make the arrays a table without copying them, and return its name."""
        name = f"registered{next(self._numbers)}"
        table = pa.table(columns)
        self.connection.register(name, pa.Table.from_batches(table.to_batches(chunked.CHUNK), table.schema))
        return name

    def keep_order(self, keep: bool) -> None:
        """Set whether queries return rows in the files' order, which takes more memory and time."""
        self.connection.execute(f"SET preserve_insertion_order = {keep}")


@contextmanager
def connect() -> Iterator[Database]:
    with tempfile.TemporaryDirectory(dir=spill.scratch_folder()) as scratch:
        memory = max(spill.budget().for_work, _LEAST_MEMORY)  # beyond it DuckDB spills to the cache's disk
        settings: dict[str, str | bool | int | float | list[str]] = {
            "memory_limit": f"{memory}B",
            "temp_directory": scratch,
            "threads": spill.budget().threads,
            "autoinstall_known_extensions": False,
        }
        with duckdb.connect(config=settings) as connection:
            connection.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
            connection.execute("SET streaming_buffer_size = '32MB'; SET max_expression_depth = 100000")
            try:
                yield Database(connection, Path(scratch))
            except (duckdb.OutOfMemoryException, OSError) as error:  # a stream of batches raises Arrow's errors
                if isinstance(error, OSError) and not is_out_of_memory(error):
                    raise
                raise RunError(
                    f"Reading ran out of memory, or of disk under {cache_root()}. Raise data.memory_gb, or make room."
                ) from error


def is_out_of_memory(error: OSError) -> bool:
    return "Out of Memory Error" in str(error)
