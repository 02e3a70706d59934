"""Splitting and writing the edges of all relations as triples.

A split that comes with the data stays as it is. A random one keeps all triples between two nodes together, whatever
their relation and direction, so that none is given away by its inverse.
"""

from pathlib import Path

import numpy as np

from distgnn.data.build.examples import Facts
from distgnn.data.build.files import save_rows
from distgnn.data.build.merging import mix, places_in
from distgnn.data.build.splits import node_keys, split_by_keys
from distgnn.data.build.timing import Timing, settle_times
from distgnn.data.out_of_core import chunked, progress, spill
from distgnn.data.out_of_core.sorting import sort_values
from distgnn.data.raw_graph import TEST, TRAIN, UNUSED, VAL, RawEdges, RawGraph, counted, ends, pack
from distgnn.data.source import Source, TargetSpec, require
from distgnn.graph.graph import SPLITS, mapped
from distgnn.graph.store import digest


def split_triples(raw: RawGraph, source: Source, target_spec: TargetSpec) -> Timing:
    """Give each relation's rows their splits, and forget all times.

    If only some relations have a split of their own, or else times, the others are *context*: they only train.
    """
    require(source.order != "last", "data.split=last holds out each user's last pairs. Split triples in another way.")
    relations = list(raw.edges.values())
    for edges in relations:
        edges.split = None if target_spec.everything else edges.split
        edges.time = None if source.wants_times(target_spec) == "no" else edges.time
    given = [edges for edges in relations if edges.split is not None]
    tested = given or [edges for edges in relations if edges.time is not None] or relations
    names = {edges.name for edges in tested}
    context = {edges.name: edges for edges in relations if edges.name not in names}

    whole = _joined(tested, raw.starts)
    for nodes in raw.nodes.values():
        nodes.time = None
    together = RawGraph(raw.nodes, context | {"": whole}, raw.report)
    timing = settle_times(together, whole, source, target_spec)
    if target_spec.everything:
        whole.split = spill.zeros(len(whole.pairs), np.int8)
    elif together.order != "time":
        keys = _node_keys(raw, source.seed)
        sums = chunked.computed(lambda one, other: keys[one] + keys[other], *ends(whole.pairs))
        whole.split = split_by_keys(sums, whole.split, source)
    assert whole.split is not None
    start = 0
    for edges in tested:
        edges.split, edges.time = whole.split[start : (start := start + len(edges.pairs))], None
    if context:
        _hide_in_context(list(context.values()), whole, raw)
    if given:
        _note_joined_pairs(whole, raw)
    return Timing(timing.target_spec)


def _node_keys(raw: RawGraph, seed: int) -> np.ndarray:
    """uint64 [N]: a hash of each node's id and the seed and, among several types, its type."""
    keys = [node_keys(nodes, seed) for nodes in raw.nodes.values()]
    for own, name in zip(keys, raw.nodes, strict=True) if len(keys) > 1 else ():
        own ^= _hash(name)
    return chunked.concatenate(keys)


def _hash(name: str) -> np.uint64:
    return np.uint64(int(digest(name)[:16], 16))


def _node_pairs(edges: RawEdges, starts: dict[str, int]) -> np.ndarray:
    """Each row's two nodes as packed global indices, the smaller first."""

    def ordered(src: np.ndarray, dst: np.ndarray) -> np.ndarray:
        src, dst = src + starts[edges.src], dst + starts[edges.dst]
        return pack(np.minimum(src, dst), np.maximum(src, dst))

    return chunked.computed(ordered, *ends(edges.pairs))


def _joined(relations: list[RawEdges], starts: dict[str, int]) -> RawEdges:
    """All rows as one table of `_node_pairs`. It has a split, and times, if every relation has."""
    pairs, first = chunked.concatenate([_node_pairs(edges, starts) for edges in relations]), relations[0]
    whole = RawEdges("the triples", first.src, first.dst, pairs, None, time_key=first.time_key)
    whole.dated = any(edges.dated for edges in relations)
    for name in ("split", "time"):
        if all(getattr(edges, name) is not None for edges in relations):
            setattr(whole, name, chunked.concatenate([getattr(edges, name) for edges in relations]))
    return whole


