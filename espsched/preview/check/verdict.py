"""Whether one key's rows follow its curve, and if not, why not."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from espsched.options.plan import Curve
from espsched.preview.check import plateau
from espsched.preview.check.case import Case
from espsched.preview.check.causes import causes
from espsched.preview.check.history import rows_of
from espsched.preview.check.rows import Prediction, Rows
from espsched.preview.logs.log import Series
from espsched.preview.planned import Planned
from espsched.utils.errors import ConfigError


@dataclass
class Verdict:
    planned: Planned
    curve: Curve
    series: Series
    rows: Rows
    notes: list[str]
    followed: plateau.Followed

    @classmethod
    def of(
        cls, planned: Planned, curve: Curve, series: Series, first_step: int, since: int
    ) -> "Verdict":
        rows, notes = rows_of(series, first_step, since, planned.run.max_steps)
        if not rows:
            raise ConfigError(
                f"{series.table.path}: has no row of {curve.key} from update {since} on; "
                f"its last step is {max(series.steps)}."
            )
        followed = plateau.follow(curve, rows)
        if not (followed.misses or any(rows.values)) and any(map(curve.value, rows.updates)):
            raise ConfigError(
                f"{series.table.path}: kept too few digits of {curve.key} to check it: all are 0."
            )
        return cls(planned, curve, series, rows, notes, followed)

    @property
    def misses(self) -> list[int]:
        return self.followed.misses

    def hides_a_shift(self) -> bool:
        """Whether the log would match just as well if it were one update late, or early."""
        value, rows = _tolerant(lambda: self.curve), self.rows
        if (
            len({value(rows.updates[row]) for row in rows.probes}) == 1
            and len(self.curve.phases()) < 2
        ):
            return False  # A flat line has no timing.
        return self.fits_shifted(-1) or self.fits_shifted(1)

    def fits_shifted(self, shift: int) -> bool:
        value = _tolerant(lambda: self.curve)
        return self.rows.fit(lambda n: value(max(0, n + shift)))

    @cached_property
    def causes(self) -> list[str]:
        bad, rows = self.misses[0], self.rows
        if self.followed.drops and self.followed.drops[0] < rows.updates[bad]:
            if plateau.follow(self.curve, rows[bad:]).misses:
                return []
            return [
                f"plateau restarted by update {rows.updates[bad]} and forgot its drops, as at a "
                "resume that did not load the scheduler's state."
            ]
        found = self._causes_in(rows)
        if not found and plateau.plateaus_in(self.curve):
            rows = plateau.before_first_drop(self.curve, rows)
            if bad < len(rows) < len(self.rows):
                scope = f" That holds up to update {rows.updates[-1]}, after which plateau drops."
                found = [cause + scope for cause in self._causes_in(rows)]
        return found

    def _causes_in(self, rows: Rows) -> list[str]:
        planned, curve = self.planned, self.curve
        case = Case(
            rows,
            self.misses[0],
            _tolerant(lambda: curve),
            curve.base,
            planned.run,
            with_twice_the_base=_tolerant(lambda: planned.rebuilt(curve, base_factor=2)),
            with_length=lambda length: _tolerant(lambda: planned.rebuilt(curve, max_steps=length)),
        )
        return causes(case)


def _tolerant(build: Callable[[], Curve]) -> Prediction:
    """Predict NaN, which fits no row, wherever a guess takes a scheduler beyond what it can do."""
    try:
        curve = build()
    except Exception:
        return lambda update: math.nan
    base, scale = curve.base, curve.scheduler.scale

    def predict(update: int) -> float:
        try:
            return base * float(scale(update))
        except Exception:
            return math.nan

    return predict
