"""DGL's graphs as a source, and a prepared graph as DGL's."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import numpy as np

from distgnn.data.io.paths import content, expand, remembered
from distgnn.data.out_of_core import chunked
from distgnn.data.raw_graph import TRAIN, UNUSED, RawEdges, RawGraph, RawNodes, pack, reverse_name
from distgnn.data.source import Source, TargetSpec, TaskName, require
from distgnn.data.sources.arrays import MASKS, as_matrix, split_by_masks
from distgnn.data.sources.tables import check_names
from distgnn.graph.dgl_block import import_dgl
from distgnn.graph.graph import SPLITS, Graph
from distgnn.system.errors import RunError, UserError

USUAL_FIELDS = {
    "features": ("feat", "features", "feature", "x", "h"),
    "label": ("label", "labels", "y"),
    "weight": ("weight", "w"),
    "edge_features": ("feat", "features", "feature"),
    "train_mask": ("train_mask",),
    "val_mask": ("val_mask", "valid_mask"),
    "test_mask": ("test_mask",),
}


@dataclass(frozen=True, kw_only=True)
class DGL(Source):
    """A key that names a field may be "none"; null takes the field with one of DGL's usual names."""

    path: str | None = None
    dataset: str | None = None
    dataset_args: dict[str, Any] | None = None
    index: int = 0
    features: str | None = None
    label: str | None = None
    weight: str | None = None
    edge_features: str | None = None
    train_mask: str | None = None
    val_mask: str | None = None
    test_mask: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        require(
            (self.path is None) != (self.dataset is None),
            "data=dgl needs either data.path, a file of dgl.save_graphs, or data.dataset, a class of dgl.data.",
        )

    def identity(self) -> dict[str, object]:
        return super().identity() | {"path": content(self.path, "data.path")}

    def files(self) -> list[Path]:
        return [] if self.path is None else list(expand(self.path, "data.path"))

    def default_task(self) -> TaskName:
        def look() -> str:
            graph = self._load()
            labelled = any(self._field(graph.nodes[name].data, "label") is not None for name in graph.ntypes)
            return "classify" if labelled else "link"

        return cast(TaskName, remembered(["task", self.identity()], look))

    def _load(self) -> Any:
        dgl = import_dgl()
        if self.path is not None:
            require(len(self.files()) == 1, f"data.path names {len(self.files())} files. data=dgl reads one.")
            try:
                graphs = dgl.load_graphs(str(self.files()[0]))[0]
            except dgl.DGLError as error:
                raise UserError(f"{self.path} is not a file that dgl.save_graphs wrote.") from error
        else:
            kind = getattr(dgl.data, str(self.dataset), None)
            is_dataset = isinstance(kind, type) and issubclass(kind, dgl.data.DGLDataset)
            require(is_dataset, f'dgl.data has no data set "{self.dataset}". Name a class, such as CoraGraphDataset.')
            try:
                graphs = cast(type, kind)(**self.dataset_args or {})
            except TypeError as error:
                raise UserError(f"data.dataset_args does not fit {self.dataset}: {error}.") from error
            except (OSError, RuntimeError) as error:
                raise RunError(f"DGL could not load {self.dataset}: {error}") from error
        require(0 <= self.index < len(graphs), f"data.index is {self.index}, and there are {len(graphs)} graphs.")
        graph = graphs[self.index]
        return graph[0] if isinstance(graph, tuple) else graph

    def _field(self, data: Any, key: str) -> np.ndarray | None:
        given = getattr(self, key)
        found = [name for name in (USUAL_FIELDS[key] if given is None else [given]) if name in data]
        require(len(found) < 2, f"The graph has the fields {' and '.join(found)}. Set data.{key} to one of them.")
        if not found:
            return None
        values = data[found[0]].detach()
        return (values.float() if values.is_floating_point() else values).numpy()

    def _split(self, data: Any, size: int) -> np.ndarray | None:
        return split_by_masks({code: self._field(data, name) for code, name in MASKS.items()}, size)

    def read(self, target_spec: TargetSpec) -> RawGraph:
        graph = self._load()
        frames = [graph.nodes[name].data for name in graph.ntypes]
        frames += [graph.edges[triple].data for triple in graph.canonical_etypes]
        present = sorted({name for frame in frames for name in frame})
        for key in USUAL_FIELDS:
            given = getattr(self, key)
            require(
                given in (None, "none", *present),
                f'data.{key} is "{given}", and the graph has no such field. Its fields are {", ".join(present)}.',
            )
        types = {name: "node" if name == "_N" else re.sub(r"[^\w-]", "_", name) for name in graph.ntypes}
        check_names(list(types.values()), "node type")
        raw = RawGraph({}, {})
        for name, own in types.items():
            data, nodes = graph.nodes[name].data, RawNodes(own, graph.num_nodes(name))
            nodes.features = as_matrix(self._field(data, "features"))
            if target_spec.kind != "pairs" and (labels := self._field(data, "label")) is not None:
                nodes.set_labels(labels, target_spec.kind == "values", f'The label field of "{own}"')
                nodes.split = self._split(data, nodes.size)
            raw.nodes[own] = nodes
        for triple in graph.canonical_etypes:
            edges = self._edges(graph, triple, types[triple[0]], types[triple[2]])
            raw.edges[edges.name] = edges
        return raw

    def _edges(self, graph: Any, triple: tuple[str, str, str], src: str, dst: str) -> RawEdges:
        name = "edge" if triple[1] == "_E" else re.sub(r"[^\w-]", "_", triple[1])
        name = name if graph.etypes.count(triple[1]) == 1 else f"{src}_{name}_{dst}"
        pairs = pack(*(end.numpy() for end in graph.edges(etype=triple)))
        data, edges = (
            graph.edges[triple].data,
            RawEdges(name, src, dst, pairs, reverse_name(name, src, dst, self.directed)),
        )
        if (features := as_matrix(self._field(data, "edge_features"))) is not None:
            edges.features = chunked.copy(features)
        require(
            edges.features is None or np.isfinite(edges.features).all(), f'An edge feature of "{name}" is not finite.'
        )
        if (weight := as_matrix(self._field(data, "weight"))) is not None:
            require(
                weight.shape[1] == 1 and (np.isfinite(weight) & (weight > 0)).all(),
                f'The weights of "{name}" must be one positive number an edge. Mend them, or set data.weight=none.',
            )
            edges.weight = chunked.copy(weight[:, 0])
        edges.split = self._split(data, len(pairs))
        if edges.split is not None:
            edges.split[edges.split == UNUSED] = TRAIN
        return edges


