"""Put pieces together, as a sequence or as a `piecewise`."""

import math
from collections.abc import Iterator
from itertools import islice, pairwise

import numpy as np

from espsched.analysis.infer import families
from espsched.analysis.infer.families import Family, Values
from espsched.analysis.infer.fitting import Fitter
from espsched.analysis.infer.model import BASE, Key, Model, Part, Pin
from espsched.analysis.infer.outline import Outline, likely_families
from espsched.analysis.infer.pieces import ANCHORED, Piece, meeting
from espsched.analysis.infer.rounding import cost_of, simplest
from espsched.analysis.infer.single import fit_part
from espsched.analysis.infer.target import Target
from espsched.utils.units import Run

_MOST_PARTS = 4
_LEVELS = ("peak", "start", "end", "floor")


def _border(before: Piece, after: Piece, early: bool) -> float:
    """Guess at the first update of the later piece."""
    anchor = after.first - after.model.values()[0]["offset"]
    is_near = (
        before.last - max(after.first - before.last, (before.last - before.first) / 4) <= anchor
    )
    if after.family.alias in ANCHORED and is_near and anchor > before.first and not early:
        return min(anchor, after.first)
    if early:  # Its last row may have belonged to the next piece.
        return max(before.last - 0.25, before.first + 1)
    return meeting(before, after) or (before.last + after.first + 1) / 2


def as_piecewise(pieces: list[Piece], run: Run) -> Model:
    points: list[tuple[str, str]] = []
    values: Values = {}

    def add(update: float, value: float, same_update: bool, same_level: bool) -> None:
        place = points[-1][0] if same_update else f"update {len(points)}"
        level = points[-1][1] if same_level else f"level {len(points)}"
        values.update({place: update, level: value})
        points.append((place, level))

    add(0, pieces[0].at(0), False, False)
    for before, after in pairwise(pieces):
        crossing = meeting(before, after) if not (before.is_flat and after.is_flat) else None
        border = crossing or (before.last + after.first + 1) / 2
        add(border, before.at(border), False, before.is_flat)
        if crossing is None:
            add(border, after.at(border), True, False)
    if not pieces[-1].is_flat:
        end = max(run.max_steps or 0, pieces[-1].last)
        end = (
            end if pieces[-1].at(end) > -1e-3 * pieces[-1].at(pieces[-1].first) else pieces[-1].last
        )
        add(end, pieces[-1].at(end), False, False)
    highest = max((level for _, level in points), key=values.__getitem__)
    top = values[highest]
    free = {(0, n): v / top if n.startswith("level") else v for n, v in values.items()}
    model = Model((Part(families.piecewise(points)),), run, {BASE: top, **free})
    return model.pinned((0, "update 0"), Pin(0.0, "0")).pinned((0, highest), Pin(1.0, "1x"))


def as_sequences(pieces: list[Piece], run: Run, intervals: tuple[int, int]) -> Iterator[Model]:
    """Yield sequences of these pieces, those with the fewest parts first.

    `intervals` are the lengths of the stairs in a first ramp, and in all else.
    """
    seen = set()
    for early in (False, True):
        for ramps, holds in ((True, True), (True, False), (False, False)):
            groups = _grouped(pieces, ramps and intervals[0] == intervals[1], holds)
            shape = early, tuple(map(len, groups))
            if shape not in seen and len(groups) <= _MOST_PARTS:
                seen.add(shape)
                yield _sequence(groups, run, intervals, early)


