"""Gives absurd values to every numeric key and argument, in one process with a cap on memory and on each case's time.

It prints a line of JSON a case: [name, "ran" or the class of the error, the message]. Arguments select cases by name.
"""

import json
import resource
import signal
import sys
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from typing import get_args, get_type_hints

import numpy as np
import torch

import distgnn
from distgnn.cli import main
from distgnn.config.choices import choices
from distgnn.config.compose import assigned, compose
from distgnn.config.importing import locate
from distgnn.config.schema import check
from distgnn.models.inputs import InputOptions
from distgnn.runs.train import train
from distgnn.system import memory
from distgnn.training.options import EvalOptions, LoaderOptions, TrainOptions
from tests.cases import LOG, NODES, QUICK, labelled_edges

MEMORY = 4 * 10**9
SECONDS = 60  # of CPU time, which may have to include the compiling of kernels
INTEGERS, FLOATS = (10**9, 10**20), (1e20, 1e308)
SHORT = QUICK | {"train.max_steps": 1}
# The first starts processes, and the second names no size. The rest of launch=slurm is for sbatch to judge.
SPARED = "launch.max_restarts"


def absurd_values(hint):
    """Those of the numeric types in an annotation, in lists too."""
    if hint in (int, float):
        return INTEGERS if hint is int else FLOATS
    parts = get_args(hint)
    if getattr(hint, "__origin__", None) is list:
        return tuple([value] for value in absurd_values(parts[0]))
    return next(filter(None, map(absurd_values, () if getattr(hint, "__origin__", None) is dict else parts)), ())


def configurations():
    """Options, and the sections of them whose keys are tried."""
    yield NODES, ("data", "task", "sampler", "train", "eval", "loader", "launch")
    yield LOG, ("task", "inputs")
    yield LOG | {"task.loss": "bpr"}, ("task",)
    yield NODES | {"task": "link"}, ("task",)
    yield NODES | {"task": "contrast"}, ("task", "sampler")
    yield labelled_edges() | {"sampler.temporal": True}, ("sampler", "data")
    log = {"data": "interactions", "data.path": labelled_edges()["data.edges"], "data.user": "src", "data.item": "dst"}
    yield log, ("data",)
    for name in ("saint", "cluster"):
        yield NODES | {"sampler": name}, ("sampler",)
    for target, name in {choice.keys.get("_target_"): choice.name for choice in choices("model")}.items():
        if str(target).startswith("distgnn."):
            yield NODES | {"model": name}, ("model",)


def trains(plain, values):
    folder = f"run-{len(list(Path().glob('run-*')))}"
    train(check(assigned(plain, values | {"run.dir": folder})))


def trains_with(options):
    trains(compose([], SHORT | options), {})


def keys():
    plain_sections = {"inputs": InputOptions, "train": TrainOptions, "eval": EvalOptions, "loader": LoaderOptions}
    tried = set()
    for options, sections in configurations():
        plain = compose([], SHORT | options)
        for section in sections:
            cls = plain_sections.get(section) or locate(section, plain[section]["_target_"])
            variant = cls.__name__ + "".join(f", {key}" for key in ("task.loss", "sampler.temporal") if key in options)
            for name, hint in get_type_hints(cls.__init__).items():
                key = f"{section}.{name}"
                if key not in SPARED and key not in tried and name in plain[section]:
                    for value in absurd_values(hint):
                        yield f"{key}={value} ({variant})", partial(trains, plain, {key: value})
                tried |= {key} if section == "data" else set()  # the sources inherit the keys that they share


def combinations():
    """Values that pass each key's own limit, and together ask for too much."""
    many = {"data": "synthetic", "data.nodes": 200_000, "data.edges": 400_000, "data.features": 1}
    cases = {
        "weights": NODES | {"model.hidden": 30_000},
        "many layers": NODES | {"model.hidden": 1000, "model.layers": 1000},
        "table": LOG | {"inputs.width": 10**7},
        "negatives": LOG | {"task.loss": "bpr", "task.negatives": 10**7},
        "negatives' rows": LOG | {"task.loss": "bpr", "task.negatives": 20_000},
        "subgraphs": many | {"data.edges": 2_000_000, "sampler": "saint", "sampler.coverage": 1}
        | {"sampler.subgraphs_per_step": 60_000},
        "contrast": many | {"task": "contrast", "train.batch_size": 30_000, "sampler.nodes": 2, "model.hidden": 4},
        "logits": many | {"data.classes": 60_000, "train.batch_size": 10_000},
        "made-up labels": many | {"data.classes": 60_000, "data.multilabel": True},
    }  # fmt: skip
    for name, options in cases.items():
        yield f"too much: {name}", partial(trains_with, options)
    yield "seed", partial(trains_with, NODES | {"seed": 10**20})
    yield "endless", partial(trains_with, NODES | {"train.epochs": 10**20, "train.max_steps": None})


