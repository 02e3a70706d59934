"""Numbers on which all backends must agree."""

from typing import NamedTuple

from torch import Tensor

BETAS = (0.9, 0.999)
ADAM_EPSILON = 1e-8
ADAGRAD_EPSILON = 1e-10

# Dropout spreads a row's 64-bit key over its columns in 32-bit arithmetic, which every CPU vectorises. The multipliers
# are the golden ratio and those of MurmurHash3's finaliser, as signed numbers.
COLUMN_STEP, COLUMN_FIRST, COLUMN_SECOND = 0x9E3779B9 - 2**32, 0x85EBCA6B - 2**32, 0xC2B2AE35 - 2**32


class Mask(NamedTuple):
    """A keyed dropout mask, and the activation before it."""

    key: int | Tensor  # a tensor on the host, in a compiled or exported program
    threshold: int  # a value is kept if its int32 draw is at least this
    positive: float  # the factor of a kept value above 0
    negative: float  # and of any other kept value
    first_column: int = 0  # where the values are a slice of wider rows
