"""Answers as Parquet or CSV files."""

import logging
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as csv
import pyarrow.parquet as pq

from distgnn.errors import UserError
from distgnn.files import atomically

log = logging.getLogger(__name__)
_FORMULA = r"^[=+\-@\t\r]"
_NUMBER = r"^-\d+(\.\d+)?$"


def write_answer(batches: Iterator[pa.RecordBatch], path: Path, escape: bool) -> None:
    """With `escape`, CSV text that a spreadsheet would run gets an apostrophe in front."""
    suffix = path.suffix.lower()
    if suffix not in (".parquet", ".csv"):
        raise UserError(f"out is {path}. Name a file that ends in .parquet or .csv.")
    if suffix == ".csv":
        batches = _for_csv(batches, escape)
    first = next(batches)
    writer = pq.ParquetWriter if suffix == ".parquet" else csv.CSVWriter
    with atomically(path) as draft, writer(str(draft), first.schema) as file:
        for batch in chain([first], batches):
            file.write_batch(batch)


def _for_csv(batches: Iterator[pa.RecordBatch], escape: bool) -> Iterator[pa.RecordBatch]:
    escaped = 0
    for batch in batches:
        columns = []
        for column in batch.columns:
            column = pc.binary_join(column, ";") if pa.types.is_list(column.type) else column
            if escape and pa.types.is_string(column.type):
                risky = pc.and_not(
                    pc.match_substring_regex(column, _FORMULA), pc.match_substring_regex(column, _NUMBER)
                )
                escaped += risky.true_count
                column = pc.if_else(risky, pc.binary_join_element_wise("'", column, ""), column)
            columns.append(column)
        yield pa.record_batch(columns, names=batch.schema.names)
    if escaped:
        log.warning(
            "%s value(s) that a spreadsheet would take for formulas start with an added apostrophe. "
            "Parquet, or escape=false, keeps them exactly.",
            f"{escaped:,}",
        )
