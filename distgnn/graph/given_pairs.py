"""The pairs on which the data says that link prediction is to be measured, as OGB's and PyG's splits do."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class GivenPairs:
    """One split's true and false pairs, as the data lists them.

    If k is 1, each positive is ranked among all negatives. Otherwise positive i is ranked among those of row i.
    """

    positives: np.ndarray  # int32 [m, 2]: a source and a destination
    negatives: np.ndarray  # int32 [rows, 1 + k]: a source, and k destinations to which it has no edge

    @property
    def shares_negatives(self) -> bool:
        return self.negatives.shape[1] == 2


def given_pairs_in(arrays: dict[str, np.ndarray]) -> dict[str, GivenPairs]:
    """By split, from a graph's arrays by the names of their files."""
    return {
        split: GivenPairs(arrays[f"{split}_positives"], arrays[f"{split}_negatives"])
        for split in ("val", "test")
        if f"{split}_negatives" in arrays
    }
