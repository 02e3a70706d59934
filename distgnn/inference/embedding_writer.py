"""Writing an export: a Parquet file or a folder of parts per node type, and a sample for TensorBoard's projector."""

import json
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch

from distgnn.distributed.world import World
from distgnn.graph.graph import StoredGraph
from distgnn.graph.schema import NodeType
from distgnn.inference.embedding_files import FORMAT, batch_rows, part_name
from distgnn.inference.layer_files import writing_together
from distgnn.inference.passes import Embeddings, Exported
from distgnn.system.damage import reading
from distgnn.system.errors import RunError
from distgnn.system.files import atomically, draft_of, flush, remove_atomically
from distgnn.tasks.task import fixed_positions

_PROJECTED = 2000  # nodes per type
_LABEL = 1000  # characters of an id that the projector shows


def write_embeddings(
    folder: Path, graph: StoredGraph, embeddings: Embeddings, origin: str, world: World | None = None
) -> None:
    """Write the folder atomically, so its files are never from two models. `origin` names the model in each file.

    Given a world of several ranks, this is collective, and each writes a part of every type. Each must be able to
    fetch any embeddings on its own.
    """
    world, kinds, draft = world or embeddings.world, graph.exported_types, draft_of(folder.absolute())
    note = {"format": FORMAT, "origin": origin} | ({"parts": world.size} if world.size > 1 else {})
    note |= embeddings.note if isinstance(embeddings, Exported) else {}
    fields = [("id", pa.string()), ("embedding", pa.list_(pa.float32(), embeddings.width))]
    columns = pa.schema(fields, {"distgnn": json.dumps(note)})

    def begin() -> None:
        stack.enter_context(atomically(folder)).mkdir()
        for kind in kinds if world.size > 1 else ():
            (draft / f"{kind.name}.parquet").mkdir()

    def write() -> None:
        for kind in kinds:
            path = draft / f"{kind.name}.parquet"
            path = path / part_name(world.rank) if world.size > 1 else path
            _write_part(path, columns, graph, kind, world.share(kind.size), embeddings)
            flush(path)

    def commit() -> None:
        remove_atomically(folder)
        stack.close()

    with ExitStack() as stack:
        for step in (begin, write, commit):
            mine = step if world.rank == 0 or step is write else lambda: None
            writing_together(world, mine, folder, "The model is saved; make room, and run the same command again.")


def _write_part(
    path: Path, columns: pa.Schema, graph: StoredGraph, kind: NodeType, part: slice, embeddings: Embeddings
) -> None:
    options = {"use_dictionary": False, "compression": "none", "write_statistics": ["id"], "write_page_checksum": True}
    with pq.ParquetWriter(path, columns, **options) as writer:
        for start, ids in _ids(graph, kind, part, embeddings.width):
            values = embeddings.fetch(torch.arange(len(ids)) + (kind.start + start)).cpu().numpy()
            if not np.isfinite(values).all():
                raise RunError("The model's embeddings are not finite. Train with a lower train.lr.")
            lists = pa.FixedSizeListArray.from_arrays(pa.array(values.ravel()), embeddings.width)
            writer.write_batch(pa.record_batch([ids.cast(pa.string()), lists], schema=columns))


def _ids(graph: StoredGraph, kind: NodeType, part: slice, width: int) -> Iterator[tuple[int, pa.Array]]:
    """A range of a type's ids in pieces, each with its position. No more than a row group is read at a time."""
    path, start = graph.ids_path(kind.name), 0
    with reading(path, f"Delete {graph.path}, and it is built again."):
        file = pq.ParquetFile(path, pre_buffer=False, buffer_size=2**20, page_checksum_verification=True)
        rows = batch_rows(file, width)
        for group in range(file.num_row_groups):
            stop = start + file.metadata.row_group(group).num_rows
            for batch in file.iter_batches(rows, [group]) if start < part.stop and stop > part.start else ():
                first, last = max(start, part.start), min(start + len(batch), part.stop)
                if first < last:
                    yield first, batch["id"][first - start : last - start]
                start += len(batch)
            start = stop


def write_projector(folder: Path, graph: StoredGraph, embeddings: Embeddings, world: World) -> None:
    """Collective: write a sample of each node type as the text files that TensorBoard's projector reads."""
    kinds = list(enumerate(graph.exported_types))

    def write_samples() -> None:
        for position, kind in kinds[world.rank :: world.size]:
            rows = fixed_positions(kind.size, _PROJECTED)
            with atomically(folder / f"projector-ids-{position}.tsv") as draft:
                draft.write_text("".join(_labels(graph, kind, rows)), encoding="utf-8")
            with atomically(folder / f"projector-rows-{position}.tsv") as draft:
                np.savetxt(draft, embeddings.fetch(torch.from_numpy(rows + kind.start)).cpu().numpy(), "%.5g", "\t")

    def write_config() -> None:
        entries = []
        for position, kind in kinds:
            paths = f'tensor_path: "projector-rows-{position}.tsv" metadata_path: "projector-ids-{position}.tsv"'
            entries.append(f"embeddings {{ tensor_name: {json.dumps(kind.name, ensure_ascii=False)} {paths} }}\n")
        with atomically(folder / "projector_config.pbtxt") as draft:
            draft.write_text("".join(entries), encoding="utf-8")

    world.together(write_samples)
    world.together(write_config if world.rank == 0 else lambda: None)


def _labels(graph: StoredGraph, kind: NodeType, rows: np.ndarray) -> Iterator[str]:
    """The ascending rows' ids, escaped: the projector reads a label per line, with tabs between columns."""
    for start, ids in _ids(graph, kind, slice(0, kind.size), 1):
        for name in ids.take(rows[(rows >= start) & (rows < start + len(ids))] - start).to_pylist():
            yield json.dumps(name[:_LABEL], ensure_ascii=False)[1:-1] + "\n"
