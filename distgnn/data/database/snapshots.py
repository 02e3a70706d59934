"""Copying a database's tables to Parquet files, in one read-only transaction, with the keys that it declares.

SQLite and PostgreSQL give every cell as text, since SQLite's columns have no fixed type. It is then parsed as a CSV
file's is, so the same rows make the same graph from any of them.
"""

import json
import os
import shutil
import tempfile
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import duckdb
import psutil
import pyarrow as pa
import pyarrow.parquet as pq

from distgnn.data.database.layout import ForeignKey, Layout, TableLayout
from distgnn.data.io.database import connect, literal
from distgnn.data.io.paths import sha256
from distgnn.data.out_of_core import progress, spill
from distgnn.graph.store import cache_root, digest, publish, whole, writing
from distgnn.system.damage import Damaged
from distgnn.system.errors import UserError

_DECLARED = "declared.json"
_SQLITE_TABLES = (
    "FROM pragma_table_list AS t, {} AS c WHERE t.type = 'table' AND t.name NOT LIKE 'sqlite\\_%' ESCAPE '\\'"
)
_POSTGRES_COLUMNS = """
    SELECT t.relname::text, a.attname::text, y.typcategory::text FROM pg_class AS t
    JOIN pg_attribute AS a ON a.attrelid = t.oid JOIN pg_type AS y ON y.oid = a.atttypid
    WHERE t.relkind IN ('r', 'p') AND NOT t.relispartition AND t.relnamespace <> 'pg_catalog'::regnamespace
    AND pg_table_is_visible(t.oid) AND a.attnum > 0 AND NOT a.attisdropped
    AND has_column_privilege(t.oid, a.attnum, 'SELECT') ORDER BY 1, a.attnum
"""
_POSTGRES_KEYS = """
    SELECT t.relname::text, k.oid::text, a.attname::text, p.relname::text, b.attname::text FROM pg_constraint AS k
    CROSS JOIN unnest(k.conkey, k.confkey) WITH ORDINALITY AS u(own, other, place)
    JOIN pg_class AS t ON t.oid = k.conrelid JOIN pg_attribute AS a ON (a.attrelid, a.attnum) = (t.oid, u.own)
    LEFT JOIN pg_class AS p ON p.oid = k.confrelid
    LEFT JOIN pg_attribute AS b ON (b.attrelid, b.attnum) = (p.oid, u.other)
    WHERE k.contype IN ('p', 'f') AND pg_table_is_visible(t.oid) AND coalesce(pg_table_is_visible(p.oid), true)
    ORDER BY k.oid, u.place
"""
# A column of a key: its table, the key's number, its name and, in a foreign key, the table and column that it names.
KeyColumn = tuple[str, object, str, str | None, str | None]


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def open_snapshot(folder: Path) -> tuple[dict[str, Path], Layout]:
    """Each table's file, and its declared keys."""
    declared = json.loads((folder / _DECLARED).read_text(encoding="utf-8"))
    files = {name: folder / f"{place}.parquet" for place, name in enumerate(declared)}
    return files, {name: TableLayout.from_json(keys) for name, keys in declared.items()}


def _declare(folder: Path, tables: Iterable[str], columns: Iterable[KeyColumn]) -> None:
    """Write the declared keys. A foreign key that names no column refers to its table's primary key."""
    layout, foreign = {name: TableLayout() for name in tables}, dict[tuple[str, object], ForeignKey]()
    spelled = {name.casefold(): name for name in layout} | {name: name for name in layout}
    for table, number, column, parent, parent_column in (row for row in columns if row[0] in layout):
        if not parent:
            layout[table].key.append(column)
        elif parent := spelled.get(parent) or spelled.get(parent.casefold()):
            key = foreign.setdefault((table, number), ForeignKey([], parent, []))
            key.columns.append(column)
            key.parent_columns.extend(filter(None, [parent_column]))
    for (table, _), key in foreign.items():
        key.parent_columns[:] = key.parent_columns or layout[key.parent].key
        if len(key.columns) == len(key.parent_columns) and key not in layout[table].foreign:
            layout[table].foreign.append(key)
    (folder / _DECLARED).write_text(json.dumps({name: asdict(keys) for name, keys in layout.items()}), encoding="utf-8")


def _copy_tables(cursor: Any, cells: dict[str, dict[str, str]], folder: Path, skipped: set[str]) -> list[str]:
    """`cells` has the SQL for each table's columns. Returns the names of all tables, with the `skipped` ones."""
    for place, name in enumerate(names := sorted(cells)):
        if name.casefold() in skipped:
            continue
        progress.begin(f"copying the table {name}")
        cursor.execute(f"SELECT {', '.join(cells[name].values())} FROM {identifier(name)}")
        schema = pa.schema(dict.fromkeys(cells[name], pa.string()))
        with pq.ParquetWriter(folder / f"{place}.parquet", schema) as writer:
            for batch in cursor.fetch_record_batch():
                writer.write_batch(pa.record_batch([each.cast(pa.string()) for each in batch.columns], schema=schema))
    return names


