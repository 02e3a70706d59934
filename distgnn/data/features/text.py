"""Encodings of free text and of long lists of tags. A missing value is null, and gives zeros."""

import zlib
from dataclasses import dataclass
from functools import cache
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distgnn.data.features.categories import split_values
from distgnn.data.out_of_core import strings
from distgnn.system.errors import UserError

BUCKETS = 512
_LENGTH = 3.0  # of a row: that of nine standardised columns


def _words(cells: pa.Array) -> tuple[np.ndarray, pa.Array]:
    """Each word, and its row. In scripts that have no spaces, each character is a word."""
    spaced = pc.replace_substring_regex(
        pc.utf8_lower(pc.utf8_normalize(cells, "NFKC")), r"([\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}])", r" \1 "
    )
    return split_values(pc.replace_substring_regex(spaced, r"[^\pL\pN\pM]+", " "), " ")


def _presence(cells: pa.Array, separator: str | None) -> tuple[np.ndarray, np.ndarray]:
    """The distinct (row, bucket) pairs."""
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


@cache
def _model(name: str) -> Any:
    try:
        from sentence_transformers import SentenceTransformer
    except ImportError as error:
        raise UserError(
            f'The text model "{name}" needs sentence-transformers: pip install sentence-transformers. '
            "With data.text_model=null a new run hashes the words instead."
        ) from error
    try:
        return SentenceTransformer(name, trust_remote_code=False)
    except (OSError, ValueError) as error:
        raise UserError(
            f'data.text_model is "{name}", which does not load: {str(error).splitlines()[0]} '
            "Give a model on the Hugging Face hub, or its folder."
        ) from error


@dataclass(frozen=True)
class Sentences:
    """The embedding of a sentence-transformers model."""

    model: str
    width: int

    @classmethod
    def fit(cls, model: str) -> Self:
        return cls(model, _model(model).encode([""], show_progress_bar=False).shape[1])

    def apply(self, cells: pa.Array) -> np.ndarray:
        coded, vectors = cells.drop_null().dictionary_encode(), np.zeros((len(cells), self.width), np.float32)
        if len(coded):
            texts = coded.dictionary.to_pylist()
            found = _model(self.model).encode(texts, normalize_embeddings=True, show_progress_bar=False)
            vectors[cells.is_valid().to_numpy(zero_copy_only=False)] = _LENGTH * found[coded.indices.to_numpy()]
        return vectors

    def __str__(self) -> str:
        return f"embedded by {self.model}"
