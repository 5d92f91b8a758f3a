"""What the rows leave open about a plan that fits them."""

from collections.abc import Iterator

import numpy as np

from espsched.analysis.infer.families import Kind
from espsched.analysis.infer.fitting import Fitter
from espsched.analysis.infer.model import BASE, Key, Model, Pin
from espsched.analysis.infer.search import Found
from espsched.utils.formatting import first_few, number

_NOTABLE = 0.1  # A number is open if it could be off by this share.


def caveats(found: Found) -> Iterator[str]:
    model, target, run = found.model, found.search.target, found.search.run
    places = found.search.rows.places
    first, last, length = int(places.first[0]), int(places.last[-1]), found.plan.run.max_steps
    warmup = model.values()[0].get("warmup", 0) if model.parts[0].family.alias != "cosine" else 0
    if first > 1 and not warmup:
        yield f"the rows begin at update {first}; a warm-up that ended before it would not show."
    elif 0 < warmup <= first:
        yield (
            f"the warm-up ended before the first row, at update {first}. Its length follows from "
            "the later rows, and its start is open."
        )
    elif len(model.parts) == 1 and warmup > last:
        yield "the rows end within the warm-up: they show its slope, not its length or the peak."
    stride = float(np.diff(target.updates).max(initial=1))
    if not length:
        yield f"the rows end at update {last}, and do not show the run's length or what came later."
    elif not run.max_steps and length > last + stride + 1:
        yield (
            f"the rows end at update {last}; the run's length is where their curve would end. "
            "If you know it, give --max-steps."
        )
    elif length > last + stride + 1:
        yield f"the rows end at update {last} of {length}, and do not show what came later."
    if loose := [
        _name(found, key) for key in model.pins if _is_open(model, key, found.search.fitter)
    ]:
        loose = list(dict.fromkeys(loose))
        listed = " or ".join(loose)
        yield f"the rows also fit with {listed} off by {_NOTABLE:.0%}; the roundest is given."
    yield from _drops_between_rows(model, target.updates)


def _name(found: Found, key: Key) -> str:
    if key == BASE:
        return "--lr"
    option = key[1].partition(" ")[0]
    if found.model.parts[key[0]].family.points:
        return "a point"
    if len(found.model.parts) > 1:
        return f"the {option} of part {key[0] + 1}"
    return next((flag for flag in found.flags if flag.endswith(f"-{option}")), "--max-steps")


def _is_open(model: Model, key: Key, fitter: Fitter) -> bool:
    value = model.values()[key[0]][key[1]]
    if not value or model.pins[key].text in ("previous", "1x") or key[1].startswith("milestones"):
        return False
    if key[1] in ("gamma", "every") and model.parts[key[0]].family.alias == "exp":
        return False  # Each can make up for the other, with the same curve.
    is_duration = model.options[key].kind not in (Kind.LEVEL, Kind.NUMBER)
    if is_duration and abs(value) * _NOTABLE < 1:
        return False
    numbers = [
        other for other, pin in model.pins.items() if pin.text not in ("0", "previous", "1x")
    ]
    loose = model.released(*numbers)
    shifts = (1 + _NOTABLE, 1 - _NOTABLE)
    return any(fitter.fit(loose.pinned(key, Pin(value * shift))).passes for shift in shifts)


def _drops_between_rows(model: Model, updates: np.ndarray) -> Iterator[str]:
    values = model.values()[0]
    drops = sorted(value for name, value in values.items() if name.startswith("milestones "))
    rows = [row for row in np.searchsorted(updates, drops) if 0 < row < len(updates)]
    gaps = [
        (updates[row - 1] + 1, updates[row]) for row in rows if updates[row] - updates[row - 1] > 1
    ]
    if gaps:
        ranges = [f"{number(low, 12)} to {number(high, 12)}" for low, high in gaps]
        yield f"the drops lie between rows, at updates {first_few(ranges, 4)}."
