"""GraphSAINT (Zeng et al. 2020): subgraphs induced by drawn nodes, edges or walks, normalised by presampling."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated, Any, Literal

import numpy as np
import torch
from annotated_types import Le

from distgnn.graph.graph import StoredGraph
from distgnn.graph.store import derived
from distgnn.ops.backends.choice import backend_for
from distgnn.ops.keyed import key_of
from distgnn.ops.pattern import pattern_of
from distgnn.ops.rowwise import shared_tensor, take
from distgnn.sampling.batch import BatchSpec, Subgraph
from distgnn.sampling.subgraph_kernels import by_degree, distinct, walks
from distgnn.sampling.subgraphs import Inducer, SubgraphBatches, usual_size
from distgnn.system.bounds import Computed, Draws, Multiple, Positive, WalkLength, check_fields


@dataclass(frozen=True, kw_only=True)
class SaintSampler:
    """GraphSAINT sampling. The arguments are the keys of `sampler=saint`; the normalisation is cached."""

    kind: Literal["node", "edge", "walk"] = "walk"
    budget: Computed[Draws] = None
    walk_length: WalkLength = 2
    subgraphs_per_step: Multiple = 2
    coverage: Annotated[Positive, Le(1_000_000)] = 50
    clip: Positive | None = 2

    def __post_init__(self) -> None:
        check_fields(self)

    def computed(self, graph: StoredGraph, layers: int, batch_size: int) -> dict[str, Any]:
        """The value of each key that takes `auto`, whether it was given or not."""
        return {"budget": self.budget or usual_size(graph)}

    def bind(self, spec: BatchSpec, device: torch.device) -> "SaintBatches":
        graph = spec.graph
        budget = self.computed(graph, spec.layers, spec.batch_size)["budget"]
        nodes = partial(self._nodes, graph, budget)
        options = {"format": 1, "kind": self.kind, "budget": budget, "length": self.walk_length, "cover": self.coverage}
        counts = derived(graph, "saint", options, lambda: _presample(graph, nodes, self.coverage))
        return SaintBatches(spec, self, nodes, counts)

    def _nodes(self, graph: StoredGraph, budget: int, key: int) -> np.ndarray:
        """Draw about `budget` nodes, and return the distinct ones in ascending order."""
        if self.kind == "node":
            drawn = by_degree(key, budget, graph.num_nodes, graph.indices)
        else:
            # A uniform node's uniform edge has the probability that the paper asks for, ∝ 1 / d_u + 1 / d_v.
            length = 1 if self.kind == "edge" else self.walk_length
            drawn = walks(key, max(budget // (length + 1), 1), length, graph.indptr, graph.indices)
        return distinct(drawn, graph.num_nodes)


def _presample(graph: StoredGraph, draw: Callable[[int], np.ndarray], coverage: float) -> dict[str, np.ndarray]:
    """Draw N subgraphs, and count those with each node (C_v) and each edge (C_uv). No count is below 1."""
    inducer = Inducer(graph)
    node_counts, edge_counts = np.zeros(graph.num_nodes, np.int32), np.zeros(graph.num_edges, np.int32)
    subgraphs = held = 0
    while held < coverage * graph.num_nodes:
        nodes = draw(key_of("presample", subgraphs))
        node_counts[nodes] += 1
        edge_counts[inducer.edges(nodes)[2]] += 1
        subgraphs, held = subgraphs + 1, held + len(nodes)
    return {
        "nodes": np.maximum(node_counts, 1, out=node_counts),
        "edges": np.maximum(edge_counts, 1, out=edge_counts),
        "subgraphs": np.array([subgraphs]),
    }


class SaintBatches(SubgraphBatches):
    """With `_presample`'s counts, a message u→v weighs C_v / C_uv, a node's loss N / C_v, and an edge's N / C_uv."""

    def __init__(
        self, spec: BatchSpec, options: SaintSampler, draw: Callable[[int], np.ndarray], counts: dict[str, np.ndarray]
    ) -> None:
        super().__init__(spec, options.subgraphs_per_step, probes=32)
        self._draw, self._clip, self._total = draw, options.clip, np.float32(counts["subgraphs"][0])
        self._node_counts, self._edge_counts = shared_tensor(counts["nodes"]), shared_tensor(counts["edges"])
        self.summary = f"{options.kind} subgraphs, normalised over {counts['subgraphs'][0]:,} of them"

    def subgraph(self, number: int) -> Subgraph:
        nodes = self._draw(key_of(self._spec.seed, number, "subgraph"))
        block = self.inducer.block(nodes)
        node_count = take(self._node_counts, block.nodes).numpy().astype(np.float32)
        edge_count = take(self._edge_counts, block.edges).numpy().astype(np.float32)
        of_destination = backend_for(self.device).repeat(pattern_of(block), torch.from_numpy(node_count))
        correction = torch.from_numpy((of_destination.numpy() / edge_count).clip(0, self._clip))
        return Subgraph(replace(block, correction=correction), self._total / node_count, self._total / edge_count)
