"""The public loader, table and layer-wise pass, as a user's loop calls them."""

from itertools import count, islice

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn
from torch.utils.data._utils.pin_memory import pin_memory

import distgnn
from distgnn import DataLoader, Graph, NeighborSampler, Pairs, ShardedEmbedding, UserError
from distgnn.distributed.world import World
from tests.cases import CPU, NODES, QUICK, dense_adjacency, edges_of, scalars, typed_tables

SIZE = 60
SAMPLERS = [
    NeighborSampler([3, 3]),
    distgnn.ClusterSampler(parts=4),
    distgnn.SaintSampler(budget=30, subgraphs_per_step=1),
]


@pytest.fixture(scope="module")
def graph():
    generator = torch.Generator().manual_seed(0)
    edges = torch.randint(SIZE - 2, (2, 200), generator=generator)
    edges = torch.cat([edges, edges.flip(0)], 1).unique(dim=1)
    x, y = torch.randn(SIZE, 4, generator=generator), torch.arange(SIZE) % 3
    return Graph.from_edges(edges[:, edges[0] != edges[1]], x=x, y=y)


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_a_batch_has_the_features_labels_and_edges_of_its_nodes(graph, sampler):
    seeds, adjacency = torch.arange(0, SIZE, 2), dense_adjacency(graph)
    for batch in DataLoader(graph, seeds, sampler, 8, layers=2):
        assert np.array_equal(batch.x, graph.features("node")[batch.input_nodes])
        examples = batch.weight > 0
        assert torch.equal(examples, batch.output_nodes % 2 == 0)
        assert torch.equal(batch.y[examples], batch.output_nodes[examples] % 3) and batch.y.dtype == torch.int64
        for block in batch.blocks:
            src, dst = block.nodes[block.edge_index]
            assert adjacency[dst, src].all() and block.edge_index[1].max() < block.num_dst


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_the_average_over_ranks_is_one_ranks_loss_also_where_some_have_nothing(graph, sampler):
    def losses(rank, size):
        loader = DataLoader(graph, torch.arange(7), sampler, 3, layers=2, distributed=World(CPU, rank, size))
        return [float((batch.weight * (batch.y + batch.x[: len(batch.y), 0])).sum()) for batch in loader]

    assert np.mean([losses(rank, 4) for rank in range(4)], 0) == pytest.approx(losses(0, 1), abs=1e-6)


def test_an_epoch_has_each_seed_once_in_an_order_that_the_epoch_decides(graph):
    def order(loader):
        return torch.cat([batch.output_nodes for batch in loader]).tolist()

    mask = torch.arange(SIZE) >= 40
    loader = DataLoader(graph, mask, NeighborSampler([2]), 8)
    first, second = order(loader), order(loader)
    assert sorted(first) == sorted(second) == list(range(40, SIZE)) and first != second and len(loader) == 3
    loader.set_epoch(0)
    assert order(loader) == first and order(loader.steps(range(4, 6))) == second[8:]
    assert order(DataLoader(graph, [5, 3, 9], NeighborSampler([2]), 2, shuffle=False)) == [5, 3, 9]


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_pairs_are_edges_that_carry_no_message_and_negatives_are_no_edges(graph, sampler):
    adjacency = dense_adjacency(graph)
    for batch in DataLoader(graph, Pairs(negatives=3), sampler, 32, layers=2):
        src, dst, negatives = (batch.output_nodes[each] for each in (batch.src, batch.dst, batch.negatives))
        assert len(src) == len(batch.weight) > 0 and negatives.shape == (len(src), 3)
        assert adjacency[dst, src].all() and not adjacency[negatives, src[:, None]].any()
        carried = {frozenset(edge) for block in batch.blocks for edge in edges_of(block)}
        assert not carried & set(map(frozenset, zip(src.tolist(), dst.tolist(), strict=True)))


def test_given_pairs_may_be_rows_or_an_edge_index(graph):
    pairs = torch.tensor([[0, 1], [2, 3], [4, 5]])
    for given in (pairs, Pairs(pairs.T, negatives=0)):
        [batch] = DataLoader(graph, given, NeighborSampler([2]), shuffle=False)
        assert torch.equal(batch.output_nodes[torch.stack([batch.src, batch.dst], 1)].sort().values, pairs)


