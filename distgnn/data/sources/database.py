"""`data=database`: the tables of an SQLite or DuckDB file, a PostgreSQL server or a folder, and their foreign keys."""

import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from distgnn.data.database.options import DatabaseKeys
from distgnn.data.io.formats import database_format
from distgnn.data.io.paths import expand, local_path, sha256
from distgnn.data.raw_graph import RawGraph
from distgnn.data.source import TargetSpec, require
from distgnn.data.tables.specs import GraphTables
from distgnn.system.urls import refuse_credentials

_TABLE_FILE = re.compile(r"(.+?)\.(csv|tsv|parquet|pq|jsonl|ndjson|xlsx)(\.gz|\.zst)?", re.IGNORECASE)
_OTHER_DATABASE = re.compile(r"(jdbc:)?(postgres|sqlite|duckdb|mysql|mariadb|mssql|oracle)[\w+]*://", re.IGNORECASE)


@dataclass(frozen=True, kw_only=True)
class Database(DatabaseKeys):
    def __post_init__(self) -> None:
        refuse_credentials([self.path])
        require(
            self.is_live or not _OTHER_DATABASE.match(self.path),
            f"data.path starts with {self.path.partition('/')[0]}//. Give postgresql://user@host/name, the plain path "
            "of an SQLite or DuckDB file, or a folder with a CSV or Parquet file of each table.",
        )
        super().__post_init__()

    @property
    def is_live(self) -> bool:  # type: ignore[override]
        return self.path.startswith(("postgresql://", "postgres://"))

    def reads_examples(self, target_spec: TargetSpec) -> bool:
        return True

    def tables(self) -> GraphTables:
        return GraphTables({}, {}, others={"data.path": self.path, "data.examples": self.examples})

    @cached_property
    def _snapshot(self) -> Path:
        from distgnn.data.database.snapshots import postgres_snapshot

        return postgres_snapshot(self.path, self.ignored)

    def _parts(self) -> dict[str, list[Path]]:
        """The files of a folder by table, without the examples. A database file is under no name, with its log."""
        root = local_path(self.path, "data.path")
        if root.is_file():
            log = root.with_name(f"{root.name}-wal" if database_format(root) == "SQLite" else f"{root.name}.wal")
            return {"": [root, log] if log.exists() and log.stat().st_size else [root]}
        require(root.is_dir(), f'data.path is "{self.path}", which does not exist (looked for {root}).')
        examples, parts = (
            [] if self.examples is None else expand(self.examples, "data.examples"),
            dict[str, list[Path]](),
        )
        for file in expand(str(root), "data.path"):
            first, *below = file.relative_to(root).parts
            if (match := _TABLE_FILE.fullmatch(file.name)) and not any(map(file.samefile, examples)):
                parts.setdefault(first if below else match[1], []).append(file)
        require(parts, f"data.path is the folder {self.path}, which has no CSV or Parquet file. Give one per table.")
        return dict(sorted(parts.items()))

    def database_files(self) -> list[Path]:
        """None for a server, so that a run resumes on its own snapshot."""
        return [] if self.is_live else [file for files in self._parts().values() for file in files]

    def files(self) -> list[Path]:
        return [*self.database_files(), *([] if self.examples is None else expand(self.examples, "data.examples"))]

    def contents(self) -> dict[str, object]:
        if self.is_live:
            return {"data.path": self._snapshot.name}
        return {"data.path": {name: list(map(sha256, files)) for name, files in self._parts().items()}}

    def read(self, target_spec: TargetSpec) -> RawGraph:
        from distgnn.data.database import snapshots
        from distgnn.data.database.loading import load
        from distgnn.data.io.database import connect

        parts = {} if self.is_live else self._parts()
        with connect() as database:
            if parts and "" not in parts:
                root = local_path(self.path, "data.path")
                for name, files in parts.items():
                    require(
                        len(files) == 1 or all(file.parent != root for file in files),
                        f"{self.path} has the table {name} twice, as {files[0].name} and {files[-1].name}. Keep one.",
                    )
                places = {x: files[0] if files[0].parent == root else root / x for x, files in parts.items()}
                return load(database, places, {}, self, target_spec.everything)
            if parts:
                copy = snapshots.copy_sqlite if database_format(parts[""][0]) == "SQLite" else snapshots.copy_duckdb
                copy(parts[""][0], database.scratch, self.ignored)
            places, declared = snapshots.open_snapshot(database.scratch if parts else self._snapshot)
            return load(database, places, declared, self, target_spec.everything)
