"""`distgnn train`: validate the configuration, start the ranks, train, and export."""

import logging
import os
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import asdict
from functools import partial

import torch

from distgnn.config.checking import flattened
from distgnn.config.schema import Config
from distgnn.data import describe
from distgnn.distributed.world import World, alone, joined, launched
from distgnn.launchers.local import spawn
from distgnn.runs.claim import begin, claimed, require_shared
from distgnn.runs.export import export
from distgnn.runs.folder import RunFolder
from distgnn.runs.plan import Plan, plan_of, require_same_run
from distgnn.runs.relay import relayed
from distgnn.runs.report import recorded_warnings
from distgnn.runs.warm_start import begin_phase
from distgnn.system import machine
from distgnn.system.errors import UserError
from distgnn.system.memory import explaining_host_memory
from distgnn.system.resources import cores
from distgnn.system.signals import before_numba
from distgnn.training.callbacks import Callback, Callbacks
from distgnn.training.checkpoint import Checkpoints, Progress
from distgnn.training.loop import Trainer
from distgnn.training.progress_line import ProgressLine
from distgnn.training.setup import TrainingSetup
from distgnn.training.trackers import loggers_of, require_loggers
from distgnn.training.warm_start.transfer import inherit_calibration

log = logging.getLogger(__name__)
# The hosts of a job must agree on all keys but these: their paths, and their shares of the machine.
_PER_HOST = ("data.", "launch.", "loader.workers", "loader.prefetch", "run.", "train.init_from")
_LESS_MEMORY = (
    "The run continues with loader.features=host, loader.graph=host, loader.table=host, a lower eval.memory_gb or more "
    "GPUs. For a new run, lower train.batch_size, sampler.fanouts (or a subgraph's size) or model.hidden, or set "
    "train.precision=bfloat16."
)


@explaining_host_memory()
def train(config: Config, callbacks: Sequence[Callback] = ()) -> RunFolder | None:
    """Train or resume, and export. Returns the run's folder, or None on a launched rank other than 0."""
    before_numba()
    require_loggers(config.recipe.train.loggers)
    if launched():
        _require_rendezvous()
    ranks = machine.local_size() if launched() else config.launch.ranks
    device = machine.choose_device(config.launch.device, ranks)
    if launched() or (ranks == 1 and not config.launch.max_restarts):
        with config.launch.using_backend():
            return _run_rank(config, device, callbacks)
    config.require_importable("Other ranks")
    plan = plan_of(config)
    job = {"plain": plan.config.plain | {"run": {"dir": str(plan.folder.path)}}, "origin": asdict(config.origin)}
    with relayed(callbacks) as address:
        spawn("distgnn.runs.rank", job | {"callbacks": address}, config.launch)
    return plan.folder


def _require_rendezvous() -> None:
    alone = "For a job of its own, remove RANK and WORLD_SIZE from its environment."
    if missing := [name for name in ("MASTER_ADDR", "MASTER_PORT") if name not in os.environ]:
        raise UserError(f"RANK and WORLD_SIZE make this process a rank, but {missing[0]} is not set. {alone}")
    if torch.distributed.is_initialized():
        raise UserError(
            "RANK and WORLD_SIZE make this process a rank, and distgnn.train then makes its own process group. Call it "
            f"before init_process_group or after destroy_process_group. {alone}"
        )


def _run_rank(config: Config, device: torch.device, own: Sequence[Callback]) -> RunFolder | None:
    gpus = [device] if device.type == "cuda" else []
    # Each step seeds torch's global generator, so the caller's state is restored afterwards.
    with ExitStack() as lock, torch.random.fork_rng(gpus), recorded_warnings() as warnings:
        with joined(device, config.launch.timeout) as world:
            with machine.explaining_memory(_LESS_MEMORY):
                plan = _assemble(config, world.patient(), lock)
                folder, setups = plan.folder, plan.phases
                machine.configure_process(device, config.launch.threads)
                threads = torch.get_num_threads()
                log.info("rank %s of %s: %s, %s, %s thread(s)", world.rank, world.size, device, world.backend, threads)
                built_in = [ProgressLine(), *loggers_of(config.recipe.train.loggers)]
                callbacks = lock.enter_context(closing(Callbacks([*built_in, *own] if world.rank == 0 else [])))
                progress = [_fit(plan, setups[0], world, callbacks)]
                if len(setups) > 1:
                    progress.append(_fit(plan, setups[1], world, callbacks, tuned=progress[0]))
            machine.release_memory()
            finish = partial(export, folder, setups, progress, device, sources=config.sources, warnings=warnings)
            if shared := config.recipe.export.ranks == "all" and world.size > 1:
                finish(world=world.patient())
        with alone(world):
            if world.rank == 0 and not shared:
                # The group is closed and this host's other ranks are gone: the export has all cores and no time limit.
                machine.use_threads(config.launch.threads or cores())
                finish()
            if world.rank == 0:
                callbacks.end(folder.require_metrics())
    return folder if world.rank == 0 else None


