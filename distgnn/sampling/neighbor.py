"""Neighbor sampling (Hamilton et al. 2017): expand the step's examples outwards, a fanout per layer."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, ClassVar, Literal

import numpy as np
import torch
from torch import Tensor

from distgnn.graph.block import Block
from distgnn.graph.graph import StoredGraph
from distgnn.graph.store import derived
from distgnn.ops.backends.choice import backend_for
from distgnn.ops.backends.in_edges import InEdges
from distgnn.ops.keyed import key_of
from distgnn.ops.rowwise import Numbering, shared_tensor
from distgnn.sampling.adjacency import CPU, Adjacency, Owner
from distgnn.sampling.batch import Batches, BatchSpec, SampledBatch, SampledExamples, no_examples
from distgnn.sampling.examples.epochs import ExampleBatches
from distgnn.sampling.exclusion import ExcludedEdges
from distgnn.sampling.temporal import TemporalBatches, TemporalSubgraphs, degree_feature_width
from distgnn.system.bounds import Computed, check_fields
from distgnn.system.errors import UserError

ALL = 2**62  # a fanout that no degree reaches
_USUAL_FANOUT = 30  # automatic fanouts are lowered from this to keep a batch's input layer within these sizes:
_BATCH_EDGES = 4_000_000
_LATEST_FANOUT = 10
_TEMPORAL_EDGES = 100  # per example, since examples of different times share no node


@dataclass(frozen=True)
class NeighborSampler:
    """Neighbor sampling, as in GraphSAGE. The arguments are the keys of `sampler=neighbor`.

    `fanouts` lists the neighbors to draw per node and relation, the input layer first; -1 takes all of them.
    """

    fanouts: Computed[int | list[int]] = None
    _: KW_ONLY
    relation_fanouts: dict[str, int | list[int]] | None = None
    weighted: bool = False
    temporal: bool | Literal["auto"] = "auto"
    latest: bool | Literal["auto"] = "auto"
    _distinct_inputs: ClassVar[bool] = True

    def __post_init__(self) -> None:
        check_fields(self)
        if self.latest is True and self.temporal is False:
            raise UserError("sampler.latest=true takes the latest edges before an example. Add sampler.temporal=true.")
        if self.weighted and self._must_be_temporal:
            raise UserError("Temporal sampling draws uniformly or latest first. Set sampler.weighted=false.")

    @property
    def _must_be_temporal(self) -> bool:
        return self.temporal is True or self.latest is True

    def is_temporal(self, graph: StoredGraph) -> bool:
        """Under `auto`, whether the graph was prepared with its times."""
        return self._must_be_temporal or (self.temporal == "auto" and graph.history is not None and not self.weighted)

    def computed(self, graph: StoredGraph, layers: int, batch_size: int) -> dict[str, Any]:
        """The value of each key that takes `auto`, whether it was given or not."""
        temporal = self.is_temporal(graph)
        latest = temporal and graph.has_table if self.latest == "auto" else self.latest
        if self.fanouts is not None:
            fanouts = self.fanouts
        elif latest and graph.has_table:
            fanouts = min(_LATEST_FANOUT, max(round(_TEMPORAL_EDGES ** (1 / layers)), 2))
        elif temporal:
            fanouts = min(max(round(_TEMPORAL_EDGES ** (1 / layers)), 2), _USUAL_FANOUT)
        elif graph.num_edges > _BATCH_EDGES:
            fanouts = min(max(int((_BATCH_EDGES / batch_size) ** (1 / layers)), 3), _USUAL_FANOUT)
        else:
            fanouts = _USUAL_FANOUT
        return {"fanouts": fanouts, "temporal": temporal, "latest": latest}

    def _fanouts(self, graph: StoredGraph, layers: int, batch_size: int) -> np.ndarray:
        """int64 [layers, relations]."""
        special, usual = self.relation_fanouts or {}, self.computed(graph, layers, batch_size)["fanouts"]
        names = [relation.name for relation in graph.schema.relations]
        if unknown := sorted(special.keys() - names):
            raise UserError(f"sampler.relation_fanouts names {unknown[0]}, but the relations are {', '.join(names)}.")
        return np.array([_per_layer(special.get(name, usual), layers) for name in names], np.int64).T.copy()

    def per_example(self, graph: StoredGraph, layers: int, device: torch.device = CPU) -> TemporalSubgraphs | None:
        """The temporal sampler, which inference uses too. None if sampling is not temporal."""
        if not self.is_temporal(graph):
            return None
        fanouts = self._fanouts(graph, layers, batch_size=1)
        latest = self.computed(graph, layers, batch_size=1)["latest"]
        summary = f"{_summary(fanouts)} of the {'latest ' * latest}earlier edges"
        return TemporalSubgraphs(graph, fanouts, latest, summary, device)

    def structure_width(self, graph: StoredGraph) -> int:
        return degree_feature_width(graph) if self.is_temporal(graph) else 0

    def bind(self, spec: BatchSpec, device: torch.device) -> Batches:
        graph, relations = spec.graph, spec.graph.schema.relations
        if self.is_temporal(graph):
            if self._must_be_temporal or no_examples(spec.example_source).times is not None:
                subgraphs = self.per_example(graph, spec.layers, device)
                assert subgraphs is not None
                return TemporalBatches(spec, subgraphs)
            # Seeds without a time, such as a user's list of pairs, are sampled in the training graph.
            return replace(self, temporal=False).bind(spec, device)
        if graph.has_table and graph.history is not None:
            raise UserError(
                "The edges of this graph include those after its examples, so each seed needs a time and a temporal "
                "sampler. Give graph.seeds(name) or distgnn.Nodes(nodes, times=times), and a NeighborSampler."
            )
        fanouts = self._fanouts(graph, spec.layers, spec.batch_size)
        if self.weighted and graph.weight is None:
            raise UserError("sampler.weighted=true needs edge weights, and this graph has none.")
        # Where each node type receives only one relation, as in a user–item graph, one draw per node will do.
        by_relation = len(relations) > 1 and (bool(self.relation_fanouts) or graph.schema.mixes_relations)
        neighborhoods = Neighborhoods(graph, device, by_relation, self.weighted, spec.owner)
        by_layer = (fanouts if by_relation else fanouts[:, :1]).tolist()

        def draw_block(nodes: Tensor, layer: int, key: int) -> Block:
            return neighborhoods.sample(nodes, by_layer[layer], key, numbered=layer > 0 or self._distinct_inputs)

        whole = [layer for layer, own in enumerate(by_layer) if min(own) == ALL]
        return NeighborBatches(spec, neighborhoods.numbering, draw_block, device, _summary(fanouts), whole)


class InPlaceSampler(NeighborSampler):
    """Draws the same edges, but gives the input layer a block with a source per edge, as `Block` describes.

    It is for a layer that sums stored features where they lie. Repeated sources then cost nothing, and not finding the
    distinct ones and their degrees saves two scattered passes over the largest block.
    """

    _distinct_inputs = False


def _summary(fanouts: np.ndarray) -> str:
    return "fanouts " + "/".join("all" if fanout == ALL else str(fanout) for fanout in fanouts.max(1).tolist())


def _per_layer(fanouts: int | list[int], layers: int) -> list[int]:
    listed = [fanouts] * layers if isinstance(fanouts, int) else fanouts
    if len(listed) != layers:
        raise UserError(
            f"sampler.fanouts has {len(listed)} entries for a model of {layers} layers. "
            "Give one per layer, the input layer's first, or one number for all."
        )
    if not all(-1 <= fanout < 2**63 for fanout in listed):
        raise UserError(f"sampler.fanouts is {fanouts}. A fanout is a number of neighbors below 2^63, or -1 for all.")
    return [ALL if fanout == -1 else fanout for fanout in listed]


class Neighborhoods:
    """Samples the in-edges of given nodes into a Block, in O(fanout) per node."""

    def __init__(
        self,
        graph: StoredGraph,
        device: torch.device = CPU,
        by_relation: bool = False,
        weighted: bool = False,
        owner: Owner | None = None,
    ) -> None:
        """With an `owner`, only its own nodes may be sampled."""
        self.adjacency = Adjacency.shared(graph, device, owner)
        self.numbering = Numbering(graph.num_nodes, device)
        offsets, *typed = self.adjacency.segments(graph) if by_relation else (self.adjacency.indptr,)
        sums = _cumulative_weight(graph) if weighted else np.empty(0)
        if weighted and len(self.adjacency.indices) < graph.num_edges:
            after, before = (self.adjacency.of_edges(x).cpu().numpy() for x in (sums[1:], sums[:-1]))
            sums = np.concatenate([[0], (after - before).cumsum()])
        self._edges = InEdges(offsets, self.adjacency.indices, shared_tensor(sums).to(device), *typed)

    def sample(self, nodes: Tensor, fanouts: Sequence[int], key: int, numbered: bool = True) -> Block:
        """Draw around the distinct `nodes`, with a fanout per relation. A node's draw depends only on it and the key.

        Unless `numbered`, the block has a source per edge.
        """
        backend, graph = backend_for(nodes), self._edges
        if numbered:
            return self.adjacency.block(*backend.draw(key, nodes, fanouts, graph, self.numbering.seen))
        indptr, edges, reached, correction = backend.draw_edges(key, nodes, fanouts, graph)
        places = torch.arange(len(nodes), len(reached), dtype=torch.int32, device=nodes.device)
        return self.adjacency.block(indptr, places, reached, edges, correction, src_degree=False)

    def whole(self, nodes: Tensor) -> Block:
        return self.sample(nodes, [ALL], 0)


class NeighborBatches(ExampleBatches):
    """Expands each step's examples one layer at a time, from the output layer to the input layer."""

    def __init__(
        self,
        spec: BatchSpec,
        numbering: Numbering,
        draw_block: Callable[[Tensor, int, int], Block],
        device: torch.device,
        method: str,
        whole: Sequence[int] = (),
    ) -> None:
        """`draw_block(nodes, layer, key)` samples the in-edges of distinct nodes. `method` describes it for the log.

        For the layers in `whole`, it takes all of their in-edges.
        """
        super().__init__(spec, method)
        self._whole = set(whole)
        self.spec, self.numbering, self._draw_block, self.device = spec, numbering, draw_block, device

    def sample(self, step: int, share: slice) -> SampledBatch:
        return self.around(step, self.examples(step, share))

    def around(self, step: int, drawn: SampledExamples) -> SampledBatch:
        examples = drawn.examples.apply(lambda x: x.to(self.device, non_blocking=True))
        nodes, positions = self.numbering(examples.nodes)
        blocks, in_order = self.blocks(step, nodes, drawn.excluded), nodes.shape == positions.shape
        return SampledBatch(blocks, [replace(examples, nodes=positions.long())], in_order)

    def blocks(self, step: int, seeds: Tensor, excluded: ExcludedEdges | None) -> list[Block]:
        """The step's blocks around distinct seeds, the input layer's first.

        Once whole neighborhoods reach no new node, the layers below share that block, and so its weights and transpose.
        """
        blocks: list[Block] = []
        excluded = None if excluded is None else excluded.to(self.device)
        for layer in reversed(range(self.spec.layers)):
            if {layer, layer + 1} <= self._whole and blocks[0].num_src == blocks[0].num_dst:
                blocks.insert(0, blocks[0].keyed(key_of(self.spec.seed, step, "layer", layer)))
            else:
                blocks.insert(0, self.block(step, layer, blocks[0].nodes if blocks else seeds, excluded))
        return blocks

    def block(self, step: int, layer: int, nodes: Tensor, excluded: ExcludedEdges | None) -> Block:
        """A node gets the same edges whichever rank draws them, and with whichever other nodes."""
        block = self._draw_block(nodes, layer, key_of(self.spec.seed, step, "neighbors", layer))
        block = block if excluded is None else excluded.remove_from(block)
        return block.keyed(key_of(self.spec.seed, step, "layer", layer))


def _cumulative_weight(graph: StoredGraph) -> np.ndarray:
    """float64 [E + 1]: running sums of the weights, each divided by its node's total to keep small ones precise."""

    def compute() -> dict[str, np.ndarray]:
        sums = np.zeros(graph.num_edges + 1)
        np.cumsum(graph.weight / graph.in_degree.repeat(np.diff(graph.indptr)), dtype=np.float64, out=sums[1:])
        return {"sums": sums}

    return derived(graph, "weights", {"format": 1}, compute)["sums"]
