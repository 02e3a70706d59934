"""The official split of an `ogbl-*` data set: its training, validation and test pairs, and their negatives."""

import pickle
from pathlib import Path
from typing import Any

import numpy as np

from distgnn.data.raw_graph import TEST, TRAIN, VAL, RawEdges, Report, pack
from distgnn.data.source import require
from distgnn.data.sources.in_memory import to_numpy
from distgnn.graph.given_pairs import GivenPairs
from distgnn.system.errors import UserError

ONE_RELATION = (
    "data=ogb reads the pairs of one relation. Save the triples as CSV files, and use data=tables with data.relation, "
    "data.val_path and data.test_path."
)
_PARTS = {"train": ("train", TRAIN), "valid": ("val", VAL), "test": ("test", TEST)}  # OGB's names, and ours


def has_link_split(folder: Path) -> bool:
    """Data sets of nodes may have a split_dict.pt too, but they also have labels."""
    has_labels = any(folder.parent.parent.glob("raw/node-label*"))
    return (folder / "train.pt").is_file() or ((folder / "split_dict.pt").is_file() and not has_labels)


def take_link_split(edges: RawEdges, folder: Path, num_nodes: int, report: Report) -> None:
    """Replace the rows of `edges`, which are those of raw/, by the pairs of the split in `folder`."""
    pairs, weights, splits = [], [], []
    whole = None if (folder / "train.pt").is_file() else _load(folder / "split_dict.pt")
    for name, (split, code) in _PARTS.items():
        path = folder / (f"{name}.pt" if whole is None else "split_dict.pt")
        arrays = _arrays(_load(path) if whole is None else whole.get(name), path)
        positives, negatives = _pairs(arrays, path)
        for rows in (positives,) if negatives is None else (positives, negatives):
            require(
                rows.dtype.kind in "iu" and rows.min(initial=0) >= 0 and rows.max(initial=0) < num_nodes,
                f"{path} must hold node numbers, each below the number of nodes.",
            )
        if code != TRAIN and negatives is not None:
            edges.given_pairs[split] = GivenPairs(positives, negatives)
            report.notes.append(
                f"Under task=link, {split} is measured on all {len(positives):,} official pairs, any repeats "
                "included, against the official negatives."
            )
        pairs.append(pack(*positives.astype(np.int64).T))
        weights.append(arrays.get("weight", np.ones(len(positives))).astype(np.float32).ravel())
        require(
            len(weights[-1]) == len(positives) and (np.isfinite(weights[-1]) & (weights[-1] > 0)).all(),
            f"The weights in {path} must be one positive number per edge.",
        )
        splits.append(np.full(len(positives), code, np.int8))
    if edges.features is not None:
        require(
            np.array_equal(edges.pairs, pairs[0]),
            f"The edges in raw/ are not the training pairs of {folder}, so their features do not fit the official "
            "split. Set data.edge_features=false.",
        )
        edges.features = np.pad(edges.features, ((0, len(pairs[1]) + len(pairs[2])), (0, 0)))
    edges.pairs, edges.split = np.concatenate(pairs), np.concatenate(splits)
    edges.weight = np.concatenate(weights) if any((each != 1).any() for each in weights) else None


def _pairs(arrays: dict[str, np.ndarray], path: Path) -> tuple[np.ndarray, np.ndarray | None]:
    """The positives and the negatives, in the shapes of `GivenPairs`."""
    if "edge" in arrays:
        positives, negatives = arrays["edge"], arrays.get("edge_neg")
        require(
            positives.shape[1:] == (2,) and (negatives is None or negatives.shape[1:] == (2,)),
            f"edge and edge_neg in {path} must have the shape [edges, 2].",
        )
        return positives, negatives
    require(
        {"source_node", "target_node"} <= arrays.keys(),
        f"{path} has neither edge nor source_node and target_node. It has {', '.join(arrays)}.",
    )
    sources, targets, others = arrays["source_node"], arrays["target_node"], arrays.get("target_node_neg")
    require(
        sources.ndim == 1 and targets.shape == sources.shape and (others is None or others.shape[:-1] == sources.shape),
        f"In {path}, each source_node needs a target_node, and a row of target_node_neg.",
    )
    return np.column_stack([sources, targets]), None if others is None else np.column_stack([sources, others])


def _arrays(stored: object, path: Path) -> dict[str, np.ndarray]:
    if not isinstance(stored, dict):
        raise UserError(f"{path} must hold train, valid and test, each a dict of arrays.")
    require("relation" not in stored, f"{path} holds the triples of a knowledge graph. {ONE_RELATION}")
    return {name: to_numpy(value, f"{name} in {path}") for name, value in stored.items()}


def _load(path: Path) -> dict[str, Any]:
    """A dict that `torch.save` wrote, with tensors or NumPy arrays. Torch's restricted unpickler runs no other code."""
    import torch

    rebuild = np.empty(0).__reduce__()[0]
    allowed: list[Any] = [(rebuild, f"numpy.{core}.multiarray._reconstruct") for core in ("core", "_core")]
    allowed += [np.ndarray, np.dtype, *{type(np.dtype(code)) for code in "?bBhHiIlLqQefd"}]
    try:
        with torch.serialization.safe_globals(allowed):
            stored = torch.load(path, "cpu", weights_only=True)
    except OSError as error:
        raise UserError(f"Could not read {path}: {error.strerror}. Download the data set again.") from error
    except (pickle.UnpicklingError, RuntimeError, EOFError, LookupError, ValueError, TypeError) as error:
        raise UserError(
            f"{path} is damaged, or holds more than arrays of numbers. It is not read, since it could run code. "
            "Download the data set again."
        ) from error
    require(isinstance(stored, dict), f"{path} must hold a dict of arrays, as OGB's files do.")
    return stored
