"""`data=arrays`: a graph as an .npz file of arrays under PyG's names, which is how a graph in memory is staged."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from distgnn.data.features.labels import KeepClasses
from distgnn.data.io.formats import refuse_database
from distgnn.data.io.paths import content, expand
from distgnn.data.raw_graph import RawGraph
from distgnn.data.source import Learnable, Source, TargetSpec, require
from distgnn.data.sources.array_fields import Stores
from distgnn.data.sources.array_graph import ArrayReader, learnable_in
from distgnn.system.errors import UserError


@dataclass(frozen=True, kw_only=True)
class GraphFile(Source):
    """A source whose one file holds a whole graph, with any split of its own as masks."""

    path: str | None = None
    keep_classes: KeepClasses = None

    def __post_init__(self) -> None:
        super().__post_init__()
        require(
            self.split == "auto" or self.order in ("random", "time"),
            f'data.split is "{self.split}". Set it to auto, time or random; a split of your own is given as masks.',
        )

    def identity(self) -> dict[str, object]:
        return super().identity() | {"path": content(self.path, "data.path")}

    def files(self) -> list[Path]:
        return [] if self.path is None else list(expand(self.path, "data.path"))

    def _file(self) -> Path:
        files = self.files()
        require(len(files) == 1, f"data.path names {len(files)} files. data={type(self).__name__.lower()} reads one.")
        refuse_database(files[0])
        return files[0]


@dataclass(frozen=True, kw_only=True)
class Arrays(GraphFile):
    """Node i of a type has the id "i" and the type's i-th index. Each column of `edge_index` is a message edge."""

    directed: bool | None = None  # type: ignore[assignment]

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.path is not None, "data=arrays needs an .npz file with an edge_index. Set data.path.")

    @contextmanager
    def _open(self) -> Iterator[Stores]:
        try:
            with self._file().open("rb") as file, np.lib.npyio.NpzFile(file) as arrays:
                stores = Stores(arrays)
                require(stores.relations, f"{self.path} has no edge_index. It has {', '.join(arrays)}.")
                yield stores
        except (BadZipFile, ValueError) as error:
            raise UserError(f"{self.path} is not an .npz file of numbers, as numpy.savez writes: {error}.") from error

    def needs_split(self) -> bool:
        """Whether some nodes have labels, and none have masks or indices that say which split they are in."""
        with self._open() as stores:
            names = {name for store in stores.nodes.values() for name in store.names}
        return "y" in names and not any(name.endswith(("_mask", "_idx")) for name in names)

    def learnable(self) -> Learnable:
        with self._open() as stores:
            return learnable_in(stores)

    def read(self, target_spec: TargetSpec) -> RawGraph:
        with self._open() as stores:
            timed = any({"y", "time"} <= store.names.keys() for store in stores.nodes.values())
            if target_spec.kind == "given" and not timed and target_spec.temporal is not True and self.order != "time":
                stores.skip_times("no labelled node has a time, and the options name no task on pairs or edges")
            return ArrayReader(stores, target_spec, self.directed, self.keep_classes, as_listed=True).read()
