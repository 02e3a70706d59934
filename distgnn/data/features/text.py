"""Encodings of free text and of long lists of tags. A missing value is null, and gives zeros."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distgnn.data.features.categories import split_values
from distgnn.data.io.part_folders import is_hidden
from distgnn.data.io.paths import sha256
from distgnn.data.out_of_core import strings
from distgnn.graph.store import digest
from distgnn.system.errors import UserError

BUCKETS = 512
_LENGTH = 3.0  # the L2 norm of a row, so that a text weighs as much as nine standardised columns


def _words(cells: pa.Array) -> tuple[np.ndarray, pa.Array]:
    """Each word, and its row. In scripts that have no spaces, each character is a word."""
    spaced = pc.replace_substring_regex(
        pc.utf8_lower(pc.utf8_normalize(cells, "NFKC")), r"([\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}])", r" \1 "
    )
    return split_values(pc.replace_substring_regex(spaced, r"[^\pL\pN\pM]+", " "), " ")


def _presence(cells: pa.Array, separator: str | None) -> tuple[np.ndarray, np.ndarray]:
    """Which hash buckets the words of each row fall into, as distinct (row, bucket) pairs."""
    rows, words = _words(cells) if separator is None else split_values(pc.utf8_lower(cells), separator)
    coded = words.dictionary_encode()
    buckets = np.array([zlib.crc32(word.encode()) % BUCKETS for word in coded.dictionary.to_pylist()], np.int64)
    return np.divmod(np.unique(rows * BUCKETS + buckets[coded.indices.to_numpy()]), BUCKETS)


@dataclass(frozen=True)
class Words:
    """A bag of hashed words, or of the values between `separator`s, weighted by inverse document frequency."""

    weights: list[float]
    separator: str | None

    @classmethod
    def fit(cls, cells: pa.Array, separator: str | None = None) -> Self:
        documents = np.zeros(BUCKETS, np.int64)
        for piece in strings.pieces(cells, 2**12):
            documents += np.bincount(_presence(piece, separator)[1], minlength=BUCKETS)
        weights = np.log((len(cells) + 1) / (documents + 1)) + 1
        return cls(np.where(documents > 0, weights, 0).round(4).tolist(), separator)

    @property
    def width(self) -> int:
        return len(self.weights)

    def apply(self, cells: pa.Array) -> np.ndarray:
        rows, buckets = _presence(cells, self.separator)
        weights = np.array(self.weights)[buckets]
        lengths = np.bincount(rows, weights**2, len(cells)) ** 0.5
        bags = np.zeros((len(cells), self.width), np.float32)
        bags[rows, buckets] = _LENGTH * weights / np.maximum(lengths[rows], 1e-9)
        return bags

    def __str__(self) -> str:
        return "hashed words" if self.separator is None else f'hashed lists, split at "{self.separator}"'


@contextmanager
def _loading(name: str) -> Iterator[None]:
    """Turn a failure to load the text model into an error that says what to do."""
    try:
        yield
    except ImportError as error:
        raise UserError(
            f'The text model "{name}" needs sentence-transformers: pip install sentence-transformers. '
            "With data.text_model=null a new run hashes the words instead."
        ) from error
    except (OSError, ValueError) as error:
        raise UserError(
            f'data.text_model is "{name}", which does not load: {str(error).splitlines()[0]} '
            "Give a model on the Hugging Face hub, or its folder."
        ) from error


def _current_revision(name: str) -> str:
    """For a folder, a digest of its files. For a model on the hub, the commit at the head of its main branch."""
    if (folder := Path(name)).is_dir():
        files = {file.relative_to(folder): file for file in folder.rglob("*") if file.is_file()}
        return digest({str(path): sha256(file) for path, file in files.items() if not is_hidden(path)})
    from huggingface_hub import snapshot_download

    if "/" not in name:  # sentence-transformers lets its own models go without their owner's name
        with suppress(OSError):
            return _current_revision(f"sentence-transformers/{name}")
    return Path(snapshot_download(name, allow_patterns="modules.json")).name


@cache
def _model(name: str, revision: str | None) -> Any:
    with _loading(name):
        from sentence_transformers import SentenceTransformer

        if revision and Path(name).is_dir() and _current_revision(name) != revision:
            raise UserError(
                f'The files of the text model "{name}" have changed since the run was trained, so its features would '
                "mean something else. Restore them, or train a new run without train.init_from."
            )
        return SentenceTransformer(name, device="cpu", revision=revision, trust_remote_code=False)


@dataclass
class _Placement:
    device: str  # the value of launch.device
    on_gpu: list[Any] = field(default_factory=list)


_placement: ContextVar[_Placement] = ContextVar("placement")


@contextmanager
def text_models_on(device: str) -> Iterator[None]:
    """Within the block, text models use a GPU if there is one and `device` is not "cpu". Then they leave it."""
    token = _placement.set(placement := _Placement(device))
    try:
        yield
    finally:
        _placement.reset(token)
        if placement.on_gpu:
            import torch

            for model in placement.on_gpu:
                model.to("cpu")
            torch.cuda.empty_cache()  # the ranks are other processes, and could not use what this one holds


def _embedded(model: Any, texts: list[str]) -> np.ndarray:
    from distgnn.system.machine import usable_gpus

    placement = _placement.get(_Placement("cpu"))
    if placement.device != "cpu" and model not in placement.on_gpu and usable_gpus():
        placement.on_gpu.append(model)
        model.to("cuda")
    return model.encode(texts, normalize_embeddings=True, show_progress_bar=False)


@dataclass(frozen=True)
class Sentences:
    """The embedding of a sentence-transformers model, at the revision that it had when the encoder was fitted."""

    model: str
    width: int
    revision: str | None = None  # None takes the newest

    @classmethod
    def fit(cls, model: str) -> Self:
        with _loading(model):
            import_module("sentence_transformers")
            revision = _current_revision(model)
        return cls(model, _model(model, revision).encode([""], show_progress_bar=False).shape[1], revision)

    def apply(self, cells: pa.Array) -> np.ndarray:
        coded, vectors = cells.drop_null().dictionary_encode(), np.zeros((len(cells), self.width), np.float32)
        if len(coded):
            found = _embedded(_model(self.model, self.revision), coded.dictionary.to_pylist())
            vectors[cells.is_valid().to_numpy(zero_copy_only=False)] = _LENGTH * found[coded.indices.to_numpy()]
        return vectors

    def __str__(self) -> str:
        return f"embedded by {self.model}" + (f" at revision {self.revision[:8]}" if self.revision else "")
