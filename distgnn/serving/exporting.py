"""Exporting the embeddings that a query needs: those of new data, or the run's own if they are missing or damaged."""

import json
from pathlib import Path

from distgnn.graph.catalog import Catalog, write_catalog
from distgnn.graph.store import derived_folder, digest, publish, whole
from distgnn.inference.embedding_files import model_id_of
from distgnn.inference.embedding_writer import write_embeddings
from distgnn.runs.export import infer
from distgnn.runs.folder import RunFolder
from distgnn.runs.resuming import fixed_keys
from distgnn.runs.stored_run import StoredRun
from distgnn.system.damage import Damaged
from distgnn.system.errors import UserError
from distgnn.training.warm_start.matching import Overlap, overlap_of

_SERVED_FORMAT = 2


def export_own_data(run: StoredRun, catalog: Catalog) -> None:
    """Make sure that the run's folder has an export."""
    folder = run.folder
    if _is_exported(folder, catalog):
        return
    try:
        graph = run.own_graph()
        with folder.claimed():
            if not _is_exported(folder, catalog):  # by whoever held the folder
                trained = folder.trained()
                folder.warn_of_damaged_export(catalog)
                embeddings = infer(run.setup(graph), trained, run.device).embeddings
                write_embeddings(folder.embeddings, graph, embeddings, trained.checkpoint.identity)
    except UserError as error:
        if fact := folder.export_damage(catalog):
            raise Damaged(fact, f"It cannot be exported again: {error}") from error
        raise


def _is_exported(folder: RunFolder, catalog: Catalog) -> bool:
    """While a finished run is being trained further, its earlier export still counts."""
    origin = model_id_of(folder.embeddings, catalog.schema.node_types)
    return origin is not None and (folder.metrics() is not None or origin == folder.trained().checkpoint.identity)


def export_new_data(run: StoredRun) -> Path:
    """Return a folder in the cache with the embeddings/ and the catalog/ of the new data."""
    config, trained, graph = run.config, run.folder.trained(), run.newer_graph()

    def write(folder: Path) -> None:
        embeddings = infer(run.setup(graph), trained, run.device).embeddings
        write_embeddings(folder / "embeddings", graph, embeddings, trained.checkpoint.identity)
        write_catalog(folder / "catalog", graph)
        (folder / "overlap.json").write_text(json.dumps(vars(overlap_of(trained, graph))), encoding="utf-8")

    shaping = [trained.checkpoint.identity, trained.catalog.graph_key, fixed_keys(config.plain, data=False)]
    name = f"served-{digest([_SERVED_FORMAT, *shaping, config.sources])}"
    folder = publish(derived_folder(graph.key) / name, write, whole)
    Overlap(**json.loads((folder / "overlap.json").read_text(encoding="utf-8"))).report()
    return folder
