"""`StockModel`: a module with PyG's kind of `forward`, cut into layers."""

from collections.abc import Iterator
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from itertools import product

import torch
from torch import Tensor, nn

from distgnn.graph.block import Block
from distgnn.graph.graph import StoredGraph
from distgnn.models.model import Model
from distgnn.models.stock.calling import Subgraph, is_typed, require_known_relations
from distgnn.models.stock.degrees import InDegrees
from distgnn.models.stock.intercepting import intercept
from distgnn.models.stock.probe import ProbeGraph, agree
from distgnn.models.stock.replay import Replay
from distgnn.models.stock.tracing import Trace, rows_by_kind, trace
from distgnn.system.errors import UserError

MANUAL = "docs/stock-models.md"


@dataclass(frozen=True)
class Graphs:
    """The graphs that a model's blocks come from. They differ only if the task is inductive."""

    training: StoredGraph
    evaluation: StoredGraph


class StockModel(Model):
    """Its layers together compute what `module` computes on the whole graph. A module for which they do not is refused.

    `draws` says whether it takes random numbers from torch's generator, which differ with the number of ranks.
    """

    shares_key = True

    def __init__(self, module: nn.Module, in_width: int, graphs: Graphs) -> None:
        super().__init__()
        self.module, self.name = module.eval(), type(module).__name__
        self._degrees = {True: InDegrees(graphs.training), False: InDegrees(graphs.evaluation)}
        probe, typed = ProbeGraph(graphs.evaluation, in_width), is_typed(module)
        require_known_relations(module, probe.schema)
        self._initialize(probe, typed)
        intercept(module)
        state = deepcopy(module.state_dict())
        self.replay, self.draws = self._checked(trace(module, probe, typed), probe, typed, state)
        module.load_state_dict(state)
        self.layers = nn.ModuleList(_Layer(self, index) for index in range(self.replay.trace.depth))
        self.train()

    def compute(self, layer: int, block: Block, h: Tensor) -> Tensor:
        return self.replay.layer(layer, block, h, self._degrees[self.training])

    @torch.no_grad()
    def _initialize(self, probe: ProbeGraph, typed: bool) -> None:
        """The first forward pass, which gives lazy parameters their shapes."""
        for layer in self.module.modules():
            if getattr(layer, "cached", False):  # it would keep the first graph's edges for good
                layer.cached = False  # type: ignore[assignment]
        try:
            _forward(self.module, probe, typed)
        except Exception as error:
            raise UserError(
                f"{self.name}.forward fails on a small graph whose nodes have {probe.x.shape[1]} inputs: "
                f"{type(error).__name__}: {error}\nIt gets x and edge_index, and edge_weight, edge_attr and edge_type "
                f"if the data has them. Its constructor gets that width as in_channels. See {MANUAL}."
            ) from error
        for parameter in filter(nn.parameter.is_lazy, self.module.parameters()):  # in a layer that is never called
            parameter.materialize((0,))

    @torch.no_grad()
    def _checked(self, traced: Trace, probe: ProbeGraph, typed: bool, state: dict[str, Tensor]) -> tuple[Replay, bool]:
        """The quickest replay that gives the plain forward pass, and whether training draws from torch's generator."""
        module, graph = self.module, Subgraph(probe.block(), typed)
        module.load_state_dict(state)
        expected, again = (graph.merge(rows_by_kind(_forward(module, probe, typed), traced.outputs)) for _ in range(2))
        if not agree(again, expected):
            raise UserError(
                f"{self.name} gives another result each time, even in evaluation mode. Use nn.Dropout in place of "
                "F.dropout, or pass training=self.training; to_hetero needs nn.Dropout."
            )
        for lean, bipartite in product((True, False), repeat=2):
            replay, degrees = Replay(module, traced, typed, lean, bipartite), InDegrees(probe)
            layers = [partial(replay.layer, index, degrees=degrees) for index in range(traced.depth)]
            with suppress(Exception):  # the model's code cannot bear this shortcut
                module.eval().load_state_dict(state)
                if agree(probe.layer_by_layer(layers), expected):
                    module.train()
                    before, h = torch.get_rng_state(), probe.layer_by_layer(layers)
                    if all(x.isfinite().all() for x in (h, *module.buffers())):
                        return replay, not torch.equal(before, torch.get_rng_state())
        raise UserError(
            f"{self.name} cannot be trained on sampled neighborhoods: computed one layer at a time, it does not give "
            "what it gives on a whole graph. That happens if it pools, attends or normalises over all nodes (as PyG's "
            "LayerNorm does without mode='node'), counts degrees by itself (GCNConv may), or passes messages outside "
            f"a layer that takes edge_index. See {MANUAL}."
        )


def _forward(module: nn.Module, probe: ProbeGraph, typed: bool) -> object:
    graph = Subgraph(probe.block(), typed)
    return graph.call(module, graph.split(probe.x.clone()))


class _Layer(nn.Module):
    """It holds no parameters: they stay in the stock model, under their own names."""

    def __init__(self, model: StockModel, index: int) -> None:
        super().__init__()
        self._compute = partial(model.compute, index)
        self._hops = [hop.module for hop in model.replay.trace.hops if hop.layer == index]

    def forward(self, block: Block, h: Tensor) -> Tensor:
        return self._compute(block, h)

    def parameters(self, recurse: bool = True) -> Iterator[nn.Parameter]:
        """Those that its hops apply, from which the cost of a step is estimated."""
        return (parameter for hop in self._hops for parameter in hop.parameters())
