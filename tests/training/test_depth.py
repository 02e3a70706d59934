"""`auto` makes a model deep, and takes the graph whole, only where that can pay."""

import numpy as np
import pandas as pd
import pytest
import yaml

import distgnn
from distgnn.data import stage
from distgnn.models import SAGE
from distgnn.training.depth import homophily
from tests.cases import NODES, QUICK, setup_of


class Subclass(SAGE):
    pass


def ring(block, nodes=3000):
    """Nodes on a ring, whose class changes after every `block` nodes."""
    own = np.arange(nodes)
    table = pd.DataFrame({"id": own, "label": own // block % 2, "features": list(np.eye(3, dtype=np.float32)[own % 3])})
    edges = pd.DataFrame({"src": own, "dst": (own + 1) % nodes})
    return {"data": "tables", "data.nodes": stage(table), "data.edges": stage(edges)}


def chosen(options):
    setup = setup_of(options)
    computed = setup.computed(layers := setup.network().depth, 1)
    return layers, setup.model.options["residual"], computed.get("sampler.fanouts")


@pytest.mark.parametrize(("block", "expected"), [(1, -1), (2, 0), (10, 0.8)])
def test_homophily_is_zero_at_chance(block, expected):
    assert homophily(setup_of(ring(block)).graph) == pytest.approx(expected, abs=0.05)


@pytest.mark.parametrize(
    ("block", "options", "expected"),
    [
        (2, {}, (6, True, -1)),
        (10, {}, (2, False, 30)),
        (2, {"data.labels_per_class": 900}, (2, False, 30)),
        (2, {"model.layers": 2}, (2, False, 30)),
        (2, {"model.residual": False}, (2, False, 30)),
        (2, {"sampler.fanouts": [4, 3, 2]}, (3, False, [4, 3, 2])),
        (2, {"sampler": "saint"}, (2, False, None)),
        (10, {"model": "gat", "model.layers": 4}, (4, True, -1)),
        (10, {"model.layers": 4, "task": "link"}, (4, True, 30)),
        (2, {"model": "sage", "model._target_": f"{__name__}.Subclass"}, (6, True, -1)),
    ],
)
def test_only_many_labels_that_neighbors_do_not_share_get_a_deep_model(block, options, expected):
    assert chosen(ring(block) | options) == expected


def test_a_short_run_on_the_whole_graph_keeps_its_steps():
    sizes = [setup_of(ring(2) | {"train.epochs": epochs}).batch_size for epochs in (5, 400)]
    assert sizes == [256, len(setup_of(ring(2)).graph.nodes("train"))]


def test_a_run_stores_its_depth_and_a_warm_start_takes_it(tmp_path):
    short = QUICK | NODES | {"train.max_steps": 1}
    distgnn.train(short | {"sampler.fanouts": [2] * 4, "run.dir": tmp_path / "first"})
    distgnn.train(short | {"train.init_from": tmp_path / "first", "run.dir": tmp_path / "second"})
    for name in ("first", "second"):
        stored = yaml.safe_load((tmp_path / name / "config.yaml").read_text())["model"]
        assert (stored["layers"], stored["residual"]) == (4, True)