def test_a_pair_batch_has_its_pairs_rows_and_labels_on_every_rank(graph):
    pairs, labels, rows = torch.arange(SIZE - 2).view(-1, 2).flip(1), torch.arange(29) / 2, []
    for rank in range(2):
        seeds = Pairs(pairs.T, labels=labels, negatives=2)
        for batch in DataLoader(graph, seeds, NeighborSampler([2]), 8, distributed=World(CPU, rank, 2)):
            assert torch.equal(batch.output_nodes[torch.stack([batch.src, batch.dst], 1)], pairs[batch.rows])
            assert torch.equal(batch.y, labels[batch.rows]) and batch.negatives.shape == (len(batch.y), 2)
            rows += batch.rows.tolist()
    assert sorted(rows) == list(range(29)) != rows
    [unlabelled] = DataLoader(graph, pairs, NeighborSampler([2]), shuffle=False)
    assert unlabelled.y is None and unlabelled.rows.tolist() == list(range(29))


@pytest.mark.parametrize("split", [None, "train", "test"])
def test_a_split_of_labelled_edges_brings_its_labels(split):
    ends = np.unique(np.random.default_rng(0).integers(30, size=(200, 2)), axis=0)
    frame = pd.DataFrame(
        {"src": ends[:, 0], "dst": ends[:, 1], "kind": np.where(ends[:, 0] < ends[:, 1], "up", "down")}
    )
    graph = distgnn.prepare({"data": "tables", "data.edges": frame, "data.edge_label": "kind"})
    ids = np.array(graph.ids("node").to_pylist(), int)
    [batch] = DataLoader(graph, Pairs(split and graph.split(split), negatives=0), NeighborSampler([2]))
    src, dst = batch.output_nodes[batch.src], batch.output_nodes[batch.dst]
    assert torch.equal(torch.stack([src, dst], 1), graph.split(split or "train")[batch.rows])
    assert np.array_equal(np.array(graph.classes)[batch.y] == "up", ids[src] < ids[dst])


def become_second_of_two_ranks(monkeypatch):
    answers = {"is_initialized": True, "get_rank": 1, "get_world_size": 2, "get_backend_config": "cpu:gloo"}
    for name, value in answers.items():
        monkeypatch.setattr(torch.distributed, name, lambda value=value: value)


def test_a_table_that_was_made_before_the_process_group_does_not_train_apart_on_each_rank(monkeypatch):
    table, own = ShardedEmbedding(5, 2), ShardedEmbedding(5, 2, distributed=False)
    become_second_of_two_ranks(monkeypatch)
    with pytest.raises(UserError, match="made before the process group"):
        table(torch.tensor([1]))
    assert torch.equal(own(torch.tensor([1])), table.requires_grad_(False)(torch.tensor([1])))


def test_the_rank_is_found_when_an_iteration_starts(graph, monkeypatch):
    loader = DataLoader(graph, torch.arange(8), NeighborSampler([2]), shuffle=False)
    become_second_of_two_ranks(monkeypatch)
    [batch] = loader
    assert batch.output_nodes.tolist() == [4, 5, 6, 7] and batch.weight.tolist() == [0.25] * 4


@pytest.mark.parametrize("done", range(8))
def test_a_loader_with_a_saved_state_goes_on_with_the_next_batch(graph, done):
    def endless(loader):
        return (batch.output_nodes.tolist() for _ in count() for batch in loader)

    loader, resumed, told = (DataLoader(graph, torch.arange(10), NeighborSampler([2]), 4) for _ in range(3))
    list(islice(batches := endless(loader), done))
    for each in (resumed, told):
        each.load_state_dict(loader.state_dict())
    rest_of_epoch = iter(told)
    told.sampler.set_epoch(done // 3)  # in Lightning's order
    expected = list(islice(batches, 6))
    assert list(islice(endless(resumed), 6)) == expected
    assert [batch.output_nodes.tolist() for batch in rest_of_epoch] == expected[: 3 - done % 3]


@pytest.mark.parametrize("seeds", [torch.arange(9), Pairs([[0, 1], [2, 3], [4, 5]], labels=[1, 0, 1])])
def test_moving_or_pinning_a_batch_takes_all_its_tensors_and_only_its_rows(graph, seeds, monkeypatch):
    [batch] = DataLoader(graph, seeds, NeighborSampler([1]))
    moved = batch.to("meta")
    assert type(moved) is type(batch) and moved.features[0].x.shape == batch.x.shape != (SIZE, 4)
    assert all(x.is_meta for x in (moved.x, moved.y, moved.weight, moved.input_nodes, moved.blocks[0].indices))
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda x: x.to("meta"))  # only a GPU's torch can pin
    assert pin_memory(batch).x.is_meta and torch.equal(batch.to("cpu").y, batch.y)


