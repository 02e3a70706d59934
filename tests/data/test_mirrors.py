"""No relation gives away a pair of the target relation, held out or in a step's batch."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.sparse import coo_array

import distgnn
from distgnn import DataLoader, Graph, NeighborSampler, Pairs
from distgnn.sampling.examples.labelled import LabelledExamples
from tests.data.graphs import messages, pairs

USERS = 60
USER_ITEM, ITEM_USER = {"src_type": "user", "dst_type": "item"}, {"src_type": "item", "dst_type": "user"}


class AllEdges(distgnn.BlockSampler):
    def select(self, block, layer):
        return torch.ones(block.num_edges, dtype=torch.bool)


class AllNodes(distgnn.SubgraphSampler):
    subgraphs_per_step = 1

    def nodes(self, graph, random):
        return np.arange(graph.num_nodes)


def random_pairs(seed, count, nodes=USERS, prefixes="ui"):
    numbers = np.random.default_rng(seed).integers(nodes, size=(count, 2))
    rows = [(f"{prefixes[0]}{src}", f"{prefixes[1]}{dst}") for src, dst in numbers if src != dst]
    return pd.DataFrame(rows, columns=["src", "dst"]).drop_duplicates(ignore_index=True)


def turned(rows):
    return rows.rename(columns={"src": "dst", "dst": "src"})


def shop(buys, other, other_types=USER_ITEM, label=None, **keys):
    edges = {"buys": {"path": buys, **USER_ITEM}, "other": {"path": other, **other_types}}
    edges["buys"] |= {"edge_label": label} if label else {}
    keys = {key.replace("__", "."): value for key, value in keys.items()}
    return {
        "data": "tables",
        "data.edges": edges,
        "task": "classify" if label else "link",
        "task.target": "buys",
    } | keys


def unordered(rows):
    return {frozenset(row) for row in (zip(rows.src, rows.dst, strict=True) if hasattr(rows, "src") else rows)}


def joined_by(graph, relation):
    return {frozenset((src, dst)) for src, name, dst in messages(graph) if name.removeprefix("rev_") == relation}


def passing(blocks):
    return unordered(edge for block in blocks for edge in block.nodes[block.edge_index].T.tolist())


BUYS = random_pairs(0, 300)
MIRRORS = {
    "a reverse that lacks a row": (turned(BUYS)[1:], ITEM_USER),
    "a copy": (BUYS, USER_ITEM),
    "reviews of a few purchases": (turned(BUYS)[::6], ITEM_USER),
    "views, most of them no purchase": (pd.concat([BUYS[30:], random_pairs(1, 900)]), USER_ITEM),
    "a third of each in common": (pd.concat([BUYS[::3], random_pairs(1, 200)]), USER_ITEM),
}


@pytest.mark.parametrize("multigraph", [False, True])
@pytest.mark.parametrize("mirror", MIRRORS)
def test_a_mirror_loses_the_held_out_pairs_and_nothing_else(mirror, multigraph):
    other, types = MIRRORS[mirror]
    graph = distgnn.prepare(shop(BUYS, other.drop_duplicates(), types, data__multigraph=multigraph))
    held_out = unordered(pairs(graph, "val", "test"))
    assert joined_by(graph, "other") == unordered(other) - held_out
    [count] = [count for reason, count in graph.report["dropped"].items() if "mirror" in reason]
    assert count == len(unordered(other) & held_out) > 0


@pytest.mark.parametrize("directed", [(False, False), (True, True), (True, False), (False, True)])
def test_a_mirror_within_one_node_type_is_found_in_either_direction(directed):
    follows = random_pairs(0, 300, prefixes="uu")
    other = pd.concat([follows[:100], turned(follows[100:200])])
    types = {"src_type": "user", "dst_type": "user"}
    edges = {"follows": {"path": follows, "directed": directed[0], **types}}
    edges["other"] = {"path": other, "directed": directed[1], **types}
    graph = distgnn.prepare({"data": "tables", "data.edges": edges, "task": "link", "task.target": "follows"})
    assert joined_by(graph, "other") == unordered(other) - unordered(pairs(graph, "val", "test")) != unordered(other)


def test_a_relation_that_shares_pairs_only_by_chance_keeps_all_its_edges():
    other = random_pairs(1, 900)
    graph = distgnn.prepare(shop(BUYS, other))
    assert unordered(other) & unordered(pairs(graph, "test"))
    assert joined_by(graph, "other") == unordered(other) and not any(
        "mirror" in each for each in graph.report["dropped"]
    )


def test_refitting_returns_the_mirrors_of_validation_pairs():
    graph = distgnn.prepare(shop(BUYS, BUYS, train__refit="only"))
    assert joined_by(graph, "other") == unordered(BUYS) - unordered(pairs(graph, "test"))


def test_under_a_split_by_time_a_mirror_keeps_the_edges_from_before_it():
    buys, views = BUYS.assign(time=1000 + BUYS.index), BUYS.assign(time=BUYS.index)
    graph = distgnn.prepare(shop(buys, views, task="recommend", data__split="time"))
    assert pairs(graph, "test") and joined_by(graph, "other") == unordered(views)
    graph = distgnn.prepare(shop(buys, BUYS, task="recommend", data__split="time"))
    assert joined_by(graph, "other") == unordered(pairs(graph, "train"))


def typed_pyg():
    transforms, data = (pytest.importorskip(f"torch_geometric.{name}") for name in ("transforms", "data"))
    graph = data.HeteroData()
    graph["user"].num_nodes = graph["item"].num_nodes = 30
    graph["user", "buys", "item"].edge_index = torch.from_numpy(EDGES)
    return Graph.from_pyg(transforms.ToUndirected()(graph))


def typed_dgl():
    edges = {("user", "buys", "item"): tuple(EDGES), ("item", "bought_by", "user"): tuple(EDGES[::-1, 1:])}
    return Graph.from_dgl(pytest.importorskip("dgl").heterograph(edges))


EDGES = np.unique(np.random.default_rng(0).integers(30, size=(2, 200)), axis=1)
GRAPHS = {
    "tables": lambda: distgnn.prepare(shop(BUYS, turned(BUYS)[1:], ITEM_USER)),
    "pyg": typed_pyg,
    "dgl": typed_dgl,
    "scipy": lambda: Graph.from_scipy(coo_array((np.ones(EDGES.shape[1]), EDGES), shape=(30, 31))),
}
SAMPLERS = {
    "neighbor": NeighborSampler([-1, -1]),
    "cluster": distgnn.ClusterSampler(parts=2, subgraphs_per_step=1),
    "saint": distgnn.SaintSampler(subgraphs_per_step=1),
    "ego": distgnn.EgoSampler(nodes=32, positions=0),
    "own blocks": AllEdges(),
    "own subgraphs": AllNodes(),
}


def leaks(graph, sampler, exclude=True):
    """How many of a batch's pairs pass a message in it."""
    seeds = Pairs(relation=graph.schema.relations[0].name, exclude=exclude)
    batch = next(iter(DataLoader(graph, seeds, sampler, 32, layers=2)))
    own = unordered(batch.output_nodes[torch.stack([batch.src, batch.dst], 1)].tolist())
    return len(own & passing(batch.blocks))


