"""Examples that are single nodes, with their targets."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from distgnn.graph.graph import StoredGraph
from distgnn.sampling.batch import Examples, SampledExamples, Subgraph

NO_LABEL = -100  # the target that torch's cross_entropy ignores


def output_labels(graph: StoredGraph, nodes: Tensor, examples: list[Examples]) -> Tensor | None:
    """A label for each of a batch's output `nodes`, of which only some may be examples: see `NodeBatch.y`."""
    if not examples[0].targets:
        return None
    labels = torch.cat([each.targets[0] for each in examples])
    positions = torch.cat([each.nodes for each in examples])
    if labels.is_floating_point() and len(positions) < len(nodes):
        return _values_of(graph, nodes.cpu().numpy()).to(nodes.device)
    labels = labels.float() if labels.dtype == torch.uint8 or labels.is_floating_point() else labels.long()
    return labels.new_full((len(nodes), *labels.shape[1:]), NO_LABEL).index_copy_(0, positions, labels)


def _values_of(graph: StoredGraph, nodes: np.ndarray) -> Tensor:
    """The graph's float labels, with NaN for nodes of other types. No finite number could mark a node as no example."""
    assert graph.labels is not None and graph.target_type is not None
    kind = graph.schema.node_type(graph.target_type)
    values = np.full((len(nodes), *graph.labels.shape[1:]), np.nan, np.float32)
    of_type = (nodes >= kind.start) & (nodes < kind.stop)
    values[of_type] = graph.labels[nodes[of_type] - kind.start]
    return torch.from_numpy(values)


@dataclass(frozen=True)
class NodeExamples:
    """Nodes as examples. A field that is None uses the graph's own array, so that workers need not be sent a copy."""

    graph: StoredGraph
    seeds: np.ndarray | None = None  # global node indices; by default the training split
    values: np.ndarray | None = None  # a row per node of the target type; by default the labels

    @property
    def _seeds(self) -> np.ndarray:
        return self.graph.nodes("train") if self.seeds is None else self.seeds

    @property
    def num_examples(self) -> int:
        return len(self._seeds)

    def targets(self, nodes: np.ndarray) -> tuple[Tensor, ...]:
        """One tensor with a row per node, or none where the graph has no labels."""
        values = self.graph.labels if self.values is None else self.values
        if values is None or self.graph.target_type is None:
            return ()
        return (torch.from_numpy(values[nodes - self.graph.schema.node_type(self.graph.target_type).start]),)

    def times(self, nodes: np.ndarray) -> Tensor | None:
        """Each node's own time, where the graph has such. A node without one is seen as of the end of the data."""
        if self.graph.node_time is None or self.graph.history is None:
            return None
        return torch.from_numpy(np.nan_to_num(self.graph.node_time[nodes], neginf=self.graph.history.end))

    def sample(self, key: int, indices: np.ndarray, share: slice) -> SampledExamples:
        nodes = self._seeds[indices[share]].astype(np.int64)
        weight = torch.full((len(nodes),), 1 / len(indices))
        return SampledExamples(Examples(torch.from_numpy(nodes), weight, self.targets(nodes), self.times(nodes)))

    @cached_property
    def _is_seed(self) -> np.ndarray:
        is_seed = np.zeros(self.graph.num_nodes, bool)
        is_seed[self._seeds] = True
        return is_seed

    def sample_within(self, key: int, subgraph: Subgraph) -> SampledExamples:
        nodes = subgraph.block.nodes.numpy()
        positions = np.flatnonzero(self._is_seed[nodes])
        weight = torch.from_numpy(subgraph.node_weight[positions]) / self.num_examples
        return SampledExamples(Examples(torch.from_numpy(positions), weight, self.targets(nodes[positions])))
