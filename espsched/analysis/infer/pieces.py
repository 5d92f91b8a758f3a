"""Cut the rows into pieces of one shape each."""

import math
from dataclasses import dataclass, replace

import numpy as np

from espsched.analysis.infer import families
from espsched.analysis.infer.families import Family
from espsched.analysis.infer.fitting import fit
from espsched.analysis.infer.guesses import guesses
from espsched.analysis.infer.model import BASE, Model, Part, Pin
from espsched.analysis.infer.outline import Outline
from espsched.analysis.infer.target import Target
from espsched.utils.units import Run

_MOST_PIECES = 12
_MOST_CURVED_PIECES = 8
_FEWEST_CURVED_ROWS = 5
_FALLS = (
    *(families.LINEAR, families.COSDECAY, families.EXP, families.INVSQRT, families.POLY),
    *(families.REX, families.WSD["sqrt"]),
)
ANCHORED = ("cosdecay", "wsd")  # Their shapes show where they began.


@dataclass(frozen=True)
class Piece:
    """Rows that one shape passes through. Its model counts updates from the first of them."""

    first: float
    last: float
    rows: int
    model: Model
    is_straight: bool = False

    @property
    def family(self) -> Family:
        return self.model.parts[0].family

    def at(self, update: float) -> float:
        values = self.model.values()
        if self.is_straight and self.family is families.LINEAR:
            own = values[0]
            share = (update - self.first) / own["total"]
            return own["lr"] * (own["peak"] + (own["end"] - own["peak"]) * share)
        with np.errstate(all="ignore"):
            return float(self.model.predict(np.array([update - self.first]), values)[0])

    @property
    def is_flat(self) -> bool:
        return self.family is families.CONSTANT

    @property
    def is_ramp(self) -> bool:
        return self.is_straight and self.at(self.last) > self.at(self.first)


