"""The drop-in loaders, as far as they can be checked without pyg-lib."""

import inspect
import subprocess
import sys

import pytest
import torch
import torch_geometric.loader
from torch_geometric.data import Data
from torch_geometric.nn import GraphSAGE, to_hetero

from distgnn import UserError, pyg
from distgnn.ops.backends.choice import use_backend
from distgnn.pyg import LinkNeighborLoader, NeighborLoader
from tests.docs import ROOT
from tests.pyg.batches import RATES, comparable, drawn_cases, loader_of, plain, typed, whole_cases


def edges_of(loader):
    return [[store.e_id.tolist() for store in batch.edge_stores] for batch in loader]


@pytest.mark.parametrize("name", pyg.__all__)
def test_the_arguments_are_pygs_in_order_and_default(name):
    ours, theirs = (inspect.signature(getattr(module, name)).parameters for module in (pyg, torch_geometric.loader))
    assert [(x.name, x.default) for x in ours.values()] == [(x.name, x.default) for x in theirs.values()]


@pytest.mark.parametrize("options", [{}, {"disjoint": True}, {"subgraph_type": "induced"}])
def test_with_all_neighbors_a_model_gives_repeated_seeds_their_full_graph_outputs(options):
    data, model, seeds = plain(), GraphSAGE(9, 4, 2), torch.tensor([3, 3, 8, 0, 3, 8, 20])
    [batch] = NeighborLoader(data, [-1, -1], seeds, batch_size=7, **options)
    assert torch.equal(batch.n_id[: batch.batch_size], seeds) and batch.input_id.tolist() == list(range(7))
    torch.testing.assert_close(model(batch.x, batch.edge_index)[:7], model(data.x, data.edge_index)[seeds])


def test_a_trimmed_model_gives_the_same_outputs():
    model, [batch] = GraphSAGE(9, 4, 3), NeighborLoader(plain(), [2, 2, 2], [5, 5, 1], batch_size=3)
    hops = {"num_sampled_nodes_per_hop": batch.num_sampled_nodes, "num_sampled_edges_per_hop": batch.num_sampled_edges}
    torch.testing.assert_close(model(batch.x, batch.edge_index, **hops)[:3], model(batch.x, batch.edge_index)[:3])


def test_a_typed_model_gives_both_ends_of_a_link_their_full_graph_outputs():
    data = typed().node_type_subgraph(["user", "item"])
    model = to_hetero(GraphSAGE(9, 4, 2), data.metadata())
    whole = model(data.x_dict, data.edge_index_dict)
    for batch in LinkNeighborLoader(data, [-1, -1], RATES, batch_size=9):
        out, pairs = model(batch.x_dict, batch.edge_index_dict), data[RATES].edge_index[:, batch[RATES].input_id]
        for kind, places, nodes in zip(("user", "item"), batch[RATES].edge_label_index, pairs, strict=True):
            torch.testing.assert_close(out[kind][places], whole[kind][nodes])


def test_a_batch_has_the_users_attributes_as_they_are_when_it_is_made():
    data = plain()
    loader = NeighborLoader(data, [2, 2], batch_size=8, transform=lambda batch: batch.update({"twice": batch.x * 2}))
    data.later, data.learned, data.half = torch.rand(30, 16), torch.rand(30, 8, requires_grad=True), data.x.half()
    for batch in loader:
        for name in ("x", "y", "mask", "tokens", "later", "learned", "half"):
            assert torch.equal(batch[name], data[name][batch.n_id]), name
        assert torch.equal(batch.n_id[batch.edge_index], data.edge_index[:, batch.e_id])
        assert torch.equal(batch.edge_attr, data.edge_attr[batch.e_id]) and torch.equal(batch.twice, batch.x * 2)
        assert batch.title == data.title and batch.learned.requires_grad
    assert data.x.shape == (30, 9)


def test_the_loaders_own_fields_replace_attributes_of_their_names():
    data = plain().update({"batch": torch.zeros(30, 8), "input_id": torch.zeros(30, 8)})
    [batch] = NeighborLoader(data, [0], [4, 5], batch_size=2, disjoint=True)
    assert batch.batch.tolist() == batch.input_id.tolist() == [0, 1]


@pytest.mark.parametrize("dtype", [torch.int64, torch.float32])
@pytest.mark.parametrize("strategy", ["uniform", "last"])
def test_a_seed_sees_its_edges_up_to_its_own_time_and_no_later_one(strategy, dtype):
    data, seeds, times = plain(8, 70), torch.arange(8), torch.tensor([0, 9, 3, 5, -1, 4, 7, 2])
    data.edge_time = data.edge_time.to(dtype) + 2**20
    options = {"time_attr": "edge_time", "temporal_strategy": strategy, "batch_size": 8}
    [batch] = NeighborLoader(data, [3, 2], seeds, times + 2**20, **options)
    src, dst = batch.batch[batch.edge_index]
    assert torch.equal(src, dst) and (batch.edge_time <= batch.seed_time[dst]).all()
    for seed in seeds:
        past = data.edge_time[(data.edge_index[1] == seed) & (data.edge_time <= batch.seed_time[seed])].sort().values
        drawn = batch.edge_time[batch.edge_index[1] == seed]
        assert len(drawn) == min(len(past), 3) and (strategy == "uniform" or torch.equal(drawn, past[-3:]))


@pytest.mark.parametrize(("name", "case"), drawn_cases().items(), ids=drawn_cases())
def test_a_seed_fixes_the_batches_on_either_backend_and_each_pass_draws_anew(name, case):
    def passes(seed):
        torch.manual_seed(seed)
        loader = loader_of(pyg, case, shuffle=True)
        return [edges_of(loader) for _ in range(5)]

    first = passes(0)
    with use_backend("torch"):
        assert passes(0) == first
    assert passes(1) != first and first != [first[0]] * 5


