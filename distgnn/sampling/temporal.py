"""Temporal neighbor sampling: each seed sees only the edges that are strictly earlier than its own time.

A node is copied once for each distinct time that reaches it, and a copy's degrees are those of that time. Finding the
earlier edges is a binary search, so a copy costs O(log degree + fanout) per relation.
"""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import threshold

from distgnn.graph.block import Block
from distgnn.graph.graph import StoredGraph
from distgnn.graph.history import Timeline
from distgnn.graph.store import derived
from distgnn.ops.keyed import fold_tensor, key_of, permuted
from distgnn.ops.rowwise import shared_tensor, take
from distgnn.sampling.adjacency import renormalised
from distgnn.sampling.batch import BatchSpec, no_examples
from distgnn.sampling.per_example import PerExampleBatches, Seeds
from distgnn.sampling.temporal_kernels import count_earlier, draw_earlier, number_copies, periods_of, running_sums
from distgnn.system.errors import UserError
from distgnn.system.memory import require_memory

_BYTES_PER_EDGE = 25  # of the arrays that are drawn and numbered


def degree_feature_width(graph: StoredGraph) -> int:
    """The width of the degree features: an in-degree per relation, and the out-degree. 0 without labels."""
    return 0 if graph.labels is None else len(graph.schema.relations) + 1


def _degree_features(by_relation: Tensor, out_degree: Tensor) -> Tensor:
    """½ log(1 + degree), computed a column at a time, since rows this short would not vectorise."""
    return torch.cat([by_relation.T, out_degree[None]]).add_(1).log_().mul_(0.5).T


class _Degrees:
    """Degrees as of any time: the number and the total weight of the earlier edges in each segment of a timeline."""

    def __init__(self, graph: StoredGraph, name: str, timeline: Timeline) -> None:
        self._timeline, self._segments = timeline, (len(timeline.offsets) - 1) // graph.num_nodes

        def compute() -> dict[str, np.ndarray]:
            sums = {} if timeline.weight is None else {"sums": running_sums(timeline.offsets, timeline.weight)}
            return periods_of(timeline.time) | sums

        index = derived(graph, name, {"format": 2}, compute)
        self._sums = index.get("sums")
        self._index = timeline.offsets, timeline.time, index["starts"], index["periods"]

    def counts(self, nodes: np.ndarray, owner: np.ndarray, moments: np.ndarray) -> np.ndarray:
        return count_earlier(nodes, owner, moments, self._segments, *self._index)

    def weights(self, nodes: np.ndarray, counts: np.ndarray) -> Tensor:
        """float32 [nodes, segments of a node]: the total weight of each segment's first `counts` edges."""
        if self._sums is None:
            return torch.from_numpy(counts).float()
        last = self._timeline.offsets[:-1].reshape(-1, self._segments)[nodes] + counts - 1
        return torch.from_numpy(np.where(counts > 0, self._sums[last], 0)).float()


