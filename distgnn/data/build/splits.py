"""The training, validation and test splits of pairs and nodes.

A random split is a function of the ids and the seed. So the order of the rows does not matter, and when rows are added
the old ones stay where they were: a model that starts from yesterday's has not trained on today's test pairs.
"""

from collections.abc import Callable

import numpy as np

from distgnn.data.build.merging import mix, places_in, runs
from distgnn.data.out_of_core import chunked, progress, spill
from distgnn.data.out_of_core.chunked import firsts
from distgnn.data.out_of_core.sorting import sort_rows
from distgnn.data.raw_graph import TEST, TRAIN, UNUSED, VAL, RawEdges, RawNodes, Report, ends, pack
from distgnn.data.source import Source


def node_keys(nodes: RawNodes, seed: int) -> np.ndarray:
    hashes = chunked.arange(nodes.size, np.uint64) if nodes.hashes is None else nodes.hashes
    salt = mix(np.array([seed % 2**64], np.uint64))
    return chunked.computed(lambda own: mix(own ^ salt), hashes)


def _end_keys(src: RawNodes, dst: RawNodes, seed: int) -> tuple[np.ndarray, np.ndarray]:
    keys = node_keys(src, seed)
    return keys, keys if src is dst else chunked.computed(mix, node_keys(dst, seed))


def _unit(keys: np.ndarray) -> np.ndarray:
    return (mix(keys) >> 11) * 2.0**-53


def pair_draws(src: RawNodes, dst: RawNodes, seed: int) -> Callable[[np.ndarray], np.ndarray]:
    """A function from packed pairs to numbers in [0, 1), each a hash of its pair's ids and the seed."""
    src_keys, dst_keys = _end_keys(src, dst, seed)
    return lambda pairs: _unit(src_keys.take(ends(pairs)[0]) + dst_keys.take(ends(pairs)[1]))


def _by_draw(draws: np.ndarray, val: float, test: float) -> np.ndarray:
    return (draws < test + val).astype(np.int8) + (draws < test)


def to_hold_out(given: np.ndarray | None, source: Source) -> tuple[float, float]:
    """The fractions to hold out for validation and test. A user's own split only gets a validation part it lacks."""
    if given is None:
        return source.val_fraction, source.test_fraction
    return 0.0 if chunked.count(lambda own: own == VAL, given) else source.val_fraction, 0.0


def split_pairs(edges: RawEdges, src: RawNodes, dst: RawNodes, source: Source) -> None:
    """Split merged pairs at random or, where they have times, hold out each source's last two.

    A user keeps at least one pair to train on. Within one type, a pair and its reverse get the same draw.
    """
    val, test = to_hold_out(edges.split, source)
    if edges.split is None:
        edges.split = spill.zeros(len(edges.pairs), np.int8)
    if not val + test:
        return
    splits, draws_of = edges.split, pair_draws(src, dst, source.seed)
    progress.begin(f"splitting the pairs of {edges.name}", len(edges.pairs))

    def draw(part: slice) -> int:
        rows = part.start + np.flatnonzero(splits[part] == TRAIN)
        if not len(rows):
            return part.stop - part.start
        pairs = edges.pairs.take(rows)
        users, draws = ends(pairs)[0], draws_of(pairs)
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
        splits[rows] = split
        return part.stop - part.start

    for done in chunked.in_threads(draw, runs(ends(edges.pairs)[0])):
        progress.advance(done)


def split_rows(edges: RawEdges, src: RawNodes, dst: RawNodes, repeat: np.ndarray, source: Source) -> np.ndarray:
    """A random split, int8 [m]. A pair's rows, either way round, share a split unless their `repeat` differs."""
    (src_keys, dst_keys), shares = _end_keys(src, dst, source.seed), to_hold_out(edges.split, source)

    def drawn(left: np.ndarray, right: np.ndarray, number: np.ndarray) -> np.ndarray:
        return _by_draw(_unit(src_keys[left] + dst_keys[right] + mix(number.astype(np.uint64))), *shares)

    return _completed(edges.split, chunked.computed(drawn, *ends(edges.pairs), repeat))


def split_by_keys(keys: np.ndarray, given: np.ndarray | None, source: Source) -> np.ndarray:
    """A random split, int8 [n], that keeps the source's own. Examples with the same uint64 key get the same draw."""
    shares = to_hold_out(given, source)
    return _completed(given, chunked.computed(lambda own: _by_draw(_unit(own), *shares), keys))


def _completed(given: np.ndarray | None, drawn: np.ndarray) -> np.ndarray:
    """The drawn split, except where the user's own split holds an example out."""
    if given is not None:
        for own, new in chunked.pieces(given, drawn):
            np.copyto(new, own, where=own != TRAIN)
    return drawn


def drop_known_reverses(edges: RawEdges, report: Report) -> None:
    """In a directed relation within one type, drop each held-out pair that its reverse in an earlier split reveals."""
    assert edges.split is not None
    splits = edges.split

    def is_known(pairs: np.ndarray, split: np.ndarray) -> np.ndarray:
        known = split != TRAIN
        places = places_in(edges.pairs, pack(*ends(pairs[known])[::-1]))
        known[known] = (places >= 0) & (splits[places] < split[known])
        return known

    known = chunked.computed(is_known, edges.pairs, splits)
    np.copyto(splits, UNUSED, where=known)
    report.drop(f"{edges.name}: held-out pairs whose reverse is in an earlier split", np.count_nonzero(known))


def split_nodes(nodes: RawNodes, source: Source, report: Report) -> np.ndarray:
    """A random split, int8 [n], that keeps the source's own. A node without a label is in no split."""
    split = split_by_keys(keys := node_keys(nodes, source.seed), nodes.split, source)
    labelled = nodes.has_label()
    if nodes.split is not None:
        unlabelled = chunked.count(lambda has, own: ~has & (own != UNUSED), labelled, split)
        report.drop(f"{nodes.name}: members of a split that have no label", unlabelled)
    for has, own in chunked.pieces(labelled, split):
        own[~has] = UNUSED
    if source.labels_per_class is not None:
        beyond = _limit_classes(nodes, keys, split, source.labels_per_class)
        report.drop(f"{nodes.name}: training labels beyond data.labels_per_class", beyond)
    return split


def members_of(split: np.ndarray, code: int) -> np.ndarray:
    return chunked.flatnonzero(chunked.computed(lambda own: own == code, split))


def _limit_classes(nodes: RawNodes, keys: np.ndarray, split: np.ndarray, limit: int) -> int:
    """Keep `limit` random training nodes of each class. Returns how many are left out."""
    assert nodes.labels is not None
    train = members_of(split, TRAIN)
    train = sort_rows([chunked.computed(lambda own: mix(~keys[own]), train), train], stable=True)[1]
    wanted = np.full(len(nodes.classes), min(limit, len(train)))
    for part in chunked.chunks(len(train), nodes.labels[:1].size):
        labels, split[train[part]] = nodes.labels[train[part]], UNUSED
        for label in np.flatnonzero(wanted):
            chosen = train[part][labels == label if labels.ndim == 1 else labels[:, label] > 0][: wanted[label]]
            split[chosen], wanted[label] = TRAIN, wanted[label] - len(chosen)
    return len(train) - chunked.count(lambda own: own == TRAIN, split)
