"""New data for a trained run: checking its ids against the run's, and keeping the pairs that the run has seen."""

import logging

import numpy as np

from distgnn.graph.catalog import Catalog
from distgnn.graph.graph import StoredGraph
from distgnn.graph.schema import NodeType
from distgnn.runs.stored_run import StoredRun
from distgnn.runs.trained import trained_model
from distgnn.serving.escaping import looks_escaped, unescaped
from distgnn.serving.ids import IdIndex, in_one_array
from distgnn.system.errors import UserError
from distgnn.training.warm_start.matching import Renumbering, among, keys_of
from distgnn.training.warm_start.transfer import trained_rows

log = logging.getLogger(__name__)


def checked_graph(run: StoredRun) -> StoredGraph:
    """The graph of the new data. The warnings of reading it are logged, even if it comes from the cache."""
    graph, trained = run.new_graph(), trained_model(run.folder)
    for warning in graph.report.get("warnings", ()):
        log.warning("%s", warning)
    for kind in graph.schema.node_types:
        _refuse_escaped_ids(trained.catalog, graph, kind)
    layout = run.setup(graph).layout
    kinds = [kind for kind in layout.embedded if kind.name in trained.checkpoint.first_rows]
    reused = {kind: int((trained_rows(trained, graph, kind) >= 0).sum()) for kind in kinds}
    for kind, count in reused.items():
        if not count:
            known, ids = _index(trained.catalog, kind), in_one_array(graph.ids(kind.name))
            if known.positions(ids).max(initial=-1) < 0:
                known.refuse_other_spelling(ids, "The new data")
        log.info("%s", f"{count:,} of the new data's {kind.size:,} {kind.name} ids reuse their trained rows.")
    if reused and not any(reused.values()) and not layout.featured and not layout.structure:
        name = kinds[0].name
        raise UserError(
            f"The model knows nodes only by their ids, and the new data has none of them: its {name} ids are like "
            f"{graph.ids(name)[0].as_py()!r}, and the run's like {_index(trained.catalog, kinds[0]).ids[0].as_py()!r}. "
            "Write the ids as in the run's own data, or train a new run on this data."
        )
    return graph


def _index(catalog: Catalog, kind: NodeType) -> IdIndex:
    return IdIndex(kind.name, catalog.ids(catalog.schema.node_type(kind.name)))


def _refuse_escaped_ids(catalog: Catalog, graph: StoredGraph, kind: NodeType) -> None:
    """Ids from our own CSV output would count as new nodes, since the reader of data keeps their apostrophes."""
    ids = graph.ids(kind.name)
    if len(marked := in_one_array(ids.filter(looks_escaped(ids)))):
        known = _index(catalog, kind)
        if len(mistaken := marked.filter((known.positions(marked) < 0) & (known.positions(unescaped(marked)) >= 0))):
            raise UserError(
                f"The new data has the {kind.name} id {mistaken[0].as_py()!r}, which is one of the run's "
                "with the apostrophe that protects a spreadsheet. Write that file as Parquet, or with escape=false."
            )


def earlier_pairs(catalog: Catalog, graph: StoredGraph) -> np.ndarray:
    """int32 [n, 2], ascending: the run's pairs of all splits that the new graph lacks, in its node numbers."""
    renumbering, present = Renumbering(catalog, graph), keys_of(graph.pairs("train"))
    moved = (renumbering(keys_of(pairs)) for pairs in catalog.pairs)
    keys = np.unique(np.concatenate([keys[~among(keys, present)] for keys in moved]))
    return np.stack([keys >> 32, keys & (2**32 - 1)], 1).astype(np.int32)
