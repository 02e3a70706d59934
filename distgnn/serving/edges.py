"""Scores and predictions for pairs and labelled edges, as streams of record batches."""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch import Tensor

from distgnn.data.sources.asked_pairs import AskedPairs
from distgnn.graph.block import Block
from distgnn.graph.graph import SPLITS, Graph
from distgnn.graph.schema import NodeType, Schema
from distgnn.models.inputs import InputLayout
from distgnn.ops.keyed import below_tensor, key_of
from distgnn.sampling.adjacency import pair_keys
from distgnn.sampling.examples.edges import EdgeSampler
from distgnn.sampling.examples.nodes import NodeSampler
from distgnn.serving.embeddings import OpenExport
from distgnn.serving.ids import IdIndex, as_strings, in_one_array
from distgnn.system.errors import UserError
from distgnn.tasks.edges import LabelledEdges, edge_inputs
from distgnn.tasks.task import Outputs

log = logging.getLogger(__name__)
Columns = Callable[[Tensor], dict[str, Any]]  # the task's, from the head's input rows
_CHUNK = 2**14
_FOLDS = 8
_NEW_NODES = " To score new nodes, pass data that has them."


def end_types(schema: Schema, relation: int) -> list[NodeType]:
    return [schema.node_type(name) for name in (schema.relations[relation].src, schema.relations[relation].dst)]


def _parts(count: int) -> Iterator[slice]:
    return (slice(start, start + _CHUNK) for start in range(0, count, _CHUNK))


def _known(index: IdIndex, ids: pa.Array) -> np.ndarray:
    positions = index.positions(ids)
    if positions.min() < 0:
        index.found(ids.filter(pa.array(positions < 0)).to_pylist(), _NEW_NODES)
    return positions


def _batch(asked: AskedPairs, part: slice, columns: dict[str, Any]) -> pa.RecordBatch:
    named = {"id": asked.ids, "src": asked.src, "dst": asked.dst}
    own = {name: as_strings(ids[part]) for name, ids in named.items() if ids is not None}
    return _joined(own, columns)


def _joined(own: dict[str, Any], predicted: dict[str, Any]) -> pa.RecordBatch:
    """A target that is called like one of the answer's own columns becomes `predicted_<name>`."""
    return pa.record_batch(own | {f"predicted_{name}" if name in own else name: x for name, x in predicted.items()})


def scores_from_export(
    export: OpenExport, asked: AskedPairs, columns: Callable[[Tensor, Tensor, Tensor], dict[str, Any]]
) -> Iterator[pa.RecordBatch]:
    """`columns` takes the sources' embeddings, the destinations', and the pairs' own features."""
    assert export.catalog.target_relation is not None
    kinds = end_types(export.catalog.schema, export.catalog.target_relation)
    ends = [_known(export.index(kind), ids) for kind, ids in zip(kinds, (asked.src, asked.dst), strict=True)]
    for part in _parts(len(asked.src)):
        src, dst = (export.matrix(kind)[end[part]] for kind, end in zip(kinds, ends, strict=True))
        yield _batch(asked, part, columns(src, dst, torch.from_numpy(asked.features[part])))


