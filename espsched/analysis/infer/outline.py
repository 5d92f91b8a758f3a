"""What can be seen in the rows without a fit, and which families that leaves."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from espsched.analysis.infer import families
from espsched.analysis.infer.families import Family, Values
from espsched.analysis.infer.target import Target

_MOST_MILESTONES = 12
_MOST_INTERVALS = 200_000


@dataclass(frozen=True)
class Outline:
    """The rows' rises, falls and turns."""

    target: Target
    span: float
    """The updates that the schedule has; NaN if that is not known."""

    @cached_property
    def top(self) -> float:
        return float(self.target.values.max())

    @cached_property
    def changes(self) -> np.ndarray:
        """For each row but the last: 1 if the next is clearly higher, -1 if lower, or 0."""
        values, tolerances = self.target.values, self.target.tolerances
        steps = np.diff(values)
        return np.sign(steps) * (np.abs(steps) > np.minimum(tolerances[1:], tolerances[:-1]) / 2)

    @cached_property
    def peak_row(self) -> int:
        """The first highest row before any fall."""
        values = self.target.values
        rising = values[: values.argmax() + 1]
        # A ramp that multiplies a decay dips a little at each of its stairs.
        if rising[0] < 0.7 * rising[-1] and (rising >= 0.9 * np.maximum.accumulate(rising)).all():
            return len(rising) - 1
        falls = np.flatnonzero(self.changes < 0)
        rises = np.flatnonzero(self.changes[: falls[0] if len(falls) else None] > 0)
        return int(rises[-1]) + 1 if len(rises) else 0

    @cached_property
    def rebounds(self) -> np.ndarray:
        """The lowest rows, after each of which the values rise again."""
        moving = self.peak_row + np.flatnonzero(self.changes[self.peak_row :])
        signs = self.changes[moving]
        return moving[1:][(signs[1:] > 0) & (signs[:-1] < 0)]

    def warm_ups(self) -> Iterator[Values]:
        """Yield guesses at `lr`, and at `warmup` and `start` if the rows can tell them."""
        n, values, peak = self.target.updates, self.target.values, self.peak_row
        top = float(values[peak]) or self.top
        if not peak:
            yield {"lr": top}
            if n[0] > 0:
                yield {"lr": top, "warmup": n[0] / 2}
            return
        below = max(peak - 1, 1)
        slope = (
            (values[below] - values[0]) / (n[below] - n[0])
            if peak > 1 or not n[0]
            else values[0] / n[0]
        )
        start = values[0] - slope * n[0]
        reached = (top - start) / slope if slope > 0 else n[peak]
        yield {
            "lr": top,
            "warmup": float(np.clip(reached, n[peak - 1] + 0.5, n[peak])),
            "start": start / top,
        }
        if peak + 1 < len(n):  # The highest row may still be on the ramp.
            later = (n[peak] + n[peak + 1]) / 2
            slope = (top - values[0]) / (n[peak] - n[0])
            higher = top + slope * (later - n[peak])
            yield {"lr": higher, "warmup": later, "start": (values[0] - slope * n[0]) / higher}

    def after(self, warmup: float) -> tuple[np.ndarray, np.ndarray]:
        """Return the updates since the warm-up and their values; at least the last row."""
        first = min(int(np.searchsorted(self.target.updates, warmup)), len(self.target) - 1)
        return np.maximum(self.target.updates[first:] - warmup, 0), self.target.values[first:]


def drops_in(outline: Outline) -> list[float]:
    """Return an update within each drop. A mean over a drop lies between the two levels."""
    n, rows = outline.target.updates, np.flatnonzero(outline.changes < 0).tolist()
    places: list[float] = []
    while rows:
        row = rows.pop(0)
        is_split = outline.target.reaches is not None and rows[:1] == [row + 1]
        places.append(n[rows.pop(0)] if is_split else (n[row] + n[row + 1] + 1) / 2)
    return places


def likely_families(outline: Outline, knows_epoch: bool) -> list[Family]:
    """Return the families that could have this outline."""
    if not outline.changes.any():
        return [families.CONSTANT]
    if not (outline.changes < 0).any():
        return [families.CONSTANT, families.NOAM, *families.ONECYCLE[:1], families.COSINE]
    if len(outline.rebounds):
        restarts = [families.RESTARTS, families.UNEVEN_RESTARTS, families.REWARMED]
        return [*restarts, *families.CYCLIC, families.COSINE]
    found = [families.LINEAR, families.COSDECAY, families.NOAM, families.INVSQRT, families.STEP]
    if len(drops := drops_in(outline)) <= _MOST_MILESTONES:
        found.append(families.multistep(len(drops)))
    found += [*families.WSD.values(), families.POLY, families.EXP, families.TRISTAGE, families.REX]
    found += [*families.ONECYCLE, families.EDEN, *[families.EDEN_BY_EPOCH] * knows_epoch]
    return [*found, families.COSINE, *families.CYCLIC[:1]]


def likely_intervals(outline: Outline, steps_per_epoch: int | None) -> list[int]:
    """Return the lengths of stairs that agree with where the values change; 1 is none."""
    outline = (
        replace(outline, target=outline.target[outline.peak_row :]) if _falls(outline) else outline
    )
    n, changes = outline.target.updates, np.flatnonzero(outline.changes)
    if len(changes) < 2:
        return [1]
    before, after = n[changes][:300], n[changes + 1][:300]

    def agreeing(lengths: np.ndarray) -> np.ndarray:
        for low, high in zip(before, after, strict=True):
            lengths = lengths[(low + 0.5) // lengths < (high + 0.5) // lengths]
        return lengths

    found = agreeing(np.array([steps_per_epoch])).tolist() if (steps_per_epoch or 1) > 1 else []
    if not found and len(changes) + 1 < len(n):
        longest = int(
            (after[2:] - before[:-2]).min() / 2 if len(after) > 2 else after[1] - before[0]
        )
        stride = int(np.median(np.diff(n)))
        lengths = agreeing(np.arange(max(stride + 1, longest - _MOST_INTERVALS), longest + 2))
        # The longest are the likeliest, since their divisors agree as well.
        lengths = lengths[lengths > 0.7 * lengths.max(initial=0)]
        chance = np.minimum((after - before) / lengths.max(initial=1), 1).prod() * len(lengths)
        if chance < 0.01 or stride == 1:
            found = sorted(lengths.tolist(), key=lambda length: len(str(length).rstrip("0")))[:2]
    has_stairs = found and len(changes) < len(n) / 2
    return [*found, 1] if has_stairs else [1, *found]


def _falls(outline: Outline) -> bool:
    return bool((outline.changes < 0).any())
