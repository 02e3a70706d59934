"""A prepared graph in the user's own terms, to compare with what the user's files say."""

import numpy as np

from distgnn.data import TargetSpec, prepare

PAIRS, NODES = TargetSpec("pairs"), TargetSpec("nodes")


def ids(graph):
    return [each for node_type in graph.schema.node_types for each in graph.ids(node_type.name).to_pylist()]


def pairs(graph, *splits):
    names = ids(graph)
    return {(names[a], names[b]) for split in splits or ("train", "val", "test") for a, b in graph.pairs(split)}


def members(graph, split):
    names = ids(graph)
    return {names[node] for node in graph.nodes(split)}


def messages(graph):
    """(source id, relation, destination id) → weight."""
    names, found = ids(graph), {}
    for node in range(graph.num_nodes):
        for edge in range(graph.indptr[node], graph.indptr[node + 1]):
            relation = graph.schema.relations[0 if graph.relation is None else graph.relation[edge]].name
            found[names[graph.indices[edge]], relation, names[node]] = 1 if graph.weight is None else graph.weight[edge]
    assert len(found) == graph.num_edges
    return found


def features(graph, node_type="node"):
    return dict(zip(graph.ids(node_type).to_pylist(), graph.features(node_type).tolist(), strict=True))


def stored(graph):
    arrays = {path.name: np.load(path).tolist() for path in graph.path.glob("*.npy")}
    return arrays | {"ids": ids(graph), "classes": graph.classes}


def stored_for(source, target_spec=PAIRS):
    return stored(prepare(source, target_spec))
