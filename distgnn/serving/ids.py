"""Looking up the user's ids, and converting them to integers."""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import compress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distgnn.graph.catalog import Catalog
from distgnn.graph.graph import StoredGraph, positions_in
from distgnn.graph.schema import NodeType
from distgnn.serving.escaping import looks_escaped, needs_escape, unescaped
from distgnn.system.errors import UserError

_CHUNK = 2**16
_SHOWN = 5
_FLOAT = re.compile(r"-?\d+(\.0+|(\.\d+)?e\+\d\d)")


class IdIndex:
    """Finds the positions of ids within one node type.

    A few ids are looked up in a sorted array of 64-bit hashes, since Arrow would build a hash table for each call.
    Collisions among the known ids are checked for. One between an unknown id and a known one is too unlikely.
    """

    def __init__(self, name: str, ids: pa.Array) -> None:
        self.name, self.ids = name, ids

    @cached_property
    def _by_hash(self) -> tuple[np.ndarray, np.ndarray] | None:
        """The ascending hashes and their nodes' positions, unless two are equal."""
        pieces = (self.ids[start : start + _CHUNK].to_pylist() for start in range(0, len(self.ids), _CHUNK))
        hashes = np.concatenate([_hashes(piece) for piece in pieces])
        hashes = hashes[order := np.argsort(hashes)]
        return (hashes, order) if (hashes[1:] != hashes[:-1]).all() else None

    def positions(self, names: Sequence[str] | pa.Array | pa.ChunkedArray) -> np.ndarray:
        """Where each id is among the type's nodes, or -1."""
        if isinstance(names, pa.Array | pa.ChunkedArray):
            if len(names) > len(self.ids) // 16:
                return positions_in(self.ids, names)
            names = names.to_pylist()
        if self._by_hash is None:
            return positions_in(self.ids, pa.array(names, self.ids.type))
        (hashes, order), wanted = self._by_hash, _hashes(names)
        places = hashes[:-1].searchsorted(wanted)
        return np.where(hashes[places] == wanted, order[places], -1)

    def find(self, ids: Sequence[str] | pa.Array, advice: str | None) -> np.ndarray:
        """`require` or, without `advice`, `positions`. Even then an id that has passed through a float is refused."""
        if advice is not None:
            return self.require(ids, advice)
        positions = self.positions(ids)
        for text in filter(_FLOAT.fullmatch, map(str, compress(ids, positions < 0))) if positions.min() < 0 else ():
            if self.positions([whole := f"{float(text):.0f}"])[0] >= 0 or self.are_integers:
                raise UserError(
                    f"The {self.name} id {text} is a float, and the run's ids are like {whole!r}. Give ids as integers "
                    "or as text. pandas turns a column of integers into floats if it has a gap."
                )
        return positions

    def require(self, ids: Sequence[str] | pa.Array, advice: str) -> np.ndarray:
        """`positions`, but an unknown id is an error whose message ends in `advice`."""
        positions = self.find(ids, None)
        if positions.min() < 0:
            unknown = list(dict.fromkeys(map(str, compress(ids, positions < 0))))
            shown = ", ".join(map(repr, unknown[:_SHOWN])) + (", …" if len(unknown) > _SHOWN else "")
            raise UserError(f"This run does not know {len(unknown):,} {self.name} id(s): {shown}.{advice}")
        return positions

    def select(self, ids: Sequence[str] | None, advice: str | None) -> tuple[pa.Array, np.ndarray]:
        """The distinct ids, or all of the type, and their positions. Without `advice`, unknown ids are allowed."""
        if ids is None:
            return self.ids, np.arange(len(self.ids))
        if not (names := list(dict.fromkeys(ids))):
            raise UserError(f"The list of {self.name} ids is empty.")
        return pa.array(names, self.ids.type), self.find(names, advice)

    def unescape(self, ids: pa.Array) -> pa.Array:
        """Undo the escaping of our CSV output, where that gives known ids. A column with a bare formula had none."""
        marked = looks_escaped(ids)
        if not marked.true_count or marked.true_count < needs_escape(ids).true_count:
            return ids
        plain = unescaped(ids)
        return pc.if_else(pa.array(self.positions(plain) >= 0), plain, ids)

    def refuse_other_spelling(self, ids: pa.Array, source: str) -> None:
        """For unknown ids: stop if one differs from a known id only by letter case, leading zeros or a final `.0`."""
        matches = pc.index_in(_simplified(ids), value_set=self._simplified_ids)
        if (first := pc.index(matches.is_valid(), True).as_py()) >= 0:
            given, known = ids[first].as_py(), self.ids[matches[first].as_py()].as_py()
            raise UserError(
                f"{source} has none of the run's {self.name} ids. It has {given!r} where the run has {known!r}. "
                "Write the ids as in the data that the run was trained on."
            )

    @cached_property
    def _simplified_ids(self) -> pa.Array:
        return _simplified(self.ids)

    def at(self, positions: np.ndarray) -> pa.Array:
        return self.ids.take(positions).cast(pa.string())

    @cached_property
    def are_integers(self) -> bool:
        return as_integers(self.ids) is not None


def example_types(graph: StoredGraph | Catalog) -> dict[str, NodeType]:
    """The node types of the task's examples, by column: `id` for nodes, and `src` and `dst` for pairs."""
    kinds = graph.example_types
    return dict(zip(("id",) if len(kinds) == 1 else ("src", "dst"), kinds, strict=True))


def in_one_array(ids: pa.ChunkedArray) -> pa.Array:
    """With 64-bit offsets: Arrow can neither join, nor take from, more than 2 GiB of plain strings."""
    return ids.cast(pa.large_string()).combine_chunks()


def as_strings(ids: pa.Array) -> pa.Array:
    """Ids as plain Arrow strings. A slice is copied first, since its offsets may be beyond 2 GiB."""
    return pa.concat_arrays([ids]).cast(pa.string())


def _simplified(ids: pa.Array) -> pa.Array:
    return pc.replace_substring_regex(pc.utf8_lower(ids.cast(pa.large_string())), r"^0*(\d+)(\.0+)?$", r"\1")


def _hashes(names: Sequence[str]) -> np.ndarray:
    return np.fromiter(map(hash, names), np.int64, len(names))


def as_integers(ids: pa.Array) -> pa.Array | None:
    """The ids as int64, or None if one would not come back as the same text, as `007` would not."""
    try:
        numbers = ids.cast(pa.int64())
    except pa.ArrowInvalid:
        return None
    return numbers if numbers.cast(ids.type).equals(ids) else None


def with_integer_ids(batches: Iterator[pa.RecordBatch], columns: Mapping[str, IdIndex]) -> Iterator[pa.RecordBatch]:
    """Those of the columns whose node type has only integers for ids become int64. The others stay text."""
    integral = [name for name, index in columns.items() if index.are_integers]
    if not integral:
        types = " and ".join(dict.fromkeys(index.name for index in columns.values()))
        raise UserError(f"Some {types} ids are not plain integers, so they cannot be given as such. Drop integer_ids.")
    for batch in batches:
        for name in integral:
            if (numbers := as_integers(batch[name])) is None:
                raise UserError(f"A {columns[name].name} id that was asked for is no integer. Drop integer_ids.")
            batch = batch.set_column(batch.schema.get_field_index(name), name, numbers)
        yield batch
