"""`launch=slurm`: validating a command on the login node, and submitting it."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from distgnn.config.compose import overrides_of
from distgnn.config.schema import Config, check
from distgnn.distributed.world import launched
from distgnn.launchers import Slurm, slurm
from distgnn.runs.resuming import configure
from distgnn.system.errors import UserError


def is_submitted(config: Config) -> bool:
    """Whether the job is to be handed to Slurm. False in the job's own ranks, which also have launch=slurm."""
    return isinstance(config.launch, Slurm) and not launched()


def submit(jobs: Sequence[tuple[Config, Sequence[str]]], config_dir: Path | None = None) -> None:
    """Each job is a configuration and its overrides. The graph is left for the nodes to prepare."""
    queued = []
    for config, overrides in jobs:
        config.require_importable("A job")
        config.source.files()  # raises for one that is missing
        assert isinstance(config.launch, Slurm)
        queued.append((config.launch, [*([f"--config-dir={config_dir}"] if config_dir else []), *overrides]))
    slurm.submit(queued)


def submit_values(config: Config, values: Mapping[str, Any]) -> None:
    """Submit a Python call's options, after checking that they mean the same as a command line."""
    overrides = overrides_of(values)
    if check(configure(overrides)).plain != config.plain:
        raise UserError(f"These options do not survive a command line: {overrides}. Put them in an experiment file.")
    submit([(config, overrides)])
