"""Saving tables and graphs in memory as files, so that workers, resumed runs and cache keys can refer to them.

Such a file may be the only copy of its data. So it can be pruned only while it has a `spare_mark`, which it gets when
it is first written, and loses for good when a run trains on it.
"""

import os
import tempfile
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from distgnn.data.io.paths import sha256
from distgnn.data.sources.in_memory import graph_arrays, library_of, to_numpy, type_name, wrong_type
from distgnn.graph.store import cache_root
from distgnn.system.errors import RunError, UserError
from distgnn.system.files import flush


def stage(value: Any) -> str:
    """The path of a table, an array, a sparse matrix or a graph, saved in the cache under its hash."""
    library = library_of(value)
    if library == "PyG":
        return stage_graph(value)
    if library == "NetworkX":
        raise wrong_type(value, "a file", "a table, an array or a sparse matrix")
    if library == "DGL":
        import dgl

        return _save(".dgl", lambda path: dgl.save_graphs(str(path), [value.cpu()]))
    if library == "SciPy":
        from scipy import sparse

        return _save(".npz", lambda path: sparse.save_npz(path, value.tocsr(), compressed=False))
    if library:
        array = to_numpy(value, "An option") if library == "torch" or value.dtype.kind == "O" else value
        return _save(".npy", lambda path: np.save(path, array, allow_pickle=False))
    import pyarrow.parquet as pq

    table = _arrow_table(value)
    return _save(".parquet", lambda path: pq.write_table(table, path))


def stage_graph(graph: Any) -> str:
    """The path of the file that `data=arrays` reads, for anything that `graph_arrays` takes."""
    arrays: dict[str, Any] = graph_arrays(graph)
    return _save(".npz", lambda path: np.savez(path, **arrays))


def staged_folder() -> Path:
    return cache_root() / "staged"


def spare_mark(path: Path) -> Path:
    """An empty file which says that no run needs the staged file at `path`."""
    return path.with_name(f".{path.name}.spare")


def keep_staged(options: object) -> None:
    """Protect from pruning each staged file that a run's options name."""
    if isinstance(options, Mapping | list):
        for value in options.values() if isinstance(options, Mapping) else options:
            keep_staged(value)
    elif isinstance(options, str) and Path(options).parent == staged_folder():
        spare_mark(Path(options)).unlink(missing_ok=True)


def _arrow_table(frame: Any) -> Any:
    import pyarrow as pa

    if type_name(frame) in ("polars.DataFrame", "polars.LazyFrame"):
        return frame.lazy().collect().to_arrow()  # by its own export: Parquet's writer does not take its string views
    if not hasattr(frame, "columns") and not hasattr(frame, "__arrow_c_stream__"):
        raise UserError(
            f"A {type_name(frame)} cannot be the value of an option. In place of a path, give a pandas, polars or "
            "Arrow table, a tensor or array, or a graph of PyG, DGL or SciPy."
        )
    try:
        return pa.table(frame)
    except (TypeError, ValueError, OverflowError, NotImplementedError) as error:
        cause = "; ".join(map(str, error.args))
        raise UserError(f"This {type(frame).__name__} is not a table with one type a column: {cause}") from error


def _save(suffix: str, write: Callable[[Path], object]) -> str:
    folder = staged_folder()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder, prefix=".") as scratch:
            write(draft := Path(scratch) / f"draft{suffix}")
            content = sha256(draft)
            path = folder / f"{content[:24]}{suffix}"
            if path.exists() and sha256(path) == content:  # another rank may be reading it, so it is not replaced
                with suppress(OSError):
                    os.utime(path)  # pruning goes by this time
            else:
                flush(draft)
                if not path.exists():
                    spare_mark(path).touch()
                draft.replace(path)
    except OSError as error:
        raise RunError(f"Could not write {folder}: {error.strerror or error}.") from error
    return str(path)
