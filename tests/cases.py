"""Small graphs and runs that many tests share."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from distgnn.config.compose import compose
from distgnn.config.python_options import plain_values
from distgnn.config.schema import check
from distgnn.data import stage
from distgnn.distributed.world import World
from distgnn.runs.plan import phases
from distgnn.training.loop import Trainer

CPU = torch.device("cpu")
QUICK = {"launch.threads": 1, "launch.device": "cpu"}
NODES = {"data": "synthetic", "data.nodes": 300, "data.edges": 3000, "data.classes": 4, "data.features": 8}
LOG = {"data": "synthetic", "data.kind": "interactions", "data.nodes": 400, "data.edges": 6000, "data.classes": 8}
NO_HOLDOUT = {"data.val_fraction": 0, "data.test_fraction": 0}


def setup_of(options):
    return phases(check(compose([], QUICK | options)))[0]


def trainer_of(options, folder):
    return Trainer(setup_of(options), World(CPU), folder)


def batches_of(options, layers=2):
    setup = setup_of(options)
    return setup, setup.loader(layers, World(CPU)).dataset.batches


def tables(edges, nodes, weights=None, seed=0):
    """Options for a labelled graph of the given edges, in which every node trains."""
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(edges, columns=["src", "dst"])
    if weights is not None:
        frame["weight"] = weights
    features = list(random.normal(size=(nodes, 4)).astype(np.float32))
    table = pd.DataFrame({"id": range(nodes), "features": features, "label": np.arange(nodes) % 2, "split": "train"})
    return {"data": "tables", "data.edges": stage(frame), "data.nodes": stage(table)} | NO_HOLDOUT


def random_tables(nodes=30, edges=120, weighted=False, seed=0):
    """The last three nodes have no edge."""
    random = np.random.default_rng(seed)
    pairs = random.integers(nodes - 3, size=(edges, 2))
    return tables(pairs, nodes, random.uniform(0.2, 3, edges) if weighted else None, seed)


def with_edge_features(typed=False, edges=150):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.integers(27, size=(edges, 2)), columns=["src", "dst"])
    frame[["weight", "a", "b"]] = random.uniform(0.2, 3, (edges, 3))
    if typed:
        return {"data": "interactions", "data.path": stage(frame), "data.edge_features": ["a", "b"], "model": "sage"}
    return random_tables() | {"data.edges": stage(frame), "data.edge_features": ["a", "b"], "data.directed": True}


def skewed_tables(label):
    """The label is "value", a number to regress, or "rare", a class that a tenth of the nodes have."""
    random = np.random.default_rng(0)
    x, noise = random.normal(size=(2, 300))
    nodes = pd.DataFrame({"id": range(300), "x": x, "value": 3 + 2 * x + noise, "rare": (x + noise / 2 > 1.4) * 1})
    edges = pd.DataFrame(random.integers(300, size=(900, 2)), columns=["src", "dst"])
    files = {"data.nodes": stage(nodes), "data.edges": stage(edges)}
    return {"data": "tables", "data.label": label, "data.features": "x", "data.val_fraction": 0.2} | files


def typed_tables(seed=0, weighted=False):
    """Users with features buy items and follow users; items are in categories, which nothing reaches if directed."""
    random = np.random.default_rng(seed)

    def edges(count, sources, destinations, src_type, dst_type):
        src, dst = random.integers(sources, size=count), random.integers(destinations, size=count)
        weights = {"weight": random.uniform(0.2, 3, count)} if weighted else {}
        return {
            "path": stage(pd.DataFrame({"src": src, "dst": dst} | weights)),
            "src_type": src_type,
            "dst_type": dst_type,
        }

    features = list(random.normal(size=(30, 5)).astype(np.float32))
    users = stage(pd.DataFrame({"id": range(30), "features": features, "label": np.arange(30) % 3}))
    relations = {
        "buys": edges(200, 30, 20, "user", "item"),
        "follows": edges(120, 30, 30, "user", "user"),
        "holds": edges(30, 4, 20, "category", "item"),
    }
    return {"data": "tables", "data.nodes": {"user": users}, "data.edges": relations}


def facts(rows=700, nodes=60, seed=0):
    """Triples on a ring of ten groups. A relation leads a fixed number of groups ahead, to any node there."""
    random = np.random.default_rng(seed)
    head, step = random.integers(nodes, size=rows), random.choice([1, 3, 5], rows)
    tail = (head + step + 10 * random.integers(nodes, size=rows)) % nodes
    relation = pd.Series(step).map({1: "next", 3: "/far/ahead", 5: "opposite of"})
    return pd.DataFrame({"head": [f"n{x}" for x in head], "relation": relation, "tail": [f"n{x}" for x in tail]})


def triples(frame=None):
    return {"data": "tables", "data.edges": stage(facts() if frame is None else frame), "data.relation": "relation"}


def fitted_to_model(options):
    """Without model.layers, if the model is the default for triples, which has no layers."""
    return {key: value for key, value in options.items() if key != "model.layers" or "data.relation" not in options}


def typed_arrays(relations, nodes=300, edges=3000):
    """The same directed edges, whatever the number of relations. A node's first feature gives its class."""
    random = np.random.default_rng(0)
    x, pairs = random.normal(size=(nodes, 4)).astype(np.float32), random.permutation(nodes**2)[:edges]
    arrays = {"edge_index": np.stack(np.divmod(pairs, nodes)), "edge_type": np.arange(edges) % relations}
    return arrays | {"x": x, "y": (x[:, 0] + random.normal(size=nodes) / 2 > 0) * 1}


