"""Queries for similar nodes, predictions and splits. Each returns a stream of at least one record batch."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from torch import Tensor

from distgnn.graph.catalog import Catalog
from distgnn.graph.schema import NodeType
from distgnn.serving.embeddings import OpenExport
from distgnn.serving.ids import IdIndex
from distgnn.serving.lists import Candidates, as_batch, parts
from distgnn.tasks.ranking import best_unseen


def similar(
    export: OpenExport, kind: NodeType, ids: Sequence[str] | None, among: Sequence[str] | None, k: int
) -> Iterator[pa.RecordBatch]:
    """By the cosine, within one node type."""
    index, rows = export.index(kind), export.matrix(kind, unit=True)
    names, positions = index.asked(ids, "")
    candidates = Candidates(kind.size, None if among is None else np.sort(index.found(among, "")))
    k = min(k, len(candidates))
    for part in parts(len(positions), k):
        queries = rows[positions[part]].to(export.device)
        own = candidates.renumbered(np.arange(len(queries)) << 31 | positions[part])
        scores, best = best_unseen(queries, candidates.chunks(rows, len(queries), export.device), k, own)
        best = candidates.positions(best)
        yield as_batch(("id", "similar"), names[part], index.ids, best, scores, np.zeros(len(best), bool))


def predict(
    export: OpenExport, predictions: Callable[[Tensor], dict[str, Any]], kind: NodeType, ids: Sequence[str] | None
) -> Iterator[pa.RecordBatch]:
    """`predictions` gives the task's columns for some embeddings."""
    pieces: Iterable[tuple[pa.Array, Tensor]] = export.pieces(kind)
    if ids is not None:
        names, positions = export.index(kind).asked(ids, " To predict for new nodes, pass data that has them.")
        pieces = [(names.cast(pa.string()), export.matrix(kind)[positions])]
    for names, embeddings in pieces:
        columns = predictions(embeddings)
        yield pa.record_batch([names, *map(pa.array, columns.values())], names=["id", *columns])


def example_columns(catalog: Catalog) -> dict[str, NodeType]:
    """The columns that name an example of the run's task, and their node types."""
    schema = catalog.schema
    if catalog.target_relation is None:
        return {"id": schema.node_type(str(catalog.target_type))}
    relation = schema.relations[catalog.target_relation]
    names = ("user", "item") if catalog.row_feature_width is None else ("src", "dst")
    return dict(zip(names, map(schema.node_type, (relation.src, relation.dst)), strict=True))


def named_examples(
    examples: np.ndarray, kinds: Mapping[str, NodeType], indices: Mapping[str, IdIndex]
) -> Iterator[pa.RecordBatch]:
    """Nodes [n] or pairs [n, 2] as ids."""
    examples = examples.reshape(len(examples), len(kinds))
    for part in parts(max(len(examples), 1), 1):
        columns = zip(kinds.items(), examples[part].T, strict=True)
        yield pa.record_batch(
            {name: indices[name].ids.take(nodes - kind.start).cast(pa.string()) for (name, kind), nodes in columns}
        )