def files():
    def reads(name, text, *others):
        Path(name).write_text(text)
        Path("pairs.csv").write_text("src,dst\n0,1\n1,2\n")
        try:
            distgnn.prepare({"data": "tables", "data.edges": name} | dict(others))
        finally:
            Path(name).unlink()

    def labels():
        rows = "".join(f"{node},t{node % 60_000}|t{node % 7}\n" for node in range(200_000))
        options = {"data.edges": "pairs.csv", "data.nodes": "nodes.csv", "data.label_separator": "|"}
        reads("nodes.csv", "id,label\n" + rows, *options.items())

    yield "too much: labels in a file", labels
    rows, objects = "src,dst\n" + "1,2\n" * 500, '{"src": 1, "dst": 2}\n' * 500
    lines = {"first.csv": "1,{}\n1,2\n", "later.csv": rows + "1,{}\n1,2\n", "last.txt": "1 2\n" * 500 + "1 {}"}
    lines |= {"later.jsonl": objects + '{"src": 1, "dst": "{}"}\n'}
    for name, text in lines.items():
        yield f"long line in {name}", lambda name=name, text=text: reads(name, text.replace("{}", "x" * 10**8))


def arguments():
    graph = distgnn.prepare(NODES | {"task": "link"})
    run, sampler = distgnn.train(SHORT | LOG | {"run.dir": "served"}), distgnn.NeighborSampler([2])
    layers = [lambda block, h: h[: block.num_dst]]

    def loads(seeds=(0, 1), sampler=sampler, epoch=0, **options):
        loader = distgnn.DataLoader(graph, seeds, sampler, **options)
        loader.set_epoch(epoch)
        next(iter(loader))

    def command(*words):
        with redirect_stdout(sys.stderr):
            assert main(words) == 0

    calls = {
        "recommend k": lambda n: run.recommend(k=n),
        "history k": lambda n: run.recommend(history=["1"], k=n),
        "per_category": lambda n: run.recommend(["1"], k=n, categories={"1": "a"}, per_category=n),
        "similar k": lambda n: run.similar(k=n),
        "evaluate k": lambda n: distgnn.load(run.dir, {"task.k": [n]}).evaluate(),
        "load threads": lambda n: distgnn.load(run.dir, {"launch.threads": n}).recommend(),
        "cache": lambda n: command("cache", f"max_gb={n}", f"older_than_days={n}"),
        "num_nodes": lambda n: distgnn.Graph.from_edges(np.array([[0], [1]]), num_nodes=min(n, 2**62)),
        "largest index": lambda n: distgnn.Graph.from_edges(np.array([[0], [min(n, 2**62)]])),
        "table rows": lambda n: distgnn.ShardedEmbedding(n, 16),
        "table width": lambda n: distgnn.ShardedEmbedding(16, n),
        "table seed": lambda n: distgnn.ShardedEmbedding(2, 2, seed=n, lr=n, std=n),
        "Pairs negatives": lambda n: loads(distgnn.Pairs(negatives=n)),
        "relation_fanouts": lambda n: loads(sampler=distgnn.NeighborSampler([2], relation_fanouts={"edge": n})),
        "infer memory_gb": lambda n: distgnn.infer(graph, layers, memory_gb=n),
    }
    for name in ("batch_size", "seed", "epoch", "num_workers", "prefetch_factor"):
        calls[f"DataLoader {name}"] = lambda n, name=name: loads(**{name: n})
    calls["DataLoader layers"] = lambda n: loads(sampler=distgnn.NeighborSampler(2), layers=n)
    for name, call in calls.items():
        for value in INTEGERS:
            yield f"{name}={value}", partial(call, value)
    wide = LOG | {"data.nodes": 60_000, "data.edges": 60_000, "model.hidden": 4, "inputs.start": "random"}
    yield (
        "too much: lists",
        lambda: distgnn.train(SHORT | wide | {"eval.sample": 10, "run.dir": "wide"}).recommend(k=10**9),
    )
    yield "too much: similar nodes", lambda: distgnn.load("wide").similar(k=10**9)


if __name__ == "__main__":
    torch.set_num_threads(1)
    memory._capacity = lambda: MEMORY
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY, MEMORY))
    for cases in (keys, combinations, files, arguments):
        for name, case in cases():
            if sys.argv[1:] and not any(word in name for word in sys.argv[1:]):
                continue
            print(f"Trying {name}", file=sys.stderr, flush=True)
            signal.setitimer(signal.ITIMER_PROF, SECONDS)  # with no handler it ends the process, inside a kernel too
            try:
                case()
                outcome = ["ran", ""]
            except Exception as error:
                outcome = [type(error).__name__, str(error)]
            signal.setitimer(signal.ITIMER_PROF, 0)
            print(json.dumps([name, *outcome]), flush=True)
