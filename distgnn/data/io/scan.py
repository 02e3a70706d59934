"""One file of a table, as a DuckDB scan with the columns c0, c1, …, `broken` and `blank`."""

import glob
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from distgnn.data.io.database import Database, literal
from distgnn.data.io.dialect import (
    FENCE,
    MAX_LINE,
    SPACES,
    TOKEN,
    WHOLE_LINE,
    Dialect,
    Reading,
    find_dialect,
    head,
    refuse_long_lines,
)
from distgnn.data.io.formats import compression, format_of
from distgnn.data.io.names import KNOWN, plain
from distgnn.system.errors import UserError

# DuckDB's fast, strict reader stops with these words at line breaks in quotes, mixed line ends and Spark's \".
RETRIES = {
    "quoted new lines": {"parallel": "false"},
    "state machine": {"strict_mode": "false"},
    "unterminated quote": {"escape": "'\\'"},
}
_MOST_JSON_KEYS = 5000


@dataclass(frozen=True)
class Form:
    """A file's format, columns and dialect. Files of one form are read by one scan.

    `names` is None where there is no header.
    """

    kind: Literal["parquet", "json", "text"]
    names: tuple[str, ...] | None
    compression: str | None = None
    dialect: Dialect | None = None

    @property
    def width(self) -> int:
        return self.dialect.width if self.dialect else len(self.names or ())

    def scan(self, files: list[Path], skip_bad_rows: bool, retries: Iterable[str]) -> str:
        """SQL for the files' rows. `broken` says what is wrong with a row's shape, and `blank` whether it is empty."""
        columns = ", ".join(f"c{place}" for place in range(self.width))
        if self.kind == "parquet":
            return f"SELECT *, NULL AS broken, false AS blank FROM read_parquet({_listed(files)}) AS part({columns})"
        if self.dialect is None:
            pointers = ", ".join(literal("/" + key.replace("~", "~0").replace("/", "~1")) for key in self.names or ())
            fields = f"SELECT json_extract_string(json, [{pointers}]) AS f FROM {_objects(files, self.compression)}"
            broken = "if(f IS NULL, 'is not JSON', NULL)"
            return f"SELECT {self._spread()}, {broken} AS broken, false AS blank FROM ({fields})"

        # An empty field is '' and an absent one NULL, and `surplus` has what follows the last column.
        options: dict[str, object] = {"auto_detect": False, "header": False, "null_padding": True, "nullstr": "chr(30)"}
        options |= {"skip": self.dialect.skip, "max_line_size": MAX_LINE, "store_rejects": skip_bad_rows}
        options |= {"compression": literal(self.compression or "uncompressed"), "quote": "'\"'", "escape": "'\"'"}
        options |= {name: value for sign in retries for name, value in RETRIES[sign].items()}
        options |= {} if self.dialect.quotes else {"quote": "''", "escape": "''"}

        def read(**own: str) -> str:
            return (
                f"read_csv({_listed(files)}, {', '.join(f'{key} = {value}' for key, value in (options | own).items())})"
            )

        if self.dialect.separator == SPACES or self.dialect.lists:
            lines = read(delim=literal(WHOLE_LINE), quote="''", escape="''", columns="{line: 'VARCHAR'}")
            rows = f"SELECT {self._tokens(self.dialect)} AS f FROM {lines}"
            if self.dialect.lists:
                return f"SELECT f[1] AS c0, unnest(f[2:]) AS c1, NULL AS broken, false AS blank FROM ({rows})"
            rows = f"SELECT {self._spread()}, f[{self.width + 1}] AS surplus FROM ({rows})"
        else:
            names = [f"c{place}" for place in range(self.width + max(self.dialect.empty_fields, 1))]
            types = ", ".join(f"{name}: 'VARCHAR'" for name in names)
            fields = read(delim=literal(self.dialect.separator), columns=f"{{{types}}}")
            rows = f"SELECT {columns}, concat({', '.join(names[self.width :])}) AS surplus FROM {fields}"
        last = f"c{self.width - 1}"
        # Unless it is strict, the reader lets an open quote run on to the end of the file.
        runs_on = f"WHEN contains({last}, chr(10)) THEN 'has a quote that is not closed on its line'"
        broken = (
            f"CASE WHEN {last} IS NULL THEN 'is incomplete: it has fewer than {self.width} fields' "
            f"WHEN trim(surplus) <> '' THEN 'has more than {self.width} fields' "
            f"{runs_on if 'strict_mode' in options else ''} END"
        )
        is_empty = f"regexp_full_match(concat({columns}, surplus), '\\s*({FENCE}\\s*)?')"
        blank = f"if(c0 IS NULL OR c0 < '!' OR starts_with(c0, '`'), {is_empty}, false)"
        return f"SELECT {columns}, {broken} AS broken, {blank} AS blank FROM ({rows})"

    def _spread(self) -> str:
        return ", ".join(f"f[{place + 1}] AS c{place}" for place in range(self.width))

    @staticmethod
    def _tokens(dialect: Dialect) -> str:
        split = f"list_filter(string_split(line, {literal(dialect.separator)}), lambda token: token <> '')"
        if dialect.separator != SPACES:
            return split
        if not dialect.quotes:
            return "regexp_extract_all(line, '\\S+')"
        quoted = f"list_transform(regexp_extract_all(line, {literal(TOKEN)}), lambda token: trim(token, '\"'))"
        return f"if(contains(line, '\"') OR contains(line, chr(9)), {quoted}, {split})"


