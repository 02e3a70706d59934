"""Refusing a run that cannot fit in the host's memory, before it starts. The estimates are lower bounds.

A full GPU raises an error. A full host kills the process instead, perhaps after hours.
"""

import os
from contextlib import suppress

import torch
from torch.nn.parameter import is_lazy

from distgnn.distributed.world import launched
from distgnn.loader.dataloader import DataLoader
from distgnn.models.network import Network
from distgnn.system.machine import Device, local_size, usable_gpus
from distgnn.system.memory import PROCESS_BYTES, require_memory
from distgnn.training.setup import TrainingSetup

_FEW_WEIGHTS = 2**24  # a smaller model's weights are not counted, since counting takes a second


class MemoryCheck:
    def __init__(self, setup: TrainingSetup, ranks: int, device: Device) -> None:
        """`ranks` are those that will be started on this host. In a rank that runs already, its job's count."""
        self._setup, self._options = setup, setup.recipe.train
        self._ranks = int(os.environ["WORLD_SIZE"]) if launched() else ranks
        self._ranks_here = local_size() if launched() else ranks
        self._on_cpu = device == "cpu" or not usable_gpus()
        hidden = setup.model.options.get("hidden")
        self._hidden = hidden if isinstance(hidden, int) else setup.layout.width

    def check_model(self) -> None:
        """Call before the network is built."""
        layout, here = self._setup.layout, self._ranks_here
        require_memory(here * PROCESS_BYTES, f"{here:,} ranks on this host", "Lower launch.nproc.")
        table = 0
        if self._on_cpu or self._setup.recipe.loader.table == "host":
            parts = 3 if self._options.table_optimizer == "adam" else 2
            table = 4 * parts * layout.width * layout.table_rows * here // self._ranks
        require_memory(
            table,
            f"An embedding table of {layout.table_rows:,} rows of width {layout.width:,}, with its optimiser's state,",
            "Lower inputs.width (by default model.hidden), set train.table_optimizer=adagrad, or use more hosts.",
        )
        # Saving a checkpoint copies the weights, and Adam's two moments with them.
        has_moments = self._options.optimizer.lower().startswith("adam") and self._options.encoder_lr != 0
        copies = 1 if not self._on_cpu else 6 if has_moments else 2
        weights = self._count_weights()
        require_memory(
            table + 4 * copies * weights * here,
            f"Training a model of {weights:,} weights" + f" on each of {here} ranks" * (here > 1),
            "Lower model.hidden, model.layers or inputs.width.",
        )

    def _count_weights(self) -> int:
        layout, model = self._setup.layout, self._setup.model
        count = 0 if layout.raw else layout.width * sum(kind.feature_width for kind in layout.featured)
        layers = model.options.get("layers")
        matrices = (layers if isinstance(layers, int) else 1) * len(layout.schema.relations)
        if matrices * self._hidden * max(self._hidden, layout.model_width) >= _FEW_WEIGHTS:
            with suppress(RuntimeError, TypeError), torch.device("meta"):  # a user's constructor may read its tensors
                count += sum(x.numel() for x in model.construct(layout).parameters() if not is_lazy(x))
        return count

    def check_batch(self, network: Network, loader: DataLoader) -> None:
        """Estimate a step from a rank's share of the first batch: layer outputs, and the loss's rows and gradient."""
        if not self._on_cpu:
            return
        batches = loader.dataset.batches
        batch = batches.sample(0, slice(0, max(batches.global_size(0) // self._ranks, 1)))
        outputs = sum(block.num_dst for block in batch.blocks)
        entries = sum(len(examples.nodes) for examples in batch.examples)
        value_bytes = 2 if self._options.precision == "bfloat16" else 4
        needed = value_bytes * outputs * min(self._hidden, network.width) + 2 * 4 * entries * network.width
        require_memory(
            needed * min(self._ranks_here, batches.global_size(0)),
            f"A step with {outputs + entries:,} embeddings of width {network.width:,}",
            "Lower train.batch_size, task.negatives, sampler.fanouts (or the subgraphs' size), or the model's size.",
        )
