"""Times against size, and the cliffs in them."""

from collections.abc import Iterator
from itertools import pairwise
from statistics import median
from typing import NamedTuple

from . import units

OPERATIONS = ["put", "get", "accumulate"]
MEASURES = ["latency", "bandwidth"]
CLIFF_FACTOR = 1.5

Curve = dict[int, list[float]]
"""For each size, every round's nanoseconds per operation."""


class Chart(NamedTuple):
    flavour: str
    operation: str
    measure: str

    def value(self, size: int, nanoseconds: float) -> float:
        """Nanoseconds, or bytes per second."""
        return nanoseconds if self.measure == "latency" else 1e9 * size / nanoseconds

    def format(self, value: float) -> str:
        return units.duration(value) if self.measure == "latency" else units.rate(value)

    def __str__(self) -> str:
        return f"{self.operation} {self.measure}, {self.flavour} window"


Results = dict[Chart, dict[str, Curve]]
"""Each chart's curves, by contender."""


class Cliff(NamedTuple):
    smaller: int
    larger: int


def medians(curve: Curve) -> dict[int, float]:
    return {size: median(curve[size]) for size in sorted(curve)}


def cliffs(curve: Curve) -> Iterator[Cliff]:
    """The steps where the time leaves its trend by CLIFF_FACTOR, or falls by as much.

    The trend is a fixed cost plus a cost per byte: the line from the start, or from the last drop.
    Every round at one size must be that far from every round at the other, so that noise makes few
    cliffs.
    """
    times = medians(curve)
    start = min(times, default=0)
    for smaller, larger in pairwise(times):
        # Until there is a line, all of the time may be the bytes'.
        per_byte = times[smaller] / smaller
        if smaller > start:
            per_byte = min(per_byte, max(0, times[smaller] - times[start]) / (smaller - start))
        expected = max(curve[smaller]) + per_byte * (larger - smaller)
        if min(curve[larger]) > CLIFF_FACTOR * expected:
            yield Cliff(smaller, larger)
        elif CLIFF_FACTOR * max(curve[larger]) < min(curve[smaller]):
            yield Cliff(smaller, larger)
            start = larger
