"""LoadedExport: exported embeddings and their ids, in the forms that queries need."""

import threading
from collections.abc import Callable, Hashable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import pyarrow as pa
import torch
from torch import Tensor
from torch.nn.functional import normalize

from distgnn.graph.catalog import Catalog
from distgnn.graph.schema import NodeType
from distgnn.inference.embedding_files import EmbeddingFiles
from distgnn.inference.scratch import Scratch
from distgnn.serving.ids import IdIndex, example_types
from distgnn.system.errors import UserError
from distgnn.tasks.scoring import Scoring

T = TypeVar("T")


class LoadedExport:
    """An export whose ids and matrices are each read when first needed, and kept. Threads may share it.

    The files are opened at once, so all parts are of one model even if a newer export replaces them meanwhile.
    """

    def __init__(self, catalog: Catalog, folder: Path, scratch: Scratch, device: torch.device) -> None:
        """The embeddings are held in `scratch`, on the CPU, and multiplied on `device`."""
        self.catalog, self.folder, self.device, self._scratch = catalog, folder, device, scratch
        self._files = {kind: EmbeddingFiles(folder, kind.name) for kind in catalog.exported_types}
        self.scoring = Scoring(**next(iter(self._files.values())).scoring)
        self._cache: dict[Hashable, Any] = {}
        self._lock = threading.RLock()

    @property
    def model_id(self) -> str | None:
        return next(iter(self._files.values())).origin

    def cached(self, name: Hashable, make: Callable[[], T]) -> T:
        """What `make` returned the first time that `name` was asked for."""
        if name not in self._cache:
            with self._lock:
                if name not in self._cache:
                    self._cache[name] = make()
        return self._cache[name]

    def node_type(self, name: str | None) -> NodeType:
        """By default the items, or the nodes that the task is about."""
        if name is None:
            return list(example_types(self.catalog).values())[-1]
        if name not in (names := [kind.name for kind in self._files]):
            if any(kind.name == name for kind in self.catalog.schema.node_types):
                raise UserError(f"This run has embeddings only of {', '.join(names)}, which its examples are about.")
            raise UserError(f'This run has no node type "{name}". Its types are {", ".join(names)}.')
        return self.catalog.schema.node_type(name)

    def index(self, kind: NodeType) -> IdIndex:
        def read() -> IdIndex:
            ids = self._files[kind].table(["id"])["id"]
            return IdIndex(kind.name, (ids if ids.nbytes < 2**31 - 1 else ids.cast(pa.large_string())).combine_chunks())

        return self.cached(("ids", kind), read)

    def table(self, kind: NodeType) -> pa.Table:
        """`id` and `embedding`, as stored."""
        with self._lock:
            return self._files[kind].table()

    def width(self, kind: NodeType) -> int:
        return self._files[kind].width

    def pieces(self, kind: NodeType) -> Iterator[tuple[pa.Array, Tensor]]:
        """Ids and embeddings in node order, a piece at a time, for one pass that keeps nothing."""
        return EmbeddingFiles(self.folder, kind.name).pieces()

    def matrix(self, kind: NodeType, unit: bool = False) -> Tensor:
        """float32 [nodes, width]; with `unit`, each row has length 1, without any column of popularity."""

        def read() -> Tensor:
            matrix, start = self._scratch.matrix(kind.size, self.width(kind)), 0
            for _, rows in self._files[kind].pieces():
                matrix[start : start + len(rows)] = normalize(self.scoring.directions(rows)) if unit else rows
                start += len(rows)
            return matrix

        return self.cached(("matrix", kind, unit), read)
