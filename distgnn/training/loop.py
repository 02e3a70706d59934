"""The training loop, the same for every model, sampler and task, on any number of ranks."""

import logging
import sys
import time
from collections.abc import Callable, Generator
from contextlib import closing
from functools import cached_property
from pathlib import Path

import numpy as np

from distgnn.distributed.routing import fill
from distgnn.distributed.world import World
from distgnn.inference.infer import evaluating
from distgnn.inference.passes import Pass, outputs_of, pass_for
from distgnn.inference.scratch import Scratch
from distgnn.loader.batch import Batch
from distgnn.system.errors import Interrupted
from distgnn.system.signals import stop_requests
from distgnn.tasks.task import Objective
from distgnn.training.checkpoint import Checkpoint, Checkpoints, Progress
from distgnn.training.clock import Clock
from distgnn.training.monitor import Monitor
from distgnn.training.optimizer import rate_factor
from distgnn.training.profiling import traced
from distgnn.training.setup import TrainingSetup
from distgnn.training.spectral import start_spectrally
from distgnn.training.step import TrainStep
from distgnn.training.warm_start.transfer import InheritedRows, Trained, changed_features, inherit_head, inherit_weights

log = logging.getLogger(__name__)


class Trainer:
    """All ranks call the same methods in the same order."""

    def __init__(self, setup: TrainingSetup, world: World, folder: Path) -> None:
        recipe = setup.recipe
        self.setup, self.options, self.world, self.folder = setup, recipe.train, world, folder
        self.clock = Clock(world.traffic, world.device)
        self.train_step = TrainStep(setup, world, self.clock)
        self.store = setup.input_store(world)
        self.loader = setup.loader(self.train_step.network.depth, world, self.store)
        self.checkpoints = Checkpoints(folder / "checkpoints", world)
        per_epoch = len(self.loader)
        epochs = setup.objective.automatic_epochs(per_epoch) if recipe.train.epochs == "auto" else recipe.train.epochs
        self.progress = Progress(epochs * per_epoch, per_epoch, seconds=self.clock.seconds)
        self.last_step = min(self.progress.horizon, self.options.max_steps or self.progress.horizon, sys.maxsize)

    def train(self) -> None:
        """Go on to the last step, or until validation stops improving or a signal comes."""
        options, progress, clock = self.options, self.progress, self.clock
        steps = range(progress.step, self.last_step)
        interval = self.setup.recipe.eval.interval(progress.steps_per_epoch)
        minutes, saved_at = options.checkpoint_minutes or float("inf"), time.monotonic()
        monitor = Monitor(self.folder / "tensorboard", steps, progress.steps_per_epoch, self.world, clock)

        with stop_requests() as signals, monitor, closing(self.batches(steps)) as batches:
            batch = next(batches, None)
            while batch is not None:
                factor = rate_factor(options, progress.step, progress.horizon)
                loss_and_norm = self.train_step.step(batch, progress.step, factor)
                progress.step += 1
                monitor.step(progress.step, loss_and_norm, batch, options.lr * factor)

                if self.setup.monitor and (progress.step % interval == 0 or progress.step == self.last_step):
                    with clock("validation"):
                        self._validate(self.setup.monitor, monitor)
                # The flags travel while the next batch is staged, which changes nothing that is saved.
                flags = self.world.start_any_rank(bool(signals), time.monotonic() - saved_at > 60 * minutes)
                batch = None if self.finished else next(batches, None)
                with clock("communication"):
                    stop, overdue = flags()
                periodic = options.checkpoint_every and progress.step % options.checkpoint_every == 0
                if stop or overdue or periodic or self.finished or progress.best_step == progress.step:
                    with clock("checkpoints"):
                        monitor.flush()
                        self._save()
                    saved_at = time.monotonic()
                if stop:
                    raise Interrupted(
                        f"Stopped by a signal, and saved at step {progress.step}. The same command continues."
                    )

    @property
    def finished(self) -> bool:
        return self.progress.step >= self.last_step or self.progress.stale >= (self.options.patience or float("inf"))

    def batches(self, steps: range) -> Generator[Batch, None, None]:
        table = self.train_step.table if self.setup.layout.embedded else None
        with closing(self.loader.steps(steps, self.clock, table)) as batches:
            trace = self.folder / "profile" / f"rank-{self.world.rank}.json"
            yield from traced(batches, trace) if self.options.profile else batches

    @cached_property
    def inference(self) -> Pass:
        """For the embeddings of any nodes."""
        return self._pass(lambda: None)

    def _pass(self, wanted: Callable[[], np.ndarray | None]) -> Pass:
        recipe, graph = self.setup.recipe, self.setup.graph
        scratch = Scratch(recipe.eval.memory_gb, self.world.device)
        network, lengths = self.train_step.network, recipe.task.lengths(graph)
        inputs = recipe.sampler, network, graph, self.store, self.world, scratch, lengths
        return pass_for(*inputs, recipe.loader.graph, wanted)

    @cached_property
    def _validation(self) -> tuple[Objective, int, Pass]:
        """The objective, the size of its sample, and a pass that computes what that sample needs."""
        objective, options = self.setup.objective, self.setup.recipe.eval
        objective = objective.on_sample(options.monitor_sample) if options.monitor_sample else objective
        limit = min(options.sample, options.monitor_sample or options.sample)
        return objective, limit, self._pass(lambda: objective.validation_nodes(limit))

    def _validate(self, monitored: str, monitor: Monitor) -> None:
        monitor.flush()
        (objective, limit, inference), head = self._validation, self.train_step.network.head
        outputs = outputs_of(inference.embeddings(self.train_step.table.rows), head)
        with evaluating(head):
            objective.calibrate(outputs, limit)
            metrics = objective.evaluate("val", outputs, limit)
        progress = self.progress
        progress.stale += 1
        if not progress.best or objective.is_better(monitored, metrics[monitored], progress.best[monitored]):
            progress.best_step, progress.best, progress.stale = progress.step, metrics, 0
        patience = self.options.patience or self.last_step
        interval = self.setup.recipe.eval.interval(progress.steps_per_epoch)
        monitor.validated(metrics, monitored, progress.best, progress.step + (patience - progress.stale) * interval)

    def _save(self) -> None:
        dense, table = self.train_step.dense_state_dict(), self.train_step.table.state
        self.checkpoints.save(self.progress, dense, table, self.setup.layout, self.options.keep_checkpoints)

    def resume(self, checkpoint: Checkpoint) -> None:
        self.progress = checkpoint.progress
        self.clock.seconds |= self.progress.seconds
        self.progress.seconds = self.clock.seconds
        self.train_step.load(checkpoint)

    def start_anew(self) -> None:
        """The weights are random already. A spectral start needs an embedding for every node."""
        recipe, graph = self.setup.recipe, self.setup.training_graph
        if recipe.inputs.start == "spectral" and self.setup.layout.table_rows == graph.num_nodes:
            with self.clock("compute"):
                scratch = Scratch(recipe.eval.memory_gb, self.world.device)
                start_spectrally(self.train_step.table.rows, graph, scratch, recipe.loader.graph)

    def start_from(self, trained: Trained) -> None:
        """Take another run's encoder, and its head if the classes are the same."""
        graph, layout, train_step = self.setup.training_graph, self.setup.layout, self.train_step
        inherit_weights(train_step.network, trained, graph, layout)
        inherit_head(train_step.network, trained, graph)
        rows = InheritedRows(trained, graph, layout, train_step.table.initial_rows)
        fill(train_step.table.state["weight"], self.world, rows)
        if self.world.rank == 0 and (changed := changed_features(trained, graph, layout)):
            log.warning("%s Training has to adapt to that.", changed)
        if self.world.rank == 0 and layout.embedded:
            log.info("%s of %s embeddings start from their trained rows", f"{rows.matched:,}", f"{layout.table_rows:,}")
