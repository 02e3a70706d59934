"""Choosing a graph's target, and splitting and writing its pairs or labelled nodes."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from distgnn.data.build import splits
from distgnn.data.build.events import write_events
from distgnn.data.build.files import save_arrays, save_rows
from distgnn.data.out_of_core import chunked, progress, spill
from distgnn.data.raw_graph import TRAIN, VAL, RawEdges, RawGraph, RawNodes, ends, some_of
from distgnn.data.source import Source, TargetSpec, require
from distgnn.graph.graph import SPLITS, Split

Facts = dict[str, Any]  # for the report


def target_of(raw: RawGraph, target_spec: TargetSpec) -> str:
    """The name of the node type or relation that has the examples. For triples, it is any one relation."""
    for name, nodes in raw.nodes.items():
        require(nodes.size, f'The graph is empty: no node of the type "{name}" is left.')
    if labelled := [name for name, edges in raw.edges.items() if edges.examples is not None]:
        return labelled[0]
    if target_spec.triples:
        require(raw.edges, "The graph is empty: it has no triple to train on.")
        return next(iter(raw.edges))
    if target_spec.kind == "unlabelled":
        for nodes in raw.nodes.values():
            nodes.labels, nodes.split, nodes.classes = None, None, []
        return max(raw.nodes, key=lambda name: raw.nodes[name].size)
    if target_spec.kind == "pairs":
        kind, choices, default = "relation", list(raw.edges), raw.main
    else:
        kind, default = "labelled node type", None
        choices = [name for name, nodes in raw.nodes.items() if nodes.labels is not None]
        if (target_spec.everything or target_spec.kind == "given") and (target_spec.target or not choices):
            choices = list(raw.nodes)
            default = choices[0] if target_spec.kind == "given" else None
        require(
            choices,
            "No node has a label, so there is nothing to predict. Set data.label or data.edge_label, or task=link.",
        )
    target = target_spec.target or default or (choices[0] if len(choices) == 1 else None)
    problem = f'has no {kind} "{target}"' if target else f"has more than one {kind}"
    or_all = ", or predict all of them with task=link task.decoder=complex" * (kind == "relation" and not target)
    require(target in choices, f"The graph {problem}. Set task.target to one of {some_of(choices)}{or_all}.")
    return str(target)


def write_pairs(raw: RawGraph, edges: RawEdges, source: Source, target_spec: TargetSpec, folder: Path) -> Facts:
    """Split and save the merged relation's pairs, and return facts for the report."""
    src, dst, starts = raw.nodes[edges.src], raw.nodes[edges.dst], raw.starts
    _write_given_pairs(edges, target_spec, starts, folder)
    if target_spec.everything:
        edges.split = spill.zeros(len(edges.pairs), np.int8)
    elif raw.order != "time":
        splits.split_pairs(edges, src, dst, source)
    if src is dst and not edges.symmetric:
        splits.drop_known_reverses(edges, raw.report)
    pairs, split = edges.pairs, edges.split
    assert split is not None
    if target_spec.refit:
        chunked.replace_value(split, VAL, TRAIN)
    sizes = {name: chunked.count(partial(np.equal, np.int8(code)), split) for code, name in enumerate(SPLITS)}
    if target_spec.temporal and edges.time is not None:
        for code, name in enumerate(SPLITS):
            times = (time[own == code] for time, own in chunked.pieces(edges.time, split))
            save_rows(folder / f"{name}_times.npy", (sizes[name],), edges.time.dtype, times)
    require(sizes["train"], f'The graph is empty: the relation "{edges.name}" has no pair to train on.')
    if target_spec.events:
        write_events(raw, edges, source, target_spec, folder)
    seen = {each.name: spill.zeros((len(SPLITS), each.size), bool) for each in (src, dst)}
    spill.require_disk(8 * len(pairs), "the pairs of its splits")
    progress.begin(f"writing the pairs of {edges.name}", sum(sizes.values()))

    def rows(code: int, part: slice) -> np.ndarray:
        left, right = ends(pairs[part][split[part] == code])
        seen[src.name][code][left] = seen[dst.name][code][right] = True
        return np.stack([left + starts[src.name], right + starts[dst.name]], axis=1)

    for code, name in enumerate(SPLITS):
        parts = chunked.in_threads(partial(rows, code), chunked.chunks(len(pairs)))
        save_rows(folder / f"{name}_pairs.npy", (sizes[name], 2), np.int32, progress.counting(parts))
    unseen = {name: chunked.count(lambda train, val, test: (val | test) & ~train, *mask) for name, mask in seen.items()}
    return {"splits": sizes, "only_held_out": unseen}


