"""The answers of `explain`: the cells that moved a prediction most, and each table's and column's share in a run's."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cache, cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from distgnn.data.features.encoder import Encoder
from distgnn.graph.encoders import read_encoders
from distgnn.graph.examples import ExampleTable
from distgnn.graph.graph import Split
from distgnn.sampling.adjacency import pair_keys
from distgnn.sampling.examples.labelled import LabelledExamples
from distgnn.sampling.exclusion import ExcludedEdges
from distgnn.serving.asking import Asked, Asking
from distgnn.serving.attribution import Attribution, Effects
from distgnn.serving.ids import in_one_array
from distgnn.tasks.classify import Classify
from distgnn.tasks.task import fixed_positions
from distgnn.training.setup import TrainingSetup

LINKS, EMBEDDING = "(number and age of linked rows)", "(learned embedding)"
_STEPS, _STEPS_FOR_SHARES = 16, 4
_FOR_SHARES, _FOR_AVERAGE = 100, 30  # examples
Cell = tuple[str, tuple[int, ...], str]  # a table, a row as its node or its two ends, and a column


class Explainer:
    def __init__(self, setup: TrainingSetup, attribution: Attribution, asking: Asking, classes: list[str]) -> None:
        self._graph, self._task, self._classes = setup.graph, setup.recipe.task, classes
        self._attribution, self._asking = attribution, asking
        self._encoders = read_encoders(setup.graph.path).fitted or {}
        self._names = cache(self._column_names)
        self._ids = cache(lambda name: in_one_array(setup.graph.ids(name)))

    def predictions(self, asked: Asked, k: int) -> Iterator[pa.RecordBatch]:
        """For each example, the k cells with the largest effects."""
        for row in range(len(asked.table)):
            cells, about = self._cells(asked, row, _STEPS)
            top = sorted(cells, key=lambda cell: -abs(cells[cell]))[:k]
            own = self._asking.columns(asked, np.full(len(top), row))
            own.pop("split", None)
            texts: dict[str, Any] = {"of": [about] * len(top), "table": [cell[0] for cell in top]}
            texts |= {"row": [self._row_name(cell[1]) for cell in top], "column": [cell[2] for cell in top]}
            own |= {name: pa.array(column, pa.string()) for name, column in texts.items()}
            yield pa.record_batch(own | {"effect": pa.array([cells[cell] for cell in top], pa.float32())})

    def shares(self) -> pa.RecordBatch:
        """A column's effect on a prediction is the sum over its rows. Its share is that of the absolute effects."""
        asked, totals, by_table = (
            self._usual(_FOR_SHARES),
            defaultdict[tuple[str, str], float](float),
            defaultdict[str, float](float),
        )
        for row in range(len(asked.table)):
            by_column = defaultdict[tuple[str, str], float](float)
            for (table, _, column), effect in self._cells(asked, row, _STEPS_FOR_SHARES)[0].items():
                by_column[table, column] += effect
            for name, effect in by_column.items():
                totals[name] += abs(effect)
                by_table[name[0]] += abs(effect)
        names, whole = sorted(totals, key=lambda name: -totals[name]), sum(totals.values()) or 1
        return pa.record_batch(
            {
                "table": [table for table, _ in names],
                "column": [column for _, column in names],
                "share": [totals[name] / whole for name in names],
                "table_share": [by_table[table] / whole for table, _ in names],
            }
        )

    def _usual(self, limit: int) -> Asked:
        """A fixed sample of the validation examples or, without any, of the training examples or all nodes."""
        graph = self._graph
        members = graph.pairs if graph.labels is None else graph.members
        split: Split = "val" if len(members("val")) else "train"
        chosen = members(split)[places := fixed_positions(len(members(split)), limit)]
        if graph.labels is None:
            times = graph.pair_times(split) if graph.history is not None else None
            no_features = np.empty((len(chosen), 0), np.float32)
            return Asked(ExampleTable(chosen.astype(np.int64), no_features, None if times is None else times[places]))
        if len(chosen) or (graph.rows is not None and len(graph.rows)):
            return self._asking.own(chosen if len(chosen) else fixed_positions(len(graph.labels), limit))
        kinds, end = graph.example_types, None if graph.history is None else graph.history.end
        ends = np.stack([kind.start + np.arange(limit) * kind.size // limit for kind in kinds], 1)
        features = np.zeros((limit, graph.row_feature_width or 0), np.float32)
        return Asked(ExampleTable(ends, features, None if end is None else np.full(limit, end)))

    def _example(self, asked: Asked, row: int) -> tuple[ExampleTable, ExcludedEdges | None]:
        """One example, and the edges that it must not see."""
        graph, example = self._graph, asked.table.take(slice(row, row + 1))
        if graph.target_relation is None or graph.history is not None:
            return example, None
        if graph.labels is None:
            return example, ExcludedEdges(
                pair_keys(*torch.tensor(example.ends).T), graph.relations_to_hide(graph.target_relation)
            )
        is_message = (
            asked.members is not None
            and graph.rows is not None
            and graph.rows.split is not None
            and not graph.rows.split[asked.members[row]]
        )
        return example, LabelledExamples(graph).excluded(
            asked.members[row : row + 1]
        ) if is_message and asked.members is not None else None

    @cached_property
    def _average_outputs(self) -> list[Tensor]:
        asked = self._usual(_FOR_AVERAGE)
        return [self._attribution.of_average_inputs(*self._example(asked, row)) for row in range(len(asked.table))]

    def _cells(self, asked: Asked, row: int, steps: int) -> tuple[dict[Cell, float], str]:
        """Each cell's effect, and the name of the class or value that these are effects on."""
        example, excluded = self._example(asked, row)
        chosen: list[int] = []

        def score_of(outputs: Tensor) -> Callable[[Tensor], Tensor]:
            """The log-odds of the likeliest class, or of the positive one of two, or else the largest output."""
            is_one_of = isinstance(self._task, Classify) and not self._graph.multilabel and len(outputs) > 1
            chosen.append(
                place := self._attribution.positive if is_one_of and len(outputs) == 2 else int(outputs.argmax())
            )
            others = torch.arange(len(outputs), device=outputs.device) != place
            return lambda values: values[place] - values[others].logsumexp(0) if is_one_of else values[place]

        effects, score, start = self._attribution.effects(example, excluded, score_of, steps)
        cells = defaultdict[Cell, float](float)
        for each in effects:
            for cell, effect in self._named(each):
                cells[cell] += effect
        usual = float(torch.stack([score(outputs) for outputs in self._average_outputs]).mean())
        cells[self._graph.example_types[0].name, tuple(example.ends[0].tolist()), LINKS] = start - usual
        named = len(self._classes) == len(self._average_outputs[0])
        return cells, self._classes[
            chosen[0]
        ] if named else "score" if self._graph.labels is None else f"output_{chosen[0]}"

    def _named(self, effects: Effects) -> Iterator[tuple[Cell, float]]:
        schema, kind = self._graph.schema, effects.kind
        if kind == "edges":
            for (src, dst, number), values in zip(effects.rows.tolist(), effects.values.tolist(), strict=True):
                relation = schema.relations[number]
                if relation.reverse is not None and (relation.reverse, dst) < (number, src):
                    relation, src, dst = schema.relations[relation.reverse], dst, src
                for column, value in zip(self._names("edges", relation.name, len(values)), values, strict=True):
                    yield (relation.name, (src, dst), column), value
            return
        names = [EMBEDDING] if kind == "embedding" else self._names(kind, effects.table, effects.values.shape[1])
        columns, places = np.unique(names, return_inverse=True)
        summed = effects.values @ (places[:, None] == np.arange(len(columns)))
        for node, values in zip(effects.rows.tolist(), summed.tolist(), strict=True):
            table, row = ("examples", ()) if kind == "head" else (schema.type_of(node).name, (node,))
            yield from (
                ((table, row, column), value) for column, value in zip(columns.tolist(), values, strict=True) if value
            )

    def _column_names(self, kind: str, table: str, width: int) -> list[str]:
        """The column that each of `width` features comes from. One that no column gives is named by its position."""
        group = self._encoders.get({"head": "heads", "edges": "edges"}.get(kind, "nodes"), {})
        stored, names = next(iter(group.values()), None) if kind == "head" else group.get(table), []
        if stored:
            encoder = Encoder.from_json(stored)
            used = encoder.learned if kind == "categories" else encoder.used
            names = [encoder.columns[place].name for place, each in used for _ in range(each.width)]
        return names + [f"feature {place}" for place in range(len(names), width)]

    def _row_name(self, nodes: tuple[int, ...]) -> str | None:
        kinds = map(self._graph.schema.type_of, nodes)
        return (
            " -> ".join(self._ids(x.name)[node - x.start].as_py() for x, node in zip(kinds, nodes, strict=True)) or None
        )
