"""Checks that a label column holds classes, and that no feature column gives them away."""

from typing import Any

import numpy as np
import pyarrow.compute as pc

from distgnn.data.io.dialect import is_number
from distgnn.data.io.names import override
from distgnn.data.raw_graph import Report, counted
from distgnn.system.errors import UserError

NO_VALUE = ("na", "n/a", "#n/a", "nan", "null", "none", "nil", "<na>", "\\n", "?", "-", "--", ".", "unknown", "missing")
_NO_LABEL = (*NO_VALUE, "unlabeled", "unlabelled", "undefined", "-999", "-9999")
_ENOUGH = 20  # labelled nodes, to judge by


def check_classes(
    names: list[str], sizes: np.ndarray, place: str, key: str, report: Report, noun: str = "node"
) -> None:
    """`sizes` counts each class's nodes, `place` names the column, and `key` is the one that chooses it."""
    total = int(sizes.sum())
    fractions = [name for name in names if is_number(name) and not name.lstrip("+-").isdigit()]
    amounts = 2 * len(fractions) >= len(names) > 0
    if total >= _ENOUGH and len(names) > total / 4:
        what = "amounts" if amounts else "amounts or ids" if all(map(is_number, names)) else "display names or ids"
        message = (
            f'{place} has {len(names):,} different values for {counted(total, noun)}, such as "{names[0]}". These '
            f"look like {what}, not classes. Name the column of classes with {key}, or set "
            + "task=regress to predict them, or " * all(map(is_number, names))
            + "task=link to learn from the edges alone."
        )
        if len(names) > 0.8 * total or (amounts and len(names) > _ENOUGH):
            raise UserError(message)
        report.warn(message)
    elif amounts:
        report.warn(
            f'{place} holds numbers such as "{fractions[0]}", and each of its {len(names):,} values is taken as a '
            f"class, in no order. If they are amounts, set task=regress, or name another column with {key}."
        )
    for name, size in zip(names, sizes.tolist(), strict=True):
        if name.casefold() in _NO_LABEL or (name == "-1" and set(names) != {"-1", "1"} and "-2" not in names):
            report.warn(
                f'{place} has the class "{name}", with {counted(size, noun)}. If that means "no label", set '
                f"{override('data.missing', int(name) if name[1:].isdigit() else name)}."
            )


def check_unsplit(names: list[str], place: str, key: str, report: Report) -> None:
    """Warn where classes such as `a|b` are lists of other classes."""
    joined = next((name for name in names if "|" in name and set(name.split("|")) & set(names)), None)
    if joined:
        report.warn(f'{place} has the class "{joined}". If that is several classes, set {override(key, "|")}.')


def gives_away(values: Any, labels: np.ndarray) -> bool:
    """Whether one column all but decides the class, in rows of random order.

    Sorted by the column, neighboring rows then differ in class a fiftieth as often as they do by chance.
    """
    by_chance = len(labels) * (1 - ((np.bincount(labels) / len(labels)) ** 2).sum())
    if by_chance < _ENOUGH:
        return False
    order = np.argsort(values, kind="stable") if isinstance(values, np.ndarray) else pc.sort_indices(values).to_numpy()
    changes = np.count_nonzero(np.diff(labels[order])) - (len(np.unique(labels)) - 1)
    return bool(changes <= by_chance / 50)
