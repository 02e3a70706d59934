"""A property: on graphs whose random labels are planted only where no example may look, every run is at chance.

As a control, the same labels are learned where they are planted in the examples' past. No run has any key but those
that name the data, the label and the task.
"""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import pytest
import torch

import distgnn
from tests.cases import QUICK

USERS, ITEMS = 600, 300
START, DAY = 1_704_067_200, 86_400
SOURCES = {
    "classify nodes": ["tables", "pyg", "dgl"],
    "regress nodes": ["tables", "pyg", "dgl"],
    "classify edges": ["tables", "interactions", "pyg"],
    "regress edges": ["tables", "interactions", "pyg"],
    "link": ["tables", "pyg", "dgl"],
    "recommend": ["tables", "pyg", "dgl"],
}
CASES = [(task, source) for task, sources in SOURCES.items() for source in sources]
QUICK_CASES = [("classify nodes", "pyg"), ("classify edges", "tables"), ("recommend", "tables")]
TIME_FORMS = [
    lambda seconds: seconds,
    lambda seconds: seconds * 1000,
    lambda seconds: pd.to_datetime(seconds, unit="s"),
    lambda seconds: pd.to_datetime(seconds, unit="s").dt.strftime("%Y-%m-%d %H:%M:%S"),
    lambda seconds: pd.to_datetime(seconds, unit="s").dt.strftime("%Y%m%d").astype(int),
]


@dataclass
class World:
    """Users and items. A table has src and dst, and may have time and label. The relation "buys" is the target."""

    users: pd.DataFrame
    relations: dict = field(default_factory=dict)  # (source type, name, destination type) → table


def moments(random, count):
    return START + random.integers(20 * DAY, 300 * DAY, size=count)


def random_pairs(random, count, destinations=ITEMS):
    return pd.DataFrame({"src": random.integers(USERS, size=count), "dst": random.integers(destinations, size=count)})


def with_repeats(random, table):
    return pd.concat([table, table.sample(frac=random.choice([0, 0.3]), random_state=random)], ignore_index=True)


def shifted(random, times, planted):
    """Days before the times, or from the very same second to days after."""
    if planted == "past":
        return times - random.integers(2 * DAY, 9 * DAY, size=len(times))
    return times + random.choice([0, 1, 9 * DAY]) * random.integers(1, 3, size=len(times))


def add_mirror(random, world, table, planted):
    """The table's pairs again, nearly all or all, either way round, and with later times or none."""
    mirror = table.sample(frac=random.choice([0.9, 1]), random_state=random)[["src", "dst"]]
    if "time" in table and (planted == "past" or random.random() < 0.6):
        mirror["time"] = shifted(random, table["time"][mirror.index], planted)
    if random.random() < 0.5:
        world.relations["user", "rates", "item"] = with_repeats(random, mirror)
    else:
        world.relations["item", "rated_by", "user"] = mirror.rename(columns={"src": "dst", "dst": "src"})


def draw(random, task, source, planted):
    """`planted` is "past", or "hidden" for later edges and mirrors."""
    world, coins = World(pd.DataFrame({"id": range(USERS)})), random.integers(2, size=USERS)
    labels = coins if task.startswith("classify") else coins + random.normal(0, 0.1, USERS)
    timed = planted == "past" or task.endswith("nodes") or source == "interactions" or random.random() < 0.7
    if task in ("link", "recommend"):
        buys = random_pairs(random, 1200).drop_duplicates()
        buys = buys.assign(time=moments(random, len(buys))) if timed else buys
        early = buys.assign(time=START + 10 * DAY) if planted == "past" else buys
        add_mirror(random, world, early, planted)
    elif task.endswith("nodes"):
        world.users = world.users.assign(time=moments(random, USERS), label=labels)
        buys = random_pairs(random, 1500).assign(time=moments(random, 1500))
        marks = pd.DataFrame({"src": range(USERS), "dst": 0, "time": shifted(random, world.users["time"], planted)})
        decoys = random_pairs(random, 20).assign(time=START)
        world.relations["user", "marks", "item"] = with_repeats(random, pd.concat([marks[coins == 1], decoys]))
    else:
        buys = random_pairs(random, USERS, 30).assign(src=range(USERS), label=labels)
        buys = buys.assign(time=moments(random, USERS)) if timed else buys
        if source == "interactions":  # which has one relation, so rows without a label betray the others'
            marks = buys[coins == 1].assign(dst=30, label=np.nan, time=shifted(random, buys["time"], planted))
            buys = pd.concat([buys, marks], ignore_index=True)
        else:
            add_mirror(random, world, buys[coins == 1], planted)
    world.relations["user", "buys", "item"] = with_repeats(random, buys)
    if source != "interactions" and random.random() < 0.5:
        world.relations["user", "follows", "user"] = random_pairs(random, 600, USERS)
    return world, coins