def test_a_generator_alone_fixes_the_neighbors_and_negatives_and_leaves_torchs_state_alone():
    def batches(seed):
        options = {"shuffle": True, "generator": torch.Generator().manual_seed(seed), "neg_sampling": "binary"}
        return edges_of(LinkNeighborLoader(plain(), [1, 1], batch_size=16, **options))

    state, first = torch.manual_seed(1).get_state(), batches(0)
    assert torch.equal(torch.get_rng_state(), state)
    torch.manual_seed(2)
    assert batches(0) == first != batches(1)


@pytest.mark.parametrize("context", ["fork", pytest.param("spawn", marks=pytest.mark.slow)])
@pytest.mark.filterwarnings("ignore:.*(fork|worker processes)")
def test_workers_repeat_from_a_seed_also_after_this_process_has_sampled(context):
    def batches():
        torch.manual_seed(0)
        options = {"num_workers": 2, "multiprocessing_context": context, "shuffle": True}
        return list(NeighborLoader(data, [2, 2], batch_size=4, **options))

    data = plain()
    list(NeighborLoader(data, [2], batch_size=30))
    found = batches()
    assert edges_of(found) == edges_of(batches())
    for batch in found:
        assert torch.equal(batch.x, data.x[batch.n_id])
        assert torch.equal(batch.n_id[batch.edge_index], data.edge_index[:, batch.e_id])


@pytest.mark.slow
@pytest.mark.parametrize("name", ["rates links, edge time, labelled binary", "typed nodes, edge time"])
def test_lightning_can_make_a_loader_anew_with_its_own_sampler_and_loses_no_argument(name):
    remake = pytest.importorskip("lightning.pytorch.utilities.data")._update_dataloader
    loader = loader_of(pyg, whole_cases()[name])
    remade = remake(loader, [0, 1, 2, 3])
    first, second = ((torch.manual_seed(0), next(iter(each)))[1] for each in (loader, remade))
    assert comparable(first.to_dict()) == comparable(second.to_dict()) and len(remade) == 1
    assert remade.neighbor_sampler is loader.neighbor_sampler


def changed(**fields):
    return plain().update(fields)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: NeighborLoader((None, None), [2]), r"\(FeatureStore, GraphStore\) pair is not supported"),
        (lambda: NeighborLoader(changed(adj_t=torch.eye(30).to_sparse()), [2]), "not support data.adj_t"),
        (lambda: NeighborLoader(plain(), [2], directed=False, disjoint=True), '"induced" is not supported with disj'),
        (lambda: NeighborLoader(plain(), [2], time_attr="time", weight_attr="edge_weight"), "weight_attr is not supp"),
        (lambda: NeighborLoader(plain(), [2], subgraph_type="both"), "subgraph_type is 'both'"),
        (lambda: NeighborLoader(plain(), [2], temporal_strategy="first"), "temporal_strategy is 'first'"),
        (lambda: NeighborLoader(plain(), 10), "num_neighbors cannot be 10"),
        (lambda: NeighborLoader(plain(), [2.5]), "num_neighbors cannot be"),
        (lambda: NeighborLoader(typed(), {RATES: [2]}, "user"), "Missing number of neighbors"),
        (lambda: NeighborLoader(typed(), [2]), "input_nodes is one of its types"),
        (lambda: NeighborLoader(typed(), [2], ("users", [0])), "The types are user, item"),
        (lambda: NeighborLoader(plain(), [2], [30]), "input_nodes has node 30"),
        (lambda: NeighborLoader(plain(), [2], [-1]), "input_nodes has node -1"),
        (lambda: NeighborLoader(plain(), [2], torch.ones(30)), "input_nodes is torch.float32"),
        (lambda: NeighborLoader(changed(edge_index=torch.tensor([[30], [0]])), [2]), r"edge_index\[0\] has node 30"),
        (lambda: NeighborLoader(changed(edge_index=torch.zeros(5, 2)), [2]), r"shape \[2, edges\]"),
        (lambda: NeighborLoader(plain(), [2], time_attr="when"), '"when", which no nodes or edges have'),
        (lambda: NeighborLoader(plain(), [2], time_attr="edge_time"), "Give their times as input_time"),
        (lambda: NeighborLoader(plain(), [2], [4, 5], torch.arange(30), time_attr="time"), "for each of 2 entries"),
        (lambda: NeighborLoader(changed(time=torch.zeros(30) / 0), [2], time_attr="time"), "data.time has a NaN"),
        (lambda: NeighborLoader(plain(), [2], weight_attr="w"), '"w", which no edges have'),
        (lambda: NeighborLoader(changed(w=-torch.ones(70)), [2], weight_attr="w"), "data.w has a negative"),
        (lambda: LinkNeighborLoader(plain(), [2], edge_label=torch.ones(71)), "edge_label has 71 rows"),
        (lambda: LinkNeighborLoader(typed(), [2], (RATES, torch.tensor([[11], [9]]))), r"index\[1\] has node 9"),
    ],
)
def test_what_is_wrong_or_not_supported_is_refused_by_name(call, message):
    with pytest.raises(UserError, match=message):
        call()


def test_a_graph_without_edges_gives_its_seeds():
    [batch] = NeighborLoader(Data(x=torch.rand(3, 8), edge_index=torch.empty(2, 0).long()), [2, 2], batch_size=3)
    assert batch.num_sampled_nodes == [3, 0, 0] and batch.edge_index.shape == (2, 0)


@pytest.mark.slow
def test_the_pretend_device_draws_the_cpus_batches_where_the_graph_fits():
    subprocess.run([sys.executable, "-m", "tests.pyg.on_device"], cwd=ROOT, check=True)