def many_relations(*sizes, **named):
    return plain_values({"data": typed_arrays(*sizes, **named), "task": "classify"})


def journeys(users=150, items=60, length=10, seed=0):
    """A log with times. Each user walks round a ring of items in small steps, so their latest item tells the next."""
    random = np.random.default_rng(seed)
    places = random.integers(items, size=(users, 1)) + random.integers(1, 4, (users, length)).cumsum(1)
    days = random.integers(200, size=(users, 1)) + random.integers(1, 20, (users, length)).cumsum(1)
    columns = {"user": np.arange(users).repeat(length), "item": places.ravel() % items}
    return pd.DataFrame(columns | {"time": 1_700_000_000 + 86_400 * days.ravel()})


def timed_log(described=False):
    """With `described`, the items' features are their places on the ring, and three items have no row."""
    angles = np.arange(63) * 2 * np.pi / 60
    table = pd.DataFrame({"id": range(63), "x": np.cos(angles), "y": np.sin(angles)})
    features = {"data.item_features": stage(table)} if described else {}
    return {"data": "interactions", "data.path": stage(journeys())} | features


def payments(rows=600, accounts=40, seed=0):
    """Several rows share each time. Payments to every fifth account are mostly fraud, which `chargeback` gives away."""
    random = np.random.default_rng(seed)
    src = random.integers(accounts, size=rows)
    dst = (src + random.integers(1, accounts, size=rows)) % accounts
    fraud = random.random(rows) < np.where(dst % 5, 0.03, 0.8)
    columns = {"tx": [f"t{row}" for row in range(rows)], "src": src, "dst": dst, "fraud": np.where(fraud, "yes", "no")}
    columns |= {"time": np.sort(random.integers(rows // 2, size=rows)), "amount": random.gamma(2, 30, rows).round(2)}
    return pd.DataFrame(columns | {"chargeback": fraud.astype(int)})


def labelled_edges(frame=None):
    columns = {"data.edge_label": "fraud", "data.edge_features": ["chargeback"], "data.head_features": ["amount"]}
    return {"data": "tables", "data.edges": stage(payments() if frame is None else frame)} | columns


def dense_adjacency(graph, relation=None):
    """A[v, u] is the weight of u→v."""
    matrix = np.zeros((graph.num_nodes, graph.num_nodes), np.float32)
    for v in range(graph.num_nodes):
        for edge in range(graph.indptr[v], graph.indptr[v + 1]):
            if relation is None or graph.relation[edge] == relation:
                matrix[v, graph.indices[edge]] += 1 if graph.weight is None else graph.weight[edge]
    return torch.from_numpy(matrix)


def edges_of(block):
    """(source, destination) as global nodes."""
    return list(zip(block.nodes[block.indices].tolist(), block.nodes[block.destinations].tolist(), strict=True))


def scalars(run_dir, tag="train/loss"):
    events = EventAccumulator(str(run_dir / "tensorboard"), size_guidance={"scalars": 0})
    return [event.value for event in events.Reload().Scalars(tag)]


def exported(folder, node_type):
    table = pq.read_table(folder / f"{node_type}.parquet")
    return table["id"].to_pylist(), np.stack(table["embedding"].to_numpy(zero_copy_only=False))


def torchrun(ranks, *arguments, cwd=None):
    command = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=localhost"]
    done = subprocess.run(
        [*command, f"--nproc-per-node={ranks}", *map(str, arguments)], cwd=cwd, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr[-4000:]
    return done
