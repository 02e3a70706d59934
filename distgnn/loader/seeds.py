"""The nodes or pairs that a user gives a DataLoader, checked against the graph."""

from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Literal

import numpy as np
import torch

from distgnn.graph.graph import SPLITS, StoredGraph
from distgnn.graph.schema import NodeType
from distgnn.sampling.batch import SampledExamples
from distgnn.sampling.examples.negatives import TargetEdges
from distgnn.sampling.examples.nodes import GivenNodes, NodeExamples
from distgnn.sampling.examples.pairs import NegativeSampling, PairExamples, PairOptions
from distgnn.system.bounds import Draws, Fraction, check_fields
from distgnn.system.errors import UserError


@dataclass(frozen=True, eq=False)
class Pairs:
    """Seeds for link prediction: edges, each with `negatives` destinations that its source has no edge to.

    `pairs` is [m, 2] or, like an edge_index, [2, m]; by default it is all edges of `relation`. `exclude` removes a
    batch's pairs from message passing, in both directions and in every relation. Under a subgraph sampler, the share
    `positive_fraction` of each subgraph's edges become the examples. `labels` has a row for each of `pairs`; by
    default a split's pairs have the labels that the graph was prepared with.
    """

    pairs: Any = None
    _: KW_ONLY
    labels: Any = None
    negatives: Draws | Literal[0] = 1
    negative_sampling: NegativeSampling = "uniform"
    exclude: bool = True
    relation: str | None = None
    positive_fraction: Fraction = 0.2

    def __post_init__(self) -> None:
        check_fields(self)


@dataclass(frozen=True, eq=False)
class Nodes:
    """Seeds with a time or a label each, among which a node may repeat. Each sees only the edges before its time.

    `nodes` are node indices, or `(type, indices)`. `times` are numbers on the graph's scale, or NumPy datetimes.
    """

    nodes: Any
    _: KW_ONLY
    times: Any = None
    labels: Any = None


class PairRows(PairExamples):
    """Pairs whose targets are their row in the list, and then their label if they have one."""

    def __init__(
        self,
        graph: StoredGraph,
        options: PairOptions,
        relation: int,
        given: np.ndarray | None,
        labels: np.ndarray | None,
    ) -> None:
        super().__init__(graph, options, relation, given)
        self._labels = labels

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return PairRows, (*super().__reduce__()[1], self._labels)

    def sample(self, key: int, indices: np.ndarray, share: slice) -> SampledExamples:
        sampled, rows = super().sample(key, indices, share), indices[share].astype(np.int64)
        targets = (rows,) if self._labels is None else (rows, self._labels[rows])
        return replace(sampled, examples=replace(sampled.examples, targets=tuple(map(torch.from_numpy, targets))))

    def _positives(self, key: int, pairs: np.ndarray, edges: TargetEdges) -> tuple[np.ndarray, np.ndarray]:
        """A labelled pair is never turned around, since its label may depend on its direction."""
        return super()._positives(key, pairs, edges) if self._labels is None else tuple(pairs.T.copy())


def example_source_of(graph: StoredGraph, seeds: Any) -> NodeExamples | GivenNodes | PairExamples:
    """From `Nodes`, `Pairs`, an array of pairs, or anything that `node_indices` takes."""
    if isinstance(seeds, Nodes):
        return _given_nodes(graph, seeds)
    if graph.has_table and not isinstance(seeds, Pairs):
        raise UserError(
            "A node of this graph has no one time or label. Give graph.seeds(name), or distgnn.Nodes(nodes, times=…)."
        )
    if isinstance(seeds, Pairs):
        return _pairs(graph, seeds)
    if not _is_typed(seeds) and (array := _array(seeds, "seeds")).ndim == 2 and 2 in array.shape:
        return _pairs(graph, Pairs(array))
    nodes = node_indices(graph, seeds, "seeds")
    if graph.labels is not None and graph.target_type is not None:
        _require_type(nodes, graph.schema.node_type(graph.target_type), "seeds, which get labels,")
    if len(np.unique(nodes)) < len(nodes):
        raise UserError("seeds has a node more than once. List each once, or give Nodes(nodes, times=…, labels=…).")
    return NodeExamples(graph, nodes)


def _given_nodes(graph: StoredGraph, seeds: Nodes) -> GivenNodes:
    nodes = node_indices(graph, seeds.nodes, "nodes")
    times, labels = (
        None if x is None else _array(x, name) for name, x in (("times", seeds.times), ("labels", seeds.labels))
    )
    if times is not None:
        if graph.history is None:
            raise UserError("The seeds have times, and the graph has none. Prepare it from data with times.")
        times = (times - np.datetime64(0, "s")) / np.timedelta64(1, "s") if times.dtype.kind == "M" else times
        if times.shape != nodes.shape or times.dtype.kind not in "iuf" or not np.isfinite(times).all():
            raise UserError(f"times must be a finite number or a datetime for each of the {len(nodes):,} nodes.")
        times = times.astype(np.float64)
    if labels is not None:
        if labels.shape[:1] != nodes.shape or labels.dtype.kind not in "biuf":
            raise UserError(f"labels must be a number, or a row of numbers, for each of the {len(nodes):,} nodes.")
        keys = np.stack([nodes, np.zeros(len(nodes)) if times is None else times], 1)
        _, firsts, places = np.unique(keys, axis=0, return_index=True, return_inverse=True)
        if not np.array_equal(labels[firsts[places.ravel()]], labels, equal_nan=True):
            raise UserError("A node has two different labels at one time, where it has one output. Keep one of them.")
    return GivenNodes(nodes, times, labels)