def test_a_typed_graphs_features_come_by_type_and_each_layer_has_its_own_key():
    typed = distgnn.prepare(typed_tables())
    batch = next(iter(DataLoader(typed, typed.split("train"), distgnn.SaintSampler(), layers=2)))
    block, users = batch.blocks[0], typed.schema.node_type("user")
    rows = block.nodes[block.positions("user", block.num_src)] - users.start
    assert list(batch.x) == ["user"] and np.array_equal(batch.x["user"], typed.features("user")[rows])
    assert [block.of_relation(0).key for block in batch.blocks] == [block.key for block in batch.blocks]
    assert batch.blocks[0].key != batch.blocks[1].key


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda graph: DataLoader(torch.zeros(2, 3), [0], SAMPLERS[0]), "Tensor is no distgnn.Graph"),
        (lambda graph: DataLoader(graph, [0], [10, 10]), "is no sampler"),
        (lambda graph: DataLoader(graph, [0], SAMPLERS[1]), "layers=2"),
        (lambda graph: DataLoader(graph, [0], SAMPLERS[0], layers=3), "2 entries for a model of 3"),
        (lambda graph: DataLoader(graph, [SIZE], SAMPLERS[0]), "nodes 0 to 59"),
        (lambda graph: DataLoader(graph, [-1], SAMPLERS[0]), "nodes 0 to 59"),
        (lambda graph: DataLoader(graph, ["a"], SAMPLERS[0]), "Give node indices"),
        (lambda graph: DataLoader(graph, [1, 1], SAMPLERS[0]), "more than once"),
        (lambda graph: DataLoader(graph, [], SAMPLERS[0]), "no seeds"),
        (lambda graph: DataLoader(graph, [0], SAMPLERS[0], 0), "batch_size cannot be 0"),
        (lambda graph: DataLoader(graph, Pairs([[0, SIZE]]), SAMPLERS[0]), "nodes 0 to 59"),
        (lambda graph: DataLoader(graph, Pairs([[0, 1]]), SAMPLERS[2], layers=1), "list of other pairs"),
        (lambda graph: DataLoader(graph, Pairs(labels=[1]), SAMPLERS[0]), "Give both"),
        (lambda graph: DataLoader(graph, Pairs([[0, 1]], labels=[1, 0]), SAMPLERS[0]), "for each of the 1 pairs"),
        (lambda graph: DataLoader(graph, Pairs([[0, 1]], labels=["a"]), SAMPLERS[0]), "Give a number"),
        (lambda graph: DataLoader(graph, [0], SAMPLERS[0]).load_state_dict({"epoch": 1}), "is no state"),
        (lambda graph: distgnn.SaintSampler(kind="walks"), "kind cannot be"),
        (lambda graph: distgnn.infer(graph, [lambda block, h: h[:1]]), "row per destination"),
        (lambda graph: distgnn.infer(graph, [lambda block, h: h], torch.zeros(3, 3)), "each of 60 nodes"),
        (lambda graph: ShardedEmbedding(5, 2)(torch.tensor([5])), "rows 0 to 4"),
        (lambda graph: ShardedEmbedding(5, 2)(torch.tensor([-1])), "rows 0 to 4"),
    ],
)
def test_a_mistake_is_named(graph, call, message):
    with pytest.raises(UserError, match=message):
        call(graph)


