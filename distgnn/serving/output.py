"""Writing query results as Parquet or CSV, and copying an export, to a disk or to object storage."""

import logging
import re
import shutil
import tempfile
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import chain
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as csv
import pyarrow.parquet as pq

from distgnn.data.io.paths import sha256
from distgnn.data.io.remote import is_copy_from
from distgnn.graph.store import cache_root
from distgnn.system.errors import RunError, UserError
from distgnn.system.files import atomically, remove_atomically
from distgnn.system.urls import Url, location

log = logging.getLogger(__name__)
_RUN_PARTS = ("catalog", "checkpoints", "embeddings", "refit", "tensorboard", "config.yaml", "metrics.json")
_PART = re.compile(r"part-\d{5}\.parquet")
_FORMULA = r"^[=+\-@\t\r]"
_NUMBER = r"^-\d+(\.\d+)?$"


def refuse_to_overwrite(out: Path | Url, sources: Iterable[str | Path | Url], digests: Collection[str] = ()) -> None:
    """`out` may be no part of a run folder, none of the `sources`, and no file with one of the SHA-256 `digests`."""
    places = [location(source, "An input") for source in sources]
    if isinstance(out, Url):
        is_input = any(
            is_copy_from(each, out) if isinstance(each, Path) else each.address == out.address for each in places
        )
    else:
        real, files = out.resolve(), [place for place in places if isinstance(place, Path) and place.exists()]
        for part in (real, *real.parents):
            if part.name in _RUN_PARTS and all((part.parent / name).exists() for name in ("config.yaml", "catalog")):
                raise UserError(f"out would write {out}, and {part} belongs to the run. Choose another out.")
        is_input = out.exists() and any(out.samefile(file) or real in file.resolve().parents for file in files)
        is_input = is_input or (out.is_file() and bool(digests) and sha256(out) in digests)
    if is_input:
        raise UserError(f"out would overwrite {out}, which is an input. Choose another out.")


def _names_below(place: Path | Url) -> list[str]:
    if isinstance(place, Url):
        return place.names()
    return [path.name for path in place.iterdir()] if place.is_dir() else []


def copy_embeddings(copies: Mapping[Path, Path | Url]) -> None:
    """Each node type's file or folder of parts to its place, where it may replace an earlier one of either form."""
    for copy in copies.values():
        if not all(map(_PART.fullmatch, _names_below(copy))):
            raise UserError(f"out would replace the folder {copy}, which has files of yours. Choose another out.")
    for source, copy in copies.items():
        if isinstance(copy, Url):
            copy.upload(source)
            continue
        with atomically(copy) as draft:
            (shutil.copytree if source.is_dir() else shutil.copyfile)(source, draft)
            if source.is_dir() or copy.is_dir():  # a rename replaces only a file with a file
                remove_atomically(copy)


@contextmanager
def _uploaded(url: Url) -> Iterator[Path]:
    """By way of the cache's disk, since Arrow would complete an upload that an error has cut short."""
    if url.names():
        raise UserError(f"out is {url}, which is a folder. Name a file.")
    try:
        (scratch := cache_root() / "scratch").mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=scratch) as folder:
            yield (draft := Path(folder, "answer"))
            url.upload(draft)
    except OSError as error:
        raise RunError(f"Could not write to {cache_root()}: {error.strerror or error}. Set DISTGNN_CACHE.") from error


def write_answer(batches: Iterator[pa.RecordBatch], path: Path | Url, escape: bool) -> None:
    """With `escape`, CSV text that a spreadsheet would run gets an apostrophe in front."""
    suffix = path.suffix.lower()
    if suffix not in (".parquet", ".csv"):
        raise UserError(f"out is {path}. Name a file that ends in .parquet or .csv.")
    if suffix == ".csv":
        batches = _for_csv(batches, escape)
    first = next(batches)
    writer = pq.ParquetWriter if suffix == ".parquet" else csv.CSVWriter
    target = _uploaded(path) if isinstance(path, Url) else atomically(path)
    with target as draft, writer(str(draft), first.schema) as file:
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
