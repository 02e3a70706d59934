"""Distributed training of graph neural networks on sampled subgraphs."""

import importlib
from typing import TYPE_CHECKING, Any

from distgnn.system.errors import RunError, UserError

if TYPE_CHECKING:
    from distgnn import ops
    from distgnn.api import Run, load, to_dgl, train
    from distgnn.distributed.embedding import ShardedEmbedding
    from distgnn.graph.block import Block
    from distgnn.inference.infer import infer
    from distgnn.loader.dataloader import DataLoader
    from distgnn.loader.seeds import Nodes, Pairs
    from distgnn.models.layer import Dropout
    from distgnn.models.model import Model
    from distgnn.prepared import Graph, prepare
    from distgnn.sampling import ClusterSampler, EgoSampler, NeighborSampler, SaintSampler
    from distgnn.sampling.custom import BlockSampler, SubgraphSampler
    from distgnn.tasks.custom import NodeTask
    from distgnn.tasks.pair_task import PairTask
    from distgnn.training.callbacks import Callback

__all__ = [
    "Block", "BlockSampler", "Callback", "ClusterSampler", "DataLoader", "Dropout", "EgoSampler", "Graph", "Model",
    "NeighborSampler", "NodeTask", "Nodes", "PairTask", "Pairs", "Run", "RunError", "SaintSampler", "ShardedEmbedding",
    "SubgraphSampler", "UserError", "infer", "load", "ops", "prepare", "to_dgl", "train",
]  # fmt: skip

_MODULES = {
    "api": ("Run", "load", "to_dgl", "train"),
    "distributed.embedding": ("ShardedEmbedding",),
    "graph.block": ("Block",),
    "inference.infer": ("infer",),
    "loader.dataloader": ("DataLoader",),
    "loader.seeds": ("Nodes", "Pairs"),
    "models.layer": ("Dropout",),
    "models.model": ("Model",),
    "prepared": ("Graph", "prepare"),
    "sampling": ("ClusterSampler", "EgoSampler", "NeighborSampler", "SaintSampler"),
    "sampling.custom": ("BlockSampler", "SubgraphSampler"),
    "tasks.custom": ("NodeTask",),
    "tasks.pair_task": ("PairTask",),
    "training.callbacks": ("Callback",),
}


def __getattr__(name: str) -> Any:
    """Names are imported when they are first used, so that `distgnn --help` does not wait for torch."""
    if name == "ops":
        return importlib.import_module("distgnn.ops")
    for module, names in _MODULES.items():
        if name in names:
            return getattr(importlib.import_module(f"distgnn.{module}"), name)
    raise AttributeError(f"module 'distgnn' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