def copy_sqlite(path: Path, folder: Path, skipped: set[str]) -> None:
    from adbc_driver_sqlite import StatementOptions, dbapi

    try:
        with dbapi.connect(f"{path.as_uri()}?mode=ro") as connection, connection.cursor() as cursor:
            cursor.adbc_statement.set_options(**{StatementOptions.BATCH_ROWS.value: "16384"})
            cursor.execute(f"SELECT t.name, c.name, c.pk {_SQLITE_TABLES.format('pragma_table_xinfo(t.name)')}")
            columns = cursor.fetchall()
            foreign = _SQLITE_TABLES.format("pragma_foreign_key_list(t.name)")
            cursor.execute(f"""SELECT t.name, c.id, c."from", c."table", coalesce(c."to", '') {foreign}""")
            keys = [(row[0], None, row[1], None, None) for row in sorted(columns, key=lambda row: row[2]) if row[2]]
            keys += cursor.fetchall()
            cells: dict[str, dict[str, str]] = {}
            for table, column, _ in columns:
                # The driver takes a column's type from its first rows, so NULL becomes the empty text.
                cell = "iif(typeof({0}) = 'blob', iif(length({0}) > 64, '', hex({0})), coalesce(CAST({0} AS TEXT), ''))"
                cells.setdefault(table, {})[column] = cell.format(identifier(column))
            _declare(folder, _copy_tables(cursor, cells, folder, skipped), keys)
    except (dbapi.Error, pa.ArrowException, OSError) as error:
        raise _unreadable(path, error) from None


def copy_duckdb(path: Path, folder: Path, skipped: set[str]) -> None:
    own = "WHERE database_name = 'source' AND schema_name = 'main'"
    with connect() as database:
        try:
            database.rows(f"ATTACH {literal(path)} AS source (TYPE duckdb, READ_ONLY); BEGIN")
            names = [name for (name,) in database.rows(f"SELECT table_name FROM duckdb_tables() {own} ORDER BY 1")]
            keys = database.rows(
                "SELECT table_name, constraint_index, unnest(constraint_column_names), referenced_table, "
                f"unnest(referenced_column_names) FROM duckdb_constraints() {own} "
                "AND constraint_type IN ('PRIMARY KEY', 'FOREIGN KEY')"
            )
            for place, name in enumerate(names):
                if name.casefold() not in skipped:
                    progress.begin(f"copying the table {name}")
                    database.rows(f"COPY source.main.{identifier(name)} TO {literal(folder / f'{place}.parquet')}")
        except duckdb.Error as error:
            raise _unreadable(path, error) from None
    _declare(folder, names, keys)


def _copy_postgres(url: str, folder: Path, skipped: set[str]) -> None:
    from adbc_driver_postgresql import dbapi

    try:
        with dbapi.connect(url, autocommit=True) as connection, connection.cursor() as cursor:
            for setting in ("TimeZone = 'UTC'", "DateStyle = ISO", "extra_float_digits = 1"):
                cursor.execute(f"SET {setting}")
            cursor.execute("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
            cursor.execute(_POSTGRES_COLUMNS)
            cells: dict[str, dict[str, str]] = {}
            for table, column, category in cursor.fetchall():
                cell = f"to_json({identifier(column)})" if category == "A" else identifier(column)
                cells.setdefault(table, {})[column] = f"{cell}::text"
            cursor.execute(_POSTGRES_KEYS)
            keys = cursor.fetchall()
            _declare(folder, _copy_tables(cursor, cells, folder, skipped), keys)
    except (dbapi.Error, pa.ArrowException, OSError) as error:
        raise _unreadable(url, error, " Check the URL. A password comes from PGPASSWORD or ~/.pgpass.") from None


def _unreadable(place: object, error: Exception, advice: str = "") -> UserError:
    return UserError(f"Could not read {place}: {' '.join(str(error).split()).rstrip('.')}.{advice}")


def postgres_snapshot(url: str, skipped: set[str]) -> Path:
    """A new snapshot in the cache, named by its content.

    The ranks of a job must read the same rows, so a rank takes the latest snapshot if that is newer than its launcher.
    """
    latest = cache_root() / "notes" / digest(["postgresql", url, sorted(skipped)])
    since = psutil.Process(os.getppid()).create_time() if "RANK" in os.environ else time.time()
    with writing(latest):
        with suppress(OSError, Damaged):
            if latest.stat().st_mtime > since:
                return whole(cache_root() / "downloads" / latest.read_text(encoding="utf-8"))
        with tempfile.TemporaryDirectory(dir=spill.scratch_folder()) as scratch:
            _copy_postgres(url, Path(scratch), skipped)
            files = sorted(Path(scratch).iterdir())
            folder = cache_root() / "downloads" / f"postgresql-{digest([sha256(file) for file in files])}"

            def write(draft: Path) -> None:
                for file in files:
                    shutil.move(file, draft)

            os.utime(publish(folder, write, whole))
        latest.write_text(folder.name, encoding="utf-8")
    return folder
