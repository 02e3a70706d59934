import numpy as np
import pandas as pd
import pytest
import torch

import distgnn
from distgnn import UserError
from distgnn.data import stage
from distgnn.sampling.batch import Examples
from tests.cases import LOG, NO_HOLDOUT, NODES, QUICK, batches_of, dense_adjacency, edges_of, setup_of, typed_tables

SAMPLERS = [{"sampler": "neighbor"}, {"sampler": "cluster", "sampler.parts": 16}, {"sampler": "saint"}]
BPR = {"task.loss": "bpr", "task.negatives": 3}


def drawn(setup, batch):
    """Per Examples: anchors, positives and negatives as global nodes."""
    return [
        setup.objective.example_source.parts(examples, batch.blocks[-1].nodes[examples.nodes])
        for examples in batch.examples
    ]


def pair_set(graph, split):
    return set(map(tuple, graph.pairs(split).tolist()))


@pytest.mark.parametrize("sampler", SAMPLERS)
@pytest.mark.parametrize("how", ["uniform", "popularity"])
@pytest.mark.parametrize("directed", [False, True])
def test_positives_are_training_pairs_and_negatives_are_other_items(sampler, how, directed):
    setup, batches = batches_of(LOG | BPR | sampler | {"task.negative_sampling": how, "data.directed": directed})
    train, items, count = pair_set(setup.graph, "train"), setup.graph.schema.node_type("item"), 0
    for users, positives, negatives in drawn(setup, batches.sample(0, slice(0, 100))):
        assert ((negatives >= items.start) & (negatives < items.stop)).all()
        for user, positive, others in zip(users.tolist(), positives.tolist(), negatives.tolist(), strict=True):
            assert (user, positive) in train
            assert not any((user, other) in train for other in others)
            count += 1
    assert count > 50


def test_popular_items_are_drawn_more_often_only_when_asked():
    means = {}
    for how in ("uniform", "popularity"):
        setup, batches = batches_of(
            LOG | BPR | {"task.negative_sampling": how, "task.negative_power": 1, "train.batch_size": 2000}
        )
        [(_, _, negatives)] = drawn(setup, batches.sample(0, slice(0, 2000)))
        means[how] = setup.graph.in_degree[negatives.flatten()].mean()
    degrees = setup.graph.in_degree[setup.graph.schema.node_type("item").start :]
    assert means["uniform"] == pytest.approx(degrees.mean(), rel=0.1)
    assert means["popularity"] > 1.15 * means["uniform"]


@pytest.mark.parametrize("loss", ["bpr", "softmax"])
def test_a_user_who_has_every_item_adds_no_loss(loss):
    log = pd.DataFrame([("all", item) for item in range(50)] + [("one", 0)], columns=["user", "item"])
    setup, batches = batches_of({"data": "interactions", "data.path": stage(log), "task.loss": loss} | NO_HOLDOUT)
    batch = batches.sample(0, slice(0, 51))
    [examples], [(users, _, _)] = batch.examples, drawn(setup, batch)
    outputs = torch.randn(len(examples.nodes), 4, generator=torch.Generator().manual_seed(0), requires_grad=True)
    setup.objective.loss(examples, outputs, None, None).backward()
    full = users == setup.graph.ids("user").to_pylist().index("all")
    assert full.sum() == 50
    assert outputs.grad[:51][full].abs().max() == 0
    assert outputs.grad[:51][~full].abs().max() > 0


def test_bpr_is_the_papers_loss_and_stays_finite_at_huge_scores():
    objective = setup_of(LOG | {"task.loss": "bpr", "task.l2": 0.1}).objective
    examples = Examples(torch.arange(6), torch.tensor([0.5, 0.5]))
    rows = torch.tensor([[1.0, 2], [0, 1], [3, 1], [1, 1], [0, 1], [2, 2]])
    expected = -torch.tensor([5.0 - 2, 1 - 2]).sigmoid().log().mean() + 0.1 / 2 * rows.square().sum() / 2
    assert objective.loss(examples, rows, None, lambda: rows.square().sum(1)) == pytest.approx(expected)
    assert objective.loss(examples, rows * 1e4, None, lambda: torch.zeros(6)) == pytest.approx(0.5e8)


def test_bpr_learns_from_the_mean_of_its_negatives_or_from_the_hardest():
    examples, rows = Examples(torch.arange(5), torch.ones(1)), torch.tensor([[2.0], [1], [0], [3], [-1]])
    losses = -torch.tensor([2.0 - 0, 2 - 6, 2 + 2]).sigmoid().log()
    for hardest, expected in ((False, losses.mean()), (True, losses[1])):
        objective = setup_of(LOG | BPR | {"task.hardest": hardest}).objective
        assert objective.loss(examples, rows, None, None) == pytest.approx(expected)
    with pytest.raises(UserError, match=r"task\.loss=bpr"):
        setup_of(LOG | {"task.hardest": True})


