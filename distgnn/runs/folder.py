"""RunFolder: where a run's files are, and reading its configuration, catalog and metrics."""

import json
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from distgnn.config.importing import RunOrigin
from distgnn.graph.catalog import Catalog, way_out_for, write_catalog
from distgnn.graph.encoders import StoredEncoders, read_encoders
from distgnn.graph.graph import StoredGraph
from distgnn.graph.store import graph_folder, publish
from distgnn.runs.config_file import read_config
from distgnn.system.damage import Damaged, reading
from distgnn.system.errors import UserError
from distgnn.system.files import check_format

FORMAT = 1  # of metrics.json
_CONTENTS = ("catalog", "checkpoints", "embeddings", "metrics.json", "refit", "trackers")


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def embeddings(self) -> Path:
        return self.path / "embeddings"

    @property
    def refit(self) -> Path:
        return self.path / "refit"

    @property
    def catalog(self) -> Catalog:
        return Catalog(self.path / "catalog").whole()

    def publish_catalog(self, graph: StoredGraph, verify: bool = False) -> Catalog:
        """Return the catalog. If it is missing or damaged, it is first written from the graph."""
        path = self.path / "catalog"
        return publish(path, lambda draft: write_catalog(draft, graph), lambda _: Catalog(path).whole(verify))

    def export_damage(self, catalog: Catalog, verify: bool = False) -> str | None:
        """If the run has been exported, a sentence about any file of the export that is missing or damaged."""
        from distgnn.inference.embedding_files import damage_in

        was_exported = self.embeddings.exists() or self.metrics_path.exists()
        return damage_in(self.embeddings, catalog.exported_types, verify) if was_exported else None

    def graph_key(self) -> str:
        """The cache key of the run's graph: from the catalog or, if that is damaged, from config.yaml."""
        try:
            return Catalog(self.path / "catalog").graph_key
        except Damaged as damage:
            if key := self.stored()[1].graph:
                return key
            raise Damaged(damage.fact, "Restore it, or train into a new run.dir.") from None

    def has_cached_graph(self) -> bool:
        with suppress(Damaged):
            return bool(StoredGraph(graph_folder(self.graph_key())))
        return False

    def untrained(self) -> UserError:
        return UserError(f"{self.path} has no checkpoint. Train it first.")

    @property
    def started(self) -> bool:
        """Whether the folder has a checkpoint or results, which another run must not overwrite."""
        return any(self.path.glob("checkpoints/step-*")) or self.embeddings.exists() or self.metrics_path.exists()

    @property
    def metrics_path(self) -> Path:
        return self.path / "metrics.json"

    def require_metrics(self) -> dict[str, Any]:
        path = self.metrics_path
        if not path.exists():
            raise UserError(f"{self.path} has not finished: it has no metrics.json. Train it again to continue it.")
        with reading(path, "Run the training command again, which measures the trained model and writes it."):
            metrics = json.loads(path.read_text(encoding="utf-8"))
            check_format(metrics["format"], FORMAT, path)
        return metrics

    def metrics(self) -> dict[str, Any] | None:
        """None if the run has not finished, or the file is damaged and so has to be written again."""
        with suppress(Damaged):
            return self.require_metrics() if self.metrics_path.exists() else None
        return None

    def stored(self) -> tuple[dict[str, Any], RunOrigin]:
        return read_config(self.path)

    def encoders(self) -> StoredEncoders:
        if migrated := self.stored()[1].encoders:
            return StoredEncoders(migrated, migrated)
        return read_encoders(self.path / "catalog", way_out_for(self.path / "catalog"))

    def require_usable(self) -> None:
        """Refuse a folder in which a run would overwrite other files, or whose config.yaml is damaged."""
        if self.path.exists() and not self.path.is_dir():
            raise UserError(f"run.dir is {self.path}, which is a file. Name a folder.")
        if (self.path / "config.yaml").exists() or (self.path / "catalog/catalog.json").exists():
            self.stored()
        elif taken := [name for name in _CONTENTS if (self.path / name).exists()]:
            raise UserError(f"{self.path} is no run folder, but has {', '.join(taken)}. Choose another run.dir.")
