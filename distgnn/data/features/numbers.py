"""Encodings of numbers, dates and vectors. A missing value is NaN."""

from dataclasses import dataclass
from statistics import NormalDist
from typing import Self

import numpy as np

from distgnn.data.cells import Scale

_NORMAL = NormalDist()
_KNOTS = [0.0, *(_NORMAL.cdf(z / 8) for z in range(-24, 25)), 1.0]
_MODERATE = 10.0  # the largest magnitude in a column that is left as it is
_DEVIATIONS = 5.0  # at which scale=auto clips a standardised column
_DAY = 86_400
_CYCLES = {"hour": _DAY, "weekday": 7 * _DAY, "season": 365.2425 * _DAY}
_UNIX_SECONDS = (6.3e8, 2.2e9)  # 1990 to 2039


@dataclass(frozen=True)
class Number:
    """(x - center) / spread within ±limit or, with `knots`, the piecewise linear function through those points.

    A missing value is replaced by `fill`. With `flagged`, a second feature is 1 where that happened.
    """

    fill: float
    flagged: bool
    center: float = 0.0
    spread: float = 1.0
    limit: float | None = None
    knots: list[list[float]] | None = None

    @classmethod
    def fit(cls, values: np.ndarray, scale: Scale) -> Self:
        known = np.sort(values[~np.isnan(values)])
        flagged = len(known) < len(values)
        if not len(known):
            return cls(0.0, flagged, limit=None if scale == "none" else 0.0)
        fill = float(known[len(known) // 2])
        if scale == "none":
            return cls(fill, flagged)
        if np.isin(known, (-1, 0, 1)).all() or (scale == "auto" and _is_moderate(known)):
            return cls(fill, flagged, limit=_MODERATE if scale == "auto" else None)
        if scale == "quantile" or (scale == "auto" and _has_heavy_tail(known)):
            points = np.unique(np.quantile(known, _KNOTS, method="nearest"))
            ranks = (np.searchsorted(known, points, "left") + np.searchsorted(known, points, "right")) / 2
            return cls(fill, flagged, knots=[points.tolist(), [_NORMAL.inv_cdf(rank / len(known)) for rank in ranks]])
        spread = float(known.std()) if known[0] < known[-1] else abs(fill)
        return cls(fill, flagged, float(known.mean()), spread, _DEVIATIONS if scale == "auto" else None)

    @property
    def width(self) -> int:
        return 1 + self.flagged

    def apply(self, values: np.ndarray) -> np.ndarray:
        gaps = np.isnan(values)
        x = np.where(gaps, self.fill, values)
        x = (x - self.center) / self.spread if self.knots is None else np.interp(x, self.knots[0], self.knots[1])
        x = x if self.limit is None else x.clip(-self.limit, self.limit)
        return np.column_stack([x, gaps]) if self.flagged else x[:, None]

    def is_off_scale(self, known: np.ndarray) -> bool:
        """Whether most values lie far outside the fitted ones, or all are pressed together, as in another unit."""
        if len(known) < 20 or (self.limit is None and self.knots is None and (self.center, self.spread) == (0, 1)):
            return False
        x = self.apply(known)[:, 0]
        far = _MODERATE if self.limit == _MODERATE else 2.5
        return bool(np.median(np.abs(x)) >= far or (len(np.unique(known)) >= 10 and np.ptp(x) < 0.1))

    def __str__(self) -> str:
        if self.knots is not None:
            return "normal scores of its quantiles"
        return "as it is" if (self.center, self.spread) == (0, 1) else "standardised"


def _is_moderate(known: np.ndarray) -> bool:
    """Whether sorted values are near unit scale already, or are small and mostly zero, as word counts are."""
    largest = max(-known[0], known[-1])
    if largest > _MODERATE:
        return False
    if 2 * np.count_nonzero(known) < len(known):
        return largest >= 0.1
    return 0.5 <= known.std() <= 2.5 and abs(known.mean()) <= 2 * known.std()


def _has_heavy_tail(known: np.ndarray) -> bool:
    """Whether a few values decide the standard deviation, so that standardising would press the rest together."""
    low, first, third, high = np.quantile(known, (0.001, 0.25, 0.75, 0.999))
    mean, deviation = known.mean(), known.std()
    return known[0] < known[-1] and (max(high - mean, mean - low) > 4.5 * deviation or deviation > 3 * (third - first))


def looks_like_id(values: np.ndarray, rows: int) -> bool:
    """Whether a sample of a column of `rows` holds distinct whole numbers that are serial, hashed or very long.

    Unix times, in any unit, and counts are no ids. In doubt a column stays: scaled noise harms less than a lost signal.
    """
    known = values[~np.isnan(values)]
    distinct = np.unique(known)
    if len(known) < 20 or len(distinct) < 0.98 * len(known) or (distinct % 1).any():
        return False
    low, high = np.quantile(distinct, (0.01, 0.99))
    if any(_UNIX_SECONDS[0] * unit <= low and high <= _UNIX_SECONDS[1] * unit for unit in (1, 1e3, 1e6, 1e9)):
        return False
    span = distinct[-1] - distinct[0]
    if span < 1.5 * rows * np.diff(distinct).min():
        return True
    tenth, median, ninth = np.quantile(np.abs(distinct), (0.1, 0.5, 0.9))
    if median >= 1e13 or (median >= 1e11 and ninth <= 20 * tenth):
        return True
    off_uniform = np.abs((distinct - distinct[0]) / span - np.linspace(0, 1, len(distinct))).max()
    return (distinct[0] >= 1e8 or span >= 2e9) and off_uniform < 2 / len(distinct) ** 0.5


@dataclass(frozen=True)
class Date:
    """The standardised time, and a sine and cosine per cycle (hour, weekday, season) that the dates span twice."""

    fill: float
    flagged: bool
    center: float
    spread: float
    cycles: list[str]

    @classmethod
    def fit(cls, values: np.ndarray) -> Self:
        known = np.sort(values[~np.isnan(values)])
        if not len(known):
            return cls(0.0, True, 0.0, _CYCLES["season"], [])
        cycles = [name for name, period in _CYCLES.items() if known[-1] - known[0] >= 2 * period]
        cycles = [name for name in cycles if np.ptp(known % _CYCLES[name]) > 0]
        spread = float(known.std()) if known[0] < known[-1] else _CYCLES["season"]
        return cls(float(known[len(known) // 2]), len(known) < len(values), float(known.mean()), spread, cycles)

    @property
    def width(self) -> int:
        return 1 + self.flagged + 2 * len(self.cycles)

    def apply(self, values: np.ndarray) -> np.ndarray:
        angles = values[:, None] / np.array([_CYCLES[name] for name in self.cycles]) % 1 * 2 * np.pi
        position = Number(self.fill, self.flagged, self.center, self.spread, _DEVIATIONS).apply(values)
        return np.hstack([position, np.nan_to_num(np.sin(angles)), np.nan_to_num(np.cos(angles))])

    def __str__(self) -> str:
        return ", ".join(["standardised", *self.cycles])


@dataclass(frozen=True)
class Vector:
    """The values as they are, with `fill` for missing ones. With `flagged`, a last feature is 1 in rows with those."""

    fill: list[float]
    flagged: bool

    @classmethod
    def fit(cls, values: np.ndarray) -> Self:
        known = np.isfinite(values)
        means = values.sum(0, dtype=np.float64, where=known) / np.maximum(known.sum(0), 1)
        return cls(means.tolist(), not known.all())

    @property
    def width(self) -> int:
        return len(self.fill) + self.flagged

    def apply(self, values: np.ndarray) -> np.ndarray:
        gaps = np.isnan(values)
        x = np.where(gaps, self.fill, values) if gaps.any() else values
        return np.column_stack([x, gaps.any(1)]) if self.flagged else x

    def __str__(self) -> str:
        return "as it is"


def extreme_scale(values: np.ndarray) -> str | None:
    """For a warning: how the values of an unscaled matrix are very large or very small. None if they are not."""
    sizes = np.abs(np.nan_to_num(values[:: len(values) // 4096 + 1].astype(np.float64), posinf=0, neginf=0))
    largest = sizes.max(initial=0)
    if largest > 1e4 or sizes.mean(0).max(initial=0) > 50:
        return f"has values up to {largest:.3g}, which can drown all other inputs"
    return f"has no value above {largest:.3g}, which is too small to learn from" if 0 < largest < 1e-3 else None
