"""Stored files that have been cut short or deleted since they were written, and how they are noticed."""

import errno
import json
import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from zipfile import BadZipFile

from distgnn.system.errors import UserError
from distgnn.system.files import check_format

FORMAT = 1
SIZES = "sizes.json"
RUN_AGAIN = "Run the command again, and it is rebuilt."
_MANIFESTS = (SIZES, "graph.json", "catalog.json")  # which are parsed whenever their folder is opened
_GONE = (None, errno.ENOENT, errno.ENOTDIR, errno.EISDIR)  # Arrow gives no number for a file that it cannot parse


class Damaged(UserError):
    """A stored file is damaged or missing. `fact` says which, and `way_out` what to do about it."""

    def __init__(self, fact: str, way_out: str = "") -> None:
        super().__init__(f"{fact} {way_out}".strip())
        self.fact = fact


def fact_about(path: Path) -> str:
    return f"{path} is {'damaged' if path.exists() else 'missing'}."


@contextmanager
def reading(path: Path, way_out: str = RUN_AGAIN) -> Iterator[None]:
    """Turn a failure to parse the file into Damaged. A lack of rights, memory or descriptors is a plain UserError."""
    try:
        yield
    except (OSError, ValueError, LookupError, TypeError, AttributeError, EOFError, BadZipFile) as error:
        if isinstance(error, OSError) and error.errno not in _GONE:
            raise UserError(f"Could not read {path}: {os.strerror(error.errno or 0)}.") from error
        raise Damaged(fact_about(path), way_out) from error


def write_sizes(folder: Path) -> None:
    """List the files of a folder that will not change again. Sizes, unlike checksums, cost nothing to check."""
    manifests = [folder / name for name in _MANIFESTS]
    files = sorted(path for path in folder.rglob("*") if path.is_file() and path not in manifests)
    sizes = {path.relative_to(folder).as_posix(): path.stat().st_size for path in files}
    (folder / SIZES).write_text(json.dumps({"format": FORMAT, "sizes": sizes}), encoding="utf-8")


def check_sizes(folder: Path, way_out: str = RUN_AGAIN, only: Collection[str] | None = None) -> bool:
    """Raise Damaged unless each listed file has its size. False if there is no list, as older releases wrote none."""
    if not (folder / SIZES).exists():
        return False
    with reading(folder / SIZES, way_out):
        stored = json.loads((folder / SIZES).read_bytes())
        check_format(stored["format"], FORMAT, folder / SIZES)
        sizes = [(folder / name, size) for name, size in stored["sizes"].items() if only is None or name in only]
    for path, size in sizes:
        with reading(path, way_out):
            if path.stat().st_size != size:
                raise Damaged(fact_about(path), way_out)
    return True


def check_ends(folder: Path, names: Collection[str], way_out: str = RUN_AGAIN) -> None:
    """Check a folder that has no list of sizes: the named files must exist, and no file may be cut short."""
    import numpy as np

    for path in sorted({*(folder / name for name in names), *folder.glob("*.npy"), *folder.glob("*.parquet")}):
        with reading(path, way_out), path.open("rb") as file:
            if path.suffix == ".npy":
                np.load(path, mmap_mode="r")
            elif file.seek(max(4, path.stat().st_size - 4)) and file.read() != b"PAR1":
                raise Damaged(fact_about(path), way_out)
