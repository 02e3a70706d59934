"""A node table's features under `data.version=1`: numbers as they are, no gaps, and only the named categories."""

from typing import Any

import numpy as np
import pyarrow as pa

from distgnn.data.features.categories import CategoryReader, natural
from distgnn.data.io import values
from distgnn.data.io.columns import Column
from distgnn.data.io.names import EVIDENT, plain
from distgnn.data.io.table import Selection, Table
from distgnn.data.out_of_core import chunked, spill
from distgnn.data.raw_graph import Report
from distgnn.data.tables.specs import Keys, NodeTable, listed


class UnscaledFeatures:
    """Stored runs depend on every bit of this result. It is read as a `CellReader` is."""

    def __init__(self, table: Table, spec: NodeTable, keys: Keys, free: list[Column], category_width: int) -> None:
        self.table, self.separator, self.category_width = table, spec.label_separator, category_width
        self.categorical = [table.named(keys("categorical"), each) for each in listed(spec.categorical)]
        free = [column for column in free if column not in self.categorical]
        if spec.features is not None or spec.features_path is not None:
            self.numeric = [table.named(keys("features"), each) for each in listed(spec.features)]
        elif (evident := table.find(keys("features"), None, EVIDENT["features"])) in free and not evident.is_numeric:
            self.numeric = [evident]
        else:
            self.numeric = sorted((each for each in free if each.is_numeric), key=lambda each: natural(each.name))
        unused = [column for column in free if column not in self.numeric]
        columns = {"features": self.numeric, "categorical": self.categorical, "unused": unused}
        table.taken |= {role: [column.name for column in each] for role, each in columns.items() if each}
        self.width = 1
        self._kinds = [CategoryReader() for _ in self.categorical]
        self._file: list[np.ndarray] = []

    def select(self, selection: Selection) -> list[str]:
        self._names = [f"kind{place}" for place in range(len(self.categorical))]
        for name, column in zip(self._names, self.categorical, strict=True):
            values.take_category(selection, column, name, self.separator)
        if self.numeric:
            self.width = values.take_vector(selection, self.table, self.numeric, "features")
        return self._names + ["features"] * bool(self.numeric)

    def expect(self, rows: int) -> None:
        self._numbers = spill.GrowingArray(np.float32, rows if self.numeric else 0, (self.width,))

    def add(self, batch: pa.RecordBatch) -> None:
        for name, reader in zip(self._names, self._kinds, strict=True):
            reader.add(batch[name])
        if self.numeric:
            self._numbers.append(batch["features"].flatten().to_numpy().reshape(-1, self.width))

    def add_matrix(self, matrix: np.ndarray) -> None:
        self._file = [matrix]

    def matrix(self, order: np.ndarray, report: Report) -> tuple[np.ndarray | None, list[Any]]:
        """The features of the rows in `order`, and what they stand for."""
        blocks = [self._numbers.array] * bool(self.numeric) + self._file
        meaning: list[Any] = [plain(column.name) for column in self.numeric]
        for reader, column in zip(self._kinds, self.categorical, strict=True):
            kinds = reader.categories(f'The column "{column.name}" of {self.table.name}', report)
            blocks.append(kinds.features(self.category_width))
            meaning.append([plain(column.name), self.category_width or kinds.names])
        if len(blocks) < 2:
            return chunked.take(blocks[0], order) if blocks else None, meaning
        return chunked.computed(
            lambda rows: np.hstack([each[rows] for each in blocks], dtype=np.float32), order
        ), meaning
