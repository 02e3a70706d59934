"""The whole graph's normalisation for PyG's GCNConv and its like, which count degrees in the edges that they get."""

import inspect
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from distgnn.graph.graph import StoredGraph
from distgnn.graph.store import derived
from distgnn.models.stock.calling import Edges, Subgraph, parameters_of
from distgnn.models.stock.probe import ProbeGraph
from distgnn.ops.rowwise import shared_tensor

_CHUNK = 2**22  # edges


def counts_degrees(layer: nn.Module) -> bool:
    """Whether the layer normalises its edge weights with PyG's `gcn_norm`."""
    imports_it = any(hasattr(sys.modules.get(cls.__module__), "gcn_norm") for cls in type(layer).__mro__)
    return imports_it and bool(getattr(layer, "normalize", True)) and "edge_weight" in parameters_of(type(layer))


class InDegrees:
    """Per node and relation, its in-edges from other nodes and its loops. They are counted when first needed."""

    def __init__(self, graph: StoredGraph | ProbeGraph) -> None:
        self._graph = graph
        self._tables: dict[tuple[bool, bool, torch.device], list[Tensor]] = {}

    def of(self, graph: Subgraph, edges: Edges, weighted: bool) -> tuple[Tensor, Tensor]:
        """For each node at the relation's end: its degree without loops, and its loops."""
        block, nodes = graph.block, graph.nodes[edges.dst]
        if block.age is not None or block.owner is not None:  # an example sees only its own subgraph, or its past
            own = torch.cat([edges.block.dst_degree, block.src_degree[block.num_dst :]])
            return (others := graph.split(own)[edges.dst]), torch.zeros_like(others)
        key = weighted and self._graph.weight is not None, edges.relation is not None, nodes.device
        if key not in self._tables:
            table = self._table(*key[:2])
            self._tables[key] = [shared_tensor(table[name]).to(nodes.device) for name in ("keys", "degrees")]
        (keys, degrees), wanted = self._tables[key], nodes << 16 | (edges.relation or 0)
        places = torch.searchsorted(keys, wanted)
        others, loops = (degrees.index_select(0, places) * (keys[places] == wanted)[:, None]).unbind(1)
        return others, loops

    def _table(self, weighted: bool, typed: bool) -> dict[str, np.ndarray]:
        graph, count = self._graph, partial(_counted, self._graph, weighted, typed)
        if isinstance(graph, ProbeGraph):
            return count()
        return derived(graph, "in-degrees", {"format": 2, "weighted": weighted, "typed": typed}, count)


def _counted(graph: StoredGraph | ProbeGraph, weighted: bool, typed: bool) -> dict[str, np.ndarray]:
    """Ascending `keys`, node << 16 | relation, and for each in `degrees` its edges that are no loops, and its loops.

    Only those with an edge are listed, and one key above all others. Unless `typed`, every relation counts as 0.
    """
    found = []
    for start in range(0, len(graph.indices), _CHUNK):
        part = slice(start, min(start + _CHUNK, len(graph.indices)))
        dst = np.searchsorted(graph.indptr, np.arange(part.start, part.stop), "right") - 1
        own = dst << 16 | (graph.relation[part] if typed and graph.relation is not None else 0)
        weights = graph.weight[part] if weighted and graph.weight is not None else 1.0
        found.append(_sums_by_key(own, np.stack([graph.indices[part] != dst, graph.indices[part] == dst]) * weights))
    keys, degrees = zip(*found, (np.array([2**62]), np.zeros((2, 1))), strict=True)
    every, sums = _sums_by_key(np.hstack(keys), np.hstack(degrees))
    return {"keys": every, "degrees": np.ascontiguousarray(sums.T, np.float32)}


def _sums_by_key(keys: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    starts = np.flatnonzero(np.diff(keys, prepend=-1))
    return keys[starts], np.add.reduceat(values, starts, 1, np.float64)


def with_whole_degrees(
    forward: Callable[..., Any], layer: nn.Module, graph: Subgraph, edges: Edges, degrees: InDegrees, /, *args: Any,
    **kwargs: Any,
) -> Any:  # fmt: skip
    """Call the layer with edges and weights that add up, at every node, to its degree in the whole graph.

    A destination's sampled edges are scaled up. A node that is only a source gets one edge with all of its weight,
    which spoils its output, but nothing reads that. Loops come from the graph, whether or not they were sampled.
    """
    bound = inspect.signature(forward).bind(*args, **kwargs)
    index, weight = bound.arguments["edge_index"], bound.arguments.get("edge_weight")
    others, loops = degrees.of(graph, edges, weight is not None)
    if weight is None and getattr(layer, "add_self_loops", False):
        loops = torch.ones_like(loops)  # as PyG does without weights, even if `improved`
    weight = edges.corrections(index) * (1 if weight is None else weight)
    index, weight = index[:, (kept := index[0] != index[1])], weight[kept]
    weight = weight * (others / torch.zeros_like(others).index_add_(0, index[1], weight))[index[1]]
    sources = torch.arange(graph.num_dst[edges.dst], len(others), device=index.device)
    looped = loops.nonzero().squeeze(1)
    added = [torch.stack([torch.zeros_like(sources), sources]), torch.stack([looped, looped])]
    bound.arguments["edge_index"] = torch.cat([index, *added], 1)
    bound.arguments["edge_weight"] = torch.cat([weight, others[sources], loops[looped]])
    return forward(*bound.args, **bound.kwargs)
