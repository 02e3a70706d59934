"""A data set of nodes or links in the Open Graph Benchmark's raw folder layout, with its official split."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from distgnn.data.features.labels import KeepClasses
from distgnn.data.io.paths import expand, local_path, sha256
from distgnn.data.raw_graph import TEST, TRAIN, UNUSED, VAL, RawEdges, RawGraph, RawNodes, Report, check_size, pack
from distgnn.data.source import Learnable, Order, Source, TargetSpec, require
from distgnn.data.sources.array_graph import take_labels
from distgnn.data.sources.ogb_links import ONE_RELATION, has_link_split, take_link_split
from distgnn.data.sources.tables import check_names
from distgnn.system.errors import UserError


@dataclass(frozen=True, kw_only=True)
class OGB(Source):
    path: str | None = None
    split: str | None = None  # type: ignore[assignment]
    edge_features: bool = False
    keep_classes: KeepClasses = None

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.path is not None, "data=ogb needs the folder that holds raw/ and split/. Set data.path.")

    @cached_property
    def _root(self) -> Path:
        root = local_path(str(self.path), "data.path")
        require((root / "raw").is_dir(), f"{root} has no folder raw/. Set data.path to the folder above it.")
        return root

    @property
    def order(self) -> Order:
        return "auto"  # `split` names one of the data set's own splits

    def learnable(self) -> Learnable:
        return "pairs within a type" if any(map(has_link_split, self._root.glob("split/*"))) else "classes"

    def files(self) -> list[Path]:
        folders = [str(self._root / name) for name in ("raw", "split") if (self._root / name).is_dir()]
        return list(expand(folders, "data.path"))

    def identity(self) -> dict[str, object]:
        return super().identity() | {"path": {str(file.relative_to(self._root)): sha256(file) for file in self.files()}}

    def _split_folder(self) -> Path | None:
        schemes = sorted(folder.name for folder in self._root.glob("split/*") if folder.is_dir())
        if self.split is None and len(schemes) < 2:
            return self._root / "split" / schemes[0] if schemes else None
        require(self.split in schemes, f"Set data.split to one of the folders in split/: {', '.join(schemes)}.")
        return self._root / "split" / str(self.split)

    def read(self, target_spec: TargetSpec) -> RawGraph:
        raw, graph = self._root / "raw", RawGraph({}, {})
        folder = _Folder(raw, graph.report)
        typed = (raw / "relations").is_dir()
        sizes = folder.sizes() if typed else {"node": int(folder.need("num-node-list")[0, 0])}
        check_size(sum(sizes.values()), 0)
        check_names(list(sizes), "node type")
        for name, size in sizes.items():
            nodes = graph.nodes[name] = RawNodes(name, size)
            nodes.features = folder.get(f"node-feat/{name}/node-feat" if typed else "node-feat", "FLOAT", size)
            labels = folder.get(f"node-label/{name}/node-label" if typed else "node-label", "LABEL", size)
            if labels is not None and target_spec.kind != "pairs":
                take_labels(nodes, labels, f"The node-label file of {name}", target_spec, self.keep_classes)
                if scheme := self._split_folder():
                    nodes.split = _Folder(scheme / name if typed else scheme, graph.report).split(size)
        triples = [path.name.split("___") for path in sorted(raw.glob("relations/*___*___*"))]
        for src, name, dst in triples if typed else [("node", "edge", "node")]:
            place = f"relations/{src}___{name}___{dst}/" if typed else ""
            rows = folder.need(f"{place}edge")
            require(
                rows.shape[1] == 2
                and rows.min() >= 0
                and (rows.max(axis=0) < [sizes.get(src, 0), sizes.get(dst, 0)]).all(),
                f"The rows of {raw}/{place}edge must be two node numbers, each below the number of nodes.",
            )
            edges = RawEdges.of(name, src, dst, pack(rows[:, 0], rows[:, 1]), self.directed)
            edges.features = folder.get(f"{place}edge-feat", "FLOAT", len(rows)) if self.edge_features else None
            graph.edges[name] = edges
        if target_spec.kind == "pairs" and self.learnable() != "classes" and (scheme := self._split_folder()):
            require(not typed, f"{self._root.name} is a knowledge graph. {ONE_RELATION}")
            take_link_split(graph.edges["edge"], scheme, sizes["node"], graph.report)
        if unread := sorted({file.name for file in raw.rglob("*") if _is_unread(file, self.edge_features)}):
            graph.report.notes.append(f"Not used, of the files in raw/: {', '.join(unread)}.")
        return graph


def _is_unread(file: Path, edge_features: bool) -> bool:
    """OGB calls a data set's additional files node_year, edge_reltype and so on."""
    return file.name.startswith(("node_", "edge_")) or (file.name.startswith("edge-feat.") and not edge_features)


@dataclass(frozen=True)
class _Folder:
    """Matrices by name: `<name>.csv.gz`, `<name>.csv`, or an array of the binary form that the largest sets have."""

    path: Path
    report: Report

    def _file(self, name: str) -> Path | None:
        return next((path for end in (".csv.gz", ".csv") if (path := self.path / f"{name}{end}").is_file()), None)

    def _binary(self, name: str) -> np.ndarray | None:
        key = {"edge": "edge_index", "num-node-list": "num_nodes_list"}.get(name, name.replace("-", "_"))
        path = self.path / ("node-label.npz" if name == "node-label" else "data.npz")
        if not path.is_file():
            return None
        try:
            with np.load(path) as arrays:
                array = arrays.get(key)
        except (ValueError, OSError, BadZipFile) as error:
            raise UserError(f"{path} is not an .npz file of numbers: {error}") from error
        return None if array is None else array.T if name == "edge" else array.reshape(len(array), -1)

    def get(self, name: str, kind: str, rows: int | None = None) -> np.ndarray | None:
        from distgnn.data.io.matrices import read_matrix

        file = self._file(name)
        array = read_matrix(file, kind, self.report) if file else self._binary(name)
        if array is not None and rows not in (None, len(array)):
            raise UserError(f"{file or self.path / name} has {len(array):,} rows, where {rows:,} are needed.")
        return array

    def need(self, name: str) -> np.ndarray:
        array = self.get(name, "BIGINT")
        if array is None:
            raise UserError(f"{self.path} has no {name}.csv.gz, which OGB's layout has.")
        return array

    def sizes(self) -> dict[str, int]:
        from distgnn.data.io.matrices import read_counts

        file = self._file("num-node-dict")
        if file is None:
            raise UserError(f"{self.path} has relations/ but no num-node-dict.csv.gz.")
        return read_counts(file)

    def split(self, size: int) -> np.ndarray:
        split = np.full(size, UNUSED, np.int8)
        for code, name in ((TEST, "test"), (VAL, "valid"), (TRAIN, "train")):
            members = self.need(name)[:, 0]
            require(
                members.min() >= 0 and members.max() < size, f"{self.path}/{name} names a node that does not exist."
            )
            split[members] = code
        return split
