"""Public data sets: read from $DISTGNN_DATA if they are there, else downloaded, and always checked by their hashes."""

import hashlib
import os
import pickle
import warnings
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, ClassVar, Literal

import numpy as np

from distgnn.data.io.paths import sha256
from distgnn.data.raw_graph import TEST, TRAIN, UNUSED, VAL, RawEdges, RawGraph, RawNodes, pack
from distgnn.data.source import Learnable, Source, TargetSpec, require
from distgnn.data.sources.interactions import Interactions
from distgnn.data.tables.specs import EdgeTable, Keys
from distgnn.graph.store import cache_root
from distgnn.system.errors import RunError

HOST = "https://raw.githubusercontent.com"


@dataclass(frozen=True)
class Download:
    """Where the files of a data set are published, and the SHA-256 of each. `folder` is below $DISTGNN_DATA."""

    folder: str
    address: str  # below HOST, at a fixed commit
    hashes: dict[str, str]

    def fetch(self, name: str) -> str:
        """The path of a checked local copy."""
        if data := os.environ.get("DISTGNN_DATA"):
            path = Path(data, self.folder, name).absolute()
            if path.is_file():
                require(sha256(path) == self.hashes[name], f"{path} is not the published file: its SHA-256 differs.")
                return str(path)
        import pooch

        url = f"{HOST}/{self.address}/{name}"
        try:
            return pooch.retrieve(url, self.hashes[name], name, cache_root() / "downloads" / self.folder)
        except (OSError, ValueError) as error:
            cause = "its SHA-256 differs" if "SHA256" in str(error) else type(error).__name__
            raise RunError(f"Could not download {url} ({cause}). Put it in $DISTGNN_DATA/{self.folder}/.") from error


@dataclass(frozen=True, kw_only=True)
class PublicDataSet(Source):
    """A published data set. Its files are fixed, so a cached graph needs neither them nor the network."""

    download: ClassVar[Download]
    split: str = field(default="auto", init=False)  # no key: there are no times or columns to split by

    def learnable(self) -> Learnable:
        return "pairs between types"

    def _interactions(self, **files: str) -> Interactions:
        options = {each.name: getattr(self, each.name) for each in fields(Source) if each.init}
        options |= {key: self.download.fetch(name) for key, name in files.items()}
        return Interactions(**options)


@dataclass(frozen=True, kw_only=True)
class LastFM(PublicDataSet):
    friends: bool = False
    weight: Literal["none", "plays"] = "none"

    download = Download(
        "lastfm",
        "gusye1234/LightGCN-PyTorch/947ca2b3b1d2d3545b114145710cb06c4e57b3d2/data/lastfm",
        {
            "data1.txt": "c82af3228cbbda2f55a39244de09ed93292894f1d0d9f1908ebb57e27598fded",
            "test1.txt": "de4417c0e6123284ce59a0934bcf5288ec1ec8774a18a1eef453c9952dfa48f9",
            "trustnetwork.txt": "5b5bd7cbe4d22f3cd333dbfc7ec4b995cb2bdb28d95b0e9c5fc5607079f7b69e",
        },
    )

    def read(self, target_spec: TargetSpec) -> RawGraph:
        from distgnn.data.tables.loading import load

        log = replace(
            self._interactions(path="data1.txt", test_path="test1.txt"), weight=2 if self.weight == "plays" else "none"
        )
        plan = log.tables()
        if self.friends:
            friends = EdgeTable(path=self.download.fetch("trustnetwork.txt"), src_type="user", dst_type="user")
            plan.edges["friends"] = friends, Keys("data.friends")
        return load(log, plan, target_spec)


@dataclass(frozen=True, kw_only=True)
class Gowalla(PublicDataSet):
    download = Download(
        "gowalla",
        "geon0325/LightGCNpp/a394f79a7aceb8f485f6bcb549b4865fe83f1d49/data/gowalla",
        {
            "test.txt": "099a2a73924e4b754dc6efd730d764f492321b53c38eb93298850c83acf57be3",
            "train.txt": "d47e01d060624f389956c0b2f89a1ed8c453ea158631cd2b5320c241f3e1a073",
            "valid.txt": "ddc22c1cd9a7d14fd5cd0c98b1473b614f4323038fef74ae0d28cc9c92a08ba2",
        },
    )

    def read(self, target_spec: TargetSpec) -> RawGraph:
        log = self._interactions(path="train.txt", val_path="valid.txt", test_path="test.txt")
        return replace(log, lists=True).read(target_spec)


