"""The answers of `predict` and `score`, as streams of record batches.

Most come from the export. Those that depend on a time, or must not see an example's own edge, need the graph.
"""

from collections.abc import Iterable, Iterator
from copy import deepcopy
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch import Tensor, nn

from distgnn.data.sources.asked_pairs import AskedPairs
from distgnn.graph.catalog import Catalog
from distgnn.graph.graph import SPLITS
from distgnn.graph.schema import NodeType
from distgnn.ops.keyed import below_tensor, key_of
from distgnn.runs.export import infer
from distgnn.sampling.adjacency import pair_keys
from distgnn.sampling.examples.edges import EdgeExamples
from distgnn.sampling.examples.nodes import NodeExamples
from distgnn.serving.arguments import Ids, ids_of
from distgnn.serving.ids import IdIndex, as_strings, example_types, in_one_array
from distgnn.serving.loaded_export import LoadedExport
from distgnn.system.errors import UserError
from distgnn.tasks.edges import LabelledEdges, edge_inputs
from distgnn.tasks.task import Outputs, Task
from distgnn.training.setup import TrainingSetup
from distgnn.training.warm_start.transfer import Trained

_CHUNK = 2**14
_FOLDS = 8
_NEW_NODES = " To ask about new nodes, pass data that has them."


class _Predictor:
    """A task's trained head. `indices` has the ids of each column: `id`, or the two ends of a pair."""

    def __init__(self, task: Task, head: nn.Module, trained_on: Catalog) -> None:
        self._task, self._head, self._trained_on = task, head, trained_on
        self._types: dict[str, NodeType] = {}
        self.indices: dict[str, IdIndex] = {}

    @torch.no_grad()
    def _predicted(self, own: dict[str, Any], head_inputs: Tensor) -> pa.RecordBatch:
        """The `own` columns and then the task's. One of the task's with a taken name becomes `predicted_<name>`."""
        columns = self._task.predictions(self._head, head_inputs.cpu(), self._trained_on)
        return pa.record_batch(own | {f"predicted_{name}" if name in own else name: x for name, x in columns.items()})


class ExportPredictor(_Predictor):
    """Applies the head to exported embeddings. It needs neither the graph nor the model."""

    def __init__(self, task: Task, head: nn.Module, trained_on: Catalog, export: LoadedExport) -> None:
        super().__init__(task, head, trained_on)
        self._export, self._types = export, example_types(export.catalog)
        self.indices = {column: export.index(kind) for column, kind in self._types.items()}

    def predict(self, ids: Ids) -> Iterator[pa.RecordBatch]:
        kind = self._export.node_type(None)
        pieces: Iterable[tuple[pa.Array, Tensor]]
        if ids is None:
            pieces = self._export.pieces(kind)
        else:
            names, positions = (index := self._export.index(kind)).select(ids_of(ids, index), _NEW_NODES)
            pieces = [(as_strings(names), self._export.matrix(kind)[positions])]
        return (self._predicted({"id": names}, embeddings) for names, embeddings in pieces)

    def score(self, asked: AskedPairs) -> Iterator[pa.RecordBatch]:
        positions = {end: self.indices[end].require(getattr(asked, end), _NEW_NODES) for end in ("src", "dst")}
        for part in _parts(len(asked.src)):
            src, dst = (self._export.matrix(kind)[positions[end][part]] for end, kind in self._types.items())
            own, features = _id_columns(asked, part), torch.from_numpy(asked.features[part])
            if self._trained_on.row_feature_width is None:
                yield pa.record_batch(own | {"score": (self._task.queries(src) * dst).sum(1).numpy()})
            else:
                ends = torch.stack([src, dst], 1).flatten(0, 1)
                yield self._predicted(own, edge_inputs(ends, features, features[:, :0]))