def _grouped(pieces: list[Piece], ramps: bool, holds: bool) -> list[list[Piece]]:
    """A part may have a ramp, a flat stretch and a fall."""
    groups: list[list[Piece]] = []
    for index, piece in enumerate(pieces):
        before = pieces[index - 1]
        is_late_ramp = (
            index == 1
            and before.is_flat
            and piece.is_ramp
            and before.at(0) < piece.at(piece.last) / 2
        )
        is_wsd = piece.family.alias in ("linear", "cosdecay", "wsd") and not piece.is_ramp
        joins = index > 0 and (
            (ramps and before.is_ramp and not piece.is_ramp and len(groups[-1]) <= 2)
            or (holds and before.is_flat and is_wsd and meeting(before, piece) is not None)
            or (is_late_ramp and before.at(0) > 0 and before.rows <= 3)
        )
        if joins:
            groups[-1].append(piece)
        else:
            groups.append([piece])
    return groups


def _sequence(
    groups: list[list[Piece]], run: Run, intervals: tuple[int, int], early: bool
) -> Model:
    begins = [0.0, *(_border(a[-1], b[0], early) for a, b in pairwise(groups))]
    ends = [*begins[1:], max(run.max_steps or 0, groups[-1][-1].last + 1)]
    parts, options = [], []
    for index, (group, begin, end) in enumerate(zip(groups, begins, ends, strict=True)):
        family, values = _part(group, begin, end, early)
        is_first_ramp = not index and group[-1].is_ramp
        parts.append(Part(family, intervals[0 if is_first_ramp else 1]))
        options.append(values | ({"length": end - begin} if index + 1 < len(groups) else {}))
    jumps = {
        index: (before[-1].last + after[0].first) / 2
        for index, (before, after) in enumerate(pairwise(groups), 1)
        if not early and meeting(before[-1], after[0]) is None
    }
    ends_in_ramp = [group[-1].is_ramp for group in groups]
    return _joined(parts, options, run, jumps, ends_in_ramp)


def _joined(
    parts: list[Part],
    options: list[Values],
    run: Run,
    jumps: dict[int, float],
    ends_in_ramp: list[bool],
) -> Model:
    """`options` have their levels as values."""
    # The base is the first peak that is about the highest, and not a guess at where a ramp went.
    peaks = [values.get("peak", 0) for values in options]
    holder = next(index for index, peak in enumerate(peaks) if peak >= 0.9 * max(peaks))
    if ends_in_ramp[holder] and max(peaks[holder + 1 : holder + 2], default=0) >= 0.8 * max(peaks):
        holder += 1
    top = peaks[holder] or 1.0
    free: dict[Key, float] = {BASE: top}
    for index, values in enumerate(options):
        for name, value in values.items():
            free[index, name] = value / top if name in _LEVELS else value
    free.pop((holder, "peak"), None)
    return Model(tuple(parts), run, free, jumps=jumps)


def from_rebounds(target: Target, run: Run) -> Iterator[Model]:
    """Where the values turn up again, a new part begins. Fit a whole family to each."""
    rebounds, values = Outline(target, math.nan).rebounds, target.values
    if not 0 < len(rebounds) < _MOST_PARTS:
        return
    # The lowest row is the last of a fall, or the first of a ramp.
    rises_on = values[np.minimum(rebounds + 2, len(values) - 1)] > values[rebounds + 1]
    for firsts in dict.fromkeys(
        [tuple(rebounds + ~rises_on), tuple(rebounds + 1), tuple(rebounds)]
    ):
        if model := _cut_at([0, *firsts, len(target)], target, run):
            yield model
            return


def _cut_at(cuts: list[int], target: Target, run: Run) -> Model | None:
    n = target.updates
    begins = [0.0, *n[cuts[1:-1]].tolist(), run.max_steps or math.nan]
    parts, options = [], []
    for (first, stop), (begin, end) in zip(pairwise(cuts), pairwise(begins), strict=True):
        rows = target[first:stop]
        rows, span = rows.moved(rows.updates - begin), end - begin
        if len(rows) < 3 or not (model := _one_family(rows, span, run)):
            return None
        own = {name: value for (_, name), value in model.free.items()}
        top = own.pop("lr")
        own = {name: value * top if name in _LEVELS else value for name, value in own.items()}
        parts.append(model.parts[0])
        options.append(own | {"peak": top} | ({"length": span} if stop < len(target) else {}))
    jumps = {index: (n[cut - 1] + n[cut]) / 2 for index, cut in enumerate(cuts[1:-1], 1)}
    return _joined(parts, options, run, jumps, [False] * len(parts))


