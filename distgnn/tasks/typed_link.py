"""Typed link prediction: the loss on triples, and their filtered ranks among all nodes."""

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from distgnn.distributed.world import World
from distgnn.graph.graph import Split, StoredGraph
from distgnn.graph.schema import NodeType
from distgnn.graph.triples import Queries
from distgnn.ops import select_rows
from distgnn.ops.backends.choice import backend_for
from distgnn.ops.log_sum_exp import log_sum_exp
from distgnn.sampling.batch import Examples
from distgnn.sampling.examples.triples import TripleExamples
from distgnn.tasks.decoders import DistMult
from distgnn.tasks.pairs import pair_counts
from distgnn.tasks.ranking import in_chunks
from distgnn.tasks.task import Metrics, Objective, Outputs, Penalty, distinct, fixed_sample

if TYPE_CHECKING:
    from distgnn.tasks.link import Link

HITS_AT = (1, 3, 10)
_NEGATIVES, _BATCH = 2048, 1024
_EPOCHS, _STEPS = 15, 400  # train.epochs=auto trains at least this long, by both measures
_QUERIES = 2**13  # that are ranked at a time
_ROUNDING = 1e-6  # of a dot product, relative to the sum of its terms' magnitudes
_TINY = 1e-30
Decoder = Callable[[Tensor, Tensor], Tensor]


