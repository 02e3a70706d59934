"""Putting the times of several tables on one scale, or refusing where that cannot be done with certainty.

A number's unit is told from its size: 1.7e9 is a Unix time in seconds, 1.7e12 one in milliseconds, and 20240316 a date.
Any other number, such as a step or a year, has no known unit, and can only stand beside numbers like itself.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from distgnn.data.out_of_core import chunked
from distgnn.data.raw_graph import RawEdges, RawNodes
from distgnn.system.errors import UserError

DAY = 86_400
_PLACES = (10**10, 10**8, 10**6, 10**4, 100, 1)  # of the year, month, day, hour, minute and second in 20240316143000


@dataclass(frozen=True)
class UnixUnit:
    """A count since 1970. It is recognised from `low` to the year 2103."""

    name: str
    per_second: float
    low: float

    def in_range(self, values: np.ndarray) -> np.ndarray:
        return (self.low <= values) & (values < 4.2e9 * self.per_second)

    def is_valid(self, values: np.ndarray) -> np.ndarray:
        return self.in_range(values)

    def to_seconds(self, values: np.ndarray) -> np.ndarray:
        return values / self.per_second

    def from_seconds(self, seconds: np.ndarray) -> np.ndarray:
        """By way of whole microseconds, so that one moment gives one number whichever unit it came from."""
        return seconds if self.per_second == 1 else np.round(seconds * 1e6) / (1e6 / self.per_second)


@dataclass(frozen=True)
class DigitsUnit:
    """A date as digits: 20240316143000, without its last `omitted`. It is recognised from 1900 to 2100."""

    name: str
    omitted: int

    def in_range(self, values: np.ndarray) -> np.ndarray:
        return (values * 10**self.omitted >= 1900e10) & (values * 10**self.omitted < 2100e10)

    def is_valid(self, values: np.ndarray) -> np.ndarray:
        valid = self.in_range(values)
        some = values[valid]
        valid[valid] = (some % 1 == 0) & (self.from_seconds(self.to_seconds(some)) == some)
        return valid

    def to_seconds(self, values: np.ndarray) -> np.ndarray:
        digits = np.round(values * 10**self.omitted).astype(np.int64)
        month, day, hour, minute, second = (digits // place % 100 for place in _PLACES[1:])
        months = ((digits // _PLACES[0] - 1970) * 12 + month - 1).astype("datetime64[M]")
        return months.astype("datetime64[s]").astype(np.float64) + (day - 1) * DAY + hour * 3600 + minute * 60 + second

    def from_seconds(self, seconds: np.ndarray) -> np.ndarray:
        moments = np.floor(seconds).astype(np.int64).astype("datetime64[s]")
        months = moments.astype("datetime64[M]")
        year, month = np.divmod(months.astype(np.int64), 12)
        day, clock = np.divmod((moments - months).astype(np.int64), DAY)
        parts = year + 1970, month + 1, day + 1, clock // 3600, clock // 60 % 60, clock % 60
        return np.dot(_PLACES, parts) / 10**self.omitted


Unit = UnixUnit | DigitsUnit
SECONDS = UnixUnit("Unix seconds", 1, 1e8)
_UNITS: tuple[Unit, ...] = (
    SECONDS,
    UnixUnit("Unix milliseconds", 1e3, 3.2e11),
    UnixUnit("Unix microseconds", 1e6, 3.2e14),
    UnixUnit("Unix nanoseconds", 1e9, 3.2e17),
    DigitsUnit("dates like 20240316", 6),
    DigitsUnit("dates like 202403161430", 2),
    DigitsUnit("dates like 20240316143000", 0),
)
_HOURS = DigitsUnit("dates like 2024031614", 4)  # as large as Unix seconds, so neither reading is certain


class Times:
    """The times of one table, and the units that they are in. Beside other times, 0 and less stand for "always"."""

    def __init__(self, table: RawNodes | RawEdges) -> None:
        assert table.time is not None
        self.table, self._time = table, table.time
        self.first = min((some.min(initial=np.inf) for some in self._finite()), default=np.inf)
        self.last = max((some.max(initial=-np.inf) for some in self._finite()), default=-np.inf)
        self._positive = self._count(lambda some: some > 0)
        self.counts = {
            unit: count
            for unit in _UNITS
            if (count := self._count(unit.in_range)) and count == self._count(unit.is_valid)
        }
        unknown = self._positive - sum(self.counts.values())
        if table.dated:  # a year or a spreadsheet's serial date among dates would be read as early January 1970
            early = self._count(lambda some: (some > 0) & (some < 1e6) & (some % 900 > 0))
            self.has_unit = not (early and self.counts and not self._count(lambda some: (some >= 1e6) & (some < 1e7)))
            self.counts[SECONDS] = self.counts.get(SECONDS, 0) + unknown
        elif self.counts:
            self.has_unit = not unknown and self._count(_HOURS.is_valid) < self._positive
        else:
            self.has_unit = not unknown and self.first >= 0
        self.unit = max(self.counts, key=self.counts.__getitem__, default=SECONDS)

    def _finite(self) -> Iterator[np.ndarray]:
        return (some[np.isfinite(some)] for (some,) in chunked.pieces(self._time))

    def _count(self, condition: Callable[[np.ndarray], np.ndarray]) -> int:
        return sum(int(condition(some).sum()) for some in self._finite())

    def seconds(self, values: np.ndarray) -> np.ndarray:
        """Some of these times as Unix seconds, if their unit is known."""
        seconds = values.copy()
        for unit in self.counts:
            own = unit.in_range(values)
            seconds[own] = unit.to_seconds(values[own])
        return seconds

    @cached_property
    def resolution(self) -> int:
        """In seconds: a day if all times are at midnight, 1 if all are whole seconds, and else 0."""
        return next((step for step in (DAY, 1) if not self._count(lambda some: self.seconds(some) % step > 0)), 0)  # noqa: B023

    @property
    def just_after_last(self) -> float:
        """A valid time that is later than all of these."""
        if not (self.has_unit and self.counts):
            return float(np.nextafter(self.last, np.inf))
        last = max(self.seconds(some).max(initial=-np.inf) for some in self._finite())
        return float(self.unit.from_seconds(np.array([last + (DAY if isinstance(self.unit, DigitsUnit) else 1)]))[0])

    @cached_property
    def are_years(self) -> bool:
        years = self._count(lambda some: (some >= 1800) & (some <= 2200) & (some % 1 == 0))
        return not self.table.dated and 0 < years == self._positive

    def is_far_from(self, other: "Times") -> bool:
        """Whether all of these times are more than twice, or all less than half, the other's."""
        near = self._count(lambda some: (some > 0) & (some <= 2 * other.last))
        first = min(some.min(where=some > 0, initial=np.inf) for some in other._finite())
        return bool(self._positive) and (not near or self.last < first / 2)

    def convert(self, unit: Unit, delay: int = 0) -> None:
        """Put the table's times into the unit, `delay` seconds later."""

        def converted(values: np.ndarray) -> np.ndarray:
            changed = np.isfinite(values)
            if unit in self.counts and not delay:
                changed &= ~unit.in_range(values)
            values = values.copy()
            values[changed] = unit.from_seconds(self.seconds(values[changed]) + delay)
            return values

        if delay or any(count for other, count in self.counts.items() if other != unit):
            self.table.time = chunked.computed(converted, self._time)
            self.table.dated &= unit == SECONDS

    def __str__(self) -> str:
        if self.first > self.last:
            return "no times"
        if not self.has_unit or not self.counts:
            kind = "dates and other numbers" if self.table.dated else "years" if self.are_years else "numbers"
            return f"{self.first:.15g} to {self.last:.15g} ({kind})"
        ranges = [(some.min(), some.max()) for some in map(self.seconds, self._finite()) if len(some)]
        units = ["dates" if self.table.dated and unit == SECONDS else unit.name for unit in self.counts]
        return f"{as_date(np.min(ranges))} to {as_date(np.max(ranges))} ({', '.join(units)})"


def as_date(seconds: float) -> str:
    return str(np.datetime64(int(seconds), "s")).removesuffix("T00:00:00")


def require_one_scale(tables: list[Times], way_out: Callable[[RawNodes | RawEdges], str]) -> bool:
    """Whether all times have a known unit. If not, they must be comparable as they are, or this raises a UserError.

    `way_out` gives a sentence of advice about the table whose unit is unknown.
    """
    unknown = [times for times in tables if not times.has_unit]
    for times in tables:
        for odd in unknown:
            is_calendar = (times.has_unit and times.counts) or times.are_years
            if times.table.dated or (is_calendar and odd.is_far_from(times)):
                beside = "" if odd is times else f', and those of "{times.table.name}" from {times}'
                raise UserError(
                    f'The times of "{odd.table.name}" run from {odd}{beside}, so it is not certain which are earlier. '
                    f"Write all times in one form, such as 2024-03-16. {way_out(odd.table)}".strip()
                )
    return not unknown
