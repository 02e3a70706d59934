"""Made-up Parquet files of any size: a log of users and items, and a node table with wide features."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from distgnn.system.resources import cores

EDGES_PER_NODE = 20
TEST_FRACTION = 0.001
FEATURE_WIDTH = 512
_PART_ROWS = 2**22
_SCATTER = 2_147_483_647  # a prime above any count of nodes, so that multiplying by it permutes them


def _write_parts(folder: Path, rows: int, step: int, columns: Callable[[np.ndarray], dict]) -> None:
    def write(start: int) -> None:
        table = pa.table(columns(np.arange(start, min(start + step, rows))))
        options = {"compression": "none", "use_dictionary": False, "row_group_size": step // 16}
        pq.write_table(table, folder / f"part-{start // step:05d}.parquet", **options)

    folder.mkdir(parents=True)
    with ThreadPoolExecutor(cores()) as pool:
        list(pool.map(write, range(0, rows, step)))


def write_log(folder: Path, edges: int) -> None:
    """Enough rows for so many message edges, once repeats are merged and the test pairs are held out.

    Four in five nodes are users. The first rows name every node once. In the others, the node of rank r is drawn in
    proportion to 1/√r. Ranks are scattered over the ids, so neither the rows nor the popular nodes are in any order.
    """
    nodes = edges // EDGES_PER_NODE
    sizes = {"user": nodes - nodes // 5, "item": nodes // 5}

    def columns(rows: np.ndarray) -> dict[str, np.ndarray]:
        random, ids = np.random.default_rng(rows[0]), {}
        for name, size in sizes.items():
            ranks = np.where(rows < size, rows, (random.random(len(rows)) ** 2 * size).astype(np.int64))
            ids[name] = (ranks * _SCATTER % size).astype(np.int32)
        return ids

    _write_parts(folder, round(edges / 2 * (1 + 2 * TEST_FRACTION)) + 2000, _PART_ROWS, columns)


def write_featured(folder: Path, feature_bytes: int) -> None:
    """nodes/ with so many bytes of float32 features and a label that they tell, and edges/ with five rows a node."""
    nodes = feature_bytes // (4 * FEATURE_WIDTH)

    def node_columns(rows: np.ndarray) -> dict:
        features = np.random.default_rng(rows[0]).random((len(rows), FEATURE_WIDTH), np.float32) - 0.5
        features[np.arange(len(rows)), rows % 8] += 2
        lists = pa.FixedSizeListArray.from_arrays(features.ravel(), FEATURE_WIDTH)
        return {"id": rows * _SCATTER % nodes, "label": rows % 8, "features": lists}

    def edge_columns(rows: np.ndarray) -> dict[str, np.ndarray]:
        return {"src": rows % nodes, "dst": np.random.default_rng(rows[0]).integers(nodes, size=len(rows))}

    _write_parts(folder / "nodes", nodes, 2**15, node_columns)
    _write_parts(folder / "edges", 5 * nodes, _PART_ROWS, edge_columns)
