"""Which pairs and nodes train, validate and test.

A random split is a function of the ids and the seed. So the order of the rows does not matter, and when rows are added
the old ones stay where they were: a model that starts from yesterday's has not trained on today's test pairs.
"""

import numpy as np

from distgnn.data.build.merging import firsts, runs
from distgnn.data.raw_graph import TEST, TRAIN, UNUSED, VAL, RawEdges, RawGraph, RawNodes, Report, ends, pack
from distgnn.data.source import Source


def mix(values: np.ndarray) -> np.ndarray:
    """SplitMix64's step on uint64, in numpy: the kernel in `distgnn.ops` would cost an import of torch."""
    values = values + np.uint64(0x9E3779B97F4A7C15)
    values = (values ^ values >> 30) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ values >> 27) * np.uint64(0x94D049BB133111EB)
    return values ^ values >> 31


def node_keys(nodes: RawNodes, seed: int) -> np.ndarray:
    hashes = np.arange(nodes.size, dtype=np.uint64) if nodes.hashes is None else nodes.hashes
    return mix(hashes ^ mix(np.array([seed % 2**64], np.uint64)))


def _unit(keys: np.ndarray) -> np.ndarray:
    return (mix(keys) >> 11) * 2.0**-53


def _by_draw(draws: np.ndarray, val: float, test: float) -> np.ndarray:
    return (draws < test + val).astype(np.int8) + (draws < test)


def _to_hold_out(given: np.ndarray | None, source: Source) -> tuple[float, float]:
    """The fractions for validation and test. A user's own split is only completed, where it has no validation part."""
    if given is None:
        return source.val_fraction, source.test_fraction
    return 0.0 if (given == VAL).any() else source.val_fraction, 0.0


def split_in_time(edges: RawEdges, source: Source, report: Report) -> None:
    """Hold out the latest rows. Rows, not pairs, so that a later repeat adds nothing to a training pair's weight."""
    assert edges.time is not None
    val, test = _to_hold_out(edges.split, source)
    times = edges.time.copy() if edges.split is None else edges.time[edges.split == TRAIN]
    split = np.zeros(len(edges.time), np.int8) if edges.split is None else edges.split
    times.sort()
    free = split == TRAIN
    for code, name, share, later in ((VAL, "Validation", val, val + test), (TEST, "Test", test, test)):
        if share and len(times):
            last = times[max(round(len(times) * (1 - later)), 1) - 1]
            split[free & (edges.time > last)] = code
            when = np.datetime64(int(last), "s") if 1e8 < last < 1e11 else f"time {last:.15g}"
            report.notes.append(f"{name} begins after {when}.")
    edges.split, edges.time = split, None


def cut_other_relations(raw: RawGraph, target: RawEdges, times: np.ndarray) -> None:
    """Split every other relation that has times where the target's rows, with these `times`, were split."""
    assert target.split is not None
    others = [edges for edges in raw.edges.values() if edges is not target]
    timed = [edges for edges in others if edges.time is not None]
    for edges in timed:
        assert edges.time is not None
        split = np.zeros(len(edges.time), np.int8) if edges.split is None else edges.split
        for code in (VAL, TEST) if (target.split != TRAIN).any() else ():
            last = times.max(where=target.split < code, initial=-np.inf)
            split[(edges.time > last) & (split < code)] = code
        edges.split, edges.time = split, None
        raw.report.drop(f"{edges.name}: held-out rows, which carry no message", np.count_nonzero(split != TRAIN))
    if timeless := sorted({edges.name for edges in others} - {edges.name for edges in timed}):
        raw.report.notes.append(
            f"No time was read for {', '.join(timeless)}, so all of those edges count as older than the split. "
            "Where there is a column of times, name it with data.edges.<relation>.time."
        )


def split_pairs(edges: RawEdges, src: RawNodes, dst: RawNodes, source: Source) -> None:
    """Split merged pairs at random or, where they have times, hold out each source's last two.

    A user keeps at least one pair to train on. Within one type, a pair and its reverse get the same draw.
    """
    val, test = _to_hold_out(edges.split, source)
    if edges.split is None:
        edges.split = np.zeros(len(edges.pairs), np.int8)
    if not val + test:
        return
    src_keys = node_keys(src, source.seed)
    dst_keys = src_keys if src is dst else mix(node_keys(dst, source.seed))
    for part in runs(ends(edges.pairs)[0]):
        rows = part.start + np.flatnonzero(edges.split[part] == TRAIN)
        if not len(rows):
            continue
        users, items = ends(edges.pairs[rows])
        draws = _unit(src_keys[users] + dst_keys[items])
        starts = np.flatnonzero(firsts(users))
        sizes = np.diff(starts, append=len(rows))
        if edges.time is None:
            split = _by_draw(draws, val, test)
            if src is not dst:
                split[draws == np.repeat(np.maximum.reduceat(draws, starts), sizes)] = TRAIN
        else:
            rows = rows[np.lexsort((draws, edges.time[rows], users))]
            split = np.zeros(len(rows), np.int8)
            for back, code in enumerate([code for code, share in ((TEST, test), (VAL, val)) if share], start=1):
                split[(starts + sizes - back)[sizes > back]] = code
        edges.split[rows] = split
    edges.time = None


def drop_known_reverses(edges: RawEdges, report: Report) -> None:
    """In a directed relation within one type, a held-out pair whose reverse is in an earlier split is no secret."""
    assert edges.split is not None
    held = np.flatnonzero(edges.split != TRAIN)
    transposed = pack(*ends(edges.pairs[held])[::-1])
    places = np.minimum(np.searchsorted(edges.pairs, transposed), len(edges.pairs) - 1)
    known = held[(edges.pairs[places] == transposed) & (edges.split[places] < edges.split[held])]
    edges.split[known] = UNUSED
    report.drop(f"{edges.name}: held-out pairs whose reverse is in an earlier split", len(known))


def split_nodes(nodes: RawNodes, source: Source, report: Report) -> np.ndarray:
    """int8 [n]. A node without a label is in no split."""
    assert nodes.labels is not None
    keys = node_keys(nodes, source.seed)
    split = _by_draw(_unit(keys), *_to_hold_out(nodes.split, source))
    labelled = nodes.labels >= 0 if nodes.labelled is None else nodes.labelled
    if nodes.split is not None:
        split = np.where(nodes.split == TRAIN, split, nodes.split)
        report.drop(f"{nodes.name}: members of a split that have no label", (~labelled & (split != UNUSED)).sum())
    split[~labelled] = UNUSED
    if source.labels_per_class is not None:
        train = np.flatnonzero(split == TRAIN)
        train = train[np.argsort(mix(~keys[train]), kind="stable")]
        labels = nodes.labels[train]
        split[train] = UNUSED
        for label in range(len(nodes.classes)):
            members = labels == label if labels.ndim == 1 else labels[:, label] > 0
            split[train[members][: source.labels_per_class]] = TRAIN
        report.drop(f"{nodes.name}: training labels beyond data.labels_per_class", (split[train] != TRAIN).sum())
    return split
