"""All dense parameters of a run in one module: the input layer, the model, and the task's head."""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from distgnn.graph.block import Block
from distgnn.graph.graph import StoredGraph
from distgnn.graph.schema import Schema
from distgnn.models.inputs import InputBatch, InputLayer, InputLayout, InputOptions, lay_out
from distgnn.models.layer import Dropout
from distgnn.models.model import READOUTS, Model, as_model
from distgnn.models.stock.bare import takes_block, wrap_bare_layers
from distgnn.models.stock.calling import has_stock_forward, metadata_of
from distgnn.models.stock.model import MANUAL, Graphs, StockModel
from distgnn.models.view import View
from distgnn.ops import Gathered
from distgnn.ops.gathered import dense
from distgnn.system.errors import UserError

# Called with a layer's index and the rows before it. It gives the layer's input, and the seeds' rows for the readout.
Between = Callable[[int, Tensor | Gathered], tuple[Tensor | Gathered, Tensor | None]]
CONTEXT = ("in_width", "schema")  # given to a model's constructor if it names them
PYG_CONTEXT = ("in_channels", "metadata")  # the same under PyG's names, given if it has no other value for them


def context_of(cls: type, options: Mapping[str, Any]) -> tuple[str, ...]:
    """The arguments of a model's constructor that come from the graph."""
    named = inspect.signature(cls).parameters
    needed = [name for name in PYG_CONTEXT if name in named and named[name].default is named[name].empty]
    return *(name for name in CONTEXT if name in named), *(name for name in needed if name not in options)


@dataclass(frozen=True)
class ModelSpec:
    """A model's class and the options of its constructor."""

    cls: type
    options: dict[str, Any]
    automatic: tuple[str, ...] = ()  # the options that are `auto`. Until the graph is known they have usual values

    @property
    def reads_edges(self) -> bool:
        return as_model(self.cls).reads_edges

    def layout(self, schema: Schema, inputs: InputOptions, structure: int, weak: Sequence[str]) -> InputLayout:
        cls, hidden = as_model(self.cls), self.options.get("hidden", self.options.get("hidden_channels"))
        width = hidden if isinstance(hidden, int) else 64
        weak = weak if cls.embeds_weak_features and not structure else ()
        return lay_out(schema, inputs, width, cls.wants_embeddings, structure, weak)

    def reads_in_place(self, layout: InputLayout) -> bool:
        """Whether the first layer gets the stored features as they are, and only sums its sources' rows."""
        return layout.raw and as_model(self.cls).reads_in_place(self.options, layout.model_width)

    def construct(self, layout: InputLayout) -> nn.Module:
        """A Model or, if the class has PyG's kind of `forward` and no layer that takes a Block, the plain module."""
        values = (layout.model_width, layout.schema, layout.model_width, metadata_of(layout.schema))
        context = dict(zip(CONTEXT + PYG_CONTEXT, values, strict=True))
        options = self.options | {name: context[name] for name in context_of(self.cls, self.options)}
        if has_stock_forward(self.cls) and Model not in self.cls.__mro__:
            module: nn.Module = self.cls(**options)
            layers = getattr(module, "layers", None)
            if not (isinstance(layers, nn.ModuleList) and any(map(takes_block, layers))):
                return module
        return as_model(self.cls)(**options)

    def build(self, layout: InputLayout, graphs: Graphs) -> Model:
        if not isinstance(model := self.construct(layout), Model):
            return _covering_targets(StockModel(model, layout.model_width, graphs), graphs.evaluation)
        layers, readout = getattr(model, "layers", None), model.readout
        if not isinstance(layers, nn.ModuleList) or not len(layers):
            raise UserError(
                f"{self.cls.__name__} must be an nn.Module with forward(x, edge_index), or one whose `layers` is an "
                f"nn.ModuleList, each called as layer(block, h). {MANUAL} and docs/writing-a-model.md have examples."
            )
        if not callable(readout) and readout not in READOUTS:
            raise UserError(f"{self.cls.__name__}.readout is {readout!r}. Use {', '.join(READOUTS)} or a method.")
        wrap_bare_layers(model, graphs)
        return model


def _covering_targets(model: StockModel, graph: StoredGraph) -> StockModel:
    """A node type that a model returns nothing for gets zeros, from which a task could not learn."""
    relation = None if graph.target_relation is None else graph.schema.relations[graph.target_relation]
    returned = model.replay.trace.outputs
    relations = graph.triples.relations if graph.triples else [relation] if relation else []
    for name in [end for each in relations for end in (each.src, each.dst)] or [graph.target_type or ""]:
        if name and model.replay.typed and name not in returned:
            raise UserError(
                f'The task needs embeddings of "{name}", but {model.name} returns those of '
                f"{', '.join(map(str, returned)) or 'no type'}. Return a dict that has it. If no relation leads to "
                "that type, set data.directed=false."
            )
    return model