def _write_given_pairs(edges: RawEdges, target_spec: TargetSpec, starts: dict[str, int], folder: Path) -> None:
    """Save the positives and negatives that came with the relation's split."""
    for split, given in edges.given_pairs.items():
        if target_spec.everything or (target_spec.refit and split == "val"):
            continue
        for name, rows in (("positives", given.positives), ("negatives", given.negatives)):
            shift = np.array([starts[edges.src]] + [starts[edges.dst]] * (rows.shape[1] - 1))
            parts = (part + shift for (part,) in chunked.pieces(rows))
            save_rows(folder / f"{split}_{name}.npy", rows.shape, np.int32, parts)


def write_labels(raw: RawGraph, nodes: RawNodes, source: Source, target_spec: TargetSpec, folder: Path) -> Facts:
    """Split and save the labelled nodes, and return facts for the report."""
    _require_messages(raw, nodes, target_spec)
    unlabelled = nodes.labels is None and target_spec.kind in ("given", "unlabelled")
    if nodes.labels is None:
        nodes.labels, nodes.labelled = spill.full(nodes.size, -1, np.int32), spill.full(nodes.size, unlabelled, bool)
    require(
        source.labels_per_class is None or nodes.labels.dtype.kind != "f",
        "data.labels_per_class needs classes, and these labels are numbers. Set it to null.",
    )
    require(
        target_spec.kind != "values" or target_spec.everything or nodes.labels.dtype.kind == "f",
        f'The labels of "{nodes.name}" are classes, not numbers to predict. Set task=classify.',
    )
    split = splits.split_nodes(nodes, source, raw.report)
    if target_spec.refit:
        chunked.replace_value(split, VAL, TRAIN)
    members = {name: splits.members_of(split, code) for code, name in enumerate(SPLITS)}
    require(
        target_spec.everything or target_spec.kind == "given" or len(members["train"]),
        f'No node of the type "{nodes.name}" has a label and is in the training split.',
    )
    for name, indices in members.items():
        parts = (own + raw.starts[nodes.name] for (own,) in chunked.pieces(indices))
        save_rows(folder / f"{name}_nodes.npy", indices.shape, np.int32, parts)
    if not unlabelled:
        save_arrays(folder, {"labels": nodes.labels})
    if target_spec.inductive:
        for edges in raw.edges.values():
            for side, node_type in enumerate((edges.src, edges.dst)):
                if node_type == nodes.name:
                    edges.keep(chunked.computed(lambda end: split[end] == TRAIN, ends(edges.pairs)[side]))
    return label_facts(nodes, members)


def _require_messages(raw: RawGraph, nodes: RawNodes, target_spec: TargetSpec) -> None:
    """Stop if the labelled nodes have edges, but all point away from them: a model would then ignore the graph."""
    if target_spec.kind not in ("nodes", "values") or target_spec.everything or nodes.labels is None:
        return
    labelled = nodes.has_label()

    def has_labelled(side: np.ndarray, other_side: np.ndarray, within_type: bool) -> bool:
        parts = chunked.pieces(side, other_side)
        return any((labelled[own] & ((own != other) | (not within_type))).any() for own, other in parts)

    outgoing = []
    for edges in raw.edges.values():
        (src, dst), within_type = ends(edges.pairs), edges.src == edges.dst
        if edges.dst == nodes.name and has_labelled(dst, src, within_type):
            return
        if edges.src == nodes.name and has_labelled(src, dst, within_type):
            if edges.reverse is not None:
                return
            outgoing.append(edges.name)
    require(
        not outgoing,
        f'No message reaches a labelled node of the type "{nodes.name}": the edges of {", ".join(outgoing)} only lead '
        "away from them, so a model would ignore the graph. Set data.directed=false to add the reverse edges. (An "
        "entry of data.edges may have a `directed` of its own.)",
    )


def label_facts(examples: RawNodes, members: dict[Split, np.ndarray]) -> Facts:
    """For the report: the sizes of the splits and of the classes."""
    labels = examples.labels
    assert labels is not None
    facts = {"splits": {name: len(indices) for name, indices in members.items()}, "only_held_out": {}}
    if labels.dtype.kind == "f" or not examples.classes:
        return facts
    sizes = np.zeros(len(examples.classes), np.int64)
    for (own,) in chunked.pieces(labels):
        sizes += own.sum(0, dtype=np.int64) if own.ndim == 2 else np.bincount(own[own >= 0], minlength=len(sizes))
    return facts | {"class_sizes": sizes.tolist()}
