"""Temporal neighbor sampling: each seed sees only the edges that are strictly earlier than its own time.

A node is copied once for each distinct time that reaches it, and a copy's degrees are those of that time. Finding the
earlier edges is a binary search, so a copy costs O(log degree + fanout) per relation.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import threshold

from distgnn.graph.block import Block
from distgnn.graph.graph import StoredGraph
from distgnn.graph.history import Timeline
from distgnn.graph.store import derived
from distgnn.ops.backends.choice import backend_for
from distgnn.ops.backends.cpu.temporal import periods_of
from distgnn.ops.backends.in_edges import TimedEdges, Windows, segments_around
from distgnn.ops.keyed import fold_tensor, key_of, permuted
from distgnn.ops.rowwise import shared_tensor, sum_rows, take
from distgnn.sampling.adjacency import CPU, renormalised
from distgnn.sampling.batch import BatchSpec, SampledBatch, no_examples
from distgnn.sampling.per_example import PerExampleBatches, Seeds
from distgnn.sampling.segment_kernels import running_sums
from distgnn.system.errors import UserError
from distgnn.system.memory import require_memory

_BYTES_PER_EDGE = 25  # of the arrays that are drawn and numbered
_DEGREE_COLUMNS = 64


def degree_feature_width(graph: StoredGraph) -> int:
    """The width of the degree features: an in-degree per relation, and the out-degree. 0 without labels.

    Relations whose numbers are equal modulo 64 share a column.
    """
    return 0 if graph.labels is None else min(len(graph.schema.relations), _DEGREE_COLUMNS) + 1


class _Past(NamedTuple):
    """Some copies' segments, and what each holds at its copy's time."""

    windows: Windows
    counts: Tensor  # int64 [K]: the earlier edges
    weights: Tensor  # float32 [K]: their total weight
    # Where there are several relations:
    relation: Tensor | None  # int64 [K]
    copy: Tensor | None  # int64 [K]
    bounds: Tensor | None  # int64 [copies + 1]: where each copy's segments begin


class _Timeline:
    """A Timeline on a device."""

    def __init__(self, graph: StoredGraph, name: str, timeline: Timeline, device: torch.device) -> None:
        segments = timeline.segments

        def compute() -> dict[str, np.ndarray]:
            sums = {} if timeline.weight is None else {"sums": running_sums(segments.offsets, timeline.weight)}
            return periods_of(timeline.time) | sums

        index = derived(graph, name, {"format": 2}, compute)
        coarse = (index[part] if device.type == "cpu" else index[part][:0] for part in ("starts", "periods"))
        self.edges = TimedEdges(*(shared_tensor(x).to(device) for x in (segments.offsets, timeline.time, *coarse)))
        self.weight, self._sums, self._first, self._relation = (
            _on(device, x) for x in (timeline.weight, index.get("sums"), segments.first, segments.relation)
        )

    def past(self, nodes: Tensor, owner: Tensor, moments: Tensor, known: _Past | None = None) -> _Past:
        """`known` is that of the first copies, which are not searched again."""
        segments, relation, copy, bounds = nodes, None, None, None
        if self._first is not None and self._relation is not None:
            segments, copy, bounds = segments_around(nodes, self._first)
            owner, relation = owner.index_select(0, copy), take(self._relation, segments).long()
        done = 0 if known is None else len(known.counts)
        counts = backend_for(nodes).count_earlier(Windows(segments[done:], owner[done:], moments), self.edges)
        counts = weights = counts if known is None else torch.cat([known.counts, counts])
        if self._sums is not None:
            last = (self.edges.offsets.index_select(0, segments) + counts - 1).clamp_(min=0)
            weights = self._sums.index_select(0, last) * (counts > 0)
        return _Past(Windows(segments, owner, moments), counts, weights.float(), relation, copy, bounds)


def _on(device: torch.device, array: np.ndarray | None) -> Tensor | None:
    return None if array is None else shared_tensor(array).to(device)


class TemporalSubgraphs:
    """The `SeedSubgraphs` of temporal sampling. A copy's `owner` is the index of its time among the seeds' times."""

    eval_draws = 1

    def __init__(
        self, graph: StoredGraph, fanouts: np.ndarray, latest: bool, summary: str, device: torch.device = CPU
    ) -> None:
        """`fanouts` is int64 [layers, relations]."""
        if (history := graph.history) is None:
            raise UserError(
                "Temporal sampling needs a graph that was prepared with its times. Give the examples times, and set "
                "sampler.temporal=true."
            )
        self._graph, self._latest, self.summary, self.device, self._end = graph, latest, summary, device, history.end
        self._fanouts, self._mixed = torch.from_numpy(fanouts).to(device), graph.schema.mixes_relations
        self._indices, self._features = shared_tensor(history.indices).to(device), _on(device, history.edge_features)
        self._in = _Timeline(graph, "history", history.incoming, device)
        self._out = None if history.outgoing is None else _Timeline(graph, "history-out", history.outgoing, device)
        self._reversed = torch.tensor([each.reverse is not None for each in graph.schema.relations]).float().to(device)
        busy = 4 * len(history.indices) // graph.num_nodes + 1
        self.size = math.prod(1 + min(sum(layer), busy) for layer in fanouts.tolist())

    def sample(self, seeds: Seeds, key: int) -> tuple[list[Block], Tensor]:
        """`seeds.excluded` is not needed, since an example's own edge is not earlier than the example."""
        asked, backend = seeds.nodes.numpy(), backend_for(self.device)
        given = np.full(len(asked), self._end) if seeds.times is None else seeds.times.numpy()
        distinct, time_of = np.unique(given + 0.0, return_inverse=True)  # -0.0 becomes 0.0, whose bits key the draws
        copies, places = np.unique(time_of << 31 | asked, return_inverse=True)
        nodes, owner, moments, positions = (
            torch.from_numpy(x).to(self.device, non_blocking=True)
            for x in (copies & 2**31 - 1, copies >> 31, distinct, places)
        )
        past, blocks = self._in.past(nodes, owner, moments), []
        for layer in reversed(range(len(self._fanouts))):
            block = self._draw(past, self._fanouts[layer], key_of(key, layer))
            nodes, owner, indices = backend.number_copies(nodes, owner, len(moments), block.indptr, block.indices)
            past = self._in.past(nodes, owner, moments, past)
            blocks.append(self._with_degrees(replace(block, indices=indices, nodes=nodes), owner, past, not layer))
        return blocks[::-1], positions

    def _draw(self, past: _Past, fanouts: Tensor, key: int) -> Block:
        """A block that still lacks its nodes and degrees, and whose `indices` are the graph's.

        A draw is keyed by what the copy can see, and not by its node's number, which later rows may change.
        """
        counts, kinds = past.counts, past.relation
        taken = torch.minimum(counts, fanouts if kinds is None else fanouts.index_select(0, kinds))
        bounds = torch.cat([taken.new_zeros(1), taken.cumsum(0)])
        total, keys = int(bounds[-1]), None
        if self.device.type == "cpu":
            what = f"A block of {total:,} edges, with each example's own copies,"
            require_memory(_BYTES_PER_EDGE * total, what, "Lower sampler.fanouts, or the batch size.")
        if not self._latest:
            numbers = counts if kinds is None else counts * len(fanouts) + kinds
            keys = fold_tensor(key, past.windows.moments.view(torch.int64)), numbers
        drawn = backend_for(counts).draw_earlier(past.windows, self._in.edges, counts, bounds, total, keys)
        (edges, correction, age), schema = drawn, self._graph.schema
        weight, features = (None if x is None else take(x, edges) for x in (self._in.weight, self._features))
        unknown, relation, degree = correction[:0], None, None
        if kinds is not None and past.bounds is not None:
            window, bounds = torch.repeat_interleave(taken, output_size=total), bounds.index_select(0, past.bounds)
            relation = kinds.to(getattr(torch, schema.relation_dtype)).index_select(0, window)
            degree = past.weights.index_select(0, window) if self._mixed else None
        structure = bounds, take(self._indices, edges), edges[:0], edges, correction
        return Block(*structure, unknown, unknown, schema, weight, relation, degree, features, age=age)

    def _with_degrees(self, block: Block, owner: Tensor, past: _Past, is_input: bool) -> Block:
        """A relation's out-edges are its reverse's in-edges, if it has one."""
        graph, count, width = self._graph, block.num_src, degree_feature_width(self._graph) * is_input
        into, out, by_relation = past.weights, past.weights * self._reversed[:1], past.weights[None]
        if past.relation is not None and past.copy is not None:
            both = torch.stack([past.weights, past.weights * self._reversed.index_select(0, past.relation)], 1)
            into, out = sum_rows(both, past.copy, count).T.contiguous()
            if width:
                cells = past.relation % _DEGREE_COLUMNS * count + past.copy
                by_relation = sum_rows(past.weights, cells, (width - 1) * count).view(width - 1, count)
        if self._out is not None:
            out = out + self._out.past(block.nodes, owner, past.windows.moments).weights
        block = replace(
            block,
            # An edge to a seed that begins at this very time is not yet in its source's out-degree, so 0 becomes 1.
            src_degree=out if graph.node_time is None else threshold(out, 0, 1),
            dst_degree=into[: block.num_dst],
            # ½ log(1 + degree), computed a column at a time, since rows this short would not vectorise.
            structure=torch.cat([by_relation, out[None]]).add_(1).log_().mul_(0.5).T if width else None,
        )
        return renormalised(block) if self._latest and block.weight is not None else block


