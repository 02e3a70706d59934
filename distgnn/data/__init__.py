"""Users' files and named data sets → a prepared Graph.

Importing this package, and preparing a graph that the cache holds, imports nothing heavier than numpy.
"""

from distgnn.data import cache
from distgnn.data.dgl_graphs import DGL, to_dgl
from distgnn.data.interactions import Interactions
from distgnn.data.named import Cora, Gowalla, LastFM
from distgnn.data.ogb import OGB
from distgnn.data.preparing import prepare
from distgnn.data.report import describe
from distgnn.data.source import Purpose, Source
from distgnn.data.specs import EdgeTable, NodeTable
from distgnn.data.staging import stage
from distgnn.data.synthetic import Demo, Synthetic
from distgnn.data.tables import Tables

__all__ = [
    "DGL", "OGB", "Cora", "Demo", "EdgeTable", "Gowalla", "Interactions", "LastFM", "NodeTable", "Purpose", "Source",
    "Synthetic", "Tables", "cache", "describe", "prepare", "read_ids", "stage", "to_dgl",
]  # fmt: skip


def read_ids(path: str) -> list[str]:
    """The ids that a file lists, in its order: its lines, or the id column of a table."""
    from distgnn.data import matrices

    return matrices.read_ids(str(path))
