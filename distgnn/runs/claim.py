"""Taking a run folder for one job: its lock, the check that all hosts share it, and its first files."""

import logging
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace

from distgnn.config.choices import Plain
from distgnn.config.importing import RunOrigin
from distgnn.config.schema import Config
from distgnn.graph.graph import StoredGraph
from distgnn.runs.config_file import write_config
from distgnn.runs.folder import RunFolder
from distgnn.runs.resuming import fixed_keys
from distgnn.system.errors import UserError
from distgnn.system.files import atomically, remove_atomically
from distgnn.system.locks import Busy, locked

log = logging.getLogger(__name__)
_LOCK_SECONDS = 5  # to wait for the ranks of a job that was just killed to exit
_LEASE_SECONDS = 60
_SHOW_SECONDS = 60  # that NFS may take to show one host what another wrote


@contextmanager
def claimed(folder: RunFolder) -> Iterator[str]:
    """Lock the folder until the block or the process ends. Yields a random mark for `require_shared`."""
    with ExitStack() as lock:
        try:
            folder.path.mkdir(parents=True, exist_ok=True)
            lock.enter_context(locked(folder.path / ".lock", _LOCK_SECONDS, _LEASE_SECONDS))
        except Busy:
            raise UserError(
                f"Another job is running in {folder.path}. Let it end, or choose another run.dir."
            ) from None
        except OSError as error:
            raise UserError(f"Cannot write to {folder.path}: {error.strerror}. Choose another run.dir.") from None
        with atomically(folder.path / ".job") as draft:
            draft.write_text(mark := uuid.uuid4().hex, encoding="utf-8")
        yield mark


def require_shared(folder: RunFolder, mark: str, timeout: float) -> None:
    """Check that this host sees the mark that rank 0 wrote. Otherwise the first checkpoint would fail."""
    deadline = time.monotonic() + min(timeout, _SHOW_SECONDS)
    while time.monotonic() < deadline:
        with suppress(OSError):
            if (folder.path / ".job").read_text(encoding="utf-8") == mark:
                return
        time.sleep(0.2)
    raise UserError(f"{folder.path} is not the same folder on all hosts. Put run.dir on a shared file system.")


def begin(folder: RunFolder, config: Config, plain: Plain, graph: StoredGraph) -> None:
    """Store the configuration, with its computed keys, and the catalog. Call with the folder claimed."""
    origin = config.origin
    if folder.started:  # keep the hashes of the code that the run began with
        began = folder.stored()[1]
        origin = replace(origin, sources=origin.sources | began.sources, encoders=began.encoders)
        warn_of_changed_code(folder, config, began)
    elif (folder.path / "trackers").exists() and fixed_keys(folder.stored()[0]) != fixed_keys(plain):
        remove_atomically(folder.path / "trackers")  # they are of another run, which ended before its first checkpoint
    write_config(folder.path, plain, replace(origin, graph=graph.key))
    if not folder.started:
        remove_atomically(folder.path / "catalog")
    if fact := folder.export_damage(folder.publish_catalog(graph)):
        log.warning("%s Exporting again.", fact)
    if folder.metrics_path.exists() and folder.metrics() is None:
        log.warning("%s is damaged. It will be written again.", folder.metrics_path)


def warn_of_changed_code(folder: RunFolder, config: Config, began: RunOrigin) -> None:
    for target in (target for target, now in config.sources.items() if began.sources.get(target, now) != now):
        log.warning(
            "The source of %s has changed since %s began. What the run has trained and reported so far comes from "
            "the earlier code. To train the new code from the start, choose a new run.dir.",
            target,
            folder.path,
        )
