"""What a run keeps of its graph, so that its answers need neither the graph cache nor the input files."""

import filecmp
import json
import shutil
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from distgnn.errors import UserError
from distgnn.files import atomically, check_format
from distgnn.graph.encoders import FILE as ENCODERS
from distgnn.graph.encoders import StoredEncoders, read_encoders
from distgnn.graph.graph import SPLITS, Graph, Split, mapped
from distgnn.graph.schema import NodeType, Schema

if TYPE_CHECKING:
    import pyarrow as pa

FORMAT = 1


def write_catalog(folder: Path, graph: Graph) -> None:
    manifest = {
        "format": FORMAT,
        "graph": graph.key,
        "inputs": graph.inputs,
        "schema": graph.schema.to_json(),
        "target_type": graph.target_type,
        "target_relation": graph.target_relation,
        "classes": graph.classes,
        "multilabel": graph.multilabel,
        "encodings": graph.report.get("encodings", {}),
    }
    manifest |= {} if graph.rows is None else {"row_feature_width": graph.row_feature_width}
    if graph.rows is not None and graph.rows.time is not None:
        manifest["last_time"] = float(max(graph.rows.time[graph.rows_of(split)].max(initial=0) for split in SPLITS[:2]))
    with atomically(folder) as draft:
        draft.mkdir()
        (draft / "catalog.json").write_text(json.dumps(manifest, indent=1), encoding="utf-8")
        for position, kind in enumerate(graph.schema.node_types):
            shutil.copyfile(graph.ids_path(kind.name), draft / f"ids-{position}.parquet")
        if (graph.path / ENCODERS).exists():
            shutil.copyfile(graph.path / ENCODERS, draft / ENCODERS)
        np.save(draft / "connected.npy", (graph.in_degree > 0) | (graph.out_degree > 0))
        for split in SPLITS if graph.target_relation is not None else ():
            np.save(draft / f"{split}_pairs.npy", graph.pairs(split))
        for split in SPLITS if graph.target_type is not None else ():
            np.save(draft / f"{split}_nodes.npy", graph.nodes(split))


class Catalog:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        manifest = json.loads((folder / "catalog.json").read_text(encoding="utf-8"))
        check_format(manifest.get("format"), FORMAT, folder)
        self.graph_key: str = manifest["graph"]
        self.inputs: dict[str, str] = manifest["inputs"]  # path → SHA-256
        self.schema = Schema.from_json(manifest["schema"])
        self.target_type: str | None = manifest["target_type"]
        self.target_relation: int | None = manifest["target_relation"]
        self.classes: list[str] = manifest["classes"]
        self.row_feature_width: int | None = manifest.get("row_feature_width")  # None unless edges have labels
        self.last_time: float | None = manifest.get("last_time")  # of the rows that trained or validated
        self.multilabel: bool = manifest["multilabel"]
        self.encodings: dict[str, str] = manifest["encodings"]  # per node type, a digest of what its features mean
        for name in (self.graph_key, *(kind.name for kind in self.schema.node_types)):
            if not isinstance(name, str) or name in ("", ".", "..") or "/" in name:  # these become names of files
                raise UserError(f"{folder / 'catalog.json'} is not as distgnn wrote it: {name!r} is no name.")

    def differences(self, graph: Graph) -> list[str]:
        """The parts in which a graph is not the one that is described here."""
        if self.schema != graph.schema:
            return ["numbers of nodes, features or relations"]
        same = {
            "ids": all(self._has_ids_of(graph, kind) for kind in self.schema.node_types),
            "classes": self.classes == graph.classes,
            "nodes with edges": np.array_equal(self.connected, (graph.in_degree > 0) | (graph.out_degree > 0)),
            "features": self.encodings == graph.report.get("encodings", {}),
            "splits": self.target_relation is None or all(map(np.array_equal, self.pairs, map(graph.pairs, SPLITS))),
        }
        return [part for part, is_same in same.items() if not is_same]

    def _has_ids_of(self, graph: Graph, kind: NodeType) -> bool:
        path = self._folder / f"ids-{self.schema.node_types.index(kind)}.parquet"
        if filecmp.cmp(path, graph.ids_path(kind.name), shallow=False):
            return True
        return np.array_equal(self.positions(kind, graph.ids(kind.name)), np.arange(kind.size))

    @property
    def encoders(self) -> StoredEncoders:
        return read_encoders(self._folder)

    def ids(self, kind: NodeType) -> "pa.Array":
        import pyarrow as pa
        import pyarrow.parquet as pq

        path = self._folder / f"ids-{self.schema.node_types.index(kind)}.parquet"
        return pq.ParquetFile(path).read()["id"].cast(pa.large_string()).combine_chunks()

    def positions(self, kind: NodeType, ids: "pa.Array | pa.ChunkedArray") -> np.ndarray:
        """Where each id is among its type's nodes, or -1."""
        import pyarrow as pa
        import pyarrow.compute as pc

        return np.array(pc.index_in(ids.cast(pa.large_string()), value_set=self.ids(kind)).fill_null(-1), np.int64)

    @property
    def connected(self) -> np.ndarray:
        """bool [N]: the nodes that have an edge in the training graph."""
        return mapped(self._folder / "connected.npy")

    @property
    def pairs(self) -> list[np.ndarray]:
        """The training, validation and test pairs."""
        return [mapped(self._folder / f"{split}_pairs.npy") for split in SPLITS]

    def examples(self, split: Split) -> np.ndarray | None:
        """A split's pairs, [n, 2], or its nodes, [n]. None for the nodes of a catalog of the first release."""
        path = self._folder / f"{split}_{'nodes' if self.target_relation is None else 'pairs'}.npy"
        return mapped(path) if path.exists() else None
