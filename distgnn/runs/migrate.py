"""Migrating a stored run when it is opened, so that all other code knows one version.

A new key needs a row in `_ADDED`, and a new meaning of a stored value needs a new format and a step in `migrated`.
A changed default needs nothing, since a run stores all of its values.
"""

import json
from collections.abc import Callable
from contextlib import suppress
from copy import deepcopy
from pathlib import Path
from typing import Any

import numpy as np

from distgnn.config.choices import Plain
from distgnn.data.source import COLUMN_OR_RANDOM
from distgnn.graph.catalog import Catalog, manifest_of
from distgnn.graph.graph import Split, StoredGraph, mapped
from distgnn.graph.store import graph_folder
from distgnn.runs.migrate_features import unscaled_encoders
from distgnn.system.damage import Damaged

_LOG_KEYS = (
    "quotes decimal append event_weights half_life edge_label head_features edge_id reverse_edges val_start test_start "
    "text text_model ignore missing id features label_separator edge_features keep_ids"
)
_TABLE_KEYS = dict.fromkeys(_LOG_KEYS.split()) | {
    "encoding": "utf-8",
    "multigraph": False,
    "scale": "auto",
    "keep_classes": True,
}
# By section or by built-in class: the keys that older runs lack, each with the value that behaves as those runs did.
_ADDED: dict[str, dict[str, Any]] = {
    "origin": {"sources": {}, "graph": None, "encoders": None},
    "inputs": {"start": "random", "feature_gain": 1},
    "train": {
        "optimizer": "adam",
        "optimizer_args": None,
        "transfer": "float32",
        "parallel": "auto",
        "loggers": ["tensorboard"],
    },
    "eval": {"monitor_sample": None},
    "export": {"ranks": 1},
    "loader": {"table": "device"},
    "launch": {"backend": "auto"},
    "data": {"feature_dtype": "float32", "memory_gb": 4},
    "Interactions": _TABLE_KEYS,
    "Tables": _TABLE_KEYS | {"node_time": None, "examples": None, "entity": None, "relation": None},
    **{name: {"split": "random", "keep_classes": True} for name in ("Arrays", "DGL", "OGB")},
    "NeighborSampler": {"temporal": False, "latest": False},
    "Recommend": {"new_item_prior": 0, "negative_power": 1, "whole_below": 0, "in_order": "no events"},
    "Link": {"decoder": "dot", "n3": 0.08},
    "Classify": {"calibrate": False, "class_weight": None, "positive": None, "rare_below": 0.0, "threshold": None},
    "GIN": {"degree": False},
    "LightGCN": {"input_weight": 1},
    "SAGE": {"residual": False, "edge_features": False, "bases": 0},
    "GAT": {"residual": False, "edge_features": False, "typed": False},
}
_MOVED = {
    "distgnn.distributed.Local": "distgnn.launchers.Local",
    "distgnn.distributed.Slurm": "distgnn.launchers.Slurm",
    "distgnn.sampling.Neighbor": "distgnn.sampling.NeighborSampler",
    "distgnn.sampling.Cluster": "distgnn.sampling.ClusterSampler",
    "distgnn.sampling.Saint": "distgnn.sampling.SaintSampler",
}


def migrated(stored: Plain, folder: Path) -> Plain:
    """The content of a run's config.yaml in today's format. It is changed in place, and the file is left as it is."""
    version = stored.pop("format")
    if version < 2:
        stored["origin"]["imports"] = list(filter(None, [stored["origin"]["imports"]]))
    stored.setdefault("export", {})
    for name, keys in stored.items():
        if isinstance(keys, dict):
            if keys.get("_target_") in _MOVED:
                keys["_target_"] = _MOVED[keys["_target_"]]
            if built_in := _built_in(keys):
                added = _ADDED.get(name, {}) | _ADDED.get(built_in, {})
                keys |= {key: deepcopy(value) for key, value in added.items() if key not in keys}
    if version < 3:
        stored.pop("defaults_version", None)
        _fix_computed_keys(stored, folder)
        catalog = _manifest(folder, stored["origin"]["graph"])
        _fix_task(stored["task"], catalog)
        _fix_data(stored, catalog)
    return stored


