"""Tables and graphs in memory → files, which workers, a resumed run and the cache's keys can all refer to."""

import tempfile
from pathlib import Path
from typing import Any

from distgnn.data.io.paths import sha256
from distgnn.errors import RunError, UserError
from distgnn.files import flush
from distgnn.graph.store import cache_root


def _write(table: Any, folder: Path) -> Path:
    library = type(table).__module__.partition(".")[0]
    if library == "dgl":
        import dgl

        dgl.save_graphs(str(folder / "table.dgl"), [table.cpu()])
        return folder / "table.dgl"
    if library == "numpy":
        import numpy as np

        np.save(folder / "table.npy", table, allow_pickle=False)
        return folder / "table.npy"
    import pyarrow as pa
    import pyarrow.parquet as pq

    pq.write_table(pa.table(table), folder / "table.parquet")
    return folder / "table.parquet"


def stage(table: Any) -> str:
    """The path of a pandas or Arrow table, a numpy matrix or a DGL graph, saved in the cache under its hash."""
    folder = cache_root() / "staged"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder, prefix=".") as scratch:
            try:
                draft = _write(table, Path(scratch))
            except (TypeError, ValueError, OverflowError, NotImplementedError) as error:
                cause = "; ".join(map(str, error.args))
                raise UserError(
                    f"This {type(table).__name__} is not a table with one type a column: {cause}"
                ) from error
            path = folder / f"{sha256(draft)[:24]}{draft.suffix}"
            flush(draft)
            draft.replace(path)
    except OSError as error:
        raise RunError(f"Could not write {folder}: {error.strerror or error}.") from error
    return str(path)
