"""Keeping other relations from giving away the pairs of the target relation.

A *mirror* is another relation that joins the target's pairs, in either direction, as reviews and views do purchases.
It joins more of them than chance would, by three standard deviations, or the two share half of either one's edges. If
the target's rows have labels, any relation between its two node types is a mirror.

A mirror's edge is harmless only if it is known to be earlier than the pair that it joins. Here the others are kept from
held-out pairs, and `distgnn.sampling.exclusion` keeps them from a step's training pairs.
"""

import math
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from distgnn.data.build.merging import places_in, turn
from distgnn.data.out_of_core import chunked
from distgnn.data.out_of_core.chunked import firsts
from distgnn.data.out_of_core.sorting import lexsort, sort_values
from distgnn.data.raw_graph import RawEdges, RawGraph, Report, ends, pack
from distgnn.graph.graph import mapped


def fold_reverses(raw: RawGraph, target: str) -> None:
    """Where a merged relation is exactly another's transpose, as in typed DGL graphs, make it that one's reverse."""
    ordered = sorted(raw.edges.values(), key=lambda edges: edges.name != target)
    folded: set[str] = set()
    sums = [_sums_of_ends(edges) for edges in ordered] if len(ordered) > 1 else []
    by_sums: dict[tuple[int, ...], list[int]] = {}  # so that not every two relations are compared
    for place, own in enumerate(sums):
        by_sums.setdefault(own, []).append(place)
    for place, (edges, own) in enumerate(zip(ordered, sums, strict=False)):
        for other in (ordered[each] for each in by_sums.get(own if edges.symmetric else own[::-1], ()) if each > place):
            if not folded & {edges.name, other.name} and _is_transpose(other, edges):
                folded |= {edges.name, other.name}
                edges.reverse = edges.name if edges.symmetric else other.name
                del raw.edges[other.name]
                raw.report.notes.append(
                    f"{other.name} is exactly the reverse of {edges.name}, so the two are read as one."
                )


def _sums_of_ends(edges: RawEdges) -> tuple[int, ...]:
    return tuple(int(end.sum(dtype=np.int64)) for end in ends(edges.pairs))


def _is_transpose(other: RawEdges, edges: RawEdges) -> bool:
    alike = (other.dst, other.src, other.symmetric) == (edges.src, edges.dst, edges.symmetric)
    if not alike or not 0 < len(other.pairs) == len(edges.pairs):
        return False
    if other.time is not None and edges.time is not None:  # the same pairs at other times are other events
        times = (sort_values(chunked.copy(each.time)) for each in (other, edges) if each.time is not None)
        if chunked.count(np.not_equal, *times):
            return False
    transposed = other.pairs
    if not other.symmetric:
        turn(transposed := chunked.copy(transposed))
        transposed = sort_values(transposed)
    return not chunked.count(np.not_equal, transposed, edges.pairs)


def hide_mirrors(raw: RawGraph, name: str, earlier: frozenset[str], history: list[RawEdges], folder: Path) -> None:
    """Keep the mirrors of the merged relation `name` from giving its pairs away.

    earlier  the relations whose training edges all precede the held-out pairs, and so may stay
    history  the unmerged rows of each relation, if the graph is for temporal sampling
    folder   where the held-out pairs have been written
    """
    target = raw.edges[name]
    mirrors = _mirrors_of(target, raw)
    if late := [edges for edges in mirrors if edges.name not in earlier]:
        _drop_pairs(late, target, _held_out(target, raw.starts, folder), raw.report)
    rows = {each.name: each for each in history}
    if undated := [rows[edges.name] for edges in mirrors if rows and rows[edges.name].time is None]:
        _date_rows(undated, rows[name], raw.report)


def _mirrors_of(target: RawEdges, raw: RawGraph) -> list[RawEdges]:
    types = {target.src, target.dst}
    others = [edges for edges in raw.edges.values() if edges is not target and {edges.src, edges.dst} == types]
    if not others or target.examples is not None:  # which of the pairs an edge joins may tell their labels
        return others
    keys = sort_values(chunked.computed(partial(_keys, target, target), target.pairs))
    sources, destinations = raw.nodes[target.src].size, raw.nodes[target.dst].size
    count = int(np.count_nonzero(firsts(keys)))
    density = count / max(sources * destinations if len(types) == 2 else math.comb(sources, 2), 1)

    def is_mirror(edges: RawEdges) -> bool:
        shared = int(np.count_nonzero(_looked_up(edges, target, keys, lambda places: places >= 0)))
        by_chance = density * len(edges.pairs)
        return shared > min(by_chance + 3 * math.sqrt(by_chance), count / 2, len(edges.pairs) / 2)

    return list(filter(is_mirror, others))


def _held_out(target: RawEdges, starts: dict[str, int], folder: Path) -> np.ndarray:
    """The keys of the validation and test pairs, ascending."""

    def keys(pairs: np.ndarray) -> np.ndarray:
        return _keys(target, target, pack(pairs[:, 0] - starts[target.src], pairs[:, 1] - starts[target.dst]))

    splits = [chunked.computed(keys, mapped(folder / f"{split}_pairs.npy")) for split in ("val", "test")]
    return sort_values(chunked.concatenate(splits))


def _drop_pairs(mirrors: list[RawEdges], target: RawEdges, keys: np.ndarray, report: Report) -> None:
    for edges in mirrors:
        kept = _looked_up(edges, target, keys, lambda places: places < 0)
        reason = f"{edges.name}: edges that mirror a held-out pair of {target.name}, and would give it away"
        report.drop(reason, len(kept) - np.count_nonzero(kept))
        edges.keep(kept)


def _date_rows(mirrors: list[RawEdges], target: RawEdges, report: Report) -> None:
    """Give each row the time of the target's last row between its nodes. Without one it would precede them all."""
    if target.time is None or not len(target.pairs):
        return
    keys = chunked.computed(partial(_keys, target, target), target.pairs)
    order = lexsort((chunked.computed(np.negative, target.time), keys))  # a pair's last row comes first
    keys, times = chunked.take(keys, order), chunked.take(target.time, order)
    for rows in mirrors:
        rows.time = _looked_up(rows, target, keys, lambda places: np.where(places < 0, -np.inf, times[places]))
        reason = f"{rows.name}: rows without a time that mirror a pair of {target.name}, only until its last row"
        report.drop(reason, chunked.count(np.isfinite, rows.time))


def _keys(edges: RawEdges, target: RawEdges, pairs: np.ndarray) -> np.ndarray:
    """Some `pairs` of `edges`, each turned so that it equals the key of any pair of `target` that it mirrors."""
    src, dst = ends(pairs)
    if edges.src == edges.dst:
        return pack(np.minimum(src, dst), np.maximum(src, dst))
    return pairs if edges.src == target.src else pack(dst, src)


def _looked_up(
    edges: RawEdges, target: RawEdges, keys: np.ndarray, value: Callable[[np.ndarray], np.ndarray]
) -> np.ndarray:
    """For each row of `edges`, the `value` of its first place among the ascending `keys`, or of -1 if it has none."""
    return chunked.computed(lambda pairs: value(places_in(keys, _keys(edges, target, pairs))), edges.pairs)
