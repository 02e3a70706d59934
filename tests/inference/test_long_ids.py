"""Ids beyond 2 GiB of text, which is all that one of Arrow's arrays of strings holds. Long ids make that cheap."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import distgnn
from distgnn.data.sources.asked_pairs import AskedPairs
from distgnn.graph.graph import StoredGraph
from distgnn.runs.folder import RunFolder
from distgnn.serving.predictions import _id_columns
from distgnn.system.resources import available_memory
from tests.cases import NODES, QUICK, labelled_edges

SHORT = QUICK | {"model.hidden": 4, "model.layers": 1, "sampler.fanouts": 2, "train.max_steps": 1}
large = pytest.mark.skipif(available_memory() < 10 * 2**30, reason="needs 10 GB of memory")


def long_id(number, count):
    """All `count` of them are a little over 2 GiB."""
    return str(number).ljust(2**31 // count + 100, "-")


def pieces(count, size):
    for start in range(0, count, size):
        yield pa.array([long_id(number, count) for number in range(start, min(start + size, count))])


def numbers(column):
    return [int(name.rstrip("-")) for name in column.to_pylist()]


@large
@pytest.mark.slow
def test_a_run_with_over_2_gib_of_node_ids_exports_and_answers(tmp_path, monkeypatch):
    count, path = 140_000, tmp_path / "ids.parquet"
    with pq.ParquetWriter(path, pa.schema({"id": pa.string()}), compression="zstd") as writer:
        for piece in pieces(count, 4000):
            writer.write_table(pa.table({"id": piece}))
    monkeypatch.setattr(StoredGraph, "ids_path", lambda graph, node_type: path)
    sizes = {"data.nodes": count, "data.edges": count, "data.val_fraction": 1e-3}
    run = distgnn.train(SHORT | NODES | sizes | {"run.dir": tmp_path / "run"})
    last, first = long_id(count - 1, count), long_id(0, count)

    file = pq.ParquetFile(run.dir / "embeddings/node.parquet")
    assert file.metadata.num_rows == count
    assert file.read_row_group(file.num_row_groups - 1)["id"][-1].as_py() == last
    labels = (run.dir / "tensorboard/projector-ids-0.tsv").read_text().split()
    assert len(set(labels)) == 2000 and int(labels[-1].rstrip("-")) > 0.99 * count
    assert numbers(run.predict([last, first])["id"]) == [count - 1, 0]
    assert numbers(run.similar([first], items=[last])["similar"]) == [count - 1]
    run, catalog = distgnn.load(run.dir), RunFolder(run.dir).catalog  # which lets go of the ids
    assert numbers(run.split("val")["id"]) == catalog.examples("val").tolist()
    assert catalog.positions(catalog.schema.node_types[0], pa.array([last, "new", first])).tolist() == [
        count - 1,
        -1,
        0,
    ]
    (run.dir / "embeddings/node.parquet").unlink()  # pytest keeps its folders


@large
@pytest.mark.slow
def test_labelled_rows_with_over_2_gib_of_ids_are_predicted(tmp_path, monkeypatch):
    run = distgnn.train(SHORT | labelled_edges() | {"data.multigraph": True, "data.edge_id": "tx", "run.dir": tmp_path})
    names = run._load().predictor(needs_graph=True)._graph.row_ids().to_pylist()
    expected = run.predict(names[-1:])
    monkeypatch.setattr(StoredGraph, "row_ids", lambda graph: pa.chunked_array(pieces(len(names), 100)))
    found = run.predict([long_id(len(names) - 1, len(names))])
    assert numbers(found["id"]) == [len(names) - 1]
    assert found.drop(["id"]) == expected.drop(["id"])


def test_an_answer_has_the_ids_that_lie_beyond_2_gib_of_those_asked_for():
    text = np.zeros(2**31 + 2, np.uint8)  # untouched, so it takes no memory
    text[-2:] = list(b"ab")
    offsets = np.array([0, 2**31, 2**31 + 1, 2**31 + 2])
    ids = pa.Array.from_buffers(pa.large_string(), 3, [None, pa.py_buffer(offsets), pa.py_buffer(text)])
    batch = _id_columns(AskedPairs(ids, ids, np.empty((3, 0))), slice(1, 3))
    assert batch["src"] == pa.array(["a", "b"], pa.string())
