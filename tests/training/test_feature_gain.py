"""Side tables count as far as they explain the graph."""

import numpy as np
import pandas as pd
import pytest
import torch

import distgnn
from distgnn.data import stage
from distgnn.training.feature_start import _ridge
from tests.cases import QUICK, journeys, trainer_of

RANDOM = np.random.default_rng(0)
LOG = {"data": "interactions", "data.path": stage(journeys(400, 200)[["user", "item"]]), "model.hidden": 16}
ANGLES = np.arange(205) * 2 * np.pi / 200 + (np.arange(205) >= 200)  # five items have no pair
STRONG = pd.DataFrame(
    {"id": range(205)} | {f"{f.__name__}{n}": f(n * ANGLES) for f in (np.sin, np.cos) for n in (1, 2)}
)
USELESS = pd.DataFrame({"id": range(205)} | {f"noise{n}": RANDOM.normal(size=205) for n in range(30)})


def test_the_ridge_is_the_one_that_generalised_cross_validation_picks():
    x = torch.from_numpy(RANDOM.normal(size=(80, 6)))
    y = x @ torch.from_numpy(RANDOM.normal(size=(6, 3))) + 3 * torch.from_numpy(RANDOM.normal(size=(80, 3)))
    x, y = x - x.mean(0), y - y.mean(0)
    weights, explained = _ridge(x.T @ x, x.T @ y, float(y.square().sum()), 80)
    ridges = (x.T @ x).trace() / 6 * 2.0 ** torch.arange(-12, 16).double()
    hats = [x @ torch.linalg.solve(x.T @ x + ridge * torch.eye(6), x.T) for ridge in ridges]
    errors = [(y - hat @ y).square().sum() / (1 - hat.trace() / 79) ** 2 for hat in hats]
    torch.testing.assert_close(x @ weights, hats[np.argmin(errors)] @ y)
    assert explained == pytest.approx(1 - min(errors) / y.square().sum())


@pytest.mark.parametrize(("table", "low", "high"), [(USELESS, 0, 0.03), (STRONG, 0.9, 1)], ids=["useless", "strong"])
@pytest.mark.parametrize("widest", [1024, 3])
def test_features_get_the_gain_that_they_earn(table, low, high, widest, tmp_path, monkeypatch):
    monkeypatch.setattr("distgnn.training.feature_start._WIDEST", widest)
    trainer = trainer_of(LOG | {"data.item_features": stage(table)}, tmp_path)
    trainer.start_anew()
    assert low <= trainer.state.network.inputs.projections[0].gain <= high


def test_an_item_without_a_pair_starts_among_those_with_its_features(tmp_path):
    run = distgnn.train(
        QUICK | LOG | {"data.item_features": STRONG, "train.max_steps": 1, "train.lr": 1e-6, "run.dir": tmp_path}
    )
    near = run.similar("200", k=5, items=range(200))["similar"].to_pylist()
    assert all(abs(int(item) - 32) < 12 for item in near), near  # its angle is that of item 32


@pytest.mark.slow
def test_useless_tables_cost_a_dense_log_nothing_unless_their_gain_is_forced(public_data, tmp_path):
    from benchmarks.accuracy.recommendation import gowalla_pairs
    from benchmarks.accuracy.side_tables import blurred, dense_core, described

    core = dense_core(gowalla_pairs())
    tables = {f"data.{side}_features": blurred(table, 0) for side, table in described(core).items()}
    plain, fitted, forced = (
        distgnn.train(QUICK | {"data": "interactions", "data.path": core, "run.dir": tmp_path / str(place)} | keys)
        for place, keys in enumerate([{}, tables, tables | {"inputs.feature_gain": 1}])
    )
    assert (
        fitted.metrics["val"]["recall@20"]
        > 0.98 * plain.metrics["val"]["recall@20"]
        > forced.metrics["val"]["recall@20"]
    )
