"""Follow a log of a plan with `plateau`, whose drops no preview can foresee."""

from dataclasses import dataclass, field

from espsched.options.plan import Curve
from espsched.preview.check.rows import Rows
from espsched.scheduler.builtin.plateau import PlateauScheduler


@dataclass
class Followed:
    misses: list[int] = field(default_factory=list)
    drops: list[int] = field(default_factory=list)  # the first logged update after each
    expected: float = 0.0  # in the first row that missed


def plateaus_in(curve: Curve, update: int | None = None) -> list[PlateauScheduler]:
    return [leaf for leaf in curve.scheduler._leaves(update) if isinstance(leaf, PlateauScheduler)]


def follow(curve: Curve, rows: Rows) -> Followed:
    """Hold the rows against the curve, and let `plateau` drop where it could have."""
    followed = Followed()
    fresh = [(plateau, plateau.state_dict()) for plateau in plateaus_in(curve)]
    # The earliest update at which each can drop next: there is one observation an update at most.
    earliest = {id(plateau): plateau.patience + 1 for plateau, _ in fresh}
    try:
        for row in rows.misses(curve.value):
            for plateau in plateaus_in(curve, rows.updates[row]) if fresh else ():
                if drops := _drop(plateau, curve, rows, row, earliest):
                    followed.drops += [rows.updates[row]] * drops
                    break
            else:
                if not followed.misses:
                    followed.expected = curve.value(rows.updates[row])
                followed.misses.append(row)
    finally:
        for plateau, state in fresh:
            plateau.load_state_dict(state)
    return followed


def _drop(
    plateau: PlateauScheduler, curve: Curve, rows: Rows, row: int, earliest: dict[int, int]
) -> int:
    """Drop until the row is met, and return how often. If it cannot be met, change nothing."""
    update, before = rows.updates[row], plateau.state_dict()
    when = max(earliest[id(plateau)], rows.updates[row - 1] + 1 if row else 0)
    level, drops = before["level"], 0
    while when <= update and level > plateau.end and rows.side(row, curve.value(update)) == 1:
        level, drops = level * plateau.factor, drops + 1
        when += plateau.patience + 1 + plateau.cooldown
        plateau.load_state_dict(before | {"level": level})
    if drops and rows.side(row, curve.value(update)) == 0:
        earliest[id(plateau)] = when
        return drops
    if drops:
        plateau.load_state_dict(before)
    return 0


def before_first_drop(curve: Curve, rows: Rows) -> Rows:
    """Return the rows up to the first fall that is as steep as a drop."""
    steep = max(plateau.factor for plateau in plateaus_in(curve)) * 1.05
    values = rows.values
    falls = (row for row in range(1, len(rows)) if values[row] < steep * values[row - 1])
    return rows[: next(falls, len(rows))]
