"""RunOrigin: where a configuration comes from, which decides how its paths and its classes are found."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class RunOrigin:
    """Where a run was started, and what the user's own code then was."""

    folder: str  # that its relative paths start from
    imports: list[str] = field(default_factory=list)  # the folders that its own classes were imported from
    sources: dict[str, str] = field(default_factory=dict)  # for each such `_target_`, a digest of its source
    untrusted: str | None = None  # the run folder that the configuration was read from, if it was; never stored
    graph: str | None = None  # the key of its graph, by which a lost catalog is rebuilt
    encoders: dict[str, Any] | None = None  # its feature encoders, if its catalog has none

    def is_inside(self, path: str | Path) -> bool:
        return self.untrusted is not None and Path(path).resolve().is_relative_to(self.untrusted)
