"""Building the folder that `Graph` opens from a RawGraph."""

import json
from collections.abc import Iterator
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from distgnn.data.build.csr import adjacency, relations_for_loops, stored_relations
from distgnn.data.build.edge_examples import edges_of_rows, write_rows
from distgnn.data.build.encoding import check_label_copies, encode_edges, encode_examples, fit_nodes
from distgnn.data.build.examples import target_of, write_labels, write_pairs
from distgnn.data.build.files import save_arrays, save_rows, write_ids
from distgnn.data.build.history import history, node_times
from distgnn.data.build.merging import merge, unmerged
from distgnn.data.build.mirrors import fold_reverses, hide_mirrors
from distgnn.data.build.time_reach import require_drawable
from distgnn.data.build.time_splits import cut_later_edges
from distgnn.data.build.timing import Timing, settle_times
from distgnn.data.build.triples import split_triples, write_triples
from distgnn.data.build.weak_features import weakly_featured
from distgnn.data.features.encoder import Encoder, warn_of_scale
from distgnn.data.features.structure import degree_encoding, laplacian_positions
from distgnn.data.out_of_core import chunked, progress, spill
from distgnn.data.raw_graph import TEST, TRAIN, VAL, RawEdges, RawGraph, RawNodes, Report, check_size
from distgnn.data.source import Source, TargetSpec, require
from distgnn.graph.encoders import write_encoders
from distgnn.graph.graph import FORMAT, folder_after
from distgnn.graph.schema import NodeType, Schema
from distgnn.graph.store import digest
from distgnn.system.errors import UserError

QUANTILES = (0, 0.25, 0.5, 0.75, 0.99, 1)
_FLOAT16_MAX = 65_504


