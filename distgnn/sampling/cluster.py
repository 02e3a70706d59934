"""Cluster-GCN (Chiang et al. 2019): a subgraph is a random union of METIS parts, with the edges between them."""

import logging
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from distgnn.graph.graph import StoredGraph
from distgnn.graph.store import derived
from distgnn.ops.keyed import key_of, permuted
from distgnn.sampling.batch import BatchSpec, Subgraph
from distgnn.sampling.subgraph_kernels import distinct
from distgnn.sampling.subgraphs import SubgraphBatches, usual_size
from distgnn.system.bounds import Computed, Count, Multiple, check_fields
from distgnn.system.errors import UserError
from distgnn.system.resources import available_memory

log = logging.getLogger(__name__)
METIS_BYTES_PER_EDGE = 150  # the peak of a partitioning, per message edge, as measured on 25M


@dataclass(frozen=True, kw_only=True)
class ClusterSampler:
    """Cluster-GCN sampling. The arguments are the keys of `sampler=cluster`; the METIS partition is cached."""

    parts: Computed[Count] = None
    parts_per_subgraph: Computed[Count] = None
    subgraphs_per_step: Multiple = 2

    def __post_init__(self) -> None:
        check_fields(self)

    def computed(self, graph: StoredGraph, layers: int, batch_size: int) -> dict[str, Any]:
        """The value of each key that takes `auto`, whether it was given or not."""
        nodes = graph.num_nodes
        parts = self.parts or min(max(64, nodes // 1000), nodes)
        if parts > nodes:
            raise UserError(f"sampler.parts is {parts}, but the graph has only {nodes} nodes. Lower sampler.parts.")
        per_subgraph = self.parts_per_subgraph or max(parts * usual_size(graph) // nodes, 1)
        return {"parts": parts, "parts_per_subgraph": per_subgraph}

    def bind(self, spec: BatchSpec, device: torch.device) -> "ClusterBatches":
        keys = self.computed(spec.graph, spec.layers, spec.batch_size)
        parts = partition(spec.graph, keys["parts"])
        return ClusterBatches(spec, parts, keys["parts_per_subgraph"], self.subgraphs_per_step)


def partition(graph: StoredGraph, parts: int) -> dict[str, np.ndarray]:
    """The cached METIS partition, without its empty parts.

    part    each node's part
    order   the nodes, sorted by part
    bounds  where each part begins in `order`
    cut     the share of the edges that join two parts
    """

    def compute() -> dict[str, np.ndarray]:
        import pymetis
        from scipy.sparse import csr_array

        needed, free = METIS_BYTES_PER_EDGE * graph.num_edges, available_memory()
        if needed > free:
            raise UserError(
                f"METIS needs about {needed / 1e9:.1f} GB for {graph.num_edges:,} edges, and {free / 1e9:.1f} GB are "
                "free. Use sampler=saint or sampler=neighbor, which need no partition."
            )
        log.info("Partitioning %s nodes into %s parts", f"{graph.num_nodes:,}", f"{parts:,}")
        shape = (graph.num_nodes, graph.num_nodes)
        edges = csr_array((np.ones(graph.num_edges, bool), graph.indices.copy(), graph.indptr.copy()), shape)
        edges.sum_duplicates()
        edges = (edges + edges.T).tocoo()
        apart = edges.row != edges.col
        edges = csr_array((edges.data[apart], (edges.row[apart], edges.col[apart])), shape)
        index = pymetis.zero_copy_dtype()
        adjacency = pymetis.CSRAdjacency(edges.indptr.astype(index), edges.indices.astype(index))
        cut, assigned = pymetis.part_graph(parts, adjacency, options=pymetis.Options(seed=0))
        _, part, sizes = np.unique(np.asarray(assigned), return_inverse=True, return_counts=True)
        return {
            "part": part.astype(np.int32),
            "order": np.argsort(part, kind="stable").astype(np.int32),
            "bounds": np.concatenate([[0], sizes.cumsum()]),
            "cut": np.array([2 * cut / max(edges.nnz, 1)]),
        }

    return derived(graph, "metis", {"format": 1, "parts": parts}, compute)


class ClusterBatches(SubgraphBatches):
    """Each round shuffles the parts and groups them into subgraphs. Kept edges make up for those that are cut."""

    def __init__(self, spec: BatchSpec, parts: dict[str, np.ndarray], per_subgraph: int, per_step: int) -> None:
        self._order, self._bounds, self._cut = parts["order"], parts["bounds"], float(parts["cut"][0])
        self._count = len(self._bounds) - 1
        self._round = -(-self._count // per_subgraph)
        super().__init__(spec, per_step, probes=self._round)
        self.summary = f"{self._count:,} parts, which cut {self._cut:.1%} of the edges"

    def subgraph(self, number: int) -> Subgraph:
        turn, place = divmod(number, self._round)
        start, stop = (self._count * (place + i) // self._round for i in (0, 1))
        chosen = permuted(key_of(self._spec.seed, turn, "parts"), start, stop, self._count)
        members = np.concatenate([self._order[self._bounds[part] : self._bounds[part + 1]] for part in chosen])
        nodes = distinct(members, self._spec.graph.num_nodes)
        block = self.inducer.renormalised_block(nodes)

        # All edges weigh the same, though those within a part come up more often. Negatives from the same part do
        # too, by the same factor, and correcting the positives alone would push a node away from its own community.
        node_probability = len(chosen) / self._count
        edge_probability = node_probability * (1 - self._cut + self._cut * (len(chosen) - 1) / max(self._count - 1, 1))
        node_weight = np.full(len(nodes), 1 / node_probability, np.float32)
        edge_weight = np.broadcast_to(np.float32(1 / (edge_probability or 1)), block.num_edges)
        return Subgraph(block, node_weight, edge_weight)
