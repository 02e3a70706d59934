"""A small random graph with a run's types, on which a stock model is traced and checked."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from distgnn.graph.block import Block
from distgnn.graph.graph import StoredGraph
from distgnn.graph.schema import Schema

_FEWEST = 23  # nodes of a type
_CHUNKS = 3


class ProbeGraph:
    """It is directed and has loops. Each type has another size, so a tensor's length shows whose rows it has.

    It has the arrays of a `StoredGraph` that degrees are counted from.
    """

    def __init__(self, like: StoredGraph, width: int) -> None:
        random, sizes = np.random.default_rng(0), _FEWEST + 2 * np.arange(len(like.schema.node_types))
        places = zip(like.schema.node_types, sizes.cumsum().tolist(), sizes.tolist(), strict=True)
        kinds = tuple(replace(kind, start=stop - size, stop=stop) for kind, stop, size in places)
        self.schema = schema = replace(like.schema, node_types=kinds)
        edges = [_edges(schema, index, 3 * sizes[-1], random) for index in range(len(schema.relations))]
        self._dst, self.relation, self.indices = np.unique(np.concatenate(edges), axis=0).T.copy()
        self.indptr = np.searchsorted(self._dst, np.arange(schema.num_nodes + 1))
        self.weight = None if like.weight is None else random.uniform(0.5, 2, len(self.indices)).astype(np.float32)
        self._features = random.standard_normal((len(self.indices), schema.edge_feature_width), np.float32)
        self.x = torch.from_numpy(random.standard_normal((schema.num_nodes, width), np.float32))

    def block(self, destinations: np.ndarray | None = None, copies: int = 1) -> Block:
        """All in-edges of some ascending nodes or of all, each `copies` times."""
        count, relations = self.schema.num_nodes, len(self.schema.relations)
        dst = np.arange(count) if destinations is None else destinations
        edges = np.flatnonzero(np.isin(self._dst, dst)).repeat(copies)
        nodes, places = np.concatenate([dst, np.setdiff1d(self.indices[edges], dst)]), np.zeros(count, np.int32)
        places[nodes] = np.arange(len(nodes))
        segment, tensor = self._dst * relations + self.relation, partial(torch.tensor, dtype=torch.float32)
        by_relation = np.bincount(segment, self.weight)[segment[edges]]
        return Block(
            torch.from_numpy(np.append(0, copies * np.diff(self.indptr)[dst].cumsum())),
            torch.from_numpy(places[self.indices[edges]]),
            torch.from_numpy(nodes),
            torch.from_numpy(edges),
            torch.ones(len(edges)),
            src_degree=tensor(np.bincount(self.indices, self.weight, count)[nodes]),
            dst_degree=tensor(np.bincount(self._dst, self.weight, count)[dst]),
            schema=self.schema,
            weight=None if self.weight is None else tensor(self.weight[edges]),
            relation=torch.tensor(self.relation[edges].astype(self.schema.relation_dtype)) if relations > 1 else None,
            relation_degree=tensor(by_relation) if self.schema.mixes_relations else None,
            edge_features=tensor(self._features[edges]) if self.schema.edge_feature_width else None,
        )

    def layer_by_layer(self, layers: Sequence[Callable[[Block, Tensor], Tensor]]) -> Tensor:
        """Every node's output as inference computes it: a layer at a time, and some nodes at a time."""
        chunks = [np.arange(first, len(self.x), _CHUNKS) for first in range(_CHUNKS)]
        h, blocks, order = self.x, list(map(self.block, chunks)), np.concatenate(chunks).argsort()
        for layer in layers:
            h = torch.cat([layer(block, h[block.nodes]) for block in blocks])[order]
        return h


def agree(found: Tensor, expected: Tensor) -> bool:
    """Equal up to rounding."""
    return found.shape == expected.shape and bool((found - expected).abs().max() <= 1e-4 * expected.abs().max())


def _edges(schema: Schema, relation: int, count: int, random: np.random.Generator) -> np.ndarray:
    """[count, 3]: destination, relation and source."""
    src, dst = (schema.node_type(name) for name in (schema.relations[relation].src, schema.relations[relation].dst))
    ends = np.stack(np.divmod(random.permutation(src.size * dst.size)[:count], src.size), 1)
    ends[:3] = np.arange(3)[:, None]
    return np.stack([dst.start + ends[:, 0], np.full(count, relation), src.start + ends[:, 1]], 1)
