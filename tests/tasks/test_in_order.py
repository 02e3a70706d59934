"""The recommender on a log with times, against dense computations from the log and the exported files."""

import shutil

import numpy as np
import pandas as pd
import pytest
import torch
import yaml
from torch.nn.functional import cross_entropy, normalize

import distgnn
from distgnn import UserError
from distgnn.cli import main
from distgnn.distributed.world import World
from distgnn.runs.report import cause_in_data
from distgnn.tasks.recency import best_half_life, popularity_of
from distgnn.tasks.task import Outputs
from tests.cases import CPU, NO_HOLDOUT, QUICK, exported, journeys, setup_of, timed_log

DAY = 86_400
LOG = journeys()
SHORT = QUICK | {"data": "interactions", "model.hidden": 16, "task.negatives": 32, "task.k": [5], "train.lr": 0.03}
SHORT |= {"train.epochs": 4}
END = LOG["time"].max()
# In the last hours of the log, ten new users meet five new items that no older user has.
NEWEST = pd.DataFrame(
    [(900 + user, 900 + (user + step) % 5, END + 60 * step) for user in range(10) for step in range(3)],
    columns=LOG.columns,
)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return distgnn.train(SHORT | {"data.path": pd.concat([LOG, NEWEST]), "run.dir": tmp_path_factory.mktemp("run")})


def setup_for(log, **keys):
    return setup_of({"data": "interactions", "data.path": distgnn.data.stage(log)} | keys)


def sequences(graph, split="train"):
    """Each user's items in order, by id."""
    ids = np.array(graph.ids("user").to_pylist() + graph.ids("item").to_pylist())
    events = graph.events(split)
    return pd.DataFrame(ids[events.pairs[events.order]], columns=["user", "item"]).groupby("user")["item"].agg(list)


def items_of(answer):
    return answer["item"].to_pylist()