def as_tables(random, world, source):
    def written(table):
        return table.assign(time=TIME_FORMS[random.integers(5)](table["time"])) if "time" in table else table

    if source == "interactions":
        log = written(world.relations["user", "buys", "item"]).rename(columns={"src": "user", "dst": "item"})
        return {"data": "interactions", "data.path": log, "data.edge_label": "label"}
    edges = {
        name: {"path": written(table), "src_type": src, "dst_type": dst}
        | ({"edge_label": "label"} if "label" in table else {})
        for (src, name, dst), table in world.relations.items()
    }
    nodes = {"data.nodes": {"user": written(world.users)}} if "label" in world.users else {}
    return {"data": "tables", "data.edges": edges} | nodes


def as_library_graph(world, source, folder):
    """With each relation's transpose beside it, as users of those libraries add it."""
    relations = dict(world.relations)
    for (src, name, dst), table in world.relations.items():
        turned = table.drop(columns="label", errors="ignore").rename(columns={"src": "dst", "dst": "src"})
        relations[dst, f"back_{name}", src] = turned

    def fields(table, names):
        return {name: torch.tensor(table[column].to_numpy()) for column, name in names.items() if column in table}

    ends = {key: tuple(fields(table, {"src": 0, "dst": 1}).values()) for key, table in relations.items()}
    if source == "pyg":
        graph = pytest.importorskip("torch_geometric").data.HeteroData()
        graph["user"].num_nodes, graph["item"].num_nodes = USERS, ITEMS
        graph["user"].update(fields(world.users, {"time": "time", "label": "y"}))
        for key, table in relations.items():
            graph[key].edge_index = torch.stack(ends[key])
            graph[key].update(fields(table, {"time": "time", "label": "edge_label"}))
        return {"data": graph}
    dgl = pytest.importorskip("dgl")
    graph = dgl.heterograph(ends, {"user": USERS, "item": ITEMS})
    graph.nodes["user"].data.update(fields(world.users, {"time": "time", "label": "label"}))
    for key, table in relations.items():
        graph.edges[key].data.update(fields(table, {"time": "time"}))
    dgl.save_graphs(str(folder / "graph.bin"), [graph])
    return {"data": "dgl", "data.path": str(folder / "graph.bin")}


def errors_from_chance(task, source, planted, seed, folder):
    """How many standard errors a run's test figure is better than chance."""
    random = np.random.default_rng([seed, CASES.index((task, source))])
    world, coins = draw(random, task, source, planted)
    in_files = source in ("tables", "interactions")
    options = as_tables(random, world, source) if in_files else as_library_graph(world, source, folder)
    options |= {"task": task.split()[0]} | ({"task.target": "buys"} if task in ("link", "recommend") else {})
    run = distgnn.train(QUICK | options | {"run.dir": str(folder / "run")})
    graph = distgnn.prepare(options)
    held_out = graph.split("test").numpy()
    if task == "link":
        return (run.metrics["test"]["auc"] - 0.5) * np.sqrt(12 * len(held_out))
    if task == "recommend":
        chance = 20 / ITEMS
        users = len(set(held_out[:, 0]))
        return (run.metrics["test"]["recall@20"] - chance) / np.sqrt(chance * (1 - chance) / users)
    if task.endswith("nodes"):
        ids = graph.ids("user").take(held_out - graph.schema.node_type("user").start)
        rows, user = run.predict(ids.to_pylist()).to_pandas(), "id"
    else:
        rows, user = run.predict().to_pandas().query("split == 'test'").drop_duplicates("src"), "src"
    score = rows["p_1"] if "p_1" in rows else rows["label" if "label" in rows else "y"]
    truth = coins[rows[user].astype(int)] == 1
    ones, zeros = truth.sum(), (~truth).sum()
    auc = (score.rank()[truth].mean() - (ones + 1) / 2) / zeros
    return (auc - 0.5) / np.sqrt((ones + zeros + 1) / (12 * ones * zeros))


