"""The feature encoder of one table: fitted once on a bounded sample of its rows, stored as JSON, applied in batches."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa

from distgnn.data.cells import MATRIX, Cells, EncoderOptions, FeatureColumn, take
from distgnn.data.features.categories import MAX_ONE_HOT, CategoryReader, Hashed, Learned, OneHot, split_values
from distgnn.data.features.numbers import Date, Number, Vector, extreme_scale, looks_like_id
from distgnn.data.features.text import Sentences, Words
from distgnn.data.io.names import plain
from distgnn.data.out_of_core import chunked
from distgnn.data.raw_graph import Report, counted

Encoding = Number | Date | Vector | OneHot | Learned | Hashed | Words | Sentences
_STORED_AS: dict[str, Any] = {
    "number": Number, "date": Date, "vector": Vector, "one_hot": OneHot, "hashed": Hashed, "words": Words,
    "sentences": Sentences, "learned": Learned,
}  # fmt: skip
_NARROW = 512
_MOST_LEARNED, _LEAST_ROWS = 2**14, 5  # values that get an embedding, and the rows that each must be in
_NOTICEABLE = 0.1  # the share of new rows that must differ from the training data for a warning
_SAMPLE_ROWS, _SAMPLE_VALUES = 2**18, 2**24


def smallest(keys: np.ndarray, size: int, allowed: np.ndarray | None = None) -> np.ndarray:
    """The indices of the `size` smallest uint64 keys among the `allowed`, with any ties, in the order of the keys."""
    places, bound = np.empty(0, np.int64), np.uint64(2**64 - 1)
    for part in chunked.chunks(len(keys)):
        below = keys[part] <= bound
        places = np.concatenate(
            [places, part.start + np.flatnonzero(below if allowed is None else below & allowed[part])]
        )
        if len(places) > size:
            bound = np.partition(kept := keys[places], size - 1)[size - 1]
            places = places[kept <= bound]
    return places[np.argsort(keys[places], kind="stable")]


def sample_size(columns: list[FeatureColumn]) -> int:
    return min(max(_SAMPLE_VALUES // sum(column.width for column in columns), 4096), _SAMPLE_ROWS)


def count_missing(values: Any) -> int:
    if isinstance(values, np.ndarray):
        return int(np.isnan(values).reshape(len(values), -1).any(1).sum())
    return values.null_count


@dataclass(frozen=True)
class Encoder:
    """Turns a table's columns into features. `encodings` has each column's encoding, or the reason why it is unused."""

    columns: list[FeatureColumn]
    encodings: list[Encoding | str]
    options: EncoderOptions

    @classmethod
    def fit(cls, cells: Cells, sampled: list[Any], report: Report, learns: bool = False) -> Self:
        """Fit on `sampled`, which has some rows of each column. A column keeps an encoding from an earlier run.

        With `learns`, a category with many values is `Learned`, and not hashed.
        """
        encodings = [
            _fit(column, values, cells, report, learns) if stored is None else _restored(stored)
            for column, values, stored in zip(cells.columns, sampled, cells.inherited, strict=True)
        ]
        return cls(cells.columns, encodings, cells.options)

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        columns = [FeatureColumn(x["name"], x["kind"], x["named"], x["width"]) for x in stored["columns"]]
        return cls(columns, list(map(_restored, stored["columns"])), EncoderOptions(**stored["options"]))

    @property
    def learned(self) -> list[tuple[int, Learned]]:
        return [(place, each) for place, each in self.used if isinstance(each, Learned)]

    @property
    def used(self) -> list[tuple[int, Encoding]]:
        """The position and encoding of each column that gives features, in the features' order: list columns first."""
        used = [(place, each) for place, each in enumerate(self.encodings) if not isinstance(each, str)]
        return sorted(used, key=lambda each: not isinstance(each[1], Vector) or self.columns[each[0]].named == MATRIX)

    @property
    def width(self) -> int:
        return sum(encoding.width for _, encoding in self.used)

    def apply(self, batch: list[Any]) -> np.ndarray:
        """float32 [rows, width] from each column's values."""
        with np.errstate(over="ignore"):
            return np.hstack([encoding.apply(batch[place]) for place, encoding in self.used], dtype=np.float32)

    def encode(self, cells: Cells) -> Iterator[tuple[slice, np.ndarray]]:
        return ((part, self.apply(batch)) for part, batch in cells.batches(self.width))

    def to_json(self) -> dict[str, Any]:
        names = {kind: name for name, kind in _STORED_AS.items()}
        columns = [
            asdict(column) | ({"unused": each} if isinstance(each, str) else {names[type(each)]: vars(each)})
            for column, each in zip(self.columns, self.encodings, strict=True)
        ]
        return {"options": asdict(self.options), "columns": columns}

    @property
    def is_narrow(self) -> bool:
        """Whether it gives a few numbers and categories, and no vector or text that could tell the nodes apart."""
        rich = any(isinstance(encoding, Vector | Words | Sentences) for _, encoding in self.used)
        return 0 < self.width <= _NARROW and not rich

    @property
    def meaning(self) -> list[Any]:
        """A description of the features, as JSON. A model can take features from any encoder with an equal one."""
        if self.options.plain_numbers:  # the numbers have no parameters
            return [
                [plain(column.name), getattr(each, "names", each.width)]
                if column.kind == "category"
                else plain(column.name)
                for column, each in zip(self.columns, self.encodings, strict=True)
                if column.named != MATRIX and not isinstance(each, str)
            ]
        return [
            [plain(self.columns[place].name), {key: value for key, value in vars(each).items() if key != "revision"}]
            for place, each in self.used
        ]

    def describe(self, cells: Cells, report: Report) -> None:
        """Add each column's line to the report, and warn where the data differs from that of an earlier run."""
        gaps, new = np.zeros((2, len(self.columns)), np.int64)
        for _, batch in cells.batches(sum(column.width for column in self.columns)):
            for place, used in self.used:
                gaps[place] += count_missing(batch[place])
                if isinstance(used, OneHot):
                    rows, places = used.places(batch[place])
                    new[place] += len(np.unique(rows[places < 0]))
        for place, (column, encoding) in enumerate(zip(self.columns, self.encodings, strict=True)):
            if isinstance(encoding, str):
                cells.lines.append(["unused", column.name, encoding])
                continue
            flagged = getattr(encoding, "flagged", None)
            facts = [f"{encoding}{f' ({encoding.width:,} features)' * (encoding.width > 1)}"]
            if gaps[place]:
                how = {None: "", False: " filled", True: " filled and flagged"}[flagged]
                facts.append(counted(int(gaps[place]), "missing value") + how)
            if new[place]:
                facts.append(f"{counted(int(new[place]), 'row')} with a category that the encoder was not fitted on")
            cells.lines.append([column.kind, column.name, "; ".join(facts)])
            if self.options.plain_numbers and gaps[place] and flagged is False:
                report.warn(
                    f'{cells.table} has {counted(int(gaps[place]), "missing value")} under "{column.name}", which this '
                    "run's model gets as 0. Fill them in, or train a new run."
                )
            elif cells.inherited[place] and (change := _change(encoding, cells, place, gaps[place], new[place])):
                report.warn(
                    f'Under "{column.name}", {cells.table} differs from the data that the model was trained on: '
                    f"{change}. Check the column, or train a new run."
                )