def _pairs_in(whole: RawEdges, codes: tuple[int, ...]) -> np.ndarray:
    """Ascending: the pairs of the rows in these splits."""
    assert whole.split is not None
    return sort_values(chunked.take(whole.pairs, chunked.computed(lambda own: np.isin(own, codes), whole.split)))


def _hide_in_context(context: list[RawEdges], whole: RawEdges, raw: RawGraph) -> None:
    """Leave out the rows that are later than training, and those between the two nodes of a held-out triple."""
    held_out, dropped = _pairs_in(whole, (VAL, TEST)), 0
    for edges in context:
        hidden = chunked.computed(lambda pairs: places_in(held_out, pairs) >= 0, _node_pairs(edges, raw.starts))
        dropped += int(np.count_nonzero(hidden))
        if edges.split is not None:
            np.logical_or(hidden, edges.split, out=hidden)
        edges.keep(np.logical_not(hidden, out=hidden))
        edges.split, edges.time = spill.zeros(len(edges.pairs), np.int8), None
    raw.report.drop("triples without a split or a time that join the nodes of a held-out one, and may tell it", dropped)


def _note_joined_pairs(whole: RawEdges, raw: RawGraph) -> None:
    trained, tested = _pairs_in(whole, (TRAIN,)), _pairs_in(whole, (TEST,))
    if joined := chunked.count(lambda pairs: places_in(trained, pairs) >= 0, tested):
        raw.report.notes.append(
            f"The given split stays as it is. In {counted(joined, 'test triple')} of {len(tested):,}, the two nodes "
            "are also joined in training, in either direction or by another relation."
        )


def write_triples(raw: RawGraph, target_spec: TargetSpec, folder: Path) -> Facts:
    """Save the merged relations' triples, and return facts for the report. Loops are triples, but no messages."""
    relations, starts, keys = list(raw.edges.values()), raw.starts, _node_keys(raw, 0)
    splits = [edges.split for edges in relations if edges.split is not None]
    for split in splits if target_spec.refit else ():
        chunked.replace_value(split, VAL, TRAIN)
    counts = sum(chunked.bincount(split, UNUSED + 1) for split in splits) + np.zeros(UNUSED + 1, np.int64)
    sizes = dict(zip(SPLITS, counts.tolist(), strict=False))
    require(sizes["train"], "The graph is empty: it has no triple to train on.")
    spill.require_disk(20 * sum(sizes.values()), "the triples of its splits")
    progress.begin("writing the triples", sum(sizes.values()))
    names = np.array([_hash(edges.name) for edges in relations])
    symmetric = np.array([edges.symmetric for edges in relations])
    seen = spill.zeros((len(SPLITS), len(keys)), bool)

    def rows(code: int, place: int, pairs: np.ndarray, split: np.ndarray) -> np.ndarray:
        src, dst = ends(pairs[split == code])
        src, dst = src + starts[relations[place].src], dst + starts[relations[place].dst]
        seen[code][src] = seen[code][dst] = True
        return np.stack([src, np.full_like(src, place), dst], axis=1)

    def hashes(triples: np.ndarray) -> np.ndarray:
        """Of the ids and the relation's name, so that any graph gives a triple the same."""
        src, relation, dst = triples.T
        return mix(keys[src] + np.where(symmetric[relation], keys[dst], mix(keys[dst])) + names[relation])

    for code, name in enumerate(SPLITS):
        parts = (
            rows(code, place, *piece)
            for place, (edges, split) in enumerate(zip(relations, splits, strict=True))
            for piece in chunked.pieces(edges.pairs, split)
        )
        save_rows(path := folder / f"{name}_triples.npy", (sizes[name], 3), np.int32, progress.counting(parts))
        parts = (hashes(triples) for (triples,) in chunked.pieces(mapped(path)))
        save_rows(folder / f"{name}_keys.npy", (sizes[name],), np.int64, parts)
    raw.report.drop("loops, as messages", sum(edges.drop_loops() for edges in relations))
    unseen = {
        name: chunked.count(lambda train, val, test: (val | test) & ~train, *seen[:, start : start + nodes.size])
        for (name, nodes), start in zip(raw.nodes.items(), starts.values(), strict=True)
    }
    return {"splits": sizes, "only_held_out": unseen}
