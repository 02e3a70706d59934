"""The graph of a table of examples: its context's files, linked, with the examples and the nodes' features."""

import json
import os
import shutil
from copy import deepcopy
from dataclasses import asdict, fields, replace
from pathlib import Path
from typing import Any

import numpy as np

from distgnn.data.build.builder import feature_blocks
from distgnn.data.build.context import CELLS, saved_nodes
from distgnn.data.build.encoding import fitted, labelled_sample
from distgnn.data.build.example_rows import Placed
from distgnn.data.build.examples import label_facts
from distgnn.data.build.files import save_arrays, save_rows, write_ids
from distgnn.data.build.splits import members_of, node_keys
from distgnn.data.build.time_scales import DAY
from distgnn.data.features.encoder import Encoder
from distgnn.data.features.leaks import check_head_features, check_node_features
from distgnn.data.io.names import override, plain, words_of
from distgnn.data.out_of_core import chunked, progress, spill
from distgnn.data.raw_graph import TRAIN, VAL, RawGraph, RawNodes, Report
from distgnn.data.source import Source, TargetSpec
from distgnn.graph.encoders import write_encoders
from distgnn.graph.graph import FORMAT, SPLITS, StoredGraph
from distgnn.graph.schema import NodeType
from distgnn.graph.store import digest
from distgnn.system.damage import SIZES
from distgnn.system.errors import UserError

_COMPARED = 500  # examples whose times are looked for among a table's
_STATE_WORDS = {
    "status", "active", "inactive", "churned", "cancelled", "canceled", "closed", "deleted", "banned", "refunded",
    "returned", "chargeback", "lifetime", "ltv", "spent", "balance", "current", "latest",
}  # fmt: skip


def build_example_graph(
    context: StoredGraph,
    examples: Placed,
    source: Source,
    target_spec: TargetSpec,
    folder: Path,
    origin: dict[str, Any],
) -> None:
    """`examples.report` is what reading and placing them has said."""
    report = Report(**{each.name: deepcopy(context.report[each.name]) for each in fields(Report)})
    report.dropped |= examples.report.dropped
    for name in ("read", "notes", "warnings"):
        getattr(report, name).extend(getattr(examples.report, name))
    timed = context.schema.timed and bool(target_spec.temporal)
    _link(context.path, folder, timed)
    raw = RawGraph({kind.name: saved_nodes(context, kind, report) for kind in context.schema.node_types}, {}, report)
    encoders = {}
    for name, nodes in raw.nodes.items():
        if nodes.cells is not None:
            seen = None if nodes.time is None else chunked.computed(lambda time: time < examples.until, nodes.time)
            encoders[name] = fitted(nodes.cells, node_keys(nodes, 0), seen, report, learns=True)
    rows, head = examples.rows, None
    assert rows.split is not None and rows.hashes is not None and rows.labels is not None
    features = np.empty((rows.size, 0), np.float32) if rows.features is None else rows.features
    if rows.cells is not None:
        head = fitted(rows.cells, rows.hashes, chunked.computed(lambda own: own == TRAIN, rows.split), report)
        features = spill.zeros((rows.size, head.width), np.float32)
        for part, block in head.encode(rows.cells) if head.width else ():
            features[part] = block
    if not target_spec.everything:
        _check_leaks(context, raw, examples, encoders, head)
        _warn_of_state(context.report["layout"] if timed else {}, encoders, report)

    kinds = [
        _write_features(kind, place, raw.nodes[kind.name], encoders.get(kind.name), source, folder, report)
        for place, kind in enumerate(context.schema.node_types)
    ]
    if target_spec.refit:
        chunked.replace_value(rows.split, VAL, TRAIN)
    members = {name: members_of(rows.split, code) for code, name in enumerate(SPLITS)}
    arrays = {"row_ends": examples.ends, "row_features": features, "row_keys": rows.hashes.view(np.int64)}
    arrays |= {"labels": rows.labels} | ({} if rows.time is None else {"row_time": rows.time})
    for name, own in members.items():
        ends = chunked.take(examples.ends, own)
        arrays |= {f"{name}_rows": own, f"{name}_nodes": ends[:, 0] if ends.shape[1] == 1 else ends}
    save_arrays(folder, arrays)
    if rows.ids is not None:
        write_ids(rows, folder / "ids-rows.parquet")

    facts = {key: context.report[key] for key in ("source", "degrees", "period", "layout")} | {"dated": rows.dated}
    stored = {
        "nodes": {name: each.to_json() for name, each in encoders.items()},
        "edges": context.report["edge_encoders"],
    }
    stored |= {"heads": {"examples": head.to_json()} if head else {}, "weak": []}
    write_encoders(
        folder, stored | {"database": context.report["layout"], "examples": examples.columns}, source.inherited
    )
    meanings = {name: encoder.meaning for name, encoder in encoders.items()}
    facts["encodings"] = {
        x.name: digest([x.feature_width, meanings.get(x.name), source.normalize_features]) for x in kinds
    }
    manifest = origin | {
        "format": FORMAT,
        "context": context.key,
        "schema": replace(context.schema, node_types=tuple(kinds), timed=timed).to_json(),
        "target_type": examples.columns["types"][0],
        "target_relation": None,
        "example_types": examples.columns["types"],
        "classes": rows.classes,
        "report": asdict(report) | label_facts(rows, members) | facts,
    }
    (folder / "graph.json").write_text(json.dumps(manifest, indent=1), encoding="utf-8")


