"""Ego sampling (GCC, Qiu et al. 2020): each example gets the subgraph that a random walk with restart visits."""

from dataclasses import dataclass, replace
from typing import Annotated, Any

import numpy as np
import torch
from annotated_types import Le
from torch import Tensor

from distgnn.graph.block import Block
from distgnn.graph.graph import StoredGraph
from distgnn.ops.keyed import fold_tensor
from distgnn.ops.rowwise import sum_rows
from distgnn.sampling.adjacency import Adjacency, relation_totals
from distgnn.sampling.batch import BatchSpec
from distgnn.sampling.ego_kernels import connect, walk
from distgnn.sampling.examples.labelled import AROUND_ENDS
from distgnn.sampling.per_example import PerExampleBatches, Seeds
from distgnn.system.bounds import Computed, Count, Fraction, Multiple, WalkLength, Whole, check_fields
from distgnn.system.errors import UserError
from distgnn.system.memory import require_memory

_MOST_NODES = 512  # the time for a subgraph's eigenvectors grows with the cube of its size
_OWN_LEVELS, _FULL_LEVELS = 8, 15  # feature columns for a node's degree in its subgraph, and in the graph


@dataclass(frozen=True, kw_only=True)
class EgoSampler:
    """A subgraph per example, from a random walk with restart. The arguments are the keys of `sampler=ego`.

    A walk follows edges backwards, and before each step returns to its seed with probability `restart`. It ends at
    `nodes` distinct nodes or after `steps` steps. All layers get the same block: the subgraphs that the walks induce,
    with their own degrees. `block.owner` gives each node's seed, and `block.structure` has a flag on the seeds, both
    degrees, and `positions` Laplacian eigenvectors.
    """

    nodes: Count = 16
    steps: Computed[WalkLength] = None
    restart: Fraction = 0.5
    positions: Annotated[Whole, Le(_MOST_NODES)] = 8
    eval_draws: Multiple = 4

    def __post_init__(self) -> None:
        check_fields(self)
        if self.nodes > _MOST_NODES:
            raise UserError(f"sampler.nodes is {self.nodes}, and an ego subgraph has at most {_MOST_NODES}. Lower it.")

    def computed(self, graph: StoredGraph, layers: int, batch_size: int) -> dict[str, Any]:
        """The value of each key that takes `auto`, whether it was given or not."""
        return {"steps": self.steps or 4 * self.nodes}

    def structure_width(self, graph: StoredGraph) -> int:
        return 1 + _OWN_LEVELS + _FULL_LEVELS + self.positions

    def per_example(self, graph: StoredGraph, layers: int) -> "EgoSubgraphs":
        if graph.rows is not None:
            raise UserError(AROUND_ENDS)
        return EgoSubgraphs(self, graph, layers)

    def bind(self, spec: BatchSpec, device: torch.device) -> PerExampleBatches:
        return PerExampleBatches(spec, self.per_example(spec.graph, spec.layers))


class EgoSubgraphs:
    def __init__(self, options: EgoSampler, graph: StoredGraph, layers: int) -> None:
        self._options, self._layers, self._adjacency = options, layers, Adjacency(graph)
        self._steps = options.computed(graph, layers, batch_size=1)["steps"]
        self.size, self.eval_draws = options.nodes, options.eval_draws
        self.summary = f"ego subgraphs of up to {options.nodes} nodes"

    def sample(self, seeds: Seeds, key: int) -> tuple[list[Block], Tensor]:
        options, count, graph = self._options, len(seeds.nodes), self._kernel_graph(seeds)
        draws = torch.zeros_like(seeds.nodes) if seeds.draws is None else seeds.draws
        keys = fold_tensor(fold_tensor(key, seeds.nodes), draws)
        what = f"{count:,} ego subgraphs of up to {options.nodes} nodes"
        require_memory(16 * count * options.nodes, what, "Lower sampler.nodes, or the batch size.")
        roots = seeds.nodes.contiguous().numpy()
        members, counts = walk(keys.numpy(), roots, options.nodes, self._steps, options.restart, graph)

        # The seeds come first, and then the other nodes of each subgraph in turn.
        owner, number = np.nonzero(members[:, 1:] >= 0)
        owner, number = np.concatenate([np.arange(count), owner]), np.concatenate([np.zeros(count, int), number + 1])
        places = np.empty_like(members)
        places[owner, number] = np.arange(len(owner))
        bounds = np.concatenate([[0], counts[owner, number].cumsum()])
        indices, edges, positions = map(torch.from_numpy, connect(members, places, bounds, options.positions, graph))

        indptr, nodes, owners = map(torch.from_numpy, (bounds, members[owner, number], owner))
        flag = (torch.arange(len(nodes)) < count).float()[:, None]
        full_degree = self._adjacency.indptr[nodes + 1] - self._adjacency.indptr[nodes]
        structure = torch.cat(
            [flag, _levels(indptr.diff(), _OWN_LEVELS), _levels(full_degree, _FULL_LEVELS), positions], 1
        )
        block = _with_own_degrees(self._adjacency.block(indptr, indices, nodes, edges, torch.ones(len(edges))))
        copies = fold_tensor(keys[owners], -1 - nodes)
        block = replace(block, owner=owners, num_seeds=count, structure=structure, copies=copies)
        return [block] * self._layers, torch.arange(count)

    def _kernel_graph(self, seeds: Seeds) -> tuple[np.ndarray, ...]:
        """The argument `graph` that `ego_kernels` describes."""
        adjacency, excluded = self._adjacency, seeds.excluded
        relation = np.empty(0, np.uint8) if adjacency.relation is None else adjacency.relation.numpy()
        pairs = np.empty(0, np.int64) if excluded is None else excluded.pairs.numpy()
        hidden = np.isin(np.arange(len(adjacency.schema.relations)), () if excluded is None else excluded.relations)
        return adjacency.indptr.numpy(), adjacency.indices.numpy(), relation, pairs, hidden


def log_degrees(structure: Tensor) -> Tensor:
    """float32 [n, 1]: log₂(1 + degree) in the whole graph, from rows of an ego block's `structure`."""
    return structure[:, 1 + _OWN_LEVELS :][:, :_FULL_LEVELS].sum(1, keepdim=True)


def _levels(degree: Tensor, width: int) -> Tensor:
    """float32 [n, width]: column j is log₂(1 + degree) - j, clamped to 0 … 1."""
    return ((1 + degree).double().log2().float()[:, None] - torch.arange(width)).clamp_(0, 1)


def _with_own_degrees(block: Block) -> Block:
    """Count degrees within the block, so that a layer's mean is over the neighbors that were drawn."""
    size, scale = block.num_dst, block.scale
    by_relation = None if block.relation_degree is None else relation_totals(block)
    src_degree, dst_degree = (sum_rows(scale, ends, size) for ends in (block.indices.long(), block.destinations))
    return replace(block, src_degree=src_degree, dst_degree=dst_degree, relation_degree=by_relation)