def _listed(files: list[Path]) -> str:
    return f"[{', '.join(literal(glob.escape(str(file))) for file in files)}], hive_partitioning = false"


def _objects(files: list[Path], packing: str | None) -> str:
    """SQL for the JSON objects in the files. A line that is not JSON gives NULL."""
    options = f"compression = '{packing or 'uncompressed'}', format = 'auto', ignore_errors = true"
    return f"read_json_objects({_listed(files)}, {options})"


def _json_columns(database: Database, path: Path, packing: str | None, reading: Reading) -> tuple[str, ...]:
    """The keys of the file's objects. Refuses a file whose keys are not the names of columns, but ids."""
    objects = _objects([path], packing)
    query = f"SELECT DISTINCT unnest(json_keys(json)) FROM {objects} ORDER BY ALL LIMIT {_MOST_JSON_KEYS + 1}"
    keys = tuple(key for (key,) in database.rows(query))
    if not keys:
        raise UserError(f"{path} has no line that is a whole JSON object.")
    types, *others = database.rows(f"SELECT json_type(json, '$.*') FROM {objects} LIMIT 2")
    is_nested = set(types[0] or ()) <= {"OBJECT", "ARRAY"} or {"nodes", "links"} <= set(keys)
    is_unnamed = len(keys) > 2 and (KNOWN | reading.names).isdisjoint(map(plain, keys))
    if len(keys) > _MOST_JSON_KEYS or (not others and (is_nested or is_unnamed)):
        raise UserError(
            f'{path} is {"JSON" if others else "one JSON object"} keyed by ids or parts, such as "{keys[0]}", and not '
            'a table. Write an object for each row, on a line of its own or in one array, like {"id": 7, "age": 30}.'
        )
    return keys


def find_form(database: Database, path: Path, reading: Reading) -> Form | None:
    """The file's form, or None if it is empty. The content decides, since a graph's cache key ignores file names."""
    if format_of(path) == "Parquet":
        names = database.rows(f"DESCRIBE FROM read_parquet({_listed([path])})")
        return Form("parquet", tuple(row[0] for row in names))
    packing = compression(path)
    if re.match(r'\s*(\[\s*)?\{\s*"', "".join(head(path)[:5])):
        return Form("json", _json_columns(database, path, packing, reading), packing)
    dialect = find_dialect(path, reading)
    if not reading.skip_bad_rows:
        refuse_long_lines(path)
    return None if dialect is None else Form("text", dialect.header, packing, dialect)