def build(source: Source, target_spec: TargetSpec, folder: Path, origin: dict[str, Any]) -> None:
    """Read the source and write its graph into `folder`. `origin` goes into the manifest."""
    raw = source.read(target_spec)
    nodes, report = raw.nodes, raw.report
    check_size(sum(each.size for each in nodes.values()), sum(len(each.pairs) for each in raw.edges.values()))
    target = target_of(raw, target_spec)
    on_rows = target in raw.edges and raw.edges[target].examples is not None
    on_nodes = target_spec.kind != "pairs" and not on_rows

    # A split by time comes first, so that the encoders are fitted on the training period.
    target_table = nodes[target] if on_nodes else raw.edges[target]
    if triples := target_spec.triples:
        timing = split_triples(raw, source, target_spec)
    else:
        timing = settle_times(raw, target_table, source, target_spec)
    asked, target_spec = target_spec, timing.target_spec
    encoders = {name: fit_nodes(each, raw) for name, each in nodes.items() if each.cells is not None}
    check_label_copies(raw, target, target_spec, encoders, source.allows_deciding_columns)
    edge_encoders = {name: encode_edges(each, report) for name, each in raw.edges.items() if each.cells is not None}

    # Labelled rows are examples as they stand. Pairs and nodes are split once repeated rows are merged.
    head = encode_examples(raw.edges[target], report) if on_rows else None
    if on_rows:
        examples = write_rows(raw, raw.edges[target], source, target_spec, folder)
    cut = _cut(raw, target_table, timing)
    rows = {name: edges.copy() for name, edges in raw.edges.items() if target_spec.temporal or source.multigraph}
    _merge(raw, target, target_spec, source.multigraph)
    if on_nodes:
        examples = write_labels(raw, nodes[target], source, target_spec, folder)
    elif triples:
        examples = write_triples(raw, target_spec, folder)
    elif not on_rows:
        examples = write_pairs(raw, raw.edges[target], source, target_spec, folder)

    # The History has every row. The CSR arrays have the training edges, without any that gives a held-out pair away.
    timed = [replace(rows[name], reverse=each.reverse) for name, each in raw.edges.items() if target_spec.temporal]
    if timed:
        require_drawable(raw, timed, target_table, source, asked)
    if not on_nodes and not triples:
        hide_mirrors(raw, target, timing.earlier, timed, folder)
    apart = source.multigraph and not timed
    relations = [unmerged(rows[name], edges) if apart else edges for name, edges in raw.edges.items()]
    del rows
    grows = target_spec.events and not timed and target_table.time is not None
    # The relations whose splits are those of the examples.
    in_step = cut | (set() if on_nodes else set(raw.edges) if triples else {target})

    loops = relations_for_loops(relations, nodes) if source.self_loops else set()
    added = source.degree_encoding + source.laplacian_positions
    widths = {name: 0 if each.features is None else each.features.shape[1] for name, each in nodes.items()}
    widths |= {name: encoder.width for name, encoder in encoders.items()}
    schema = Schema(
        tuple(
            NodeType(name, start, start + nodes[name].size, added + widths[name]) for name, start in raw.starts.items()
        ),
        stored_relations(relations),
        max((edges.features.shape[1] for edges in relations if edges.features is not None), default=0),
        bool(timed),
    )
    values = sum(each.size * each.feature_width for each in schema.node_types)
    for code, split in ((VAL, "val"), (TEST, "test")) if grows else ():
        if examples["splits"][split]:
            (later := folder / folder_after(split)).mkdir()
            copies = [_held_in(replace(edges, time=None).copy(), in_step, code) for edges in relations]
            save_arrays(later, adjacency(schema, copies, loops, later))
    relations = [_held_in(edges, in_step, VAL if target_spec.refit else TRAIN) for edges in relations]
    size = np.dtype(source.feature_dtype).itemsize * values + 4 * sum(len(edges.pairs) for edges in relations)
    spill.require_disk(size, "its features and edges")
    arrays = adjacency(schema, relations, loops, folder)
    labelled = raw.edges[target].examples if on_rows else nodes[target] if on_nodes else None
    if labelled is not None and "row" in arrays:
        arrays["row_edges"] = edges_of_rows(arrays.pop("row"), labelled.size)
    save_arrays(folder, arrays)
    if (node_time := node_times(nodes)) is not None:
        save_arrays(folder, {"node_time": node_time})
    if timed:
        save_arrays(folder, history(schema, timed, loops, node_time))
    degrees = _write_nodes(schema, raw, encoders, arrays, source, folder)

    weak = weakly_featured(schema, encoders, source, target_spec, target, folder)
    report.notes += [
        f'The columns of "{name}" say little beside its edges, so under inputs.use=auto, sage and gat also learn an '
        "embedding for each of those nodes."
        for name in weak
    ]
    groups = {"nodes": encoders, "edges": edge_encoders} | ({"heads": {target: head}} if head else {})
    if any(groups.values()) or source.inherited:
        fitted = {group: {name: each.to_json() for name, each in own.items()} for group, own in groups.items()}
        write_encoders(folder, fitted | {"weak": weak}, source.inherited)

    # Two graphs' features mean the same if their `encodings` agree. Laplacian positions never carry over.
    made = [source.normalize_features, source.degree_encoding, source.laplacian_positions and origin["key"]]
    meanings = {name: encoder.meaning for name, encoder in encoders.items()}
    encodings = {
        each.name: digest([each.feature_width, each.feature_width and [meanings.get(each.name, []), made]])
        for each in schema.node_types
    }
    facts = {"source": type(source).__name__, "degrees": degrees, "encodings": encodings, "weak_features": weak}
    numbers = {relation.name: number for number, relation in enumerate(schema.relations)}
    manifest = origin | {
        "format": FORMAT,
        "schema": schema.to_json(),
        "target_type": target if on_nodes else None,
        "target_relation": None if on_nodes or triples else numbers[target],
        "classes": [] if labelled is None else labelled.classes,
        "report": asdict(report) | examples | facts,
    }
    manifest |= {"triple_relations": [numbers[name] for name in raw.edges]} if triples else {}
    (folder / "graph.json").write_text(json.dumps(manifest, indent=1), encoding="utf-8")


def _held_in(edges: RawEdges, in_step: set[str], last_split: int) -> RawEdges:
    """Drop the rows after `last_split` or, unless the relation is among `in_step`, after training."""
    split, edges.split, edges.time = edges.split, None, None
    if split is not None:
        last = np.int8(last_split if edges.name in in_step else TRAIN)
        edges.keep(chunked.computed(partial(np.greater_equal, last), split))
    return edges


