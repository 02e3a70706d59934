"""Runs that the first release stored open, answer and resume as they did there."""

import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import yaml

import distgnn
from distgnn.cli import main
from distgnn.config.compose import overrides_of
from tests.launch.release_1 import FIXTURE, LONGER, NEWER, OPTIONS, QUESTIONS, folder_of, model_of
from tests.launch.runs import DISTGNN, SCRIPT


@pytest.fixture(autouse=True)
def stored(tmp_path, monkeypatch):
    """The fixture, as if the release had run in this folder."""
    shutil.copytree(FIXTURE, tmp_path, dirs_exist_ok=True)
    for path in tmp_path.glob("runs/*/config.yaml"):
        path.write_text(path.read_text().replace(": .\n", f": {tmp_path}\n"))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("DISTGNN_CACHE", str(tmp_path / "cache"))
    monkeypatch.delitem(sys.modules, "stored_model", raising=False)


def assert_as_released(name, question, found, prefix=""):
    with np.load(FIXTURE / "answers.npz") as file:
        start = f"{name}/{question}/"
        released = {key.removeprefix(start): file[key] for key in file if key.startswith(start + prefix)}
    assert released
    for key, value in released.items():
        if value.dtype.kind == "f":
            np.testing.assert_allclose(found[key], value, rtol=1e-4, atol=1e-4, err_msg=key)
        else:
            np.testing.assert_array_equal(found[key], value, err_msg=key)


@pytest.mark.parametrize("question", QUESTIONS)
@pytest.mark.parametrize("name", OPTIONS)
def test_a_released_run_gives_the_releases_results(name, question):
    assert_as_released(name, question, QUESTIONS[question](name))
    if question in ("answers", "resumed"):
        assert len(list(Path("cache/graphs").glob("[!.]*"))) == len(OPTIONS)


@pytest.mark.parametrize("question", ["answers", "resumed"])
@pytest.mark.parametrize("name", OPTIONS)
def test_it_does_so_without_its_cached_graph_and_its_export(name, question):
    shutil.rmtree("cache")
    shutil.rmtree(folder_of(name) / "embeddings", ignore_errors=True)
    assert_as_released(name, question, QUESTIONS[question](name))


def test_a_run_keeps_the_old_defaults_once_it_has_been_continued():
    distgnn.train(OPTIONS["recommend"] | {"train.max_steps": 16})
    assert yaml.safe_load((folder_of("recommend") / "config.yaml").read_text())["defaults_version"] == 1
    assert_as_released("recommend", "resumed", QUESTIONS["resumed"]("recommend"))


def test_other_data_under_the_default_name_is_a_new_run_with_todays_defaults():
    old = folder_of("recommend")
    run = distgnn.train(OPTIONS["recommend"] | NEWER["recommend"] | {"train.max_steps": 1})
    assert run.dir.name != old.name
    assert yaml.safe_load((run.dir / "config.yaml").read_text())["defaults_version"] == 2


def test_a_released_sweep_goes_on_and_its_new_jobs_take_the_same_defaults():
    shutil.move("runs/classify", "sweep/seed=0")
    options = OPTIONS["classify"] | LONGER["classify"] | {"run.dir": "sweep"}
    assert main(["train", "--multirun", *overrides_of(options), "seed=0,1"]) == 0
    assert_as_released("classify", "resumed", model_of(distgnn.load("sweep/seed=0")), "embeddings")
    assert yaml.safe_load(Path("sweep/seed=1/config.yaml").read_text())["defaults_version"] == 1


@pytest.mark.slow
@pytest.mark.parametrize("command", [[*DISTGNN, "launch.nproc=2"], SCRIPT], ids=["ours", "torchrun"])
def test_the_same_command_resumes_a_released_run_on_two_ranks(start, command):
    assert "Resuming at step 8" in start([*command, *overrides_of(OPTIONS["recommend"])], NPROC=2).ends(0)
    assert_as_released("recommend", "resumed", model_of(distgnn.load(folder_of("recommend"))), "embeddings")


@pytest.mark.parametrize("question", ["answers", "resumed"])
def test_a_graph_that_is_now_read_differently_under_its_key_is_refused(question):
    shutil.rmtree("cache")
    path = folder_of("own") / "catalog/val_pairs.npy"
    np.save(path, np.load(path)[1:])
    with pytest.raises(distgnn.UserError, match="reads the same files differently: the splits differ"):
        QUESTIONS[question]("own")
