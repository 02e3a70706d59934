"""Events: the pairs of one split of a log, with when each happened and how much it counts."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

FIELDS = ("time", "order", "weight")
HISTORY_LENGTH = 64  # a model that reads a log in order sees so many of a user's latest items


@dataclass(frozen=True)
class Events:
    """m pairs. A pair that the log repeats has its first time, and the sum of its weights."""

    pairs: np.ndarray  # int32 [m, 2], ascending
    time: np.ndarray | None = None  # float64 [m]: in seconds if the times are dates, and else in their own unit
    order: np.ndarray | None = None  # uint32 [m]: sorts the pairs by source, then time, then a hash of their ids
    weight: np.ndarray | None = None  # float32 [m], if the weights come from events or age. In training the mean is 1


def file_of(split: str, field: str) -> str:
    """The name of an array of a graph or a catalog."""
    return f"events_{split}_{field}"


def events_in(array: Callable[[str], np.ndarray | None], split: str) -> Events:
    """`array(name)` gives a stored array, or None if there is no such file."""
    pairs = array(f"{split}_pairs")
    assert pairs is not None
    return Events(pairs, *(array(file_of(split, field)) for field in FIELDS))


class Stretch(NamedTuple):
    """For each of n sources, some consecutive pairs of one split: those at `events.order[start:stop]`."""

    events: Events
    starts: np.ndarray  # int64 [n]
    stops: np.ndarray


class Histories(NamedTuple):
    """n lists of items, with E entries. Each list has its latest item first."""

    indptr: np.ndarray  # int64 [n + 1]
    items: np.ndarray  # int32 [E]: node indices
    back: np.ndarray  # int64 [E]: the place in its list
    weight: np.ndarray  # float32 [E]


def histories_of(stretches: Sequence[Stretch], length: int) -> Histories:
    """Each source's latest `length` pairs. The stretches are of the same sources, and follow each other in time."""
    sizes = np.minimum(sum(stretch.stops - stretch.starts for stretch in stretches), length)
    indptr = np.concatenate([[0], sizes.cumsum()])
    owners = np.arange(len(sizes)).repeat(sizes)
    back = np.arange(len(owners)) - indptr[owners]
    items, weight, left = np.zeros(len(back), np.int32), np.ones(len(back), np.float32), back
    for events, starts, stops in reversed(stretches):
        assert events.order is not None
        count = (stops - starts)[owners]
        here = (left >= 0) & (left < count)
        rows, left = events.order[stops[owners[here]] - 1 - left[here]], left - count
        items[here] = events.pairs[rows, 1]
        weight[here] = 1 if events.weight is None else events.weight[rows]
    return Histories(indptr, items, back, weight)
