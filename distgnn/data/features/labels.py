"""Checks that labels are classes, and not amounts, ids or a way to write "no label"."""

import re

from distgnn.data.io.names import override
from distgnn.data.out_of_core import chunked
from distgnn.data.raw_graph import RawNodes, Report, counted
from distgnn.system.errors import UserError

KeepClasses = bool | str | list[str | None] | None  # data.keep_classes: the classes that are real, or true for all
NO_VALUE = ("na", "n/a", "#n/a", "nan", "null", "none", "nil", "<na>", "\\n", "?", "-", "--", ".", "unknown", "missing")
_NO_LABEL = (*NO_VALUE, "unlabeled", "unlabelled", "undefined", "-99", "-999", "-9999")
_ENOUGH = 20  # labelled examples: fewer say nothing about how many classes are plausible
_NUMBER = re.compile(r"[-+]?[$€£]? ?[-+]?(\d[\d.,]*|\.\d+)([eE][-+]?\d+)? ?[$€£%]?")


def as_cell(value: object) -> str:
    """A value of `data.missing` or `data.keep_classes` as a cell would show it, in lower case."""
    return "null" if value is None else re.sub(r"^(-?\d+)\.0+$", r"\1", str(value).strip().lower())


def kept_classes(keep: KeepClasses) -> set[str]:
    """The classes that `data.keep_classes` names, in lower case."""
    if keep is None or isinstance(keep, bool):
        return set()
    return set(map(as_cell, keep if isinstance(keep, list) else [keep]))


def check_classes(examples: RawNodes, place: str, keep: KeepClasses, noun: str = "node") -> None:
    """The checks for a graph in memory, where a negative number is no label. `place` names the labels."""
    labels = examples.labels
    if labels is None or labels.ndim > 1 or labels.dtype.kind == "f" or keep is True:
        return
    counts = chunked.bincount(chunked.take(labels, examples.has_label()), len(examples.classes)).tolist()
    sizes = {name: count for name, count in zip(examples.classes, counts, strict=True) if count}
    if len(sizes) == 1 and (unlabelled := examples.size - sum(counts)):
        raise UserError(
            f'{place} has only one class, "{next(iter(sizes))}", and {counted(unlabelled, noun)} without a '
            "label, since a negative number or NaN means none. If -1 is a class, set data.keep_classes=-1."
        )
    check_class_sizes(sizes, place, None, keep, noun)


def check_class_sizes(sizes: dict[str, int], place: str, key: str | None, keep: KeepClasses, noun: str) -> None:
    """Stop where one label per example looks like amounts or ids. `key` chooses the label column of a table."""
    names, total = list(sizes), sum(sizes.values())
    fractions = [name for name in names if _NUMBER.fullmatch(name) and not name.lstrip("+-").isdigit()]
    amounts, numbers = 2 * len(fractions) >= len(names) > 0, all(map(_NUMBER.fullmatch, names))
    if keep is True or not (amounts or len(names) > total / 4 >= _ENOUGH / 4):
        return
    what = "amounts" if amounts else "amounts or ids" if numbers else "display names or ids"
    raise UserError(
        f'{place} has {len(names):,} different values for {counted(total, noun)}, such as "{(fractions or names)[0]}". '
        f"These look like {what}, not classes. "
        + "To predict them as numbers, set task=regress. " * (numbers or amounts)
        + f"Name another column of classes with {key}, or set task=link to learn from the edges alone. " * bool(key)
        + "If they are classes, set data.keep_classes=true."
    )


def warn_of_strays(sizes: dict[str, int], place: str, keep: KeepClasses, report: Report) -> None:
    """A few cells such as #DIV/0! among whole numbers would make a class of their own."""
    strays = [name for name in sizes if not re.fullmatch(r"[-+]?[0-9]+", name)]
    is_rare = 0 < 50 * sum(sizes[name] for name in strays) <= sum(sizes.values())
    if is_rare and keep is not True and (strays := [x for x in strays if as_cell(x) not in kept_classes(keep)]):
        report.warn(
            f'{place} has "{strays[0]}" among whole numbers, as a class of its own. If it is none, mend it or set '
            f"{_listing('missing', strays[:8])}."
        )


def check_class_names(
    names: list[str], place: str, separator_key: str | None, keep: KeepClasses, missing: list[str]
) -> None:
    """Stop at a class that means "no label", and at one like `a|b` unless `separator_key` is None."""
    known, kept = set(names), kept_classes(keep)
    doubtful = [] if keep is True else [name for name in names if as_cell(name) not in kept]
    is_sign = known == {"-1", "1"} or "-2" in known
    if empty := [name for name in doubtful if as_cell(name) in _NO_LABEL or (name == "-1" and not is_sign)]:
        drop, allow = _listing("missing", missing + empty), _listing("keep_classes", sorted(kept) + empty)
        raise UserError(
            f'{place} has the class "{empty[0]}". If that means "no label", set {drop}. '
            f"If it is a class to predict, set {allow}."
        )
    joined = [name for name in doubtful if "|" in name and known & {part.strip() for part in name.split("|")}]
    if joined and separator_key:
        raise UserError(
            f'{place} has the class "{joined[0]}". If that is several classes, set {override(separator_key, "|")}. '
            "If it is one, set data.keep_classes=true."
        )


def _listing(key: str, values: list[str]) -> str:
    """The override that sets `data.<key>` to these values."""
    if len(values) > 1:
        return override(f"data.{key}", values)
    return override(f"data.{key}", int(values[0]) if re.fullmatch(r"-\d+", values[0]) else values[0])