@pytest.mark.parametrize(
    ("source", "sampler"), [*(("tables", each) for each in SAMPLERS), *((each, "neighbor") for each in [*GRAPHS][1:])]
)
def test_a_batchs_pairs_pass_no_message_in_any_relation(source, sampler):
    graph = GRAPHS[source]()
    assert leaks(graph, SAMPLERS[sampler]) == 0 < leaks(graph, SAMPLERS[sampler], exclude=False)


def test_steps_on_a_graph_of_an_earlier_format_hide_what_they_did(tmp_path):
    folder = shutil.copytree(GRAPHS["tables"]().path, tmp_path / "graph")
    manifest = json.loads((folder / "graph.json").read_text())
    (folder / "graph.json").write_text(json.dumps(manifest | {"format": 1}))
    graph = Graph(folder)
    assert [graph.schema.relations[each].name for each in graph.relations_to_hide(0)] == ["buys", "rev_buys"]
    assert leaks(graph, SAMPLERS["neighbor"]) > 0


def with_labels(rows):
    return rows.assign(late=np.random.default_rng(2).integers(2, size=len(rows)))


def examples_and_blocks(graph, sampler=SAMPLERS["neighbor"], size=16):
    for batch in DataLoader(graph, LabelledExamples(graph), sampler, size, layers=2):
        yield batch.output_nodes[batch.examples[0].nodes].view(-1, 2).tolist(), batch.blocks


