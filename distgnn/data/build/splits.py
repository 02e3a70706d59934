"""Which pairs and nodes train, validate and test.

A random split is a function of the ids and the seed. So the order of the rows does not matter, and when rows are added
the old ones stay where they were: a model that starts from yesterday's has not trained on today's test pairs.
"""

import numpy as np

from distgnn.data.build.merging import firsts, mix, runs
from distgnn.data.raw_graph import TEST, TRAIN, UNUSED, VAL, RawEdges, RawNodes, Report, ends, pack
from distgnn.data.source import Source


def node_keys(nodes: RawNodes, seed: int) -> np.ndarray:
    hashes = np.arange(nodes.size, dtype=np.uint64) if nodes.hashes is None else nodes.hashes
    return mix(hashes ^ mix(np.array([seed % 2**64], np.uint64)))


def _unit(keys: np.ndarray) -> np.ndarray:
    return (mix(keys) >> 11) * 2.0**-53


def _by_draw(draws: np.ndarray, val: float, test: float) -> np.ndarray:
    return (draws < test + val).astype(np.int8) + (draws < test)


def to_hold_out(given: np.ndarray | None, source: Source) -> tuple[float, float]:
    """The fractions for validation and test. A user's own split is only completed, where it has no validation part."""
    if given is None:
        return source.val_fraction, source.test_fraction
    return 0.0 if (given == VAL).any() else source.val_fraction, 0.0


def split_pairs(edges: RawEdges, src: RawNodes, dst: RawNodes, source: Source) -> None:
    """Split merged pairs at random or, where they have times, hold out each source's last two.

    A user keeps at least one pair to train on. Within one type, a pair and its reverse get the same draw.
    """
    val, test = to_hold_out(edges.split, source)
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


def split_rows(edges: RawEdges, src: RawNodes, dst: RawNodes, repeat: np.ndarray, source: Source) -> np.ndarray:
    """int8 [m], at random. A pair's rows, in either direction, get the same draw unless `repeat` tells them apart."""
    src_keys = node_keys(src, source.seed)
    dst_keys = src_keys if src is dst else mix(node_keys(dst, source.seed))
    left, right = ends(edges.pairs)
    draws = _unit(src_keys[left] + dst_keys[right] + mix(repeat.astype(np.uint64)))
    split = _by_draw(draws, *to_hold_out(edges.split, source))
    return split if edges.split is None else np.where(edges.split == TRAIN, split, edges.split)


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
    split = _by_draw(_unit(keys), *to_hold_out(nodes.split, source))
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
