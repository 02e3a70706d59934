"""The DuckDB connection that reads users' files, and how their text enters a query."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import duckdb
import pyarrow as pa

from distgnn.data.raw_graph import CHUNK
from distgnn.errors import RunError
from distgnn.graph.store import cache_root

MEMORY_LIMIT = "2GB"  # beyond it DuckDB spills to the cache's disk


def literal(text: object) -> str:
    return "'" + str(text).replace("'", "''").replace("\0", "' || chr(0) || '") + "'"


@dataclass(frozen=True)
class Database:
    connection: duckdb.DuckDBPyConnection
    scratch: Path  # a folder that is removed with the connection

    def rows(self, query: str) -> list[tuple]:
        return self.connection.execute(query).fetchall()

    def arrow(self, query: str) -> pa.Table:
        return self.connection.sql(query).to_arrow_table()

    def batches(self, query: str, rows: int = CHUNK) -> pa.RecordBatchReader:
        return self.connection.sql(query).to_arrow_reader(rows)

    def keep_order(self, keep: bool) -> None:
        """Rows in the files' order cost memory and threads."""
        self.connection.execute(f"SET preserve_insertion_order = {keep}")


@contextmanager
def connect() -> Iterator[Database]:
    try:
        (cache_root() / "scratch").mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise RunError(f"Could not write {cache_root()}: {error.strerror}. Set DISTGNN_CACHE.") from error
    with tempfile.TemporaryDirectory(dir=cache_root() / "scratch") as scratch:
        settings: dict[str, str | bool | int | float | list[str]] = {
            "memory_limit": MEMORY_LIMIT,
            "temp_directory": scratch,
            "threads": min(os.cpu_count() or 1, 8),  # each thread's buffers count against the limit
            "autoinstall_known_extensions": False,
        }
        with duckdb.connect(config=settings) as connection:
            connection.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
            connection.execute("SET streaming_buffer_size = '32MB'; SET max_expression_depth = 100000")
            # The files, whose sizes DuckDB only guesses, must stream past the ids, and never become the hash table.
            connection.execute("SET disabled_optimizers = 'join_order, build_side_probe_side, join_filter_pushdown'")
            try:
                yield Database(connection, Path(scratch))
            except duckdb.OutOfMemoryException as error:
                raise RunError(f"Reading ran out of memory, or of disk under {cache_root()}.") from error