@pytest.mark.parametrize("multigraph", [False, True])
def test_a_labelled_row_never_sees_a_complaint_about_it(multigraph):
    orders = with_labels(BUYS)
    complaints = turned(BUYS[orders.late == 1])
    graph = distgnn.prepare(shop(orders, complaints, ITEM_USER, "late", data__multigraph=multigraph))
    assert joined_by(graph, "other") == unordered(complaints) & unordered(pairs(graph, "train"))
    for own, blocks in examples_and_blocks(graph):
        assert passing(blocks) and not unordered(own) & passing(blocks)


def test_a_row_of_a_multigraph_never_sees_itself_listed_the_other_way():
    rows = with_labels(pd.DataFrame({"src": range(50), "dst": range(1, 51)}))
    keys = {"data.edges": pd.concat([rows, turned(rows)]), "data.edge_label": "late", "data.multigraph": True}
    for own, blocks in examples_and_blocks(distgnn.prepare({"data": "tables", **keys}), size=4):
        assert not unordered(own) & passing(blocks)


def mirror_ages(graph, own, block):
    """The ages of the edges of "other" that join the one example's two nodes."""
    names = [relation.name.removeprefix("rev_") for relation in graph.schema.relations]
    edges = zip(block.nodes[block.edge_index].T.tolist(), block.relation.tolist(), block.age.tolist(), strict=True)
    return {age for edge, relation, age in edges if names[relation] == "other" and set(edge) == set(own)}


@pytest.mark.parametrize(("delay", "seen"), [(None, set()), (0, set()), (0.5, set()), (-0.5, {0.5})])
def test_in_time_an_example_sees_its_mirror_only_if_that_is_earlier(delay, seen):
    orders = with_labels(BUYS[:40]).assign(time=np.arange(40.0))
    other = BUYS[1:40] if delay is None else BUYS[:40].assign(time=orders.time + delay)
    graph = distgnn.prepare(shop(orders, turned(other[:-1]), ITEM_USER, "late", sampler__temporal=True))
    found = []
    for [own], blocks in examples_and_blocks(graph, NeighborSampler(-1, temporal=True), 1):
        assert mirror_ages(graph, own, blocks[-1]) == seen
        found += [graph.schema.relations[each].name for each in blocks[-1].relation.tolist()]
    assert "other" in found  # those of earlier orders


def test_an_undated_mirror_follows_the_last_row_of_its_pair():
    orders = with_labels(pd.concat([BUYS[:20]] * 2)).assign(time=np.arange(40.0))
    graph = distgnn.prepare(shop(orders, BUYS[:19], label="late", sampler__temporal=True))
    for [own], blocks in examples_and_blocks(graph, NeighborSampler(-1, temporal=True), 1):
        assert not mirror_ages(graph, own, blocks[-1])


def test_rows_that_temporal_sampling_reads_are_not_reported_as_dropped():
    buys = pd.concat([BUYS, BUYS[:20]]).assign(time=np.arange(len(BUYS) + 20))
    graph = distgnn.prepare(shop(buys, buys.assign(time=buys.time + 0.5)[1:], sampler__temporal=True))
    assert len(graph.history.indices) == 2 * (2 * len(buys) - 1) and not graph.report["dropped"]


def test_random_pairs_with_a_reverse_that_lacks_a_row_are_recommended_by_chance(tmp_path):
    buys = random_pairs(0, 1600, nodes=400)
    keys = shop(buys, turned(buys)[1:], ITEM_USER, task="recommend", launch__threads=1, run__dir=tmp_path)
    chance = 20 / 400
    recall = distgnn.train(keys).metrics["test"]["recall@20"]
    assert abs(recall - chance) < 3 * np.sqrt(chance / 100)