@pytest.mark.parametrize("memory_gb", [2, 1e-6])
def test_infer_equals_pygs_full_graph_forward_and_leaves_the_mode_alone(graph, memory_gb):
    pyg = pytest.importorskip("torch_geometric.nn")
    layers = nn.ModuleList([pyg.GATConv(4, 3, heads=2, dropout=0.5), pyg.SAGEConv(6, 2)])
    found = distgnn.infer(graph, layers, activation=torch.relu, memory_gb=memory_gb)
    assert layers[0].training and not found.requires_grad
    edge_index, x = dense_adjacency(graph).T.nonzero().T, torch.tensor(graph.features("node"))
    expected = layers.eval()[1](layers[0](x, edge_index).relu(), edge_index)
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(distgnn.infer(graph, layers, x, nodes=[7, 2], activation=torch.relu), expected[[7, 2]])


def test_a_table_inside_a_model_is_saved_with_it_and_refuses_another_ranks_shard():
    model, other = (nn.ModuleDict({"table": ShardedEmbedding(9, 2, seed=seed)}) for seed in (0, 1))
    loss = model["table"](torch.tensor([[1, 2], [2, 5]])).sum()
    model["table"].zero_grad()
    loss.backward()
    model["table"].step()
    assert model["table"].state["mean"][:, 0].nonzero().flatten().tolist() == [1, 2, 5]
    other.load_state_dict(model.state_dict())
    assert not list(model.parameters()) and other["table"].steps == 1
    torch.testing.assert_close(other["table"].state, model["table"].state, rtol=0, atol=0)
    with pytest.raises(UserError, match="shard of rank 1 of 2"):
        other["table"].load_state_dict(ShardedEmbedding(9, 2, distributed=World(CPU, 1, 2)).state_dict())


class FirstTwo(distgnn.BlockSampler):
    def select(self, block, layer):
        return torch.arange(block.num_edges) - block.indptr[block.destinations] < 2


class Half(distgnn.SubgraphSampler):
    def nodes(self, graph, random):
        return random.choice(graph.num_nodes, graph.num_nodes // 2)


def test_an_own_block_sampler_keeps_the_edges_that_it_selects_and_makes_up_their_weight(graph):
    [batch] = DataLoader(graph, [3, 8], FirstTwo(), layers=2)
    for block in batch.blocks:
        own = block.nodes[: block.num_dst].tolist()
        assert edges_of(block) == [
            (u, v) for v in own for u in graph.indices[graph.indptr[v] : graph.indptr[v + 1]][:2]
        ]
        assert torch.zeros(len(own)).index_add(0, block.destinations, block.scale) == pytest.approx(block.dst_degree)
    assert batch.blocks[1].num_src == batch.blocks[0].num_dst <= 6


@pytest.mark.parametrize("sampler", [FirstTwo, Half])
def test_an_own_sampler_class_trains(sampler, tmp_path, caplog):
    caplog.set_level("INFO", "distgnn")
    run = distgnn.train(QUICK | NODES | {"sampler": sampler, "train.epochs": 30, "run.dir": tmp_path})
    assert run.metrics["test"]["accuracy"] > 0.7 and sampler.__name__ in caplog.text


@pytest.mark.parametrize(("name", "arguments"), [("SGD", {"momentum": 0.9}), ("adamw", None), ("rmsprop", None)])
def test_a_torch_optimizer_trains_and_resumes_bit_for_bit(name, arguments, tmp_path):
    options = QUICK | NODES | {"train.epochs": 8, "train.weight_decay": 0.01}
    chosen = options | {"train.optimizer": name, "train.optimizer_args": arguments}
    distgnn.train(chosen | {"run.dir": tmp_path / "stopped", "train.max_steps": 3})
    resumed, whole = (distgnn.train(chosen | {"run.dir": tmp_path / each}) for each in ("stopped", "whole"))
    adam = distgnn.train(options | {"run.dir": tmp_path / "adam"})
    assert scalars(resumed.dir) == scalars(whole.dir) != scalars(adam.dir)
    assert scalars(whole.dir)[-1] < scalars(whole.dir)[0]


@pytest.mark.parametrize(
    ("keys", "message"),
    [({"train.optimizer": "lion"}, "adamw"), ({"train.optimizer_args": {"momentum": 1}}, "momentum")],
)
def test_a_wrong_optimizer_is_refused_before_anything_is_written(keys, message, tmp_path):
    with pytest.raises(UserError, match=message):
        distgnn.train(QUICK | NODES | keys | {"run.dir": tmp_path / "run"})
    assert not (tmp_path / "run").exists()
