"""The models that the docs show, and DGL's layers, under our samplers, launcher and export."""

import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch

import distgnn
from distgnn import UserError
from distgnn.data import stage, to_dgl
from distgnn.distributed.world import World
from distgnn.runs.folder import RunFolder
from distgnn.runs.trained import trained_model
from tests.cases import CPU, NODES, QUICK, edges_of, exported, scalars, setup_of, typed_tables
from tests.docs import blocks, save_files

SAMPLERS = [{"sampler": "neighbor"}, {"sampler": "cluster", "sampler.parts": 16}, {"sampler": "saint"}]
SHORT = QUICK | {"train.epochs": 100, "train.max_steps": 20, "eval.every": 100}


@pytest.fixture(autouse=True)
def files_from_the_docs(tmp_path, monkeypatch):
    for page in ("docs/writing-a-model.md", "docs/from-dgl.md"):
        save_files(page, tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    for module in ("my_models", "ported", "typed"):
        sys.modules.pop(module, None)


def trained_network(options, run):
    setup = setup_of(options)
    network, checkpoint = setup.network(), trained_model(RunFolder(run.dir)).checkpoint
    network.load_state_dict(checkpoint.dense("network"))
    return setup.graph, network.eval(), checkpoint


@pytest.mark.parametrize("sampler", SAMPLERS)
@pytest.mark.parametrize("target", ["my_models.GIN", "ported.SAGE"])
def test_the_docs_models_learn_under_every_sampler(target, sampler):
    if target == "ported.SAGE":
        pytest.importorskip("dgl")
    assert len(blocks("docs/writing-a-model.md")[0][2].splitlines()) < 30
    assert distgnn.train(SHORT | NODES | sampler | {"model._target_": target}).metrics["test"]["accuracy"] > 0.7


def test_ranks_and_a_later_embed_from_elsewhere_import_the_users_file(tmp_path):
    run = distgnn.train(SHORT | NODES | {"model._target_": "my_models.GIN", "launch.nproc": 2})
    ids, rows = exported(run.dir / "embeddings", "node")
    shutil.rmtree(run.dir / "embeddings")
    subprocess.run([sys.executable, "-m", "distgnn", "embed", "run.dir=."], cwd=run.dir, check=True)
    assert exported(run.dir / "embeddings", "node")[0] == ids
    np.testing.assert_allclose(exported(run.dir / "embeddings", "node")[1], rows, atol=1e-5)


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_dgls_own_functions_train_and_export_dgls_full_graph_forward(sampler):
    pytest.importorskip("dgl")
    from tests.models.dgl_models import Gated

    run = distgnn.train(SHORT | NODES | sampler | {"model": Gated})
    assert run.metrics["test"]["accuracy"] > 0.7
    graph, network, _ = trained_network(NODES | {"model._target_": "tests.models.dgl_models.Gated"}, run)
    whole, h = to_dgl(graph), torch.tensor(graph.features("node"))
    for layer in network.model.layers:
        h = layer.on_graph(whole, h)
    np.testing.assert_allclose(exported(run.dir / "embeddings", "node")[1], h.detach(), atol=1e-4)


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_heterographconv_trains_and_exports_dgls_full_graph_forward(sampler):
    pytest.importorskip("dgl")
    options = typed_tables() | {"model._target_": "typed.Typed", "inputs.use": "embedding"}
    run = distgnn.train(SHORT | options | sampler)
    assert np.mean(scalars(run.dir)[-5:]) < scalars(run.dir)[0] / 2
    graph, network, checkpoint = trained_network(options, run)
    h = {kind.name: checkpoint.rows(torch.arange(kind.start, kind.stop)) for kind in graph.schema.node_types}
    for layer in network.model.layers:
        h = {name: x.tanh() for name, x in layer.conv(to_dgl(graph), h).items()}
    assert len(h) == 3
    for name, expected in h.items():
        np.testing.assert_allclose(exported(run.dir / "embeddings", name)[1], expected.detach(), atol=1e-4)


def test_a_dgl_block_has_the_same_edges_and_their_features():
    dgl = pytest.importorskip("dgl")
    edges = pd.DataFrame({"src": [0, 1, 2, 3], "dst": [1, 2, 3, 4], "weight": [1, 2, 3, 4], "x": [10, 20, 30, 40]})
    setup = setup_of(
        {
            "data": "tables",
            "data.edges": stage(edges),
            "data.edge_features": ["x"],
            "data.scale": "none",
            "data.val_fraction": 0,
            "data.test_fraction": 0,
            "task": "recommend",
        }
    )
    block = setup.loader(1, World(CPU)).dataset[0, slice(None)].blocks[0]
    converted, names = block.to_dgl(), setup.graph.ids("node").to_pylist()
    src, dst = converted.edges()
    pairs = list(zip(converted.srcdata[dgl.NID][src].tolist(), converted.dstdata[dgl.NID][dst].tolist(), strict=True))
    assert pairs == edges_of(block) and len(pairs) == 8
    assert converted.edata["feat"][:, 0].tolist() == [10 * max(int(names[u]), int(names[v])) for u, v in pairs]
    assert torch.equal(converted.edata["weight"] * 10, converted.edata["feat"][:, 0])


def test_without_dgl_a_conversion_says_what_to_install_and_training_works(monkeypatch):
    monkeypatch.setitem(sys.modules, "dgl", None)
    with pytest.raises(UserError, match="pip install dgl"):
        setup_of(NODES).loader(1, World(CPU)).dataset[0, slice(None)].blocks[0].to_dgl()
    assert distgnn.train(SHORT | NODES).metrics["test"]["accuracy"] > 0.7
