"""Recent popularity: an item's pairs, each with its weight, and halved for every half-life of its age."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from distgnn.graph.events import Events
from distgnn.graph.schema import NodeType

_CHUNK = 2**22
_SAMPLE = 2**16  # times, from which quantiles are taken
_NOW = 0.999  # the quantile that is the present, so that a few rows with a wrong date do not age all others
_HALVINGS = 10  # of the log's length, down to the shortest half-life
_VALIDATING = 1 / 9  # the newest share of the training pairs, which an earlier cut holds out
_TRIALS = 3  # cuts by date, on a log of up to a chunk of pairs


def _some_times(splits: Sequence[Events]) -> np.ndarray:
    step = sum(len(events.pairs) for events in splits) // _SAMPLE + 1
    return np.concatenate([events.time[::step] for events in splits if events.time is not None])


def half_lives(train: Events) -> list[float]:
    """The half-lives to choose from, the longest first."""
    first, now = np.quantile(_some_times([train]), [0.1, _NOW])
    return [np.inf, *((now - first) / 2**count for count in range(1, _HALVINGS + 1) if now > first)]


def popularity_of(splits: Sequence[Events], items: NodeType, half_life: float | None = None) -> np.ndarray:
    """float32 [items], as of the end of the splits. Within one node type, a pair counts for both of its ends."""
    sums, ages = np.zeros(items.size), half_life is not None and half_life < np.inf
    now = np.quantile(_some_times(splits), _NOW, method="lower") if ages else 0
    for events in splits:
        for part in (slice(start, start + _CHUNK) for start in range(0, len(events.pairs), _CHUNK)):
            pairs = events.pairs[part]
            weight = np.ones(len(pairs)) if events.weight is None else events.weight[part]
            if ages and events.time is not None:
                weight = weight * np.exp2(np.minimum(events.time[part] - now, 0) / half_life)
            for nodes in pairs.T[not items.start <= pairs[0, 0] < items.stop :]:
                sums += np.bincount(nodes - items.start, weight, items.size)
    return sums.astype(np.float32)


def best_half_life(train: Events, val: Events, items: NodeType, k: int) -> float:
    """The half-life under which the k most popular items best foretell the validation pairs.

    All users share one list, so a cut by date is a single trial, however many they are. Earlier cuts add more.
    """
    assert train.time is not None and val.time is not None
    choices, trials, wanted = half_lives(train), [(train, val)] if len(val.pairs) else [], 1
    if len(train.pairs) <= _CHUNK and val.time.min(initial=np.inf) >= train.time.max():
        wanted = _TRIALS
    while len(trials) < wanted:
        assert train.time is not None
        is_late = train.time > np.quantile(_some_times([train]), 1 - _VALIDATING)
        train, late = _select(train, ~is_late), _select(train, is_late)
        trials.append((train, late))
    return float(choices[np.argmax(sum(_recalls(*trial, items, k, choices) for trial in trials))])


def _recalls(past: Events, future: Events, items: NodeType, k: int, choices: list[float]) -> np.ndarray:
    """The users' mean recall under each half-life, with the cut at k softened to reduce noise."""
    _, users, sizes = np.unique(future.pairs[:, 0], return_inverse=True, return_counts=True)
    worth = np.bincount(future.pairs[:, 1] - items.start, 1 / sizes[users], items.size) / max(len(sizes), 1)
    gains = 1 / (1 + (np.arange(items.size) / k) ** 2)
    return np.array([worth[np.argsort(-popularity_of([past], items, each), kind="stable")] @ gains for each in choices])


def _select(events: Events, kept: np.ndarray) -> Events:
    time, weight = (None if values is None else values[kept] for values in (events.time, events.weight))
    return replace(events, pairs=events.pairs[kept], time=time, order=None, weight=weight)