@dataclass(frozen=True, kw_only=True)
class Cora(PublicDataSet):
    """With the split of Yang et al. 2016: the first 140 nodes train, the next 500 validate, and test.index tests."""

    download = Download(
        "planetoid",
        "kimiyoung/planetoid/af6abf468a772cc055bec88c52e4d6f51b7c37e3/data",
        {
            "ind.cora.allx": "9419ba2f26f5c35243db64aba110e0f35a04851609e0dc5433450676ca6b8543",
            "ind.cora.ally": "2b998f5cc7fedc86e7f97ca2498f47a1ffc1462c29e2d578b23bf3f62b6e7d71",
            "ind.cora.graph": "58f13302f39dde8852dad6fe6d15b89b077b6d7f837626bce671ef80344b383d",
            "ind.cora.test.index": "297ce89af2b51a6a194181c7dbe1796c6a1cf9cd9349a88383b1b1e227867875",
            "ind.cora.tx": "b9afbaa4a400df991f6f02ef677e1e44da55ffc04801fd02f9e673987829226a",
            "ind.cora.ty": "41f5ac76596a1699cc33f53084a2419e92961c42bb75f36fc38e616d348532ad",
        },
    )

    def learnable(self) -> Learnable:
        return "classes"

    def _unpickle(self, part: str) -> Any:
        """The bytes are hashed again once they are read, so that only the published ones are unpickled."""
        name = f"ind.cora.{part}"
        path = Path(self.download.fetch(name))
        data = path.read_bytes()
        require(hashlib.sha256(data).hexdigest() == self.download.hashes[name], f"{path} is not the published file.")
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Python 2 pickles name modules of numpy and scipy that have moved
            return pickle.loads(data, encoding="latin1")

    def read(self, target_spec: TargetSpec) -> RawGraph:
        test = np.loadtxt(self.download.fetch("ind.cora.test.index"), dtype=np.int64)
        features = np.vstack([self._unpickle(part).toarray() for part in ("allx", "tx")]).astype(np.float32)
        labels = np.vstack([self._unpickle(part) for part in ("ally", "ty")]).argmax(axis=1)
        last = slice(len(labels) - len(test), None)
        features[test], labels[test] = features[last].copy(), labels[last].copy()
        split = np.full(len(labels), UNUSED, np.int8)
        split[:140], split[140:640], split[test] = TRAIN, VAL, TEST
        nodes = RawNodes("node", len(labels), features=features, split=split)
        nodes.set_numeric_labels(labels, "Cora")
        src, dst = np.array([(node, other) for node, others in self._unpickle("graph").items() for other in others]).T
        edges = RawEdges.of("edge", "node", "node", pack(src, dst), self.directed)
        return RawGraph({"node": nodes}, {"edge": edges})


@dataclass(frozen=True, kw_only=True)
class Minesweeper(PublicDataSet):
    """A board of 100 × 100 cells (Platonov et al. 2023). A fifth are mines, and half show how many touch them."""

    fold: int = 0

    download = Download(
        "minesweeper",
        "yandex-research/heterophilous-graphs/a431395582e929d88271309716bea4fe24ce6318/data",
        {"minesweeper.npz": "e664c8dacf1e8ac466c2c09ed4b237bd2c5541f47a6eae9c6092cb87f16412b3"},
    )

    def learnable(self) -> Learnable:
        return "classes"

    def read(self, target_spec: TargetSpec) -> RawGraph:
        require(0 <= self.fold < 10, f"data.fold is {self.fold}, but the published splits are numbered 0 to 9.")
        with np.load(self.download.fetch("minesweeper.npz")) as file:
            masks = [file[f"{name}_masks"][self.fold] for name in ("train", "val", "test")]
            features, labels, (src, dst) = file["node_features"], file["node_labels"], file["edges"].T
        split = np.select(masks, [TRAIN, VAL, TEST], UNUSED).astype(np.int8)
        nodes = RawNodes("node", len(labels), features=features, split=split)
        nodes.set_numeric_labels(labels, "Minesweeper")
        return RawGraph({"node": nodes}, {"edge": RawEdges.of("edge", "node", "node", pack(src, dst), self.directed)})
