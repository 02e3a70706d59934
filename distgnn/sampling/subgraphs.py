"""The base of subgraph samplers: a step has a fixed number of subgraphs, and a rank gets their disjoint union."""

from abc import ABC, abstractmethod
from dataclasses import replace
from functools import cached_property
from itertools import accumulate

import numpy as np
import torch

from distgnn.graph.block import Block
from distgnn.graph.graph import StoredGraph
from distgnn.ops.backends.choice import backend_for
from distgnn.ops.keyed import key_of
from distgnn.ops.pattern import Pattern
from distgnn.sampling.adjacency import CPU, Adjacency, renormalised
from distgnn.sampling.batch import BatchSpec, SampledBatch, SampledExamples, Subgraph, no_examples
from distgnn.sampling.subgraph_kernels import induce
from distgnn.system.memory import require_memory


def usual_size(graph: StoredGraph) -> int:
    """The default nodes per subgraph. Less than half of a small graph would keep too few of each node's edges."""
    return min(-(-graph.num_nodes // 2), 20_000)


class Inducer:
    """Finds all edges among given nodes, in time proportional to those nodes' degrees."""

    def __init__(self, graph: StoredGraph) -> None:
        self.adjacency = Adjacency(graph)
        relation = torch.empty(0, dtype=torch.uint8) if self.adjacency.relation is None else self.adjacency.relation
        scratch = np.zeros(words := graph.num_nodes // 64 + 1, np.int64), np.empty(words, np.int32)
        self._arguments = (self.adjacency.indptr.numpy(), self.adjacency.indices.numpy(), relation.numpy(), *scratch)

    def edges(self, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """(indptr, indices, global edges) for ascending int64 nodes."""
        return induce(nodes, *self._arguments)

    def block(self, nodes: np.ndarray) -> Block:
        indptr, indices, edges = map(torch.from_numpy, self.edges(nodes))
        return self.adjacency.block(indptr, indices, torch.from_numpy(nodes), edges, torch.ones(len(edges)))

    def renormalised_block(self, nodes: np.ndarray) -> Block:
        """`renormalised(self.block(nodes))`, with a quicker way for a graph of one relation without weights."""
        if self.adjacency.weight is not None or self.adjacency.relation_degree is not None:
            return renormalised(self.block(nodes))
        indptr, indices, edges = map(torch.from_numpy, self.edges(nodes))
        block = self.adjacency.block(indptr, indices, torch.from_numpy(nodes), edges, torch.empty(0))
        pattern = Pattern(indptr, indices, len(nodes))
        return replace(block, correction=backend_for(indptr).repeat(pattern, block.dst_degree / pattern.lengths))


class SubgraphBatches(ABC):
    device = CPU
    summary: str

    def __init__(self, spec: BatchSpec, per_step: int, probes: int) -> None:
        """The steps per epoch are estimated from the number of examples in the first `probes` subgraphs."""
        self._spec, self._per_step, self._probes = spec, per_step, probes
        self.inducer = Inducer(spec.graph)

    @abstractmethod
    def subgraph(self, number: int) -> Subgraph:
        """The subgraph with this number, counted over all steps. It depends only on the number and the seed."""

    @cached_property
    def steps_per_epoch(self) -> int:
        found = sum(len(self._with_examples(number)[1].examples.weight) for number in range(self._probes))
        return max(1, round(self._spec.example_source.num_examples * self._probes / max(found, 1) / self._per_step))

    def global_size(self, step: int) -> int:
        return self._per_step

    def _with_examples(self, number: int) -> tuple[Block, SampledExamples]:
        subgraph, key = self.subgraph(number), key_of(self._spec.seed, number, "examples")
        return subgraph.block, self._spec.example_source.sample_within(key, subgraph)

    def sample(self, step: int, share: slice) -> SampledBatch:
        spec = self._spec
        blocks, examples, offset = [], [], 0
        numbers = range(step * self._per_step, (step + 1) * self._per_step)[share]
        for number in numbers:
            block, sampled = self._with_examples(number)
            require_memory(
                16 * len(numbers) * block.num_edges,  # half of what the blocks and their union take, as sizes vary
                f"{len(numbers):,} subgraphs of about {block.num_edges:,} edges",
                "Lower sampler.subgraphs_per_step, or the subgraphs' size.",
            )
            blocks.append(block if sampled.excluded is None else sampled.excluded.remove_from(block))
            own = sampled.examples
            examples.append(replace(own, nodes=own.nodes + offset, weight=own.weight / self._per_step))
            offset += block.num_dst
        union = self._union(blocks) if blocks else self.inducer.block(np.empty(0, np.int64))
        layers = [union.keyed(key_of(spec.seed, step, "layer", layer)) for layer in range(spec.layers)]
        return SampledBatch(layers, examples or [no_examples(spec.example_source)])

    def _union(self, blocks: list[Block]) -> Block:
        if len(blocks) == 1:
            return blocks[0]
        first_nodes = accumulate((block.num_dst for block in blocks), initial=0)
        first_edges = accumulate((block.num_edges for block in blocks), initial=0)
        ends = [block.indptr[1:] + first for block, first in zip(blocks, first_edges, strict=False)]
        return self.inducer.adjacency.block(
            torch.cat([blocks[0].indptr[:1], *ends]),
            torch.cat([block.indices + first for block, first in zip(blocks, first_nodes, strict=False)]),
            torch.cat([block.nodes for block in blocks]),
            torch.cat([block.edges for block in blocks]),
            torch.cat([block.correction for block in blocks]),
        )
