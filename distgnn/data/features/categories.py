"""Reading columns of classes or categories, and encoding categories as features."""

import hashlib
import re
import unicodedata
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distgnn.data.out_of_core import chunked, spill
from distgnn.data.raw_graph import MAX_CLASSES, Report, check_flags
from distgnn.system.errors import UserError

MAX_ONE_HOT = 1024
_HASHES = 3  # flags that a category sets, so that two hardly ever set the same ones


def natural(name: str) -> tuple[list[object], str]:
    """A sort key under which f2 comes before f10."""
    return [(len(part), part) if place % 2 else part for place, part in enumerate(re.split(r"(\d+)", name))], name


def _spelling(name: str) -> str:
    """One form for `Sport`, `sport` and `sport.`. Single letters, such as grades, keep their case."""
    return name if len(name) == 1 else unicodedata.normalize("NFKC", name).casefold().rstrip(".")


def _hashed_places(names: list[str], width: int) -> np.ndarray:
    digests = b"".join(hashlib.sha256(_spelling(name).encode()).digest()[: 4 * _HASHES] for name in names)
    return np.frombuffer(digests, "<u4").reshape(-1, _HASHES) % width


def split_values(cells: pa.Array, separator: str) -> tuple[np.ndarray, pa.Array]:
    """Split the cells at the separator. Returns each value's row, and the values: trimmed, without empty ones."""
    lists = pc.split_pattern(cells, separator)
    values = pc.utf8_trim_whitespace(pc.list_flatten(lists))
    filled = pc.not_equal(values, "")
    return pc.list_parent_indices(lists).filter(filled).to_numpy().astype(np.int64), values.filter(filled)


@dataclass(frozen=True)
class OneHot:
    """A flag for each fitted value, in any spelling. A missing or new value sets none."""

    names: list[str]
    separator: str

    @property
    def width(self) -> int:
        return len(self.names)

    def places(self, cells: pa.Array) -> tuple[np.ndarray, np.ndarray]:
        """Each value's row and flag, which is -1 for a new value."""
        rows, values = split_values(cells, self.separator)
        coded, known = values.dictionary_encode(), {_spelling(name): place for place, name in enumerate(self.names)}
        places = np.array([known.get(_spelling(name), -1) for name in coded.dictionary.to_pylist()], np.int64)
        return rows, places[coded.indices.to_numpy()]

    def apply(self, cells: pa.Array) -> np.ndarray:
        rows, places = self.places(cells)
        flags = np.zeros((len(cells), self.width), np.uint8)
        flags[rows[places >= 0], places[places >= 0]] = 1
        return flags

    def __str__(self) -> str:
        return f"a flag for each of {', '.join(name[:20] for name in self.names[:4])}{', …' * (self.width > 4)}"


@dataclass(frozen=True)
class Learned:
    """A code for each fitted value, for which the model learns an embedding. Its one feature is 1 for such a value."""

    names: list[str]
    separator: str
    width = 1

    def codes(self, cells: pa.Array) -> np.ndarray:
        """int32: from 1, and 0 for a missing or new value."""
        rows, places = OneHot(self.names, self.separator).places(cells)
        codes = np.zeros(len(cells), np.int32)
        codes[rows] = places + 1
        return codes

    def apply(self, cells: pa.Array) -> np.ndarray:
        return (self.codes(cells) > 0)[:, None]

    def __str__(self) -> str:
        return f"a learned embedding for each of {len(self.names):,} values"


@dataclass(frozen=True)
class Hashed:
    """Each value sets three flags, at places that depend on the value alone. A missing value sets none."""

    width: int
    separator: str

    def apply(self, cells: pa.Array) -> np.ndarray:
        rows, values = split_values(cells, self.separator)
        coded, flags = values.dictionary_encode(), np.zeros((len(cells), self.width), np.uint8)
        flags[rows[:, None], _hashed_places(coded.dictionary.to_pylist(), self.width)[coded.indices.to_numpy()]] = 1
        return flags

    def __str__(self) -> str:
        return "hashed"


@dataclass(frozen=True)
class Categories:
    """Row `rows[i]` of `size` has the value `names[codes[i]]`. `place` names the column, for messages."""

    names: list[str]
    rows: np.ndarray
    codes: np.ndarray
    size: int
    place: str

    def refuse_over(self, limit: int, hint: str) -> None:
        if len(self.names) > limit:
            raise UserError(f"{self.place} has {len(self.names):,} different values; the limit is {limit:,}. {hint}")

    def labels(self, several: bool) -> np.ndarray:
        self.refuse_over(MAX_CLASSES, "Name the column of classes with data.label.")
        if several:
            labelled = int(np.count_nonzero(chunked.firsts(self.rows)))
            check_flags(self.size, labelled, len(self.names), f"{self.place} has that many: keep the common ones.")
            flags = spill.zeros((self.size, len(self.names)), np.uint8)
            for rows, codes in chunked.pieces(self.rows, self.codes):
                flags[rows, codes] = 1
            return flags
        labels = spill.full(self.size, -1, np.int32)
        labels[self.rows] = self.codes
        return labels


class CategoryReader:
    """`add` takes strings or lists of strings, a batch at a time. Only the distinct values stay in memory."""

    def __init__(self) -> None:
        self._size, self._values = 0, dict[str, int]()
        self._rows, self._codes = spill.GrowingArray(np.int64), spill.GrowingArray(np.int32)

    def add(self, cells: pa.Array) -> None:
        is_list = pa.types.is_list(cells.type)
        rows = pc.list_parent_indices(cells) if is_list else pc.indices_nonzero(cells.is_valid())
        coded = (pc.list_flatten(cells) if is_list else cells.drop_null()).dictionary_encode()
        codes = [self._values.setdefault(name, len(self._values)) for name in coded.dictionary.to_pylist()]
        self._rows.append(rows.to_numpy().astype(np.int64) + self._size)
        self._codes.append(np.array(codes, np.int32)[coded.indices.to_numpy()])
        self._size += len(cells)

    def categories(self, place: str, report: Report) -> Categories:
        """All that was added. Different spellings of a value are merged under the commonest one."""
        counts = dict(zip(self._values, chunked.bincount(self._codes.array, len(self._values)).tolist(), strict=True))
        names = sorted(counts, key=lambda name: (-counts[name], name))
        commonest = {_spelling(name): name for name in reversed(names)}
        number = {name: code for code, name in enumerate(sorted(commonest.values(), key=natural))}
        if others := [f'"{name}" as "{commonest[_spelling(name)]}"' for name in names if name not in number]:
            report.notes.append(f"{place} has several spellings of a value. Read {', '.join(others[:5])}.")
        numbers = np.array([number[commonest[_spelling(name)]] for name in self._values], np.int32)
        return Categories(list(number), self._rows.array, chunked.take(numbers, self._codes.array), self._size, place)
