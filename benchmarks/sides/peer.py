"""What the peers share: GraphSAGE around each one's own layer, and the plain training step."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, dropout

from benchmarks.spec import (
    CLASSES,
    DROPOUT,
    HIDDEN,
    LR,
    RELATIONS,
    TYPED_WIDTH,
    Spec,
    Step,
    sage_weights,
    typed_weights,
)

INFERENCE_BATCH = 8192


def tensor(spec: Spec, name: str) -> Tensor:
    return torch.from_numpy(spec.array(name))


def node_data(spec: Spec) -> tuple[Tensor, Tensor, Tensor]:
    """Features, labels, and whether each node trains."""
    labels = tensor(spec, "labels").long()
    trains = torch.zeros(len(labels), dtype=torch.bool).index_fill_(0, tensor(spec, "train_nodes").long(), True)
    return tensor(spec, "features-0"), labels, trains


def endless(loader: Iterable[Any]) -> Iterator[Any]:
    while True:
        yield from loader


class SAGE(nn.Module):
    def __init__(self, spec: Spec, make: Callable[[int, int], nn.Module], own: str, neighbors: str) -> None:
        """`own` and `neighbors` name the two linear maps in a layer that `make` builds."""
        super().__init__()
        *weights, head = map(torch.from_numpy, sage_weights())
        self.layers = nn.ModuleList(make(weight.shape[1] // 2, HIDDEN) for weight in weights)
        self.head = nn.Linear(HIDDEN, CLASSES)
        for parameter in self.parameters():
            parameter.data.zero_()
        self.head.weight.data.copy_(head)
        for layer, weight in zip(self.layers, weights, strict=True):
            for name, half in zip((own, neighbors), weight.chunk(2, 1), strict=True):
                getattr(layer, name).weight.data.copy_(half)
        self.to(spec.device)

    def after(self, index: int, h: Tensor) -> Tensor:
        return h if index == len(self.layers) - 1 else dropout(h.relu_(), DROPOUT, self.training)


class RGCN(nn.Module):
    def __init__(self, spec: Spec, make: Callable[[], nn.Module], matrices: Callable[[Any], Tensor]) -> None:
        """`make` builds a layer with no term for the node itself, and `matrices` finds its [relations, in, out]."""
        super().__init__()
        *weights, head = map(torch.from_numpy, typed_weights())
        self.layers = nn.ModuleList(make() for _ in weights)
        self.own = nn.ModuleList(nn.Linear(TYPED_WIDTH, TYPED_WIDTH) for _ in weights)
        self.head = nn.Linear(TYPED_WIDTH, CLASSES)
        for parameter in self.parameters():
            parameter.data.zero_()
        self.head.weight.data.copy_(head)
        for layer, own, weight in zip(self.layers, self.own, weights, strict=True):
            own.weight.data[:], matrices(layer).data[:] = weight[:, :TYPED_WIDTH], weight[:, TYPED_WIDTH:].T
        self.to(spec.device)

    def after(self, index: int, h: Tensor, of_neighbors: Tensor) -> Tensor:
        h = self.own[index](h[: len(of_neighbors)]) + of_neighbors
        return h if index == len(self.layers) - 1 else dropout(h.relu_(), DROPOUT, self.training)


def relation_counts(spec: Spec) -> tuple[Tensor, Tensor]:
    """Computed once: per edge, its destination's edges of its relation; per node, its relations, or 1."""
    degrees = tensor(spec, "indptr").diff()
    keys = torch.repeat_interleave(degrees) * RELATIONS + tensor(spec, "relation")
    distinct, group, sizes = keys.unique(return_inverse=True, return_counts=True)
    return sizes[group].float(), (distinct // RELATIONS).bincount(minlength=len(degrees)).clamp(min=1).float()


def training(spec: Spec, model: nn.Module, loader: Iterable[Any], loss_of: Callable[[Any], Tensor]) -> Step:
    batches = endless(loader)
    optimizer = torch.optim.Adam(model.parameters(), LR, **({"fused": True} if torch.__version__ >= "2.4" else {}))

    def step() -> dict[str, Any]:
        batch = next(batches)
        with torch.autocast(spec.device, torch.bfloat16, enabled=spec.bfloat16):
            loss = loss_of(batch)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return {"loss": loss.detach()}

    return step


def counting(loader: Iterable[Any], edges: Callable[[Any], int]) -> Step:
    batches = endless(loader)
    return lambda: {"edges": edges(next(batches))}


def layer_by_layer(
    model: SAGE, x: Tensor, labels: Tensor, chunks: Callable[[nn.Module, Tensor], Iterable[Tensor]]
) -> Step:
    """`chunks(layer, h)` gives a layer's output for all nodes, in order."""

    @torch.no_grad()
    def step() -> dict[str, Any]:
        h = x
        model.eval()
        for index, layer in enumerate(model.layers):
            out, done = h.new_empty(len(h), HIDDEN), 0
            for chunk in chunks(layer, h):
                out[done : done + len(chunk)] = model.after(index, chunk)
                done += len(chunk)
            h = out
        return {"loss": lambda: cross_entropy(model.head(h[::100]), labels[::100].to(h.device)).detach()}

    return step
