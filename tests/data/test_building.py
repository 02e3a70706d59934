"""The stored arrays, held to dictionaries and dense matrices."""

from collections import defaultdict
from dataclasses import dataclass

import networkx as nx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from distgnn.data import Demo, Source, Synthetic, TargetSpec, prepare, raw_graph
from distgnn.data.build import merging
from distgnn.data.features.structure import laplacian_positions
from distgnn.data.out_of_core import chunked
from distgnn.data.raw_graph import RawEdges, RawGraph, RawNodes, pack, reverse_name
from distgnn.data.sources.interactions import keep_core
from distgnn.system.errors import UserError
from tests.data.graphs import NODES, PAIRS, ids, messages, pairs, stored_for


@dataclass(frozen=True, kw_only=True)
class Listed(Source):
    """Relations as (name, source type, destination type, rows of (source, destination, weight, split))."""

    relations: list
    weighted: bool = False
    size: int = 6

    def learnable(self):
        return "pairs within a type"

    def read(self, target_spec):
        found = RawGraph({name: RawNodes(name, self.size) for name in "ab"}, {}, main=self.relations[0][0])
        for name, src, dst, rows in self.relations:
            left, right, weight, split = np.array(rows, np.int64).reshape(-1, 4).T
            edges = RawEdges(name, src, dst, pack(left, right), reverse_name(name, src, dst, self.directed))
            edges.split = split.astype(np.int8)
            if self.weighted:
                edges.weight = weight.astype(np.float32)
            found.edges[name] = edges
        return found


def expected_edges(rows, same_type, symmetric):
    """pair → (split, weight)."""
    merged = {}
    for pair in {row[:2] for row in rows if not (same_type and row[0] == row[1])}:
        split = min(row[3] for row in rows if row[:2] == pair)
        merged[pair] = split, sum(row[2] for row in rows if row[:2] == pair and row[3] == split)
    if not symmetric:
        return merged
    both = defaultdict(list)
    for pair, value in merged.items():
        both[min(pair), max(pair)].append(value)
    return {pair: (min(each)[0], np.mean([w for s, w in each if s == min(each)[0]])) for pair, each in both.items()}


ROW = st.tuples(st.integers(0, 5), st.integers(0, 5), st.integers(1, 4), st.sampled_from([0, 0, 0, 1, 2]))


@settings(max_examples=60)
@given(st.lists(ROW, max_size=40), st.lists(ROW, max_size=20), *[st.booleans()] * 4)
def test_the_store_holds_exactly_the_merged_training_edges(within, across, directed, loops, weighted, swap):
    relations = [("in", "a", "a", [(0, 1, 1, 0), *within]), ("to", "b", "a", [(2, 2, 1, 0), *across])]
    relations = relations[::-1] if swap else relations
    source = Listed(relations=relations, directed=directed, self_loops=loops, weighted=weighted, val_fraction=0)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(chunked, "CHUNK", 3)  # so that every loop meets the borders of chunks
        graph = prepare(source, PAIRS)

    wanted = {(str(node), name, str(node)): 1 for name in ("in", "b_loop") for node in range(6) if loops}
    for name, src, dst, rows in relations:
        merged = expected_edges(rows, src == dst, src == dst and not directed)
        for (left, right), (split, weight) in merged.items():
            if split == 0:
                wanted[str(left), name, str(right)] = weight if weighted else 1
                if not directed:
                    wanted[str(right), name if src == dst else f"rev_{name}", str(left)] = weight if weighted else 1
        for code, part in enumerate(("train", "val", "test")) if name == relations[0][0] else ():
            known = {pair[::-1] for pair, (split, _) in merged.items() if src == dst and split < code}
            own = sorted(pair for pair, (split, _) in merged.items() if split == code and pair not in known)
            assert (graph.pairs(part) % 6).tolist() == [list(pair) for pair in own]
    assert messages(graph) == wanted

    dst = np.repeat(np.arange(12), np.diff(graph.indptr))
    order = list(zip(dst, graph.relation, graph.indices, strict=True))
    assert order == sorted(order)
    dense = np.zeros((12, len(graph.schema.relations), 12))
    dense[dst, graph.relation, graph.indices] = 1 if graph.weight is None else graph.weight
    np.testing.assert_allclose(graph.in_degree, dense.sum((1, 2)))
    np.testing.assert_allclose(graph.out_degree, dense.sum((0, 1)))
    for number, relation in enumerate(graph.schema.relations):
        assert relation.reverse is None or (dense[:, number] == dense[:, relation.reverse].T).all()


