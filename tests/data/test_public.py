"""The public graphs have their published sizes, and downloads are checked."""

import hashlib
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pytest

from distgnn.data import Cora, Gowalla, Interactions, LastFM, Minesweeper, Tables, prepare
from distgnn.data.sources import named
from distgnn.system.errors import RunError, UserError
from tests.data.graphs import NODES, PAIRS, pairs


def sizes(graph):
    return [node_type.size for node_type in graph.schema.node_types], list(graph.report["splits"].values())


def tables(folder):
    return Tables(nodes=str(folder / "nodes.parquet"), edges=str(folder / "edges.csv"))


def test_gowalla_has_its_published_split(public_data):
    assert sizes(prepare(Gowalla(), PAIRS)) == ([29_858, 40_981], [719_081, 91_047, 217_242])


def test_lastfm_validates_on_part_of_its_training_file_with_or_without_friends(public_data):
    graph, social = prepare(LastFM(), PAIRS), prepare(LastFM(friends=True), PAIRS)
    nodes, (train, val, test) = sizes(graph)
    assert (nodes, train + val, test) == ([1880, 4489], 42_135, 10_533) and val > 3900
    assert [relation.name for relation in social.schema.relations] == ["interacts", "rev_interacts", "friends"]
    assert social.num_edges == graph.num_edges + 25_434 and pairs(social, "val") == pairs(graph, "val")


def test_minesweepers_clues_count_the_mines_among_the_neighbors(public_data):
    graph, masks = prepare(Minesweeper(fold=2), NODES), np.load(public_data / "minesweeper/minesweeper.npz")
    mines, clues = np.add.reduceat(graph.labels[graph.indices], graph.indptr[:-1]), graph.features("node").argmax(1)
    assert graph.num_edges == 2 * 39_402 and np.array_equal(mines[clues > 0].clip(max=5), clues[clues > 0] - 1)
    for split in ("train", "val", "test"):
        assert np.array_equal(graph.nodes(split), np.flatnonzero(masks[f"{split}_masks"][2]))
    with pytest.raises(UserError, match="numbered 0 to 9"):
        prepare(Minesweeper(fold=10), NODES)


def test_cora_from_pickles_is_cora_from_tables(public_data):
    ours, theirs = prepare(Cora(), NODES), prepare(tables(public_data / "cora"), NODES)
    assert sizes(ours) == ([2708], [140, 500, 1000]) and ours.num_edges == 2 * 5278
    for path in theirs.path.glob("*.npy"):
        np.testing.assert_array_equal(np.load(ours.path / path.name), np.load(path))


def test_public_tables_need_only_their_paths(public_data):
    facebook, blogs = (prepare(tables(public_data / name), NODES) for name in ("facebook", "blogcatalog"))
    assert sizes(facebook) == ([22_470], [13_482, 4494, 4494]) and facebook.features("node").shape[1] == 128
    assert facebook.num_edges == 2 * (171_002 - 179)
    assert blogs.labels.shape == (10_312, 39) and blogs.num_edges == 2 * 333_983
    nodes, parts = sizes(prepare(Interactions(path=str(public_data / "amazon-music/ratings.csv")), PAIRS))
    assert (nodes, sum(parts)) == ([5541, 3568], 64_706)


@pytest.fixture
def served(tmp_path, monkeypatch, empty_cache):
    """A folder that stands in for the download host."""
    (folder := tmp_path / "served").mkdir()
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder)) as server:
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        monkeypatch.setattr(named, "HOST", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.delenv("DISTGNN_DATA", raising=False)
        yield folder
        server.shutdown()
        thread.join()


def test_a_download_is_checked_and_made_once(served, write, monkeypatch):
    files = {"train.txt": b"0 0 1\n", "valid.txt": b"0 2\n", "test.txt": b"0 3\n"}
    hashes = {name: hashlib.sha256(data).hexdigest() for name, data in files.items()}
    monkeypatch.setattr(Gowalla, "download", named.Download("tiny", "commit", hashes))
    with pytest.raises(RunError, match=r"Could not download .*\$DISTGNN_DATA/tiny"):
        prepare(Gowalla(), PAIRS)
    write("served/commit/train.txt", b"9 9\n")
    with pytest.raises(RunError, match="SHA-256 differs"):
        prepare(Gowalla(), PAIRS)
    for name, data in files.items():
        write(f"served/commit/{name}", data)
    assert pairs(prepare(Gowalla(), PAIRS), "test") == {("0", "3")}
    (served / "commit").rename(served / "gone")
    assert pairs(prepare(Gowalla(seed=1), PAIRS), "val") == {("0", "2")}


def test_a_pickle_that_is_not_the_published_one_is_never_loaded(served, write, monkeypatch, tmp_path):
    write("local/planetoid/ind.cora.allx", f"cos\nmkdir\n(V{tmp_path / 'ran'}\ntR.")
    monkeypatch.setenv("DISTGNN_DATA", str(tmp_path / "local"))
    with pytest.raises(UserError, match="not the published file"):
        Cora()._unpickle("allx")
    assert not (tmp_path / "ran").exists()
