"""A sampler's keys that take `auto`."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import distgnn
from distgnn import DataLoader, NeighborSampler, Pairs

EDGES = np.unique(np.random.default_rng(0).integers(100, size=(2, 4000)), axis=1)


def first_batch(graph, seeds, sampler):
    return next(iter(DataLoader(graph, seeds, sampler, 16, layers=2)))


@pytest.mark.parametrize(
    "sampler",
    [
        NeighborSampler("auto"),
        distgnn.ClusterSampler(parts="auto", parts_per_subgraph="auto"),
        distgnn.SaintSampler(budget="auto"),
        distgnn.EgoSampler(steps="auto", positions=0),
    ],
)
def test_the_computed_values_draw_the_batches_that_auto_does(sampler):
    graph = distgnn.Graph.from_edges(EDGES)
    values = sampler.computed(graph, 2, 16)
    assert all(isinstance(value, int) for value in values.values())
    auto, given = (first_batch(graph, np.arange(100), each) for each in (sampler, replace(sampler, **values)))
    assert auto.blocks[0].edges.tolist() == given.blocks[0].edges.tolist()


def test_auto_samples_by_time_only_where_the_seeds_have_times():
    rows = pd.DataFrame({"src": EDGES[0], "dst": EDGES[1], "time": np.arange(EDGES.shape[1])})
    graph = distgnn.prepare({"data": "tables", "data.edges": rows, "task": "link"})
    assert first_batch(graph, Pairs(), NeighborSampler(3)).blocks[0].age is not None
    assert first_batch(graph, Pairs(graph.split("train")[:5]), NeighborSampler(3)).blocks[0].age is None
