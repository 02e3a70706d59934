"""Catalog: the part of a graph that a run keeps, to answer queries without the cache or the input files."""

import filecmp
import json
import shlex
import shutil
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from distgnn.graph.encoders import FILE as ENCODERS
from distgnn.graph.encoders import StoredEncoders, read_encoders
from distgnn.graph.events import FIELDS, Events, events_in, file_of
from distgnn.graph.graph import SPLITS, Split, StoredGraph, ids_in, mapped, positions_in
from distgnn.graph.schema import NodeType, Schema
from distgnn.graph.triples import Triples, triples_in
from distgnn.system.damage import Damaged, check_ends, check_sizes, reading
from distgnn.system.errors import UserError
from distgnn.system.files import check_format

if TYPE_CHECKING:
    import pyarrow as pa

FORMAT = 2  # 2 allows a table of examples, and triples


def way_out_for(folder: Path) -> str:
    """The advice for a damaged file in this catalog folder."""
    return f"Restore it, or have it rebuilt by `distgnn embed {shlex.quote(f'run.dir={folder.parent}')}`."


def manifest_of(graph: StoredGraph) -> dict[str, Any]:
    manifest: dict[str, Any] = {
        "format": FORMAT,
        "graph": graph.key,
        "inputs": graph.inputs,
        "schema": graph.schema.to_json(),
        "target_type": graph.target_type,
        "target_relation": graph.target_relation,
        "classes": graph.classes,
        "multilabel": graph.multilabel,
        "encodings": graph.report.get("encodings", {}),
        "dropped": graph.report["dropped"],
    }
    manifest |= {} if graph.rows is None else {"row_feature_width": graph.row_feature_width}
    manifest |= {"example_types": [kind.name for kind in graph.example_types]} if graph.has_table else {}
    if graph.triples:
        numbers = {relation: number for number, relation in enumerate(graph.schema.relations)}
        manifest["triple_relations"] = [numbers[relation] for relation in graph.triples.relations]
    if graph.rows is not None and graph.rows.time is not None:
        manifest["last_time"] = float(max(graph.rows.time[graph.rows_of(split)].max(initial=0) for split in SPLITS[:2]))
    elif graph.node_time is not None and graph.target_type is not None:
        manifest["last_time"] = float(max(graph.node_time[graph.nodes(split)].max(initial=0) for split in SPLITS[:2]))
    return manifest


def write_catalog(folder: Path, graph: StoredGraph) -> None:
    """Write into a draft, which the caller publishes."""
    folder.mkdir(exist_ok=True)
    (folder / "catalog.json").write_text(json.dumps(manifest_of(graph), indent=1), encoding="utf-8")
    for position, kind in enumerate(graph.schema.node_types):
        shutil.copyfile(graph.ids_path(kind.name), folder / f"ids-{position}.parquet")
    if (graph.path / ENCODERS).exists():
        shutil.copyfile(graph.path / ENCODERS, folder / ENCODERS)
    np.save(folder / "connected.npy", _connected(graph))
    for split in SPLITS if graph.target_relation is not None else ():
        np.save(folder / f"{split}_pairs.npy", graph.pairs(split))
        for field in FIELDS:
            if (array := getattr(graph.events(split), field)) is not None:
                np.save(folder / f"{file_of(split, field)}.npy", array)
    if graph.target_relation is not None and graph.events("train").time is not None:
        np.save(folder / "connected_at_end.npy", connected_after(graph, "test"))
    for split in SPLITS if graph.target_type is not None else ():
        np.save(folder / f"{split}_nodes.npy", graph.nodes(split))
    for split in SPLITS if graph.triples else ():
        np.save(folder / f"{split}_triples.npy", graph.split_examples(split))
    for split in SPLITS if graph.has_table or graph.triples else ():
        np.save(folder / f"{split}_keys.npy", graph.example_keys(split))


def _connected(graph: StoredGraph) -> np.ndarray:
    return (graph.in_degree > 0) | (graph.out_degree > 0)


def connected_after(graph: StoredGraph, split: Split) -> np.ndarray:
    """bool [N], for a log with times: the nodes that have an edge by the end of a split."""
    connected = _connected(graph.after(split))
    for name in SPLITS[: SPLITS.index(split) + 1] if graph.history is not None else ():
        connected[graph.pairs(name)] = True
    return connected


