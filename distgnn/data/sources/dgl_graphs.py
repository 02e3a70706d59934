"""DGL's graphs as a source, and a prepared graph as DGL's."""

from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from distgnn.data.io.paths import remembered
from distgnn.data.raw_graph import RawGraph
from distgnn.data.source import Learnable, TargetSpec, require
from distgnn.data.sources.array_fields import Stores
from distgnn.data.sources.array_graph import ArrayReader, learnable_in
from distgnn.data.sources.arrays import GraphFile
from distgnn.data.sources.in_memory import dgl_arrays
from distgnn.graph.graph import SPLITS, StoredGraph
from distgnn.system.environment import import_dgl
from distgnn.system.errors import RunError, UserError

_FIELD_KEYS = ("features", "label", "weight", "edge_features", "train_mask", "val_mask", "test_mask")


@dataclass(frozen=True, kw_only=True)
class DGL(GraphFile):
    """A key that names a field may be "none"; null takes the field with one of DGL's usual names."""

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

    def learnable(self) -> Learnable:
        found = cast(Learnable, remembered(["learnable", self.identity()], lambda: learnable_in(self._stores())))
        return "pairs within a type" if found == "pairs between types" else found  # so the default task is `link`

    def read(self, target_spec: TargetSpec) -> RawGraph:
        return ArrayReader(self._stores(), target_spec, self.directed, self.keep_classes, as_listed=False).read()

    def _stores(self) -> Stores:
        return Stores(dgl_arrays(self._load(), {key: getattr(self, key) for key in _FIELD_KEYS}))

    def _load(self) -> Any:
        dgl = import_dgl()
        if self.path is not None:
            try:
                graphs = dgl.load_graphs(str(self._file()))[0]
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


def to_dgl(graph: StoredGraph) -> Any:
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
            if graph.labels is not None:
                labels = torch.tensor(graph.labels)
                data["label"] = labels if labels.is_floating_point() else labels.long()
            for split in SPLITS:
                mask = torch.zeros(node_type.size, dtype=torch.bool)
                mask[torch.tensor(graph.nodes(split)).long() - node_type.start] = True
                data[f"{split}_mask"] = mask
    return result
