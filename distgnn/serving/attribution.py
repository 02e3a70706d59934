"""Integrated gradients (Sundararajan et al. 2017) of one prediction, on the example's own Blocks."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from distgnn.graph.block import Block
from distgnn.graph.examples import ExampleTable
from distgnn.inference.sampled import SAMPLE_KEY
from distgnn.ops.gathered import dense
from distgnn.runs.export import Inferred
from distgnn.sampling.examples.labelled import LabelledExamples
from distgnn.sampling.exclusion import ExcludedEdges
from distgnn.sampling.neighbor import Neighborhoods
from distgnn.sampling.per_example import Seeds, seed_subgraphs
from distgnn.tasks.classifier import classifier_in
from distgnn.tasks.heads import head_inputs
from distgnn.training.setup import TrainingSetup

_MOST_EDGES = 1_000_000  # in the input layer's block; beyond that, a hub's neighbors are sampled
_MEAN_OF = 4096  # rows of a matrix


@dataclass(frozen=True)
class Effects:
    """What each of some inputs adds to the score, against an average input.

    kind   features, categories or embedding: of the nodes `rows` of the type `table`. edges: of the edges
           `rows` [n, 3], by source, destination and relation. head: the example's own features
    """

    kind: str
    table: str
    rows: np.ndarray
    values: np.ndarray  # [rows, columns]


@dataclass(frozen=True)
class _Input:
    kind: str
    table: str
    rows: np.ndarray
    x: Tensor
    mean: Tensor | float = 0.0


class Attribution:
    def __init__(self, setup: TrainingSetup, inferred: Inferred, device: torch.device) -> None:
        self._setup, self._graph, self._device = setup, setup.graph, device
        self._network, self._store, self._table = inferred.network.eval(), inferred.store, inferred.table
        self._subgraphs = seed_subgraphs(setup.recipe.sampler, setup.graph, self._network.depth)
        self._mean = cache(self._mean_of)

    @property
    def positive(self) -> int:
        """The positive one of a classifier's two classes."""
        positive = classifier_in(self._network.head).positive
        return 1 if positive is None else max(int(positive), 0)

    def _mean_of(self, kind: str, name: str = "") -> Tensor:
        graph = self._graph
        matrix = graph.features(name) if kind == "features" else graph.edge_features
        matrix = graph.rows.features if kind == "head" and graph.rows is not None else matrix
        assert matrix is not None
        some = matrix[:: len(matrix) // _MEAN_OF + 1]
        return torch.from_numpy(some.sum(0, dtype=np.float32) / max(len(some), 1)).to(self._device)

    def _blocks(self, seeds: Seeds) -> tuple[list[Block], Tensor]:
        if self._subgraphs:
            return self._subgraphs.sample(seeds, SAMPLE_KEY)
        nodes, positions = seeds.nodes.unique(return_inverse=True)
        neighborhoods, blocks = Neighborhoods(self._graph), list[Block]()
        for _ in range(self._network.depth):
            block = neighborhoods.sample(nodes, [max(_MOST_EDGES // len(nodes), 1)], SAMPLE_KEY)
            blocks.insert(0, block if seeds.excluded is None else seeds.excluded.remove_from(block))
            nodes = block.nodes
        return blocks, positions

    def path(
        self, example: ExampleTable, excluded: ExcludedEdges | None
    ) -> tuple[list[_Input], Callable[[list[Tensor]], Tensor]]:
        """One example's inputs, and the function from values for these to the head's outputs."""
        source, network, device = LabelledExamples(self._graph), self._network, self._device
        blocks, positions = self._blocks(Seeds(*source.seeds(example), excluded=excluded))
        blocks = [block.apply(lambda x: x.to(device)) for block in blocks]
        batch, nodes = self._store.gather(blocks[0].nodes), blocks[0].nodes.cpu().numpy()

        def at(places: Tensor | None) -> np.ndarray:
            return nodes if places is None else nodes[places.cpu().numpy()]

        embedded = self._table.fetch(batch.rows) if network.inputs.layout.embedded else self._table.shard
        inputs = [_Input("embedding", "", at(batch.row_positions), embedded.to(device))]
        for part in batch.features:
            inputs.append(
                _Input(
                    "features",
                    part.node_type,
                    at(part.positions),
                    dense(part.x),
                    self._mean("features", part.node_type),
                )
            )
        tables: list[Any] = []
        for part, own_tables in zip(batch.features, network.inputs.categories, strict=False):
            if part.codes is not None:
                inputs.append(
                    _Input("categories", part.node_type, at(part.positions), torch.ones_like(part.codes).float())
                )
                tables.append(own_tables)
        for block in blocks:
            if block.edge_features is not None:
                relation = torch.zeros_like(block.indices) if block.relation is None else block.relation
                edges = torch.stack([block.nodes[block.indices], block.nodes[block.destinations], relation.long()], 1)
                inputs.append(_Input("edges", "", edges.cpu().numpy(), block.edge_features, self._mean("edges")))
        described = [] if self._graph.labels is None else [x.to(device) for x in source.described(example)]
        if width := example.features.shape[1]:
            inputs.append(_Input("head", "", np.zeros(1, int), described[0][:, :width], self._mean("head")))

        def outputs(values: list[Tensor]) -> Tensor:
            given = iter(values)
            rows, features = next(given), [replace(part, x=next(given)) for part in batch.features]
            with ExitStack() as hooks:
                for own_tables in tables:
                    for table, share in zip(own_tables, next(given).T, strict=True):
                        hooks.enter_context(table.register_forward_hook(_scaled_by(share)))
                changed = [x if x.edge_features is None else replace(x, edge_features=next(given)) for x in blocks]
                ends = network(changed, replace(batch, features=features), rows).index_select(0, positions.to(device))
            if self._graph.labels is None:
                return (self._setup.recipe.task.queries(ends[:1]) * ends[1:]).sum(1)
            own = [torch.cat([next(given), described[0][:, width:]], 1), *described[1:]] if width else described
            return network.head(head_inputs(ends, *own)).flatten()

        return inputs, outputs

    @torch.no_grad()
    def of_average_inputs(self, example: ExampleTable, excluded: ExcludedEdges | None) -> Tensor:
        """The head's outputs if only the example's links, and their ages, are its own."""
        inputs, outputs = self.path(example, excluded)
        return outputs([_between(each, 0) for each in inputs])

    def effects(
        self,
        example: ExampleTable,
        excluded: ExcludedEdges | None,
        score_of: Callable[[Tensor], Callable[[Tensor], Tensor]],
        steps: int,
    ) -> tuple[list[Effects], Callable[[Tensor], Tensor], float]:
        """`score_of(outputs)` gives the score to explain. Returns the effects, that score, and its value at the mean.

        The effects add up to the score's change from there, up to the error of integrating in so many `steps`.
        """
        inputs, outputs = self.path(example, excluded)
        with torch.no_grad():
            score = score_of(outputs([each.x for each in inputs]))
            start = float(score(outputs([_between(each, 0) for each in inputs])))
        totals = [torch.zeros_like(each.x) for each in inputs]
        for step in range(steps):
            values = [_between(each, (step + 0.5) / steps).requires_grad_() for each in inputs]
            with torch.enable_grad():
                gradients = torch.autograd.grad(score(outputs(values)), values, materialize_grads=True)
            totals = [total + gradient / steps for total, gradient in zip(totals, gradients, strict=True)]
        return list(_effects(inputs, totals)), score, start


def _scaled_by(share: Tensor) -> Callable[[nn.Module, object, Tensor], Tensor]:
    return lambda module, codes, rows: rows * share[:, None]


def _between(each: _Input, share: float) -> Tensor:
    return (each.mean + share * (each.x - each.mean)).detach()


def _effects(inputs: list[_Input], gradients: list[Tensor]) -> Iterator[Effects]:
    for each, gradient in zip(inputs, gradients, strict=True):
        if each.x.numel():
            values = (gradient * (each.x - each.mean)).detach().cpu().numpy()
            yield Effects(
                each.kind, each.table, each.rows, values.sum(1, keepdims=True) if each.kind == "embedding" else values
            )
