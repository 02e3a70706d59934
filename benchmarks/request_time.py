"""The time of one request to an open Run on Gowalla, against the bare product and top-k for one user.

python -m benchmarks.request_time
"""

import argparse
import time
from statistics import median

from distgnn.system.environment import set_env_defaults

K, TARGET = 20, 3


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=2000)
    parser.add_argument("--threads", type=int, default=1)
    arguments = parser.parse_args()
    set_env_defaults()
    import numpy as np
    import torch
    from threadpoolctl import threadpool_limits

    import distgnn
    from benchmarks.accuracy.runs import public, train, vectors

    log = {"data": "interactions", "data.path": public("gowalla/train.txt"), "data.test_fraction": 0}
    trained = train("request-time", log | {"train.epochs": 1, "eval.sample": 1000})
    run = distgnn.load(trained.dir, {"launch.threads": arguments.threads, "launch.device": "cpu"})
    (users, queries), (_, items) = vectors(run, "user"), vectors(run, "item")
    histories = run.split("train").to_pandas().groupby("user")["item"].agg(list).to_dict()
    query_tensor, item_tensor = torch.from_numpy(queries), torch.from_numpy(items)

    def with_numpy(row: int) -> object:
        scores = items @ queries[row]
        best = np.argpartition(scores, -K)[-K:]
        return best[np.argsort(-scores[best])]

    bare = {"bare, torch": lambda row: (item_tensor @ query_tensor[row]).topk(K), "bare, NumPy": with_numpy}
    sides = bare | {
        "recommend(history=…)": lambda row: run.recommend(history=histories[users[row]], k=K),
        "recommend(user)": lambda row: run.recommend(users[row], k=K),
    }
    seconds: dict[str, list[float]] = {name: [] for name in sides}
    rows = np.random.default_rng(0).integers(len(users), size=arguments.requests)
    with threadpool_limits(arguments.threads):
        for turn in np.array_split(rows, 10):  # in turns, so that a slow spell of the machine meets every side
            for name, ask in sides.items():
                for row in turn.tolist():
                    start = time.perf_counter()
                    ask(row)
                    seconds[name].append(time.perf_counter() - start)
    least = min(median(seconds[name]) for name in bare)
    print(
        f"{items.shape[0]:,} items, {items.shape[1]} wide, k = {K}, {arguments.threads} thread(s); target {TARGET}×\n"
    )
    print("| Call | Median, ms | 99th percentile, ms | First call, ms | Over the quicker bare one |")
    print("|---|---|---|---|---|")
    for name, times in seconds.items():
        cells = [f"{1000 * value:.2f}" for value in (median(times), np.quantile(times, 0.99), times[0])]
        print(f"| {name} | {' | '.join(cells)} | {median(times) / least:.2f}× |")


if __name__ == "__main__":
    main()
