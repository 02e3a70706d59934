"""The training loop, the same for every model, sampler and task, on any number of ranks."""

import logging
import sys
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from functools import cached_property, partial
from itertools import islice
from pathlib import Path

import numpy as np
import torch

from distgnn.distributed.world import World
from distgnn.inference.infer import evaluating
from distgnn.inference.passes import Pass, outputs_of, pass_for
from distgnn.inference.scratch import Scratch
from distgnn.system.errors import Interrupted, RunError
from distgnn.system.files import atomically
from distgnn.system.signals import stop_requests
from distgnn.tasks.task import Metrics, Objective
from distgnn.training.callbacks import Callbacks, Status
from distgnn.training.checkpoint import Checkpoint, Checkpoints, Progress
from distgnn.training.clock import Clock
from distgnn.training.feature_start import start_features
from distgnn.training.loss_guard import CHECK_EVERY, LossGuard
from distgnn.training.optimizer import rate_factor
from distgnn.training.parallel.choice import choose, way_of
from distgnn.training.pipeline import Flags, Pipeline, StepResult
from distgnn.training.setup import TrainingSetup
from distgnn.training.spectral import start_spectrally
from distgnn.training.state import TrainState
from distgnn.training.step_metrics import step_metrics
from distgnn.training.warm_start.transfer import InheritedRows, Trained, changed_features, inherit_head, inherit_weights

log = logging.getLogger(__name__)
_SKIPPED, _TRACED = 2, 5  # steps, under train.profile


