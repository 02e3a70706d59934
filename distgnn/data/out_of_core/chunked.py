"""NumPy's operations for arrays of any length: temporaries are as long as a chunk, and results come from `spill`."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

import numpy as np

from distgnn.data.out_of_core import spill

CHUNK = 2**18
Result = TypeVar("Result")


def chunks(length: int, width: int = 1) -> Iterator[slice]:
    """Slices whose temporaries stay in the processor's cache, for rows of `width` values."""
    step = max(CHUNK // max(width, 1), 1)
    return (slice(start, min(start + step, length)) for start in range(0, length, step))


def in_threads(function: Callable[[slice], Result], parts: Iterable[slice]) -> Iterator[Result]:
    """Each part's result, in order. NumPy's loops release the GIL, so a few parts are worked on at once."""
    parts, threads = list(parts), spill.budget().threads
    if min(len(parts), threads) < 2:
        yield from map(function, parts)
        return
    pending: deque[Future[Result]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for part in parts:
            pending.append(pool.submit(function, part))
            if len(pending) > 2 * threads:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)


def for_each(function: Callable[[slice], object], parts: Iterable[slice]) -> None:
    """Call `function` on each part, in threads. Each call may change only its own part of an array."""
    deque(in_threads(function, parts), maxlen=0)


def update(function: Callable[[np.ndarray], np.ndarray], array: np.ndarray) -> None:
    """`array[:] = function(array)`, where each row of the result depends on that row alone."""
    for_each(lambda part: np.copyto(array[part], function(array[part])), chunks(len(array), _width(array)))


def _width(*arrays: np.ndarray) -> int:
    return max(array[:1].size for array in arrays)


def pieces(*arrays: np.ndarray) -> Iterator[tuple[np.ndarray, ...]]:
    """Views of the same rows of each array, a chunk at a time."""
    return (tuple(array[part] for array in arrays) for part in chunks(len(arrays[0]), _width(*arrays)))


def computed(function: Callable[..., np.ndarray], *arrays: np.ndarray) -> np.ndarray:
    """`function(*arrays)`, where each row of the result depends on that row of the arrays alone."""
    none = function(*(array[:0] for array in arrays))
    result = spill.zeros((len(arrays[0]), *none.shape[1:]), none.dtype)
    for rows, *arguments in pieces(result, *arrays):
        rows[:] = function(*arguments)
    return result


def count(condition: Callable[..., np.ndarray], *arrays: np.ndarray) -> int:
    """The number of true values in `condition(*arrays)`."""
    return sum(int(np.count_nonzero(condition(*rows))) for rows in pieces(*arrays))


def copy(array: np.ndarray) -> np.ndarray:
    return concatenate([array])


def concatenate(arrays: Sequence[np.ndarray]) -> np.ndarray:
    shape = (sum(map(len, arrays)), *arrays[0].shape[1:])
    return np.concatenate(arrays, out=spill.zeros(shape, np.result_type(*arrays)))


def arange(length: int, dtype: Any = np.int64) -> np.ndarray:
    result = spill.zeros(length, dtype)
    for part in chunks(length):
        result[part] = np.arange(part.start, part.stop)
    return result


def flatnonzero(mask: np.ndarray) -> np.ndarray:
    result = spill.GrowingArray(np.int64, int(np.count_nonzero(mask)))
    for part in chunks(len(mask)):
        result.append(np.flatnonzero(mask[part]) + part.start)
    return result.array


def take(array: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """`array[rows]`, for a mask or for indices."""
    if rows.dtype != bool:
        return computed(lambda some: array[some], rows)
    result = spill.GrowingArray(array.dtype, int(np.count_nonzero(rows)), array.shape[1:])
    for values, mask in pieces(array, rows):
        result.append(values[mask])
    return result.array


def compact(array: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """`array[mask]`, moved to the front of `array` itself."""
    length = 0
    for kept in in_threads(lambda part: array[part][mask[part]], chunks(len(array), _width(array))):
        array[length : (length := length + len(kept))] = kept
    return array[:length]


def take_or(array: np.ndarray, rows: np.ndarray, gap: Any) -> np.ndarray:
    """`array[rows]`, with `gap` where the index is -1."""

    def taken(some: np.ndarray) -> np.ndarray:
        values = array[some]
        values[some < 0] = gap
        return values

    return computed(taken, rows)


def bincount(values: np.ndarray, length: int) -> np.ndarray:
    counts = spill.zeros(length, np.int64)
    for (some,) in pieces(values):
        np.add.at(counts, some, 1)
    return counts


def cumsum(values: np.ndarray) -> np.ndarray:
    """Running sums in int64. `np.cumsum` would make a converted copy of all values first."""
    sums = computed(lambda some: some.astype(np.int64), values)
    return np.cumsum(sums, out=sums)


def inverse(order: np.ndarray, dtype: Any = np.int64) -> np.ndarray:
    """The inverse of the permutation `order`."""
    places = spill.zeros(len(order), dtype)
    for part in chunks(len(order)):
        places[order[part]] = np.arange(part.start, part.stop)
    return places


def replace_value(array: np.ndarray, old: int, new: int) -> None:
    for (values,) in pieces(array):
        values[values == old] = new


def firsts(values: np.ndarray) -> np.ndarray:
    """A mask of the entries of a sorted array that differ from the one before."""
    first = np.ones(len(values), bool) if len(values) <= 2 * CHUNK else spill.full(len(values), True, bool)
    np.not_equal(values[1:], values[:-1], out=first[1:])
    return first