def to_dgl(graph: Graph) -> Any:
    """The message edges with `weight` and `feat`, and the nodes with `feat`, `label` and the three masks.

    Node i of a type has the id `graph.ids(type)[i]`. Held-out pairs are not edges; `graph.pairs` has them.
    """
    dgl = import_dgl()
    import torch

    schema = graph.schema
    dst = np.repeat(np.arange(graph.num_nodes), np.diff(graph.indptr))
    members, ends = {}, {}
    for number, relation in enumerate(schema.relations):
        triple = (relation.src, relation.name, relation.dst)
        members[triple] = own = slice(None) if graph.relation is None else graph.relation == number
        ends[triple] = (
            torch.tensor(graph.indices[own].astype(np.int64) - schema.node_type(relation.src).start),
            torch.tensor(dst[own] - schema.node_type(relation.dst).start),
        )
    result = dgl.heterograph(ends, {node_type.name: node_type.size for node_type in schema.node_types})
    for triple, own in members.items():
        for field, values in (("weight", graph.weight), ("feat", graph.edge_features)):
            if values is not None:
                result.edges[triple].data[field] = torch.tensor(values[own])
    for node_type in schema.node_types:
        data = result.nodes[node_type.name].data
        if (features := graph.features(node_type.name)) is not None:
            data["feat"] = torch.tensor(features).float()
        if node_type.name == graph.target_type:
            data["label"] = torch.tensor(graph.labels).long()
            for split in SPLITS:
                mask = torch.zeros(node_type.size, dtype=torch.bool)
                mask[torch.tensor(graph.nodes(split)).long() - node_type.start] = True
                data[f"{split}_mask"] = mask
    return result
