"""The examples of a supervised task: labelled nodes, labelled edges, or the rows of a table of examples."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from distgnn.graph.examples import ExampleTable
from distgnn.graph.graph import StoredGraph
from distgnn.graph.schema import Schema
from distgnn.graph.store import derived
from distgnn.sampling.adjacency import pair_keys
from distgnn.sampling.batch import Examples, SampledExamples, Subgraph
from distgnn.sampling.examples.nodes import NodeExamples
from distgnn.sampling.exclusion import ExcludedEdges
from distgnn.sampling.segment_kernels import between
from distgnn.system.errors import UserError

AROUND_ENDS = "Labelled edges, and a table of examples, are sampled around their own nodes. Set sampler=neighbor."


def directions(schema: Schema, relation: int | None) -> int:
    """In how many directions the head gets an edge's earlier edges: 0 without time, and 2 if u→v and v→u differ."""
    if relation is None or not schema.timed:
        return 0
    own = schema.relations[relation]
    return 2 if own.src == own.dst and own.reverse != relation else 1


@dataclass(frozen=True)
class LabelledExamples:
    """Their nodes are each one's node, or its source and its destination. Their targets are the label, and then the
    result of `described`. An example is known by its number in `graph.members`.
    """

    graph: StoredGraph
    values: np.ndarray | None = None  # in place of the graph's labels

    @property
    def rows(self) -> ExampleTable:
        assert self.graph.rows is not None
        return self.graph.rows

    @property
    def num_examples(self) -> int:
        return len(self.graph.members("train"))

    def labels(self, members: np.ndarray) -> Tensor:
        values = self.graph.labels if self.values is None else self.values
        assert values is not None
        return torch.from_numpy(values[members - self.graph.first_member])

    def seeds(self, table: ExampleTable) -> tuple[Tensor, Tensor | None]:
        """The examples' nodes in turn and, under temporal sampling, their times."""
        nodes, timed = torch.from_numpy(table.ends.ravel()), self.graph.history is not None
        return nodes, torch.from_numpy(
            table.time.repeat(table.ends.shape[1])
        ) if timed and table.time is not None else None

    def sample(self, key: int, indices: np.ndarray, share: slice) -> SampledExamples:
        graph, members = self.graph, self.graph.members("train")
        table = graph.examples(own := members[indices[share]])
        nodes, times = self.seeds(table)
        weight, targets = torch.full((len(own),), 1 / len(indices)), (self.labels(own), *self.described(table))
        is_edge = graph.target_relation is not None and graph.history is None
        return SampledExamples(
            Examples(nodes, weight, targets, times), self.excluded(members[indices]) if is_edge else None
        )

    def sample_within(self, key: int, subgraph: Subgraph) -> SampledExamples:
        if self.graph.rows is not None:
            raise UserError(AROUND_ENDS)
        return self._as_nodes.sample_within(key, subgraph)

    @cached_property
    def _as_nodes(self) -> NodeExamples:
        return NodeExamples(self.graph, values=self.values)

    def excluded(self, rows: np.ndarray) -> ExcludedEdges:
        """What must pass no message while these rows are examples, unless the sampler is temporal.

        That is every edge between a row's ends. A multigraph keeps the labelled relation's other rows between them,
        apart from the row's twin.
        """
        graph, target = self.graph, self.graph.target_relation
        assert target is not None
        pairs = pair_keys(*torch.from_numpy(self.rows.ends[rows]).T).sort().values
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
            src, dst = self.rows.ends.astype(np.int64).T
            keys, turned, rows = src << 32 | dst, dst << 32 | src, np.arange(len(src))
            twins = keys.searchsorted(turned) + rows - keys.searchsorted(keys)
            return {"twins": np.where(twins < keys.searchsorted(turned, "right"), twins, rows)}

        return derived(self.graph, "twins", {"format": 1}, compute)["twins"]

    def described(self, table: ExampleTable) -> tuple[Tensor, ...]:
        """The head's inputs beside the embeddings: float32 [n, …] if there are any, and for pairs ages [n, directions].

        They are the examples' own features and, under temporal sampling, a labelled edge's past in each direction:
        log(1 + the number of its earlier edges), and the latest one's features and age.
        """
        graph, relation, history = self.graph, self.graph.target_relation, self.graph.history
        pairs, times, columns = table.ends, table.time, [table.features]
        if pairs.shape[1] == 1:
            return (torch.tensor(table.features),) if table.features.shape[1] else ()
        ages = np.full((len(pairs), directions(graph.schema, relation)), np.inf, np.float32)
        for turn in range(ages.shape[1]):
            assert history is not None and times is not None and relation is not None
            edges, (src, dst) = history.incoming, pairs.T[:: 1 - 2 * turn].copy()
            bounds = edges.segments.find(dst, relation)
            counts, latest = between(*bounds, src, times, edges.time, history.indices, self._by_source)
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
            sizes = np.diff(history.incoming.segments.offsets)
            return {"order": np.lexsort((history.indices, np.arange(len(sizes)).repeat(sizes)))}

        return derived(self.graph, "history-by-source", {"format": 1}, compute)["order"]