def _change(encoding: Encoding, cells: Cells, place: int, gaps: int, new: int) -> str | None:
    """How a column differs from the one that `encoding` was fitted on, if that affects many rows."""
    rows = len(cells.rows)
    if new > _NOTICEABLE * rows:
        return f"{new:,} of {rows:,} rows have a category that the model has not seen"
    if gaps > _NOTICEABLE * rows and getattr(encoding, "flagged", None) is False:
        return f"{gaps:,} of {rows:,} rows have no value"
    if isinstance(encoding, Number):
        values = take(cells.values[place], cells.rows[:: rows // 4096 + 1])
        if encoding.is_off_scale(known := values[~np.isnan(values)]):
            return (
                f"its values are on another scale, with the median {np.median(known):.4g} and not {encoding.fill:.4g}"
            )
    return None


def _restored(stored: dict[str, Any]) -> Encoding | str:
    return stored.get("unused") or next(kind(**stored[name]) for name, kind in _STORED_AS.items() if name in stored)


def _fit(column: FeatureColumn, values: Any, cells: Cells, report: Report, learns: bool) -> Encoding | str:
    options, place = cells.options, f'The column "{column.name}" of {cells.table}'
    if options.plain_numbers and column.kind != "category":
        return Vector([0.0] * column.width, False) if column.kind == "vector" else Number(0.0, False)
    if column.kind == "vector":
        place = f"The .npy file of {cells.table}" if column.named == MATRIX else place
        if options.scale != "none":
            warn_of_scale(values, place, report)
        return Vector.fit(values)
    if column.kind == "text":
        return Words.fit(values) if options.text_model is None else Sentences.fit(options.text_model)
    if not column.named and count_missing(values) == len(values):
        return "it is empty"
    if column.kind == "category":
        encoding = _fit_category(column, values, options, place, report)
        return _learned(values, options.separator) or encoding if learns and isinstance(encoding, Hashed) else encoding
    if not column.named and values.min() == values.max():
        return "it is constant"
    if column.kind == "date":
        # Of a table of examples' graph, only birth dates are features by default, and their weekday says nothing.
        return replace(Date.fit(values), cycles=[]) if learns and not column.named else Date.fit(values)
    if not column.named and looks_like_id(values, len(cells.rows)):
        return "it looks like an id; data.features can name it"
    return Number.fit(values, options.scale)


def _fit_category(
    column: FeatureColumn, cells: pa.Array, options: EncoderOptions, place: str, report: Report
) -> Encoding | str:
    width, separator = options.category_width, options.separator
    if column.named == "categorical" and width:
        return Hashed(width, separator)
    rows, values = split_values(cells, separator)
    (reader := CategoryReader()).add(values)
    found = reader.categories(place, report if column.named else Report())
    distinct, filled = len(found.names), len(np.unique(rows))
    few = distinct <= (width or MAX_ONE_HOT)
    if not column.named:
        if distinct == 1 and filled == len(cells):
            return "it is constant"
        if len(values) < distinct * (3 if few or len(values) > 2 * filled else 20):
            what = "an id, a name or free text" if 2 * distinct > filled else "a rare category"
            return f"its {distinct:,} values each look like {what}; data.text or data.categorical can name it"
    elif not width:
        found.refuse_over(MAX_ONE_HOT, "Set data.category_width=64.")
    if not distinct:
        return "it is empty"
    if few:
        return OneHot(found.names, separator)
    return Words.fit(cells, separator) if len(values) > 2 * filled else Hashed(width or 64, separator)


def _learned(cells: pa.Array, separator: str) -> Learned | None:
    """For the commonest values. None if a cell has several, or if none repeats."""
    rows, values = split_values(cells, separator)
    (reader := CategoryReader()).add(values)
    found = reader.categories("", Report())
    counts = np.bincount(found.codes, minlength=len(found.names))
    common = np.sort(np.argsort(-counts, kind="stable")[:_MOST_LEARNED])
    names = [found.names[code] for code in common if counts[code] >= _LEAST_ROWS]
    return Learned(names, separator) if names and len(np.unique(rows)) == len(rows) else None


def warn_of_scale(matrix: np.ndarray, place: str, report: Report) -> None:
    if problem := extreme_scale(matrix):
        report.warn(
            f"{place} {problem}. Lists and matrices are not scaled: give the values as columns of the table, "
            "scale them yourself, or set data.normalize_features=true."
        )