class Catalog:
    def __init__(self, folder: Path) -> None:
        self._folder, self._way_out = folder, way_out_for(folder)
        with reading(folder / "catalog.json", self._way_out):
            manifest = json.loads((folder / "catalog.json").read_text(encoding="utf-8"))
            check_format(manifest.get("format"), FORMAT, folder)
            self.graph_key: str = manifest["graph"]
            self.inputs: dict[str, str] = manifest["inputs"]  # path → SHA-256
            self.schema = Schema.from_json(manifest["schema"])
            self.target_type: str | None = manifest["target_type"]
            self.target_relation: int | None = manifest["target_relation"]
            self.example_types, self.has_table = self.schema.types_of_examples(manifest), "example_types" in manifest
            self._manifest, self.has_triples = manifest, "triple_relations" in manifest
            self.exported_types = self.schema.types_to_export(manifest)
            self.classes: list[str] = manifest["classes"]
            self.row_feature_width: int | None = manifest.get("row_feature_width")  # None unless examples are rows
            self.last_time: float | None = manifest.get("last_time")  # of the examples that trained or validated
            self.multilabel: bool = manifest["multilabel"]
            self.encodings: dict[str, str] = manifest["encodings"]  # per node type, a digest of what its features mean
            self.dropped: dict[str, int] = manifest.get("dropped", {})  # the rows that `prepare` left out, by reason
        for name in (self.graph_key, *(kind.name for kind in self.schema.node_types)):
            if not isinstance(name, str) or name in ("", ".", "..") or "/" in name:  # these become names of files
                raise UserError(f"{folder / 'catalog.json'} is not as distgnn wrote it: {name!r} is no name.")

    def whole(self, verify: bool = False) -> "Catalog":
        """Return this catalog, after checking its file sizes and, with `verify`, the checksums of its ids."""
        if not check_sizes(self._folder, self._way_out):
            names = ["connected.npy", *(self._ids_path(kind).name for kind in self.schema.node_types)]
            names += [f"{split}_pairs.npy" for split in SPLITS if self.target_relation is not None]
            check_ends(self._folder, names, self._way_out)
        for kind in self.schema.node_types if verify else ():
            self.ids(kind)
        return self

    def differences(self, graph: StoredGraph) -> list[str]:
        """The parts in which a graph is not the one that is described here, as far as their files can be read."""
        if self.schema != graph.schema:
            return ["numbers of nodes, features or relations"]
        stored = ((self.examples(split), graph.split_examples(split)) for split in SPLITS)
        same: dict[str, Callable[[], bool]] = {
            "ids": lambda: all(self._has_ids_of(graph, kind) for kind in self.schema.node_types),
            "examples": lambda: (
                not self.has_table or all(np.array_equal(self.example_keys(x), graph.example_keys(x)) for x in SPLITS)
            ),
            "classes": lambda: self.classes == graph.classes,
            "nodes with edges": lambda: self.schema.timed or np.array_equal(self.connected, _connected(graph)),
            "features": lambda: self.encodings == graph.report.get("encodings", {}),
            "splits": lambda: all(own is None or np.array_equal(own, other) for own, other in stored),
        }
        found = []
        for part, is_same in same.items():
            with suppress(Damaged):
                found += [] if is_same() else [part]
        return found

    def _ids_path(self, kind: NodeType) -> Path:
        return self._folder / f"ids-{self.schema.node_types.index(kind)}.parquet"

    def _array(self, name: str) -> np.ndarray:
        return mapped(self._folder / f"{name}.npy", self._way_out)

    def _optional(self, name: str) -> np.ndarray | None:
        return self._array(name) if (self._folder / f"{name}.npy").exists() else None

    def _has_ids_of(self, graph: StoredGraph, kind: NodeType) -> bool:
        path = self._ids_path(kind)
        if path.exists() and filecmp.cmp(path, graph.ids_path(kind.name), shallow=False):
            return True
        return np.array_equal(self.positions(kind, graph.ids(kind.name)), np.arange(kind.size))

    @property
    def encoders(self) -> StoredEncoders:
        return read_encoders(self._folder, self._way_out)

    def ids(self, kind: NodeType) -> "pa.Array":
        return ids_in(self._ids_path(kind), self._way_out).cast("large_string").combine_chunks()

    def positions(self, kind: NodeType, ids: "pa.Array | pa.ChunkedArray") -> np.ndarray:
        """Where each id is among its type's nodes, or -1."""
        return positions_in(self.ids(kind), ids)

    @property
    def connected(self) -> np.ndarray:
        """bool [N]: the nodes that have an edge in the training graph."""
        return self._array("connected")

    @property
    def connected_in_export(self) -> np.ndarray:
        """bool [N]: the nodes that have an edge in the graph that is exported, which may have the held-out ones too."""
        at_end = self._optional("connected_at_end")
        return self.connected if at_end is None else at_end

    def events(self, split: Split) -> Events:
        return events_in(self._optional, split)

    @property
    def pairs(self) -> list[np.ndarray]:
        """The training, validation and test pairs."""
        return [self._array(f"{split}_pairs") for split in SPLITS]

    @cached_property
    def triples(self) -> Triples | None:
        return triples_in(self._manifest, self.schema, self._array)

    def example_keys(self, split: Split) -> np.ndarray:
        return self._array(f"{split}_keys")

    def examples(self, split: Split) -> np.ndarray | None:
        """As `StoredGraph.split_examples`. None if the catalog lacks them: see `migrate.examples_of`."""
        if self.triples:
            return self.triples.splits[split]
        return self._optional(f"{split}_{'nodes' if self.target_relation is None else 'pairs'}")
