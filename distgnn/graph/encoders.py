"""encoders.json: the fitted feature encoders, which a graph has and a run's catalog keeps a copy of."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from distgnn.system.damage import RUN_AGAIN, check_sizes, reading
from distgnn.system.files import check_format

FORMAT = 1
FILE = "encoders.json"


@dataclass(frozen=True)
class StoredEncoders:
    """The contents of the file.

    Each field maps "nodes", "edges" and "heads" to the encoders by node type or relation, and "weak" to the node types
    whose features need an embedding beside them. It is None where no table has features. `fitted` made the graph's
    features, and `inherited` are those of the run that the graph was prepared for.
    """

    fitted: dict[str, Any] | None = None
    inherited: dict[str, Any] | None = None


def write_encoders(folder: Path, fitted: dict[str, Any], inherited: dict[str, Any] | None) -> None:
    stored = {"format": FORMAT, "fitted": fitted, "inherited": inherited}
    (folder / FILE).write_text(json.dumps(stored), encoding="utf-8")


def read_encoders(folder: Path, way_out: str = RUN_AGAIN) -> StoredEncoders:
    check_sizes(folder, way_out, only=[FILE])
    if not (folder / FILE).exists():
        return StoredEncoders()
    with reading(folder / FILE, way_out):
        stored = json.loads((folder / FILE).read_text(encoding="utf-8"))
        check_format(stored.get("format"), FORMAT, folder / FILE)
        return StoredEncoders(stored["fitted"] or None, stored["inherited"])