def _link(context: Path, folder: Path, timed: bool) -> None:
    """Hard links take no room, and let either folder be pruned without the other."""
    for file in context.iterdir():
        if not file.name.startswith(("graph.json", SIZES, CELLS, *(() if timed else ("history", "node_time")))):
            try:
                os.link(file, folder / file.name)
            except OSError:  # the file system has none
                shutil.copyfile(file, folder / file.name)


def _write_features(
    kind: NodeType, place: int, nodes: RawNodes, encoder: Encoder | None, source: Source, folder: Path, report: Report
) -> NodeType:
    """Returns the type with its features' width and its categories."""
    width = encoder.width if encoder else 0 if nodes.features is None else nodes.features.shape[1]
    if width:
        progress.begin(f"writing the {kind.name} nodes", kind.size)
        spill.require_disk(kind.size * width * np.dtype(source.feature_dtype).itemsize, "its features")
        blocks = feature_blocks(nodes, encoder, np.empty(0), np.empty(0), source, report)
        save_rows(folder / f"features-{place}.npy", (kind.size, width), source.feature_dtype, blocks)
    if learned := encoder.learned if encoder else []:
        assert nodes.cells is not None
        batches = (batch for _, batch in nodes.cells.batches(width))
        codes = (np.stack([each.codes(batch[column]) for column, each in learned], 1) for batch in batches)
        save_rows(folder / f"categories-{place}.npy", (kind.size, len(learned)), np.int32, codes)
    return replace(kind, feature_width=width, categories=tuple(len(each.names) + 1 for _, each in learned))


def _check_leaks(
    context: StoredGraph, raw: RawGraph, examples: Placed, encoders: dict[str, Encoder], head: Encoder | None
) -> None:
    """Stop where the database has the labels too: in the examples' own rows, or in rows of the examples' times."""
    rows, kinds = examples.rows, [context.schema.node_type(name) for name in examples.columns["types"]]
    assert rows.hashes is not None and rows.labels is not None
    chosen, labels = labelled_sample(rows, rows.hashes), set(map(plain, examples.columns["labels"]))
    if head and rows.cells:
        check_head_features(rows.cells[chosen], head, rows.labels[chosen], raw.report)
    for kind, nodes in zip(kinds, examples.ends[chosen].T, strict=True):
        times = None if rows.time is None else rows.time[chosen]
        for name in [kind.name, *_at_the_same_times(context, kind, nodes[:_COMPARED], times)]:
            used = [encoders[name].columns[place] for place, _ in encoders[name].used] if name in encoders else []
            for column in (column.name for column in used if plain(column.name) in labels and not column.named):
                ignored = f"{name}.{column}" if context.report["layout"] else column
                delay = (
                    f"If it is known some time after its row, say when, as in 'data.label_delay={{{ignored}:30d}}'. "
                )
                raise UserError(
                    f'The examples\' label "{column}" is also a column of {name}, where other examples would see it '
                    f"before it is known. {delay * bool(context.report['layout'])}To leave it out, set "
                    f"data.ignore={ignored}. If it is something else, rename the examples' column."
                )
        firsts = np.sort(np.unique(nodes, return_index=True)[1])
        check_node_features(raw, kind.name, nodes[firsts] - kind.start, rows.labels[chosen[firsts]], encoders, False)


def _warn_of_state(layout: dict[str, Any], encoders: dict[str, Encoder], report: Report) -> None:
    """Rows that others refer to live long, and a column such as `status` has their last state."""
    parents = {key["parent"] for table in layout.values() for key in table["foreign"]}
    found = [
        f"{name}.{column.name}"
        for name in sorted(parents & encoders.keys())
        for column in (encoders[name].columns[place] for place, _ in encoders[name].used)
        if not column.named and _STATE_WORDS.intersection(words_of(column.name))
    ]
    if found:
        report.warn(
            f"By name, {', '.join(found)} may be overwritten as time goes by. An example would then see a later value, "
            f"and the metrics would be false. If so, set data.label_delay, or {override('data.ignore', found)}."
        )


def _at_the_same_times(context: StoredGraph, kind: NodeType, nodes: np.ndarray, times: np.ndarray | None) -> list[str]:
    """The node types that have a neighbor of nearly every example on that example's day, or at its plain time."""
    if context.history is None or times is None:
        return []
    edges, relations, step = context.history.incoming, context.schema.relations, DAY * context.report["dated"]

    def has_row(start: int, stop: int, time: float) -> bool:
        own = edges.time[start:stop]
        return bool(own.searchsorted(time) < own.searchsorted(time + step, "right"))

    return [
        relation.src
        for number, relation in enumerate(relations)
        if relation.dst == kind.name and np.mean(list(map(has_row, *edges.segments.find(nodes, number), times))) > 0.9
    ]