class TemporalBatches(PerExampleBatches):
    """Batches of temporal subgraphs.

    Examples that share their negatives must share a time too. Each batch is then a stretch of consecutive examples, all
    seen as of the first one's time, and only the order of the batches is shuffled.
    """

    def __init__(self, spec: BatchSpec, subgraphs: TemporalSubgraphs) -> None:
        if no_examples(spec.example_source).times is None:
            raise UserError(
                "Temporal sampling needs a time for each seed, and these have none. Give nodes of a table with times, "
                "or Pairs() with no list."
            )
        super().__init__(spec, subgraphs)
        self.device = subgraphs.device
        self._in_order: np.ndarray | None = getattr(spec.example_source, "in_order_of_time", None)

    def sample(self, step: int, share: slice) -> SampledBatch:
        batch = super().sample(step, share)
        return replace(batch, examples=[batch.examples[0].apply(lambda x: x.to(self.device, non_blocking=True))])

    def _indices(self, step: int) -> np.ndarray:
        if self._in_order is None:
            return super()._indices(step)
        spec, (epoch, place), full = self._spec, divmod(step, self.steps_per_epoch), self.steps_per_epoch - 1
        if spec.shuffle and place < full:
            place = int(permuted(key_of(spec.seed, epoch, "order"), place, place + 1, full)[0])
        return self._in_order[place * spec.batch_size :][: spec.batch_size]
