"""Logged values beside the updates that used them, to be held against any curve."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

Prediction = Callable[[int], float]


@dataclass
class Rows:
    """One key's rows, ordered by update. `sources` are their indices in the log's series."""

    updates: list[int]
    values: list[float]
    bounds: list[float]
    sources: Sequence[int]

    def __len__(self) -> int:
        return len(self.updates)

    def __getitem__(self, part: slice) -> "Rows":
        return Rows(self.updates[part], self.values[part], self.bounds[part], self.sources[part])

    def side(self, row: int, value: float) -> int | None:
        """Return -1, 0 or 1 as `value` is below, equal to or above the row's; None for a NaN."""
        excess = value - self.values[row]
        if abs(excess) <= self.bounds[row]:
            return 0
        return 1 if excess > 0 else -1 if excess < 0 else None

    def misses(self, predict: Prediction, order: Sequence[int] | None = None) -> Iterator[int]:
        """Yield the rows that differ from the prediction."""
        updates, values, bounds = self.updates, self.values, self.bounds
        for row in range(len(updates)) if order is None else order:
            if not abs(predict(updates[row]) - values[row]) <= bounds[row]:
                yield row

    def any_miss(self, predict: Prediction) -> int | None:
        """Return a row that differs. A wrong prediction seldom costs more than a few rows."""
        miss = next(self.misses(predict, self.probes), None)
        if miss is None and len(self.probes) < len(self):
            miss = next(self.misses(predict), None)
            if miss is not None:
                self.probes.insert(0, miss)
        return miss

    def fit(self, predict: Prediction) -> bool:
        return self.any_miss(predict) is None

    @cached_property
    def probes(self) -> list[int]:
        """Up to a few thousand rows, each early one far from those before it."""
        last = len(self) - 1
        depths = range(1, min(last.bit_length(), 11) + 1)
        spread = (last * odd // 2**depth for depth in depths for odd in range(1, 2**depth, 2))
        early = range(min(len(self), 2**11))
        return list(dict.fromkeys([*range(min(len(self), 3)), last, *spread, *early]))
