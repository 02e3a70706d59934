"""Examples that are single nodes, with their targets."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from distgnn.graph.graph import StoredGraph
from distgnn.sampling.batch import Examples, SampledExamples, Subgraph
from distgnn.system.errors import UserError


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

    def sample(self, key: int, indices: np.ndarray, share: slice) -> SampledExamples:
        nodes = self._seeds[indices[share]].astype(np.int64)
        weight = torch.full((len(nodes),), 1 / len(indices))
        time = self.graph.times_of(nodes)
        times = None if time is None else torch.from_numpy(time)
        return SampledExamples(Examples(torch.from_numpy(nodes), weight, self.targets(nodes), times))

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


@dataclass(frozen=True)
class GivenNodes:
    """Nodes that come with their own times and labels. A node may be among them many times."""

    nodes: np.ndarray  # int64 [n]
    times: np.ndarray | None  # float64 [n]
    labels: np.ndarray | None  # [n, …]

    @property
    def num_examples(self) -> int:
        return len(self.nodes)

    def sample(self, key: int, indices: np.ndarray, share: slice) -> SampledExamples:
        own = indices[share]
        times, labels = (None if x is None else torch.from_numpy(x[own]) for x in (self.times, self.labels))
        weight, targets = torch.full((len(own),), 1 / len(indices)), () if labels is None else (labels,)
        return SampledExamples(Examples(torch.from_numpy(self.nodes[own]), weight, targets, times))

    def sample_within(self, key: int, subgraph: Subgraph) -> SampledExamples:
        raise UserError("Nodes(…) are sampled around. Give a NeighborSampler, or plain node indices as seeds.")
