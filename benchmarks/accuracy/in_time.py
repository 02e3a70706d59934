"""The default recommender on logs with times, beside recent popularity, ALS and EASE with the same history."""

import shutil
import time
from functools import cache
from statistics import mean

import numpy as np
import torch
from scipy.sparse import csr_matrix
from threadpoolctl import threadpool_limits

from benchmarks.accuracy.baselines import ITERATIONS, MOST_FACTORS, USERS, climb
from benchmarks.accuracy.runs import OUT, public, spread, train
from distgnn.config.compose import compose
from distgnn.config.schema import check
from distgnn.distributed.world import World
from distgnn.graph.events import histories_of
from distgnn.runs.plan import phases
from distgnn.tasks.pairs import stretches_of
from distgnn.tasks.recency import popularity_of

SEEDS, DAY = 3, 86_400
EARLIER = {"val": ("train",), "test": ("train", "val")}


def cases():
    return {
        f"{name}, {split}": {"data": "interactions", "data.path": public(f"{name}/ratings.csv")} | keys
        for name in ("amazon-music", "bitcoin-otc")
        for split, keys in (("last", {"data.split": "last"}), ("time", {}))
    }


def _recalls(metrics):
    """Over the users that training has seen, and over all."""
    return {"warm": metrics.get("warm_recall@20", metrics["recall@20"]), "all": metrics["recall@20"]}


class TimedBaselines:
    """Each is tuned for the warm users of our validation split. A user without earlier rows gets the popular items.

    For the test, ALS and EASE get the validation rows as history. `refitted` also trains them on those rows.
    """

    def __init__(self, options):
        setup = phases(check(compose([], options)))[0]
        self._objective, self._graph, self._dst = setup.objective, setup.graph, setup.objective.dst
        self._days = min(2.0 ** np.arange(1, 17), key=lambda days: -self._recall("val", self._popular("val", days)))

    def _matrix(self, split, decay):
        """Users × items before a split. A user's k-th latest item has the value k^-decay."""
        users, events = np.arange(self._objective.src.size), map(self._graph.events, EARLIER[split])
        indptr, items, back, _ = histories_of(stretches_of(users, events), self._dst.size)
        values = ((1.0 + back) ** -decay).astype(np.float32)
        return csr_matrix((values, items - self._dst.start, indptr), (len(users), self._dst.size))

    def _popular(self, split, days):
        scores = popularity_of([self._graph.events(name) for name in EARLIER[split]], self._dst, days * DAY)
        return lambda users: np.tile(scores, (len(users), 1))

    def _measure(self, split, score, limit):
        def lists(users, k):
            scores, seen = torch.tensor(score(users)), self._objective.seen(users, split)
            scores[seen >> 31, seen & (2**31 - 1)] = -torch.inf
            return scores.topk(k).indices.numpy()

        return _recalls(self._objective.measure(split, lists, World(torch.device("cpu")), limit))

    def _recall(self, split, score):
        return self._measure(split, score, USERS)["warm"]

    def _test(self, score):
        known, popular = self._matrix("test", 0).getnnz(1) > 0, self._popular("test", self._days)
        figures = self._measure("test", lambda users: np.where(known[users, None], score(users), popular(users)), 10**9)
        return {name: round(value, 4) for name, value in figures.items()}

    def popularity(self):
        return {"test": self._test(self._popular("test", self._days)), "half-life in days": self._days}

    def als(self):
        from implicit.cpu.als import AlternatingLeastSquares

        def settings(point):
            alpha = round(40 * 1.8 ** point[1])  # the best regularisation grows with it
            keys = {"regularization": round(2 * alpha * 1.8 ** point[0]), "factors": int(128 * 2 ** point[2])}
            return keys | {"alpha": alpha, "decay": 0.5 + point[3] / 2}

        def fitted(point, split):
            keys = settings(point)
            matrix = self._matrix(split, keys.pop("decay"))
            with threadpool_limits(1, "blas"):
                model = AlternatingLeastSquares(**keys, iterations=ITERATIONS, num_threads=1, random_state=0)
                model.fit(matrix, show_progress=False)
            return model

        def own(model):
            return lambda users: model.user_factors[users] @ model.item_factors.T

        def allowed(point):
            keys = settings(point)
            return 16 <= keys["factors"] <= MOST_FACTORS and keys["decay"] >= 0 and keys["alpha"] >= 1

        score = cache(lambda point: self._recall("val", own(fitted(point, "val"))))
        best = climb(score, (0, 0, 0, 0), allowed)
        model, history = fitted(best, "val"), self._matrix("test", settings(best)["decay"])
        test = self._test(lambda users: model.recalculate_user(users, history[users]) @ model.item_factors.T)
        tried = {"val": round(score(best), 4), "tried": score.cache_info().currsize}
        return {"test": test, "refitted": self._test(own(fitted(best, "test")))} | tried | settings(best)

    def ease(self):
        @cache
        def weights(step, split):
            matrix = self._matrix(split, 0)
            gram = torch.from_numpy((matrix.T @ matrix).toarray())
            gram.diagonal().add_(200 * 3.0**step)
            inverse = torch.cholesky_inverse(torch.linalg.cholesky(gram))
            return np.ascontiguousarray((-inverse / inverse.diag()).fill_diagonal_(0).numpy())

        def scorer(point, trained, asked):
            history = self._matrix(asked, 0.5 + point[1] / 4)
            return lambda users: history[users] @ weights(point[0], trained)

        score = cache(lambda point: self._recall("val", scorer(point, "val", "val")))
        best = climb(score, (0, 0), lambda point: abs(point[0]) <= 4 and point[1] >= -2)
        tests = {
            name: self._test(scorer(best, split, "test")) for name, split in (("test", "val"), ("refitted", "test"))
        }
        return tests | {
            "val": round(score(best), 4),
            "regularization": 200 * 3.0 ** best[0],
            "decay": 0.5 + best[1] / 4,
        }


def in_time_baselines():
    figures = {}
    for name, options in cases().items():
        baselines = TimedBaselines(options)
        figures[name] = {side: getattr(baselines, side)() for side in ("popularity", "als", "ease")}
        print(name, figures[name], flush=True)
    return figures


def in_time():
    figures = {}
    for name, options in cases().items():
        runs = [train(f"in-time-{name}-{seed}", options | {"seed": seed}) for seed in range(SEEDS)]
        recalls = [_recalls(run.metrics["test"]) for run in runs]
        figures[name] = {users: spread([each[users] for each in recalls]) for users in ("warm", "all")}
        print(name, figures[name], flush=True)
    return figures


def in_time_seconds():
    """Processor seconds of whole runs on amazon-music, in turns. `data.split=random` gives the recipe without times."""
    by_time = cases()["amazon-music, time"]
    sides = {"random": by_time | {"data.split": "random"}, "time": by_time, "last": by_time | {"data.split": "last"}}
    seconds = {name: [] for name in sides}
    for steps in (1, None, None):  # the first turn prepares the graphs and loads the kernels
        for name, options in sides.items():
            shutil.rmtree(OUT / "in-time-seconds", ignore_errors=True)
            started = time.process_time()
            train("in-time-seconds", options | {"train.max_steps": steps})
            seconds[name] += [] if steps else [time.process_time() - started]
    return {name: f"{mean(own):.1f} s, {mean(own) / mean(seconds['random']):.2f}×" for name, own in seconds.items()}


ROWS = (in_time, in_time_baselines, in_time_seconds)