@dataclass(frozen=True)
class Predictor:
    """A trained model on a graph, for the answers that an export cannot give: those at a time, or without an edge."""

    graph: Graph
    layout: InputLayout
    columns: Columns
    outputs: Outputs
    outputs_with: Callable[[Callable[[Block], Block]], Outputs]  # from blocks that a function has changed

    @cached_property
    def indices(self) -> dict[NodeType, IdIndex]:
        kinds = self.graph.schema.node_types
        return {kind: IdIndex(kind.name, in_one_array(self.graph.ids(kind.name))) for kind in kinds}

    @property
    def ends(self) -> dict[str, NodeType]:
        assert self.graph.target_relation is not None
        return dict(zip(("src", "dst"), end_types(self.graph.schema, self.graph.target_relation), strict=True))

    @property
    def id_columns(self) -> dict[str, IdIndex]:
        return {name: self.indices[kind] for name, kind in self.ends.items()}

    def nodes(self, kind: NodeType, ids: Sequence[str] | None) -> Iterator[pa.RecordBatch]:
        """Each node as of its own time."""
        names, positions = self.indices[kind].asked(ids, _NEW_NODES)
        for part in _parts(len(positions)):
            nodes = positions[part] + kind.start
            rows = self.outputs.fetch(torch.from_numpy(nodes), NodeSampler(self.graph).times(nodes))
            yield _joined({"id": as_strings(names[part])}, self.columns(rows.cpu()))

    def pairs(self, asked: AskedPairs) -> Iterator[pa.RecordBatch]:
        """Each pair as of its time, or of the end of the data. A node of a type without inputs may be a new one."""
        assert self.graph.history is not None
        times = np.full(len(asked.src), self.graph.history.end) if asked.time is None else asked.time
        self._warn_of_foreign_times(times)
        pairs, own_times = np.empty((len(times), 2), np.int64), np.stack([times, times], 1)
        for end, (kind, ids) in enumerate(zip(self.ends.values(), (asked.src, asked.dst), strict=True)):
            has_inputs = kind in self.layout.featured or kind in self.layout.embedded
            positions = _known(self.indices[kind], ids) if has_inputs else self.indices[kind].positions(ids)
            pairs[:, end] = kind.start + positions.clip(min=0)
            own_times[positions < 0, end] = -np.inf  # before its first edge, any node stands for a new one
        sampler = EdgeSampler(self.graph)
        for part in _parts(len(times)):
            ends = self.outputs.fetch(*(torch.from_numpy(x[part].ravel()) for x in (pairs, own_times))).cpu()
            described = sampler.described(pairs[part], own_times[part].min(1), asked.features[part])
            yield _batch(asked, part, self.columns(edge_inputs(ends, *described)))

    @cached_property
    def _period(self) -> tuple[float, float]:
        assert self.graph.history is not None
        times, end = self.graph.history.incoming.time, self.graph.history.end
        return float(times.min(where=np.isfinite(times), initial=end)), end

    def _warn_of_foreign_times(self, times: np.ndarray) -> None:
        """Such as a spreadsheet's serial dates, or milliseconds where the data has seconds."""
        first, end = self._period
        if count := int(((times < first) | (times > end + 100 * max(abs(first), abs(end)))).sum()):
            log.warning(
                "%s pair(s) have a time before the run's data begins, or far beyond its end, so their scores know "
                "nothing of what happened lately. Write the times in the form and unit of the run's own.",
                f"{count:,}",
            )

    def rows(self, ids: Sequence[str] | None) -> Iterator[pa.RecordBatch]:
        """The graph's own rows, each without its own edge: in order of time or, with no time, a fold after another."""
        labelled, own_ids = LabelledEdges(self.graph), self.graph.row_ids()
        own_ids = None if own_ids is None else in_one_array(own_ids)
        rows, splits = labelled.example_sampler.rows, np.full(len(labelled.example_sampler.rows.pairs), -1, np.int8)
        for code, split in enumerate(SPLITS):
            splits[self.graph.rows_of(split)] = code
        chosen = np.arange(len(splits)) if ids is None else _rows_named(own_ids, ids)
        if rows.time is not None:
            chosen = chosen[np.argsort(rows.time[chosen], kind="stable")]
        for members, outputs in self._without_own_edges(labelled.example_sampler, chosen):
            for own in (members[part] for part in _parts(len(members))):
                named = {} if own_ids is None else {"id": own_ids.take(own).cast(pa.string())}
                for (name, kind), nodes in zip(self.ends.items(), rows.pairs[own].T, strict=True):
                    named[name] = self.indices[kind].ids.take(nodes - kind.start).cast(pa.string())
                if rows.time is not None:
                    named["time"] = _times(rows.time[own], self.graph.report["dated"])
                if len(self.graph.rows_of("val")) + len(self.graph.rows_of("test")):
                    named["split"] = pa.array(SPLITS).take(pa.array(splits[own], mask=splits[own] < 0))
                inputs = labelled.rows(own, outputs).cpu()
                yield _joined(named, self.columns(inputs))

    def _without_own_edges(self, sampler: EdgeSampler, chosen: np.ndarray) -> Iterator[tuple[np.ndarray, Outputs]]:
        """Groups of rows, with embeddings that none of their edges has reached. Training too drops a batch at once."""
        if self.graph.history is not None:
            yield chosen, self.outputs
            return
        rows = sampler.rows
        keys = pair_keys(*torch.tensor(rows.pairs).T) if rows.edges is None else torch.arange(len(rows.pairs))
        folds = np.where(rows.split == 0, below_tensor(key_of("folds"), keys, _FOLDS).numpy(), -1)
        yield chosen[folds[chosen] < 0], self.outputs
        for fold in np.unique(folds[chosen][folds[chosen] >= 0]):
            outputs = self.outputs_with(sampler.excluded(np.flatnonzero(folds == fold)).remove_from)
            yield chosen[folds[chosen] == fold], outputs


def _rows_named(own: pa.Array | None, ids: Sequence[str]) -> np.ndarray:
    if own is None:
        raise UserError("This run's rows have no ids. Name their column with data.edge_id, or give pairs to score.")
    IdIndex("row", pc.unique(own).drop_null()).found(ids, "")
    return np.flatnonzero(pc.is_in(own, pa.array(ids, own.type)).to_numpy(zero_copy_only=False))


def _times(seconds: np.ndarray, dated: bool) -> pa.Array:
    return pa.array((seconds * 1e6).round().astype("datetime64[us]") if dated else seconds)
