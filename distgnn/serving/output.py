"""Answers as Parquet or CSV files."""

import logging
from collections.abc import Collection, Iterable, Iterator
from itertools import chain
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as csv
import pyarrow.parquet as pq

from distgnn.data.io.paths import sha256
from distgnn.errors import UserError
from distgnn.files import atomically

log = logging.getLogger(__name__)
_RUN_PARTS = ("catalog", "checkpoints", "embeddings", "refit", "tensorboard", "config.yaml", "metrics.json")
_FORMULA = r"^[=+\-@\t\r]"
_NUMBER = r"^-\d+(\.\d+)?$"


def refuse_to_overwrite(out: Path, sources: Iterable[Path], digests: Collection[str] = ()) -> None:
    """`out` may be no part of a run folder, none of the `sources`, and no file with one of the SHA-256 `digests`."""
    real = out.resolve()
    for part in (real, *real.parents):
        if part.name in _RUN_PARTS and all((part.parent / name).exists() for name in ("config.yaml", "catalog")):
            raise UserError(f"out would write {out}, and {part} belongs to the run. Choose another out.")
    if not out.is_file():
        return
    if any(source.exists() and out.samefile(source) for source in sources) or (digests and sha256(out) in digests):
        raise UserError(f"out would overwrite {out}, which is an input. Choose another out.")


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