def test_ties_in_time_follow_neither_the_ids_nor_the_rows():
    log = pd.DataFrame([(user, item, item // 4) for user in range(40) for item in range(8)], columns=LOG.columns)
    first, shuffled = (sequences(setup_for(rows, **NO_HOLDOUT).graph) for rows in (log, log.sample(frac=1)))
    assert first.equals(shuffled) and len({tuple(items) for items in first}) > 30
    assert all(set(items[:4]) == set("0123") for items in first)


@pytest.mark.parametrize("written", [lambda t: t, lambda t: pd.to_datetime(t, unit="s").dt.strftime("%Y%m%d")])
def test_appended_rows_without_times_are_the_newest(written):
    today = distgnn.data.stage(pd.DataFrame({"user": [0], "item": [777]}))
    graph = setup_for(LOG.assign(time=written(LOG["time"])), **{"data.append": today}).graph
    assert sequences(graph, "test")["0"][-1] == "777"
    assert END - DAY < graph.events("test").time.max() <= END + DAY


def test_an_own_split_that_holds_out_the_past_keeps_the_recipe_without_times():
    held_out = np.random.default_rng(0).random(len(LOG)) < 0.2
    assert setup_for(LOG.assign(split=np.where(held_out, "test", "train"))).objective.computed["in_order"] is False
    last = LOG.groupby("user").cumcount(ascending=False) == 0
    assert setup_for(LOG.assign(split=np.where(last, "test", "train"))).objective.computed["in_order"] is True


def test_the_loss_predicts_each_pair_but_the_first_from_the_decayed_sum_of_those_before_it():
    setup = setup_for(LOG[LOG["user"] < 12], **NO_HOLDOUT, **{"task.negatives": 30})
    objective, graph, head = setup.objective, setup.graph, setup.network().head
    source, rows = objective.example_source, torch.randn(graph.num_nodes, 8, generator=torch.Generator().manual_seed(0))
    examples = source.sample(0, np.arange(source.num_examples), slice(0, source.num_examples)).examples
    loss = objective.loss(examples, rows[examples.nodes], head, None)

    node = {name: objective.dst.start + place for place, name in enumerate(graph.ids("item").to_pylist())}
    vectors, negatives, expected = normalize(rows[:, :-1]), source.parts(examples, examples.nodes)[2], []
    for _, own in LOG[LOG["user"] < 12].sort_values("time").groupby("user")["item"]:
        own = torch.tensor([node[str(item)] for item in own])
        repeats = examples.targets[0].masked_fill(torch.isin(negatives, own), -torch.inf)
        for place in range(1, len(own)):
            user = normalize(torch.arange(place, 0, -1.0) ** -0.5 @ vectors[own[:place]], dim=0) / objective.temperature
            logits = torch.cat([vectors[own[place], None] @ user, vectors[negatives] @ user + repeats])
            expected.append(cross_entropy(logits, torch.tensor(0)))
    torch.testing.assert_close(loss, torch.stack(expected).mean())
    loss.backward()
    assert head.learned.grad != 0


def test_popularity_halves_with_age_and_one_wrong_date_does_not_age_the_rest():
    log = pd.concat([LOG, pd.DataFrame([(0, 777, 4_000_000_000)], columns=LOG.columns)])
    setup = setup_for(log, **NO_HOLDOUT)
    found = popularity_of([setup.graph.events("train")], setup.objective.dst, 30 * DAY)
    ages = (np.quantile(log["time"], 0.999, method="lower") - log["time"]).clip(lower=0)
    expected = (0.5 ** (ages / (30 * DAY))).groupby(log["item"].astype(str).to_numpy()).sum()
    np.testing.assert_allclose(found, expected[setup.graph.ids("item").to_pylist()], rtol=1e-5)
    assert np.median(found) > 0.1


@pytest.mark.parametrize(("drift", "low", "high"), [(1, 0, 60), (0, 200, np.inf)])
def test_the_half_life_follows_how_fast_the_fashion_changes(drift, low, high):
    random, days = np.random.default_rng(0), np.arange(6000) / 6
    items = (drift * days / 10 + 400 * random.random(6000) ** 3).astype(int)
    setup = setup_for(pd.DataFrame({"user": random.integers(900, size=6000), "item": items, "time": days}))
    assert low < best_half_life(*map(setup.graph.events, ("train", "val")), setup.objective.dst, 20) <= high


def test_one_cut_by_date_does_not_decide_the_half_life():
    """The fashion moves on all along, except that validation's period goes back to the items of the first days."""
    random, days = np.random.default_rng(0), np.arange(6000) / 6
    items = np.where((days < 100) | (days >= 800), 0, days / 3) + 30 * random.random(6000)
    setup = setup_for(pd.DataFrame({"user": random.integers(900, size=6000), "item": items.astype(int), "time": days}))
    assert best_half_life(*map(setup.graph.events, ("train", "val")), setup.objective.dst, 20) < 60


@pytest.mark.parametrize("columns", [["user", "item", "event"], ["user", "item", "event", "time"]], ids=len)
def test_the_popular_list_counts_events_by_their_weights(columns, tmp_path):
    rows = [(user, "seen", "view") for user in range(30)] + [(user, "sold", "buy") for user in range(10)]
    log = pd.DataFrame(rows, columns=columns[:3]).assign(time=lambda rows: rows["user"] % 2)[columns]
    options = SHORT | NO_HOLDOUT | {"data.path": log, "data.event_weights": {"view": 1, "buy": 5}, "train.max_steps": 1}
    assert items_of(distgnn.train(options | {"run.dir": tmp_path}).recommend(history=[])) == ["sold", "seen"]


def test_selection_counts_newcomers_by_the_older_half_of_their_rows():
    late = pd.DataFrame([(500 + n // 4, n % 4, END + 1 + n % 4) for n in range(40)], columns=LOG.columns)
    setup = setup_for(
        pd.concat([LOG, late]), **{"data.val_start": int(END + 1), "data.test_fraction": 0, "task.k": [2]}
    )
    objective, head, ids = setup.objective, setup.network().head, setup.graph.ids("item").to_pylist()
    objective.initialize(head)
    head.power.fill_(0)
    for alike, expected in (("0123", 1), ("0189", 0)):
        rows = torch.eye(setup.graph.num_nodes, setup.graph.num_nodes + 1)
        rows[[objective.dst.start + ids.index(item) for item in alike], 0] = 9
        metrics = objective.evaluate("val", Outputs(rows.__getitem__, World(CPU), head), 100)
        assert metrics[setup.monitor] == expected and "warm_recall@2" not in metrics


def test_order_is_learned_and_beats_the_same_model_without_it(run, tmp_path):
    keys = {"data.path": pd.concat([LOG, NEWEST]), "task.in_order": False, "run.dir": tmp_path}
    unordered = distgnn.train(SHORT | keys)
    assert run.metrics["test"]["warm_recall@5"] > unordered.metrics["test"]["warm_recall@5"] + 0.1
    assert run.metrics["baseline"]["name"] == "recent popularity" and run.metrics["verdict"]["beyond_chance"]
    assert run.evaluate()["val"] == pytest.approx(run.metrics["val"])
    assert items_of(unordered.recommend("7", history=[])) == items_of(unordered.recommend("7"))


def test_the_test_figures_do_not_depend_on_what_is_served(run, tmp_path):
    """New users with old items join the test period. They change the export, but no list of the others."""
    extra = pd.DataFrame([(800 + n // 3, n * 7 % 60, END) for n in range(90)], columns=LOG.columns)
    starts = {"data.val_start": int(END - 150 * DAY), "data.test_start": int(END - 100 * DAY)}
    first = distgnn.train(SHORT | starts | {"data.path": pd.concat([LOG, extra]), "run.dir": tmp_path / "a"})
    other = pd.concat([LOG, extra.assign(item=extra["item"] // 6)])
    second = distgnn.train(SHORT | starts | {"data.path": other, "run.dir": tmp_path / "b"})
    assert first.metrics["val"] == second.metrics["val"]
    assert first.metrics["test"]["warm_ndcg@5"] == second.metrics["test"]["warm_ndcg@5"]
    assert first.embeddings() != second.embeddings()


def test_users_and_items_of_the_newest_rows_alone_are_served(run):
    answer = run.recommend("900", k=2, mark_popular=True)
    assert set(items_of(answer)) == {"903", "904"} and not any(answer["popular"].to_pylist())
    assert set(run.similar("900", k=4)["similar"].to_pylist()) == {"901", "902", "903", "904"}


def test_an_exported_user_is_the_decayed_sum_of_all_their_rows_and_a_list_is_a_dot_product(run):
    (users, x), (items, y) = (exported(run.dir / "embeddings", name) for name in ("user", "item"))
    own = [items.index(str(item)) for item in LOG.query("user == 7").sort_values("time")["item"]]
    total = np.arange(len(own), 0, -1.0) ** -run._load().export().scoring.decay @ y[own, :-1]
    np.testing.assert_allclose(x[users.index("7")], [*total / np.linalg.norm(total), 1], atol=1e-5)
    ranked = [items[place] for place in np.argsort(-y @ x[users.index("7")]) if place not in own]
    assert items_of(run.recommend("7")) == ranked[:10]


def test_a_history_counts_in_its_order_and_fresh_clicks_follow_a_users_own_rows(run):
    def near(answer, item):
        return all(min((int(each) - item) % 60, (item - int(each)) % 60) < 9 for each in items_of(answer))

    assert near(run.recommend(history=[10, 40], k=3), 40) and near(run.recommend(history=[40, 10], k=3), 10)
    assert run.recommend(history=[10, 40, 10]) == run.recommend(history=[40, 10])
    own = LOG.query("user == 7").sort_values("time")["item"].tolist()
    fresh = [(own[-1] + 12) % 60, own[3], (own[-1] + 14) % 60]
    known, anew = run.recommend("7", history=fresh), run.recommend(history=own + fresh)
    assert items_of(known) == items_of(anew) != items_of(run.recommend("7")) and set(known["user"].to_pylist()) == {"7"}
    assert items_of(run.recommend("7", history=[])) == items_of(run.recommend("7"))


def test_a_batch_of_histories_gives_the_lists_of_single_calls(run, tmp_path, monkeypatch):
    monkeypatch.setattr("distgnn.serving.lists._RESULTS", 1024)  # several batches
    histories = {"7": [3, 30], "b": {5: 2.0, 50: 0}, "c": [], "d": [20, 999]}
    rules = {"k": 4, "unknown_items": "ignore", "unknown": "popular"}
    for users in (None, ["d", "8", "7", "c", "b"]):
        lists = run.recommend(users, histories=histories, exclude_pairs={"d": [21]}, **rules).to_pandas()
        for name in users or histories:
            keys = rules | {"history": histories.get(name, []), "exclude": [21] * (name == "d")}
            assert lists.query("user == @name")["item"].tolist() == items_of(run.recommend(users and name, **keys))
    (tmp_path / "clicks.csv").write_text("user,item\na,30\nb,9\na,3\n")
    keys = [f"run.dir={run.dir}", f"histories={tmp_path}/clicks.csv", f"out={tmp_path}/top.parquet"]
    assert main(["recommend", *keys]) == 0
    assert pd.read_parquet(tmp_path / "top.parquet").equals(
        run.recommend(histories={"a": [30, 3], "b": [9]}).to_pandas()
    )
    for keys, message in [({"users": [7, 8], "history": [1]}, "pass histories"), ({"histories": {}}, "at least one")]:
        with pytest.raises(UserError, match=message):
            run.recommend(**keys)


@pytest.mark.parametrize(
    "keys",
    [
        {"users": [7.0]},
        {"users": np.array([1e17])},
        {"history": [3.0]},
        {"histories": {"a": ["3.0"]}},
        {"items": [3.0]},
    ],
    ids=str,
)
def test_ids_given_as_floats_get_a_message_and_not_the_popular_list(run, keys):
    with pytest.raises(UserError, match="is a float"):
        run.recommend(**keys, unknown="popular", unknown_items="ignore")


def test_appended_rows_are_a_users_latest_when_serving(run):
    later = distgnn.load(run.dir, {"data.append": pd.DataFrame({"user": [7, 5000], "item": [900, 20]})})
    assert set(items_of(later.recommend("7", k=20))) >= {"901", "902", "903", "904"}
    assert all(abs(int(item) - 20) < 9 for item in items_of(later.recommend("5000", k=3)))


def test_a_resumed_run_is_the_same_to_the_bit(run, tmp_path):
    for steps in (11, None):
        keys = {"data.path": pd.concat([LOG, NEWEST]), "train.max_steps": steps, "train.checkpoint_every": 5}
        if (tmp_path / "checkpoints").exists():  # as if it had been killed after step 10
            shutil.rmtree(tmp_path / "checkpoints/step-000000011")
        resumed = distgnn.train(SHORT | keys | {"run.dir": tmp_path})
    assert resumed.embeddings("user") == run.embeddings("user") and resumed.embeddings() == run.embeddings()


def test_a_run_that_was_stored_without_the_new_keys_keeps_its_random_split_and_its_model(tmp_path):
    options = SHORT | timed_log(described=True)
    earlier = options | {"task.in_order": "no events", "inputs.feature_gain": 1}
    distgnn.train(earlier | {"train.max_steps": 8, "run.dir": tmp_path / "stored"})
    config = yaml.safe_load((path := tmp_path / "stored/config.yaml").read_text())
    del config["task"]["in_order"], config["inputs"]["feature_gain"]
    path.write_text(yaml.safe_dump(config, sort_keys=False))
    resumed = distgnn.train(options | {"run.dir": tmp_path / "stored"})
    timeless = options | {"data.split": "random", "inputs.feature_gain": 1, "run.dir": tmp_path / "timeless"}
    assert resumed.embeddings() == distgnn.train(timeless).embeddings()


@pytest.mark.parametrize(
    "keys",
    [
        {"task.loss": "bpr", "task.l2": 0.01, "model": "ngcf"},
        {"task.popularity_power": 0.2, "train.refit": True},
        {"sampler": "saint"},
        {"data.split": "last", "data.half_life": "300d"},
    ],
    ids=str,
)
@pytest.mark.slow
def test_other_recipes_learn_a_log_with_times_and_serve_what_they_export(keys, tmp_path):
    run = distgnn.train(SHORT | keys | {"data.path": LOG, "train.epochs": 20, "run.dir": tmp_path})
    assert run.metrics["test"]["recall@5"] > run.metrics["baseline"]["test"]["recall@5"]
    assert items_of(run.recommend("7", history=[], k=5)) == items_of(run.recommend("7", k=5))


@pytest.mark.parametrize(
    ("keys", "message"),
    [({"data.split": "random"}, "whose times are used"), ({"sampler": "saint"}, "sampler=neighbor")],
)
def test_order_that_is_asked_for_and_cannot_be_had_is_refused(keys, message):
    with pytest.raises(UserError, match=message):
        setup_for(LOG, **keys, **{"task.in_order": True}).computed(2, 1)


def test_a_run_that_loses_to_its_baseline_names_the_likely_cause(tmp_path):
    noise = LOG.assign(item=np.random.default_rng(0).zipf(1.3, len(LOG)) % 60)
    small = distgnn.train(SHORT | {"data.path": noise, "train.max_steps": 2, "run.dir": tmp_path / "small"})
    assert "The likely cause is too little data" in small.metrics["warnings"][-1]
    keys = {"data.path": noise, "task.loss": "bpr", "train.lr": 30, "train.max_steps": 12, "run.dir": tmp_path / "wild"}
    assert "a diverged loss" in distgnn.train(SHORT | keys).metrics["warnings"][-1]
    assert "cold users: 72 of the 82" in cause_in_data("test", {"users": 82, "cold_users": 72}, 10**6)["cause"]
    assert not cause_in_data("test", {"users": 82, "cold_users": 2}, 10**6)