class GraphPredictor(_Predictor):
    """Runs the trained model on a graph."""

    def __init__(self, setup: TrainingSetup, trained: Trained, device: torch.device) -> None:
        self._graph, self._layout, self._inferred = setup.graph, setup.layout, infer(setup, trained, device)
        super().__init__(setup.recipe.task, deepcopy(self._inferred.outputs.head).cpu(), trained.catalog)
        self._types = example_types(graph := setup.graph)
        by_type = {kind: IdIndex(kind.name, in_one_array(graph.ids(kind.name))) for kind in set(self._types.values())}
        self.indices = {column: by_type[kind] for column, kind in self._types.items()}

    def predict(self, ids: Ids) -> Iterator[pa.RecordBatch]:
        return self._nodes(ids) if self._graph.rows is None else self._rows(ids)

    def _nodes(self, ids: Ids) -> Iterator[pa.RecordBatch]:
        """Each node as of its own time."""
        names, positions = self.indices["id"].select(ids_of(ids, self.indices["id"]), _NEW_NODES)
        for part in _parts(len(positions)):
            nodes = positions[part] + self._types["id"].start
            embeddings = self._inferred.outputs.fetch(torch.from_numpy(nodes), NodeExamples(self._graph).times(nodes))
            yield self._predicted({"id": as_strings(names[part])}, embeddings)

    def _rows(self, ids: Ids) -> Iterator[pa.RecordBatch]:
        """The rows of the labelled edge table, in order of time if they have one. None sees its own edge."""
        graph, labelled, row_ids = self._graph, LabelledEdges(self._graph), self._graph.row_ids()
        row_ids, rows = None if row_ids is None else in_one_array(row_ids), labelled.example_source.rows
        splits = np.full(len(rows.pairs), -1, np.int8)
        for code, split in enumerate(SPLITS):
            splits[graph.rows_of(split)] = code
        chosen = np.arange(len(splits)) if ids is None else _rows_named(row_ids, ids)
        if rows.time is not None:
            chosen = chosen[np.argsort(rows.time[chosen], kind="stable")]
        for group, outputs in self._without_own_edges(labelled.example_source, chosen):
            for members in (group[part] for part in _parts(len(group))):
                own = {} if row_ids is None else {"id": row_ids.take(members).cast(pa.string())}
                for (end, kind), nodes in zip(self._types.items(), rows.pairs[members].T, strict=True):
                    own[end] = self.indices[end].at(nodes - kind.start)
                if rows.time is not None:
                    own["time"] = _times(rows.time[members], graph.report["dated"])
                if len(graph.rows_of("val")) + len(graph.rows_of("test")):
                    own["split"] = pa.array(SPLITS).take(pa.array(splits[members], mask=splits[members] < 0))
                yield self._predicted(own, labelled.rows(members, outputs))

    def _without_own_edges(self, examples: EdgeExamples, chosen: np.ndarray) -> Iterator[tuple[np.ndarray, Outputs]]:
        """Groups of rows, each with embeddings that were computed without the group's edges.

        Held-out rows pass no message, and temporal sampling sees only earlier ones. Other rows go in random folds.
        """
        if self._graph.history is not None:
            yield chosen, self._inferred.outputs
            return
        rows = examples.rows
        keys = pair_keys(*torch.tensor(rows.pairs).T) if rows.edges is None else torch.arange(len(rows.pairs))
        folds = np.where(rows.split == 0, below_tensor(key_of("folds"), keys, _FOLDS).numpy(), -1)
        yield chosen[folds[chosen] < 0], self._inferred.outputs
        for fold in np.unique(folds[chosen][folds[chosen] >= 0]):
            excluded = examples.excluded(np.flatnonzero(folds == fold))
            yield chosen[folds[chosen] == fold], self._inferred.outputs_with(excluded.remove_from)

    def score(self, asked: AskedPairs) -> Iterator[pa.RecordBatch]:
        """Each pair as of its time, or of the end of the data. A node of a type without inputs may be a new one."""
        assert self._graph.history is not None
        given = asked.times_for(self._graph)
        times = np.full(len(asked.src), self._graph.history.end) if given is None else given
        self._check_times(times)
        pairs, end_times = np.empty((len(times), 2), np.int64), np.stack([times, times], 1)
        for column, (end, kind) in enumerate(self._types.items()):
            index, ids = self.indices[end], getattr(asked, end)
            has_inputs = kind in self._layout.featured or kind in self._layout.embedded
            positions = index.require(ids, _NEW_NODES) if has_inputs else index.positions(ids)
            pairs[:, column] = kind.start + positions.clip(min=0)
            end_times[positions < 0, column] = -np.inf  # before its first edge, any node looks like a new one
        sampler = EdgeExamples(self._graph)
        for part in _parts(len(times)):
            ends = self._inferred.outputs.fetch(*(torch.from_numpy(x[part].ravel()) for x in (pairs, end_times))).cpu()
            described = sampler.described(pairs[part], end_times[part].min(1), asked.features[part])
            yield self._predicted(_id_columns(asked, part), edge_inputs(ends, *described))

    @cached_property
    def _period(self) -> tuple[float, float]:
        assert self._graph.history is not None
        times, end = self._graph.history.incoming.time, self._graph.history.end
        return float(times.min(where=np.isfinite(times), initial=end)), end

    def _check_times(self, times: np.ndarray) -> None:
        """Refuse times in another unit, such as milliseconds, or a spreadsheet's serial dates."""
        first, end = self._period
        if (times > end + 100 * max(abs(first), abs(end))).any() or (first > 0 and (times < first / 1000).all()):
            raise UserError(
                f"The pairs have times from {times.min():.10g} to {times.max():.10g}, and the run's data from "
                f"{first:.10g} to {end:.10g}. Write them in the same unit, or leave the column out to score as of now."
            )


def _parts(count: int) -> Iterator[slice]:
    return (slice(start, start + _CHUNK) for start in range(0, count, _CHUNK))


def _id_columns(asked: AskedPairs, part: slice) -> dict[str, pa.Array]:
    named = {"id": asked.ids, "src": asked.src, "dst": asked.dst}
    return {name: as_strings(ids[part]) for name, ids in named.items() if ids is not None}


def _rows_named(row_ids: pa.Array | None, ids: Ids) -> np.ndarray:
    if row_ids is None:
        raise UserError("This run's rows have no ids. Name their column with data.edge_id, or give pairs to score.")
    index = IdIndex("row", pc.unique(row_ids).drop_null())
    names, _ = index.select(ids_of(ids, index), "")
    return np.flatnonzero(pc.is_in(row_ids, names).to_numpy(zero_copy_only=False))


def _times(seconds: np.ndarray, dated: bool) -> pa.Array:
    return pa.array((seconds * 1e6).round().astype("datetime64[us]") if dated else seconds)
