"""Counter-based random numbers: a hash of (key, row, column), the same in kernels and in torch on any device.

The hash is SplitMix64's finaliser (Steele, Lea and Flood 2014), applied once per coordinate.
"""

import hashlib

import numpy as np
import torch
from torch import Tensor

from distgnn.ops.kernel import serial

_GOLDEN = 0x9E3779B97F4A7C15 - 2**64
_FIRST = 0xBF58476D1CE4E5B9 - 2**64
_SECOND = 0x94D049BB133111EB - 2**64


def key_of(*parts: int | str) -> int:
    """An int64 key, such as `key_of(seed, step, "negatives")`."""
    return int.from_bytes(hashlib.blake2b(":".join(map(str, parts)).encode(), digest_size=8).digest(), signed=True)


@serial
def fold(key: int, index: int) -> int:
    """The key of one row or column under `key`."""
    x = np.uint64(key) + np.uint64(index) * np.uint64(_GOLDEN)
    x = (x ^ (x >> np.uint64(30))) * np.uint64(_FIRST)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(_SECOND)
    return np.int64(x ^ (x >> np.uint64(31)))  # type: ignore[return-value]


@serial
def unit(key: int, index: int) -> float:
    """Uniform on [0, 1)."""
    return (fold(key, index) & (2**53 - 1)) * 2.0**-53


@serial
def below(key: int, index: int, bound: int) -> int:
    """Uniform on 0 … bound - 1."""
    return int(unit(key, index) * bound)


@serial
def below_each(key: int, count: int, bound: int) -> np.ndarray:
    """`below` for the indices 0 … count - 1."""
    return np.array([below(key, index, bound) for index in range(count)], np.int64)


def fold_tensor(key: int | Tensor, index: Tensor) -> Tensor:
    x = index.long() * _GOLDEN + key
    x = (x ^ ((x >> 30) & (2**34 - 1))) * _FIRST
    x = (x ^ ((x >> 27) & (2**37 - 1))) * _SECOND
    return x ^ ((x >> 31) & (2**33 - 1))


def unit_tensor(key: int | Tensor, index: Tensor) -> Tensor:
    return (fold_tensor(key, index) & (2**53 - 1)).double() * 2.0**-53


def below_tensor(key: int | Tensor, index: Tensor, bound: int | Tensor) -> Tensor:
    return (unit_tensor(key, index) * bound).long()


def uniform_rows(key: int, rows: Tensor, width: int, deviation: float, first_column: int = 0) -> Tensor:
    """float32 [rows, width] with mean 0 and the given standard deviation."""
    keys, span = fold_tensor(key, rows), deviation * 12**0.5
    if rows.is_cpu:
        return torch.from_numpy(_uniform_rows(keys.numpy(), first_column, width, span))
    return ((unit_tensor(keys[:, None], torch.arange(width, device=rows.device) + first_column) - 0.5) * span).float()


@serial
def _uniform_rows(keys: np.ndarray, first_column: int, width: int, span: float) -> np.ndarray:
    out = np.empty((len(keys), width), np.float32)
    for row in range(len(keys)):
        for column in range(width):
            out[row, column] = ((fold(keys[row], first_column + column) & (2**53 - 1)) - 2**52) * (span * 2.0**-53)
    return out


@serial
def permuted(key: int, start: int, stop: int, size: int) -> np.ndarray:
    """Places start:stop of a keyed permutation of 0 … size - 1: a Feistel network, repeated until it lands in range."""
    half = 1
    while 1 << (2 * half) < size:
        half += 1
    mask, result = (1 << half) - 1, np.empty(stop - start, np.int64)
    values, places, count = np.arange(start, stop), np.arange(stop - start), stop - start
    while count:  # all values take each round together, which vectorises
        for turn in range(6):
            own = fold(key, turn)
            for i in range(count):
                x = values[i]
                values[i] = ((x & mask) << half) | ((x >> half) ^ (fold(own, x & mask) & mask))
        outside = 0
        for i in range(count):
            result[places[i]] = values[outside] = values[i]
            places[outside] = places[i]
            outside += values[outside] >= size
        count = outside
    return result
