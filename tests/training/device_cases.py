"""The runs that must work on an accelerator. A new model, sampler or task needs a line in `CASES`.

`python -m benchmarks.gpu` runs them too, on machines without pytest, so this imports no test module.
"""

import json

import numpy as np

from tests.cases import (
    LOG,
    NODES,
    QUICK,
    exported,
    fitted_to_model,
    labelled_edges,
    many_relations,
    random_tables,
    scalars,
    skewed_tables,
    timed_log,
    triples,
    typed_tables,
    with_edge_features,
)
from tests.database.shop import shop_keys

_SHORT = {"train.max_steps": 2, "train.batch_size": 32, "train.clip": 0.5, "loader.workers": 0}
_SMALL = {"model.hidden": 8, "model.layers": 2, "model.dropout": 0.2}
_NODES, _LOG = NODES | {"data.nodes": 100, "data.edges": 500}, LOG | {"data.nodes": 120, "data.edges": 900}
_HOST = {"loader.graph": "host", "loader.features": "host"}
_TEMPORAL = {"sampler.temporal": True, "sampler.fanouts": 2}
_BY_NODES = {"train.parallel": "nodes", "sampler.fanouts": 2}
_DISTMULT = {"task": "link", "task.decoder": "distmult", "task.negatives": 20}
_BPR = {"task": "recommend", "task.loss": "bpr", "task.l2": 0.01}

# Options, or a function that makes them where they need files. The default sampler is `neighbor`.
CASES = {
    "sage": _NODES | {"model": "sage", "task": "classify", "sampler.fanouts": 3, "eval.every": 1},
    "pool-link": _NODES | {"model.aggregator": "pool", "task": "link", "sampler.fanouts": 3},
    "gat": _NODES | {"model": "gat", "model.heads": 2, "sampler.fanouts": 3, "loader.features": "sharded"},
    "gat-saint": _NODES | {"model": "gat", "model.heads": 2, "task": "link", "sampler": "saint"},
    "gcn-cluster": _NODES | {"model.aggregator": "gcn", "sampler": "cluster", "sampler.parts": 6},
    "residual-whole": _NODES | {"model.residual": True, "model.layers": 4, "sampler.fanouts": -1},
    "residual-gat": _NODES | {"model": "gat", "model.heads": 2, "model.residual": True, "sampler.fanouts": 2},
    "mlp": _NODES | {"model": "mlp"},
    "ngcf": _LOG | _BPR | {"model": "ngcf", "model.node_dropout": 0.1, "sampler.fanouts": 3},
    "ngcf-host": _LOG | _BPR | _HOST | {"model": "ngcf", "data.features": 8, "train.table_optimizer": "adagrad"},
    "lightgcn": _LOG | {"model": "lightgcn", "task.loss": "softmax", "sampler.fanouts": 3},
    "in-order": lambda: timed_log(described=True) | {"model": "lightgcn", "sampler.fanouts": 3},
    "table-on-host": _LOG | _BPR | {"model": "ngcf", "sampler": "saint", "loader.table": "host"},
    "regress": lambda: skewed_tables("value") | {"task": "regress", "sampler.fanouts": 2},
    "rare-class": lambda: skewed_tables("rare") | {"task.class_weight": "balanced", "sampler.fanouts": 2},
    "sage-edges": lambda: with_edge_features() | {"model": "sage", "sampler.fanouts": 3},
    "gat-edges": lambda: with_edge_features() | {"model": "gat", "model.heads": 2, "sampler.fanouts": 3},
    "gin-contrast": _NODES | {"task": "contrast", "sampler.nodes": 4, "sampler.eval_draws": 1},
    "gin-ego-typed": lambda: typed_tables() | {"sampler": "ego", "sampler.nodes": 4, "sampler.eval_draws": 2},
    "edges": lambda: labelled_edges() | {"data.multigraph": True, "sampler.fanouts": 2, "sampler.temporal": False},
    "temporal": lambda: labelled_edges() | {"data.edge_label": "amount", "data.head_features": None} | _TEMPORAL,
    "temporal-link": lambda: labelled_edges() | {"task": "link", "model": "gat", "model.heads": 2} | _TEMPORAL,
    "database": lambda: shop_keys() | {"sampler.fanouts": 2},
    "typed": lambda: typed_tables() | {"task": "classify", "sampler.fanouts": 2},
    "typed-max": lambda: typed_tables() | {"model.combine": "max", "model.aggregator": "pool", "sampler.fanouts": 2},
    "typed-gat": lambda: typed_tables() | {"model": "gat", "model.heads": 2, "sampler.fanouts": 2},
    "bases": lambda: many_relations(300, 30, 300) | {"model.bases": 2, "model.layers": 1},
    "weighted": lambda: random_tables(weighted=True) | {"sampler.weighted": True, "sampler.fanouts": 2},
    "complex": lambda: triples() | {"task.negatives": 20, "task.l2": 0.01},
    "distmult-typed": lambda: typed_tables() | _DISTMULT | {"model": "sage", "sampler.fanouts": 2},
    # These differ from the others only on several ranks.
    "by-nodes": _LOG | _BPR | _BY_NODES | {"model": "ngcf", "eval.monitor_sample": 3, "sampler.fanouts": 3},
    "by-nodes-typed": lambda: typed_tables() | _BY_NODES | {"task": "link", "task.target": "follows"},
    "by-nodes-weighted": lambda: random_tables(weighted=True) | _BY_NODES | {"sampler.weighted": True},
    "by-nodes-edges": lambda: labelled_edges() | _BY_NODES | {"data.multigraph": True, "data.split": "random"},
    "by-nodes-host": _NODES | _BY_NODES | _HOST,
    "by-columns-triples": lambda: triples() | _DISTMULT | {"model.hidden": 17, "train.parallel": "columns"},
    "by-columns": _LOG | {"model": "lightgcn", "model.hidden": 17, "data.features": 8, "train.parallel": "columns"},
}