class TypedLinkPrediction(Objective):
    """A triple (u, r, v) gives two queries, (u, r, ?) and (v, reverse of r, ?). The loss of the first is

        -log(e^s(v) / (e^s(v) + e^s(u) + Σ_j w_j e^s(j))) + n3 · (‖u‖₃³ + ‖r‖₃³ + ‖v‖₃³)

    over the batch's negatives j, each of which stands for w_j nodes. The anchor u is always a negative: it is the
    node that a product of embeddings most readily puts first, and would hardly ever be drawn.
    """

    splits: tuple[Split, ...] = ("val", "test")
    metrics = ("mrr", *(f"hits@{k}" for k in HITS_AT))

    def __init__(self, options: "Link", graph: StoredGraph) -> None:
        assert graph.triples is not None
        self.options, self.graph, self.triples = options, graph, graph.triples
        self._negatives = options.negatives or _NEGATIVES
        self.example_source = TripleExamples(graph, self._negatives)

    @property
    def computed(self) -> dict[str, Any]:
        return {"negatives": self._negatives}

    def automatic_batch_size(self, spectral_start: bool) -> int:
        return min(super().automatic_batch_size(spectral_start), _BATCH)

    def automatic_epochs(self, steps_per_epoch: int) -> int:
        return max(_EPOCHS, -(-_STEPS // steps_per_epoch))

    def loss(self, examples: Examples, embeddings: Tensor, head: nn.Module, penalty: Penalty) -> Tensor:
        assert isinstance(head, DistMult)
        (roles, bias, masked, own_bias), n, options = examples.targets, len(examples.weight), self.options
        anchors, negatives = embeddings.split([2 * n, len(bias)])
        vectors = select_rows(head.vectors, roles)
        queries = head.product(anchors, vectors)
        wrong = torch.logaddexp(log_sum_exp(queries, negatives, bias, masked), (queries * anchors).sum(1) + own_bias)
        losses = softplus(wrong - (queries * anchors.roll(n, 0)).sum(1))
        if options.n3:  # a node is the anchor of one query, and the answer of the other
            losses = losses + options.n3 * (2 * head.cubes(anchors) + head.cubes(vectors))
        if options.l2:
            losses = losses + options.l2 * penalty()[: 2 * n]
        return torch.dot(losses.view(2, n).mean(0), examples.weight)

    def size(self, split: Split) -> int:
        return len(self.triples.splits[split])

    def evaluate(self, split: Split, outputs: Outputs, limit: int) -> Metrics:
        """Each query's answer is ranked among all nodes of its type, but for its other answers in any split.

        A tie counts half.
        """
        return self._measure(split, outputs.fetch, outputs.head, outputs.world, limit)

    def baseline(self, split: Split, world: World, limit: int) -> tuple[str, Metrics]:
        """A node's score is its number of training triples."""
        degrees = torch.from_numpy(self._degrees).double()[:, None]
        return "popularity", self._measure(split, degrees.__getitem__, lambda x, _: torch.ones_like(x), world, limit)

    def _measure(
        self, split: Split, fetch: Callable[..., Tensor], decode: Decoder, world: World, limit: int
    ) -> Metrics:
        queries = self.triples.queries(fixed_sample(self.triples.splits[split], limit))
        ranks, types = torch.zeros(len(queries.roles), dtype=torch.float64), self.triples.role_types[queries.roles, 1]
        for place in np.unique(types):
            rows = np.flatnonzero(types == place)
            for part in world.chunks(len(rows), _QUERIES):
                some, kind = Queries(*(x[rows[part]] for x in queries)), self.graph.schema.node_types[place]
                ranks[rows[part]] = filtered_ranks(some, self._known(some), kind, fetch, decode)
        ranks = world.all_reduce(ranks)
        values = 1 / ranks, *(ranks <= k for k in HITS_AT)
        return {name: float(value.double().mean()) for name, value in zip(self.metrics, values, strict=True)}

    def _known(self, queries: Queries) -> np.ndarray:
        """All answers that the queries have in any split, as distinct, ascending keys: answer << 31 | query."""
        asked = queries.anchors << 31 | queries.roles
        asked, keys = asked[order := np.argsort(asked)], [np.empty(0, np.int64)]
        is_anchor = np.zeros(self.graph.num_nodes, bool)
        is_anchor[queries.anchors] = True
        for known in self.triples.all_queries():
            anchors, roles, answers = (x[is_anchor[known.anchors]] for x in known)
            starts, stops = (asked.searchsorted(anchors << 31 | roles, side) for side in ("left", "right"))
            rows = np.arange(len(starts)).repeat(counts := stops - starts)
            keys.append(answers[rows] << 31 | order[np.arange(len(rows)) + (stops - counts.cumsum())[rows]])
        return np.unique(np.concatenate(keys))

    @cached_property
    def _degrees(self) -> np.ndarray:
        return pair_counts(self.triples.splits["train"][:, ::2], self.graph.num_nodes)

    def counts(self, split: Split, limit: int) -> dict[str, int]:
        nodes = distinct(self.triples.splits[split][:, ::2], self.graph.num_nodes)
        edges, cold = self.size(split), int((self._degrees[nodes] == 0).sum())
        return {"edges": edges, "ranked": min(edges, limit), "cold_nodes": cold}


def filtered_ranks(
    queries: Queries, known: np.ndarray, kind: NodeType, fetch: Callable[..., Tensor], decode: Decoder
) -> Tensor:
    """Collective. float64 [n]: the rank of each answer among the nodes of a type, without those in `known`.

    Scores within rounding of the answer's are ties, or nodes with equal embeddings could all lose to it.
    """
    anchors, answers = (fetch(torch.from_numpy(nodes)) for nodes in (queries.anchors, queries.answers))
    vectors = decode(anchors, torch.from_numpy(queries.roles).to(anchors.device))
    terms = vectors * answers
    own, slack = terms.sum(1), (_ROUNDING * terms.abs().sum(1)).clamp(min=_TINY)
    places = torch.from_numpy(((known >> 31) - kind.start) * len(own) + (known & (2**31 - 1))).to(own.device)
    signs, start = torch.zeros_like(own, dtype=torch.int64), kind.start  # 1 for a better node, and -1 for a worse one
    for chunk in in_chunks(fetch, kind.start, kind.stop):
        for rows in chunk.split(max(backend_for(own).scores_at_a_time // max(len(own), 1), 1)):
            margins, first = torch.addmm(-own, rows, vectors.T), (start - kind.start) * len(own)
            hidden = places[slice(*known.searchsorted([start << 31, (start := start + len(rows)) << 31]))]
            margins.view(-1).index_fill_(0, hidden - first, -torch.inf)
            signs += margins.div_(slack).clamp_(-1, 1).trunc_().sum(0).long()
    return 1 + (signs.cpu().double() + kind.size) / 2
