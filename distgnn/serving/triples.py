"""Queries on a run that has learned triples: their scores, and the best answers under one relation."""

import difflib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor, nn

from distgnn.data.raw_graph import some_of
from distgnn.data.sources.asked_pairs import AskedTriples
from distgnn.graph.catalog import Catalog
from distgnn.graph.graph import SPLITS, Split
from distgnn.graph.schema import NodeType
from distgnn.serving.arguments import as_read_back
from distgnn.serving.asking import NEW_NODES
from distgnn.serving.ids import IdIndex
from distgnn.serving.lists import parts
from distgnn.serving.loaded_export import LoadedExport
from distgnn.serving.recommender import Recommender
from distgnn.system.errors import UserError

_COLUMNS = ("src", "relation", "dst")
_ROW_COST = 64  # a scored triple takes about as much memory as a list of this length
Answer = tuple[Iterator[pa.RecordBatch], dict[str, IdIndex]]  # rows, and the ids of the first one's two ends


class TriplePredictor:
    """The trained decoder on an export. That may be of new data, whose relations are matched to the run's by name."""

    def __init__(self, decoder: nn.Module, trained_on: Catalog, export: LoadedExport) -> None:
        assert trained_on.triples is not None
        self.decoder, self.trained_on, self.export, self.triples = decoder, trained_on, export, trained_on.triples
        self._names = IdIndex("relation", pa.array(list(self.triples.roles), pa.large_string()))
        self._roles = np.array(list(self.triples.roles.values()))

    def checked(self, name: str | None) -> str:
        """The name of a relation or of its reverse. None stands for the only relation."""
        names = [each.name for each in self.triples.relations]
        if name is None and len(names) > 1:
            raise UserError(f"This run has several relations. Set relation to one of {some_of(names)}.")
        if name is not None and name not in self.triples.roles:
            close = difflib.get_close_matches(name, self.triples.roles, 1)
            advice = f'Did you mean "{close[0]}"?' if close else f"Its relations are {some_of(names)}."
            raise UserError(f'This run has no relation "{name}". {advice}')
        return names[0] if name is None else name

    def types_of(self, role: int) -> list[NodeType]:
        """In the export: the node types of a role's anchors and answers."""
        return [self.export.node_type(kind.name) for kind in self.triples.types_of(role)]

    def score(self, asked: AskedTriples, relation: str | None, source: object) -> Answer:
        """`asked` was read from `source`. `relation` is for pairs without one. All ids are checked at once."""
        if asked.relations is None:
            relations = pa.repeat(pa.scalar(self.checked(relation), pa.large_string()), len(asked.src))
        elif relation is None:
            relations = as_read_back(asked.relations, source, self._names)
        else:
            raise UserError("These pairs have a column of relations. Drop that column, or the argument relation.")
        if (places := self._names.positions(relations)).min() < 0:
            self.checked(relations[int(places.argmin())].as_py())
        roles, kinds = self._roles[places], self.export.catalog.schema.node_types
        types, positions = self.triples.role_types[roles], np.empty((len(roles), 2), np.int64)
        for end, ids in enumerate((asked.src, asked.dst)):
            for place in np.unique(types[:, end]):
                rows, index = np.flatnonzero(types[:, end] == place), self.export.index(kinds[place])
                positions[rows, end] = index.require(as_read_back(ids.take(rows), source, index), NEW_NODES)
        batches = (self._scored(roles[x], relations[x], types[x], positions[x]) for x in parts(len(roles), _ROW_COST))
        return batches, {end: self.export.index(kinds[x]) for end, x in zip(("src", "dst"), types[0], strict=True)}

    @torch.no_grad()
    def _scored(self, roles: np.ndarray, names: pa.Array, types: np.ndarray, positions: np.ndarray) -> pa.RecordBatch:
        export, kinds = self.export, self.export.catalog.schema.node_types
        rows = torch.empty(*types.shape, export.width(kinds[0]))
        for place in np.unique(types):
            rows[torch.from_numpy(types == place)] = export.matrix(kinds[place])[positions[types == place]]
        scores = (self.decoder(rows[:, 0], torch.from_numpy(roles)) * rows[:, 1]).sum(1)
        src, dst = (_ids_at([export.index(x) for x in kinds], types[:, end], positions[:, end]) for end in (0, 1))
        return pa.record_batch([src, names.cast(pa.string()), dst, scores.numpy()], names=[*_COLUMNS, "score"])


