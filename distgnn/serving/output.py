"""Writing query results as Parquet or CSV, and copying an export, to a disk or to object storage."""

import json
import logging
import re
import shutil
import tempfile
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import chain
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as csv
import pyarrow.parquet as pq

from distgnn.data.io.paths import sha256
from distgnn.data.io.remote import is_copy_from
from distgnn.graph.store import cache_root
from distgnn.serving.escaping import escaped, needs_escape
from distgnn.system.errors import RunError, UserError
from distgnn.system.files import atomically, remove_atomically
from distgnn.system.urls import Url, location

log = logging.getLogger(__name__)
_RUN_PARTS = (
    "catalog",
    "checkpoints",
    "embeddings",
    "refit",
    "tensorboard",
    "config.yaml",
    "metrics.json",
    "trackers",
)
_PART = re.compile(r"part-\d{5}\.parquet")


def refuse_to_overwrite(out: Path | Url, sources: Iterable[str | Path | Url], digests: Collection[str] = ()) -> None:
    """Refuse an `out` that is part of a run folder, one of the `sources`, or a file with one of the `digests`."""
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
    """Copy each node type's file, or folder of parts. A copy may replace an earlier export, but nothing else."""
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
    """Yield a local file, and upload it when it is whole. Arrow would complete an upload that an error cut short."""
    if url.names():
        raise UserError(f"out is {url}, which is a folder. Name a file.")
    try:
        (scratch := cache_root() / "scratch").mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=scratch) as folder:
            yield (draft := Path(folder, "answer"))
            url.upload(draft)
    except OSError as error:
        raise RunError(f"Could not write to {cache_root()}: {error.strerror or error}. Set DISTGNN_CACHE.") from error


def write_answer(batches: Iterator[pa.RecordBatch], path: Path | Url, escape: bool, classes: Sequence[str]) -> None:
    """With `escape`, CSV text that a spreadsheet would run gets an apostrophe in front. Lists hold `classes`."""
    suffix = path.suffix.lower()
    if suffix not in (".parquet", ".csv"):
        raise UserError(f"out is {path}. Name a file that ends in .parquet or .csv.")
    if suffix == ".csv":
        batches = _for_csv(batches, escape, classes)
    first = next(batches)
    writer = partial(pq.ParquetWriter, write_page_checksum=True) if suffix == ".parquet" else csv.CSVWriter
    target = _uploaded(path) if isinstance(path, Url) else atomically(path)
    with target as draft, writer(str(draft), first.schema) as file:
        for batch in chain([first], batches):
            file.write_batch(batch)


def _for_csv(batches: Iterator[pa.RecordBatch], escape: bool, classes: Sequence[str]) -> Iterator[pa.RecordBatch]:
    """Lists are joined by semicolons. They are written as JSON if a class could then not be read back exactly."""
    is_joinable = not any(";" in name for name in classes) and not needs_escape(pa.array(classes, "string")).true_count
    changed = 0
    for batch in batches:
        columns = []
        for column in batch.columns:
            if column.type == pa.list_(pa.string()) and is_joinable:
                column = pc.binary_join(column, ";")
            elif pa.types.is_nested(column.type):
                column = pa.array([json.dumps(cell, ensure_ascii=False) for cell in column.to_pylist()], pa.string())
            elif pa.types.is_dictionary(column.type):
                column = column.dictionary_decode()
            if escape and column.type in (pa.string(), pa.large_string()):
                changed += needs_escape(column).true_count
                column = escaped(column)
            columns.append(column)
        header = batch.schema.names
        yield pa.record_batch(columns, names=escaped(pa.array(header)).to_pylist() if escape else header)
    if changed:
        log.warning(
            "%s value(s) that a spreadsheet would take for formulas start with an added apostrophe. Queries "
            "remove it when they read the file. For training or other programs, write Parquet or set escape=false.",
            f"{changed:,}",
        )
