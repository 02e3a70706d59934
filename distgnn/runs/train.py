"""`distgnn train`: validate the configuration, start the ranks, train, and export."""

import logging
import os
from contextlib import ExitStack
from dataclasses import asdict, replace
from pathlib import Path

import torch

from distgnn.config.schema import Config
from distgnn.data import Source, describe, prepare
from distgnn.distributed.world import World, alone, joined, launched
from distgnn.launchers.local import spawn
from distgnn.runs.export import export
from distgnn.runs.folder import RunFolder, common_keys, default_folder
from distgnn.runs.warm_start import begin_phase
from distgnn.sampling.adjacency import CPU
from distgnn.system.errors import UserError
from distgnn.system.machine import (
    choose_device,
    configure_process,
    cores,
    explaining_memory,
    local_size,
    release_memory,
    use_threads,
)
from distgnn.system.memory import explaining_host_memory
from distgnn.system.signals import before_numba
from distgnn.training.checkpoint import Checkpoints, Progress
from distgnn.training.footprint import Footprint
from distgnn.training.loop import Trainer
from distgnn.training.options import Recipe
from distgnn.training.setup import TrainingSetup
from distgnn.training.step import optimizer_of
from distgnn.training.warm_start.transfer import inherit_calibration, inherit_weights

log = logging.getLogger(__name__)
_LESS_MEMORY = (
    "The run continues with loader.features=host, loader.graph=host, loader.table=host, a lower eval.memory_gb or more "
    "GPUs. For a new run, lower train.batch_size, sampler.fanouts (or a subgraph's size) or model.hidden, or set "
    "train.precision=bfloat16."
)


def build_setup(source: Source, recipe: Recipe, refit: bool) -> TrainingSetup:
    target_spec = recipe.target_spec(refit=refit)
    graph = prepare(source, replace(target_spec, inductive=False))
    return TrainingSetup(recipe, graph, prepare(source, target_spec) if target_spec.inductive else graph)


def phases(config: Config) -> list[TrainingSetup]:
    """What is trained, in order. The last one's model is shipped."""
    refit = config.recipe.train.refit
    first = build_setup(config.source, config.recipe, refit=refit == "only")
    return (
        [first, build_setup(config.source, config.recipe, refit=True)] if refit is True and first.monitor else [first]
    )


def folder_of(config: Config, setups: list[TrainingSetup]) -> RunFolder:
    return RunFolder(Path(config.run.dir or default_folder(config, setups[-1].graph)).expanduser())


def validate(config: Config, setups: list[TrainingSetup], folder: RunFolder) -> None:
    """Raise what a rank would, and fill the caches, so that no rank waits for that in a collective."""
    folder.check(config, setups[-1].graph)
    for setup in setups:
        (footprint := Footprint(setup, config.launch)).check_model()
        network = setup.network()
        _ = setup.monitor, optimizer_of(network, config.recipe.train)
        footprint.check_batch(network, setup.loader(network.depth, World(CPU)))
    if config.recipe.train.init_from and not folder.started:
        trained = RunFolder(config.recipe.train.init_from).trained()
        inherit_weights(network, trained, setups[0].graph, setups[0].layout)


@explaining_host_memory()
def train(config: Config) -> RunFolder | None:
    """The run's folder; None on the ranks other than 0 of a job that torchrun started."""
    before_numba()
    if launched():
        _require_rendezvous()
    ranks = local_size() if launched() else config.launch.ranks
    device = choose_device(config.launch.device, ranks)
    if launched() or (ranks == 1 and not config.launch.max_restarts):
        with config.launch.using_backend():
            return _run_rank(config, device)
    config.require_importable("Other ranks")
    setups = phases(config)
    folder = folder_of(config, setups)
    validate(config, setups, folder)
    job = {"plain": config.plain | {"run": {"dir": str(folder.path)}}, "origin": asdict(config.origin)}
    spawn("distgnn.runs.rank", job, config.launch)
    return folder


