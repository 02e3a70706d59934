"""The answers of `predict` and `score`, as streams of record batches.

Most come from the export. Those that depend on a time, or must not see an example's own edge, need the graph.
"""

from collections.abc import Iterable, Iterator
from copy import deepcopy
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor, nn

from distgnn.data.sources.asked_pairs import AskedPairs
from distgnn.graph.catalog import Catalog
from distgnn.graph.examples import ExampleTable
from distgnn.graph.schema import NodeType
from distgnn.ops.keyed import below_tensor, key_of
from distgnn.runs.export import infer
from distgnn.sampling.adjacency import pair_keys
from distgnn.sampling.examples.labelled import LabelledExamples
from distgnn.serving.arguments import Ids, ids_of
from distgnn.serving.asking import NEW_NODES, Asked, Asking
from distgnn.serving.attribution import Attribution
from distgnn.serving.explanations import Explainer
from distgnn.serving.ids import IdIndex, as_strings, example_types
from distgnn.serving.loaded_export import LoadedExport
from distgnn.system.errors import UserError
from distgnn.tasks.heads import head_inputs
from distgnn.tasks.labelled import Labelled
from distgnn.tasks.task import Outputs, Task
from distgnn.training.setup import TrainingSetup
from distgnn.training.warm_start.transfer import Trained

_CHUNK = 2**14
_FOLDS = 8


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
            names, positions = (index := self._export.index(kind)).select(ids_of(ids, index), NEW_NODES)
            pieces = [(as_strings(names), self._export.matrix(kind)[positions])]
        return (self._predicted({"id": names}, embeddings) for names, embeddings in pieces)

    def score(self, asked: AskedPairs) -> Iterator[pa.RecordBatch]:
        positions = {end: self.indices[end].require(getattr(asked, end), NEW_NODES) for end in ("src", "dst")}
        for part in _parts(len(asked.src)):
            src, dst = (self._export.matrix(kind)[positions[end][part]] for end, kind in self._types.items())
            own, features = _id_columns(asked, part), torch.from_numpy(asked.features[part])
            if self._trained_on.row_feature_width is None:
                yield pa.record_batch(own | {"score": (self._task.queries(src) * dst).sum(1).numpy()})
            else:
                ends = torch.stack([src, dst], 1).flatten(0, 1)
                yield self._predicted(own, head_inputs(ends, features, features[:, :0]))


class GraphPredictor(_Predictor):
    """Runs the trained model on a graph."""

    def __init__(self, setup: TrainingSetup, trained: Trained, device: torch.device) -> None:
        self._graph, self._layout, self._inferred = setup.graph, setup.layout, infer(setup, trained, device)
        super().__init__(setup.recipe.task, deepcopy(self._inferred.outputs.head).cpu(), trained.catalog)
        self.asking, self._setup, self._device = Asking(setup.graph), setup, device
        self._types, self.indices = self.asking.types, self.asking.indices

    @cached_property
    def explainer(self) -> Explainer:
        attribution = Attribution(self._setup, self._inferred, self._device)
        return Explainer(self._setup, attribution, self.asking, self._trained_on.classes)

    def predict(self, ids: Ids) -> Iterator[pa.RecordBatch]:
        return self.answers(self.asking.by_ids(ids))

    def answers(self, asked: Asked) -> Iterator[pa.RecordBatch]:
        """Each example as of its own time. No labelled edge sees itself."""
        labelled = Labelled(self._graph)
        for group, outputs in self._without_own_edges(labelled.example_source, asked):
            for rows in (group[part] for part in _parts(len(group))):
                yield self._predicted(
                    self.asking.columns(asked, rows), labelled.rows_of(asked.table.take(rows), outputs)
                )

    def _without_own_edges(self, examples: LabelledExamples, asked: Asked) -> Iterator[tuple[np.ndarray, Outputs]]:
        """Groups of the asked rows, each with embeddings that were computed without the group's edges.

        Held-out rows pass no message, and temporal sampling sees only earlier ones. Other rows go in random folds.
        """
        if self._graph.history is not None or self._graph.target_relation is None or asked.members is None:
            yield np.arange(len(asked.table)), self._inferred.outputs
            return
        rows = examples.rows
        keys = pair_keys(*torch.tensor(rows.ends).T) if rows.edges is None else torch.arange(len(rows))
        folds = np.where(rows.split == 0, below_tensor(key_of("folds"), keys, _FOLDS).numpy(), -1)
        chosen = folds[asked.members]
        yield np.flatnonzero(chosen < 0), self._inferred.outputs
        for fold in np.unique(chosen[chosen >= 0]):
            excluded = examples.excluded(np.flatnonzero(folds == fold))
            yield np.flatnonzero(chosen == fold), self._inferred.outputs_with(excluded.remove_from)

    def pairs(self, asked: AskedPairs) -> Asked:
        """Pairs of known nodes as examples, each as of its time or of the end of the data."""
        graph, times = self._graph, None
        ends = [self.indices[x].require(getattr(asked, x), NEW_NODES) + kind.start for x, kind in self._types.items()]
        if graph.history is not None:
            times = np.full(len(asked.src), graph.history.end) if asked.time is None else asked.times_for(graph)
        return Asked(ExampleTable(np.stack(ends, 1), asked.features, times), asked.ids)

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
            positions = index.require(ids, NEW_NODES) if has_inputs else index.positions(ids)
            pairs[:, column] = kind.start + positions.clip(min=0)
            end_times[positions < 0, column] = -np.inf  # before its first edge, any node looks like a new one
        sampler = LabelledExamples(self._graph)
        for part in _parts(len(times)):
            ends = self._inferred.outputs.fetch(*(torch.from_numpy(x[part].ravel()) for x in (pairs, end_times))).cpu()
            described = sampler.described(ExampleTable(pairs[part], asked.features[part], end_times[part].min(1)))
            yield self._predicted(_id_columns(asked, part), head_inputs(ends, *described))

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
