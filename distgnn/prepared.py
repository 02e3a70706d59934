"""`distgnn.prepare` and `distgnn.Graph`: a prepared graph for a user's own loop, from files or from memory."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from distgnn import data
from distgnn.config.checking import instantiate
from distgnn.config.python_options import Options, is_recommending, plain_values
from distgnn.config.targets import target_spec_of
from distgnn.data.sources.in_memory import library_of, scipy_arrays, wrong_type
from distgnn.graph.graph import SPLITS, Split, StoredGraph
from distgnn.runs.report import show_logs
from distgnn.runs.resuming import configure
from distgnn.system.environment import path_kept
from distgnn.system.errors import UserError

if TYPE_CHECKING:
    from torch import Tensor

    from distgnn.loader.seeds import Nodes

log = logging.getLogger(__name__)


@path_kept()
def prepare(options: Options | None = None) -> "Graph":
    """Build the graph that `train` would train on with these options, or open it from the cache.

    For example `prepare({"data": "tables", "data.edges": "edges.csv", "data.nodes": frame})`. A graph from memory is
    left as it is, unless the options name a task. Any number of ranks may call this at once, and only one builds.
    """
    values = plain_values(options)
    plain = configure([], values)
    source = instantiate("data", plain["data"], data.Source)
    target_spec = target_spec_of(plain, refit=plain["train"]["refit"] == "only")
    if isinstance(source, data.Arrays) and not values.keys() & {"task", "task._target_"}:
        target_spec = replace(target_spec, kind="given")
        if not source.needs_split():
            unasked: dict[str, Any] = {
                key: 0.0 for key in ("val_fraction", "test_fraction") if f"data.{key}" not in values
            }
            source = replace(source, **unasked)
    show_logs()
    built = data.prepare(source, target_spec, plain["launch"].get("device", "auto"))
    graph = Graph(built.path, values)
    graph.inputs = built.inputs
    for warning in graph.report.get("warnings", []):
        log.warning("%s", warning)
    return graph


class Graph(StoredGraph):
    """A read-only, memory-mapped graph. Get one from `prepare` or from a `from_` method.

    The `from_` methods keep the node indices, and hold out no edges. Their `options` are those of `prepare`, such as
    `{"task": "link"}` to hold out edges for validation and test.
    """

    def __init__(self, path: Path, options: Options | None = None) -> None:
        super().__init__(path)
        self._options = dict(options or {})  # so that `train({"data": graph})` can prepare the same data

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        return Graph, (self.path, self._options)

    def __repr__(self) -> str:
        return f"Graph(num_nodes={self.num_nodes}, num_edges={self.num_edges})"

    def __str__(self) -> str:
        return data.describe(self, warnings=True)

    def split(self, name: Split) -> "Tensor":
        """The node indices [n] of "train", "val" or "test"; under `link` and `recommend`, its pairs [m, 2].

        Triples are [m, 3]: a source, a position in `triples.relations`, and a destination.
        """
        import torch

        if name not in SPLITS:
            raise UserError(f'There is no split "{name}". The splits are {", ".join(SPLITS)}.')
        return torch.from_numpy(self.split_examples(name).astype(np.int64))

    def seeds(self, name: Split) -> "Nodes":
        """For a DataLoader: a split of examples that are each about one node, with their times and labels."""
        from distgnn.loader.seeds import Nodes

        if self.split(name).dim() > 1 or self.labels is None:
            raise UserError("This graph's examples are no labelled nodes. Give graph.split(name) as seeds.")
        table = self.examples(members := self.members(name))
        times = None if self.history is None else table.time
        return Nodes(table.ends[:, 0], times=times, labels=self.labels[members - self.first_member])

    @staticmethod
    def from_edges(
        edge_index: Any,
        *,
        x: Any = None,
        y: Any = None,
        num_nodes: int | None = None,
        edge_weight: Any = None,
        edge_attr: Any = None,
        train_mask: Any = None,
        val_mask: Any = None,
        test_mask: Any = None,
        options: Options | None = None,
    ) -> "Graph":
        """From tensors or arrays, as in PyG: a column of `edge_index` [2, E] is an edge from row 0 to row 1."""
        if library_of(edge_index) not in ("torch", "NumPy") and not isinstance(edge_index, list | tuple):
            raise wrong_type(edge_index, "edge_index", "a [2, edges] tensor or array")
        fields = {"edge_index": edge_index, "edge_weight": edge_weight, "edge_attr": edge_attr, "num_nodes": num_nodes}
        fields |= {"x": x, "y": y, "train_mask": train_mask, "val_mask": val_mask, "test_mask": test_mask}
        return prepare({**(options or {}), "data": fields})

    @staticmethod
    def from_pyg(graph: Any, *, options: Options | None = None) -> "Graph":
        """From a `Data` or `HeteroData`, with its features, labels, weights, times, edge types and splits."""
        return prepare({**(options or {}), "data": _of_library(graph, "PyG", "a Data or a HeteroData")})

    @staticmethod
    def from_dgl(graph: Any, *, options: Options | None = None) -> "Graph":
        """From a `DGLGraph`, with its `feat`, `label`, `weight`, `time`, `etype` and masks."""
        return prepare({**(options or {}), "data": _of_library(graph, "DGL", "a DGLGraph")})

    @staticmethod
    def from_scipy(matrix: Any, *, x: Any = None, y: Any = None, options: Options | None = None) -> "Graph":
        """From a sparse matrix, whose entry (i, j) is the weight of the edge i → j.

        If it is not square, the node types are `user` and `item`, with edges both ways; `x` and `y` are the users'.
        So they are under the task `recommend`, unless the matrix is symmetric.
        """
        fields = scipy_arrays(_of_library(matrix, "SciPy", "a sparse matrix or array"), is_recommending(options or {}))
        rows = "" if "edge_index" in fields else "user/"
        return prepare({**(options or {}), "data": {**fields, f"{rows}x": x, f"{rows}y": y}})


def _of_library(graph: Any, library: str, wanted: str) -> Any:
    if library_of(graph) != library:
        raise wrong_type(graph, f"a graph of {library}", wanted)
    return graph
