"""Base classes for users' own samplers. A subclass chooses edges or nodes, and these build the blocks."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
import torch
from torch import Tensor

from distgnn.graph.block import Block
from distgnn.graph.graph import StoredGraph
from distgnn.ops.keyed import key_of
from distgnn.sampling.adjacency import CPU, renormalised
from distgnn.sampling.batch import BatchSpec, Subgraph
from distgnn.sampling.neighbor import NeighborBatches, Neighborhoods
from distgnn.sampling.subgraphs import SubgraphBatches
from distgnn.system.errors import UserError


class BlockSampler(ABC):
    """The base class for your own neighbor sampler. Define `select`, which picks each layer's edges."""

    @abstractmethod
    def select(self, block: Block, layer: int) -> Tensor:
        """bool [E]: which of the block's edges to keep. It has all in-edges of its destinations.

        Layers count from the input. For the same result on any number of ranks, a node's choice may depend only on
        its own edges and on `block.key`.
        """

    def bind(self, spec: BatchSpec, device: torch.device) -> NeighborBatches:
        neighborhoods = Neighborhoods(spec.graph)

        def draw(nodes: Tensor, layer: int, key: int) -> Block:
            whole = neighborhoods.whole(nodes).keyed(key)
            keep = torch.as_tensor(self.select(whole, layer))
            if keep.dtype != torch.bool or keep.shape != (whole.num_edges,):
                raise UserError(
                    f"{type(self).__name__}.select returned {keep.dtype} of shape {tuple(keep.shape)}. "
                    f"It must return a bool for each of the block's {whole.num_edges} edges."
                )
            kept = whole.select(keep)
            sources, indices = neighborhoods.numbering(kept.nodes[kept.indices], first=nodes)
            return renormalised(
                neighborhoods.adjacency.block(kept.indptr, indices, sources, kept.edges, kept.correction)
            )

        return NeighborBatches(spec, neighborhoods.numbering, draw, CPU, type(self).__name__)


class SubgraphSampler(ABC):
    """The base class for your own subgraph sampler. Define `nodes`; training uses the subgraph that they induce."""

    subgraphs_per_step: int = 2  # on all ranks together

    @abstractmethod
    def nodes(self, graph: StoredGraph, random: np.random.Generator) -> Any:
        """One subgraph's node indices, as an array or a tensor. Repeats are dropped. Draw from `random` alone."""

    def bind(self, spec: BatchSpec, device: torch.device) -> SubgraphBatches:
        return _OwnSubgraphs(spec, self)


class _OwnSubgraphs(SubgraphBatches):
    """The probabilities of nodes and edges are not known, so all of a subgraph's examples weigh the same."""

    def __init__(self, spec: BatchSpec, sampler: SubgraphSampler) -> None:
        super().__init__(spec, sampler.subgraphs_per_step, probes=8)
        self._sampler, self.summary = sampler, f"subgraphs of {type(sampler).__name__}"

    def subgraph(self, number: int) -> Subgraph:
        graph, random = self._spec.graph, np.random.default_rng(key_of(self._spec.seed, number) % 2**64)
        nodes = np.unique(np.asarray(self._sampler.nodes(graph, random)))
        if not len(nodes) or nodes.dtype.kind not in "iu" or nodes[0] < 0 or nodes[-1] >= graph.num_nodes:
            raise UserError(
                f"{type(self._sampler).__name__}.nodes must return at least one node index from 0 to "
                f"{graph.num_nodes - 1}, and returned {np.array2string(nodes, threshold=6)}."
            )
        block = self.inducer.renormalised_block(nodes.astype(np.int64))
        node_weight = np.full(len(nodes), graph.num_nodes / len(nodes), np.float32)
        edge_weight = np.full(block.num_edges, graph.num_edges / max(block.num_edges, 1), np.float32)
        return Subgraph(block, node_weight, edge_weight)
