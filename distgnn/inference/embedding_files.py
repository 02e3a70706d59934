"""Reading an export: embeddings/<node type>.parquet is one Parquet file, or a folder of parts in node order."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
import torch
from torch import Tensor

from distgnn.graph.schema import NodeType
from distgnn.system.damage import Damaged, fact_about, reading
from distgnn.system.files import check_format

FORMAT = 2  # 2 may have `scoring`
_BATCH_VALUES = 2**22
_BATCH_BYTES = 2**26  # on average, which leaves long ids far below the 2 GiB that an array of strings holds
_WAY_OUT = "Restore it, or have it exported again by `distgnn embed`, with the same run.dir and data keys."


def part_name(number: int) -> str:
    return f"part-{number:05d}.parquet"


def batch_rows(file: pq.ParquetFile, width: int) -> int:
    """How many of a file's rows to handle at a time, if each has or gets an embedding of this width."""
    groups = map(file.metadata.row_group, range(file.num_row_groups))
    longest = max((group.column(0).total_uncompressed_size // max(group.num_rows, 1) for group in groups), default=0)
    return max(1, min(_BATCH_VALUES // width, _BATCH_BYTES // max(longest, 1)))


class EmbeddingFiles:
    """A node type's exported ids and embeddings, in one file or in parts.

    The files are opened at once, so all that is read is of one model even if a newer export replaces them.
    """

    def __init__(self, folder: Path, name: str) -> None:
        place = folder / f"{name}.parquet"
        self.paths = sorted(place.glob("part-*.parquet")) or [place]
        self._files: list[pq.ParquetFile] = []
        self._notes: list[dict[str, Any]] = []
        for path in self.paths:
            with reading(path, _WAY_OUT):
                file = pq.ParquetFile(path.absolute(), pre_buffer=False, page_checksum_verification=True)
                note = json.loads((file.schema_arrow.metadata or {}).get(b"distgnn", b'{"format": 1, "origin": null}'))
                check_format(note.get("format"), FORMAT, path)
            self._files.append(file)
            self._notes.append(note)
        for number in range(self._notes[0].get("parts", 1)) if place.is_dir() else ():
            if not (path := place / part_name(number)).exists():
                raise Damaged(fact_about(path), _WAY_OUT)

    @property
    def origin(self) -> str | None:
        """The id of the model that wrote the files, or None if they are from several."""
        notes = self._notes
        same = all(note["origin"] == notes[0]["origin"] and note.get("parts", 1) == len(notes) for note in notes)
        return notes[0]["origin"] if same else None

    @property
    def scoring(self) -> dict[str, Any]:
        """The fields of a recommender's `Scoring`, where they are not the defaults."""
        return self._notes[0].get("scoring", {})

    @property
    def width(self) -> int:
        return self._files[0].schema_arrow.field("embedding").type.list_size

    def table(self, columns: list[str] | None = None) -> pa.Table:
        """`id` and `embedding`, or one of them, as stored."""
        tables = []
        for file, path in zip(self._files, self.paths, strict=True):
            with reading(path, _WAY_OUT):
                tables.append(file.read(columns))
        return pa.concat_tables(tables)

    def pieces(self) -> Iterator[tuple[pa.Array, Tensor]]:
        """Ids and embeddings in node order, a piece at a time."""
        width = self.width
        for file, path in zip(self._files, self.paths, strict=True):
            with reading(path, _WAY_OUT):
                for batch in file.iter_batches(batch_rows(file, width)):
                    yield batch["id"], torch.tensor(batch["embedding"].flatten().to_numpy()).view(-1, width)


def damage_in(folder: Path, kinds: tuple[NodeType, ...], verify: bool = False) -> str | None:
    """A sentence that names a missing or damaged file, if there is one. Only `verify` reads more than the footers."""
    try:
        for kind in kinds:
            files = EmbeddingFiles(folder, kind.name)
            for _ in files.pieces() if verify else ():
                pass
    except Damaged as damage:
        return damage.fact
    return None


def model_id_of(folder: Path, kinds: tuple[NodeType, ...]) -> str | None:
    """The id of the model that wrote the folder's files. None if one is missing, damaged, or from another model."""
    try:
        origins = {EmbeddingFiles(folder, kind.name).origin for kind in kinds}
    except Damaged:
        return None
    return origins.pop() if len(origins) == 1 else None