def test_with_a_temperature_bpr_scores_by_cosine_and_the_export_gets_lengths():
    setup = setup_of(LOG | BPR | {"task.temperature": 0.16})
    examples, rows = Examples(torch.arange(5), torch.ones(1)), torch.tensor([[2.0, 0], [3, 4], [0, 9], [4, 3], [-7, 0]])
    expected = -((0.6 - torch.tensor([0, 0.8, -1])) / 0.16).sigmoid().log().mean()
    assert setup.objective.loss(examples, rows, None, None) == pytest.approx(expected)
    lengths = setup.recipe.task.lengths(setup.graph)
    torch.testing.assert_close(lengths, (1 + torch.tensor(setup.graph.in_degree)) ** 0.1)


@pytest.mark.parametrize("data", [LOG, NODES | {"task": "recommend"}, LOG | {"data.directed": True}])
def test_the_softmax_equals_its_formula_with_known_pairs_left_out(data):
    setup, batches = batches_of(data | {"task.negatives": 200, "task.temperature": 0.2, "train.batch_size": 30})
    batch = batches.sample(0, slice(0, 30))
    [examples], [(users, items, negatives)] = batch.examples, drawn(setup, batch)
    table = torch.randn(setup.graph.num_nodes, 6, generator=torch.Generator().manual_seed(0), requires_grad=True)
    loss = setup.objective.loss(examples, table[torch.cat([users, items, negatives])], None, None)

    unit, repeats = torch.nn.functional.normalize(table), examples.targets[0].exp()
    known = (dense_adjacency(setup.graph).T + torch.eye(len(table)))[users][:, negatives] > 0
    own = ((unit[users] * unit[items]).sum(1) / 0.2).exp()
    expected = -(own / (own + ((unit[users] @ unit[negatives].T / 0.2).exp() * repeats * ~known).sum(1))).log().mean()
    assert known.any() and repeats.sum() == pytest.approx(200)
    torch.testing.assert_close(loss, expected)
    torch.testing.assert_close(*(torch.autograd.grad(value, table)[0] for value in (loss, expected)))


@pytest.mark.parametrize("walk_length", [1, 3])
@pytest.mark.parametrize("sampler", SAMPLERS)
def test_no_target_or_held_out_edge_carries_a_message_in_either_direction(sampler, walk_length):
    setup, batches = batches_of(NODES | sampler | {"task": "link", "task.walk_length": walk_length})
    held_out = pair_set(setup.graph, "val") | pair_set(setup.graph, "test")
    mine = batches.sample(0, slice(0, 40 if sampler["sampler"] == "neighbor" else 1))
    whole = batches.sample(0, slice(0, batches.global_size(0))) if sampler["sampler"] == "neighbor" else mine
    [(anchors, positives, _)] = drawn(setup, whole)
    targets = set(zip(anchors.tolist(), positives.tolist(), strict=True))
    for block in mine.blocks:
        carried = set(edges_of(block))
        assert len(carried) > 50 and len(targets) > 5
        assert not (carried | {(v, u) for u, v in carried}) & (targets | held_out)
    adjacent = np.mean([float(dense_adjacency(setup.graph)[u, v]) for u, v in list(targets)[:40]])
    assert adjacent == 1 if walk_length == 1 else adjacent < 1


def test_hiding_keeps_each_nodes_total_weight_and_spares_other_relations():
    options = typed_tables() | {"task": "link", "task.target": "buys", "sampler.fanouts": -1, "train.batch_size": 20}
    setup, batches = batches_of(options)
    block = batches.sample(0, slice(0, 20)).blocks[0]
    for index, relation in enumerate(setup.graph.schema.relations):
        part = block.of_relation(index)
        totals = torch.zeros(part.num_dst).index_add_(0, part.destinations, part.scale)
        assert totals[totals > 0] == pytest.approx(part.dst_degree[totals > 0])
        assert part.dst_degree.sum() - part.num_edges == (20 if "buys" in relation.name else 0)


def test_the_directed_decoder_tells_an_edge_from_its_reverse_in_scores_and_lists(tmp_path):
    """Five groups stand in a ring, and each points at the next."""
    random = np.random.default_rng(0)
    src = random.integers(200, size=3000)
    edges = pd.DataFrame({"src": src, "dst": (src + 1 + 5 * random.integers(40, size=3000)) % 200})
    options = QUICK | {"data": "tables", "data.edges": edges, "task": "link", "task.decoder": "directed"}
    with pytest.raises(UserError, match=r"data\.directed=true"):
        distgnn.train(options | {"run.dir": tmp_path})
    run = distgnn.train(options | {"data.directed": True, "train.epochs": 6, "train.lr": 0.01, "run.dir": tmp_path})
    test = run.split("test").to_pandas().set_axis(["src", "dst"], axis=1)
    there, back = (run.score(pairs)["score"].to_numpy() for pairs in (test, test.set_axis(["dst", "src"], axis=1)))
    assert (there > back).mean() > 0.95
    lists = run.recommend(k=3).to_pandas()
    assert ((lists["item"].astype(int) - lists["user"].astype(int)) % 5 == 1).mean() > 0.95
    assert run.score(lists[["user", "item"]])["score"].to_numpy() == pytest.approx(lists["score"].to_numpy(), abs=1e-4)
