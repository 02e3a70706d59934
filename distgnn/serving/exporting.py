"""Exporting the embeddings that a query needs: those of new data, or the run's own if they are missing or damaged.

With `verify`, an existing export is read whole, so that it is also replaced if a page fails its checksum.
"""

import logging
from pathlib import Path

import numpy as np

from distgnn.graph.catalog import Catalog, write_catalog
from distgnn.graph.graph import StoredGraph
from distgnn.graph.store import derived_folder, digest, publish, whole
from distgnn.inference.embedding_files import damage_in, model_id_of
from distgnn.inference.embedding_writer import write_embeddings
from distgnn.runs.claim import claimed
from distgnn.runs.export import infer
from distgnn.runs.resuming import fixed_keys
from distgnn.runs.stored_run import StoredRun
from distgnn.runs.trained import trained_model
from distgnn.serving.new_data import earlier_pairs
from distgnn.system.damage import Damaged
from distgnn.system.errors import UserError

log = logging.getLogger(__name__)
EARLIER_PAIRS = "earlier_pairs.npy"
_FORMAT = 3  # of the folder that export_new_data writes


def export_own_data(run: StoredRun, catalog: Catalog, verify: bool) -> Path:
    """Return the run's embeddings/ folder. While a finished run is trained further, its earlier export still counts."""
    folder = run.folder

    def is_exported() -> bool:
        model = model_id_of(folder.embeddings, catalog.exported_types)
        if model is None or (folder.metrics() is None and model != trained_model(folder).checkpoint.identity):
            return False
        return not (verify and folder.export_damage(catalog, verify))

    if is_exported():
        return folder.embeddings
    try:
        graph = run.own_graph()
        with claimed(folder):
            if not is_exported():  # the job that held the folder may have exported it
                trained = trained_model(folder)
                if fact := folder.export_damage(catalog, verify):
                    log.warning("%s Exporting again.", fact)
                embeddings = infer(run.setup(graph), trained, run.device).embeddings
                write_embeddings(folder.embeddings, graph, embeddings, trained.checkpoint.identity)
    except UserError as error:
        if fact := folder.export_damage(catalog, verify):
            raise Damaged(fact, f"It cannot be exported again: {error}") from error
        raise
    return folder.embeddings


def export_new_data(run: StoredRun, graph: StoredGraph, verify: bool) -> Path:
    """Return the embeddings/ folder of the new data, in the cache. Its catalog/ and EARLIER_PAIRS lie beside it."""
    config, trained = run.config, trained_model(run.folder)

    def write(folder: Path) -> None:
        embeddings = infer(run.setup(graph), trained, run.device).embeddings
        write_embeddings(folder / "embeddings", graph, embeddings, trained.checkpoint.identity)
        write_catalog(folder / "catalog", graph)
        if graph.target_relation is not None and graph.rows is None:
            np.save(folder / EARLIER_PAIRS, earlier_pairs(trained.catalog, graph))

    def read(folder: Path) -> Path:
        if fact := damage_in(whole(folder) / "embeddings", graph.exported_types, verify):
            raise Damaged(fact)
        return folder / "embeddings"

    model = [trained.checkpoint.identity, trained.catalog.graph_key, fixed_keys(config.plain, data=False)]
    return publish(derived_folder(graph.key) / f"served-{digest([_FORMAT, *model, config.sources])}", write, read)
