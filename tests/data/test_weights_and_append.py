"""Weights by event and age, and rows that are added to a run's own."""

import numpy as np
import pandas as pd
import pytest

import distgnn
from distgnn import UserError
from distgnn.cli import main
from distgnn.data import stage
from tests.cases import NO_HOLDOUT, QUICK, batches_of, dense_adjacency

DAY = 86_400
LOG = pd.DataFrame(
    [
        ("ann", "tea", "view", 0), ("ann", "tea", "buy", 10), ("ann", "jam", "it's in the cart", 20),
        ("bob", "tea", "view", 20), ("bob", "jam", "refund", 20),
    ],
    columns=["user", "item", "event_type", "day"],
)  # fmt: skip
EVENTS = {"view": 1, "it's in the cart": 2, "buy": 6, "refund": 0}


def weights(log, **keys):
    options = {"data": "interactions", "data.path": log} | NO_HOLDOUT
    graph = distgnn.prepare(options | {f"data.{key}": value for key, value in keys.items()})
    users, items, matrix = graph.ids("user").to_pylist(), graph.ids("item").to_pylist(), dense_adjacency(graph)
    return {(users[u], items[i]): float(matrix[len(users) + i, u]) for i, u in matrix[len(users) :].nonzero()}


def test_events_weigh_as_the_map_says_and_one_that_it_lacks_is_named():
    assert weights(LOG, event_weights=EVENTS) == {("ann", "tea"): 7, ("ann", "jam"): 2, ("bob", "tea"): 1}
    stars = LOG.assign(stars=["1.0", "5.0", "5.0", "4.5", "1.0"])
    found = weights(stars, weight="stars", event_weights={1: 0, 4.5: 2, 5: 3})
    assert found == {("ann", "tea"): 3, ("ann", "jam"): 3, ("bob", "tea"): 2}
    with pytest.raises(UserError, match=r"(?s)event_weights lacks.*refund.*Add it there"):
        weights(LOG, event_weights={name: 1 for name in EVENTS if name != "refund"})


@pytest.mark.parametrize(
    ("times", "half_life"),
    [
        (LOG["day"], 10),
        (1.7e9 + LOG["day"] * DAY, "10d"),
        (pd.to_datetime(LOG["day"] + 19_000, unit="D"), "240h"),
        ((1.7e9 + LOG["day"] * DAY) * 1000, "10d"),
        (pd.to_datetime(LOG["day"] + 19_000, unit="D").dt.strftime("%Y%m%d").astype(int), "10d"),
    ],
)
def test_a_weight_halves_with_every_half_life(times, half_life):
    found = weights(LOG.assign(day=times), event_weights=EVENTS, half_life=half_life)
    assert found == pytest.approx({("ann", "tea"): 1 / 4 + 6 / 2, ("ann", "jam"): 2, ("bob", "tea"): 1})


def test_age_counts_from_the_end_of_training_and_moves_no_pair_to_another_split():
    log = pd.DataFrame({"user": np.arange(200) % 7, "item": np.arange(200), "time": np.arange(200)})
    found = weights(log, half_life=2, split="time", test_fraction=0.5)
    assert len(found) == 100 and found["1", "99"] == 1 and found["4", "95"] == 1 / 4
    assert weights(log, half_life=50, test_fraction=0.3).keys() == weights(log, test_fraction=0.3).keys()


WHOLE = {"sampler": "cluster", "sampler.parts": 1, "sampler.subgraphs_per_step": 1, "task.positive_fraction": 1}


@pytest.mark.parametrize("sampler", [{}, WHOLE], ids=["neighbor", "cluster"])
def test_a_pairs_loss_counts_by_its_event_but_not_by_a_plain_weight(sampler):
    def losses(keys):
        log = stage(LOG.assign(weight=[1, 2, 3, 4, 5]))
        keys = keys | {"task.in_order": False}
        setup, batches = batches_of({"data": "interactions", "data.path": log} | NO_HOLDOUT | sampler | keys)
        ids = setup.graph.ids("user").to_pylist() + setup.graph.ids("item").to_pylist()
        batch = batches.sample(0, slice(0, batches.global_size(0)))
        [examples] = batch.examples
        names = [ids[node] for node in batch.blocks[-1].nodes[examples.nodes]]
        return {(names[n], names[len(examples.weight) + n]): float(x) for n, x in enumerate(examples.weight)}

    expected = {("ann", "tea"): 7 / 4.5 / 3, ("ann", "jam"): 2 / 4.5 / 3, ("bob", "tea"): 1 / 3}
    assert losses({"data.event_weights": EVENTS}) == pytest.approx(expected)
    assert list(losses({}).values()) == pytest.approx([1 / 4] * 4)


def test_a_half_life_in_the_wrong_unit_gets_a_message():
    with pytest.raises(UserError, match="no dates or Unix times"):
        weights(LOG, half_life="30d")
    with pytest.raises(UserError, match="such as 30d"):
        weights(LOG, half_life="a month")
    options = {"data": "interactions", "data.path": LOG.assign(day=1.7e9 + DAY * np.arange(5)), "data.half_life": 30}
    with pytest.raises(UserError, match=r"as in data\.half_life=30d"):
        distgnn.prepare(options)
    assert not distgnn.prepare(options | {"data.half_life": "30d"}).report["warnings"]


def test_appended_rows_join_the_runs_own_from_any_folder_and_in_any_form(tmp_path, monkeypatch, capsys):
    log = pd.DataFrame([(f"u{n}", f"i{(n + step) % 12}") for n in range(20) for step in range(5)])
    log[:80].to_csv(tmp_path / "log.csv", index=False, header=False)
    log[80:90].to_csv(tmp_path / "monday.csv", index=False, header=["user", "item"])
    monkeypatch.chdir(tmp_path)
    options = QUICK | {"data": "interactions", "data.path": "log.csv", "data.append": "monday.csv", "model.hidden": 8}
    run = distgnn.train(options | {"train.max_steps": 1, "run.dir": "run"})
    assert sum(len(run.split(name)) for name in ("train", "val", "test")) == 90

    monkeypatch.chdir(run.dir)
    log = log.set_axis(["user", "item"], axis=1)
    log[90:95].to_csv("tuesday.csv", index=False)
    opened = distgnn.load(run.dir, {"data.append": "tuesday.csv"})
    assert opened.recommend().equals(distgnn.load(run.dir, {"data.path": log[:95]}).recommend())
    log[90:].to_csv("tuesday.csv", index=False)
    whole = distgnn.load(run.dir, {"data.path": log}).recommend()
    assert opened.recommend().equals(whole) and whole.to_pandas().merge(log).empty
    assert distgnn.load(run.dir, {"data.append": log[90:]}).recommend().equals(whole)
    assert main(["recommend", "run.dir=.", "data.append=tuesday.csv", "out=tuesday.csv"]) == 2


def test_rows_are_appended_to_one_of_several_relations(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, step in (("buys", 1), ("views", 2)):
        pd.DataFrame({"src": range(30), "dst": np.roll(range(30), step)}).to_csv(f"{name}.csv", index=False)
    edges = {"buys": "buys.csv", "views": {"path": "views.csv"}}
    options = QUICK | {"data": "tables", "data.edges": edges, "task.target": "buys", "model.hidden": 4}
    run = distgnn.train(options | {"train.max_steps": 1, "run.dir": "run"})
    monkeypatch.chdir(run.dir)
    newer = distgnn.load(run.dir, {"data.edges.buys.append": pd.DataFrame({"src": [3], "dst": [30]})})
    assert len(newer.embeddings()) == 31
