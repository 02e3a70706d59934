"""Temporal sampling against filters of the user's own table."""

from collections import Counter

import numpy as np
import pandas as pd
import pytest
import torch

import distgnn
from distgnn.sampling.per_example import Seeds
from distgnn.system.errors import UserError
from tests.cases import NODES, payments

FRAME = payments(300, 12).assign(weight=lambda frame: frame["amount"] / 50)
BORN = pd.DataFrame({"id": range(12), "joined": [0, 0, 0, 0, 0, 0, 20, 20, 60, 90, 90, 200]})
TIMED = {"data": "tables", "data.edges": FRAME, "task": "link", "sampler.temporal": True, "data.scale": "none"}
TIMED |= {"data.edge_features": ["amount"]}
IN_TIME = {"task": "link", "sampler.temporal": True}
SHAPES = {
    "undirected": {},
    "directed": {"data.directed": True, "data.weight": "none"},
    "both ways": {"data.reverse_edges": True},
    "node times": {"data.directed": True, "data.nodes": BORN, "data.node_time": "joined"},
}


def messages(shape):
    """Each with the time from which its destination sees it, and from which it is in its source's out-degree."""
    rows = FRAME.assign(relation=0, weight=1.0) if shape == "directed" else FRAME.assign(relation=0)
    if shape in ("undirected", "both ways"):
        rows = pd.concat([rows, rows.assign(src=rows["dst"], dst=rows["src"], relation=int(shape == "both ways"))])
    born = BORN["joined"].to_numpy() * (shape == "node times")
    return rows.assign(
        seen=np.maximum(rows["time"], born[rows["src"]]), sent=np.maximum(rows["time"], born[rows["dst"]])
    )


def sampled(graph, sampler, nodes, times, key=0):
    seeds = Seeds(torch.tensor(nodes), torch.tensor(times, dtype=torch.float64))
    blocks, positions = sampler.per_example(graph, len(sampler.fanouts)).sample(seeds, key)
    return blocks, positions.tolist()


def in_edges(block, place):
    """(source, age, amount) of a destination's edges, in order."""
    own = slice(block.indptr[place], block.indptr[place + 1])
    amounts = block.edge_features[own, 0].double().round(decimals=2)
    return sorted(zip(block.nodes[block.indices[own]].tolist(), block.age[own].tolist(), amounts.tolist(), strict=True))


@pytest.mark.parametrize("shape", SHAPES)
def test_every_hop_sees_exactly_what_is_earlier_than_its_seed_with_the_degrees_of_that_time(shape):
    graph, rows = distgnn.prepare(TIMED | SHAPES[shape]), messages(shape)
    nodes, times = [3, 3, 7, 11, 0, 5], [40, 141, 40, FRAME["time"][200], 0, 1000]
    blocks, positions = sampled(graph, distgnn.NeighborSampler([-1, -1], temporal=True), nodes, times)
    assert blocks[-1].nodes[positions].tolist() == nodes
    time_of = dict(zip(positions, times, strict=True))
    for block in reversed(blocks):
        for place in range(block.num_dst):
            now = time_of[place]
            earlier = rows[(rows["dst"] == int(block.nodes[place])) & (rows["seen"] < now)]
            assert in_edges(block, place) == sorted(zip(earlier["src"], now - earlier["seen"], earlier["amount"]))  # noqa: B905
            assert block.dst_degree[place] == pytest.approx(earlier["weight"].sum(), rel=1e-5)
            if shape == "both ways":
                total = earlier.query("relation == 1")["weight"].sum()
                assert block.of_relation(1).dst_degree[place] == pytest.approx(total)
            for source in block.indices[block.indptr[place] : block.indptr[place + 1]].tolist():
                assert time_of.setdefault(source, now) == now
    for place, now in time_of.items():
        sent = rows[(rows["src"] == int(blocks[0].nodes[place])) & (rows["sent"] < now)]["weight"].sum()
        assert blocks[0].src_degree[place] == pytest.approx(sent or (shape == "node times" and 1) or 0, rel=1e-5)
    assert len(time_of) == blocks[0].num_src == len({(int(blocks[0].nodes[p]), now) for p, now in time_of.items()})


def test_latest_takes_the_youngest_edges_and_gives_them_the_whole_weight():
    graph, rows = distgnn.prepare(TIMED), messages("undirected")
    (block,), (place,) = sampled(graph, distgnn.NeighborSampler([4], temporal=True, latest=True), [2], [100])
    earlier = rows.query("dst == 2 and time < 100")
    assert [age for _, age, _ in sorted(in_edges(block, place), key=lambda edge: edge[1])] == sorted(
        100 - earlier["time"]
    )[:4]
    assert block.scale.sum() == pytest.approx(earlier["weight"].sum())