# These need PyG, and have their own model keys.
OWN_CLASSES = {
    "stock-gcn": _NODES | {"model._target_": "torch_geometric.nn.GCN", "model.dropout": 0.2, "sampler.fanouts": 3},
    "stock-gat": _NODES | {"model._target_": "torch_geometric.nn.GAT", "model.dropout": 0.2, "sampler.fanouts": 3},
    "stock-typed": lambda: typed_tables() | {"model._target_": "tests.models.pyg_models.Converted"},
    "simgcl": _LOG | {"model": "lightgcn", "model.hidden": 8, "task._target_": "examples.simgcl.SimGCL"},
}


def options_of(name):
    options, sizes = (CASES[name], _SMALL) if name in CASES else (OWN_CLASSES[name], {})
    return fitted_to_model(QUICK | _SHORT | sizes | (options() if callable(options) else options))


def assert_same_run(run, reference):
    """Two runs' folders hold the same losses, test metrics and embeddings, up to rounding."""
    np.testing.assert_allclose(scalars(run), scalars(reference), rtol=0, atol=2e-4, equal_nan=False, err_msg=run.name)
    assert len(scalars(run)) == len(scalars(reference)), run.name
    found, expected = (json.loads((one / "metrics.json").read_text()).get("test", {}) for one in (run, reference))
    assert found.keys() == expected.keys(), run.name
    for name, value in expected.items():
        assert found[name] == value or abs(found[name] - value) <= 0.01, (
            f"{run.name}: {name} is {found[name]}, not {value}"
        )
    for file in (reference / "embeddings").glob("*.parquet"):
        found, expected = (exported(one / "embeddings", file.stem)[1] for one in (run, reference))
        np.testing.assert_allclose(found, expected, atol=2e-3, err_msg=run.name)