def test_the_largest_node_indices_sort_with_their_split():
    top = 2**31 - 2
    edges = RawEdges("e", "a", "b", pack(np.array([top, 1, top]), np.array([top, top, 0])), None)
    edges.split = np.array([2, 1, 0], np.int8)
    merging.sort(edges)
    assert [end.tolist() for end in raw_graph.ends(edges.pairs)] == [[1, top, top], [top, 0, top]]
    assert edges.split.tolist() == [1, 0, 2]


def test_a_relation_that_mirrors_the_target_carries_no_held_out_pair():
    rows = [(0, 1, 1, 0), (0, 2, 1, 2), (3, 1, 1, 0)]
    mirrored = [(right, left, 1, 0) for left, right, _, _ in rows]
    source = Listed(relations=[("buys", "a", "b", rows), ("sold", "b", "a", mirrored)], val_fraction=0)
    wanted = {("0", "buys", "1"), ("3", "buys", "1"), ("1", "sold", "0"), ("1", "sold", "3")}
    assert messages(prepare(source, PAIRS)).keys() == wanted


@given(st.sets(st.tuples(st.integers(0, 9), st.integers(0, 9)), min_size=25, max_size=60), st.integers(1, 3))
def test_the_k_core_is_that_of_networkx(rows, k):
    core = nx.k_core(nx.Graph([(("user", user), ("item", item)) for user, item in rows]), k)
    wanted = {(user, item) for user, item in rows if core.has_edge(("user", user), ("item", item))}
    edges = RawEdges("interacts", "user", "item", pack(*np.array([*rows, *rows]).T), None)
    found = RawGraph({name: RawNodes(name, 10) for name in ("user", "item")}, {"interacts": edges})
    if not wanted:
        with pytest.raises(UserError, match=r"data\.k_core"):
            keep_core(found, k)
        return
    keep_core(found, k)
    users, items = (found.nodes[name].ids.cast("int64").to_pylist() for name in ("user", "item"))
    assert {(users[user], items[item]) for user, item in zip(*raw_graph.ends(edges.pairs), strict=True)} == wanted
    assert len(users) + len(items) == len(core)


@pytest.mark.parametrize("size", [30, 900])
def test_laplacian_positions_are_the_first_eigenvectors_above_zero(size):
    parts = [nx.random_geometric_graph(size, 2 / size**0.5, seed=0), nx.path_graph(2), nx.empty_graph(2)]
    graph = nx.disjoint_union_all(parts)
    links = nx.to_scipy_sparse_array(graph, format="csr")
    laplacian = nx.normalized_laplacian_matrix(graph).toarray()
    values = np.linalg.eigvalsh(laplacian)
    positions = laplacian_positions(links.indptr, links.indices, 4)
    np.testing.assert_allclose(laplacian @ positions, positions * values[values > 1e-9][:4], atol=1e-3)
    np.testing.assert_allclose(positions.T @ positions / len(graph), np.eye(4), atol=1e-4)
    assert not positions[-2:].any()


def test_structural_inputs_of_a_tiny_graph_are_padded_and_ignore_held_out_edges():
    rows = [(0, 1, 1, 0), (2, 3, 1, 2)]
    source = Listed(relations=[("in", "a", "a", rows)], val_fraction=0, degree_encoding=2, laplacian_positions=3)
    wanted = np.zeros((6, 5))
    wanted[:2, 0], wanted[:2, 2] = 1, [6**0.5, -(6**0.5)]
    np.testing.assert_allclose(prepare(source, PAIRS).features("a"), wanted, atol=1e-6)


