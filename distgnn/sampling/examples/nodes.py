"""Examples that are single nodes, with their targets."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from distgnn.graph.graph import StoredGraph
from distgnn.sampling.batch import Examples, SampledExamples, Subgraph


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
