"""Data preparation: from users' files and public data sets to a Graph.

Importing this package, and preparing a graph that the cache holds, imports nothing heavier than numpy.
"""

from distgnn.data import cache
from distgnn.data.preparing import prepare
from distgnn.data.report import describe
from distgnn.data.source import Source, TargetSpec
from distgnn.data.sources.arrays import Arrays
from distgnn.data.sources.database import Database
from distgnn.data.sources.dgl_graphs import DGL, to_dgl
from distgnn.data.sources.in_memory import graph_arrays
from distgnn.data.sources.interactions import Interactions
from distgnn.data.sources.named import Cora, Gowalla, LastFM, Minesweeper
from distgnn.data.sources.ogb import OGB
from distgnn.data.sources.staging import keep_staged, stage, stage_graph
from distgnn.data.sources.synthetic import Demo, Synthetic
from distgnn.data.sources.tables import Tables
from distgnn.data.tables.specs import EdgeTable, NodeTable

__all__ = [
    "DGL", "OGB", "Arrays", "Cora", "Database", "Demo", "EdgeTable", "Gowalla", "Interactions", "LastFM",
    "Minesweeper", "NodeTable", "Source", "Synthetic", "Tables", "TargetSpec", "cache", "describe", "graph_arrays",
    "keep_staged", "prepare", "read_ids", "stage", "stage_graph", "to_dgl",
]  # fmt: skip


def read_ids(path: str) -> list[str]:
    """The ids that a file lists, in its order: its lines, or the id column of a table."""
    from distgnn.data.io import matrices

    return matrices.read_ids(str(path))
