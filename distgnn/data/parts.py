"""One file of a table, as a DuckDB scan with the columns c0, c1, …, `broken` and `blank`."""

import glob
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from distgnn.data.database import Database, literal
from distgnn.data.layout import MAX_LINE, SPACES, TOKEN, Layout, compression, find_layout, head

# DuckDB's fast and strict reader stops with these words at line breaks in quotes, and at mixed line ends.
SLOWER = {"quoted new lines": "parallel = false", "state machine": "strict_mode = false"}


@dataclass(frozen=True)
class Reading:
    """The user's word on how files are read. None leaves it to the file."""

    separator: str | None = None
    header: bool | None = None
    lists: bool | None = None
    skip_bad_rows: bool = False
    names: frozenset[str] = frozenset()  # of columns, from the configuration


@dataclass(frozen=True)
class Form:
    """Files of one form are read by one scan. `names` is None where there is no header."""

    kind: Literal["parquet", "json", "text"]
    names: tuple[str, ...] | None
    compression: str | None = None
    layout: Layout | None = None

    @property
    def width(self) -> int:
        return self.layout.width if self.layout else len(self.names or ())

    def scan(self, files: list[Path], skip_bad_rows: bool, needs: set[str]) -> str:
        """`broken` says what is wrong with a row's shape, if anything; `blank` that it is empty."""
        arguments = _listed(files)
        columns = ", ".join(f"c{place}" for place in range(self.width))
        if self.kind == "parquet":
            return f"SELECT *, NULL AS broken, false AS blank FROM read_parquet({arguments}) AS part({columns})"
        arguments += f", compression = '{self.compression or 'uncompressed'}'"
        if self.layout is None:
            pointers = ", ".join(literal("/" + key.replace("~", "~0").replace("/", "~1")) for key in self.names or ())
            objects = f"read_json_objects({arguments}, format = 'auto', ignore_errors = {skip_bad_rows})"
            fields = f"SELECT json_extract_string(json, [{pointers}]) AS f FROM {objects}"
            return (
                f"SELECT {self._spread()}, if(f IS NULL, 'is not JSON', NULL) AS broken, false AS blank FROM ({fields})"
            )

        # An empty field is '' and an absent one NULL, and a spare column catches one too many.
        text = (
            f"{arguments}, auto_detect = false, header = false, skip = {self.layout.skip}, null_padding = true, "
            f"nullstr = chr(30), max_line_size = {MAX_LINE}, store_rejects = {skip_bad_rows}"
        ) + "".join(f", {SLOWER[need]}" for need in sorted(needs))
        if self.layout.separator == SPACES or self.layout.lists:
            lines = f"read_csv({text}, delim = chr(31), quote = '', escape = '', columns = {{line: 'VARCHAR'}})"
            rows = f"SELECT {self._tokens(self.layout.separator)} AS f FROM {lines}"
            if self.layout.lists:
                pairs = "f[1] AS c0, unnest(f[2:]) AS c1, NULL AS broken, false AS blank"
                return f"SELECT {pairs} FROM ({rows})"
            rows = f"SELECT {self._spread()}, f[{self.width + 1}] AS c{self.width} FROM ({rows})"
        else:
            types = ", ".join(f"c{place}: 'VARCHAR'" for place in range(self.width + 1))
            dialect = f"delim = {literal(self.layout.separator)}, quote = '\"', escape = '\"'"
            rows = f"FROM read_csv({text}, {dialect}, columns = {{{types}}})"
        broken = (
            f"CASE WHEN c{self.width - 1} IS NULL THEN 'is incomplete: it has fewer than {self.width} fields' "
            f"WHEN trim(c{self.width}) <> '' THEN 'has more than {self.width} fields' END"
        )
        blank = f"if(c0 IS NULL OR c0 < '!', regexp_full_match(concat({columns}, c{self.width}), '\\s*'), false)"
        return f"SELECT {columns}, {broken} AS broken, {blank} AS blank FROM ({rows})"

    def _spread(self) -> str:
        return ", ".join(f"f[{place + 1}] AS c{place}" for place in range(self.width))

    @staticmethod
    def _tokens(separator: str) -> str:
        split = f"list_filter(string_split(line, {literal(separator)}), lambda token: token <> '')"
        if separator != SPACES:
            return split
        quoted = f"list_transform(regexp_extract_all(line, {literal(TOKEN)}), lambda token: trim(token, '\"'))"
        return f"if(contains(line, '\"') OR contains(line, chr(9)), {quoted}, {split})"


def _listed(files: list[Path]) -> str:
    return f"[{', '.join(literal(glob.escape(str(file))) for file in files)}], hive_partitioning = false"


def find_form(database: Database, path: Path, reading: Reading) -> Form | None:
    """By content, since a graph's key knows nothing of file names. None for an empty file."""
    with path.open("rb") as file:
        if file.read(4) == b"PAR1":
            names = database.rows(f"DESCRIBE FROM read_parquet({_listed([path])})")
            return Form("parquet", tuple(row[0] for row in names))
    packing = compression(path)
    if re.match(r'\s*(\[\s*)?\{\s*"', "".join(head(path)[:5])):
        options = f"compression = '{packing or 'uncompressed'}', format = 'auto'"
        objects = f"read_json_objects({_listed([path])}, {options}, ignore_errors = {reading.skip_bad_rows})"
        keys = database.rows(f"SELECT DISTINCT unnest(json_keys(json)) FROM {objects} ORDER BY ALL")
        return Form("json", tuple(key for (key,) in keys), packing)
    layout = find_layout(path, reading.separator, reading.header, reading.lists, set(reading.names))
    return None if layout is None else Form("text", layout.header, packing, layout)
