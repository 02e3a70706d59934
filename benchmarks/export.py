"""The export by one one-thread rank and by two (export.ranks=all), in turns, and whether their values are equal."""

import argparse
import json
import sys
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import Any

from distgnn.config.compose import compose
from distgnn.config.schema import check
from distgnn.distributed.world import World, joined, launched
from distgnn.inference.embedding_files import EmbeddingFiles
from distgnn.launchers import Local
from distgnn.launchers.local import spawn
from distgnn.runs.export import export
from distgnn.runs.folder import RunFolder
from distgnn.runs.plan import phases
from distgnn.runs.report import table
from distgnn.runs.train import train
from distgnn.runs.trained import trained_model
from distgnn.sampling.adjacency import CPU
from distgnn.system.environment import set_env_defaults
from distgnn.system.failures import serve
from distgnn.system.files import remove
from distgnn.system.machine import configure_process

MODELS = {
    "lightgcn": {"data.kind": "interactions", "model.hidden": 16, "model.layers": 3, "inputs.start": "random"},
    "sage": {"data.features": 100, "model.hidden": 128, "model.layers": 2},
}
Job = dict[str, Any]


def config_of(job: Job) -> Any:
    """Nothing is held out, so that the time is the export's and no ranking's."""
    data = {"data": "synthetic", "data.nodes": job["nodes"], "data.edges": 20 * job["nodes"]}
    data |= {"data.val_fraction": 0, "data.test_fraction": 0}
    short = {"train.max_steps": 1, "train.batch_size": 256, "sampler.fanouts": 3}
    short |= {"launch.device": "cpu", "launch.nproc": 2, "export.ranks": "all"}
    return check(compose([], data | short | {"model": job["model"], "run.dir": job["folder"]} | MODELS[job["model"]]))


def take_turns(job: Job, world: World) -> dict[str, Any]:
    """Rank 1 sleeps while rank 0 works alone. The first round loads the kernels and is not counted."""
    setup, folder = phases(config_of(job))[0], RunFolder(Path(job["folder"]))
    progress, names = [trained_model(folder).checkpoint.progress], [kind.name for kind in setup.graph.schema.node_types]
    rounds, equal = [], True

    def timed(ranks: int) -> tuple[float, float]:
        """Seconds on the clock, and of the busier rank's processor time."""
        world.any_rank(False)
        start, used = time.perf_counter(), time.process_time()
        if world.rank < ranks:
            export(folder, [setup], progress, CPU, world if ranks == 2 else None)
        used = max(world.gather(time.process_time() - used))
        return time.perf_counter() - start, used

    for _ in range(1 + job["rounds"]):
        tables = []
        for ranks in (1, 2):
            if world.rank == 0:
                remove(folder.embeddings)
            rounds.append(timed(ranks))
            tables.append([EmbeddingFiles(folder.embeddings, name).table() for name in names if world.rank == 0])
        equal &= tables[0] == tables[1]
    return {"one": rounds[2::2], "two": rounds[3::2], "equal": equal}


def run_rank(job: Job) -> None:
    configure_process(CPU, 1)
    with joined(CPU, 600) as world:
        result = take_turns(job, world)
    if world.rank == 0:
        Path(job["folder"], "result.json").write_text(json.dumps(result))


def measure(job: Job) -> list[str]:
    """A row of the table."""
    train(config_of(job))
    spawn("benchmarks.export", job, Local(nproc=2))
    result = json.loads(Path(job["folder"], "result.json").read_text())
    (one, one_busy), (two, two_busy) = (zip(*result[side], strict=True) for side in ("one", "two"))
    ratios = [alone / shared for alone, shared in zip(one, two, strict=True)]
    return [
        job["model"],
        f"{median(one):.2f}",
        f"{median(two):.2f}",
        f"{median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})",
        f"{median(one_busy) / median(two_busy):.2f}",
        "equal" if result["equal"] else "DIFFERENT",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.export", description=__doc__)
    parser.add_argument("--only", choices=MODELS)
    parser.add_argument("--nodes", type=int, default=1_000_000, help="with twenty times as many edges")
    parser.add_argument("--rounds", type=int, default=3)
    options, rows = parser.parse_args(), []
    set_env_defaults()  # for the ranks
    for model in [options.only] if options.only else MODELS:
        with tempfile.TemporaryDirectory() as folder:
            rows.append(measure({"model": model, "nodes": options.nodes, "rounds": options.rounds, "folder": folder}))
    print(table(["model", "one rank, s", "two ranks, s", "speed-up", "by processor time", "values"], rows))


if __name__ == "__main__":
    if launched():
        reports = Path(sys.argv[1])
        sys.exit(serve(lambda: run_rank(json.loads((reports / "job.json").read_text())), reports))
    main()
