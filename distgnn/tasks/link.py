"""Link prediction, which is also how GraphSAGE learns embeddings without labels."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import pad, softplus

from distgnn.data import TargetSpec
from distgnn.graph.catalog import Catalog
from distgnn.graph.graph import Split, StoredGraph
from distgnn.ops.keyed import key_of
from distgnn.sampling.batch import Examples
from distgnn.sampling.examples.negatives import draw_negatives
from distgnn.sampling.examples.pairs import NegativeSampling, PairOptions
from distgnn.system.bounds import Computed, Draws, Fraction, NonNegative, WalkLength
from distgnn.system.errors import UserError
from distgnn.tasks import given_pairs
from distgnn.tasks.decoders import DECODERS, TypedDecoder
from distgnn.tasks.pairs import PairObjective, partners
from distgnn.tasks.task import Metrics, Outputs, Penalty, Task, distinct, fixed_sample
from distgnn.tasks.typed_link import TypedLinkPrediction

RANKED_AGAINST = 100  # negatives per held-out edge
_CHUNK = 512


@dataclass(frozen=True, kw_only=True)
class Link(Task):
    target: str | None = None
    decoder: Literal["dot", "directed", TypedDecoder] = "dot"
    negatives: Computed[Draws] = None
    negative_sampling: NegativeSampling = "uniform"
    walk_length: WalkLength = 1
    l2: NonNegative = 0.0
    n3: NonNegative = 0.08
    positive_fraction: Fraction = 0.2

    def __post_init__(self) -> None:
        for key, usual in (("target", None), ("negative_sampling", "uniform"), ("walk_length", 1)):
            if self.decoder in DECODERS and getattr(self, key) != usual:
                raise UserError(
                    f"task.decoder={self.decoder} ranks all nodes for the edges of all relations. Drop task.{key}, or "
                    "set task.decoder=dot."
                )

    def target_spec(self) -> TargetSpec:
        return TargetSpec(kind="pairs", target=self.target, triples=self.decoder in DECODERS)

    def bind(self, graph: StoredGraph) -> "LinkPrediction | TypedLinkPrediction":
        return TypedLinkPrediction(self, graph) if self.decoder in DECODERS else LinkPrediction(self, graph)

    def build_head(self, width: int, trained_on: StoredGraph | Catalog) -> nn.Module:
        if trained_on.triples is None:
            return nn.Identity()
        return DECODERS[self.decoder](2 * len(trained_on.triples.relations), width)

    def queries(self, sources: Tensor) -> Tensor:
        """With the directed decoder, the first half of a source's embedding meets the last half of a destination's."""
        width = sources.shape[-1]
        if self.decoder == "dot" or width == 1:  # the baseline has one value per node
            return sources
        return pad(sources[..., : width // 2], (width - width // 2, 0))


class LinkPrediction(PairObjective):
    """The loss of a pair (u, v) with negatives n is softplus(-u·v) + mean_n softplus(u·n)."""

    def __init__(self, options: Link, graph: StoredGraph) -> None:
        self._count = options.negatives or 1
        sampling = PairOptions(
            self._count, False, options.negative_sampling, options.positive_fraction, options.walk_length, True
        )
        super().__init__(graph, sampling)
        self.options, self.metrics = options, given_pairs.metric_names(graph.given_pairs.get("val"))
        if options.decoder == "directed" and self.undirected:
            raise UserError("task.decoder=directed needs edges that have a direction. Set data.directed=true.")
        if options.walk_length > 1 and not self.undirected:
            raise UserError("task.walk_length above 1 needs undirected edges within one node type. Set it to 1.")

    @property
    def computed(self) -> dict[str, Any]:
        return {"negatives": self._count}

    def loss(self, examples: Examples, embeddings: Tensor, head: nn.Module, penalty: Penalty) -> Tensor:
        anchors, positives, negatives = self.example_source.parts(examples, embeddings)
        anchors = self.options.queries(anchors)
        losses = softplus(-(anchors * positives).sum(1)) + softplus((negatives * anchors[:, None]).sum(2)).mean(1)
        return ((losses + self.l2(examples, self.options.l2, penalty)) * examples.weight).sum()

    def _negatives(self, split: Split, anchors: np.ndarray, first: int) -> np.ndarray:
        """[anchors, RANKED_AGAINST]; -1 where no negative is left. `first` is the first edge's place in the sample."""
        examples = self.example_source
        return draw_negatives(key_of(split), examples.edges, anchors, first, RANKED_AGAINST, examples.all_destinations)

    def validation_nodes(self, limit: int) -> np.ndarray:
        if given := self.graph.given_pairs.get("val"):
            return distinct(given_pairs.nodes_of(given_pairs.sample_of(given, limit)), self.graph.num_nodes)
        pairs = fixed_sample(self.graph.pairs("val"), limit).astype(np.int64)
        others = self._negatives("val", pairs[:, 0].copy(), 0).clip(min=0)
        return distinct(np.column_stack([pairs, others]), self.graph.num_nodes)

    def evaluate(self, split: Split, outputs: Outputs, limit: int) -> Metrics:
        """Each held-out edge is compared with the data's own negatives, or else with fixed random ones.

        Those share its source, and are no edge of this split or an earlier one. AUC pools all edges and negatives, and
        MRR ranks an edge among its own negatives. A tie counts half in both.
        """
        outputs = self.as_of(split, outputs)
        if given := self.graph.given_pairs.get(split):
            return given_pairs.measure(given_pairs.sample_of(given, limit), outputs, self.options.queries)
        world, pairs = outputs.world, fixed_sample(self.graph.pairs(split), limit).astype(np.int64)
        held_out = [self.graph.pairs("val"), self.graph.pairs("test")][: 1 if split == "val" else 2]
        sources = np.unique(pairs[:, 0])
        edges = partners(sources, held_out, self.undirected)
        scores = torch.zeros(len(pairs), 1 + RANKED_AGAINST)
        for part in world.chunks(len(pairs), _CHUNK):
            anchors, positives = pairs[part].T.copy()
            others = self._negatives(split, anchors, part.start)
            keys = np.searchsorted(sources, anchors)[:, None] << 31 | others
            invalid = (others < 0) | (edges[np.searchsorted(edges, keys).clip(max=len(edges) - 1)] == keys)
            nodes = torch.from_numpy(np.column_stack([anchors, positives, others.clip(min=0)]))
            rows = outputs.fetch(nodes.flatten()).unflatten(0, nodes.shape)
            scores[part] = (rows[:, 1:] * self.options.queries(rows[:, :1])).sum(2).cpu()
            scores[part, 1:] = scores[part, 1:].masked_fill(torch.from_numpy(invalid), torch.nan)
        true, false = world.all_reduce(scores)[:, :1].numpy(), scores[:, 1:].numpy()
        pooled = np.sort(false[~np.isnan(false)])
        beaten = (np.searchsorted(pooled, true, "left") + np.searchsorted(pooled, true, "right")) / 2
        ranks = 1 + (false > true).sum(1) + (false == true).sum(1) / 2
        return {"auc": float(beaten.mean() / len(pooled)) if len(pooled) else 0.5, "mrr": float((1 / ranks).mean())}

    def counts(self, split: Split, limit: int) -> dict[str, int]:
        given, (sources, destinations) = self.graph.given_pairs.get(split), self.cold(split)
        edges = len(given.positives) if given else self.size(split)
        return {"edges": edges, "ranked": min(edges, limit), "cold_sources": sources, "cold_destinations": destinations}