def pieces_of(target: Target, straight_only: bool) -> list[Piece] | None:
    """Take the shape that gets furthest, again and again. Return None if it takes too many."""
    pieces: list[Piece] = []
    begin = 0
    while begin < len(target):
        rest = target[begin:]
        rest = rest.moved(rest.updates - rest.updates[0])
        best, model = _straight(rest)
        is_straight, ends = True, _likely_ends(rest)
        for family in () if straight_only else _FALLS:
            # A shape with more options gets a row or two further by chance.
            if found := _reach(family, rest, ends, best + 1 + best // 25):
                (best, model), is_straight = found, False
        first, last = target.updates[[begin, begin + best - 1]].tolist()
        pieces.append(Piece(first, last, best, model, is_straight))
        begin += best
        most = _MOST_PIECES if straight_only else _MOST_CURVED_PIECES
        if len(pieces) > most or sum(piece.rows <= 2 for piece in pieces) > 3:
            return None
    return pieces


def _straight(rows: Target) -> tuple[int, Model]:
    """Return how far a level or a line goes through the first rows, and its model."""
    low, high = rows.values - rows.tolerances, rows.values + rows.tolerances
    flat = int((np.maximum.accumulate(low) <= np.minimum.accumulate(high)).sum())
    # Two neighbours of a rounded slope touch, but no constant rounds to both.
    while flat > 1 and np.ptp(rows.values[:flat]) > 1.9 * rows.tolerances[:flat].min():
        flat -= 1
    top = float(np.abs(rows.values).max()) or 1.0
    pins = {BASE: Pin(top), (0, "warmup"): Pin(0.0)}
    level = {(0, "peak"): float(np.median(rows.values[:flat])) / top}
    best, good, bad = Model((Part(families.CONSTANT),), Run(), level, pins), flat, len(rows) + 1
    count = flat + 1 + flat // 25
    while good < count < bad:
        first, last = (rows.values[[0, count - 1]] / top).tolist()
        # Its end is far off, so that it goes straight on past its last row.
        far = {(0, "total"): Pin(1e3 * float(rows.updates[count - 1]))}
        ends = {(0, "peak"): first, (0, "end"): first + 1e3 * (last - first)}
        found = fit(Model((Part(families.LINEAR),), Run(), ends, pins | far), rows[:count])
        if found.passes:
            best, good = found.model, _passed(found.model, rows, count)
        elif good == flat:
            break
        else:
            bad = count
        count = min(2 * good, len(rows)) if bad > len(rows) else (good + bad) // 2
    return good, best


def _passed(model: Model, rows: Target, at_least: int) -> int:
    missed = np.flatnonzero(rows[at_least:].misfits(model) > 1)
    return at_least + int(missed[0]) if len(missed) else len(rows)


def _likely_ends(rows: Target) -> list[int]:
    """Return numbers of rows that a curved piece may have, the largest first.

    It cannot get past a turn, and is likeliest to end at a corner. A long stretch comes first
    also because a short one tells a shape's options apart too badly for a fit.
    """
    changes = Outline(rows, math.nan).changes
    moving = np.flatnonzero(changes)
    turns = moving[changes[moving] != changes[moving[:1]]]
    count = int(turns[0]) + 1 if len(turns) else len(rows)
    if count < _FEWEST_CURVED_ROWS:
        return []
    gaps = np.diff(rows.updates[:count])
    slopes = np.diff(rows.values[:count]) / gaps
    noise = 4 * rows.tolerances[1 : count - 1] / np.minimum(gaps[1:], gaps[:-1])
    bends = np.maximum(np.abs(np.diff(slopes)) - noise, 0) / (gaps[1:] + gaps[:-1])
    around = np.minimum(np.append(bends[:2], bends[:-2]), np.append(bends[2:], bends[-2:]))
    corners = [
        row + 1 for row in np.argsort(around - bends)[:5].tolist() if bends[row] > 3 * around[row]
    ]
    shorter = [int(count * share) for share in (0.7, 0.45, 0.28, 0.16, 0.08)]
    return sorted({count, *corners, *shorter}, reverse=True)


def _reach(family: Family, rows: Target, ends: list[int], beyond: int) -> tuple[int, Model] | None:
    """Return how many of the first rows a shape passes through, if more than `beyond`."""
    bad = ends[0] + 1 if ends else 0
    for count in (end for end in ends if end > beyond):
        if model := _fitted(family, rows[:count], None):
            break
        bad = count
    else:
        return None
    good = _passed(model, rows, count)
    while good + 1 < bad and (rows[good : good + 1].misfits(model) < 1e3).all():
        count = (good + bad) // 2
        if longer := _fitted(family, rows[:count], model):
            model, good = longer, _passed(longer, rows, count)
        else:
            bad = count
    return good, model


def _fitted(family: Family, rows: Target, earlier: Model | None) -> Model | None:
    # With fewer values it would be a jump, or a line. One that levels off needs fewer.
    if len(np.unique(rows.values)) < _FEWEST_CURVED_ROWS - 2 * (family is families.LINEAR):
        return None
    sample = rows[rows.telling_rows(50)]
    model = earlier or _first_model(family, sample)
    if model is None:
        return None
    found = fit(model, sample)
    if family.alias in ANCHORED and not earlier and found.error < 0.1:
        loose = found.model.released((0, "offset"))
        if family.has("decay"):  # A root is infinitely steep at its very start.
            loose = replace(loose, free={**loose.free, (0, "offset"): float(rows.updates[1]) / 2})
        found = min(fit(loose, sample), found, key=lambda each: not each.passes)
    if found.passes and len(sample) < len(rows):
        found = fit(found.model, rows)
    return (
        found.model if found.passes and 0.1 < found.model.free.get((0, "power"), 1) < 20 else None
    )


def _first_model(family: Family, rows: Target) -> Model | None:
    top, first, last = float(rows.values.max()), rows.values.item(0), rows.values.item(-1)
    pins = {BASE: Pin(top), (0, "warmup"): Pin(0.0)}
    if family.has("decay"):
        pins[0, "decay"] = Pin(lambda values: values["total"])
    if last > first:
        rise = {(0, "peak"): first / top, (0, "end"): 1.0, (0, "total"): float(rows.updates[-1])}
        return Model((Part(family),), Run(), rise, pins) if family is families.COSDECAY else None
    guess = next(guesses(family, Outline(rows, math.nan)), None)
    if guess is None or top <= 0:
        return None
    share = guess.pop("lr") / top
    guess |= {"peak": share} | ({"end": guess["end"] * share} if "end" in guess else {})
    free = {(0, name): float(value) for name, value in guess.items() if (0, name) not in pins}
    return Model((Part(family),), Run(), free, pins)


def meeting(before: Piece, after: Piece) -> float | None:
    """Return the update near their border at which two pieces cross, if they do."""
    reach = 3 * (after.first - before.last) + (before.last - before.first) / 20
    low, high = max(before.first, before.last - reach), after.first + 0.5
    places = np.linspace(low, high, 41)
    gaps = np.array([before.at(n) - after.at(n) for n in places])
    crossings = np.flatnonzero(gaps[1:] * gaps[:-1] < 0)
    if len(crossings):
        at = crossings[-1]
        return float(
            places[at] + (places[at + 1] - places[at]) * gaps[at] / (gaps[at] - gaps[at + 1])
        )
    nearest = int(np.abs(gaps).argmin())
    is_touching = abs(gaps[nearest]) <= 2e-3 * abs(before.at(before.last))
    return float(places[nearest]) if is_touching else None