class Trainer:
    """Trains one model: steps, validation, early stopping and checkpoints. All ranks make the same calls."""

    def __init__(self, setup: TrainingSetup, world: World, folder: Path, resumed: Checkpoint | None = None) -> None:
        """Without a checkpoint to resume from, call `start_anew` or `start_from` next."""
        recipe = setup.recipe
        self.setup, self.options, self.world, self.folder = setup, recipe.train, world, folder
        self.clock = Clock(world.traffic, world.device)
        self.checkpoints = Checkpoints(folder / "checkpoints", world)
        network, same_ranks = setup.network(), resumed and resumed.ranks == world.size
        choice = choose(setup, network, world, resumed.progress if resumed and same_ranks else None)
        self.way = way_of(choice, setup, network.depth, world)
        self.state = TrainState(setup, network, self.way)
        self.store = setup.input_store(world)
        per_epoch = self.way.batches.steps_per_epoch
        epochs = setup.epochs(per_epoch)
        self.progress = Progress(epochs * per_epoch, per_epoch, seconds=self.clock.seconds)
        self.last_step = min(self.progress.horizon, self.options.max_steps or self.progress.horizon, sys.maxsize)
        if resumed:
            self._resume(resumed)
        self.refit_after, self._interval = 0, setup.interval(self.progress.steps_per_epoch)  # see `Status`
        self.progress.way, self.progress.repeated = choice.name, choice.repeated
        self._sent_before = self.progress.sent_bytes - world.traffic.bytes

    def train(self, callbacks: Callbacks | None = None) -> None:
        """Train up to the last step, or until validation stops improving, a callback ends it, or a signal arrives."""
        options, progress, clock, monitored = self.options, self.progress, self.clock, self.setup.monitor
        steps, callbacks = range(progress.step, self.last_step), callbacks or Callbacks()
        guard = LossGuard(progress.losses)
        minutes, saved_at = options.checkpoint_minutes or float("inf"), time.monotonic()
        check_every = 1 if self.world.device.type == "cpu" else CHECK_EVERY

        def flags() -> tuple[bool, bool, bool]:
            """Whether this rank must stop, whether its checkpoint is overdue, and whether a callback ends training."""
            return (
                bool(signals) or callbacks.has_failed,
                time.monotonic() - saved_at > 60 * minutes,
                callbacks.wants_end,
            )

        with stop_requests() as signals, closing(self.steps(steps, flags)) as results:
            for result in results:
                progress.step, (stop, overdue, ended) = result.number, result.flags
                validates = monitored and (progress.step % self._interval == 0 or self.finished or ended)
                guard.add(result)
                if validates or progress.step % check_every == 0 or progress.step == steps.start + 1:
                    self._report(guard, callbacks)

                if monitored and validates:
                    with clock("validation"):
                        metrics = {f"val/{name}": value for name, value in self.validate(monitored).items()}
                        callbacks.call("on_validation", self.status(), metrics)
                        stop, overdue, ended = self.world.any_rank(*flags())  # validation may have taken long

                periodic = options.checkpoint_every and progress.step % options.checkpoint_every == 0
                if stop or overdue or ended or periodic or self.finished or progress.best_step == progress.step:
                    with clock("checkpoints"):
                        self._report(guard, callbacks)
                        self._save(callbacks)
                    saved_at = time.monotonic()
                if stop:
                    raise Interrupted(
                        f"Stopped by a signal, and saved at step {progress.step}. The same command continues."
                    )
                if self.finished or ended:
                    break

    def status(self, step: int | None = None) -> Status:
        """What callbacks are told, about the latest step or an earlier one."""
        progress, monitored = self.progress, self.setup.monitor
        validations = progress.step // self._interval + (self.options.patience or self.last_step) - progress.stale
        return Status(
            dir=self.folder.parent if self.refit_after else self.folder,
            step=progress.step if step is None else step,
            steps_per_epoch=progress.steps_per_epoch,
            last_step=self.last_step,
            soonest_end=min(validations * self._interval, self.last_step) if monitored else self.last_step,
            monitor=monitored and f"val/{monitored}",
            best=progress.best.get(monitored or ""),
            refit_after=self.refit_after,
        )

    def _report(self, guard: LossGuard, callbacks: Callbacks) -> None:
        """Check the losses that have not been read yet, and tell the callbacks of those steps."""
        for result, loss, norm in guard.check():
            if callbacks:
                metrics = step_metrics(result, loss, norm, self.options.lr, self.world.device)
                callbacks.call("on_step", self.status(result.number), metrics)

    @property
    def finished(self) -> bool:
        return self.progress.step >= self.last_step or self.progress.stale >= (self.options.patience or float("inf"))

    def steps(self, steps: range, flags: Flags = lambda: (False,)) -> Generator[StepResult, None, None]:
        """Take these steps, one per iteration, without validation or checkpoints."""
        pipeline = Pipeline(self.state, self.way, self.store, self.world, self.clock, self.setup.recipe.seed)
        schedule = partial(rate_factor, self.options, horizon=self.progress.horizon)
        with closing(pipeline.run(steps, schedule, flags)) as results:
            trace = self.folder / "profile" / f"rank-{self.world.rank}.json"
            yield from _traced(results, trace) if self.options.profile else results

    @cached_property
    def inference(self) -> Pass:
        """A pass that can compute the embedding of any node."""
        return self._pass(lambda: None)

    def _pass(self, wanted: Callable[[], np.ndarray | None]) -> Pass:
        recipe, graph = self.setup.recipe, self.setup.graph
        scratch = Scratch(recipe.eval.memory_gb, self.world.device)
        network, lengths = self.state.network, recipe.task.lengths(graph)
        inputs = recipe.sampler, network, graph, self.store, self.way.grid, scratch, lengths
        return pass_for(*inputs, recipe.loader.graph, wanted, workers=self.setup.loader_workers(self.world))

    @cached_property
    def _validation(self) -> tuple[Objective, int, Pass]:
        """The objective, the size of its validation sample, and a pass that computes only the nodes for that."""
        objective, limit = self.setup.validation_sample()
        return objective, limit, self._pass(lambda: objective.validation_nodes(limit))

    def validate(self, monitored: str) -> Metrics:
        """Measure the model on validation data, and note in `progress` whether it is the best so far."""
        (objective, limit, inference), head = self._validation, self.state.network.head
        outputs = outputs_of(inference.embeddings(self.state.table.rows), head)
        with evaluating(head):
            objective.calibrate(outputs, limit)
            metrics = objective.evaluate("val", outputs, limit)
        progress = self.progress
        progress.stale += 1
        if not progress.best or objective.is_better(monitored, metrics[monitored], progress.best[monitored]):
            progress.best_step, progress.best, progress.stale = progress.step, metrics, 0
        return metrics

    def _save(self, callbacks: Callbacks) -> None:
        """Write a checkpoint, and then raise any callback's exception."""
        callbacks.call("flush")
        self.progress.sent_bytes = self._sent_before + self.world.traffic.bytes
        dense, table = self.state.dense_state_dict(), self.state.table
        try:
            self.checkpoints.save(self.progress, dense, table, self.setup.layout, self.options.keep_checkpoints)
        except RunError:
            callbacks.raise_any()  # it came first
            raise
        self.world.together(callbacks.raise_any)

    def _resume(self, checkpoint: Checkpoint) -> None:
        self.progress = checkpoint.progress
        self.clock.seconds |= self.progress.seconds
        self.progress.seconds = self.clock.seconds
        self.state.load(checkpoint)

    def start_anew(self) -> None:
        """Start without a checkpoint: from random weights, or spectrally if every node has a learned embedding."""
        recipe, graph = self.setup.recipe, self.setup.training_graph
        if recipe.inputs.start == "spectral" and self.setup.layout.table_rows == graph.num_nodes:
            with self.clock("compute"):
                scratch = Scratch(recipe.eval.memory_gb, self.world.device)
                start_spectrally(self.state.table, graph, scratch, recipe.loader.graph)
                start_features(self.state.network.inputs, self.state.table, graph)

    def start_from(self, trained: Trained) -> None:
        """Warm start: take another run's layers and embeddings, and its head if the classes are the same."""
        graph, layout, state = self.setup.training_graph, self.setup.layout, self.state
        inherit_weights(state.network, trained, graph, layout, warm_start=True)
        inherit_head(state.network, trained, graph)
        rows = InheritedRows(trained, graph, layout, state.table.initial_rows)
        state.table.fill(rows)
        if self.world.rank == 0 and (changed := changed_features(trained, graph, layout)):
            log.warning("%s Training has to adapt to that.", changed)
        if self.world.rank == 0 and layout.embedded:
            log.info("%s of %s embeddings start from their trained rows", f"{rows.matched:,}", f"{layout.table_rows:,}")


def _traced(steps: Iterator[StepResult], path: Path) -> Iterator[StepResult]:
    """Yield the same steps, and write a profiler trace of a few to `path`. The first load kernels, and are left out."""
    yield from islice(steps, _SKIPPED)
    with torch.profiler.profile(record_shapes=True) as profile:
        yield from islice(steps, _TRACED)
    with atomically(path) as draft:
        profile.export_chrome_trace(str(draft))
    yield from steps
