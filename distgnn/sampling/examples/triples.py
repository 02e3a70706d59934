"""Examples that are triples, with negatives that the whole batch shares.

`Examples.nodes` holds n sources, their n destinations, and then the negatives. So its first 2n entries are the anchors
of `Triples.queries`. The targets are each query's role, each negative's bias, and what `log_sum_exp` has to mask.
"""

import numpy as np
import torch

from distgnn.graph.graph import StoredGraph
from distgnn.graph.triples import Queries
from distgnn.ops.keyed import key_of, permuted
from distgnn.sampling.adjacency import pair_keys
from distgnn.sampling.batch import Examples, SampledExamples, Subgraph
from distgnn.sampling.exclusion import ExcludedEdges
from distgnn.system.errors import UserError
from distgnn.system.memory import require_memory


class TripleExamples:
    """Each node type at an end of a relation gets an equal share of the negatives, drawn without replacement.

    A negative's bias is the log of the number of nodes that it stands for, so that the softmax's denominator estimates
    the one over all nodes of the type. With as many negatives as nodes, it is exact.
    """

    def __init__(self, graph: StoredGraph, negatives: int) -> None:
        assert graph.triples is not None
        self._graph, self._triples, self._count = graph, graph.triples, negatives
        self._all_relations = tuple(range(len(graph.schema.relations)))
        self._types = np.unique(graph.triples.role_types)
        self._kinds = [graph.schema.node_types[place] for place in self._types]
        self._counts = [min(-(-negatives // len(self._kinds)), kind.size) for kind in self._kinds]
        self._bias = np.log([kind.size for kind in self._kinds] / np.array(self._counts)).astype(np.float32)

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return TripleExamples, (self._graph, self._count)

    @property
    def num_examples(self) -> int:
        return len(self._triples.splits["train"])

    def sample(self, key: int, indices: np.ndarray, share: slice) -> SampledExamples:
        triples = self._triples.splits["train"].take(indices, 0).astype(np.int64)
        queries, negatives = self._triples.queries(triples[share]), self._negatives(key_of(key, "negatives"))
        scores = len(queries.roles) * len(negatives)
        require_memory(4 * scores, f"Scoring {scores:,} negatives in a step", "Lower negatives, or the batch size.")
        targets = queries.roles, self._bias.repeat(self._counts), self._masked(queries, negatives)
        weight = torch.full((len(triples[share]),), 1 / len(indices))
        examples = Examples(
            torch.from_numpy(np.concatenate([queries.anchors, negatives])),
            weight,
            tuple(map(torch.from_numpy, (*targets, self._own_bias(queries)))),
        )
        pairs = pair_keys(*torch.from_numpy(triples[:, ::2]).T).sort().values
        return SampledExamples(examples, ExcludedEdges(pairs, self._all_relations))

    def _negatives(self, key: int) -> np.ndarray:
        """Ascending."""
        draws = zip(self._kinds, self._counts, strict=True)
        return np.sort(np.concatenate([x.start + permuted(key_of(key, x.name), 0, n, x.size) for x, n in draws]))

    def _masked(self, queries: Queries, negatives: np.ndarray) -> np.ndarray:
        """Flat positions in queries × negatives: each query's anchor and answer, and the nodes of other types."""
        masked = []
        for nodes in (queries.anchors, queries.answers):
            places = negatives.searchsorted(nodes).clip(max=len(negatives) - 1)
            masked.append((np.arange(len(nodes)) * len(negatives) + places)[negatives[places] == nodes])
        if len(self._types) > 1:
            wanted = self._triples.role_types[queries.roles, 1]
            masked.append(np.flatnonzero(wanted[:, None] != self._types.repeat(self._counts)))
        return np.concatenate(masked)

    def _own_bias(self, queries: Queries) -> np.ndarray:
        """float32: 0 where a query's own anchor is a wrong answer of the right type, and else -inf."""
        anchor_types, answer_types = self._triples.role_types[queries.roles].T
        is_negative = (anchor_types == answer_types) & (queries.anchors != queries.answers)
        return np.where(is_negative, np.float32(0), np.float32(-np.inf))

    def sample_within(self, key: int, subgraph: Subgraph) -> SampledExamples:
        raise UserError("Triples are ranked among all nodes, which a subgraph does not have. Set sampler=neighbor.")
