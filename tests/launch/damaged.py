"""Runs with their cache, and every command put to them after one file has been truncated or deleted."""

import json
import logging
import os
import re
import shutil
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from copy import deepcopy
from dataclasses import dataclass
from io import StringIO
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

from distgnn.cli import main
from distgnn.runs import resuming

COMMON = ["launch.device=cpu", "launch.threads=1"]
SMALL = ["model.layers=1", "inputs.width=4", "train.epochs=3", "eval.every=1", "train.keep_checkpoints=2", *COMMON]
_WAY_OUT = re.compile(r"Restore|[Rr]un the .*command again|Train it again")
_VARIES = re.compile(r"\n[\d.]+ s: .*")  # the line of timings


def truncate(path):
    os.truncate(path, path.stat().st_size // 2)


def delete(path):
    shutil.rmtree(path) if path.is_dir() else path.unlink()


def write_inputs():
    random = np.random.default_rng(0)
    for name, rows in (("log", 200), ("newer-log", 240)):
        log = pd.DataFrame({"user": random.integers(20, size=rows), "item": random.integers(30, size=rows)})
        log.assign(plays=random.integers(1, 9, rows)).to_csv(f"{name}.csv", index=False)
    x = random.normal(size=40)
    nodes = {"id": range(40), "x": x, "town": random.choice(list("abc"), 40), "label": np.where(x > 0, "yes", "no")}
    pd.DataFrame(nodes).to_csv("nodes.csv", index=False)
    for name in ("edges", "newer-edges"):
        pd.DataFrame(random.integers(40, size=(120, 2)), columns=["src", "dst"]).to_csv(f"{name}.csv", index=False)
    Path("pairs.csv").write_text("user,item\n1,2\n3,4\n")


def _commands(training, newer, questions):
    ask = {**questions, "evaluate": ["evaluate"], "split": ["split"], "embed": ["embed", "out=out"]}
    return {name: [*words, "run.dir=run", *COMMON] for name, words in ask.items()} | {
        "newer data": ["embed", newer, "out=out", "run.dir=run", *COMMON],
        "prepare": ["prepare", *training],
        "cache": ["cache"],
        "compare": ["compare", "run", "../saved/run"],
        "train": ["train", *training, "run.dir=run"],
        "train on": ["train", *training, "run.dir=run", "train.epochs=4"],
        "warm start": ["train", *training, "run.dir=out", "train.init_from=run", "train.epochs=1"],
    }


RECOMMENDER = _commands(
    ["data=interactions", "data.path=log.csv", "data.weight=plays", "sampler.weighted=true", "sampler.fanouts=3",
     "train.checkpoint_every=1", *SMALL],
    "data.path=newer-log.csv",
    {"recommend": ["recommend"], "similar": ["recommend", "similar=1"], "score": ["score", "pairs=pairs.csv"]},
)  # fmt: skip
CLASSIFIER = _commands(
    ["data=tables", "data.nodes=nodes.csv", "data.edges=edges.csv", "model.hidden=4", "train.refit=true",
     "train.checkpoint_every=1", "train.lr=0.1", *SMALL],
    "data.edges=newer-edges.csv",
    {"predict": ["predict"]},
)  # fmt: skip


@dataclass(frozen=True)
class Outcome:
    status: int
    answer: object  # what was printed, and the embeddings that were written
    error: str
    warnings: str


@contextmanager
def _warnings():
    logger, handler = logging.getLogger("distgnn"), logging.StreamHandler(StringIO())
    handler.setLevel(logging.WARNING)
    logger.addHandler(handler)
    try:
        yield handler.stream
    finally:
        logger.removeHandler(handler)


def outcome(words):
    with _warnings() as warnings, redirect_stdout(StringIO()) as printed, redirect_stderr(StringIO()) as error:
        status = main(words)
    answer = None
    if status == 0 and words[0] != "cache":
        folder = {"embed": "out", "train": "out/embeddings" if "run.dir=out" in words else "run/embeddings"}
        files = sorted(Path(folder[words[0]]).glob("*.parquet")) if words[0] in folder else []
        answer = _VARIES.sub("", printed.getvalue()), [pq.read_table(file).to_pylist() for file in files]
    return Outcome(status, answer, error.getvalue(), warnings.getvalue())


class Site:
    """A folder with inputs, run/ and cache/, which is put back as it was before each command."""

    def __init__(self, root, commands):
        self.root, self.commands, self._saved, self._expected = root / "site", commands, root / "saved", {}
        self._composed = {}
        self.root.mkdir()

    @contextmanager
    def entered(self):
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("DISTGNN_CACHE", str(self.root / "cache"))
            patch.setattr(resuming, "compose", self._compose)
            patch.setattr(os, "fsync", lambda descriptor: None)  # no power is lost here, and it waits for the disk
            patch.chdir(self.root)
            yield

    def _compose(self, *arguments, compose=resuming.compose):
        """Hydra takes most of a small command's time, and reads no file of the run."""
        if repr(arguments) not in self._composed:
            self._composed[repr(arguments)] = compose(*arguments)
        return deepcopy(self._composed[repr(arguments)])

    def fill(self, then=lambda: None):
        with self.entered():
            write_inputs()
            for name in ("train", "newer data"):
                assert (result := outcome(self.commands[name])).status == 0, result.error
            shutil.rmtree("out")
            then()
        shutil.copytree(self.root, self._saved)
        return self

    def files(self, *patterns):
        found = sorted({path for pattern in patterns for path in self._saved.glob(pattern) if path.is_file()})
        assert found
        return [path.relative_to(self._saved) for path in found]

    def graph(self):
        """The cache entry of the run's own graph."""
        return f"cache/graphs/{json.loads((self._saved / 'run/catalog/catalog.json').read_text())['graph']}"

    def restore(self):
        shutil.rmtree(self.root)
        shutil.copytree(self._saved, self.root)

    def run(self, command, damage=None, *paths):
        self.restore()
        with self.entered():
            for path in paths:
                damage(Path(path))
            return outcome(self.commands[command])

    def expected(self, command):
        if command not in self._expected:
            self._expected[command] = self.run(command)
            assert self._expected[command].status == 0, self._expected[command].error
        return self._expected[command].answer

    def check(self, command, damage, *paths):
        """The command gives the undamaged run's answer, or names the file and a way out."""
        expected, result = self.expected(command), self.run(command, damage, *paths)
        case = f"{command}, after {damage.__name__} of {', '.join(map(str, paths))}"
        if result.status:
            assert str(paths[0]) in result.error and _WAY_OUT.search(result.error), f"{case}: {result.error}"
        elif command == "compare" and Path(paths[0]) == Path("run/metrics.json"):
            assert "run has not finished, so it has no metrics" in result.answer[0]
        elif "best model so far is lost" not in result.warnings:  # training further then keeps a later one
            assert result.answer == expected, f"{case}: {result.warnings}"
        return result