def _one_family(rows: Target, span: float, run: Run) -> Model | None:
    outline, fitter = Outline(rows, span), Fitter(rows, 60)
    own_run = Run(round(span) if span >= 1 else None, run.steps_per_epoch)
    fits = (
        fit_part(Part(family), outline, fitter, own_run)
        for family in likely_families(outline, False)
    )
    passing = (found.model for found in fits if found and found.passes and BASE in found.model.free)
    if len(rows) > 25:
        return next(passing, None)
    # Of a few rows, several families may fit; the one that rounds best is the likeliest.
    rounded = [(simplest(model, fitter, {}), model) for model in islice(passing, 3)]
    costs = [(cost_of(pinned) if pinned else math.inf, model) for pinned, model in rounded]
    return min(costs, key=lambda pair: pair[0])[1] if costs else None


def _part(group: list[Piece], begin: float, end: float, early: bool) -> tuple[Family, Values]:
    """Return the family and the options, with levels as values, that follow these pieces."""
    body = group[-1]
    ramp = next((piece for piece in group if piece.is_ramp), None)
    if body.is_flat and not ramp and not body.at(begin):
        return families.FREEZE, {}
    values: Values = {}
    if ramp:
        is_late = group[0] is not ramp
        ramp_begin = (meeting(group[0], ramp) or group[0].last) if is_late else begin
        after = group[group.index(ramp) + 1 :]
        ramp_end = _border(ramp, after[0], early) if after else end
        values = {"warmup": ramp_end - ramp_begin, "start": ramp.at(ramp_begin)}
        values |= {"offset": begin - ramp_begin} if is_late else {}
        if body is ramp:
            return families.CONSTANT, values | {"peak": ramp.at(end)}
    warmup = values.get("warmup", 0)
    has_hold = len(group) > 1 and group[-2].is_flat
    falls_at = _border(group[-2], body, early) if has_hold else begin + warmup
    own = body.model.values()[0]
    values["peak"] = group[-2].at(begin) if has_hold else _extended(body, falls_at)
    if body.is_flat:
        return families.CONSTANT, values
    if body.is_straight:
        return _with_hold(
            body.family,
            has_hold,
            end - falls_at,
            values | {"total": end - begin, "end": body.at(end)},
        )
    values |= {name: own[name] for name in ("power", "gamma", "every") if name in own}
    values |= {"end": own["end"] * own["lr"]} if "end" in own else {}
    if "timescale" in own:
        values |= {
            "warmup": warmup,
            "timescale": max(own["timescale"] - (body.first - falls_at), 1),
        }
    if "total" not in own:
        return body.family, values
    anchor = body.first - own["offset"]
    values["total"] = anchor + own["total"] - begin
    if body.family.alias in ANCHORED:
        values["peak"] = own["peak"] * own["lr"]
        if len(group) == 1 and anchor < begin - 0.5:
            values |= {"offset": begin - anchor, "total": own["total"]}
    return _with_hold(body.family, has_hold, anchor + own["total"] - falls_at, values)


def _extended(piece: Piece, update: float) -> float:
    """Carry a piece on a little before its first row."""
    if update >= piece.first or piece.is_straight:
        return piece.at(update)
    return piece.at(piece.first) + (piece.at(piece.first) - piece.at(piece.first + 1)) * (
        piece.first - update
    )


def _with_hold(
    family: Family, has_hold: bool, decay: float, values: Values
) -> tuple[Family, Values]:
    if not has_hold and not family.has("decay"):
        return family, values
    shape = {"linear": "linear", "cosdecay": "cosine"}.get(family.alias, "sqrt")
    return families.WSD[shape], values | {"decay": max(decay, 1)}
