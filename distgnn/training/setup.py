"""A recipe applied to a graph: all that can be built and checked before any rank starts."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import torch

from distgnn.distributed.world import World
from distgnn.graph.block import Block
from distgnn.graph.catalog import Catalog
from distgnn.graph.graph import StoredGraph
from distgnn.loader.dataloader import DataLoader
from distgnn.loader.features import Placement
from distgnn.models.inputs import InputLayout, InputStore
from distgnn.models.network import ModelSpec, Network
from distgnn.models.stock.model import Graphs
from distgnn.ops.keyed import key_of
from distgnn.sampling.batch import Sampler
from distgnn.sampling.neighbor import InPlaceSampler, Neighborhoods, NeighborSampler
from distgnn.sampling.per_example import Seeds, seed_subgraphs, structure_width
from distgnn.system.errors import UserError
from distgnn.system.machine import share_of_cores
from distgnn.tasks.task import Objective
from distgnn.training.depth import WHOLE_STEPS, is_taken_whole, shaped
from distgnn.training.options import Recipe

_MIN_INTERVAL = 8  # steps between validations; with fewer, noise would stop a run early
_DECAY_OF_ALL, _MOST_DECAY = 10.0, 0.01  # for the loss summed over all examples; for its mean


def _is_ours(choice: object) -> bool:
    """A user's subclass of a task or sampler need not take the keys of its base."""
    return type(choice).__module__.startswith("distgnn.")


