"""Building the folder that `Graph` opens from a RawGraph."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np

from distgnn.data.build import splits
from distgnn.data.build.csr import adjacency, homes_for_loops, stored_relations
from distgnn.data.build.encoding import encode_edges, fit_nodes, store_encoders
from distgnn.data.build.merging import fold_reverses, merge
from distgnn.data.build.weak_features import neighbors_say_more
from distgnn.data.features.encoder import Encoder, warn_of_scale
from distgnn.data.features.structure import degree_encoding, laplacian_positions
from distgnn.data.raw_graph import CHUNK, TRAIN, VAL, RawEdges, RawGraph, RawNodes, Report, check_size, chunks, ends
from distgnn.data.source import Source, TargetSpec, require
from distgnn.errors import UserError
from distgnn.graph.graph import FORMAT, SPLITS, mapped
from distgnn.graph.schema import NodeType, Schema
from distgnn.graph.store import digest

QUANTILES = (0, 0.25, 0.5, 0.75, 0.99, 1)


def build(source: Source, target_spec: TargetSpec, folder: Path, origin: dict[str, Any]) -> None:
    """Read, merge, split and write. `origin` goes into the manifest."""
    raw = source.read(target_spec)
    nodes, report = raw.nodes, raw.report
    check_size(sum(each.size for each in nodes.values()), sum(len(each.pairs) for each in raw.edges.values()))
    stops = list(accumulate(each.size for each in nodes.values()))
    starts = {name: stop - nodes[name].size for name, stop in zip(nodes, stops, strict=True)}
    target = _target(raw, target_spec)

    if target_spec.everything:
        for edges in raw.edges.values():
            edges.split = None
    cut = {name for name, edges in raw.edges.items() if raw.order == "time" and edges.time is not None}
    if target_spec.kind == "pairs" and raw.order == "time":
        times = raw.edges[target].time
        assert times is not None
        splits.split_in_time(raw.edges[target], source, report)
        splits.cut_other_relations(raw, raw.edges[target], times)
        del times
    encoders = {name: fit_nodes(each, raw) for name, each in nodes.items() if each.cells is not None}
    edge_encoders = {name: encode_edges(each, report) for name, each in raw.edges.items() if each.cells is not None}
    for edges in raw.edges.values():
        merge(edges, report)
    dropped = "; ".join(f"{reason} ({count:,})" for reason, count in report.dropped.items())
    require(
        any(len(edges.pairs) for edges in raw.edges.values()),
        f"The graph is empty: no edge between two nodes is left.{f' Dropped were {dropped}.' if dropped else ''} "
        "Check that the edges and the nodes name the same ids, in the columns that were meant.",
    )
    if target_spec.kind != "given":
        fold_reverses(raw, target)
    if target_spec.kind == "pairs":
        examples = _write_pairs(raw, raw.edges[target], source, target_spec, starts, folder)
    else:
        examples = _write_labels(raw, nodes[target], source, target_spec, starts[target], folder)
    relations = list(raw.edges.values())
    for edges in relations:
        given, edges.split, edges.time = edges.split, None, None
        if given is not None:
            edges.keep(given <= VAL if target_spec.refit and edges.name in cut else given == TRAIN)

    loops = homes_for_loops(relations, nodes) if source.self_loops else set()
    added = source.degree_encoding + source.laplacian_positions
    widths = {name: 0 if each.features is None else each.features.shape[1] for name, each in nodes.items()}
    widths |= {name: encoder.width for name, encoder in encoders.items()}
    schema = Schema(
        tuple(
            NodeType(name, starts[name], stop, added + widths[name]) for name, stop in zip(nodes, stops, strict=True)
        ),
        stored_relations(relations),
        max((edges.features.shape[1] for edges in relations if edges.features is not None), default=0),
    )
    arrays = adjacency(schema, relations, loops)
    for name, array in arrays.items():
        _save(folder / f"{name}.npy", array.shape, array.dtype, [array])
    structural = [degree_encoding(arrays["indptr"], source.degree_encoding)]
    if source.laplacian_positions:
        structural.append(laplacian_positions(arrays["indptr"], arrays["indices"], source.laplacian_positions))
    degrees, counts = {}, np.diff(arrays["indptr"])
    for position, node_type in enumerate(schema.node_types):
        own = slice(node_type.start, node_type.stop)
        _write_ids(nodes[node_type.name], folder / f"ids-{position}.parquet")
        if node_type.feature_width:
            extra = np.hstack([columns[own] for columns in structural])
            blocks = _feature_blocks(nodes[node_type.name], encoders.get(node_type.name), extra, source, report)
            _save(folder / f"features-{position}.npy", (node_type.size, node_type.feature_width), np.float32, blocks)
        degrees[node_type.name] = np.quantile(counts[own], QUANTILES, method="nearest").tolist()

    weak = _weakly_featured(schema, encoders, arrays, source, target_spec, target, folder)
    report.notes += [
        f'The columns of "{name}" say little beside its edges, so under inputs.use=auto, sage and gat also learn an '
        "embedding for each of those nodes."
        for name in weak
    ]
    store_encoders(folder, encoders, edge_encoders, weak, source.inherited)

    # Two graphs' feature columns mean the same where these agree. Laplacian positions belong to one graph.
    made = [source.normalize_features, source.degree_encoding, source.laplacian_positions and origin["key"]]
    for name, encoder in encoders.items():
        nodes[name].meaning = encoder.meaning
    encodings = {
        each.name: digest([each.feature_width, each.feature_width and [nodes[each.name].meaning, made]])
        for each in schema.node_types
    }
    facts = {"source": type(source).__name__, "degrees": degrees, "encodings": encodings, "weak_features": weak}
    on_nodes = target_spec.kind != "pairs"
    manifest = origin | {
        "format": FORMAT,
        "schema": asdict(schema),
        "target_type": target if on_nodes else None,
        "target_relation": None if on_nodes else [relation.name for relation in schema.relations].index(target),
        "classes": nodes[target].classes if on_nodes else [],
        "report": asdict(report) | examples | facts,
    }
    (folder / "graph.json").write_text(json.dumps(manifest, indent=1), encoding="utf-8")


def _weakly_featured(
    schema: Schema,
    encoders: dict[str, Encoder],
    arrays: dict[str, np.ndarray],
    source: Source,
    target_spec: TargetSpec,
    target: str,
    folder: Path,
) -> list[str]:
    """The node types whose few columns cannot stand in for an embedding. They never can, to tell pairs apart."""
    if source.inherited:
        return [name for name in source.inherited.get("weak", []) if name in encoders]
    narrow = [name for name, encoder in encoders.items() if encoder.is_narrow]
    if target_spec.kind == "pairs":
        return [] if source.laplacian_positions else narrow
    if target_spec.kind != "nodes" or target not in narrow or target_spec.inductive:
        return []
    kind = schema.node_type(target)
    features = mapped(folder / f"features-{schema.node_types.index(kind)}.npy")
    labels, train = mapped(folder / "labels.npy"), mapped(folder / "train_nodes.npy") - kind.start
    indptr = arrays["indptr"][kind.start : kind.stop + 1]
    return [target] if neighbors_say_more(features, labels, train, indptr, arrays["indices"], kind.start) else []


def _target(raw: RawGraph, target_spec: TargetSpec) -> str:
    for name, nodes in raw.nodes.items():
        require(nodes.size, f'The graph is empty: no node of the type "{name}" is left.')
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
        require(choices, "No node has a label, so there is nothing to predict. Set data.label, or task=link.")
    target = target_spec.target or default or (choices[0] if len(choices) == 1 else None)
    problem = f'has no {kind} "{target}"' if target else f"has more than one {kind}"
    require(target in choices, f"The graph {problem}. Set task.target to one of {', '.join(choices)}.")
    return str(target)


def _write_pairs(
    raw: RawGraph, edges: RawEdges, source: Source, target_spec: TargetSpec, starts: dict[str, int], folder: Path
) -> dict[str, Any]:
    src, dst = raw.nodes[edges.src], raw.nodes[edges.dst]
    if target_spec.everything:
        edges.split = np.zeros(len(edges.pairs), np.int8)
    elif raw.order != "time":
        splits.split_pairs(edges, src, dst, source)
    if src is dst and not edges.symmetric:
        splits.drop_known_reverses(edges, raw.report)
    pairs, split = edges.pairs, edges.split
    assert split is not None
    if target_spec.refit:
        split[split == VAL] = TRAIN
    sizes = {name: int(np.count_nonzero(split == code)) for code, name in enumerate(SPLITS)}
    require(sizes["train"], f'The graph is empty: the relation "{edges.name}" has no pair to train on.')
    seen = {each.name: np.zeros((len(SPLITS), each.size), bool) for each in (src, dst)}

    def rows(code: int) -> Iterable[np.ndarray]:
        for part in chunks(len(pairs)):
            left, right = ends(pairs[part][split[part] == code])
            seen[src.name][code][left] = seen[dst.name][code][right] = True
            yield np.stack([left + starts[src.name], right + starts[dst.name]], axis=1)

    for code, name in enumerate(SPLITS):
        _save(folder / f"{name}_pairs.npy", (sizes[name], 2), np.int32, rows(code))
    unseen = {name: int((mask.any(axis=0) & ~mask[TRAIN]).sum()) for name, mask in seen.items()}
    return {"splits": sizes, "only_held_out": unseen}


def _write_labels(
    raw: RawGraph, nodes: RawNodes, source: Source, target_spec: TargetSpec, start: int, folder: Path
) -> dict[str, Any]:
    unlabelled = nodes.labels is None and target_spec.kind in ("given", "unlabelled")
    if nodes.labels is None:
        nodes.labels, nodes.labelled = np.full(nodes.size, -1, np.int32), np.full(nodes.size, unlabelled)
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
        split[split == VAL] = TRAIN
    members = {name: np.flatnonzero(split == code) + start for code, name in enumerate(SPLITS)}
    require(
        target_spec.everything or target_spec.kind == "given" or len(members["train"]),
        f'No node of the type "{nodes.name}" has a label and is in the training split.',
    )
    for name, indices in members.items():
        _save(folder / f"{name}_nodes.npy", indices.shape, np.int32, [indices])
    if not unlabelled:
        _save(folder / "labels.npy", nodes.labels.shape, nodes.labels.dtype, [nodes.labels])
    if target_spec.inductive:
        trains = split == TRAIN
        for edges in raw.edges.values():
            for side, node_type in enumerate((edges.src, edges.dst)):
                if node_type == nodes.name:
                    edges.keep(trains[ends(edges.pairs)[side]])
    labels = nodes.labels
    facts = {"splits": {name: len(indices) for name, indices in members.items()}, "only_held_out": {}}
    if labels.dtype.kind == "f":
        return facts
    sizes = labels.sum(0) if labels.ndim == 2 else np.bincount(labels[labels >= 0], minlength=len(nodes.classes))
    return facts | {"class_sizes": sizes.tolist()}


def _save(path: Path, shape: tuple[int, ...], dtype: Any, parts: Iterable[np.ndarray]) -> None:
    """An .npy file from its rows, a part at a time. A full disk is an OSError, which under a memory map it is not."""
    with path.open("wb") as file:
        header = {"descr": np.dtype(dtype).str, "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(file, header)
        for part in parts:
            file.write(np.ascontiguousarray(part, dtype).reshape(-1).data)


def _write_ids(nodes: RawNodes, path: Path) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    ids = pa.chunked_array([np.arange(part.start, part.stop) for part in chunks(nodes.size)])
    table = pa.table({"id": (ids if nodes.ids is None else nodes.ids).cast(pa.string())})
    with path.open("wb") as file:
        pq.write_table(table, file, use_dictionary=False)


def _feature_blocks(
    nodes: RawNodes, encoder: Encoder | None, structural: np.ndarray, source: Source, report: Report
) -> Iterator[np.ndarray]:
    """The rows of a type's feature matrix, a batch at a time."""
    if encoder is not None and nodes.cells is not None and encoder.width:
        blocks = encoder.encode(nodes.cells)
    else:
        given = np.empty((nodes.size, 0)) if nodes.features is None else nodes.features
        blocks = ((part, given[part]) for part in chunks(nodes.size, CHUNK // (given.shape[1] + 1) + 1))
        if not source.normalize_features:
            warn_of_scale(given, f"The feature matrix of {nodes.name}", report)
    for part, block in blocks:
        with np.errstate(over="ignore"):
            block = block.astype(np.float32, copy=False)
        if not np.isfinite(block).all():
            node = part.start + int(np.isfinite(block).all(axis=1).argmin())
            name = node if nodes.ids is None else nodes.ids[node].as_py()
            raise UserError(f'A feature of {nodes.name} "{name}" is not a finite number. Fill it in.')
        if source.normalize_features:
            block = block / np.maximum(np.abs(block).sum(axis=1, keepdims=True, dtype=np.float64), 1e-38)
        yield np.hstack([block, structural[part]]) if structural.shape[1] else block
