"""Merging rows into edges: each pair once, in ascending order, and no loops. Large arrays are changed in place."""

from bisect import bisect_right

import numpy as np

from distgnn.data.out_of_core import chunked, progress, spill
from distgnn.data.out_of_core.chunked import chunks, firsts
from distgnn.data.out_of_core.sorting import lexsort, sort_rows, sort_values
from distgnn.data.raw_graph import RawEdges, Report, ends, pack


def mix(values: np.ndarray) -> np.ndarray:
    """SplitMix64's step on uint64, in numpy: the kernel in `distgnn.ops` would cost an import of torch."""
    values = values + np.uint64(0x9E3779B97F4A7C15)
    values = (values ^ values >> 30) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ values >> 27) * np.uint64(0x94D049BB133111EB)
    return values ^ values >> 31


def row_digests(count: int, *arrays: np.ndarray | None) -> np.ndarray:
    """uint64 [count]: a hash of each row's values in the arrays, to order rows that nothing else tells apart."""
    digests = spill.zeros(count, np.uint64)
    for array in arrays:
        for part in chunks(count, max(array[:1].size, 16)) if array is not None else ():
            assert array is not None
            for column in array[part].reshape(part.stop - part.start, -1).astype(np.float64).view(np.uint64).T:
                digests[part] = mix(digests[part] ^ column)
    return digests


def turn(pairs: np.ndarray) -> None:
    """Swap the two ends of each packed pair."""
    chunked.update(lambda some: pack(*ends(some)[::-1]), pairs)


def put_smaller_first(pairs: np.ndarray) -> None:
    chunked.update(lambda some: pack(np.minimum(*ends(some)), np.maximum(*ends(some))), pairs)


def runs(values: np.ndarray) -> list[slice]:
    """Slices of about a chunk each that cover a sorted array, and keep equal values together."""
    # np.searchsorted would copy a strided view whole.
    stops = sorted({bisect_right(values, values[part.stop - 1]) for part in chunks(len(values))})
    return [slice(start, stop) for start, stop in zip([0, *stops], stops, strict=False)]


def sort(edges: RawEdges) -> None:
    """Sort the rows by pair. `np.sort` is much faster than `argsort`, so a split is packed into a pair's spare bits."""
    if edges.arrays().keys() - {"pairs", "split"}:
        for name, array in zip(edges.arrays(), sort_rows(list(edges.arrays().values()), edges.parallel), strict=True):
            setattr(edges, name, array)
    elif edges.split is None:
        edges.pairs = sort_values(edges.pairs)
    else:
        keys = edges.pairs.view(np.uint64)
        for part in chunks(len(keys)):
            src, dst = (end.astype(np.uint64) for end in ends(edges.pairs[part]))
            keys[part] = src << 33 | dst << 2 | edges.split[part].astype(np.uint64)
        keys = sort_values(keys)
        edges.pairs = keys.view(np.int64)
        for part in chunks(len(keys)):
            edges.split[part] = keys[part] & 3
            keys[part] = keys[part] >> 33 << 32 | keys[part] >> 2 & 2**31 - 1


def _merge(edges: RawEdges, add_weights: bool) -> tuple[int, int]:
    """Leave each pair once, in its earliest split and at its first time, with the mean of its features.

    Returns how many rows were repeats within a split, and how many were in a later split than their pair.
    """
    progress.begin(f"sorting the rows of {edges.name}")
    sort(edges)
    progress.begin(f"merging the rows of {edges.name}", len(edges.pairs))
    kept = late = 0
    for part in runs(edges.pairs):
        progress.advance(part.stop - part.start)
        rows = {name: array[part] for name, array in edges.arrays().items()}
        starts = np.flatnonzero(firsts(rows["pairs"]))
        if "split" in rows:
            earliest = np.repeat(np.minimum.reduceat(rows["split"], starts), np.diff(starts, append=len(rows["pairs"])))
            in_time = rows["split"] == earliest
            late += int((~in_time).sum())
            rows = {name: array[in_time] for name, array in rows.items()}
            starts = np.flatnonzero(firsts(rows["pairs"]))
        for name, array in rows.items():
            if name in ("pairs", "split"):
                merged = array[starts]
            elif name == "time":
                merged = np.minimum.reduceat(array, starts)
            else:
                merged = np.add.reduceat(array, starts, dtype=np.float64)
                if name == "features" or not add_weights:
                    merged = (merged.T / np.diff(starts, append=len(array))).T
            getattr(edges, name)[kept : kept + len(starts)] = merged
        kept += len(starts)
    repeats = len(edges.pairs) - kept - late
    for name, array in edges.arrays().items():
        setattr(edges, name, array[:kept])
    return repeats, late


def merge(
    edges: RawEdges, report: Report, multigraph: bool = False, temporal: bool = False, loops: bool = False
) -> None:
    """Weights of repeated rows add up. An undirected edge that is listed both ways gets the mean of the two.

    The caller keeps a copy of the rows for a `multigraph`, which gets its repeats back, and for `temporal` sampling,
    which reads every row. Rows that come back are not reported as dropped. With `loops`, the caller drops those.
    """
    edges.row = None
    if not loops:
        report.drop(f"{edges.name}: loops{', as messages' * (edges.examples is not None)}", edges.drop_loops())
    twice = edges.symmetric and edges.weight is not None
    counts = [_merge(edges, add_weights=True)] if twice else []
    if edges.symmetric:
        put_smaller_first(edges.pairs)
    counts.append(_merge(edges, add_weights=not twice))
    if edges.loops is not None:
        counts.append(_merge(edges.loops, add_weights=True))
    if not (multigraph or temporal):
        merged = "merged" if edges.examples is None else "merged as messages (data.multigraph=true keeps them apart)"
        report.drop(f"{edges.name}: repeats of a pair, {merged}", sum(repeats for repeats, _ in counts))
    if edges.examples is None and not temporal:
        report.drop(f"{edges.name}: held-out rows whose pair is in an earlier split", sum(late for _, late in counts))


def places_in(ascending: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Each value's first index in `ascending`, or -1."""
    if not len(ascending):
        return np.full(len(values), -1)
    places = np.minimum(ascending.searchsorted(values), len(ascending) - 1)
    return np.where(ascending[places] == values, places, -1)


def unmerged(rows: RawEdges, merged: RawEdges) -> RawEdges:
    """For a multigraph: the `rows` whose pair is still in `merged`. None is in an earlier split than its pair."""
    if rows.symmetric:
        put_smaller_first(rows.pairs)
    rows.keep(lexsort((row_digests(len(rows.pairs), rows.weight, rows.features, rows.row), rows.pairs)))
    rows.keep(chunked.computed(lambda pairs: places_in(merged.pairs, pairs) >= 0, rows.pairs))
    if (splits := merged.split) is not None:
        of_pair = chunked.computed(lambda pairs: splits[merged.pairs.searchsorted(pairs)], rows.pairs)
        rows.split = of_pair if rows.split is None else np.maximum(rows.split, of_pair, out=of_pair)
    rows.reverse, rows.parallel = merged.reverse, True
    return rows