def _built_in(section: Plain) -> str | None:
    """The name of the section's class, or None if that is the user's. A section without a class is ours."""
    target = str(section.get("_target_", "distgnn.Options"))
    return target.rpartition(".")[2] if target.startswith("distgnn.") else None


def _fix_computed_keys(stored: Plain, folder: Path) -> None:
    """Formats 1 and 2 have null or auto for a computed key. Where today's rule gives another value, fill in theirs.

    The other keys are computed again from the run's graph, and stored when the run is next trained.
    """
    train, evaluation, task = stored["train"], stored["eval"], stored["task"]
    if train["batch_size"] is None and _built_in(task) == "Recommend":
        with suppress(Damaged):
            pairs = len(mapped(folder / "catalog/train_pairs.npy"))
            train["batch_size"] = min(max(1 << max(pairs // 64, 1).bit_length(), 256), 8192)
    if evaluation["every"] in (None, "auto") and (progress := _progress(folder)):
        steps = progress["steps_per_epoch"]
        evaluation["every"] = max(8, -(-steps // 2)) / steps if evaluation["every"] else -(-8 // steps)


def _progress(folder: Path) -> Plain | None:
    """From any checkpoint of the first phase that can be read."""
    for path in sorted(folder.glob("checkpoints/step-*/manifest.json")):
        with suppress(OSError, ValueError, KeyError):
            return dict(json.loads(path.read_text(encoding="utf-8"))["progress"])
    return None


def _fix_task(task: Plain, catalog: Plain) -> None:
    """The values that only stored runs need are arguments of the task, and no keys of conf/."""
    if _built_in(task) == "Recommend" and task.setdefault("measure_fallback", False):
        del task["measure_fallback"]
    if _built_in(task) == "Classify":
        task |= {"monitor_auc": False} if len(catalog.get("classes", "01")) == 2 else {}
        task |= {"fit_label_threshold": False} if catalog.get("multilabel", True) else {}


def _fix_data(stored: Plain, catalog: Plain) -> None:
    """`split=auto` did not split by time unless other keys asked for it, and version 1 stored no feature encoders."""
    data = stored["data"]
    if _built_in(data) in ("Tables", "Interactions"):
        stored["origin"]["encoders"] = unscaled_encoders(data, catalog) if catalog else None
        data.pop("version", None)
        data["allows_deciding_columns"] = True
        by_time = stored["sampler"].get("temporal") is True or (data["val_start"], data["test_start"]) != (None, None)
        if data["split"] == "auto" and not by_time:
            data["split"] = COLUMN_OR_RANDOM


def _manifest(folder: Path, key: object) -> Plain:
    """The catalog's manifest, or else the same facts from the cached graph's. Empty if both are lost."""
    with suppress(OSError, ValueError, TypeError):
        return dict(json.loads((folder / "catalog/catalog.json").read_text(encoding="utf-8")))
    with suppress(Damaged):
        return manifest_of(StoredGraph(graph_folder(key))) if isinstance(key, str) and key.isalnum() else {}
    return {}


def corrections(catalog: Catalog, graph: StoredGraph) -> list[str]:
    """The leaks that today's rules close in a run's graph, and that were open when a release trained the run."""
    closed = (reason for reason in graph.report["dropped"] if "later than" in reason or "mirror" in reason)
    return [f"it now drops {reason}" for reason in closed if reason not in catalog.dropped]


def examples_of(catalog: Catalog, split: Split, own_graph: Callable[[], StoredGraph]) -> np.ndarray:
    """A split's pairs or nodes. The oldest catalogs lack the nodes, which the run's graph then gives."""
    examples = catalog.examples(split)
    return own_graph().nodes(split) if examples is None else examples
