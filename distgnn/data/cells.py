"""Feature columns as they were parsed, before an encoder turns them into numbers."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

import numpy as np

from distgnn.data.out_of_core import chunked

Kind = Literal["number", "date", "category", "text", "vector"]
Scale = Literal["auto", "none", "standard", "quantile"]
MATRIX = "features_path"  # as `FeatureColumn.named`: the column is the rows of an .npy file
NO_SEPARATOR = "\x1f"  # as `EncoderOptions.separator`: a character that no cell has
_BATCH_CHUNKS = 8


@dataclass(frozen=True)
class FeatureColumn:
    """`named` is the key under which the user listed the column, such as features or text. It is empty if none does."""

    name: str
    kind: Kind
    named: str = ""
    width: int = 1


@dataclass(frozen=True)
class EncoderOptions:
    """The keys that shape a table's encoder.

    With `plain_numbers`, the encoder takes only numbers, as they are, and named categories. It fills a missing number
    with 0. Such an encoder follows from a table's columns, so it can be stored without having been fitted.
    """

    scale: Scale
    category_width: int
    separator: str
    text_model: str | None
    plain_numbers: bool = False


def take(values: Any, rows: np.ndarray) -> Any:
    """Select rows of a column. The index -1 gives a missing value."""
    absent = rows < 0
    if not isinstance(values, np.ndarray):
        import pyarrow as pa

        return values.take(pa.array(rows, mask=absent))
    if not absent.any():
        return values[rows]
    taken = np.full((len(rows), *values.shape[1:]), np.nan, np.result_type(values.dtype, np.float32))
    taken[~absent] = values[rows[~absent]]
    return taken


@dataclass(frozen=True)
class Cells:
    """The feature columns of n nodes or edges. Indexing selects among the n, and copies no value.

    table      the table's name, for messages
    values     per column, in the file's order: float64 [m] for numbers and dates (Unix seconds) and [m, width] for
               vectors, with NaN where missing; Arrow strings for categories and text, with nulls
    rows       int [n]: the row of each node or edge, or -1 where the table lacks it
    inherited  per column, its stored entry in the encoder of an earlier run, or None where it is to be fitted
    lines      what `prepare` prints about the table's columns; the encoder adds to it
    key        the key that names the table's features, and `ignored` the value of data.ignore; both for messages
    """

    table: str
    columns: list[FeatureColumn]
    values: list[Any]
    rows: np.ndarray
    options: EncoderOptions
    inherited: list[dict[str, Any] | None]
    lines: list[list[str]] = field(default_factory=list)
    key: str = "data.features"
    ignored: tuple[str, ...] = ()

    def __getitem__(self, index: np.ndarray | slice) -> Self:
        return replace(self, rows=self.rows[index] if isinstance(index, slice) else chunked.take(self.rows, index))

    def batches(self, width: int) -> Iterator[tuple[slice, list[Any]]]:
        """Yield batches of rows, as a slice and each column's values. The larger `width` is, the fewer the rows."""
        texts = [values for values in self.values if not isinstance(values, np.ndarray)]
        width += sum(values.nbytes // max(len(values), 1) for values in texts) // 4
        for part in chunked.chunks(len(self.rows), -(-width // _BATCH_CHUNKS)):
            yield part, [take(values, self.rows[part]) for values in self.values]
