"""From rows to edges: no loops, each pair once, in ascending order. Large arrays are changed in place."""

from bisect import bisect_right

import numpy as np

from distgnn.data.raw_graph import RawEdges, RawGraph, Report, chunks, ends, pack


def mix(values: np.ndarray) -> np.ndarray:
    """SplitMix64's step on uint64, in numpy: the kernel in `distgnn.ops` would cost an import of torch."""
    values = values + np.uint64(0x9E3779B97F4A7C15)
    values = (values ^ values >> 30) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ values >> 27) * np.uint64(0x94D049BB133111EB)
    return values ^ values >> 31


def row_digests(count: int, *arrays: np.ndarray | None) -> np.ndarray:
    """uint64 [count]: a hash of each row's values in the arrays, to order rows that nothing else tells apart."""
    digests = np.zeros(count, np.uint64)
    for array in arrays:
        for part in chunks(count, 2**14) if array is not None else ():
            assert array is not None
            for column in array[part].reshape(part.stop - part.start, -1).astype(np.float64).view(np.uint64).T:
                digests[part] = mix(digests[part] ^ column)
    return digests


def turn(pairs: np.ndarray) -> None:
    for part in chunks(len(pairs)):
        pairs[part] = pack(*ends(pairs[part])[::-1])


def put_smaller_first(pairs: np.ndarray) -> None:
    for part in chunks(len(pairs)):
        src, dst = ends(pairs[part])
        pairs[part] = pack(np.minimum(src, dst), np.maximum(src, dst))


def firsts(values: np.ndarray) -> np.ndarray:
    """Which places of a sorted array begin a run of equal values."""
    first = np.ones(len(values), bool)
    np.not_equal(values[1:], values[:-1], out=first[1:])
    return first


def runs(values: np.ndarray) -> list[slice]:
    """Chunks of a sorted array that cut no run of equal values."""
    # np.searchsorted would copy a strided view whole.
    stops = sorted({bisect_right(values, values[part.stop - 1]) for part in chunks(len(values))})
    return [slice(start, stop) for start, stop in zip([0, *stops], stops, strict=False)]


def sort(edges: RawEdges) -> None:
    """By pair. Sorting numbers is several times as fast as finding their order, so a split rides in the spare bits."""
    if edges.arrays().keys() - {"pairs", "split"}:
        order = np.argsort(edges.pairs, kind="stable" if edges.parallel else None)
        order = order.astype(np.uint32 if len(edges.pairs) < 2**32 else np.int64)
        for name in list(edges.arrays()):
            array = getattr(edges, name)
            ordered = np.empty_like(array)
            for part in chunks(len(order)):
                ordered[part] = array[order[part]]
            setattr(edges, name, ordered)
    elif edges.split is None:
        edges.pairs.sort()
    else:
        keys = edges.pairs.view(np.uint64)
        for part in chunks(len(keys)):
            src, dst = (end.astype(np.uint64) for end in ends(edges.pairs[part]))
            keys[part] = src << 33 | dst << 2 | edges.split[part].astype(np.uint64)
        keys.sort()
        for part in chunks(len(keys)):
            edges.split[part] = keys[part] & 3
            keys[part] = keys[part] >> 33 << 32 | keys[part] >> 2 & 2**31 - 1


def _merge(edges: RawEdges, add_weights: bool) -> tuple[int, int]:
    """Leave each pair once, in its earliest split and at its first time, with the mean of its features.

    Returns how many rows were repeats within a split, and how many were in a later split than their pair.
    """
    sort(edges)
    kept = late = 0
    for part in runs(edges.pairs):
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


def merge(edges: RawEdges, report: Report, repeats_return: bool = False) -> None:
    """Weights of repeated rows add up. An undirected edge that is listed both ways gets the mean of the two.

    With `repeats_return`, the caller has kept the rows, so the repeats are not reported as dropped.
    """
    edges.row = None
    if edges.src == edges.dst:
        src, dst = ends(edges.pairs)
        if loops := np.count_nonzero(src == dst):
            report.drop(f"{edges.name}: loops{', as messages' * (edges.examples is not None)}", loops)
            edges.keep(src != dst)
        del src, dst
    twice = edges.symmetric and edges.weight is not None
    counts = [_merge(edges, add_weights=True)] if twice else []
    if edges.symmetric:
        put_smaller_first(edges.pairs)
    counts.append(_merge(edges, add_weights=not twice))
    if edges.loops is not None:
        counts.append(_merge(edges.loops, add_weights=True))
    if not repeats_return:
        merged = "merged" if edges.examples is None else "merged as messages (data.multigraph=true keeps them apart)"
        report.drop(f"{edges.name}: repeats of a pair, {merged}", sum(repeats for repeats, _ in counts))
    if edges.examples is None:
        report.drop(f"{edges.name}: held-out rows whose pair is in an earlier split", sum(late for _, late in counts))


def unmerged(rows: RawEdges, merged: RawEdges) -> RawEdges:
    """For a multigraph: those of the `rows` whose pair is in `merged`, none in an earlier split than that pair."""
    if rows.symmetric:
        put_smaller_first(rows.pairs)
    rows.keep(np.lexsort((row_digests(len(rows.pairs), rows.weight, rows.features, rows.row), rows.pairs)))
    rows.keep(np.isin(rows.pairs, merged.pairs))
    if merged.split is not None:
        of_pair = merged.split[np.searchsorted(merged.pairs, rows.pairs)]
        rows.split = of_pair if rows.split is None else np.maximum(rows.split, of_pair)
    rows.reverse, rows.parallel = merged.reverse, True
    return rows


def fold_reverses(raw: RawGraph, target: str | None) -> None:
    """Make one relation of two where one only lists the other's edges turned round, as typed DGL graphs do.

    Left apart, the second would carry messages along the held-out edges of the first.
    """
    ordered = sorted(raw.edges.values(), key=lambda edges: edges.name != target)
    folded: set[str] = set()
    for place, edges in enumerate(ordered):
        for other in ordered[place + 1 :]:
            alike = (other.dst, other.src, other.symmetric) == (edges.src, edges.dst, edges.symmetric)
            if not alike or folded & {edges.name, other.name} or not 0 < len(other.pairs) == len(edges.pairs):
                continue
            transposed = other.pairs if other.symmetric else np.sort(pack(*ends(other.pairs)[::-1]))
            if np.array_equal(transposed, edges.pairs):
                folded |= {edges.name, other.name}
                edges.reverse = edges.name if edges.symmetric else other.name
                del raw.edges[other.name]
                raw.report.notes.append(f"{other.name} lists the edges of {edges.name} turned round: read as one.")
