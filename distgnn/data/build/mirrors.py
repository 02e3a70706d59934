"""Keeping other relations from giving away the target relation's pairs.

An edge *mirrors* a pair if it belongs to another relation and joins the same two nodes, in either direction, as a
review mirrors a purchase. It is harmless only if it is known to be earlier than the pair. The rule is per edge, so it
does not matter how much of either relation the two have in common.
"""

from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

import numpy as np

from distgnn.data.build.merging import places_in, turn
from distgnn.data.out_of_core import chunked
from distgnn.data.out_of_core.sorting import lexsort, sort_values
from distgnn.data.raw_graph import RawEdges, RawGraph, Report, ends, pack
from distgnn.graph.graph import mapped


def fold_reverses(raw: RawGraph, target: str) -> None:
    """Where a merged relation is exactly another's transpose, as in typed DGL graphs, make it that one's reverse."""
    ordered = sorted(raw.edges.values(), key=lambda edges: edges.name != target)
    folded: set[str] = set()
    for place, edges in enumerate(ordered):
        for other in ordered[place + 1 :]:
            if not folded & {edges.name, other.name} and _is_transpose(other, edges):
                folded |= {edges.name, other.name}
                edges.reverse = edges.name if edges.symmetric else other.name
                del raw.edges[other.name]
                raw.report.notes.append(f"{other.name} lists the edges of {edges.name} turned round: read as one.")


def _is_transpose(other: RawEdges, edges: RawEdges) -> bool:
    alike = (other.dst, other.src, other.symmetric) == (edges.src, edges.dst, edges.symmetric)
    if not alike or not 0 < len(other.pairs) == len(edges.pairs):
        return False
    transposed = other.pairs
    if not other.symmetric:
        turn(transposed := chunked.copy(transposed))
        transposed = sort_values(transposed)
    return not chunked.count(np.not_equal, transposed, edges.pairs)


def drop_held_out_mirrors(raw: RawGraph, name: str, earlier: set[str], starts: dict[str, int], folder: Path) -> None:
    """Remove the merged edges that mirror a validation or test pair of the relation `name`.

    Those pairs are read from `folder`, where each node type is numbered from its entry in `starts`. The relations in
    `earlier` are left alone: all of their training edges precede the held-out pairs.
    """
    target = raw.edges[name]
    others = [edges for edges in _between_same_types(raw.edges.values(), target) if edges.name not in earlier]
    if not others:
        return

    def packed(pairs: np.ndarray) -> np.ndarray:
        return pack(pairs[:, 0] - starts[target.src], pairs[:, 1] - starts[target.dst])

    splits = [chunked.computed(packed, mapped(folder / f"{split}_pairs.npy")) for split in ("val", "test")]
    held_out = sort_values(chunked.computed(partial(_keys, target, target), chunked.concatenate(splits)))
    for edges in others:
        kept = _looked_up(edges, target, held_out, lambda places: places < 0)
        reason = f"{edges.name}: edges that mirror a held-out pair of {name}, and would give it away"
        raw.report.drop(reason, len(kept) - np.count_nonzero(kept))
        edges.keep(kept)


def date_mirrors(tables: list[RawEdges], name: str, report: Report) -> None:
    """For temporal sampling: a row without a time that mirrors a pair of `name` gets the time of that pair's last row.

    It would otherwise count as earlier than every example, its own included.
    """
    target = next(rows for rows in tables if rows.name == name)
    undated = [rows for rows in _between_same_types(tables, target) if rows.time is None]
    if not undated or target.time is None or not len(target.pairs):
        return
    keys = chunked.computed(partial(_keys, target, target), target.pairs)
    order = lexsort((chunked.computed(np.negative, target.time), keys))  # a pair's last row comes first
    keys, times = chunked.take(keys, order), chunked.take(target.time, order)
    for rows in undated:
        time = _looked_up(rows, target, keys, lambda places: np.where(places < 0, -np.inf, times[places]))
        if count := chunked.count(lambda some: some > -np.inf, time):
            rows.time = time
            reason = f"{rows.name}: rows without a time that mirror a pair of {name}, only until that pair's last row"
            report.drop(reason, count)


def _between_same_types(relations: Iterable[RawEdges], target: RawEdges) -> list[RawEdges]:
    return [each for each in relations if each is not target and {each.src, each.dst} == {target.src, target.dst}]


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
