"""`inputs.feature_gain=fit`: features count as far as they explain where the spectral start has put their nodes.

A projection is shared by all nodes of a type, so at the table's learning rate it fits noise much faster than their own
rows can correct it. Here each starts as the ridge regression of the rows on the features, and learns at a rate that
grows with the share of their variance that it explains on nodes left out (Golub, Heath and Wahba 1979).
"""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from distgnn.distributed.embedding import ShardedEmbedding
from distgnn.graph.graph import StoredGraph
from distgnn.graph.schema import NodeType
from distgnn.models.inputs import GainedProjection, InputLayer
from distgnn.ops.keyed import key_of, unit_tensor

_FULL_SHARE = 0.15  # features that explain this much get a gain of 1; it falls with the square of the share
_LEAST_GAIN = 0.02
_RANDOM_SHARE = 0.02  # of its row is kept by a node without edges
_SAMPLE, _CHUNK = 2**16, 2**12  # nodes of a type
_WIDEST = 1024  # wider features are first projected at random
_RIDGES = 2.0 ** torch.arange(-12, 16, dtype=torch.float64)  # times the mean eigenvalue


@torch.no_grad()
def start_features(inputs: InputLayer, table: ShardedEmbedding, graph: StoredGraph) -> None:
    """Collective, after the spectral start: set the projections and their gains.

    A node without edges loses its random row, so that its features place it. Such a user is the mean user apart from
    those. An item is not, since the mean item would be on every list.
    """
    target = None if graph.target_relation is None else graph.schema.relations[graph.target_relation]
    users = {target.src} - {target.dst} if target else set()
    for kind, projection in zip(inputs.layout.featured, inputs.projections, strict=True):
        if not isinstance(projection, GainedProjection):
            return
        sketch = _sketch(kind.feature_width)
        gram, products, squares = _moments(table, graph, kind, sketch)
        if (count := float(gram[0, 0])) < 2:
            continue
        mean, mean_row = gram[0, 1:] / count, products[0] / count
        gram, products = gram[1:, 1:] - count * mean.outer(mean), products[1:] - count * mean.outer(mean_row)
        weights, explained = _ridge(gram, products, squares - count * float(mean_row @ mean_row), count)
        gain = min(max((max(explained, 0) / _FULL_SHARE) ** 2, _LEAST_GAIN), 1)
        projection.gain.fill_(gain)
        projection.weight.copy_((weights if sketch is None else sketch.double() @ weights).T / gain)
        projection.centre.copy_(_mean_features(graph, kind))
        shard = table.rows.shard
        own_columns = mean_row[table.grid.columns(table.embedding_dim)].to(shard) * (kind.name in users)
        for rows, nodes in _own(table, kind):
            alone = rows[graph.in_degree[nodes] == 0].to(shard.device)
            shard[alone] = own_columns + _RANDOM_SHARE * shard[alone]


def _sketch(width: int) -> Tensor | None:
    if width <= _WIDEST:
        return None
    return torch.randn(width, _WIDEST, generator=torch.Generator().manual_seed(0)) / _WIDEST**0.5


def _mean_features(graph: StoredGraph, kind: NodeType) -> Tensor:
    features = graph.features(kind.name)
    assert features is not None
    some = slice(None, None, kind.size // _SAMPLE + 1)
    connected = graph.in_degree[kind.start : kind.stop][some, None] > 0
    return torch.from_numpy(features[some].sum(0, np.float64, where=connected) / max(connected.sum(), 1))


def _own(table: ShardedEmbedding, kind: NodeType) -> Iterator[tuple[Tensor, np.ndarray]]:
    """This rank's rows of a type in chunks: their places in its shard, and their nodes."""
    down = table.grid.down
    first = kind.start + (down.rank - kind.start) % down.size
    for start in range(first, kind.stop, _CHUNK * down.size):
        nodes = np.arange(start, min(start + _CHUNK * down.size, kind.stop), down.size)
        yield torch.from_numpy(nodes // down.size), nodes


def _moments(
    table: ShardedEmbedding, graph: StoredGraph, kind: NodeType, sketch: Tensor | None
) -> tuple[Tensor, Tensor, float]:
    """Collective: FᵀF, FᵀX and ‖X‖², for a sample of the nodes with edges. F has a 1 and the features; X the rows."""
    features, grid, width = graph.features(kind.name), table.grid, 1 + min(kind.feature_width, _WIDEST)
    assert features is not None
    gram, products, squares = (
        torch.zeros(shape, dtype=torch.float64) for shape in ((width, width), (width, table.embedding_dim), ())
    )
    for rows, nodes in _own(table, kind):
        drawn = unit_tensor(key_of("feature start"), torch.from_numpy(nodes)).numpy() < _SAMPLE / kind.size
        kept = drawn & (graph.in_degree[nodes] > 0)
        f = torch.from_numpy(features[nodes[kept] - kind.start]).float()
        f = torch.nn.functional.pad(f if sketch is None else f @ sketch, (1, 0), value=1).double()
        x = table.rows.shard[rows[kept].to(table.rows.shard.device)].cpu().double()
        gram += f.T @ f / grid.slices
        products[:, grid.columns(table.embedding_dim)] += f.T @ x
        squares += x.square().sum()
    return grid.world.all_reduce(gram), grid.world.all_reduce(products), float(grid.world.all_reduce(squares))


def _ridge(gram: Tensor, products: Tensor, squares: float, count: float) -> tuple[Tensor, float]:
    """From centred moments: the weights with the least generalised cross-validation error, and their R² by it."""
    variances, axes = torch.linalg.eigh(gram)
    variances, along = variances.clamp(min=0), axes.T @ products
    ridges = _RIDGES[:, None] * variances.mean().clamp(min=1e-12)
    residuals = squares - (along.square().sum(1) * (variances + 2 * ridges) / (variances + ridges) ** 2).sum(1)
    free = (count - 1 - (variances / (variances + ridges)).sum(1)) / (count - 1)
    errors = torch.where(free > 0.1, residuals / free**2, torch.inf)  # near an exact fit the estimate is 0 / 0
    best = int(errors.argmin())
    return axes @ (along / (variances + ridges[best])[:, None]), 1 - float(errors[best]) / max(squares, 1e-30)
