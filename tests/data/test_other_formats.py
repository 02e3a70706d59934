"""DGL's graphs and OGB's folders."""

import sys

import numpy as np
import pytest

from distgnn.data import DGL, OGB, Synthetic, TargetSpec, prepare, stage, to_dgl
from distgnn.system.errors import UserError
from tests.data.graphs import NODES, features, members, messages, pairs, stored, stored_for


@pytest.fixture
def dgl():
    return pytest.importorskip("dgl")


@pytest.mark.parametrize("keys", [{}, {"multilabel": True}, {"kind": "interactions", "features": 3}])
def test_a_graph_comes_back_from_dgl_unchanged(dgl, keys):
    graph = prepare(Synthetic(nodes=80, edges=400, **keys), NODES)
    source = DGL(path=stage(to_dgl(graph)))
    again = prepare(source, NODES)
    assert source.learnable() == "classes" and messages(again) == messages(graph)
    for name, own in zip(["features", "nodes"], [graph.target_type, "test"], strict=True):
        read = features if name == "features" else members
        assert read(again, own) == read(graph, own)
    assert again.labels.tolist() == graph.labels.tolist()


def test_a_typed_dgl_graph_keeps_its_fields_and_hides_held_out_edges(dgl):
    import torch

    graph = dgl.heterograph(
        {("user", "buys", "item"): ([0, 0, 1], [0, 1, 1]), ("item", "sold", "user"): ([0, 1, 1], [0, 0, 1])}
    )
    graph.edges["buys"].data.update(
        cost=torch.tensor([2.0, 3, 4]), feat=torch.tensor([[5.0], [6], [7]]), test_mask=torch.tensor([0, 1, 0]).bool()
    )
    graph.nodes["item"].data["vector"] = torch.tensor([[1.0, 2], [3, 4]])
    source = DGL(path=stage(graph), weight="cost", features="vector", val_fraction=0)
    found = prepare(source, TargetSpec("pairs", "buys"))
    assert source.learnable() == "pairs within a type" and pairs(found, "test") == {("0", "1")}
    assert messages(found) == {
        ("0", "buys", "0"): 2,
        ("0", "sold", "0"): 2,
        ("1", "buys", "1"): 4,
        ("1", "sold", "1"): 4,
    }
    back = to_dgl(found)
    assert back.edges["sold"].data["feat"].tolist() == [[5], [7]] and back.edges["buys"].data["weight"].tolist() == [
        2,
        4,
    ]
    assert back.nodes["item"].data["feat"].tolist() == [[1, 2], [3, 4]]
    with pytest.raises(UserError, match="no such field"):
        prepare(DGL(path=stage(graph), label="kind"), NODES)


def test_a_class_of_dgl_data_is_read(dgl, monkeypatch, tmp_path):
    monkeypatch.setenv("DGL_DOWNLOAD_DIR", str(tmp_path))
    graph = prepare(DGL(dataset="KarateClubDataset"), NODES)  # made by networkx, with no download
    assert (graph.num_nodes, graph.num_edges, graph.classes) == (34, 156, ["0", "1"])
    with pytest.raises(UserError, match="no data set"):
        prepare(DGL(dataset="utils"), NODES)


def test_another_file_and_a_missing_dgl_are_explained(dgl, write, monkeypatch):
    source = DGL(path=write("graph.bin", "src,dst\n1,2\n" * 999))
    with pytest.raises(UserError, match=r"dgl\.save_graphs"):
        prepare(source, NODES)
    monkeypatch.setitem(sys.modules, "dgl", None)
    with pytest.raises(UserError, match="pip install dgl"):
        prepare(source, NODES)


def write_split(write, folder):
    for name, rows in {"train": "0\n3\n", "valid": "1\n", "test": "2\n"}.items():
        write(f"{folder}/{name}.csv.gz", rows)


def test_an_ogb_folder_gives_its_official_split_in_text_and_binary_form(write, tmp_path):
    files = {"edge": "0,1\n2,1\n", "num-node-list": "5\n", "node-feat": "0.5,1\n" * 5, "node-label": '1\n0\n1\n0\n""\n'}
    for name, rows in files.items():
        write(f"text/raw/{name}.csv.gz", rows)
    write_split(write, "text/split/time")
    graph = prepare(OGB(path=str(tmp_path / "text")), NODES)
    assert [members(graph, split) for split in ("train", "val", "test")] == [{"0", "3"}, {"1"}, {"2"}]
    assert graph.labels.tolist() == [1, 0, 1, 0, -1] and graph.num_edges == 4 and features(graph)["4"] == [0.5, 1]

    write_split(write, "binary/split/time")
    (raw := tmp_path / "binary/raw").mkdir()
    np.savez(raw / "data.npz", edge_index=[[0, 2], [1, 1]], num_nodes_list=[5], node_feat=[[0.5, 1]] * 5)
    np.savez(raw / "node-label.npz", node_label=[[1], [0], [1], [0], [np.nan]])
    assert stored_for(OGB(path=str(raw.parent)), NODES) == stored(graph)

    write("text/raw/edge.csv.gz", "0,5\n")
    with pytest.raises(UserError, match="below the number of nodes"):
        prepare(OGB(path=str(tmp_path / "text")), NODES)


def test_a_typed_ogb_folder_is_read(write, tmp_path):
    write("mag/raw/num-node-dict.csv.gz", "author,paper\n2,4\n")
    write("mag/raw/relations/author___writes___paper/edge.csv.gz", "1,3\n")
    write("mag/raw/node-label/paper/node-label.csv.gz", "0\n1\n0\n1\n")
    write_split(write, "mag/split/time/paper")
    graph = prepare(OGB(path=str(tmp_path / "mag")), NODES)
    assert messages(graph).keys() == {("1", "writes", "3"), ("3", "rev_writes", "1")}
    assert graph.target_type == "paper" and graph.nodes("train").tolist() == [2, 5]
