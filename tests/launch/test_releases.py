"""Runs that the releases stored open, answer, take newer data and resume as they did there."""

import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import yaml

import distgnn
from distgnn.cli import main
from distgnn.config.compose import overrides_of
from distgnn.runs.folder import RunFolder
from tests.launch import release_1, release_2, release_3
from tests.launch.release_1 import HERE, NEWER, OPTIONS, folder_of, model_of
from tests.launch.runs import DISTGNN, SCRIPT

RELEASES = {"1": release_1, "2": release_2, "3": release_3}
RUNS = [(number, name) for number, release in RELEASES.items() for name in release.OPTIONS]


@pytest.fixture
def stored(tmp_path, monkeypatch):
    """`stored(number)` lays out a release's fixture, as if it had run in this folder."""

    def lay_out(number):
        shutil.copytree(RELEASES[number].FIXTURE, tmp_path, dirs_exist_ok=True)
        for path in tmp_path.glob("runs/*/config.yaml"):
            path.write_text(path.read_text().replace(": .\n", f": {tmp_path}\n").replace("- .\n", f"- {tmp_path}\n"))
        if number == "1":  # its default recommender is not today's, so the command has to name the run
            monkeypatch.setitem(OPTIONS, "recommend", OPTIONS["recommend"] | {"run.dir": folder_of("recommend")})
        if number == "2":  # with the defaults of that time, the command finds its run
            earlier = {"inputs.feature_gain": 1, "task.in_order": "no events"}
            monkeypatch.setitem(release_2.OPTIONS, "recommend", release_2.OPTIONS["recommend"] | earlier)
        return RELEASES[number]

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("DISTGNN_CACHE", str(tmp_path / "cache"))
    monkeypatch.delitem(sys.modules, "stored_model", raising=False)
    return lay_out


def assert_as_released(release, name, question, found, prefix=""):
    with np.load(release.FIXTURE / "answers.npz") as file:
        start = f"{name}/{question}/"
        released = {key.removeprefix(start): file[key] for key in file if key.startswith(start + prefix)}
    assert released
    for key, value in released.items():
        if of_one := re.fullmatch(r"(.*\.relations)\.(\d+)(\..*)", key):  # today all relations share one tensor
            found[key] = found[of_one[1] + of_one[3]].reshape(-1, *value.shape)[int(of_one[2])]
        if value.dtype.kind == "f":
            np.testing.assert_allclose(found[key].astype(float), value, rtol=1e-4, atol=1e-4, err_msg=key)
        else:
            np.testing.assert_array_equal(found[key].astype(str), value.astype(str), err_msg=key)


def config_of(folder):
    return yaml.safe_load((Path(folder) / "config.yaml").read_text())


@pytest.mark.parametrize("question", ["answers", "newer", "resumed"])
@pytest.mark.parametrize(("number", "name"), RUNS)
def test_a_released_run_gives_the_releases_results(stored, number, name, question):
    release = stored(number)
    graphs = set(Path("cache/graphs").glob("[!.]*"))
    assert_as_released(release, name, question, release.QUESTIONS[question](name))
    if question != "newer" and name not in ("refit", "recommend"):  # those compare their graph with today's
        assert set(Path("cache/graphs").glob("[!.]*")) == graphs


@pytest.mark.parametrize("question", ["answers", "resumed"])
@pytest.mark.parametrize(("number", "name"), [run for run in RUNS if run[1] != "leaky"])
def test_it_does_so_without_its_cached_graph_and_its_export(stored, number, name, question):
    release = stored(number)
    shutil.rmtree("cache")
    shutil.rmtree(release.folder_of(name) / "embeddings", ignore_errors=True)
    assert_as_released(release, name, question, release.QUESTIONS[question](name))


def test_a_run_whose_graph_leaked_answers_from_its_export_and_is_not_rebuilt(stored):
    stored("2")
    shutil.rmtree("cache")
    run = distgnn.load("runs/leaky", HERE)
    assert_as_released(release_2, "leaky", "answers", release_1.columns("answer", run.predict()), "answer")
    for needs_the_graph in (run.evaluate, lambda: release_2.resumed("leaky")):
        with pytest.raises(distgnn.UserError, match=r"reads the same files differently: .*later than"):
            needs_the_graph()