def _ids_at(indices: Sequence[IdIndex], types: np.ndarray, positions: np.ndarray) -> pa.Array:
    """The ids of nodes of several types."""
    by_type = pa.concat_arrays([index.at(positions[types == place]) for place, index in enumerate(indices)])
    return by_type.take(np.argsort(np.argsort(types, kind="stable")))


def split_of(catalog: Catalog, split: Split) -> Answer:
    """A split's triples by id."""
    assert catalog.triples is not None
    triples, kinds = catalog.triples, catalog.schema.node_types
    indices, starts = [IdIndex(x.name, catalog.ids(x)) for x in kinds], np.array([kind.start for kind in kinds])
    names, rows = pa.array([each.name for each in triples.relations]), triples.splits[split]

    def batch(some: np.ndarray) -> pa.RecordBatch:
        ends = zip(triples.role_types[2 * some[:, 1]].T, some[:, ::2].T, strict=True)
        src, dst = (_ids_at(indices, types, nodes - starts[types]) for types, nodes in ends)
        return pa.record_batch([src, names.take(some[:, 1].copy()), dst], names=_COLUMNS)

    first = {end: indices[place] for end, place in zip(("src", "dst"), triples.role_types[0], strict=True)}
    return (batch(rows[part]) for part in parts(len(rows) or 1, 1)), first


class RelationRecommender(Recommender):
    """The lists under one relation. Its anchors are the users, and its answers the items."""

    def __init__(self, predictor: TriplePredictor, relation: str | None) -> None:
        self._predictor, self._name = predictor, predictor.checked(relation)
        self._role = predictor.triples.roles[self._name]
        super().__init__(predictor.export, self._queries)

    @torch.no_grad()
    def _queries(self, anchors: Tensor) -> Tensor:
        return self._predictor.decoder(anchors, torch.full((len(anchors),), self._role))

    def _take_relation(self) -> None:
        (self._src, self._dst), self._undirected = self._predictor.types_of(self._role), False
        self._exported_pairs, self._seen_pairs = self._export.cached(("pairs", self._role), self._read_pairs)

    def _read_pairs(self) -> tuple[list[np.ndarray], list[np.ndarray]]:
        """Those that the export rests on, and all that are known. The run's own stay known under new data."""
        own, exported = self._predictor.trained_on, self._export.catalog
        assert own.triples is not None and exported.triples is not None
        known = [own.triples.pairs(split, self._role) for split in SPLITS]
        if exported.graph_key == own.graph_key:
            return known[:1], known
        role, pairs = exported.triples.roles.get(self._name), np.concatenate(known)
        new = [np.empty((0, 2), np.int32) if role is None else exported.triples.pairs("train", role)]
        for nodes, before, now in zip(pairs.T, own.triples.types_of(self._role), (self._src, self._dst), strict=True):
            positions = self._export.index(now).positions(own.ids(before).take(nodes - before.start))
            nodes[:] = np.where(positions < 0, -1, now.start + positions)
        return new, [*new, np.unique(pairs[(pairs >= 0).all(1)], axis=0)]

    @property
    def _counts(self) -> np.ndarray:
        return np.bincount(self._exported_pairs[0][:, 1] - self._dst.start, minlength=self._dst.size)

    def _popularity(self) -> Tensor:
        return torch.from_numpy(self._counts).float()[:, None]

    def for_histories(self, *arguments: Any, **keywords: Any) -> Iterator[pa.RecordBatch]:
        raise UserError("This run has learned triples, so it takes no history. Add a new node's with data.append.")
