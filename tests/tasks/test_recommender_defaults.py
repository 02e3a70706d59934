import numpy as np
import pandas as pd
import pytest
import torch
from torch.nn.functional import normalize

import distgnn
from distgnn.data import stage
from distgnn.distributed.world import World
from distgnn.tasks.popularity import POWERS, best_power, smooth_recalls
from distgnn.tasks.task import Outputs
from tests.cases import (
    CPU,
    LOG,
    NO_HOLDOUT,
    QUICK,
    batches_of,
    dense_adjacency,
    exported,
    random_tables,
    scalars,
    setup_of,
    trainer_of,
    typed_tables,
)

SHORT = QUICK | LOG | {"model.hidden": 8, "train.epochs": 4, "train.batch_size": 1024, "eval.every": 1}


def started(options, folder):
    trainer = trainer_of({"task": "recommend"} | options, folder)
    random = trainer.state.table.state["weight"].clone()
    trainer.start_anew()
    return trainer.setup.graph, random, trainer.state.table.state["weight"]


@pytest.mark.parametrize(
    "options",
    [
        lambda: LOG,
        lambda: LOG | {"eval.memory_gb": 1e-5},
        lambda: random_tables(weighted=True),
        lambda: typed_tables() | {"task.target": "buys"},
    ],
    ids=["log", "on disk", "weights and isolated nodes", "features and side relations"],
)
def test_the_spectral_start_equals_dense_subspace_iteration(options, tmp_path):
    graph, random, table = started(options() | {"model.hidden": 4, "inputs.feature_gain": 1}, tmp_path)
    adjacency = dense_adjacency(graph).double()
    scale = adjacency.sum(1).clamp(min=1e-9).rsqrt()
    adjacency, x = scale[:, None] * adjacency * scale, random.double()
    for _ in range(4):
        u, _, v = torch.linalg.svd((adjacency + adjacency @ adjacency) @ x, full_matrices=False)
        x = u @ v * (len(x) / 4) ** 0.5
    expected = normalize(x + 0.02 * normalize(random)) * random.norm(dim=1, keepdim=True)
    torch.testing.assert_close(table, expected.float(), atol=1e-3, rtol=0)


def test_with_fewer_nodes_than_columns_the_start_does_not_amplify_rounding(tmp_path):
    log = stage(pd.DataFrame({"user": [0, 0, 1, 1, 2], "item": [0, 1, 1, 2, 2]}))
    options = {"data": "interactions", "data.path": log} | NO_HOLDOUT
    table, scaled = (started(options | {"inputs.init": init}, tmp_path)[2] for init in (0.05, 0.07))
    torch.testing.assert_close(normalize(table), normalize(scaled), atol=1e-4, rtol=0)


def test_the_start_is_random_if_asked_for_or_where_a_node_type_has_no_embeddings(tmp_path):
    for options in (
        LOG | {"inputs.start": "random"},
        typed_tables() | {"task.target": "buys", "inputs.use": {"user": "features"}},
    ):
        assert torch.equal(*started(options, tmp_path)[1:])


@pytest.mark.parametrize("power", [0.5, 1])
def test_negatives_are_drawn_in_proportion_to_a_power_of_their_pairs(power):
    rows = [(user, item) for item, users in enumerate((4, 16, 64)) for user in range(users)]
    options = {"data": "interactions", "data.path": stage(pd.DataFrame(rows, columns=["user", "item"]))} | NO_HOLDOUT
    sampler = setup_of(options | {"task.negative_power": power, "task.negatives": 20000}).objective.example_source
    drawn = sampler.sample(0, np.arange(1), slice(0, 1)).examples.targets[0].exp().sort().values
    expected = torch.tensor([4.0, 16, 64]) ** power
    torch.testing.assert_close(drawn / 20000, expected / expected.sum(), atol=0.01, rtol=0)


def test_the_smooth_recall_equals_its_formula():
    random = np.random.default_rng(0)
    cosines, popularity = random.uniform(-1, 1, (30, 12)), random.integers(1, 99, (30, 12)).astype(float)
    worth = (random.random((30, 12)) < 0.2) / 3
    ranks = [(-cosines * popularity**power).argsort(1).argsort(1) for power in POWERS]
    expected = [(worth / (1 + (rank / 4) ** 2)).sum() for rank in ranks]
    np.testing.assert_allclose(smooth_recalls(cosines, popularity, worth, 4), expected)
    assert best_power(np.zeros(len(POWERS)), 0.3) == pytest.approx(0.3)


