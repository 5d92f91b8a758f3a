"""The rows that a model is fitted to."""

from dataclasses import dataclass, replace

import numpy as np

from espsched.analysis.infer.families import Values
from espsched.analysis.infer.model import Model
from espsched.analysis.rows import Rows
from espsched.logs.places import Spread

_GAUSS_PLACES, _GAUSS_WEIGHTS = np.polynomial.legendre.leggauss(3)


@dataclass(frozen=True)
class Target:
    updates: np.ndarray
    """The middle of each row's range, as floats that rise."""
    values: np.ndarray
    tolerances: np.ndarray
    reaches: np.ndarray | None = None
    """For means, half the number of updates in each."""

    @classmethod
    def of(cls, rows: Rows, shift: float = 0.9) -> "Target":
        """A mean may be off by what a shift of `shift` updates would make."""
        places = rows.places
        usable = np.flatnonzero(np.isfinite(rows.values))
        middles = (places.first[usable] + places.last[usable]) / 2
        updates, firsts = np.unique(middles, return_index=True)
        chosen = usable[firsts]
        values, bounds = rows.values[chosen], rows.bounds[chosen]
        # A row near 0 is so exact that a fit would hang on it. The real plan is held to it later.
        bounds = np.maximum(bounds, max(1e-9 * values.max(), 1e-4 * bounds.max(), 1e-300))
        if places.spread is Spread.POINT:
            return cls(updates, values, bounds)
        reaches = (places.last[chosen] - places.first[chosen] + 1) / 2
        slopes = np.abs(np.diff(values) / np.diff(updates)) if len(values) > 1 else np.zeros(1)
        before, after = np.append(slopes[0], slopes), np.append(slopes, slopes[-1])
        steepest, least = (pick(before, after)[: len(values)] for pick in (np.maximum, np.minimum))
        if places.spread is Spread.ANY:
            return cls(updates, values, bounds + steepest * reaches)
        slack = 1 if places.slack is None else places.slack[chosen]
        return cls(updates, values, bounds + slack * (shift * least + steepest / 30), reaches)

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: np.ndarray | slice) -> "Target":
        reaches = None if self.reaches is None else self.reaches[rows]
        return Target(self.updates[rows], self.values[rows], self.tolerances[rows], reaches)

    def moved(self, updates: np.ndarray) -> "Target":
        return replace(self, updates=updates)

    def telling_rows(self, count: int) -> np.ndarray:
        """Choose about `count` rows: from all over, from the start, and at the sharpest turns."""
        size, values = len(self), self.values
        if size <= count:
            return np.arange(size)
        # Unevenly, so that they cannot fall in step with a cycle.
        evenly = (np.arange(count // 2) + np.arange(count // 2) * 0.618 % 1) * size / (count // 2)
        early = np.geomspace(1, size, count // 6) - 1
        slopes = np.diff(values) / np.diff(self.updates)
        turns = np.abs(np.diff(slopes)) * np.diff(self.updates)[1:] - 4 * self.tolerances[1:-1]
        sharpest = np.argpartition(-turns, count // 12)[: count // 12] + 1
        top = np.flatnonzero(values == values.max())
        marks = np.concatenate([sharpest[turns[sharpest - 1] > 0], top[[0, -1]], [size - 2, 1]])
        rows = np.concatenate([evenly, early, marks - 1, marks, marks + 1]).astype(int)
        return np.unique(np.clip(rows, 0, size - 1))

    def predicted(self, model: Model, values: list[Values]) -> np.ndarray:
        if self.reaches is None or not len(self):
            return model.predict(self.updates, values)
        # A mean is an integral, taken between the curve's corners.
        low, high = self.updates - self.reaches, self.updates + self.reaches
        corners = np.clip(np.nan_to_num(list(model.corners(values))), low.min(), high.max())
        edges = np.unique(np.concatenate([low, high, corners]))
        halves = np.diff(edges) / 2
        places = (edges[:-1] + halves)[:, None] + halves[:, None] * _GAUSS_PLACES
        heights = model.predict(places.ravel(), values).reshape(places.shape)
        areas = np.append(0, np.cumsum(heights @ _GAUSS_WEIGHTS * halves))
        return (areas[edges.searchsorted(high)] - areas[edges.searchsorted(low)]) / (high - low)

    def errors(self, model: Model) -> np.ndarray:
        try:
            with np.errstate(all="ignore"):
                errors = self.predicted(model, model.values()) - self.values
        except (ArithmeticError, ValueError):
            errors = np.full(len(self), np.nan)
        return np.nan_to_num(errors, nan=np.inf)

    def misfits(self, model: Model) -> np.ndarray:
        """Return each row's error, in units of what it may be off."""
        with np.errstate(all="ignore"):
            return np.abs(self.errors(model)) / self.tolerances