def draws(cases, seeds):
    """The first draw of a few cases is quick."""
    return [
        pytest.param(*case, seed, marks=[] if case in QUICK_CASES and not seed else [pytest.mark.slow])
        for case in cases
        for seed in range(seeds)
    ]


@pytest.mark.parametrize(("task", "source", "seed"), draws(CASES, 2))
def test_labels_planted_in_later_edges_or_in_mirrors_are_not_learned(task, source, seed, tmp_path):
    assert abs(errors_from_chance(task, source, "hidden", seed, tmp_path)) < 3


@pytest.mark.parametrize(("task", "source", "seed"), draws(CASES, 1))
def test_labels_planted_in_the_past_are_learned(task, source, seed, tmp_path):
    assert errors_from_chance(task, source, "past", seed, tmp_path) > 4


def log_with_a_secret(random, planted):
    """Random pairs, and for each user a last one of a secret item, which the user's key item gives away.

    The key comes just before the secret or, if "hidden", at the same second or later, within the test period.
    """
    users = 5 * USERS
    log, keys = random_pairs(random, 1800).assign(time=moments(random, 1800)), random.integers(60, size=users)
    early = np.arange(users) >= USERS // 2  # these users teach which secret goes with which key
    times = np.where(early, moments(random, users), START + 300 * DAY)
    secrets = pd.DataFrame({"src": range(users), "dst": ITEMS + keys, "time": times})
    key_times = np.where(early, times - 1, shifted(random, times, planted))
    log = pd.concat([log, secrets, secrets.assign(dst=ITEMS + 60 + keys, time=key_times)])
    return log.rename(columns={"src": "user", "dst": "item"})


@pytest.mark.parametrize("seed", [0, pytest.param(1, marks=pytest.mark.slow)])
@pytest.mark.parametrize("planted", ["hidden", pytest.param("past", marks=pytest.mark.slow)])
def test_a_recommender_learns_from_a_users_earlier_rows_and_never_from_later_ones(planted, seed, tmp_path):
    log = log_with_a_secret(np.random.default_rng(seed), planted)
    options = {"data": "interactions", "data.path": log, "data.test_start": START + 300 * DAY, "model.hidden": 32}
    metrics = distgnn.train(QUICK | options | {"task.negatives": 64, "run.dir": str(tmp_path)}).metrics
    chance = 20 / 60  # for a model that has learned only that some secret comes next
    errors = (metrics["test"]["recall@20"] - chance) / np.sqrt(chance * (1 - chance) / (USERS // 2))
    assert errors > 4 if planted == "past" else errors < 3


@pytest.mark.parametrize("keys", [{}, {"data.split": "last"}, {"task.in_order": False}], ids=str)
@pytest.mark.slow
def test_a_log_of_random_pairs_with_times_is_recommended_by_chance(keys, tmp_path):
    random = np.random.default_rng(0)
    log = with_repeats(random, random_pairs(random, 6000)).pipe(
        lambda rows: rows.assign(time=moments(random, len(rows)))
    )
    metrics = distgnn.train(QUICK | keys | {"data": "interactions", "data.path": log, "run.dir": str(tmp_path)}).metrics
    chance = 20 / ITEMS
    for split in ("val", "test"):
        assert abs(metrics[split]["recall@20"] - chance) < 3 * np.sqrt(chance / metrics["counts"][split]["users"])