@pytest.mark.parametrize(("held_out", "low", "high"), [("popular", 0.5, 0.8), ("rare", 0, 0.1)])
def test_the_fitted_power_follows_what_the_validation_data_rewards(held_out, low, high):
    random = np.random.default_rng(0)
    log = pd.DataFrame({"user": np.arange(1000).repeat(4), "item": (60 * random.random(4000) ** 3).astype(int)})
    val = pd.DataFrame({"user": range(1000), "item": random.integers(5, size=1000) + 55 * (held_out == "rare")})
    setup = setup_of({"data": "interactions", "data.path": stage(log), "data.val_path": stage(val), "task.k": [5]})
    objective, head = setup.objective, setup.network().head
    rows = torch.rand(setup.graph.num_nodes, 8, generator=torch.Generator().manual_seed(0)) - 0.4
    outputs = Outputs(lambda nodes: rows[nodes], World(CPU), head)
    objective.initialize(head)
    before = objective.evaluate("val", outputs, 1000)["recall@5"]
    objective.calibrate(outputs, 1000)
    assert low <= head.power <= high
    assert objective.evaluate("val", outputs, 1000)["recall@5"] > before


def test_the_export_has_the_lengths_that_validated_best_and_a_resumed_run_is_the_same(tmp_path):
    whole = distgnn.train(SHORT | {"run.dir": tmp_path / "whole"})
    assert whole.metrics["val"]["recall@20"] == pytest.approx(max(scalars(whole.dir, "val/recall@20")), abs=1e-6)
    setup, items = setup_of(SHORT), exported(whole.dir / "embeddings", "item")[1]
    counts = setup.graph.in_degree[setup.objective.dst.start :] + 1
    power = np.polyfit(np.log(counts), np.log(np.linalg.norm(items, axis=1)), 1)[0]
    assert np.abs(POWERS - power).min() < 1e-4 < abs(power - setup.recipe.task.unfitted_power(setup.graph))
    for steps in (setup.objective.example_source.num_examples // 1024 * 2 + 2, None):  # two epochs, then all
        resumed = distgnn.train(SHORT | {"train.max_steps": steps, "run.dir": tmp_path / "resumed"})
    np.testing.assert_array_equal(exported(resumed.dir / "embeddings", "item")[1], items)


def test_automatic_epochs_are_few_on_large_data_more_on_small_and_many_under_bpr(tmp_path):
    objective = setup_of(LOG).objective
    assert objective.automatic_epochs(10_000) < objective.automatic_epochs(5) < 200
    larger = LOG | {"data.nodes": 1000, "data.edges": 20000}
    assert setup_of(larger).batch_size > setup_of(larger | {"task.loss": "bpr"}).batch_size
    progress = trainer_of(LOG | {"task.loss": "bpr"}, tmp_path).progress
    assert progress.horizon == 200 * progress.steps_per_epoch


def test_the_defaults_validate_twice_an_epoch_but_not_after_every_few_steps():
    interval = setup_of(LOG).interval
    assert [interval(steps) for steps in (1, 10, 44, 45)] == [8, 8, 22, 23]


def test_an_item_with_features_and_no_pair_still_has_a_direction_of_its_own():
    model = setup_of(LOG).network().model
    own = torch.randn(3, 4)
    torch.testing.assert_close(normalize(model.readout([own, 0 * own, 0 * own])), normalize(own))


@pytest.mark.parametrize(
    ("options", "shown"), [({}, "all/all"), ({"task.whole_below": 100}, "30/30"), ({"sampler.fanouts": 3}, "3/3")]
)
def test_a_small_graph_is_not_sampled_unless_fanouts_are_given(options, shown):
    assert batches_of(LOG | options)[1].summary.endswith(shown)


def test_the_monitor_sample_spares_the_validations_during_training_and_not_the_report(tmp_path):
    run = distgnn.train(SHORT | {"eval.monitor_sample": 3, "run.dir": tmp_path})
    assert {round(3 * rate, 4) for rate in scalars(run.dir, "val/hit_rate@20")} <= {0, 1, 2, 3}
    assert run.metrics["counts"]["val"]["ranked"] == run.metrics["counts"]["val"]["users"] > 100


@pytest.mark.parametrize("keys", [{}, {"task.loss": "bpr"}], ids=["softmax", "bpr"])
def test_giving_the_computed_values_changes_nothing(keys, tmp_path):
    computed = {f"task.{key}": value for key, value in setup_of(LOG | keys).objective.computed.items()}
    options = SHORT | keys | {"train.max_steps": 2}
    automatic = distgnn.train(options | {"run.dir": tmp_path / "auto"})
    given = distgnn.train(options | computed | {"run.dir": tmp_path / "given"})
    assert computed["task.negatives"] and given.embeddings() == automatic.embeddings()
