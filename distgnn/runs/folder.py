"""RunFolder: a run's files, its lock, and the check that a configuration may resume it."""

import json
import logging
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from distgnn.config.choices import Plain
from distgnn.config.origin import RunOrigin
from distgnn.config.schema import Config
from distgnn.distributed.world import World
from distgnn.graph.catalog import Catalog, way_out_for, write_catalog
from distgnn.graph.encoders import StoredEncoders, read_encoders
from distgnn.graph.graph import Graph
from distgnn.graph.store import graph_folder, publish
from distgnn.runs.config_file import has_started, read_config, write_config
from distgnn.sampling.adjacency import CPU
from distgnn.system.damage import Damaged, reading
from distgnn.system.errors import RunError, UserError
from distgnn.system.files import atomically, check_format, remove_atomically
from distgnn.system.locks import Busy, locked
from distgnn.training.checkpoint import Checkpoints
from distgnn.training.warm_start.transfer import Trained

log = logging.getLogger(__name__)
FORMAT = 1  # of metrics.json
_LOCK_SECONDS = 5  # for the ranks of a job that was just killed to go
_LEASE_SECONDS = 60
_SHOW_SECONDS = 60  # that NFS may take to show one host what another wrote
_CONTENTS = ("catalog", "checkpoints", "embeddings", "metrics.json", "refit")


