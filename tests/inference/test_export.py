"""An export that is interrupted, and the files that it leaves meanwhile."""

import json
import shutil

import numpy as np
import pytest

import distgnn
from distgnn.inference import layer_files
from distgnn.inference.layer_files import LayerFiles
from distgnn.models.network import Network
from distgnn.runs.export import LAYERS
from tests.cases import LOG, NODES, QUICK, exported

SHORT = QUICK | {"model.layers": 3, "model.hidden": 8, "train.max_steps": 2, "eval.memory_gb": 1e-4}
MODELS = {"last": SHORT | NODES, "readout": SHORT | LOG | {"data.features": 4}}


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    root = tmp_path_factory.mktemp("finished")
    return {name: distgnn.train(options | {"run.dir": root / name}).dir for name, options in MODELS.items()}


class Attempts:
    """Exports of a copy of a finished run."""

    def __init__(self, whole, folder, monkeypatch):
        self.whole, self.folder, self._monkeypatch = whole, shutil.copytree(whole, folder), monkeypatch
        shutil.rmtree(folder / "embeddings")
        (folder / "metrics.json").unlink()

    def export(self, stop_in=None, **changes):
        """The numbers of the layers that were computed. It is interrupted in the third chunk of layer `stop_in`."""
        computed, write = [], LayerFiles._write

        def watched(files, name, chunks, compute):
            def chunk(start, stop):
                if name == f"layer-{stop_in}" and start == chunks[2][0]:
                    raise KeyboardInterrupt
                return compute(start, stop)

            computed.extend([int(name[-1])] if name.startswith("layer") else [])
            return write(files, name, chunks, chunk)

        with self._monkeypatch.context() as patch:
            patch.setattr(LayerFiles, "_write", watched)
            try:
                distgnn.train(MODELS[self.whole.name] | {"run.dir": self.folder} | changes)
            except KeyboardInterrupt:
                assert not (self.folder / "embeddings").exists()
        return computed

    def assert_whole(self):
        assert not (self.folder / LAYERS).exists()
        for file in (self.whole / "embeddings").iterdir():
            assert file.read_bytes() == (self.folder / "embeddings" / file.name).read_bytes()
        assert distgnn.load(self.folder).metrics["test"] == distgnn.load(self.whole).metrics["test"]


@pytest.fixture
def attempts(finished, tmp_path, monkeypatch):
    return lambda model: Attempts(finished[model], tmp_path / "run", monkeypatch)


@pytest.mark.parametrize("model", MODELS)
def test_an_interrupted_export_continues_at_its_last_finished_layer(attempts, model):
    run = attempts(model)
    assert [run.export(stop_in=2), run.export(stop_in=3), run.export()] == [[1, 2], [2, 3], [3]]
    run.assert_whole()


@pytest.mark.parametrize("model", MODELS)
def test_an_export_stopped_while_it_writes_keeps_only_the_embeddings_and_computes_none_again(
    attempts, model, monkeypatch
):
    def interrupt(*_):
        raise KeyboardInterrupt

    run = attempts(model)
    with monkeypatch.context() as patch:
        patch.setattr("distgnn.inference.embedding_writer._write_part", interrupt)
        run.export()
    assert [path.name for path in (run.folder / LAYERS).glob("layer-*.float32")] == ["layer-3.float32"]
    assert run.export() == []
    run.assert_whole()


def noted(**changes):
    return lambda data: json.dumps(json.loads(data) | changes).encode()


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("layer-2.float32", lambda data: data[:-4]),
        ("layer-2.float32", lambda data: data[:4096] + bytes(4096) + data[8192:]),
        ("layer-2.json", lambda data: data[:20]),
        ("layer-2.json", lambda data: b"[]"),
        ("layer-2.json", noted(key="another model's")),
        ("layer-2.json", noted(format=layer_files.FORMAT + 1)),
    ],
    ids=["short", "lost page", "cut note", "no note", "other model", "later format"],
)
def test_a_layer_that_is_damaged_or_not_this_exports_is_computed_again(attempts, name, damage):
    run = attempts("readout")
    run.export(stop_in=3)
    (path := run.folder / LAYERS / name).write_bytes(damage(path.read_bytes()))
    assert run.export() == [2, 3]
    run.assert_whole()


def test_a_run_that_trains_on_does_not_export_the_layers_of_its_earlier_model(tmp_path, monkeypatch):
    options = MODELS["last"] | {"data.val_fraction": 0}
    whole = distgnn.train(options | {"train.max_steps": 4, "run.dir": tmp_path / "whole"}).dir
    layer = Network.layer

    def stopping(network, index, block, h):
        if index == 2 and (tmp_path / "run" / LAYERS / "layer-2.json").exists():
            raise KeyboardInterrupt
        return layer(network, index, block, h)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Network, "layer", stopping)
        distgnn.train(options | {"run.dir": tmp_path / "run"})
    longer = distgnn.train(options | {"train.max_steps": 4, "run.dir": tmp_path / "run"}).dir
    assert np.array_equal(*(exported(run / "embeddings", "node")[1] for run in (longer, whole)))