@pytest.mark.parametrize("kind", ["nodes", "interactions"])
def test_a_synthetic_graph_has_the_size_asked_for_with_hubs_and_communities(kind):
    graph = prepare(Synthetic(kind=kind, nodes=2000, edges=30_000, features=5, classes=4), NODES)
    assert (graph.num_nodes, graph.num_edges, graph.schema.node_types[0].feature_width) == (2000, 30_000, 5)
    assert graph.in_degree.max() > 8 * np.median(graph.in_degree)
    labelled = len(graph.labels)
    links = np.zeros((2000, 2000), np.float32)
    links[np.repeat(np.arange(2000), np.diff(graph.indptr)), graph.indices] = 1
    votes = (links[:labelled] @ links[:, :labelled] * (1 - np.eye(labelled))) @ np.eye(4)[graph.labels]
    assert (votes.argmax(1) == graph.labels).mean() > 0.9


def test_a_synthetic_graph_follows_its_seed(empty_cache, monkeypatch):
    first = stored_for(Synthetic(nodes=50, edges=1000, multilabel=True), NODES)
    monkeypatch.setenv("DISTGNN_CACHE", str(empty_cache / "other"))
    assert stored_for(Synthetic(nodes=50, edges=1000, multilabel=True), NODES) == first
    assert stored_for(Synthetic(nodes=50, edges=1000, multilabel=True, seed=1), NODES) != first
    assert {sum(row) for row in first["labels.npy"]} == {1, 2}


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"nodes": 2**31}, "limit"),
        ({"nodes": 10**9, "edges": 10**12}, "limit"),
        ({"nodes": 20, "edges": 400}, "data.edges"),
        ({"classes": 1}, "data.classes"),
        ({"val_fraction": 0.5, "test_fraction": 0.5}, "data.val_fraction"),
        ({"laplacian_positions": 10**6}, "data.laplacian_positions"),
    ],
)
def test_impossible_options_are_refused_before_any_work(keys, message):
    with pytest.raises(UserError, match=message):
        Synthetic(**keys)


@pytest.mark.parametrize(
    "source", [Demo(), Synthetic(nodes=300, edges=3000), Synthetic(nodes=99, edges=2000, directed=True)]
)
def test_no_held_out_pair_carries_a_message_in_either_direction(source):
    graph = prepare(source, PAIRS)
    edges = set(
        zip(graph.indices.tolist(), np.repeat(np.arange(graph.num_nodes), np.diff(graph.indptr)).tolist(), strict=True)
    )
    held = {tuple(pair) for split in ("val", "test") for pair in graph.pairs(split).tolist()}
    assert 0.15 < len(held) / (len(held) + len(graph.pairs("train"))) < 0.25
    assert not edges & (held | {pair[::-1] for pair in held})
    assert edges >= {tuple(pair) for pair in graph.pairs("train").tolist()}


def test_refit_and_everything_move_examples_but_no_node():
    source = Demo(nodes=100, edges=900)
    plain, refit = prepare(source, PAIRS), prepare(source, TargetSpec("pairs", refit=True))
    assert pairs(refit, "train") == pairs(plain, "train", "val") > pairs(plain, "train")
    assert pairs(refit, "test") == pairs(plain, "test") and not pairs(refit, "val")
    everything = prepare(source, TargetSpec("pairs", everything=True))
    assert pairs(everything, "train") == pairs(plain) and everything.num_edges == 900
    assert ids(plain) == ids(refit) == ids(everything)


@pytest.mark.parametrize("refit", [False, True])
def test_the_inductive_graph_has_only_the_edges_among_training_nodes(refit):
    source = Synthetic(nodes=100, edges=900)
    whole, part = prepare(source, NODES), prepare(source, TargetSpec("nodes", inductive=True, refit=refit))
    train = {str(node) for split in ("train", "val")[: 1 + refit] for node in whole.nodes(split)}
    assert messages(part).keys() == {edge for edge in messages(whole) if {edge[0], edge[2]} <= train}
    assert ids(part) == ids(whole) and part.nodes("test").tolist() == whole.nodes("test").tolist()