def _require_rendezvous() -> None:
    alone = "For a job of its own, remove RANK and WORLD_SIZE from its environment."
    if missing := [name for name in ("MASTER_ADDR", "MASTER_PORT") if name not in os.environ]:
        raise UserError(f"RANK and WORLD_SIZE make this process a rank, but {missing[0]} is not set. {alone}")
    if torch.distributed.is_initialized():
        raise UserError(
            "RANK and WORLD_SIZE make this process a rank, and distgnn.train then makes its own process group. Call it "
            f"before init_process_group or after destroy_process_group. {alone}"
        )


def _run_rank(config: Config, device: torch.device) -> RunFolder | None:
    gpus = [device] if device.type == "cuda" else []
    with ExitStack() as lock, torch.random.fork_rng(gpus):  # each step seeds torch's generator, which is the caller's
        with joined(device, config.launch.timeout) as world:
            with explaining_memory(_LESS_MEMORY):
                setups, folder = _assemble(config, world.patient(), lock)
                configure_process(device, config.launch.threads)
                threads = torch.get_num_threads()
                log.info("rank %s of %s: %s, %s, %s thread(s)", world.rank, world.size, device, world.backend, threads)
                progress = [_fit(Trainer(setups[0], world, folder.path), folder, world)]
                if len(setups) > 1:
                    progress.append(_fit(_refitting(setups[1], progress[0], world, folder), folder, world))
            release_memory()
            if shared := config.recipe.export.ranks == "all" and world.size > 1:
                export(folder, setups[-1], progress, device, world.patient(), config.sources)
        with alone(world):
            if world.rank == 0 and not shared:
                # The group is closed and this host's other ranks are gone: the export has all cores and no time limit.
                use_threads(config.launch.threads or cores())
                export(folder, setups[-1], progress, device, sources=config.sources)
    return folder if world.rank == 0 else None


def _assemble(config: Config, world: World, lock: ExitStack) -> tuple[list[TrainingSetup], RunFolder]:
    """Collective: each host prepares the graph, the ranks make sure that they run one job, and rank 0 claims it."""
    setups: list[TrainingSetup] = []
    world.together(lambda: setups.extend(phases(config)))
    folder = folder_of(config, setups)
    world.together(lambda: validate(config, setups, folder))
    first, *others = world.gather(common_keys(config) | {"the graph": setups[0].graph.key})
    if differing := sorted({key for other in others for key in first | other if first.get(key) != other.get(key)}):
        raise UserError(f"The hosts differ in {', '.join(differing)}. Give each the same overrides and input files.")

    def claim() -> str:
        folder.check(config, setups[-1].graph)
        mark = lock.enter_context(folder.claimed())
        folder.begin(config, setups[-1].graph)
        log.info("%s\nRun folder: %s", describe(setups[0].graph), folder.path)
        return mark

    mark = world.together(lambda: claim() if world.rank == 0 else "")[0]
    world.together(lambda: folder.require_shared(mark, config.launch.timeout))
    return setups, folder


def _refitting(setup: TrainingSetup, tuned: Progress, world: World, folder: RunFolder) -> Trainer:
    """The same schedule by epoch, up to the epoch that was best."""
    trainer = Trainer(setup, world, folder.refit)
    if found := Checkpoints(folder.path / "checkpoints", world).newest():
        inherit_calibration(trainer.train_step.network, found[1] or found[0])
    stretch = trainer.progress.steps_per_epoch / tuned.steps_per_epoch
    trainer.progress.horizon = round(tuned.horizon * stretch)
    trainer.last_step = max(1, round((tuned.best_step or tuned.step) * stretch))
    return trainer


def _fit(trainer: Trainer, folder: RunFolder, world: World) -> Progress:
    """Continue from the newest checkpoint, or else start."""
    batches = trainer.loader.dataset.batches
    say = log.info if world.rank == 0 else log.debug
    if found := trainer.checkpoints.newest():
        trainer.resume(found[0])
    elif inherited := begin_phase(folder, trainer.folder, trainer.setup, world):
        trainer.start_from(inherited)
    else:
        trainer.start_anew()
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
    if world.rank == 0 and (kinds := trainer.train_step.network.depends_on_ranks):
        log.warning("With %s in the model, the result depends on the number of ranks.", " and ".join(kinds))
    start = f"Resuming at step {trainer.progress.step}" if found else "Training"
    say("%s on %s; %s steps an epoch", start, batches.summary, batches.steps_per_epoch)
    trainer.train()
    return trainer.progress
