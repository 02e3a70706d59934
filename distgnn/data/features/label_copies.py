"""Finding feature columns that are copies of the labels, in a sample of labelled examples in random order."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow.compute as pc

_ENOUGH = 20  # pairs of neighboring rows that differ in class by chance: with fewer, a match may be luck
_NOISE = 1 / 50  # the share of mismatches that a copy may have
_MOST_CLASSES, _MOST_TARGETS = 256, 32  # that are compared: the commonest classes, the first targets


def deciding_columns(columns: Iterable[tuple[str, Any]], labels: np.ndarray) -> list[str]:
    """The names of the columns, of numbers or strings, that alone all but decide a label.

    Sorted by such a column, neighboring rows differ in class a fiftieth as often as they do by chance.
    """
    targets = [(rows, classes) for rows, classes in _as_classes(labels) if _mixing(classes[rows]) >= _ENOUGH]
    allowed = [_NOISE * _mixing(classes[rows]) + len(np.unique(classes[rows])) - 1 for rows, classes in targets]
    found = []
    for name, values in columns if targets else ():
        is_number = isinstance(values, np.ndarray)
        order = np.argsort(values, kind="stable") if is_number else pc.sort_indices(values).to_numpy()
        changes = (np.count_nonzero(np.diff(classes[order[rows[order]]])) for rows, classes in targets)
        if any(count <= limit for count, limit in zip(changes, allowed, strict=True)):
            found.append(name)
    return found


def copied_features(features: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The columns of `features` that repeat a label: as its value, under other class numbers, or as one-hot flags."""
    flags = features != np.quantile(features, 0.5, axis=0, method="lower")
    if labels.ndim == 2 and labels.dtype.kind != "f":
        marked = labels[:, _commonest(labels.sum(0), _MOST_CLASSES)] > 0
        return np.flatnonzero(_matches(flags, marked, _ENOUGH // 2).any(1))
    found = np.zeros(features.shape[1], bool)
    for (rows, classes), target in zip(_as_classes(labels), labels.reshape(len(labels), -1).T, strict=False):
        if _mixing(classes[rows]) < _ENOUGH:
            continue
        found |= _one_hot(flags[rows], classes[rows])
        if labels.dtype.kind == "f":
            found |= (features[rows] != target[rows, None]).mean(0) <= _NOISE
        else:
            found |= _renumbered(features, classes)
    return np.flatnonzero(found)


def _as_classes(labels: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For each target, the rows that have it and all rows' classes. A number's class is its decile."""
    targets = labels.reshape(len(labels), -1).T
    if labels.dtype.kind != "f":
        for place in _commonest(targets.sum(1), _MOST_TARGETS):
            yield np.ones(len(labels), bool), targets[place].astype(np.int64)
        return
    for values in targets[:_MOST_TARGETS]:
        known = ~np.isnan(values)
        deciles = np.quantile(values[known], np.arange(1, 10) / 10) if known.any() else []
        yield known, np.digitize(values, deciles, right=True)


def _commonest(counts: np.ndarray, most: int) -> np.ndarray:
    return np.argsort(-counts.astype(np.int64), kind="stable")[:most]


def _mixing(classes: np.ndarray) -> float:
    """How many neighboring rows differ in class, on average over all orders."""
    return len(classes) - float((np.bincount(classes) ** 2).sum()) / max(len(classes), 1)


def _matches(flags: np.ndarray, marked: np.ndarray, least: int) -> np.ndarray:
    """bool [flags, marks]: whether the flag, or its opposite, is the mark. A mark needs `least` rows on each side."""
    rows, sizes = len(flags), marked.sum(0)
    differing = flags.sum(0)[:, None] + sizes - 2 * (flags.T.astype(np.float32) @ marked.astype(np.float32))
    rarer = np.minimum(sizes, rows - sizes)
    return (np.minimum(differing, rows - differing) <= _NOISE * rarer) & (rarer >= least)


def _one_hot(flags: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """The flags that each mark one class, if together they leave little to predict.

    A flag for one class among several is no sign of a leak: feathers do tell birds from all other animals.
    """
    common = _commonest(np.bincount(classes), _MOST_CLASSES)
    matches = _matches(flags, classes[:, None] == common, 3)
    is_open = np.isin(classes, common[~matches.any(0)])
    return np.logical_and(matches.any(1), _mixing(classes[is_open]) <= _mixing(classes) / 10)


def _renumbered(features: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """The columns that have one value for each class, and another for every other."""
    _, firsts, places = np.unique(classes, return_index=True, return_inverse=True)
    distinct = (np.diff(np.sort(features[firsts], axis=0), axis=0) != 0).all(0)
    return distinct & ((features != features[firsts[places]]).sum(0) <= _NOISE * _mixing(classes))