class TemporalSubgraphs:
    """The `SeedSubgraphs` of temporal sampling. A copy's `owner` is the index of its time among the seeds' times."""

    eval_draws = 1

    def __init__(self, graph: StoredGraph, fanouts: np.ndarray, latest: bool, summary: str) -> None:
        """`fanouts` is int64 [layers, relations]."""
        if graph.history is None:
            raise UserError(
                "Temporal sampling needs a graph that was prepared with its times. Give the examples times, and set "
                "sampler.temporal=true."
            )
        self._graph, self._fanouts, self._latest, self.summary = graph, fanouts, latest, summary
        self._history = history = graph.history
        self._in = _Degrees(graph, "history", history.incoming)
        self._out = None if history.outgoing is None else _Degrees(graph, "history-out", history.outgoing)
        self._reversed = torch.tensor([each.reverse is not None for each in graph.schema.relations]).float()
        busy = 4 * len(history.indices) // graph.num_nodes + 1
        self.size = math.prod(1 + min(sum(layer), busy) for layer in fanouts.tolist())

    def sample(self, seeds: Seeds, key: int) -> tuple[list[Block], Tensor]:
        """`seeds.excluded` is not needed, since an example's own edge is not earlier than the example."""
        history, asked = self._history, seeds.nodes.numpy()
        given = np.full(len(asked), history.end) if seeds.times is None else seeds.times.numpy()
        moments, owner = np.unique(given + 0.0, return_inverse=True)  # -0.0 becomes 0.0, whose bits key the draws
        copies, positions = np.unique(owner << 31 | asked, return_inverse=True)
        nodes, owner = copies & 2**31 - 1, copies >> 31
        counts, blocks = self._in.counts(nodes, owner, moments), []
        timeline = history.incoming.offsets, history.incoming.time, history.indices
        for layer in reversed(range(len(self._fanouts))):
            keys = fold_tensor(key_of(key, layer), torch.from_numpy(moments.view(np.int64))).numpy()[owner]
            drawn = int(np.minimum(counts, self._fanouts[layer]).sum())
            what = f"A block of {drawn:,} edges, with each example's own copies,"
            require_memory(_BYTES_PER_EDGE * drawn, what, "Lower sampler.fanouts, or the batch size.")
            indptr, edges, sources, *per_edge = draw_earlier(
                keys, nodes, moments[owner], counts, self._fanouts[layer], self._latest, *timeline
            )
            nodes, owner, indices = number_copies(nodes, owner, len(moments), indptr, sources)
            counts = np.concatenate([counts, self._in.counts(nodes[len(counts) :], owner[len(counts) :], moments)])
            arrays = map(torch.from_numpy, (indptr, indices, nodes, edges, *per_edge))
            blocks.append(self._block(self._degrees(nodes, owner, moments, counts), not layer, *arrays))
        return blocks[::-1], torch.from_numpy(positions)

    def _degrees(
        self, nodes: np.ndarray, owner: np.ndarray, moments: np.ndarray, counts: np.ndarray
    ) -> tuple[Tensor, Tensor]:
        """In-degrees by relation, and out-degrees. A relation's out-edges are its reverse's in-edges, if it has one."""
        by_relation = self._in.weights(nodes, counts)
        if self._out is None:
            return by_relation, by_relation[:, 0] if by_relation.shape[1] == 1 else by_relation @ self._reversed
        one_way = self._out.weights(nodes, self._out.counts(nodes, owner, moments))
        return by_relation, by_relation @ self._reversed + one_way[:, 0]

    def _block(self, degrees: tuple[Tensor, Tensor], is_input: bool, *arrays: Tensor) -> Block:
        indptr, indices, nodes, edges, correction, age, relation = arrays
        graph, history, (by_relation, out_degree) = self._graph, self._history, degrees
        in_degree, typed = by_relation[: len(indptr) - 1], len(graph.schema.relations) > 1
        weight, features = (
            None if values is None else take(shared_tensor(values), edges)
            for values in (history.incoming.weight, history.edge_features)
        )
        described = is_input and degree_feature_width(graph)
        # An edge to a seed that begins at this very time is not yet in its source's out-degree, so 0 becomes 1.
        block = Block(
            indptr,
            indices,
            nodes,
            edges,
            correction,
            src_degree=out_degree if graph.node_time is None else threshold(out_degree, 0, 1),
            dst_degree=in_degree.sum(1),
            schema=graph.schema,
            weight=weight,
            relation=relation if typed else None,
            relation_degree=in_degree if typed else None,
            edge_features=features,
            structure=_degree_features(by_relation, out_degree) if described else None,
            age=age,
        )
        return renormalised(block) if self._latest and weight is not None else block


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
        self._in_order: np.ndarray | None = getattr(spec.example_source, "in_order_of_time", None)

    def _indices(self, step: int) -> np.ndarray:
        if self._in_order is None:
            return super()._indices(step)
        spec, (epoch, place), full = self._spec, divmod(step, self.steps_per_epoch), self.steps_per_epoch - 1
        if spec.shuffle and place < full:
            place = int(permuted(key_of(spec.seed, epoch, "order"), place, place + 1, full)[0])
        return self._in_order[place * spec.batch_size :][: spec.batch_size]