def checked_output(output: Tensor, block: Block, layer: str) -> Tensor:
    if output.dim() != 2 or len(output) != block.num_dst:
        raise UserError(
            f"{layer} returned shape {tuple(output.shape)}. "
            f"It must return a matrix with a row per destination node (block.num_dst is {block.num_dst})."
        )
    return output


class Network(nn.Module):
    """Training calls `forward`; inference calls the same `inputs`, `layer` and `model.read_out`, layer by layer."""

    def __init__(
        self,
        spec: ModelSpec,
        layout: InputLayout,
        graphs: Graphs,
        make_head: Callable[[int], nn.Module],
        probe: Callable[[int], list[Block]],
        feature_dropout: float = 0.0,
    ) -> None:
        """`probe(layers)` gives the blocks of any small batch. They are used to find the width of the embeddings."""
        super().__init__()
        self.inputs = InputLayer(layout)
        self.feature_dropout = Dropout(feature_dropout, name="features")  # not applied to `Block.structure`
        self.model = spec.build(layout, graphs)
        self.depth = len(self.model.layers)
        self._view = View()
        self.probe_blocks = probe(self.depth)
        x = torch.zeros(self.probe_blocks[0].num_src, layout.model_width)
        self.input_widths: list[int] = []  # of each layer

        def note_width(index: int, h: Any) -> tuple[Tensor, None]:
            self.input_widths.append(h.shape[1])
            return h, None

        with torch.no_grad():
            self.width = self.eval().encode(self.probe_blocks, x, note_width).shape[1]
        self.train()
        self.head = make_head(self.width)

    @property
    def reads_all(self) -> bool:
        """Whether more than the last layer's output is needed."""
        return self._view.with_layers or self.model.readout != "last"

    @contextmanager
    def viewed(self, view: View) -> Iterator[None]:
        """Within this, `encode` computes that view."""
        self._view = view
        try:
            yield
        finally:
            self._view = View()

    def parts(self, rows: Tensor) -> list[Tensor]:
        """Split a view's rows into the embeddings and, if it has them, the input and each layer's output."""
        widths = [self.width, *self.input_widths]
        return [rows] if rows.shape[1] == self.width else list(rows.split([*widths, rows.shape[1] - sum(widths)], 1))

    def layer(self, index: int, block: Block, h: Tensor | Gathered) -> Tensor:
        layer, name = self.model.layers[index], f"Layer {index} of {type(self.model).__name__}"
        try:
            output = layer(block, h if self.model.takes_gathered else dense(h))
        except (AttributeError, TypeError, ValueError) as error:
            if not type(layer).__module__.startswith(("torch_geometric.", "torch.nn.")):
                raise
            raise UserError(
                f"{name} is a {type(layer).__name__}, which cannot be called as layer(block, h) with distgnn's Block. "
                "Each entry of `layers` is one hop. Put it into a module whose forward(block, h) calls it, or give "
                f"the model a forward(x, edge_index). See {MANUAL}."
            ) from error
        return checked_output(output, block, name)

    def encode(self, blocks: Sequence[Block], h: Tensor | Gathered, between: Between | None = None) -> Tensor:
        """Run the model on the first block's input rows."""
        seeds, view, key, outputs = blocks[-1].num_dst, self._view, blocks[0].key, []
        for index, block in enumerate(blocks):
            h, own = between(index, h) if between else (h, None)
            if index or self.reads_all:
                outputs.append(dense(h if len(h) == seeds else h[:seeds]) if own is None else own)
            block = view.block(block, key)
            output = self.layer(index, block.keyed(key + view.number) if self.model.shares_key else block, h)
            h = view.output(block, output)
        outputs.append(dense(h))
        pooled = blocks[-1].owner is not None
        result = self.model.pool_subgraphs(blocks[-1], outputs) if pooled else self.model.read_out(outputs)
        return torch.cat([result, *(x[: len(result)] for x in outputs)], 1) if view.with_layers else result

    def forward(self, blocks: Sequence[Block], input_batch: InputBatch, embeddings: Tensor) -> Tensor:
        """The embeddings of the last block's destinations. The task applies its head to them."""
        layout, structure = self.inputs.layout, blocks[0].structure
        if structure is None:
            return self.encode(blocks, self.inputs(input_batch, embeddings))
        if not layout.featured and not layout.embedded:
            return self.encode(blocks, structure)
        own = self.feature_dropout(blocks[0], self.inputs(input_batch, embeddings))
        return self.encode(blocks, torch.cat([dense(own), structure], 1))

    @property
    def depends_on_ranks(self) -> list[str]:
        """The kinds of module in it whose results depend on which examples share a rank."""
        kinds = (nn.modules.dropout._DropoutNd, nn.modules.batchnorm._BatchNorm)
        stock = [m for m in self.modules() if isinstance(m, StockModel)]
        keyed = {m for model in stock for m in model.modules() if isinstance(m, nn.Dropout)}
        others = [m for m in self.modules() if isinstance(m, kinds) and m not in keyed]
        found = {type(m).__name__ for m in others if getattr(m, "p", 1) > 0}
        return sorted(found | {f"the random draws of {model.name}" for model in stock if model.draws})
