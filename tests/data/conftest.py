import gzip

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from distgnn.data import Tables, stage


@pytest.fixture
def write(tmp_path):
    """Save text, bytes, rows or a dict of columns (as Parquet) under a name, and give the path."""

    def save(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, dict):
            pq.write_table(pa.table(content), path)
            return str(path)
        if isinstance(content, list):
            content = "".join(",".join(map(str, row)) + "\n" for row in content)
        data = content.encode() if isinstance(content, str) else content
        path.write_bytes(gzip.compress(data) if name.endswith(".gz") else data)
        return str(path)

    return save


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("DISTGNN_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def source(write):
    """Tables of a ring of nodes with these columns, as CSV."""

    def make(columns, edges=None, form="csv", **keys):
        frame = pd.DataFrame({"id": range(len(next(iter(columns.values())))), **columns})
        ring = pd.DataFrame({"src": range(len(frame)), "dst": np.roll(range(len(frame)), 1)})
        nodes = write("nodes.csv", frame.to_csv(index=False)) if form == "csv" else stage(frame)
        edges = write("edges.csv", (ring if edges is None else pd.DataFrame(edges)).to_csv(index=False))
        return Tables(nodes=nodes, edges=edges, **keys)

    return make
