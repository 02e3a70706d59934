"""Graphs with hundreds or thousands of relations."""

import signal

import numpy as np
import pandas as pd
import pytest
import torch
import yaml

import distgnn
from distgnn import ops
from distgnn.graph.store import derived_folder
from distgnn.sampling.per_example import Seeds
from distgnn.system.errors import Interrupted
from distgnn.training.pipeline import Pipeline
from tests.cases import QUICK, many_relations, trainer_of, typed_arrays, typed_tables

SHORT = QUICK | {"model.hidden": 8, "train.batch_size": 16, "train.max_steps": 8}


@pytest.mark.parametrize("relations", [4, 300])
def test_each_relation_has_its_own_fanout_degree_and_group(relations, tmp_path):
    options = {"data": typed_arrays(relations, nodes=40, edges=1200)}
    (src, dst), kinds = options["data"]["edge_index"], options["data"]["edge_type"]
    table = pd.DataFrame({"relation": kinds, "dst": dst, "src": src})
    graph = distgnn.prepare(options)
    block = next(iter(distgnn.DataLoader(graph, range(40), distgnn.NeighborSampler([2]), shuffle=False))).blocks[0]
    drawn = torch.stack([block.relation, block.destinations, block.nodes[block.indices]], 1).tolist()
    assert len(set(map(tuple, drawn))) == len(drawn) and set(map(tuple, drawn)) <= set(table.itertuples(index=False))
    degrees = table.groupby(["relation", "dst"]).size()
    for backend in ("auto", "torch"):
        with ops.use_backend(backend):
            groups = ops.by_relation(block.apply(torch.clone))
            assert list(zip(groups.relation.tolist(), groups.destinations.tolist(), strict=True)) == list(degrees.index)
            assert groups.degree.tolist() == degrees.tolist()
            assert groups.spmm("copy", "sum", w=torch.ones(len(drawn))).tolist() == degrees.clip(upper=2).tolist()
            assert groups.to_edges(groups.relation.float()).tolist() == block.relation.tolist()


@pytest.mark.parametrize("model", ["sage", "gat"])
def test_the_default_loss_stays_near_chance_or_below_with_any_number_of_relations(model, tmp_path):
    for relations in (4, 200):
        trainer = trainer_of(many_relations(relations, edges=30_000) | {"model": model}, tmp_path)
        assert max(float(step.loss_and_norm[0]) for step in trainer.steps(range(6))) < 2.5 * np.log(2)


@pytest.mark.slow
def test_ten_thousand_relations_share_bases_and_nothing_is_stored_as_nodes_by_relations(tmp_path):
    options = QUICK | many_relations(10_000, nodes=5000, edges=40_000) | {"train.epochs": 5}
    run, graph = distgnn.train(options | {"run.dir": tmp_path}), distgnn.prepare(options)
    assert len(graph.schema.relations) == 10_000 and run.metrics["test"]["accuracy"] > 0.75
    assert yaml.safe_load((tmp_path / "config.yaml").read_text())["model"]["bases"] == 16
    files = [*graph.path.glob("*.npy"), *derived_folder(graph.key).rglob("*.npy"), *tmp_path.rglob("*.safetensors")]
    assert max(file.stat().st_size for file in files) < 5000 * 10_000 / 5


def test_a_history_with_more_relations_than_a_byte_holds_gives_each_one_its_latest_edge():
    options = {"data": typed_arrays(300, nodes=20, edges=400)}
    times = np.random.default_rng(0).permutation(400)
    options["data"] |= {"edge_time": times, "time": np.zeros(20) - np.arange(20)}
    graph = distgnn.prepare(options | {"sampler.temporal": True})
    (src, dst), kinds = options["data"]["edge_index"], options["data"]["edge_type"]
    table = pd.DataFrame({"dst": dst, "relation": kinds, "time": times})[src != dst].query("time < 350")
    subgraphs = distgnn.NeighborSampler([1], temporal=True, latest=True).per_example(graph, 1)
    (block,), _ = subgraphs.sample(Seeds(torch.arange(20), torch.full((20,), 350.0).double()), 0)
    found = torch.stack([block.destinations, block.relation, 350 - block.age, block.relation_degree], 1)
    assert (
        found.tolist() == table.groupby(["dst", "relation"])["time"].agg(["max", "size"]).reset_index().values.tolist()
    )
    assert len(graph.history.incoming.segments.offsets) <= 401 and block.structure.shape == (20, 65)
    torch.testing.assert_close((block.structure[:, :64] * 2).expm1().sum(1), block.dst_degree)


@pytest.mark.slow
@pytest.mark.parametrize("keys", [{"model.bases": 2}, {"model": "gat"}], ids=["bases", "gat"])
def test_a_stopped_run_ends_with_the_same_predictions(keys, tmp_path, monkeypatch):
    options, step = SHORT | typed_tables() | keys, Pipeline.step
    whole = distgnn.train(options | {"run.dir": tmp_path / "whole"})

    def stopping(pipeline, number, *rest):
        if number == 3:
            signal.raise_signal(signal.SIGTERM)
        return step(pipeline, number, *rest)

    monkeypatch.setattr(Pipeline, "step", stopping)
    with pytest.raises(Interrupted):
        distgnn.train(options | {"run.dir": tmp_path / "run"})
    assert distgnn.train(options | {"run.dir": tmp_path / "run"}).predict() == whole.predict()


def test_bases_are_refused_where_each_relation_has_a_whole_layer(tmp_path):
    with pytest.raises(distgnn.UserError, match="set it to present"):
        distgnn.train(SHORT | typed_tables() | {"model.bases": 2, "model.combine": "max", "run.dir": tmp_path})
