"""A small log, and sources that read a file whole, with nothing held out."""

from distgnn.data import Interactions, Tables, prepare
from tests.data.graphs import PAIRS

WHOLE = {"val_fraction": 0, "test_fraction": 0}
LOG = [(f"u{n // 4}", f"i{n * 7 % 9}") for n in range(24)]


def lines(rows, separator=","):
    return "".join(separator.join(map(str, row)) + "\n" for row in rows)


def log(path, **keys):
    return Interactions(path=path, **WHOLE, **keys)


def edges(path, **keys):
    return Tables(edges=path, **WHOLE, **{"directed": True} | keys)


def read(source, target_spec=PAIRS):
    graph = prepare(source, target_spec)
    assert graph.report["warnings"] == []
    return graph
