"""Move a model's free options until its curve passes through the rows."""

import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, replace

import numpy as np

from espsched.analysis.infer.families import Kind
from espsched.analysis.infer.model import Key, Model, Pin
from espsched.analysis.infer.target import Target

_SLACK = 1.02  # While options are free, the best curve is only approached.
_MOST_STEPS = 50
_NEGLIGIBLE = 1e-5  # Below this share of the largest, a direction has no effect on the curve.


_curves_left: ContextVar[float] = ContextVar("curves_left", default=math.inf)


class _OutOfEffort(Exception):
    pass


@contextmanager
def limited_effort(curves: int) -> Iterator[None]:
    """Leave the block once so many curves were tried. Unlike a time limit, that is repeatable."""
    outside = _curves_left.get()
    allowed = min(curves, outside)
    _curves_left.set(allowed)
    try:
        with suppress(_OutOfEffort):
            yield
    finally:
        _curves_left.set(outside - (allowed - _curves_left.get()))


@dataclass(frozen=True)
class Fit:
    model: Model
    passes: bool
    error: float
    """The sum of the squared errors, as shares of the largest value."""


class _Problem:
    """The errors of a model, as a function of a vector. What must stay above 0 is a logarithm."""

    def __init__(self, model: Model, target: Target) -> None:
        self.model, self.target, self.keys = model, target, list(model.free)
        kinds = [model.options[key].kind for key in self.keys]
        self.is_log = np.array([kind in (Kind.NUMBER, Kind.PERIOD) for kind in kinds], bool)
        self.lowest = np.array([0 if kind is Kind.DURATION else -np.inf for kind in kinds])
        self.start = np.array([model.free[key] for key in self.keys], float)
        self.start = np.maximum(self.start, self.lowest)
        self.start[self.is_log] = np.log(np.maximum(self.start[self.is_log], 1e-300))

    def free(self, vector: np.ndarray) -> dict[Key, float]:
        values = np.where(self.is_log, np.exp(np.minimum(vector, 200)), vector)
        return dict(zip(self.keys, values.tolist(), strict=True))

    def errors(self, vector: np.ndarray) -> np.ndarray:
        if _curves_left.get() < 0:
            raise _OutOfEffort
        _curves_left.set(_curves_left.get() - (1 + len(self.model.parts)) / 2)
        try:
            values = self.model.values(self.free(vector))
            return self.target.predicted(self.model, values) - self.target.values
        except (ArithmeticError, ValueError):
            return np.full(len(self.target), np.nan)

    def slopes(self, vector: np.ndarray, errors: np.ndarray) -> np.ndarray:
        steps = np.where(self.is_log, 1e-7, 1e-7 * np.maximum(np.abs(vector), 1))
        moved = np.array([self.errors(vector + shift) - errors for shift in np.diag(steps)])
        moved = np.nan_to_num(moved, posinf=0, neginf=0)
        # The last bits of a sum are no slope; taken for one, they would call for a giant step.
        moved[np.abs(moved).max(axis=1) < 1e-13 * self.target.values.max()] = 0
        return moved.T / steps

    def least_squares(self, vector: np.ndarray, weights: np.ndarray, enough: float) -> np.ndarray:
        """Levenberg and Marquardt's method. It stops below a sum of squares of `enough`."""
        errors, damping, stalls = self.errors(vector), 1e-8, 0
        cost = _squares(errors * weights)
        for _ in range(_MOST_STEPS):
            if not enough < cost < math.inf or stalls == 2:
                break
            left, sizes, right, norms = _decomposed(self.slopes(vector, errors) * weights[:, None])
            pull = left.T @ (errors * weights)
            while True:
                step = right.T @ (pull * sizes / (sizes**2 + damping)) / norms
                trial = np.maximum(vector - step, self.lowest)
                trial_errors = self.errors(trial)
                trial_cost = _squares(trial_errors * weights)
                if trial_cost < cost:
                    break
                if (damping := max(damping * 30, 1e-12)) > 1e3:
                    return vector
            stalls = stalls + 1 if trial_cost > 0.97 * cost else 0
            vector, errors, cost, damping = trial, trial_errors, trial_cost, damping / 100
            damping = max(damping, 1e-15)
        return vector

    def least_worst(self, vector: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Lawson's method. Rounding leaves errors of a fixed range, which the best curve fills."""
        errors = self.errors(vector)
        left, sizes, right, norms = _decomposed(self.slopes(vector, errors) * weights[:, None])
        matters = sizes > _NEGLIGIBLE * sizes.max()
        basis, misfits = left[:, matters], errors * weights
        shares = np.full(len(errors), 1 / len(errors))
        best = np.abs(misfits).max(), np.zeros(matters.sum())
        for _ in range(60):
            weighted = basis.T * shares
            move = np.linalg.solve(
                weighted @ basis + 1e-14 * np.eye(len(weighted)), weighted @ misfits
            )
            left_over = np.abs(misfits - basis @ move)
            if left_over.max() < best[0]:
                best = left_over.max(), move
            if shares @ left_over**2 > _SLACK**2 or left_over.max() < 1.005:
                break  # The first is a lower bound on what can be reached.
            shares = shares * left_over**1.5
            shares = shares / (shares.sum() or 1) + 1e-4 / len(shares)
        return np.maximum(
            vector - right[matters].T @ (best[1] / sizes[matters]) / norms, self.lowest
        )


def _squares(errors: np.ndarray) -> float:
    total = float(errors @ errors)
    return math.inf if math.isnan(total) else total


def _decomposed(slopes: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    slopes = np.clip(slopes, -1e150, 1e150)
    norms = np.linalg.norm(slopes, axis=0)
    norms[norms == 0] = 1
    left, sizes, right = np.linalg.svd(slopes / norms, full_matrices=False)
    return left, sizes, right, norms


@np.errstate(all="ignore")
def fit(model: Model, target: Target) -> Fit:
    problem, top = _Problem(model, target), np.abs(target.values).max() or 1.0
    vector, weights = problem.start, 1 / target.tolerances
    allowed = _squares(target.tolerances / top) * _SLACK**2

    def worst() -> float:
        return float(np.nan_to_num(np.abs(problem.errors(vector) * weights).max(), nan=np.inf))

    if model.free and worst() > 0.1:
        # Far from the answer, the few rows near 0, which are the most exact, must not lead.
        evenly = np.full(len(target), 1 / top)
        vector = problem.least_squares(vector, evenly, allowed / 100)
        if _squares(problem.errors(vector) * evenly) <= 2 * allowed:
            vector = problem.least_squares(vector, weights, 1e-3)
            for _ in range(2):
                if worst() > 1.005 and _squares(problem.errors(vector) * weights) <= len(target):
                    vector = problem.least_worst(vector, weights)
    fitted = replace(model, free=problem.free(vector))
    passes = worst() <= (_SLACK if model.free else 1)
    return Fit(fitted, passes, _squares(problem.errors(vector) / top))


class Valley:
    """How the free options of a fitted model can make up for each other."""

    @np.errstate(all="ignore")
    def __init__(self, model: Model, target: Target) -> None:
        problem = _Problem(model, target)
        self.model, self.target, self.keys = model, target, problem.keys
        self.values = np.array(list(model.free.values()))
        slopes = problem.slopes(problem.start, problem.errors(problem.start))
        slopes /= np.where(problem.is_log, self.values, 1) * target.tolerances[:, None]
        padding = np.zeros((max(0, len(self.keys) - len(target)), len(self.keys)))
        self.slopes = np.vstack([np.nan_to_num(slopes), padding])

    @np.errstate(all="ignore")
    def leeway(self) -> dict[Key, float]:
        """Return how far each could move at most."""
        _, sizes, right, norms = _decomposed(self.slopes)
        matters = sizes > _NEGLIGIBLE * sizes.max()
        variances = ((right[matters] / sizes[matters, None]) ** 2).sum(axis=0)
        spread = np.sqrt(variances * len(self.target)) / norms
        spread[(np.abs(right[~matters]) > 1e-3).any(axis=0)] = np.inf
        return dict(zip(self.keys, spread.tolist(), strict=True))

    @np.errstate(all="ignore")
    def pinned(self, key: Key, pin: Pin | None, value: float) -> Model:
        """Pin one at a value, and move the others along if that keeps the curve nearer."""
        plain = self.model.pinned(key, pin)
        others = np.array([other != key for other in self.keys])
        if not others.any():
            return plain
        left, sizes, right, norms = _decomposed(self.slopes[:, others])
        matters = sizes > _NEGLIGIBLE * sizes.max()
        pull = left.T @ self.slopes[:, ~others][:, 0] * (value - self.model.free[key])
        moved = self.values[others] - right[matters].T @ (pull[matters] / sizes[matters]) / norms
        along = replace(plain, free=dict(zip(plain.free, moved.tolist(), strict=True)))
        if (moved[_Problem(plain, self.target).is_log] <= 0).any():
            return plain
        return min(plain, along, key=lambda model: _squares(self.target.errors(model)))


class Fitter:
    """Fits to a sample of a long log, and adds the rows that the result then misses."""

    def __init__(self, whole: Target, sample_size: int = 90) -> None:
        self.whole = whole
        self.tested = whole.telling_rows(3000)
        self.sampled = whole.telling_rows(sample_size)
        self.sample = whole[self.sampled]

    def add(self, rows: np.ndarray) -> None:
        self.sampled, self.tested = np.union1d(self.sampled, rows), np.union1d(self.tested, rows)
        self.sample = self.whole[self.sampled]

    def fit(self, model: Model) -> Fit:
        for _ in range(5):
            found = fit(model, self.sample)
            if not found.passes or len(self.sampled) == len(self.whole):
                return found
            misfits = self.whole[self.tested].misfits(found.model)
            missed = np.flatnonzero(misfits > (_SLACK if model.free else 1))
            if not len(missed):
                return found
            if not model.free:
                break
            worst = missed[np.argsort(-misfits[missed])[:4]]
            self.add(self.tested[np.concatenate([worst, missed[:: len(missed) // 6 + 1]])])
            model = found.model
        return replace(found, passes=False)
