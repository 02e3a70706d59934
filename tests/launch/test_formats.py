"""What earlier releases stored still opens. `python -m tests.launch.test_formats <name>` adds a fixture."""

import json
import os
import shutil
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
import yaml

import distgnn
from distgnn.graph import catalog
from distgnn.graph import graph as graphs
from distgnn.inference import embedding_writer as export
from distgnn.runs import config_file
from distgnn.runs import folder as folders
from distgnn.training import checkpoint
from tests.cases import journeys
from tests.launch.runs import embeddings

FIXTURES = Path(__file__).parent / "fixtures"
OPTIONS = {"data": "interactions", "data.path": "log.csv", "data.item_features": "items.csv"}
OPTIONS |= {"model.hidden": 4, "model.layers": 1, "train.epochs": 1, "launch.device": "cpu", "launch.threads": 1}


@pytest.fixture(params=sorted(FIXTURES.glob("v*")), ids=lambda path: path.name)
def stored(request, tmp_path, monkeypatch):
    shutil.copytree(request.param, tmp_path / "copy")
    monkeypatch.setenv("DISTGNN_CACHE", str(tmp_path / "copy/cache"))
    monkeypatch.chdir(tmp_path / "copy")
    return tmp_path / "copy/run"


def test_a_stored_run_answers_and_its_checkpoint_and_graph_give_its_embeddings(stored):
    before, run = embeddings(stored), distgnn.load(stored)
    assert run.recommend(["0"], k=3)["rank"].to_pylist() == [1, 2, 3]
    assert run.evaluate()["test"] == pytest.approx(run.metrics["test"])
    shutil.rmtree(stored / "embeddings")
    run.embed()
    np.testing.assert_allclose(embeddings(stored), before, atol=1e-6)
    assert len(list(stored.parent.glob("cache/graphs/[!.]*"))) == 1


def test_a_stored_run_goes_on_training(stored):
    steps = distgnn.load(stored).metrics["steps"]
    run = distgnn.train({"run.dir": stored, "train.epochs": 2, "launch.nproc": 1})
    assert run.metrics["steps"] == 2 * steps


def test_todays_version_of_each_format_has_a_fixture():
    def versions(pattern):
        return {yaml.safe_load(path.read_text())["format"] for path in FIXTURES.glob(f"*/{pattern}")}

    assert graphs.FORMAT in versions("cache/graphs/*/graph.json")
    assert catalog.FORMAT in versions("run/catalog/catalog.json")
    assert checkpoint.FORMAT in versions("run/checkpoints/*/manifest.json")
    assert config_file.FORMAT in versions("run/config.yaml")
    assert folders.FORMAT in versions("run/metrics.json")
    metadata = [pq.read_schema(path).metadata[b"distgnn"] for path in FIXTURES.glob("*/run/embeddings/*")]
    assert export.FORMAT in {json.loads(text)["format"] for text in metadata}


def add_fixture(name):
    target = FIXTURES.absolute() / name
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        os.environ["DISTGNN_CACHE"] = "cache"
        journeys(users=20, items=30).to_csv("log.csv", index=False)
        Path("items.csv").write_text("id,price\n" + "".join(f"{item},{item % 7 / 2}\n" for item in range(30)))
        distgnn.train(OPTIONS | {"run.dir": "run", "launch.nproc": 2})
        shutil.copytree(".", target, ignore=shutil.ignore_patterns(".*", "tensorboard", "derived", "notes"))
        for path in (target / "run/config.yaml", target / "run/catalog/catalog.json", *target.rglob("graph.json")):
            path.write_text(path.read_text().replace(os.getcwd(), "."))


if __name__ == "__main__":
    add_fixture(sys.argv[1])
