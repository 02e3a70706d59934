"""The distinct ids of a node type: a hash table that gives each a code as it is read, and their final order."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distgnn.data.io.columns import Column
from distgnn.data.io.database import Database, literal
from distgnn.data.out_of_core import chunked, progress, spill
from distgnn.data.out_of_core.strings import GrowingStrings
from distgnn.data.raw_graph import RawNodes, check_size
from distgnn.graph.schema import MAX_NODES

WHOLE = "if(id < ':' AND TRY_CAST(id AS UBIGINT)::VARCHAR = id, TRY_CAST(id AS UBIGINT), NULL)"  # SQL, as is HASH
HASH = "coalesce(whole, ('0x' || md5(id)[:16])::UBIGINT)"  # MD5, since DuckDB's own hash changes between its releases
_FREE = 0  # in a slot; the others hold 1 + a code
_SPARSEST = 4  # the range of dense ids may be this many times the number of cells


class IdIndex:
    """Codes count from 0 in the order in which ids arrive, and a node table's come first.

    The table has open addressing and linear probing, and takes a batch of ids with each NumPy call. A slot is trusted
    only after its id has been compared. Where all `columns` have integer types, the ids are kept as numbers.
    """

    def __init__(self, database: Database, name: str, columns: Sequence[Column]) -> None:
        self.database, self.name = database, name
        self.is_integer = all(column.is_integer for column in columns)
        self.listed: int | None = None  # how many of the ids a node table or a feature file has, if there is one
        self._named: list[str] = []
        self._ids = spill.GrowingArray(np.int64) if self.is_integer else GrowingStrings()
        self._hashes, self._slots = spill.GrowingArray(np.uint32), np.zeros(2, np.int32)

    def __len__(self) -> int:
        return len(self._ids)

    @property
    def ids(self) -> pa.Array:
        """The ids, in the order of their codes."""
        return pa.array(self._ids.array) if self.is_integer else self._ids.array

    def select(self, column: str, text: str, name: str) -> str:
        """SQL for the two values that `codes` needs, from SQL for an id as it is stored and as text."""
        key = f"{column}::BIGINT" if self.is_integer else text
        return f"{key} AS {name}_key, (hash({key}) >> 32)::UINTEGER AS {name}_hash"

    def codes(self, batch: pa.RecordBatch, name: str) -> np.ndarray:
        """The code of each row's id, as int32. A new id gets the next free code."""
        ids, hashes = batch[f"{name}_key"], batch[f"{name}_hash"].to_numpy()
        ids = ids if self.is_integer else ids.cast(pa.large_string())
        self._make_room(len(self) + len(ids))
        mask, codes = np.uint32(len(self._slots) - 1), np.empty(len(ids), np.int32)
        rows, slots = np.arange(len(ids)), (hashes & mask).astype(np.int64)
        while len(rows):
            found = self._slots.take(slots)
            if len(free := np.flatnonzero(found == _FREE)):
                new = free[self._claim(slots[free])]
                self._slots[slots[new]] = np.arange(len(self), len(self) + len(new)) + 1
                self._hashes.append(hashes[rows[new]])
                self._ids.append(ids.take(new).to_numpy() if self.is_integer else ids.take(new))
                found[free] = self._slots[slots[free]]
            found -= 1
            codes[rows] = found
            others = pc.indices_nonzero(pc.not_equal(self.ids.take(found), ids)).to_numpy().view(np.int64)
            rows, slots, ids = rows[others], slots[others] + 1 & mask, ids.take(others)
        return codes

    def _claim(self, slots: np.ndarray) -> np.ndarray:
        """A mask that picks one of the entries for each distinct free slot. The caller then fills those slots."""
        marks = np.arange(-len(slots), 0, dtype=np.int32)
        self._slots[slots] = marks
        return self._slots[slots] == marks

    def _make_room(self, count: int) -> None:
        """Keep at least half of the slots free."""
        check_size(len(self), 0)
        size = min(1 << (2 * count).bit_length(), 2**32)
        if size <= len(self._slots):
            return
        self._slots, hashes = spill.zeros(size, np.int32), self._hashes.array
        for part in chunked.chunks(len(self)):
            codes, slots = np.arange(part.start, part.stop), hashes[part].astype(np.int64) & size - 1
            while len(codes):
                placed = self._slots[slots] == _FREE
                placed[placed] = self._claim(slots[placed])
                self._slots[slots[placed]] = codes[placed] + 1
                codes, slots = codes[~placed], slots[~placed] + 1 & size - 1

    def table(self, count: int | None = None, **columns: np.ndarray) -> str:
        """SQL for a table of the first `count` ids as text, each with its `code` and its row of `columns`."""
        ids = self.ids[:count]
        name = self.database.register({"id": ids, "code": chunked.arange(len(ids), np.int32), **columns})
        return f"(SELECT * REPLACE (id::VARCHAR AS id) FROM {name})"

    def named_in(self, file: str, counts: spill.GrowingArray) -> str:
        """Record how often a column of an edge table names each code.

        Returns SQL for that column's ids, with the counts as `n`, and `listed`: whether a node table has the id.
        """
        counts.extend(len(self) - len(counts))
        columns = f"*, {literal(file)} AS file, code < {self.listed or 0} AS listed"
        self._named.append(f"(SELECT {columns} FROM {self.table(n=counts.array)} WHERE n > 0)")
        return self._named[-1]

    @property
    def named(self) -> str:
        """SQL for the table (id, code, file) of the ids that edges name, with a row for each column that does."""
        return f"({' UNION ALL '.join(self._named)})"

    def unlisted(self) -> tuple[int, str]:
        """How many ids the edges name that the node table lacks, and an example for the message."""
        if self.listed is None or self.listed == len(self):
            return 0, ""
        query = f"SELECT min(id), arg_min(file, id) FROM {self.named} WHERE code >= {self.listed}"
        example, file = self.database.rows(query)[0]
        return len(self) - self.listed, f'such as "{example}" in {file}'

    def numbered(self, count: int | None = None) -> tuple[RawNodes, np.ndarray]:
        """The first `count` ids as nodes, and each node's code.

        Whole numbers come first, in ascending order, and then the other ids in byte order.
        No id can be added after this.
        """
        count = len(self) if count is None else count
        check_size(count, 0)
        progress.begin(f"numbering {count:,} {self.name} ids")
        del self._slots, self._hashes
        query = (
            f"SELECT id, code, {HASH} AS hash "
            f"FROM (SELECT *, {WHOLE} AS whole FROM {self.table(count)}) ORDER BY whole NULLS LAST, id"
        )
        ids = GrowingStrings(count)
        codes, hashes = spill.GrowingArray(np.int32, count), spill.GrowingArray(np.uint64, count)
        for batch in self.database.batches(query, self.ids.nbytes // max(len(self), 1)):
            ids.append(batch["id"])
            codes.append(batch["code"].to_numpy())
            hashes.append(batch["hash"].to_numpy())
        return RawNodes(self.name, count, ids.array, hashes.array), codes.array


class DenseIds:
    """Replaces an `IdIndex` where a type has no node table, and small whole numbers as ids, as most large graphs do.

    An id is its own code, so they need no hash table and no sort.
    """

    def __init__(self, name: str, greatest: int) -> None:
        self.name, self._is_named = name, spill.zeros(greatest + 1, bool)

    def select(self, column: str, text: str, name: str) -> str:
        return f"{column}::INTEGER AS {name}_key"

    def codes(self, batch: pa.RecordBatch, name: str) -> np.ndarray:
        codes = batch[f"{name}_key"].to_numpy()
        self._is_named[codes] = True
        return codes

    def nodes(self) -> tuple[RawNodes, np.ndarray | None]:
        """The nodes in ascending order, and the index of each code; None if that is the code itself."""
        ids = chunked.flatnonzero(self._is_named)
        nodes = RawNodes(self.name, len(ids), pa.array(ids), ids.view(np.uint64))
        if len(ids) == len(self._is_named):
            return nodes, None
        return nodes, chunked.computed(lambda count: (count - 1).astype(np.int32), chunked.cumsum(self._is_named))


def dense_ids(name: str, ranges: list[tuple[int, int, int]]) -> DenseIds | None:
    """A DenseIds if the ids are dense enough. `ranges` has each column's least id, greatest id and cell count."""
    if not ranges:
        return None
    least, greatest, cells = zip(*ranges, strict=True)
    is_dense = min(least) >= 0 and max(greatest) < min(_SPARSEST * sum(cells), MAX_NODES)
    return DenseIds(name, max(greatest)) if is_dense else None
