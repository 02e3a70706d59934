"""Recommendation."""

from pathlib import Path

import numpy as np
import pandas as pd
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from benchmarks.accuracy.nodes import SAMPLERS
from benchmarks.accuracy.runs import command, public, summary, train

RANKING = ("recall@20", "ndcg@20")
PLAIN = {"model": "lightgcn_paper", "task.whole_below": 0, "task.negative_power": 1, "task.popularity_power": "auto"}
STEP = ("sampling", "fetching", "compute")


def lastfm():
    return {
        "ngcf": command("ngcf_lastfm", {"experiment": "ngcf_lastfm", "launch.nproc": 2}, *RANKING),
        "lightgcn": command("lightgcn_lastfm", {"experiment": "lightgcn_lastfm"}, *RANKING),
    }


def lastfm_samplers():
    options, names = {"experiment": "ngcf_lastfm"}, ("neighbor", "cluster", "saint-walk")
    return {name: summary(train(f"lastfm-{name}", options | SAMPLERS[name]), *RANKING) for name in names}


def friendships():
    options = {"experiment": "sage_lastfm"}
    runs = {str(friends): train(f"friends-{friends}", options | {"data.friends": friends}) for friends in (False, True)}
    exported = sorted(file.name for file in runs["True"].embed().iterdir())
    return {name: summary(run, *RANKING) for name, run in runs.items()} | {"files": exported}


def amazon_music():
    options = {"experiment": "lightgcn_interactions"} | logs()["amazon-music"] | {"data.split": "random"}
    return command("lightgcn_amazon", options, *RANKING)


def lightgcn_gowalla():
    return command("lightgcn_gowalla", {"experiment": "lightgcn_gowalla"}, *RANKING)


def lightgcn_gowalla_best():
    return command("lightgcn_gowalla_best", {"experiment": "lightgcn_gowalla_best"}, *RANKING)


def ngcf_gowalla():
    return command("ngcf_gowalla", {"experiment": "ngcf_gowalla"}, *RANKING)


def ngcf_bpr_gowalla():
    return command("ngcf_bpr_gowalla", {"experiment": "ngcf_bpr_gowalla"}, *RANKING)


def logs():
    """Only the files are named. Where a data set has its own test file, so is that."""
    paths = {
        "lastfm": {"path": "lastfm/data1.txt", "test_path": "lastfm/test1.txt"},
        "amazon-music": {"path": "amazon-music/ratings.csv"},
        "gowalla": {"path": "gowalla/train.txt", "val_path": "gowalla/valid.txt", "test_path": "gowalla/test.txt"},
    }
    return {
        name: {"data": "interactions"} | {f"data.{key}": public(path) for key, path in keys.items()}
        for name, keys in paths.items()
    }


def lastfm_pairs(name):
    return pd.read_csv(public(f"lastfm/{name}.txt"), sep="\t", usecols=[0, 1], names=["user", "item"], dtype=str)


def music_pairs():
    return pd.read_csv(public("amazon-music/ratings.csv"), usecols=[0, 1], names=["user", "item"], dtype=str)


def gowalla_pairs():
    files = (Path(public(f"gowalla/{split}.txt")) for split in ("train", "valid", "test"))
    lines = (line.split() for file in files for line in file.read_text().splitlines())
    return pd.DataFrame([(user, item) for user, *items in lines for item in items], columns=["user", "item"])


def warm_start():
    """Yesterday had 10 of today's 11 rows. Both days validate on the same pairs, which neither trains on."""
    log = lastfm_pairs("data1").sample(frac=1, random_state=0)
    held_out, today = log[: len(log) // 10], log[len(log) // 10 :]
    options = {"data": "interactions", "data.val_path": held_out, "data.test_fraction": 0} | PLAIN
    yesterday = train("warm-yesterday", options | {"data.path": today[: len(today) * 10 // 11]})

    def curve(name, more):
        run = train(f"warm-{name}", options | {"data.path": today} | more)
        return EventAccumulator(str(run.dir / "tensorboard")).Reload().Scalars("val/recall@20")

    def steps_to(score, events):
        return next((event.step for event in events if event.value >= score), None)

    figures = []
    for seed in range(5):
        cold = curve(f"cold-{seed}", {"seed": seed})
        warm = curve(f"warm-{seed}", {"seed": seed, "train.init_from": yesterday.dir})
        best = max(event.value for event in cold)
        steps = {share: [steps_to(share * best, events) for events in (cold, warm)] for share in (1, 0.98)}
        figures.append({"cold's best": round(best, 4), "cold and warm steps to this share of it": steps})
    return figures


def fanouts():
    """LightGCN on Gowalla for a short schedule, on validation data."""
    options = {"data": "gowalla", "train.epochs": 2, "train.schedule": "linear"}
    options |= {"eval.every": 2} | PLAIN
    figures = {}
    for fanout in (3, 10, 30, -1):
        run = train(f"fanout-{fanout}", options | {"sampler.fanouts": fanout, "eval.test": False})
        events = EventAccumulator(str(run.dir / "tensorboard")).Reload()
        figures[fanout] = {
            "recall@20": round(run.metrics["val"]["recall@20"], 4),
            "ms_per_step": round(1000 * sum(run.metrics["seconds"][part] for part in STEP) / run.metrics["steps"]),
            **{name: int(np.median([e.value for e in events.Scalars(f"batch/{name}")])) for name in ("nodes", "edges")},
        }
    return figures


ROWS = (
    lastfm, lastfm_samplers, friendships, amazon_music, warm_start, fanouts,
    lightgcn_gowalla, lightgcn_gowalla_best, ngcf_gowalla, ngcf_bpr_gowalla,
)  # fmt: skip
