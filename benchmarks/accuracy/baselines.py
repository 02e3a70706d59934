"""What a user would pick instead of a GNN recommender: `implicit`'s ALS, and EASE (Steck 2019).

Both train on our training split, are tuned on our validation split, and are ranked by our own evaluation.
"""

import time
from functools import cache
from itertools import product

import numpy as np
import torch
from scipy.sparse import csr_matrix
from threadpoolctl import threadpool_limits

from distgnn.distributed.world import World
from distgnn.tasks.task import Outputs

USERS = 5000  # that validate, as eval.monitor_sample
ITERATIONS = 10
MOST_FACTORS = 256
MOST_ITEMS = 20_000  # for EASE, which inverts a dense items × items matrix


def climb(score, start, allowed):
    """The best point on a grid of integers that is reached from `start` by changing one coordinate at a time."""
    best, before = start, None
    while best != before:
        before = best
        for axis, step in product(range(len(start)), (1, -1)):
            while allowed(near := (*best[:axis], best[axis] + step, *best[axis + 1 :])) and score(near) > score(best):
                best = near
    return best


class Baselines:
    def __init__(self, setup):
        self._objective, (users, items) = setup.objective, setup.graph.pairs("train").T
        src, dst = self._objective.src, self._objective.dst
        self._matrix = csr_matrix((np.ones(len(users), np.float32), (users, items - dst.start)), (src.size, dst.size))

    def _recall(self, users, items, split="val", limit=USERS):
        rows = torch.cat([torch.as_tensor(users), torch.as_tensor(items)])
        outputs = Outputs(rows.__getitem__, World(torch.device("cpu")))
        return round(self._objective.evaluate(split, outputs, limit)["recall@20"], 4)

    def _fit_als(self, settings, each=None):
        """The factors. `each(seconds, users, items)` is called after every iteration, with the clock stopped."""
        from implicit.cpu.als import AlternatingLeastSquares

        with threadpool_limits(1, "blas"):  # as implicit asks, since it has threads of its own
            model = AlternatingLeastSquares(
                **settings, iterations=ITERATIONS, num_threads=torch.get_num_threads(), random_state=0
            )
            started = time.process_time()

            def callback(*_):
                nonlocal started
                seconds = time.process_time() - started
                each(seconds, model.user_factors, model.item_factors)
                started = time.process_time() - seconds

            model.fit(self._matrix, show_progress=False, callback=each and callback)
        return model.user_factors, model.item_factors

    def als(self):
        """`curve` has the processor seconds and the validation recall after each iteration."""

        def settings(point):
            alpha = round(20 * 1.5 ** point[1])  # the best regularisation grows with it
            regularization = round(3 * alpha * 1.4 ** point[0])
            return {"factors": int(128 * 2 ** point[2]), "alpha": alpha, "regularization": regularization}

        score = cache(lambda point: self._recall(*self._fit_als(settings(point))))
        start = (-1, 2, 1) if self._matrix.nnz > 500_000 else (0, 0, 0)
        best = settings(climb(score, start, lambda point: 16 <= settings(point)["factors"] <= MOST_FACTORS))
        return self.als_at(best) | {"tried": score.cache_info().currsize}

    def als_at(self, settings):
        """The iteration that validates best is tested, and `seconds` is the time up to it."""
        curve, kept = [], {"val": -1}

        def each(seconds, users, items):
            curve.append((round(seconds, 2), recall := self._recall(users, items)))
            if recall > kept["val"]:
                kept.update(val=recall, seconds=round(seconds, 2), rows=(users.copy(), items.copy()))

        self._fit_als(settings, each)
        return {"test": self._recall(*kept.pop("rows"), "test", 10**9), "curve": curve} | kept | settings

    def ease(self):
        """B = I - P / diag(P), with P = (XᵀX + λI)⁻¹. A user's row of X and an item's column of B are their vectors."""
        if self._matrix.shape[1] > MOST_ITEMS:
            return None
        users, gram = self._matrix.toarray(), torch.from_numpy((self._matrix.T @ self._matrix).toarray())

        @cache
        def fitted(point):
            started = time.process_time()
            inverse = torch.cholesky_inverse(torch.linalg.cholesky(gram + 60 * 1.5 ** point[0] * torch.eye(len(gram))))
            items = (-inverse / inverse.diag()).fill_diagonal_(0).T
            seconds = time.process_time() - started
            return self._recall(users, items), items, seconds

        best = climb(lambda point: fitted(point)[0], (0,), lambda point: True)
        val, items, seconds = fitted(best)
        test = self._recall(users, items, "test", 10**9)
        return {"test": test, "val": val, "seconds": round(seconds, 1), "regularization": round(60 * 1.5 ** best[0])}
