"""Contrastive pretraining: its loss and metrics, and an encoder that carries to another graph."""

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import torch

import distgnn
from distgnn.data import stage
from distgnn.distributed.world import World
from distgnn.system.errors import UserError
from distgnn.tasks.task import Outputs
from tests.cases import CPU, NODES, QUICK, exported, random_tables, setup_of, trainer_of, typed_tables

SMALL = QUICK | {"sampler.nodes": 8, "sampler.eval_draws": 1, "model.hidden": 16}


def edges(network, prefix=""):
    frame = pd.DataFrame([(f"{prefix}{u}", f"{prefix}{v}") for u, v in network.edges], columns=["src", "dst"])
    return {"data": "tables", "data.edges": stage(frame)}


def test_the_loss_is_infonce_in_both_directions():
    objective = setup_of(NODES | {"task": "contrast", "task.temperature": 0.2}).objective
    objective.world, rows = World(CPU), torch.randn(10, 4, requires_grad=True)
    examples = objective.example_source.sample(0, np.arange(5), slice(None)).examples
    assert torch.equal(examples.nodes[0::2], examples.nodes[1::2]) and examples.draws.tolist() == [0, 1] * 5
    scores = (torch.cosine_similarity(rows[0::2, None], rows[None, 1::2], 2) / 0.2).exp()
    expected = -sum((scores.diagonal() / scores.sum(axis)).log().mean() for axis in (0, 1)) / 2
    found = objective.loss(examples, rows, None, None)
    torch.testing.assert_close(*((x, torch.autograd.grad(x, rows)) for x in (found, expected)))


def test_equal_embeddings_are_at_chance_and_distinct_ones_are_perfect():
    objective, world = setup_of(NODES | {"task": "contrast"}).objective, World(CPU)
    count = objective.size("val")
    equal = objective.evaluate("val", Outputs(lambda nodes: torch.ones(len(nodes), 3), world), 1000)
    chance = {"loss": np.log(count), "accuracy": 1 / count, "mrr": np.mean(1 / np.arange(1, count + 1))}
    assert equal == pytest.approx(chance, rel=1e-4)
    distinct = objective.evaluate("val", Outputs(lambda nodes: torch.eye(300)[nodes], world), 1000)
    assert (distinct["accuracy"], distinct["mrr"]) == pytest.approx((1, 1))
    degrees = objective.graph.in_degree[objective.graph.nodes("val")]
    assert objective.baseline("val", world, 1000)[1]["accuracy"] == pytest.approx(len(set(degrees)) / count)


def test_all_types_train_whatever_their_labels_but_no_held_out_or_isolated_node():
    for options in typed_tables(), random_tables() | {"data.val_fraction": 0.2}:
        setup = setup_of(options | {"task": "contrast"})
        graph, sampler = setup.graph, setup.objective.example_source
        seeds = sampler.sample(0, np.arange(sampler.num_examples), slice(None)).examples.nodes.tolist()
        held_out = {*graph.nodes("val"), *graph.nodes("test")}
        assert held_out and set(seeds) == set(np.flatnonzero(graph.in_degree)) - held_out
        assert graph.labels is None and not setup.layout.embedded and setup.layout.featured


@pytest.mark.parametrize("sampler", ["neighbor", "cluster"])
def test_another_sampler_is_refused(sampler):
    with pytest.raises(UserError, match="Set sampler=ego"):
        setup_of(NODES | {"task": "contrast", "sampler": sampler})


def test_an_encoder_from_bare_edges_serves_and_classifies_another_graph(tmp_path):
    options = SMALL | edges(nx.powerlaw_cluster_graph(400, 2, 0.5, seed=0)) | {"task": "contrast"}
    run = distgnn.train(options | {"train.batch_size": 64, "train.epochs": 8, "run.dir": tmp_path / "pretrained"})
    assert run.metrics["test"]["mrr"] > run.metrics["baseline"]["test"]["mrr"]
    ids, rows = exported(run.dir / "embeddings", "node")
    assert len(ids) == 400 and np.linalg.norm(rows, axis=1) == pytest.approx(1, abs=1e-5)

    featured = SMALL | NODES | {"sampler": "ego", "train.init_from": run.dir, "train.max_steps": 1}
    with pytest.raises(UserError, match=r"set inputs\.use=structure"):
        distgnn.train(featured | {"run.dir": tmp_path / "refused"})
    distgnn.train(featured | {"inputs.use": "structure", "run.dir": tmp_path / "structure"})

    # Every node has two edges, so only its subgraph tells a ring of three from a ring of six.
    rings = nx.disjoint_union_all([nx.cycle_graph(size) for size in [3, 3, 6] * 10])
    nodes = pd.DataFrame([(f"n{node}", f"in {3 if count else 6}") for node, count in nx.triangles(rings).items()])
    other = edges(rings, "n") | {"data.nodes": stage(nodes.set_axis(["id", "label"], axis=1)), "sampler": "ego"}
    frozen = {"train.init_from": run.dir, "train.encoder_lr": 0, "train.lr": 0.1, "train.epochs": 24}
    tuned = distgnn.train(SMALL | other | frozen | {"run.dir": tmp_path / "tuned"})
    assert tuned.metrics["test"]["accuracy"] == 1
    newer = edges(nx.disjoint_union(nx.cycle_graph(3), nx.cycle_graph(6)), "new") | {"data.nodes": None}
    predicted = distgnn.load(tuned.dir, newer).predict().to_pandas().sort_values("id")
    assert predicted["label"].tolist() == ["in 3"] * 3 + ["in 6"] * 6


def test_two_draws_hide_different_features_and_none_of_the_structure(tmp_path):
    trainer, seen = trainer_of(NODES | {"task": "contrast"}, tmp_path), []
    network, batch = trainer.state.network, next(trainer.way.loader.sample(range(1)))
    network.model.layers[0].register_forward_pre_hook(lambda layer, arguments: seen.append(arguments[1]))
    network(batch.blocks, trainer.store.gather(batch.blocks[0].nodes), None)
    hidden = seen[0][: batch.blocks[0].num_seeds, :8] == 0
    assert (hidden[0::2] != hidden[1::2]).float().mean() == pytest.approx(0.5, abs=0.05)
    assert torch.equal(seen[0][:, 8:], batch.blocks[0].structure)


def test_an_encoder_leaves_features_out_where_it_is_told_to():
    options = NODES | {"task": "contrast"}
    assert [setup_of(options | {"inputs.use": use}).layout.model_width for use in ("auto", "structure")] == [40, 32]
    with pytest.raises(UserError, match="sampler=ego"):
        _ = setup_of(NODES | {"inputs.use": "structure"}).layout


def test_only_this_task_hides_features():
    tasks = [{"task": "contrast", "task.feature_dropout": 0.3}, {"task": "classify", "sampler": "ego"}]
    assert [setup_of(NODES | task).network().feature_dropout.p for task in tasks] == [0.3, 0]
