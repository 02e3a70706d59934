"""Examples that are labelled edges. Their nodes are each one's source and then its destination."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from distgnn.graph.edge_rows import EdgeRows
from distgnn.graph.graph import StoredGraph
from distgnn.graph.schema import Schema
from distgnn.graph.store import derived
from distgnn.sampling.adjacency import pair_keys
from distgnn.sampling.batch import Examples, SampledExamples, Subgraph
from distgnn.sampling.exclusion import ExcludedEdges
from distgnn.sampling.temporal_kernels import between
from distgnn.system.errors import UserError


def directions(schema: Schema, relation: int) -> int:
    """In how many directions the head gets a pair's earlier edges: 0 without time, and 2 if u→v and v→u differ."""
    own = schema.relations[relation]
    return 0 if not schema.timed else 2 if own.src == own.dst and own.reverse != relation else 1


@dataclass(frozen=True)
class EdgeExamples:
    """The labelled rows of an edge table as examples. Their targets are the label, and the result of `described`."""

    graph: StoredGraph

    @property
    def rows(self) -> EdgeRows:
        assert self.graph.rows is not None
        return self.graph.rows

    @property
    def num_examples(self) -> int:
        return len(self.graph.rows_of("train"))

    def labels(self, rows: np.ndarray) -> Tensor:
        assert self.graph.labels is not None
        return torch.from_numpy(self.graph.labels[rows])

    def times(self, rows: np.ndarray) -> np.ndarray | None:
        return None if self.graph.history is None or self.rows.time is None else self.rows.time[rows]

    def sample(self, key: int, indices: np.ndarray, share: slice) -> SampledExamples:
        chosen = self.graph.rows_of("train")[indices]
        own = chosen[share]
        pairs, times = self.rows.pairs[own].astype(np.int64), self.times(own)
        targets = self.labels(own), *self.described(pairs, times, self.rows.features[own])
        examples = Examples(
            torch.from_numpy(pairs.ravel()),
            torch.full((len(own),), 1 / len(indices)),
            targets,
            None if times is None else torch.from_numpy(times.repeat(2)),
        )
        return SampledExamples(examples, None if self.graph.history is not None else self.excluded(chosen))

    def sample_within(self, key: int, subgraph: Subgraph) -> SampledExamples:
        raise UserError("Labelled edges are sampled around their two ends. Set sampler=neighbor.")

    def excluded(self, rows: np.ndarray) -> ExcludedEdges:
        """What must pass no message while these rows are examples, unless the sampler is temporal.

        That is every edge between a row's ends. A multigraph keeps the labelled relation's other rows between them,
        apart from the row's twin.
        """
        graph, target = self.graph, self.graph.target_relation
        assert target is not None
        pairs = pair_keys(*torch.from_numpy(self.rows.pairs[rows]).T).sort().values
        if self.rows.edges is None:
            return ExcludedEdges(pairs, graph.relations_to_hide(target))
        own = target, graph.schema.relations[target].reverse
        others = tuple(relation for relation in graph.relations_to_hide(target) if relation not in own)
        if graph.hides_mirrors:
            rows = np.concatenate([rows, self._twins[rows]])
        return ExcludedEdges(pairs, others, torch.from_numpy(np.sort(self.rows.edges[rows], axis=None)))

    @cached_property
    def _twins(self) -> np.ndarray:
        """int64 [rows]: the k-th row from v to u for the k-th from u to v, or else the row itself.

        Twins may be one undirected edge that is listed both ways. A random split keeps them together for that reason.
        """

        def compute() -> dict[str, np.ndarray]:
            src, dst = self.rows.pairs.astype(np.int64).T
            keys, turned, rows = src << 32 | dst, dst << 32 | src, np.arange(len(src))
            twins = keys.searchsorted(turned) + rows - keys.searchsorted(keys)
            return {"twins": np.where(twins < keys.searchsorted(turned, "right"), twins, rows)}

        return derived(self.graph, "twins", {"format": 1}, compute)["twins"]

    def described(self, pairs: np.ndarray, times: np.ndarray | None, features: np.ndarray) -> tuple[Tensor, Tensor]:
        """The head's inputs beside the embeddings, for int64 pairs [n, 2]: float32 [n, …], and ages [n, directions].

        They are the rows' own `features` and, under temporal sampling, each pair's past in each direction: log(1 + the
        number of its earlier edges), and the latest one's features and age.
        """
        graph, relation, history = self.graph, self.graph.target_relation, self.graph.history
        assert relation is not None
        columns, ages = [features], np.full((len(pairs), directions(graph.schema, relation)), np.inf, np.float32)
        for turn in range(ages.shape[1]):
            assert history is not None and times is not None
            edges, (src, dst) = history.incoming, pairs.T[:: 1 - 2 * turn].copy()
            segments = dst * len(graph.schema.relations) + relation
            counts, latest = between(segments, src, times, edges.offsets, edges.time, history.indices, self._by_source)
            past, found = np.zeros((len(pairs), 1 + graph.schema.edge_feature_width), np.float32), counts > 0
            past[:, 0], ages[found, turn] = np.log1p(counts), times[found] - edges.time[latest[found]]
            if history.edge_features is not None:
                past[found, 1:] = history.edge_features[latest[found]]
            columns.append(past)
        return torch.from_numpy(np.hstack(columns)), torch.from_numpy(ages)

    @cached_property
    def _by_source(self) -> np.ndarray:
        history = self.graph.history
        assert history is not None

        def compute() -> dict[str, np.ndarray]:
            sizes = np.diff(history.incoming.offsets)
            return {"order": np.lexsort((history.indices, np.arange(len(sizes)).repeat(sizes)))}

        return derived(self.graph, "history-by-source", {"format": 1}, compute)["order"]