def _assemble(config: Config, world: World, lock: ExitStack) -> Plan:
    """Collective: each host plans the job, the ranks make sure that they run the same one, and rank 0 claims it."""
    plans: list[Plan] = []
    world.together(lambda: plans.append(plan_of(config)))
    (plan,) = plans
    folder, graph = plan.folder, plan.phases[0].graph
    common = {key: value for key, value in flattened(config.plain) if not key.startswith(_PER_HOST)}
    first, *others = world.gather(common | {"the graph": graph.key})
    if differing := sorted({key for other in others for key in first | other if first.get(key) != other.get(key)}):
        raise UserError(f"The hosts differ in {', '.join(differing)}. Give each the same overrides and input files.")

    def claim() -> str:
        mark = lock.enter_context(claimed(folder))
        require_same_run(folder, plan.config, plan.computed)  # also, another job may have used it since the plan
        begin(folder, plan.config, plan.plain, plan.phases[-1].graph)
        log.info("%s\nRun folder: %s", describe(graph), folder.path)
        for warning in graph.report.get("warnings", []):
            log.warning("%s", warning)
        return mark

    mark = world.together(lambda: claim() if world.rank == 0 else "")[0]
    world.together(lambda: require_shared(folder, mark, config.launch.timeout))
    return plan


def _fit(
    plan: Plan, setup: TrainingSetup, world: World, callbacks: Callbacks, tuned: Progress | None = None
) -> Progress:
    """Train one phase, from its newest checkpoint or else from the start. A refit follows the phase `tuned`."""
    folder = plan.folder
    phase, say = folder.refit if tuned else folder.path, log.info if world.rank == 0 else log.debug
    found = Checkpoints(phase / "checkpoints", world).newest()
    trainer = Trainer(setup, world, phase, found[0] if found else None)
    batches = trainer.way.batches
    if tuned:  # the same schedule by epoch, up to the epoch that was best
        stretch = batches.steps_per_epoch / tuned.steps_per_epoch
        trainer.refit_after = tuned.step
        trainer.progress.horizon = round(tuned.horizon * stretch)
        trainer.last_step = max(1, round((tuned.best_step or tuned.step) * stretch))
    if not found:
        if tuned and (first := Checkpoints(folder.path / "checkpoints", world).newest()):
            inherit_calibration(trainer.state.network, first[1] or first[0])
        inherited = begin_phase(folder, phase, setup, world)
        trainer.start_from(inherited) if inherited else trainer.start_anew()
    stored = dict(flattened(plan.plain | {"run": {"dir": str(folder.path)}}))
    world.together(lambda: callbacks.start(trainer.status(), stored))
    if trainer.finished:
        say("%s has finished training, at step %s.", trainer.folder, trainer.progress.step)
        return trainer.progress

    if found and found[1] is None:
        trainer.progress.best = {}  # so the next validation finds a new best model
        if world.rank == 0:
            log.warning("The best model so far is lost. The run will keep the best of those from here on.")
    if world.rank == 0 and batches.global_size(0) < world.size:
        log.warning(
            "A step has work for %s of the %s ranks, and the rest will idle. Raise sampler.subgraphs_per_step or "
            "train.batch_size.",
            batches.global_size(0),
            world.size,
        )
    if world.rank == 0 and (kinds := trainer.state.network.depends_on_ranks):
        log.warning("With %s in the model, the result depends on the number of ranks.", " and ".join(kinds))
    start = f"Resuming at step {trainer.progress.step}" if found else "Training"
    say("%s on %s; %s steps an epoch", start, batches.summary, batches.steps_per_epoch)
    trainer.train(callbacks)
    return trainer.progress