def test_a_uniform_draw_repeats_no_edge_and_favours_none():
    graph, sampler = distgnn.prepare(TIMED), distgnn.NeighborSampler([5], temporal=True)
    subgraphs, counts = sampler.per_example(graph, 1), Counter()
    degree = len(messages("undirected").query("dst == 2 and time < 100"))
    for key in range(600):
        (block,), _ = subgraphs.sample(Seeds(torch.tensor([2]), torch.tensor([100.0], dtype=torch.float64)), key)
        assert len(set(block.edges.tolist())) == 5
        counts.update(block.edges.tolist())
    expected = 600 * 5 / degree
    assert len(counts) == degree and block.correction.tolist() == pytest.approx([degree / 5] * 5)
    assert max(abs(count - expected) for count in counts.values()) < 4 * expected**0.5


def test_a_seeds_draw_does_not_depend_on_its_company():
    graph, sampler = distgnn.prepare(TIMED), distgnn.NeighborSampler([3], temporal=True)
    times = np.random.default_rng(0).integers(150, size=1500).tolist()  # more than one thread's share
    (together,), places = sampled(graph, sampler, [seed % 12 for seed in range(1500)], times)
    for seed in range(0, 1500, 100):
        (alone,), _ = sampled(graph, sampler, [seed % 12], [times[seed]])
        assert in_edges(alone, 0) == in_edges(together, places[seed])


def test_degrees_are_exact_at_a_hub_with_more_times_than_the_coarse_index_tells_apart():
    random = np.random.default_rng(0)
    times, nodes = np.sort(random.integers(90_000, size=100_000)), np.arange(100_000)
    frame = pd.DataFrame({"src": nodes % 1000 + 1, "dst": 0, "time": times})
    graph = distgnn.prepare({"data": "tables", "data.edges": frame.assign(dst=nodes // 99_000 * 2000)} | IN_TIME)
    asked = [-5, 10**6, *random.integers(90_000, size=3000).tolist()]
    (block,), places = sampled(graph, distgnn.NeighborSampler([1], temporal=True), [0] * len(asked), asked)
    assert block.dst_degree[places].tolist() == np.searchsorted(times[:99_000], asked).tolist()


def test_microseconds_apart_are_told_apart():
    start = pd.Timestamp("2024-05-01")
    frame = FRAME.assign(
        time=start + pd.to_timedelta(np.arange(len(FRAME)), "us"), src=0, dst=np.arange(len(FRAME)) + 1
    )
    graph = distgnn.prepare(TIMED | {"data.edges": frame})
    times = graph.pair_times("train")[:50].tolist()
    (block,), places = sampled(graph, distgnn.NeighborSampler([-1], temporal=True), [0] * 50, times)
    assert block.indptr.diff()[places].tolist() == list(range(50))


@pytest.mark.parametrize("seeds", ["nodes", "pairs"])
def test_the_public_loader_samples_in_time(seeds):
    nodes = BORN.assign(time=BORN["joined"] + 1, label=BORN["id"] % 2)[["id", "time", "label"]]
    options = TIMED | ({"task": "classify", "data.nodes": nodes} if seeds == "nodes" else {})
    graph, sampler = distgnn.prepare(options), distgnn.NeighborSampler([-1], temporal=True)
    loader = distgnn.DataLoader(graph, graph.split("train"), sampler, batch_size=1, shuffle=False)
    times = graph.node_time[graph.nodes("train")] if seeds == "nodes" else graph.pair_times("train")
    ages = [(time, batch.blocks[0].age) for time, batch in zip(times, loader, strict=True)]
    assert sum(len(age) for _, age in ages) and all(((age > 0) & (age <= time)).all() for time, age in ages)


def test_seeds_or_a_graph_without_times_are_refused():
    graph, sampler = distgnn.prepare(TIMED), distgnn.NeighborSampler([2], temporal=True)
    with pytest.raises(UserError, match="needs a time for each seed"):
        distgnn.DataLoader(graph, distgnn.Pairs(np.array([[0, 1], [2, 3], [4, 5]])), sampler)
    with pytest.raises(UserError, match="prepared with its times"):
        distgnn.DataLoader(distgnn.prepare(NODES), [0, 1], sampler)
    with pytest.raises(UserError, match="needs a time for each example"):
        distgnn.prepare(NODES | {"sampler.temporal": True})
