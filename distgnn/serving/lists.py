"""What recommendations and similar nodes share: a subset of candidates, and ranked lists as record batches."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from distgnn.tasks.ranking import ITEM_CHUNK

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
            return (chunk.to(device) for chunk in rows.split(size))
        return (rows.index_select(0, part).to(device) for part in torch.from_numpy(self.allowed).split(size))

    def renumbered(self, keys: np.ndarray) -> np.ndarray:
        """Keys of the form query << 31 | position in the type, as keys over the candidates."""
        if self.allowed is None:
            return keys
        columns = keys & _LOW
        places = np.searchsorted(self.allowed, columns).clip(max=len(self.allowed) - 1)
        return (keys - columns + places)[self.allowed[places] == columns]

    def positions(self, best: np.ndarray) -> np.ndarray:
        """Places among the candidates as positions in the type. The -1 that ends a short list stays."""
        return best if self.allowed is None else np.where(best < 0, -1, self.allowed[best])


def parts(count: int, k: int) -> Iterator[slice]:
    """Ranges of queries whose lists of length k fit one batch."""
    size = max(1, min(_RESULTS // max(k, 1), 2**15))
    return (slice(start, start + size) for start in range(0, count, size))


def as_batch(
    names: tuple[str, str], queries: pa.Array, ids: pa.Array, best: np.ndarray, scores: np.ndarray, unscored: np.ndarray
) -> pa.RecordBatch:
    """A row per entry of the lists `best`, which hold positions in `ids`. The `unscored` lists get null scores."""
    rows, ranks = np.nonzero(best >= 0)
    columns = {
        names[0]: queries.take(rows).cast(pa.string()),
        "rank": pa.array(ranks + 1, pa.int32()),
        names[1]: ids.take(best[rows, ranks]).cast(pa.string()),
        "score": pa.array(scores[rows, ranks], mask=unscored[rows]),
    }
    return pa.record_batch(columns)
