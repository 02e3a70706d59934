import re
import shutil

import numpy as np
import pytest

import distgnn
from distgnn.cli import main
from tests.cases import LOG, NODES, QUICK, exported, labelled_edges
from tests.launch.release_1 import FIXTURE

SHORT = QUICK | {"train.max_steps": 3}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    root = tmp_path_factory.mktemp("compared")
    options = {
        "first": LOG,
        "train.lr=0.1": LOG | {"train.lr": 0.1, "task.k": [20, 5]},
        "more": LOG | {"data.nodes": 500},
        "classes": NODES,
        "link": NODES | {"task": "link"},
        "edges": labelled_edges(),
    }
    for name, keys in options.items():
        distgnn.train(SHORT | keys | {"run.dir": root / name})
    return root


@pytest.fixture
def compare(runs, monkeypatch, capsys):
    monkeypatch.chdir(runs)

    def report(*folders):
        capsys.readouterr()
        assert main(["compare", *map(str, folders)]) == 0
        return capsys.readouterr().out

    return report


def rows(paragraph):
    return [re.split(r"  +", line) for line in paragraph.splitlines()[1:]]


def overlap(first, second):
    return f"overlap by {np.mean([len(set(a) & set(b)) / 10 for a, b in zip(first, second, strict=True)]):.1%}"


def test_it_shows_the_differing_keys_the_metrics_and_the_overlap_of_recommendations(compare):
    keys, metrics, lists = compare("first", "train.lr=0.1").split("\n\n")
    assert rows(keys) == [["task.k", "[20]", "[20, 5]"], ["train.lr", "0.008", "0.1"]]
    both = [distgnn.load(name) for name in ("first", "train.lr=0.1")]
    before, after = (run.metrics["test"]["recall@20"] for run in both)
    assert ["test recall@20", f"{before:.4f}", f"{after:.4f}", f"{after - before:+.4f}"] in rows(metrics)
    assert ["test recall@5", f"{both[1].metrics['test']['recall@5']:.4f}"] in rows(metrics)
    assert overlap(*(np.reshape(run.recommend()["item"].to_pylist(), (200, 10)) for run in both)) in lists
    assert "100.0%" not in lists


def test_a_run_is_the_same_as_itself(compare):
    report = compare("first", "first")
    assert "same keys" in report and report.count("100.0%") == 2 and "different" not in report


def test_runs_on_other_data_are_compared_on_the_users_that_both_have(compare):
    report = compare("more", "first")
    assert 'the 200 "user" ids that both runs have' in report and "different graphs" in report


def test_runs_of_other_tasks_are_compared_by_their_nearest_neighbors(compare, runs):
    def nearest(name):
        x = exported(runs / name / "embeddings", "node")[1]
        x /= np.linalg.norm(x, axis=1, keepdims=True)
        return np.argsort(3 * np.eye(len(x)) - x @ x.T, kind="stable")[:, :10]

    report = compare("classes", "link")
    assert ["task", "Classify", "Link"] in rows(report.split("\n\n")[0])
    assert f"most similar nodes {overlap(nearest('classes'), nearest('link'))}" in report
    assert "most similar nodes overlap by 100.0%" in compare("edges", "edges")
    assert "different node types" in compare("first", "classes")


def test_an_unfinished_run_is_compared_by_its_keys_and_left_as_it_is(compare, runs, tmp_path):
    stopped = shutil.copytree(runs / "more", tmp_path / "stopped", ignore=shutil.ignore_patterns("emb*", "metrics*"))
    before = sorted(stopped.rglob("*"))
    report = compare("first", stopped)
    assert "data.nodes" in report and "test recall@20" in report and f"{stopped} has not finished" in report
    assert sorted(stopped.rglob("*")) == before


def test_a_run_of_the_first_release_is_compared_by_its_migrated_keys(compare, tmp_path):
    old = shutil.copytree(FIXTURE / "runs/classify", tmp_path / "old")
    report = compare(old, "classes")
    assert ["task.calibrate", "false", "true"] in rows(report.split("\n\n")[0]) and "test accuracy" in report
    assert "overlap by 100.0%" in compare(old, old)


def test_damaged_metrics_are_named(runs, tmp_path, capsys):
    (shutil.copytree(runs / "first", tmp_path / "cut") / "metrics.json").write_text("{")
    assert main(["compare", str(runs / "first"), str(tmp_path / "cut")]) == 2
    assert "cut/metrics.json" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("folders", "message"),
    [(["first"], "Name two"), (["first", "none"], "is no run folder"), (["s3://runs/a", "first"], "is a URL")],
)
def test_anything_but_two_runs_is_refused(runs, monkeypatch, capsys, folders, message):
    monkeypatch.chdir(runs)
    assert main(["compare", *folders]) == 2
    assert message in capsys.readouterr().err
