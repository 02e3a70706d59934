"""Loading a trained model for another graph: dense weights by name, and embedding rows by the user's ids."""

import re
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from distgnn.graph.catalog import Catalog
from distgnn.graph.encoders import read_encoders
from distgnn.graph.graph import StoredGraph
from distgnn.graph.schema import NodeType
from distgnn.models.inputs import InputLayout
from distgnn.models.network import Network
from distgnn.ops import spmm
from distgnn.sampling.neighbor import Neighborhoods
from distgnn.system.errors import UserError
from distgnn.tasks.task import split_head
from distgnn.training.checkpoint import Checkpoint

_READS_INPUTS = re.compile(r"inputs\.|model\.layers\.0\.")
_NEIGHBORS = 256  # of an unseen node, at most, that its row is the mean of


@dataclass(frozen=True)
class Trained:
    checkpoint: Checkpoint
    catalog: Catalog


def inherit_weights(
    network: Network, trained: Trained, graph: StoredGraph, layout: InputLayout, warm_start: bool = False
) -> None:
    """Take all dense weights under the task's head. They must have the same names and shapes.

    In a warm start from a run without feature encoders, the features are encoded anew and may get other columns. The
    weights that read them then keep their initial values.
    """
    checkpoint, catalog = trained.checkpoint, trained.catalog
    stored, own = (split_head(state)[0] for state in (checkpoint.dense("network", network), network.state_dict()))
    wanted = own.keys() | stored.keys()
    if warm_start and not catalog.encoders.fitted and read_encoders(graph.path).fitted:
        reading = {name for name in wanted if _READS_INPUTS.match(name)}
        if any(name not in stored or name not in own or stored[name].shape != own[name].shape for name in reading):
            wanted -= reading
    where = f"The model in {checkpoint.path.parent.parent} does not fit"
    for name in sorted(wanted):
        there, here = (tuple(state[name].shape) if name in state else "absent" for state in (stored, own))
        if there != here:
            advice = "Use its model keys, its features and, if it had sampler=ego, that too."
            if layout.structure and layout.featured:
                advice += " If it has seen no features, set inputs.use=structure."
            raise UserError(f"{where}: {name} is {there} there and {here} here. {advice}")
    if checkpoint.first_rows and layout.embedded and checkpoint.table_width != layout.width:
        raise UserError(f"{where}: its embeddings are {checkpoint.table_width} wide, and these {layout.width}.")
    if wanted and len(graph.schema.relations) > 1 and catalog.schema.relations != graph.schema.relations:
        there, here = (", ".join(r.name for r in schema.relations) for schema in (catalog.schema, graph.schema))
        raise UserError(f"{where}: its relations are {there}, and these are {here}.")
    network.load_state_dict({name: stored[name] for name in wanted}, strict=False)


def inherit_head(network: Network, trained: Trained, graph: StoredGraph) -> None:
    """Take the head's parameters too, if it is the same head for the same classes. Its buffers are fitted anew."""
    stored, own = split_head(trained.checkpoint.dense("network"))[1], dict(network.head.named_parameters())
    if graph.triples and (before := trained.catalog.triples):
        return _inherit_roles(own["vectors"], graph.triples.roles, stored["vectors"], before.roles)
    same = all(name in stored and stored[name].shape == x.shape for name, x in own.items())
    if same and trained.catalog.classes == graph.classes:
        network.head.load_state_dict({name: stored[name] for name in own}, strict=False)


@torch.no_grad()
def _inherit_roles(vectors: Tensor, roles: dict[str, int], stored: Tensor, stored_roles: dict[str, int]) -> None:
    """A decoder's vectors go by the relations' names. A new relation keeps its random ones."""
    if shared := [name for name in roles if name in stored_roles]:
        vectors[[roles[name] for name in shared]] = stored[[stored_roles[name] for name in shared]].to(vectors)


def inherit_calibration(network: Network, checkpoint: Checkpoint) -> None:
    """For a refit, which has no validation data: take the head's buffers from the phase that had."""
    stored = split_head(checkpoint.dense("network"))[1]
    network.head.load_state_dict({name: stored[name] for name, _ in network.head.named_buffers()}, strict=False)


def changed_features(trained: Trained, graph: StoredGraph, layout: InputLayout) -> str | None:
    """A sentence, if a type's feature columns mean something else than they did in training."""
    before, now = trained.catalog.encodings, graph.report["encodings"]
    for kind in layout.featured:
        if before.get(kind.name, now[kind.name]) != now[kind.name]:
            return f'The features of "{kind.name}" have other columns, categories or positions than the model has seen.'
    return None


def trained_rows(trained: Trained, graph: StoredGraph, kind: NodeType) -> np.ndarray:
    """For each node of one of the graph's types, the row that its id has in the checkpoint's table, or -1."""
    old = trained.catalog.schema.node_type(kind.name)
    positions = trained.catalog.positions(old, graph.ids(kind.name))
    # A node that had no edge still has its random row. If it has edges now, it counts as unseen, unless examples
    # see only their past: an input must not show whether the node gets edges later.
    has_edges = graph.history is None and graph.in_degree[kind.start : kind.stop] > 0
    stale = ~trained.catalog.connected[old.start + positions] & has_edges
    return np.where((positions < 0) | stale, -1, positions + trained.checkpoint.first_rows[kind.name])


class InheritedRows:
    """Rows of a new table. A trained id keeps its row, and another gets the mean of its trained neighbors'.

    Without `from_neighbors`, and where it has none, it gets `otherwise`. A mean over later edges would leak.
    """

    def __init__(
        self,
        trained: Trained,
        graph: StoredGraph,
        layout: InputLayout,
        otherwise: Callable[[Tensor], Tensor],
        from_neighbors: bool = True,
    ) -> None:
        self._checkpoint, self._otherwise = trained.checkpoint, otherwise
        self._neighborhoods = Neighborhoods(graph) if from_neighbors else None
        self._nodes = torch.cat([torch.arange(0), *(torch.arange(kind.start, kind.stop) for kind in layout.embedded)])
        stored_rows = np.full(graph.num_nodes, -1)
        for kind in layout.embedded:
            if kind.name in trained.checkpoint.first_rows:
                stored_rows[kind.start : kind.stop] = trained_rows(trained, graph, kind)
        self._stored_rows = torch.from_numpy(stored_rows)
        self.matched = int((stored_rows >= 0).sum())

    def __call__(self, rows: Tensor) -> Tensor:
        values, nodes = self._otherwise(rows), self._nodes[rows]
        if not self.matched:
            return values
        stored = self._stored_rows[nodes]
        values[stored >= 0] = self._checkpoint.rows(stored[stored >= 0])
        if self._neighborhoods is None:
            return values
        for unseen in (stored < 0).nonzero().squeeze(1).split(4096):
            block = self._neighborhoods.sample(nodes[unseen], [_NEIGHBORS], 0)
            sources = self._stored_rows[block.nodes]
            block = block.select(sources[block.indices] >= 0)
            means = spmm(block, "copy", "mean", self._checkpoint.rows(sources.clamp(min=0)))
            reached = block.indptr.diff() > 0
            values[unseen[reached]] = means[reached]
        return values
