"""Reading one table of a database into DuckDB, in the order of its nodes, and from there into arrays."""

import re
from dataclasses import replace

import numpy as np

from distgnn.data.database.layout import ForeignKey, Layout, column_in, key_columns
from distgnn.data.database.times import dates_of, is_birth_date
from distgnn.data.io import times, values
from distgnn.data.io.columns import Column
from distgnn.data.io.names import plain
from distgnn.data.io.selection import Selection
from distgnn.data.io.table import Table
from distgnn.data.out_of_core import chunked, progress, spill
from distgnn.data.out_of_core.strings import GrowingStrings
from distgnn.data.raw_graph import RawEdges, RawNodes, Report, check_size, counted, pack
from distgnn.data.source import require
from distgnn.data.tables.feature_cells import CellReader, is_missing
from distgnn.data.tables.feature_columns import choose_columns
from distgnn.data.tables.id_index import HASH, WHOLE
from distgnn.data.tables.specs import WithExamples, listed

_LATER_DATE = "a date other than the row's time may have been written later; data.features can name it"


def type_name(name: str) -> str:
    """A name that a node type or a relation may have."""
    return re.sub(r"[^\w-]|^-", "_", name)


class TableRows:
    """A table's rows as nodes. Each of its `delayed` columns makes a node type of its own, with the same rows."""

    def __init__(
        self, name: str, table: Table, layout: Layout, source: WithExamples, delayed: list[str], serving: bool
    ) -> None:
        self.name, self.table, self.own, self._layout, self._source = name, table, layout[name], layout, source
        self.sql = f"rows{list(layout).index(name)}"
        self._keys = {column: f"key{place}" for place, column in enumerate(key_columns(layout, name))}
        self._selection = Selection(
            {sql: values.key_text(table.named("data.keys", x)) for x, sql in self._keys.items()}
        )
        dates, self.dated = dates_of(table, list(self._keys)), False
        free = [column for column in table.data_columns if column.name not in self._keys]
        if len(self.own.key) == 1:
            self._selection.refuse("key0 IS NULL", f'have no key under "{self.own.key[0]}"')
        if self.own.time is not None and not self.own.inherits:
            self._take_time(time := table.named("data.times", self.own.time))
            free = [column for column in free if column is not time]
        groups = {name: [column for column in free if column.name not in delayed]}
        groups |= {type_name(f"{name}_{column}"): [table.named("data.label_delay", column)] for column in delayed}
        self.features = {
            kind: self._cell_reader(kind, columns, dates if kind == name else [], serving, f"part{place}_")
            for place, (kind, columns) in enumerate(groups.items())
        }

    def _take_time(self, column: Column) -> None:
        self.table.taken["time"], selection = column.name, self._selection
        times.take_time(selection, self.table, column, self._source.time_format)
        cell, check = f"{column.sql}::VARCHAR", selection.checks[-1]
        gap = f"{is_missing(cell, self._source)} OR {cell} = 'NaT' OR starts_with({cell}, '0000-00-00')"
        hint = "Mend it, set data.time_format, or set data.skip_bad_rows=true."
        hint = hint if "data.split" in check.hint else check.hint
        selection.checks[-1] = replace(check, condition=f"{check.condition} AND NOT ({gap})", hint=hint)
        self.dated = times.is_dated(self.table, column, self._source.time_format)

    def _listed_in(self, key: str, columns: list[Column]) -> list[Column]:
        names = (column_in(str(each), self.name, self._layout) for each in listed(getattr(self._source, key)))
        wanted = {plain(name) for name in names if name is not None}
        return [column for column in columns if plain(column.name) in wanted]

    def _cell_reader(
        self, kind: str, free: list[Column], dates: list[Column], serving: bool, prefix: str
    ) -> CellReader:
        source, ignored = self._source, [column for column in free if column.name in self.own.ignored]
        free = [column for column in free if column not in ignored]
        named = {key: found for key in ("features", "text") if (found := self._listed_in(key, free))}
        named |= {"edge_categorical": found} if (found := self._listed_in("categorical", free)) else {}
        chosen = choose_columns(
            self.table, named, free, source, source.label_separator, source.stored_encoder("nodes", kind), serving
        )
        chosen.unused |= {column.name: "it is a key that is written later" for column in ignored}
        chosen.unused |= {column.name: "data.ignore names it" for column in self._listed_in("ignore", ignored)}
        for entry in list(chosen.columns) if kind == self.name else ():
            name, feature = entry[0].name, entry[1]
            is_date = name in [each.name for each in dates] or (feature.kind == "date" and not is_birth_date(name))
            if is_date and not feature.named:
                chosen.columns.remove(entry)
                chosen.unused[name] = _LATER_DATE
        (reader := CellReader(self.table, chosen, source, prefix)).select(self._selection, self.table)
        return reader

    def read(self, report: Report) -> dict[str, RawNodes]:
        """The nodes of the table and of its delayed columns. A row without a time gets infinity, so nothing sees it."""
        table, database = self.table, self.table.database
        size = table.check(self._selection, report)
        check_size(size, 0)
        progress.begin(f"numbering the rows of {table.name}")
        table.run(
            self._selection, lambda rows: database.rows(f"CREATE TEMP TABLE {self.sql} AS {self._numbered(rows)}")
        )
        self.require_unique(self.own.key)
        ids, hashes = GrowingStrings(size), spill.GrowingArray(np.uint64, size)
        time = spill.GrowingArray(np.float64, size) if "time" in self._selection.values else None
        for reader in self.features.values():
            reader.expect(size)
        width = sum(reader.width for reader in self.features.values())
        for batch in database.batches(f"FROM {self.sql} ORDER BY node", 64 + 16 * width):
            ids.append(batch["id"])
            hashes.append(batch["hash"].to_numpy())
            if time is not None:
                time.append(np.nan_to_num(batch["time"].to_numpy(zero_copy_only=False), nan=np.inf, posinf=np.inf))
            for reader in self.features.values():
                reader.add(batch)
        nodes, lines = {}, []
        for kind, reader in self.features.items():
            nodes[kind] = RawNodes(kind, size, ids.array, hashes.array)
            cells = reader.cells(chunked.arange(size))
            lines += table.taken.pop("described")
            nodes[kind].cells = cells and replace(cells, lines=lines, ignored=tuple(listed(self._source.ignore)))
        table.taken["described"] = lines
        nodes[self.name].time, nodes[self.name].dated = None if time is None else time.array, self.dated
        return nodes

    def _numbered(self, rows: str) -> str:
        """SQL for the rows with their `id` and `node`.

        A composite key's parts are joined by |. So are the foreign keys of a table without a key, whose repeats get #2
        and so on in order of time. No id then depends on the order of the rows, or on later ones.
        """
        named = self.own.key or [column.name for column in self.table.columns if column.name in self._keys]
        name = joined([self._keys[column] for column in named])
        cells = [name for reader in self.features.values() for name in reader.names]
        time = ["time"] if "time" in self._selection.values else []
        if not self.own.key:
            repeat = f"row_number() OVER (PARTITION BY {name} ORDER BY {', '.join([*time, *cells, name])})"
            name = f"concat({name}, '#' || nullif({repeat}, 1))"
        named_rows = (
            f"SELECT {', '.join([*self._keys.values(), *time, *cells])}, {name} AS id FROM ({rows}) WHERE fate = 0"
        )
        numbered = f"row_number() OVER (ORDER BY whole NULLS LAST, id) - 1 AS node, {HASH} AS hash"
        return f"SELECT *, {numbered} FROM (SELECT *, {WHOLE} AS whole FROM ({named_rows}))"

    def require_unique(self, columns: list[str]) -> None:
        if not columns:
            return
        keys = [self._keys[column] for column in columns]
        filled = " AND ".join(f"{key} IS NOT NULL" for key in keys)
        repeats = f"SELECT {joined(keys)} AS id FROM {self.sql} WHERE {filled} GROUP BY 1 HAVING count(*) > 1"
        count, example = self.table.database.rows(f"SELECT count(*), min(id) FROM ({repeats})")[0]
        require(
            not count,
            f"{self.table.name} has {counted(count, 'value')} of its key {'+'.join(columns)} more than once, such as "
            f'"{example}". Keep one row each, or rename the column if it is no key.',
        )

    def edges(self, key: ForeignKey, parent: "TableRows", name: str, report: Report, serving: bool) -> RawEdges:
        """From each row to the row that its foreign key names, in the order of the rows."""
        if key.parent_columns != parent.own.key:
            parent.require_unique(key.parent_columns)
        sides = [(self._keys[a], parent._keys[b]) for a, b in zip(key.columns, key.parent_columns, strict=True)]
        joining = " AND ".join(f"own.{a} = other.{b}" for a, b in sides)
        filled = " AND ".join(f"lower(own.{a}) NOT IN ({values.NO_KEY})" for a, _ in sides)
        query = (
            f"SELECT own.node AS src, coalesce(other.node, -1) AS dst FROM {self.sql} AS own LEFT JOIN {parent.sql} AS "
            f"other ON {joining} WHERE other.node IS NOT NULL OR ({filled}) ORDER BY src"
        )
        pairs, dangling = spill.GrowingArray(np.int64), 0
        for batch in self.table.database.batches(query):
            src, dst = batch["src"].to_numpy(), batch["dst"].to_numpy()
            pairs.append(pack(src, dst)[dst >= 0])
            dangling += int((dst < 0).sum())
        report.drop(f"{self.name}: links by {key.name} to a row that {key.parent} lacks", dangling)
        if dangling > len(pairs) and not serving:
            report.warn(
                f"{dangling:,} of {dangling + len(pairs):,} values of {self.name}.{key.name} are no key of "
                f"{key.parent}, so they link nothing. Write the keys alike in both tables."
            )
        return RawEdges(name, self.name, key.parent, pairs.array, f"rev_{name}")


def joined(keys: list[str]) -> str:
    """SQL for the id that the parts of a key make."""
    return " || '|' || ".join(f"coalesce({key}, '')" for key in keys)
