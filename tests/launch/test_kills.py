"""SIGKILL and a full disk, at the worst moments."""

import json
import multiprocessing
import os
import random
import shutil
import signal
import sys
import time
from itertools import cycle
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

from distgnn.cli import main
from distgnn.config.compose import overrides_of
from distgnn.distributed.world import World
from distgnn.sampling.adjacency import CPU
from distgnn.system.errors import RunError
from distgnn.training.checkpoint import Checkpoint
from tests.launch.runs import cosine, embeddings, free_port, same_bits, saved_steps, tiny, train, until

EXPORT = (".embeddings.partial/user.parquet", "projector-rows-1.tsv", "projector_config.pbtxt")


def assert_nothing_is_half_written(run):
    assert all(Checkpoint(path).damaged_file(World(CPU)) is None for path in run.glob("checkpoints/step-*"))
    if (run / "embeddings").exists():
        assert [len(pq.ParquetFile(path).read()) for path in run.glob("embeddings/*")] == [100, 100]
    if (run / "metrics.json").exists():
        assert json.loads((run / "metrics.json").read_text())["steps"]


def run_rank(environment, arguments):
    os.environ.update(environment)
    sys.exit(main(["train", *arguments]))


@pytest.fixture
def start_ranks():
    """Starts ranks with the environment that a launcher gives them. They are forked, to save importing torch."""
    context, started = multiprocessing.get_context("forkserver"), []
    context.set_forkserver_preload(["distgnn.api", "distgnn.inference.embedding_writer"])

    def start(size, arguments, fault=None):
        shared = dict(os.environ) | {"FAULT": json.dumps(fault or {})}
        shared |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port()), "WORLD_SIZE": str(size)}
        shared |= {"LOCAL_WORLD_SIZE": str(size)}
        own = [{"RANK": str(rank)} for rank in range(size)] if size > 1 else [{}]
        ranks = [context.Process(target=run_rank, args=(shared | part, arguments)) for part in own]
        for rank in ranks:
            rank.start()
            started.append(rank)
        return ranks

    yield start
    kill(started)


def kill(ranks):
    for action in (type(ranks[0]).kill, type(ranks[0]).join):
        for rank in ranks:
            action(rank)


def finish(ranks):
    until(lambda: not any(rank.is_alive() for rank in ranks))
    assert [rank.exitcode for rank in ranks] == [0] * len(ranks)


@pytest.mark.parametrize(
    "sizes, kills",
    [((1,), 3), ((3, 1, 2), 3), *(pytest.param(sizes, 20, marks=pytest.mark.slow) for sizes in ((2,), (3, 1, 2)))],
    ids=str,
)
def test_a_run_killed_at_any_moment_ends_with_the_same_model(start_ranks, tmp_path, run, sizes, kills):
    chance, size = random.Random(0), cycle(sizes)
    length = [f"train.epochs={kills}", "train.patience=null"]
    finish(start_ranks(sizes[-1], tiny(tmp_path / "whole", *length)))
    arguments, exports = tiny(run, *length, "train.checkpoint_every=2"), EXPORT[: kills // 6 or 1]

    def saved():
        return max(saved_steps(run), default=0)

    for number in range(kills):
        before, mark = saved(), tmp_path / f"{number}.mark"
        if number >= kills - len(exports):
            file = exports[number - kills]
        elif number % 3 == 1:
            part = chance.choice(["table-0.safetensors", "dense.safetensors", "manifest.json"])
            file = f"step-{before + 2 * chance.randint(1, 3):09d}.partial/{part}"
        else:
            file = None
        # Without a file, the kill comes a random time after a checkpoint, and at the latest at the eleventh step.
        fault = {"action": "hang", "mark": str(mark)} | ({"file": file} if file else {"step": 11})
        ranks = start_ranks(next(size), arguments, fault)
        until(mark.exists if file else lambda before=before: saved() > before)
        time.sleep(0 if file else chance.uniform(0, 0.1))
        kill(ranks)
        assert ranks[0].exitcode == -signal.SIGKILL
        assert not (run / "metrics.json").exists()
        assert ".partial/" not in (file or "") or any(run.rglob("*.partial"))
        assert_nothing_is_half_written(run)
        assert saved() >= before

    finish(start_ranks(next(size), arguments))
    assert not any(run.rglob("*.partial"))
    print(f"mean cosine {cosine(run, tmp_path / 'whole'):.9f}")
    assert same_bits(run, tmp_path / "whole") if len(sizes) == 1 else cosine(run, tmp_path / "whole") >= 0.999


def test_a_killed_run_resumes_in_another_way_on_another_number_of_ranks(start_ranks, tmp_path, run):
    model = {"model._target_": "tests.launch.faulty.Summing", "train.patience": None, "train.checkpoint_every": 2}
    for size, way, step in [(2, "columns", 8), (3, "nodes", 18), (2, "examples", None)]:
        mark = tmp_path / f"{way}.mark"
        fault = step and {"action": "hang", "mark": str(mark), "file": f"step-{step:09d}.partial/table-0"}
        ranks = start_ranks(size, tiny(run, *overrides_of(model), f"train.parallel={way}"), fault)
        if step:
            until(mark.exists)
            kill(ranks)
            assert Checkpoint(run / f"checkpoints/step-{step - 2:09d}").progress.way == way
    finish(ranks)
    np.testing.assert_allclose(embeddings(run), embeddings(train(tmp_path / "whole", model).dir), atol=2e-4)


def test_a_disk_that_fills_at_any_moment_gives_a_clear_error_and_loses_nothing(start, tmp_path, small_disk):
    (tmp_path / "disk").mkdir()
    command = [*small_disk("1m", tmp_path / "disk"), sys.executable, "-m", __name__, tmp_path]
    assert "Traceback" not in start(command).ends(0)
    places = " ".join(json.loads((tmp_path / "errors.json").read_text()))
    assert all(place in places for place in ("catalog", "tensorboard", "a checkpoint", "embeddings", "projector"))


def fill_the_disk(folder):
    """Runs where folder/disk is small. Each attempt at the same run gets a little more room, until one is enough."""
    run, ballast, errors = folder / "disk/run", folder / "disk/ballast", []
    options = {"train.max_steps": 2, "train.checkpoint_every": 1}
    ballast.write_bytes(bytes(shutil.disk_usage(ballast.parent).free))
    while True:
        try:
            train(run, options)
            break
        except RunError as error:
            assert str(error).startswith("Could not write")
            errors.append(str(error))
        assert_nothing_is_half_written(run)
        with ballast.open("r+b") as file:
            file.truncate(ballast.stat().st_size - 12288)  # each attempt leaves a page of curves
    assert same_bits(run, whole := train(folder / "whole", options).dir)
    for path in (run / "catalog").iterdir():
        assert path.read_bytes() == (whole / "catalog" / path.name).read_bytes(), path
    (folder / "errors.json").write_text(json.dumps(errors))


if __name__ == "__main__":
    fill_the_disk(Path(sys.argv[1]))
