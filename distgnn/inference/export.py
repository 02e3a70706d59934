"""embeddings/<node type>.parquet: writing it, reading it back, and a sample of it for TensorBoard's projector."""

import json
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from torch import Tensor

from distgnn.errors import RunError
from distgnn.files import atomically, remove_atomically
from distgnn.graph.graph import Graph
from distgnn.inference.embedding_files import FORMAT
from distgnn.inference.embedding_files import model_id_of as model_id_of
from distgnn.inference.passes import Embeddings
from distgnn.tasks.task import fixed_sample

_GROUP_VALUES = 2**22  # per row group
_PROJECTED = 2000  # nodes per type


def write_embeddings(folder: Path, graph: Graph, embeddings: Embeddings, origin: str) -> None:
    """The folder appears whole, so its files are never from two models. `origin` names the model in each file."""
    metadata = {"distgnn": json.dumps({"format": FORMAT, "origin": origin})}
    columns = pa.schema([("id", pa.string()), ("embedding", pa.list_(pa.float32(), embeddings.width))], metadata)
    with atomically(folder) as draft:
        draft.mkdir()
        for kind in graph.schema.node_types:
            path, start = draft / f"{kind.name}.parquet", kind.start
            with pq.ParquetWriter(path, columns, use_dictionary=False, compression="none") as writer:
                for ids in pq.ParquetFile(graph.ids_path(kind.name)).iter_batches(_rows(embeddings.width)):
                    values = embeddings.fetch(torch.arange(start, start + len(ids))).cpu().numpy()
                    if not np.isfinite(values).all():
                        raise RunError("The model's embeddings are not finite. Train with a lower train.lr.")
                    lists = pa.FixedSizeListArray.from_arrays(pa.array(values.ravel()), embeddings.width)
                    writer.write_batch(pa.record_batch([ids["id"].cast(pa.string()), lists], schema=columns))
                    start += len(ids)
        remove_atomically(folder)


def _rows(width: int) -> int:
    return max(1, _GROUP_VALUES // width)


def read_embeddings(file: pq.ParquetFile) -> Iterator[tuple[pa.Array, Tensor]]:
    """A type's ids and embeddings in node order, a piece at a time."""
    width = file.schema_arrow.field("embedding").type.list_size
    for batch in file.iter_batches(_rows(width)):
        yield batch["id"], torch.tensor(batch["embedding"].flatten().to_numpy()).view(-1, width)


def write_projector(folder: Path, graph: Graph, embeddings: Embeddings) -> None:
    """Beside the curves in `folder`, as the text files that TensorBoard reads."""
    entries = []
    for position, kind in enumerate(graph.schema.node_types):
        rows = fixed_sample(np.arange(kind.size), _PROJECTED)
        # The projector reads a label per line, with tabs between columns.
        labels = [json.dumps(name, ensure_ascii=False)[1:-1] for name in graph.ids(kind.name).take(rows).to_pylist()]
        with atomically(folder / f"projector-ids-{position}.tsv") as draft:
            draft.write_text("".join(f"{label}\n" for label in labels), encoding="utf-8")
        with atomically(folder / f"projector-rows-{position}.tsv") as draft:
            np.savetxt(draft, embeddings.fetch(torch.from_numpy(rows + kind.start)).cpu().numpy(), "%.5g", "\t")
        paths = f'tensor_path: "projector-rows-{position}.tsv" metadata_path: "projector-ids-{position}.tsv"'
        entries.append(f"embeddings {{ tensor_name: {json.dumps(kind.name, ensure_ascii=False)} {paths} }}\n")
    with atomically(folder / "projector_config.pbtxt") as draft:
        draft.write_text("".join(entries), encoding="utf-8")
