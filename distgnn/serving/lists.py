"""Ranked lists: their candidates, their rows in an answer, and the lists of similar nodes."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch import Tensor

from distgnn.graph.schema import NodeType
from distgnn.serving.loaded_export import LoadedExport
from distgnn.tasks.ranking import ITEM_CHUNK, best_unseen

_RESULTS = 2**20  # rows of an answer at a time
_LOW = 2**31 - 1


@dataclass(frozen=True)
class Candidates:
    """The nodes of a type that may be listed: those at the ascending positions `allowed`, or all `total` of them."""

    total: int
    allowed: np.ndarray | None = None

    def __len__(self) -> int:
        return self.total if self.allowed is None else len(self.allowed)

    def chunks(self, rows: Tensor, queries: int, device: torch.device) -> Iterable[Tensor]:
        """The candidates' rows. Few queries take long chunks, since a chunk's fixed cost would outweigh its product."""
        size = max(ITEM_CHUNK, _RESULTS // 4 // max(queries, 1))
        if self.allowed is None:
            return (chunk.to(device) for chunk in (rows.split(size) if self.total > size else [rows]))
        return (rows.index_select(0, part).to(device) for part in torch.from_numpy(self.allowed).split(size))

    def renumbered(self, keys: np.ndarray) -> np.ndarray:
        """Turn keys query << 31 | position in the type into query << 31 | place among the candidates."""
        if self.allowed is None:
            return keys
        columns = keys & _LOW
        places = np.searchsorted(self.allowed, columns).clip(max=len(self.allowed) - 1)
        return (keys - columns + places)[self.allowed[places] == columns]

    def positions(self, best: np.ndarray) -> np.ndarray:
        """Places among the candidates as positions in the type. The -1 that ends a short list stays."""
        return best if self.allowed is None else np.where(best < 0, -1, self.allowed[best])


def similar_nodes(
    export: LoadedExport, kind: NodeType, ids: Sequence[str] | None, among: Sequence[str] | None, k: int
) -> Iterator[pa.RecordBatch]:
    """For each of `ids`, the k other nodes of its type with the highest cosine."""
    index, rows = export.index(kind), export.matrix(kind, unit=True)
    names, positions = index.select(ids, "")
    candidates = Candidates(kind.size, None if among is None else np.sort(index.select(among, "")[1]))
    k = min(k, len(candidates))
    for part in parts(len(positions), k):
        queries = rows[positions[part]].to(export.device)
        own = candidates.renumbered(np.arange(len(queries)) << 31 | positions[part])
        scores, best = best_unseen(queries, candidates.chunks(rows, len(queries), export.device), k, own)
        best = candidates.positions(best)
        yield as_batch(("id", "similar"), names[part], index.ids, best, scores, np.zeros(len(best), bool))


def parts(count: int, k: int) -> Iterator[slice]:
    """Ranges of queries whose lists of length k fit one batch."""
    size = max(1, min(_RESULTS // max(k, 1), 2**15))
    return (slice(start, start + size) for start in range(0, count, size))


def as_batch(
    names: tuple[str, str], queries: pa.Array, ids: pa.Array, best: np.ndarray, scores: np.ndarray, unscored: np.ndarray
) -> pa.RecordBatch:
    """A row per entry of the lists `best`, which hold positions in `ids`. The `unscored` lists get null scores."""
    rows, ranks = (best >= 0).nonzero()
    columns = [
        _text(queries, rows),
        _wrapped(ranks.astype(np.int32) + 1, pa.int32()),
        _text(ids, best[rows, ranks]),
        pa.array(scores[rows, ranks], mask=unscored[rows] if unscored.any() else None),
    ]
    return pa.RecordBatch.from_arrays(columns, schema=_schema(*names))


@cache
def _schema(query: str, entry: str) -> pa.Schema:
    return pa.schema({query: pa.string(), "rank": pa.int32(), entry: pa.string(), "score": pa.float32()})


def _wrapped(values: np.ndarray, kind: pa.DataType) -> pa.Array:
    """An Arrow view of the values. `pa.array` would spend much of a request's time on inferring the type."""
    return pa.Array.from_buffers(kind, len(values), [None, pa.py_buffer(np.ascontiguousarray(values))])


def _text(ids: pa.Array, positions: np.ndarray) -> pa.Array:
    taken = pc.call_function("array_take", [ids, _wrapped(positions, pa.int64())])
    return taken if taken.type == pa.string() else taken.cast(pa.string())
