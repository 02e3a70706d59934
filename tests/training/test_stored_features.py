"""Features are read where they are stored, in 32 or 16 bits, and the model cannot tell."""

import numpy as np
import pytest
import torch

import distgnn
from distgnn.distributed.world import World
from distgnn.graph.graph import StoredGraph
from distgnn.loader.features import Float16Features, HostFeatures, place
from distgnn.models import SAGE
from distgnn.models.network import ModelSpec
from distgnn.ops import use_backend
from distgnn.ops.gathered import dense
from tests.cases import CPU, NODES, trainer_of, typed_tables, with_edge_features
from tests.ops.cases import Largest

SMALL = {"model": "sage", "model.hidden": 8, "sampler.fanouts": 3, "train.batch_size": 8}
HALVES = {"data.feature_dtype": "float16"}


def three_steps(trainer):
    """The last batch's first block, the losses, and the weights afterwards."""
    losses = [result.loss_and_norm for result in trainer.steps(range(3))]
    return next(trainer.way.loader.sample(range(2, 3))).blocks[0], losses, trainer.state.network.state_dict()


@pytest.mark.parametrize(
    ("options", "backend"),
    [
        (lambda: NODES, "auto"),
        (lambda: NODES, "torch"),
        (lambda: NODES | {"model.aggregator": "gcn", "model.hidden": 4}, "auto"),
        (lambda: NODES | {"model.aggregator": "sum", "task": "link"}, "auto"),
        (with_edge_features, "auto"),
    ],
)
def test_an_unnumbered_first_block_trains_the_same_bits(options, backend, monkeypatch, tmp_path):
    options = SMALL | options() | {"inputs.use": "features"}
    with use_backend(backend):
        block, *found = three_steps(trainer_of(options, tmp_path))
        monkeypatch.setattr(ModelSpec, "reads_in_place", lambda *_: False)
        numbered, *expected = three_steps(trainer_of(options, tmp_path))
    assert len(block.nodes) > len(block.nodes.unique()) == len(numbered.nodes) and not len(block.src_degree)
    assert torch.equal(block.nodes[block.indices], numbered.nodes[numbered.indices])
    torch.testing.assert_close(found, expected, rtol=0, atol=0)


class Changed(SAGE):
    """It might read the sources' degrees."""


@pytest.mark.parametrize(
    "change",
    [
        {"model.input_dropout": 0.1},
        {"model.aggregator": "pool"},
        {"model.hidden": 4},
        {"inputs.use": "both"},
        {"model._target_": f"{__name__}.Changed"},
    ],
)
def test_a_first_layer_that_computes_on_its_sources_gets_each_once(change, tmp_path):
    block = next(trainer_of(NODES | SMALL | change, tmp_path).way.loader.sample(range(1))).blocks[0]
    assert len(block.nodes) == len(block.nodes.unique()) == len(block.src_degree)


@pytest.mark.parametrize(
    ("change", "backend"),
    [
        ({}, "auto"),
        ({}, "torch"),
        ({"model.aggregator": "gcn"}, "auto"),
        ({"model.aggregator": "pool"}, "auto"),
        ({"model.input_dropout": 0.2}, "auto"),
        ({"model": "gat"}, "auto"),
        ({"model": "mlp"}, "auto"),
        ({"inputs.use": "both", "inputs.width": 8}, "auto"),
        ({"train.precision": "bfloat16"}, "auto"),
        ({"sampler": "saint", "sampler.budget": 30, "sampler.coverage": 1}, "auto"),
    ],
)
def test_float16_features_train_as_their_float32_values_and_are_never_converted_whole(
    change, backend, monkeypatch, tmp_path
):
    options = NODES | SMALL | HALVES | {"data.nodes": 3000, "data.features": 72, "model.hidden": 72} | change
    options = {key: x for key, x in options.items() if key != "sampler.fanouts" or "sampler" not in change}
    trainer, stored = trainer_of(options, tmp_path), StoredGraph.features
    features = trainer.setup.graph.features("node")
    with use_backend(backend):
        with Largest(only=torch.float32) as largest:
            found = three_steps(trainer)[1:]
        monkeypatch.setattr(StoredGraph, "features", lambda *given: stored(*given).astype(np.float32))
        expected = three_steps(trainer_of(options, tmp_path))[1:]
    assert features.dtype == np.float16 and 0 < largest.size < features.size
    torch.testing.assert_close(found, expected, rtol=0, atol=0)


def test_float16_features_validate_and_export_as_their_float32_values(monkeypatch, tmp_path):
    def embeddings(name):
        return distgnn.train(options | {"run.dir": tmp_path / name}).embeddings("user")

    options, stored = typed_tables() | SMALL | HALVES | {"train.max_steps": 2}, StoredGraph.features
    found = embeddings("16")
    monkeypatch.setattr(
        StoredGraph, "features", lambda *given: x if (x := stored(*given)) is None else x.astype(np.float32)
    )
    assert found.equals(embeddings("32"))


@pytest.mark.parametrize("placement", ["device", "sharded", "host"])
def test_every_placement_gives_float16_features_in_float32(placement):
    features, rows = np.random.default_rng(0).normal(size=(9, 8)).astype(np.float16), torch.tensor([8, 0, 3, 0])
    cached = Float16Features(HostFeatures(features, np.arange(9), 2, CPU))  # as beside a GPU
    store = cached if placement == "host" else place(features, np.arange(9), placement, World(CPU))
    torch.testing.assert_close(dense(store.view(rows)), torch.from_numpy(features[rows]).float(), rtol=0, atol=0)


def test_rows_sent_in_16_bits_change_the_losses_by_rounding_only(tmp_path):
    options = NODES | SMALL | {"inputs.use": "embedding"}
    exact, rounded = (
        torch.stack(three_steps(trainer_of(options | {"train.transfer": transfer}, tmp_path))[1])
        for transfer in ("float32", "bfloat16")
    )
    assert not torch.equal(exact, rounded)
    torch.testing.assert_close(rounded, exact, rtol=0.01, atol=0)
