"""Similar nodes, predictions and splits under the user's ids. Each is a stream of record batches, at least one."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa
from torch import Tensor
from torch.nn.functional import linear

from distgnn.graph.catalog import Catalog
from distgnn.graph.schema import NodeType
from distgnn.serving.export import OpenExport, kernel_guard
from distgnn.serving.ids import IdIndex
from distgnn.serving.lists import Candidates, as_batch, parts
from distgnn.tasks.classify import decide
from distgnn.tasks.ranking import best_unseen


def similar(
    export: OpenExport, kind: NodeType, ids: Sequence[str] | None, among: Sequence[str] | None, k: int
) -> Iterator[pa.RecordBatch]:
    """By the cosine, within one node type."""
    index, rows = export.index(kind), export.matrix(kind, unit=True)
    names, positions = index.asked(ids, "")
    candidates = Candidates(kind.size, None if among is None else np.sort(index.asked(among, "")[1]))
    k = min(k, len(candidates))
    for part in parts(len(positions), k):
        queries = rows[positions[part]].to(export.device)
        own = candidates.renumbered(np.arange(len(queries)) << 31 | positions[part])
        with kernel_guard():
            scores, best = best_unseen(queries, candidates.chunks(rows, len(queries), export.device), k, own)
        best = candidates.positions(best)
        yield as_batch(("id", "similar"), names[part], index.ids, best, scores, np.zeros(len(best), bool))


def predict(export: OpenExport, weight: Tensor, bias: Tensor, trained_on: Catalog) -> Iterator[pa.RecordBatch]:
    classes, multilabel = trained_on.classes, trained_on.multilabel
    for ids, embeddings in export.pieces(export.node_type(trained_on.target_type)):
        logits = linear(embeddings, weight, bias)
        decided = decide(logits, multilabel)
        label = pa.array(classes, pa.string()).take(decided.nonzero()[:, 1].numpy())
        if multilabel:
            label = pa.ListArray.from_arrays(np.append(0, decided.sum(1).cumsum(0).numpy()), label)
        chances = (logits.sigmoid() if multilabel else logits.softmax(1)).T.contiguous().numpy()
        yield pa.record_batch([ids, label, *chances], names=["id", "label", *(f"p_{name}" for name in classes)])


def example_columns(catalog: Catalog) -> dict[str, NodeType]:
    """The columns that name an example of the run's task, and their node types."""
    schema = catalog.schema
    if catalog.target_relation is None:
        return {"id": schema.node_type(str(catalog.target_type))}
    relation = schema.relations[catalog.target_relation]
    return {"user": schema.node_type(relation.src), "item": schema.node_type(relation.dst)}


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