def node_indices(graph: StoredGraph, nodes: Any, name: str) -> np.ndarray:
    """int64 [n], from indices or a mask over the graph or, as PyG's `(type, nodes)`, over one node type."""
    kind = NodeType("the graph", 0, graph.num_nodes)
    if _is_typed(nodes):
        names = [each.name for each in graph.schema.node_types]
        if nodes[0] not in names:
            raise UserError(f'{name} names the node type "{nodes[0]}". The types are {", ".join(names)}.')
        kind = graph.schema.node_type(nodes[0])
        nodes = np.arange(kind.size) if nodes[1] is None else nodes[1]
    array = _array(nodes, name)
    if _is_mask(array, kind.size):
        return np.flatnonzero(array) + kind.start
    if array.ndim != 1 or (array.size and array.dtype.kind not in "iu"):
        typed = " For the nodes of one type, give (type, indices or mask)." * (len(graph.schema.node_types) > 1)
        raise UserError(
            f"{name} is {array.dtype} of shape {array.shape}. Give node indices, such as graph.split('train'), or a "
            f"mask over the {kind.size:,} nodes.{typed}"
        )
    _require_type(array, NodeType(kind.name, 0, kind.size), name)
    return array.astype(np.int64) + kind.start


def _is_typed(nodes: Any) -> bool:
    return isinstance(nodes, tuple | list) and len(nodes) == 2 and isinstance(nodes[0], str)


def _is_mask(array: np.ndarray, size: int) -> bool:
    """A 0 or a 1 for each node. With up to two nodes that could be their indices, so then only bytes count."""
    if array.shape != (size,) or array.dtype.kind not in "biuf" or (size <= 2 and array.itemsize > 1):
        return False
    return bool(((array == 0) | (array == 1)).all())


def _array(values: Any, name: str) -> np.ndarray:
    try:
        return np.asarray(values.cpu() if isinstance(values, torch.Tensor) else values)
    except ValueError:
        raise UserError(
            f"{name} has parts of different shapes. Give nodes as indices, a mask or (type, indices or mask), and "
            "edges as Pairs(pairs, relation=…)."
        ) from None


def _require_type(nodes: np.ndarray, kind: NodeType, name: str) -> None:
    if len(outside := nodes[(nodes < kind.start) | (nodes >= kind.stop)]):
        raise UserError(f"The {name} must be nodes {kind.start} to {kind.stop - 1} ({kind.name}), not {outside[0]}.")


def _pairs(graph: StoredGraph, seeds: Pairs) -> PairExamples:
    names = [relation.name for relation in graph.schema.relations]
    index = names.index(seeds.relation) if seeds.relation in names else graph.target_relation
    if seeds.relation not in (None, *names) or (index is None and len(names) > 1):
        raise UserError(f"Say which relation the pairs are of, as in Pairs(relation=…): one of {', '.join(names)}.")
    index, given = index or 0, None if seeds.pairs is None else _array(seeds.pairs, "pairs")
    if given is not None:
        if given.ndim != 2 or 2 not in given.shape or given.dtype.kind not in "iu":
            raise UserError(f"The pairs are {given.dtype} of shape {given.shape}. Give node indices, [m, 2] or [2, m].")
        given, relation = given if given.shape[1] == 2 else given.T, graph.schema.relations[index]
        _require_type(given[:, 0], graph.schema.node_type(relation.src), "pairs' sources")
        _require_type(given[:, 1], graph.schema.node_type(relation.dst), "pairs' destinations")
        own = seeds.labels is None and index == graph.target_relation and np.array_equal(given, graph.pairs("train"))
        given = None if own else np.ascontiguousarray(given, np.int32)
    options = PairOptions(seeds.negatives, False, seeds.negative_sampling, seeds.positive_fraction, 1, seeds.exclude)
    return PairRows(graph, options, index, given, _labels(graph, index, given, seeds.labels))


def _labels(graph: StoredGraph, relation: int, pairs: np.ndarray | None, given: Any) -> np.ndarray | None:
    """The labels that are given, or else those of the graph's labelled edges, if the pairs are one of its splits."""
    if given is not None:
        labels = _array(given, "labels")
        if pairs is None:
            raise UserError("labels belong to a list of pairs. Give both, as in Pairs(pairs, labels=labels).")
        if labels.shape[:1] != (len(pairs),) or labels.dtype.kind not in "biuf":
            raise UserError(
                f"labels is {labels.dtype} of shape {labels.shape}. Give a number, or a row of numbers, for each "
                f"of the {len(pairs):,} pairs."
            )
        return labels
    if graph.rows is None or graph.labels is None or relation != graph.target_relation:
        return None
    splits = (split for split in SPLITS if pairs is None or np.array_equal(pairs, graph.pairs(split)))
    return next((graph.labels[graph.rows_of(split)] for split in splits), None)
