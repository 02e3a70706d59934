"""Distributed training of graph neural networks on sampled subgraphs."""

import importlib
from typing import TYPE_CHECKING, Any

from distgnn.errors import RunError, UserError

if TYPE_CHECKING:
    from distgnn import ops
    from distgnn.api import Run, load, to_dgl, train
    from distgnn.graph.block import Block
    from distgnn.models.layer import Dropout
    from distgnn.prepared import Graph, prepare

__all__ = ["Block", "Dropout", "Graph", "Run", "RunError", "UserError", "load", "ops", "prepare", "to_dgl", "train"]


def __getattr__(name: str) -> Any:
    """Names are imported when they are first used, so that `distgnn --help` does not wait for torch."""
    if name not in __all__:
        raise AttributeError(f"module 'distgnn' has no attribute {name!r}")
    if name == "ops":
        return importlib.import_module("distgnn.ops")
    module = {"Block": "graph.block", "Dropout": "models.layer", "Graph": "prepared", "prepare": "prepared"}.get(
        name, "api"
    )
    return getattr(importlib.import_module(f"distgnn.{module}"), name)
