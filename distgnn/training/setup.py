"""A recipe applied to a graph: all that can be settled, and found wrong, before any rank starts."""

from dataclasses import dataclass
from functools import cached_property

import torch

from distgnn.errors import UserError
from distgnn.graph.block import Block
from distgnn.graph.graph import Graph
from distgnn.models.features import room_on
from distgnn.models.inputs import InputLayout
from distgnn.models.network import Network
from distgnn.ops.keyed import key_of
from distgnn.sampling.adjacency import CPU, adjacency_bytes
from distgnn.sampling.batch import Setting
from distgnn.sampling.loader import Steps
from distgnn.sampling.neighbor import Neighborhoods
from distgnn.tasks.task import Objective
from distgnn.training.options import Recipe


@dataclass(frozen=True)
class TrainingSetup:
    recipe: Recipe
    graph: Graph  # for evaluation and export
    training_graph: Graph  # the same, unless the task is inductive

    @cached_property
    def objective(self) -> Objective:
        return self.recipe.task.bind(self.graph)

    @cached_property
    def layout(self) -> InputLayout:
        layout = self.recipe.model.layout(self.graph.schema, self.recipe.inputs)
        if self.training_graph.key != self.graph.key and layout.embedded:
            raise UserError(
                f'task.inductive=true cannot learn an embedding for each "{layout.embedded[0].name}" node, since '
                "training sees only some of them. Give them features, and set inputs.use=features."
            )
        return layout

    @cached_property
    def monitor(self) -> str | None:
        """The validation metric that picks the best model, or None without validation data."""
        wanted, metrics = self.recipe.train.monitor, self.objective.metrics
        if wanted is not None and wanted not in metrics:
            raise UserError(f"train.monitor is {wanted}, but this task's metrics are {', '.join(metrics)}.")
        return (wanted or metrics[0]) if self.objective.size("val") else None

    @property
    def batch_size(self) -> int:
        """By default an epoch has 32 to 64 steps, within 256 to 8,192 examples a step."""
        automatic = 1 << max(self.objective.num_examples // 64, 1).bit_length()
        return self.recipe.train.batch_size or min(max(automatic, 256), 8192)

    def network(self, num_outputs: int | None) -> Network:
        """With the same initial weights on every rank."""
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(key_of(self.recipe.seed, "weights"))
            return Network(self.recipe.model, self.layout, num_outputs, self._probe)

    def _probe(self, layers: int) -> list[Block]:
        neighborhoods, blocks = Neighborhoods(self.graph), []
        nodes = torch.arange(min(self.graph.num_nodes, 8))
        for _ in range(layers):
            blocks.append(neighborhoods.sample(nodes, torch.tensor([1]), 0))
            nodes = blocks[-1].nodes
        return blocks[::-1]

    def steps(self, layers: int, device: torch.device) -> Steps:
        recipe, graph = self.recipe, self.training_graph
        example_sampler = self.objective if graph.key == self.graph.key else recipe.task.bind(graph)
        if not example_sampler.num_examples:
            raise UserError("The training split is empty, so there is nothing to learn from.")
        resident = recipe.loader.graph == "auto" and adjacency_bytes(graph) < room_on(device)
        setting = Setting(graph, example_sampler, layers, self.batch_size, recipe.seed)
        return Steps(recipe.sampler, setting, device if resident else CPU)
