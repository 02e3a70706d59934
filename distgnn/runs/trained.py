"""Finding the checkpoint that is a run's model."""

import logging

from distgnn.distributed.world import World
from distgnn.runs.folder import RunFolder
from distgnn.sampling.adjacency import CPU
from distgnn.system.damage import Damaged
from distgnn.system.errors import UserError
from distgnn.training.checkpoint import Checkpoints
from distgnn.training.warm_start.transfer import Trained

log = logging.getLogger(__name__)


def trained_model(folder: RunFolder, world: World | None = None) -> Trained:
    """The run's model: the refitted one, or else the best so far."""
    refit, metrics = folder.stored()[0]["train"]["refit"], folder.metrics()
    if metrics is None:
        return _latest(folder, world)
    phase = folder.refit if folder.refit.exists() or (refit is True and metrics["val"]) else folder.path
    best = Checkpoints(phase / "checkpoints", world or World(CPU)).best((metrics["steps"], metrics["model"]))
    assert best is not None
    return Trained(best, folder.catalog)


def model_of_export(folder: RunFolder, identity: str | None) -> Trained:
    """The model that wrote an export. While a finished run is trained further, that is not the best so far."""
    trained = trained_model(folder)
    if identity in (None, trained.checkpoint.identity):
        return trained
    for phase in (folder.refit, folder.path):
        if found := Checkpoints(phase / "checkpoints", World(CPU)).find(str(identity)):
            return Trained(found, trained.catalog)
    raise UserError(
        f"{folder.path} has been trained further, and no longer has the model that exported its embeddings. Let its "
        "training finish, or run the training command again."
    )


def _latest(folder: RunFolder, world: World | None) -> Trained:
    for phase in (folder.refit, folder.path):
        if best := Checkpoints(phase / "checkpoints", world or World(CPU)).best():
            return Trained(best, folder.catalog)
    raise folder.untrained()


def model_to_export(folder: RunFolder, step: int, tested: bool, world: World) -> Trained | None:
    """The model of a job that has trained up to `step`, whatever an earlier metrics.json names.

    None if it is lost, but was exported and measured before that.
    """
    from distgnn.inference.embedding_files import model_id_of

    try:
        return _latest(folder, world)
    except Damaged as damage:
        model = model_id_of(folder.embeddings, folder.catalog.exported_types)
        if not {"model": model, "steps": step, "tested": tested}.items() <= (folder.metrics() or {}).items():
            raise
        if world.rank == 0:
            log.warning("%s The exported embeddings and metrics.json still stand.", damage.fact)
        return None