def _write_nodes(
    schema: Schema, raw: RawGraph, encoders: dict[str, Encoder], arrays: dict[str, Any], source: Source, folder: Path
) -> dict[str, list[int]]:
    """Write each node type's ids and features, and return the quantiles of its degrees."""
    indptr, quantiles, positions = arrays["indptr"], {}, np.empty((schema.num_nodes, 0), np.float32)
    if source.laplacian_positions:
        progress.begin("computing the Laplacian positions")
        positions = laplacian_positions(indptr, arrays["indices"], source.laplacian_positions)
    for place, kind in enumerate(schema.node_types):
        progress.begin(f"writing the {kind.name} nodes", kind.size * bool(kind.feature_width))
        nodes, own, shape = raw.nodes[kind.name], slice(kind.start, kind.stop), (kind.size, kind.feature_width)
        degrees = chunked.computed(np.subtract, indptr[1:][own], indptr[own])
        write_ids(nodes, folder / f"ids-{place}.parquet")
        if kind.feature_width:
            blocks = feature_blocks(nodes, encoders.get(kind.name), degrees, positions[own], source, raw.report)
            save_rows(folder / f"features-{place}.npy", shape, source.feature_dtype, blocks)
        quantiles[kind.name] = np.quantile(degrees, QUANTILES, method="nearest", overwrite_input=True).tolist()
    return quantiles


def _cut(raw: RawGraph, target: RawNodes | RawEdges, timing: Timing) -> set[str]:
    """Hold out later edges, and forget the times that nothing else reads. Returns the relations split by time."""
    target_spec, cut = timing.target_spec, set[str]()
    if timing.period is not None:
        cut = {name for name, edges in raw.edges.items() if edges.time is not None and isinstance(target, RawEdges)}
        # A History makes the cut needless. It is still made for nodes, for whoever reads the graph without one.
        needed = not target_spec.temporal or isinstance(target, RawNodes)
        if needed and target_spec.by_time and target_spec.kind not in ("given", "unlabelled"):
            cut |= cut_later_edges(raw, target, timing.period, target_spec)
        for edges in raw.edges.values() if not target_spec.temporal else ():
            is_log = edges is target and target_spec.events and raw.order == "time"
            edges.time = edges.time if is_log else None
    return cut


def _merge(raw: RawGraph, target: str, target_spec: TargetSpec, multigraph: bool) -> None:
    for edges in raw.edges.values():
        merge(edges, raw.report, multigraph, bool(target_spec.temporal), loops=target_spec.triples)
    dropped = "; ".join(f"{reason} ({count:,})" for reason, count in raw.report.dropped.items())
    require(
        any(len(edges.pairs) for edges in raw.edges.values()),
        f"The graph is empty: no edge between two nodes is left.{f' Dropped were {dropped}.' if dropped else ''} "
        "Check that the edges and the nodes name the same ids, in the columns that were meant.",
    )
    if target_spec.kind != "given" and not target_spec.triples:
        fold_reverses(raw, target)


def feature_blocks(
    nodes: RawNodes, encoder: Encoder | None, degrees: np.ndarray, positions: np.ndarray, source: Source, report: Report
) -> Iterator[np.ndarray]:
    """The rows of a type's feature matrix, a batch at a time."""
    if encoder is not None and nodes.cells is not None and encoder.width:
        blocks = encoder.encode(nodes.cells)
    else:
        given = np.empty((nodes.size, 0)) if nodes.features is None else nodes.features
        parts = chunked.chunks(nodes.size, given.shape[1] + source.degree_encoding + 1)
        blocks = ((part, given[part]) for part in parts)
        if not source.normalize_features:
            warn_of_scale(given, f"The feature matrix of {nodes.name}", report)
    for part, block in blocks:
        with np.errstate(over="ignore"):
            block = block.astype(np.float32, copy=False)
        if not np.isfinite(block).all():
            node = _first_node(nodes, part, ~np.isfinite(block))
            raise UserError(f"A feature of {node} is not a finite number. Fill it in.")
        if source.normalize_features:
            block = block / np.maximum(np.abs(block).sum(axis=1, keepdims=True, dtype=np.float64), 1e-38)
        if source.degree_encoding or source.laplacian_positions:
            block = np.hstack([block, degree_encoding(degrees[part], source.degree_encoding), positions[part]])
        progress.advance(len(block))
        if source.feature_dtype == "float16" and (beyond := np.abs(block) > _FLOAT16_MAX).any():
            raise UserError(
                f"A feature of {_first_node(nodes, part, beyond)} is {block[beyond][0]:.6g}, and float16 ends at "
                f"±{_FLOAT16_MAX:,}. Scale it down, or set data.feature_dtype=float32."
            )
        yield block


def _first_node(nodes: RawNodes, part: slice, flagged: np.ndarray) -> str:
    """For a message: the first node of `part` that has a flag in its row."""
    node = part.start + int(flagged.any(axis=1).argmax())
    return f'{nodes.name} "{node if nodes.ids is None else nodes.ids[node].as_py()}"'