@dataclass(frozen=True)
class TrainingSetup:
    recipe: Recipe
    graph: StoredGraph  # for evaluation and export
    training_graph: StoredGraph  # the same, unless the task is inductive

    @cached_property
    def objective(self) -> Objective:
        return self.recipe.task.bind(self.graph)

    @cached_property
    def model(self) -> ModelSpec:
        """The recipe's model, with its depth on this graph."""
        return shaped(self.recipe.model, self.training_graph, self._chooses_fanouts)

    @property
    def _chooses_fanouts(self) -> bool:
        sampler = self.recipe.sampler
        if not isinstance(sampler, NeighborSampler) or sampler.relation_fanouts or sampler.weighted:
            return False
        return sampler.fanouts is None and not sampler.is_temporal(self.graph)

    @property
    def _is_whole(self) -> bool:
        """Whether `auto` takes all neighbors, and with them large batches."""
        return self._chooses_fanouts and is_taken_whole(self.model, self.training_graph)

    @cached_property
    def layout(self) -> InputLayout:
        structure = structure_width(self.recipe.sampler, self.graph)
        weak = () if self.recipe.inductive else self.graph.report.get("weak_features", ())
        layout = self.model.layout(self.graph.schema, self.recipe.inputs, structure, weak)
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
        options = self.recipe.train
        if options.batch_size:
            return options.batch_size
        usual = self.objective.automatic_batch_size(self.recipe.inputs.start == "spectral")
        if not self._is_whole:
            return usual
        steps_per_epoch = -(-WHOLE_STEPS // self.epochs(1))
        return max(usual, -(-self.objective.example_source.num_examples // steps_per_epoch))

    @property
    def weight_decay(self) -> float:
        """`auto` is a fixed Gaussian prior on the weights, which counts for less as the examples grow in number."""
        if (given := self.recipe.train.weight_decay) is not None:
            return given
        return float(f"{min(_DECAY_OF_ALL / max(self.objective.example_source.num_examples, 1), _MOST_DECAY):.2g}")

    def epochs(self, steps_per_epoch: int) -> int:
        return self.recipe.train.epochs or self.objective.automatic_epochs(steps_per_epoch)

    def interval(self, steps_per_epoch: int) -> int:
        """The steps between validations. `auto` is an epoch, or half of one in the short run after a spectral start."""
        if (every := self.recipe.eval.every) is not None:
            return max(1, round(min(every * steps_per_epoch, 2**62)))
        if self.recipe.inputs.start == "spectral":
            return max(_MIN_INTERVAL, -(-steps_per_epoch // 2))
        return -(-_MIN_INTERVAL // steps_per_epoch) * steps_per_epoch

    def validation_sample(self) -> tuple[Objective, int]:
        """The objective that validates during training, and the size of its sample."""
        objective, options = self.objective, self.recipe.eval
        objective = objective.on_sample(options.monitor_sample) if options.monitor_sample else objective
        return objective, min(options.sample, options.monitor_sample or options.sample)

    @cached_property
    def sampler(self) -> Sampler:
        """The recipe's sampler, with the fanouts that the model or the task decides."""
        sampler = self.recipe.sampler
        if isinstance(sampler, NeighborSampler) and sampler.fanouts is None and not sampler.is_temporal(self.graph):
            usual = self.objective.automatic_fanout() if self.model.reads_edges else 0
            return replace(sampler, fanouts=-1 if self._is_whole else usual)
        return sampler

    def computed(self, layers: int, steps_per_epoch: int) -> dict[str, Any]:
        """The value of each computed key that shapes the result. A run stores them, and so outlives their rules."""
        own = getattr(self.sampler, "computed", None) if _is_ours(self.sampler) else None
        sections = {
            "model": {key: self.model.options[key] for key in self.model.automatic},
            "sampler": own(self.training_graph, layers, self.batch_size) if own else {},
            "task": self.objective.computed if _is_ours(self.recipe.task) else {},
            "inputs": {} if self.layout.raw else {"width": self.layout.width},
            "train": {
                "batch_size": self.batch_size,
                "epochs": self.epochs(steps_per_epoch),
                "weight_decay": self.weight_decay,
            },
            "eval": {"every": self.recipe.eval.every or self.interval(steps_per_epoch) / steps_per_epoch},
        }
        sections["train"] |= {"monitor": self.monitor} if self.monitor else {}
        return {f"{name}.{key}": value for name, keys in sections.items() for key, value in keys.items()}

    def network(self, trained_on: Catalog | None = None) -> Network:
        """With the same initial weights on every rank. The head is for this graph, or for that of a trained run."""
        make_head = partial(self.recipe.task.build_head, trained_on=trained_on or self.graph)
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(key_of(self.recipe.seed, "weights"))
            graphs, hidden_features = Graphs(self.training_graph, self.graph), self.recipe.task.hidden_features()
            return Network(self.model, self.layout, graphs, make_head, self._probe, hidden_features)

    def _probe(self, layers: int) -> list[Block]:
        nodes = torch.arange(min(self.graph.num_nodes, 8))
        if subgraphs := seed_subgraphs(self.recipe.sampler, self.graph, layers):
            return subgraphs.sample(Seeds(nodes), 0)[0]
        neighborhoods, blocks = Neighborhoods(self.graph), []
        for _ in range(layers):
            blocks.append(neighborhoods.sample(nodes, [1], 0))
            nodes = blocks[-1].nodes
        return blocks[::-1]

    def input_store(self, world: World, placement: Placement | None = None) -> InputStore:
        return InputStore(self.graph, self.layout, placement or self.recipe.loader.features, world)

    def loader_workers(self, world: World) -> int:
        """On the CPU a worker would only take a core from the step. To get a script's own class it would run it."""
        if (given := self.recipe.loader.workers) is not None:
            return given
        in_script = any(type(part).__module__ == "__main__" for part in (self.sampler, self.objective.example_source))
        return 0 if world.device.type == "cpu" or in_script else min(share_of_cores() - 1, 4)

    def loader(self, layers: int, world: World, in_place: bool = False) -> DataLoader:
        """With `in_place`, the first block may have a source per edge, if the model can read its features so."""
        recipe, graph, options = self.recipe, self.training_graph, self.recipe.loader
        examples = (self.objective if graph.key == self.graph.key else recipe.task.bind(graph)).example_source
        if not examples.num_examples:
            raise UserError("The training split is empty, so there is nothing to learn from.")
        sampler = self.sampler
        at_hand = in_place and world.device.type == "cpu" and (world.size == 1 or options.features != "sharded")
        if type(sampler) is NeighborSampler and at_hand and self.model.reads_in_place(self.layout):
            sampler = InPlaceSampler(**vars(sampler))
        return DataLoader(
            graph,
            examples,
            sampler,
            self.batch_size,
            layers=layers,
            seed=recipe.seed,
            num_workers=self.loader_workers(world),
            prefetch_factor=options.prefetch,
            features=options.features,
            sample_on=options.graph,
            distributed=world,
        )