def _whole_catalog(folder: Path) -> Catalog:
    return Catalog(folder).whole()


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
        return _whole_catalog(self.path / "catalog")

    def graph_key(self) -> str:
        """The catalog and the configuration each have it, in case the other is lost."""
        try:
            return Catalog(self.path / "catalog").graph_key
        except Damaged as damage:
            if key := self.stored()[1].graph:
                return key
            raise Damaged(damage.fact, "Restore it, or train into a new run.dir.") from None

    def has_cached_graph(self) -> bool:
        with suppress(Damaged):
            return bool(Graph(graph_folder(self.graph_key())))
        return False

    def mended_catalog(self, own_graph: Callable[[], Graph]) -> Catalog:
        """The catalog. A damaged one is written again, from the graph that the run was trained on."""
        try:
            return self.catalog
        except Damaged as damage:
            if not self.started:
                raise self._untrained() from None
            self.graph_key()
            try:
                return self._publish_catalog(own_graph())
            except (UserError, RunError) as error:
                raise Damaged(damage.fact, f"Restore it, as it cannot be rebuilt: {error}") from error

    def _untrained(self) -> UserError:
        return UserError(f"{self.path} has no checkpoint. Train it first.")

    def _publish_catalog(self, graph: Graph) -> Catalog:
        return publish(self.path / "catalog", lambda draft: write_catalog(draft, graph), _whole_catalog)

    @property
    def started(self) -> bool:
        """Whether there is any work to lose."""
        return has_started(self.path)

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

    def trained(self, world: World | None = None) -> Trained:
        """The model that the run ships: the refitted one, or else the best so far."""
        refit, metrics = self.stored()[0]["train"]["refit"], self.metrics()
        if metrics is None:
            return self._latest(world)
        phase = self.refit if self.refit.exists() or (refit is True and metrics["val"]) else self.path
        best = Checkpoints(phase / "checkpoints", world or World(CPU)).best((metrics["steps"], metrics["model"]))
        assert best is not None
        return Trained(best, self.catalog)

    def exported_by(self, identity: str | None) -> Trained:
        """The model that wrote an export. While a finished run is trained further, that is not the best so far."""
        trained = self.trained()
        if identity in (None, trained.checkpoint.identity):
            return trained
        for phase in (self.refit, self.path):
            if found := Checkpoints(phase / "checkpoints", World(CPU)).find(str(identity)):
                return Trained(found, trained.catalog)
        raise UserError(
            f"{self.path} has been trained further, and no longer has the model that exported its embeddings. Let its "
            "training finish, or run the training command again."
        )

    def _latest(self, world: World | None) -> Trained:
        for folder in (self.refit, self.path):
            if best := Checkpoints(folder / "checkpoints", world or World(CPU)).best():
                return Trained(best, self.catalog)
        raise self._untrained()

    def to_export(self, step: int, tested: bool, world: World | None = None) -> Trained | None:
        """The model of a job that has trained up to `step`, whatever an earlier metrics.json names.

        None if it is lost, but was exported and measured before that.
        """
        from distgnn.inference.embedding_files import model_id_of

        try:
            return self._latest(world)
        except Damaged as damage:
            model = model_id_of(self.embeddings, self.catalog.schema.node_types)
            if not {"model": model, "steps": step, "tested": tested}.items() <= (self.metrics() or {}).items():
                raise
            if world is None or world.rank == 0:
                log.warning("%s The exported embeddings and metrics.json still stand.", damage.fact)
            return None

    def export_damage(self, catalog: Catalog) -> str | None:
        """What is wrong with the export's files, if there has been one."""
        from distgnn.inference.embedding_files import EmbeddingFiles

        try:
            for kind in catalog.schema.node_types if self.embeddings.exists() or self.metrics_path.exists() else ():
                EmbeddingFiles(self.embeddings, kind.name)
        except Damaged as damage:
            return damage.fact
        return None

    def warn_of_damaged_export(self, catalog: Catalog) -> None:
        if fact := self.export_damage(catalog):
            log.warning("%s Exporting again.", fact)

    def require_usable(self) -> None:
        """Refuse a folder that has files under a run's names and is no run's, or whose configuration is damaged."""
        if self.path.exists() and not self.path.is_dir():
            raise UserError(f"run.dir is {self.path}, which is a file. Name a folder.")
        if (self.path / "config.yaml").exists() or (self.path / "catalog/catalog.json").exists():
            self.stored()
        elif taken := [name for name in _CONTENTS if (self.path / name).exists()]:
            raise UserError(f"{self.path} is no run folder, but has {', '.join(taken)}. Choose another run.dir.")

    def warn_of_changed_code(self, config: Config, began: RunOrigin) -> None:
        for target in config.changed_sources(began):
            log.warning(
                "The source of %s has changed since %s began. What the run has trained and reported so far comes from "
                "the earlier code. To train the new code from the start, choose a new run.dir.",
                target,
                self.path,
            )

    @contextmanager
    def claimed(self) -> Iterator[str]:
        """The lock goes with the process, however that ends. Yields a mark for `require_shared`."""
        with ExitStack() as lock:
            try:
                self.path.mkdir(parents=True, exist_ok=True)
                lock.enter_context(locked(self.path / ".lock", _LOCK_SECONDS, _LEASE_SECONDS))
            except Busy:
                raise UserError(
                    f"Another job is running in {self.path}. Let it end, or choose another run.dir."
                ) from None
            except OSError as error:
                raise UserError(f"Cannot write to {self.path}: {error.strerror}. Choose another run.dir.") from None
            with atomically(self.path / ".job") as draft:
                draft.write_text(mark := uuid.uuid4().hex, encoding="utf-8")
            yield mark

    def require_shared(self, mark: str, timeout: float) -> None:
        """Refuse a folder that is not the one that rank 0 has claimed, before the first checkpoint fails on it."""
        deadline = time.monotonic() + min(timeout, _SHOW_SECONDS)
        while time.monotonic() < deadline:
            with suppress(OSError):
                if (self.path / ".job").read_text(encoding="utf-8") == mark:
                    return
            time.sleep(0.2)
        raise UserError(f"{self.path} is not the same folder on all hosts. Put run.dir on a shared file system.")

    def begin(self, config: Config, plain: Plain, graph: Graph) -> None:
        """Store the configuration, with its computed keys, and the catalog. Call with the folder claimed."""
        origin = config.origin
        if self.started:  # the digests stay those of the code that began it
            began = self.stored()[1]
            origin = replace(origin, sources=origin.sources | began.sources, encoders=began.encoders)
            self.warn_of_changed_code(config, began)
        write_config(self.path, plain, replace(origin, graph=graph.key))
        if not self.started:
            remove_atomically(self.path / "catalog")
        self.warn_of_damaged_export(self._publish_catalog(graph))
        if self.metrics_path.exists() and self.metrics() is None:
            log.warning("%s is damaged. It will be written again.", self.metrics_path)
