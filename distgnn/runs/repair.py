"""Noticing damage to a run's catalog and export, and writing the catalog again."""

import logging
from collections.abc import Callable
from functools import partial

from distgnn.graph.catalog import Catalog, write_catalog
from distgnn.graph.graph import StoredGraph
from distgnn.graph.store import publish
from distgnn.runs.folder import RunFolder, whole_catalog
from distgnn.system.damage import Damaged
from distgnn.system.errors import RunError, UserError

log = logging.getLogger(__name__)


def mended_catalog(folder: RunFolder, own_graph: Callable[[], StoredGraph], verify: bool = False) -> Catalog:
    """The catalog. A damaged one is written again, from the graph that the run was trained on.

    With `verify` the ids are read too, which checks their checksums.
    """
    try:
        return whole_catalog(folder.path / "catalog", verify)
    except Damaged as damage:
        if not folder.started:
            raise folder.untrained() from None
        folder.graph_key()
        try:
            return publish_catalog(folder, own_graph(), verify)
        except (UserError, RunError) as error:
            raise Damaged(damage.fact, f"Restore it, as it cannot be rebuilt: {error}") from error


def publish_catalog(folder: RunFolder, graph: StoredGraph, verify: bool = False) -> Catalog:
    return publish(
        folder.path / "catalog", lambda draft: write_catalog(draft, graph), partial(whole_catalog, verify=verify)
    )


def warn_of_damaged_export(folder: RunFolder, catalog: Catalog) -> None:
    from distgnn.inference.embedding_files import damage_in

    was_exported = folder.embeddings.exists() or folder.metrics_path.exists()
    if was_exported and (fact := damage_in(folder.embeddings, catalog.schema.node_types, False)):
        log.warning("%s Exporting again.", fact)