def test_a_warm_start_takes_a_released_layers_weights_for_each_relation(stored):
    options = stored("3").OPTIONS["sum"] | {"run.dir": "warm", "train.init_from": "runs/sum", "train.encoder_lr": 0}
    assert_as_released(release_3, "sum", "answers", release_3.model_of(distgnn.train(options), "sum"), "embeddings")


def test_a_new_run_never_opens_a_graph_of_the_old_rules(stored):
    stored("2")
    old = {path.name for path in Path("cache/graphs").iterdir()}
    run = distgnn.train(release_2.OPTIONS["own"] | {"run.dir": "runs/new", "train.max_steps": 1})
    assert config_of(run.dir)["origin"]["graph"] not in old


@pytest.mark.parametrize("name", ["recommend", "classify"])
def test_a_run_that_has_been_continued_is_stored_in_todays_format_and_stays_the_same(stored, name):
    stored("1")
    distgnn.train(OPTIONS[name] | {"train.max_steps": 16})
    assert config_of(folder_of(name))["format"] == 3 and config_of(folder_of(name))["sampler"]["fanouts"] == 30
    shutil.rmtree("cache")
    assert_as_released(release_1, name, "resumed", release_1.resumed(name))


def test_run_dir_alone_resumes_a_run(stored):
    stored("2")
    run = distgnn.train(HERE | {"run.dir": "runs/ngcf"})
    assert_as_released(release_2, "ngcf", "resumed", model_of(run), "embeddings")


@pytest.mark.parametrize(
    "change", [{"data.path": "log-newer.csv"}, {"data.weight": "count", "data.seed": 1}, {"seed": 1}]
)
def test_another_command_without_run_dir_is_a_new_run(stored, change):
    old = stored("2").folder_of("recommend")
    assert distgnn.train(release_2.OPTIONS["recommend"] | change | {"train.max_steps": 1}).dir.name != old.name


def test_a_released_sweep_goes_on_and_its_new_jobs_take_todays_defaults(stored):
    stored("1")
    shutil.move(folder_of("recommend"), "sweep/seed=0")
    assert main(["train", "--multirun", *overrides_of(OPTIONS["recommend"] | {"run.dir": "sweep"}), "seed=0,1"]) == 0
    assert_as_released(release_1, "recommend", "resumed", model_of(distgnn.load("sweep/seed=0")), "embeddings")
    assert [config_of(f"sweep/seed={seed}")["model"]["hidden"] for seed in (0, 1)] == [64, 256]


@pytest.mark.parametrize("name", OPTIONS)
def test_a_warm_start_takes_the_models_shape_and_otherwise_todays_defaults(stored, name):
    stored("1")
    options = {key: value for key, value in (OPTIONS[name] | NEWER[name]).items() if key != "model.hidden"}
    options |= {"train.epochs": 4, "train.max_steps": 4}
    options |= {"data.features": ["age", "income"]} if name == "classify" else {}  # the age decides the class
    warm = config_of(distgnn.train(options | {"run.dir": "warm", "train.init_from": folder_of(name)}).dir)
    cold = config_of(distgnn.train(options | {"run.dir": "cold"}).dir)
    assert warm["model"]["hidden"] == config_of(folder_of(name))["model"]["hidden"] != cold["model"].get("hidden")
    assert (warm["data"], warm["task"]) == (cold["data"], cold["task"])
    assert RunFolder(Path("warm")).catalog.encodings == RunFolder(Path("cold")).catalog.encodings
    assert warm["train"] | {"init_from": None} == cold["train"]


@pytest.mark.slow
@pytest.mark.parametrize("command", [[*DISTGNN, "launch.nproc=2"], SCRIPT], ids=["ours", "torchrun"])
def test_the_same_command_resumes_a_released_run_on_two_ranks(stored, start, command):
    options = stored("2").OPTIONS["recommend"]
    assert "Resuming at step 12" in start([*command, *overrides_of(options)], NPROC=2).ends(0)
    run = distgnn.load(release_2.folder_of("recommend"))
    assert_as_released(release_2, "recommend", "resumed", model_of(run), "embeddings")


@pytest.mark.parametrize("question", ["answers", "resumed"])
def test_a_graph_that_is_now_read_differently_is_refused(stored, question):
    stored("1")
    shutil.rmtree("cache")
    path = folder_of("own") / "catalog/val_pairs.npy"
    np.save(path, np.load(path)[1:])
    with pytest.raises(distgnn.UserError, match="reads the same files differently: the splits differ"):
        release_1.QUESTIONS[question]("own")
