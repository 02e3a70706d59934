"""Validation computes the neighborhoods of its sample, and no more."""

from collections import Counter

import numpy as np
import pytest
import torch

from distgnn.inference.coverage import SomeRows
from distgnn.inference.passes import outputs_of
from distgnn.models.network import Network
from distgnn.tasks.pairs import partners
from distgnn.training.callbacks import Callback, Callbacks
from tests.cases import LOG, NODES, dense_adjacency, labelled_edges, payments, skewed_tables, trainer_of

SPARSE = {"data.nodes": 2000, "data.edges": 5000, "data.val_fraction": 0.01}
CASES = {
    "classify": lambda: NODES | SPARSE,
    "projected": lambda: NODES | SPARSE | {"inputs.use": "both", "model": "ngcf"},
    "regress": lambda: skewed_tables("value") | {"task": "regress", "data.val_fraction": 0.02},
    "rare-class": lambda: skewed_tables("rare") | {"task.class_weight": "balanced", "model": "gat"},
    "edges": lambda: labelled_edges(payments(accounts=400)) | {"data.val_fraction": 0.05, "sampler.temporal": False},
    "recommend": lambda: LOG | {"eval.sample": 20},
    "link": lambda: NODES | SPARSE | {"task": "link", "eval.sample": 3},
}
SHORT = {"model.layers": 2, "model.hidden": 8, "train.max_steps": 2}


@pytest.mark.parametrize("case", CASES)
def test_validation_gives_the_metrics_of_a_pass_over_all_nodes(case, tmp_path):
    trainer, reported, listener = trainer_of(CASES[case]() | SHORT, tmp_path), {}, Callback()
    listener.on_validation = lambda status, metrics: reported.update(metrics)
    trainer.train(Callbacks([listener]))
    table, head = trainer.state.table.rows, trainer.state.network.head.eval()
    _, limit, partial_pass = trainer._validation
    assert isinstance(partial_pass.embeddings(table), SomeRows)
    with torch.no_grad():
        whole = trainer.setup.objective.evaluate("val", outputs_of(trainer.inference.embeddings(table), head), limit)
    assert {name: reported[f"val/{name}"] for name in whole} == pytest.approx(whole, abs=1e-6)


@pytest.mark.parametrize("sample", [None, 5])
def test_each_layer_is_computed_for_just_the_nodes_within_reach_of_the_sample(sample, tmp_path, monkeypatch):
    trainer = trainer_of(NODES | SPARSE | SHORT | {"model.layers": 3, "eval.monitor_sample": sample}, tmp_path)
    graph, computed, layer = trainer.setup.graph, Counter(), Network.layer

    def counted(network, index, block, h):
        computed[index] += 0 if network.training else block.num_dst
        return layer(network, index, block, h)

    monkeypatch.setattr(Network, "layer", counted)
    trainer.train()
    validated = trainer._validation[0].members("val")
    assert len(validated) == (sample or len(graph.nodes("val"))) and np.isin(validated, graph.nodes("val")).all()
    reached, adjacency = (
        torch.zeros(graph.num_nodes).index_fill(0, torch.tensor(validated).long(), 1),
        dense_adjacency(graph),
    )
    for index in (2, 1, 0):
        assert computed[index] == reached.count_nonzero() < graph.num_nodes / 4
        reached += reached @ adjacency


@pytest.mark.parametrize("undirected", [False, True])
@pytest.mark.parametrize("count", [1, 10, 40])
def test_the_partners_of_some_sources_are_those_of_a_scan_of_all_pairs(count, undirected):
    random = np.random.default_rng(count)
    splits = [np.unique(random.integers(60, size=(size, 2), dtype=np.int32), axis=0) for size in (300, 0, 1, 7)]
    sources = np.sort(random.choice(60, count, replace=False))
    pairs = [pair for split in splits for pair in split.tolist()]
    pairs += [pair[::-1] for pair in pairs] if undirected else []
    expected = sorted(sources.tolist().index(src) << 31 | dst for src, dst in pairs if src in sources)
    assert partners(sources, splits, undirected).tolist() == expected
