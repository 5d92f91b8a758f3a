"""Fit one family to all the rows."""

import math
from collections.abc import Iterator
from dataclasses import replace

from espsched.analysis.infer import families
from espsched.analysis.infer.fitting import Fit, Fitter, fit
from espsched.analysis.infer.guesses import guesses
from espsched.analysis.infer.model import Model, Part, Pin
from espsched.analysis.infer.outline import Outline
from espsched.utils.units import Run

_CYCLES = ("restarts", "cyclic", "cosine")
_UNDER_A_RAMP = ("linear", "cosdecay", "poly", "exp", "step")


def fit_part(part: Part, outline: Outline, fitter: Fitter, run: Run) -> Fit | None:
    """Return the first fit that passes, or else the closest."""
    closest = None
    for guess in guesses(part.family, outline):
        model = Model((part,), run, {(0, name): float(value) for name, value in guess.items()})
        if part.ramp_multiplies and (0, "warmup") not in model.free:
            continue
        found = (
            _fit_cycles(model, outline, fitter)
            if part.family.alias in _CYCLES
            else fitter.fit(model)
        )
        if not found.passes and (pinned := _with_usual_end(model)):
            found = min(found, _fit_in_two_stages(pinned, model, fitter), key=_badness)
        if found.passes and not outline.peak_row and outline.target.updates[0] > 1:
            # A warm-up before the first row would show only in how round the other numbers are.
            found = replace(found, model=found.model.released((0, "warmup")))
        if found.passes:
            return _with_a_late_start(found, fitter)
        closest = min(closest or found, found, key=_badness)
    return closest


def _badness(found: Fit) -> tuple[bool, float]:
    return not found.passes, found.error


def _with_usual_end(model: Model) -> Model | None:
    """Over a short stretch, a fall's length and its last level are hard to tell apart."""
    if not model.parts[0].family.shape or model.parts[0].family.has("decay"):
        return None
    pinned = model.pinned((0, "end"), None)
    return pinned.pinned((0, "total"), None) if model.run.max_steps else pinned


def _fit_in_two_stages(pinned: Model, model: Model, fitter: Fitter) -> Fit:
    first = fit(pinned, fitter.sample)
    return fitter.fit(first.model.released(*model.free)) if first.error < math.inf else first


def _fit_cycles(model: Model, outline: Outline, fitter: Fitter) -> Fit:
    models = [model]
    if model.parts[0].family.has("rewarm"):  # A start that is stated holds for every ramp.
        models = [
            model.pinned((0, "start"), None),
            replace(model, free={(0, "start"): 0, **model.free}),
        ]
    fits = []
    for each in models:
        fits.append(fitter.fit(_through_first_cycles(each, outline)))
        if not fits[-1].passes and (0, "period") in each.free:
            # The guess at the restarts may be right, and be lost while the levels are still wrong.
            timing = [(0, "period"), (0, "mult")]
            pinned = replace(
                each,
                free={k: v for k, v in each.free.items() if k not in timing},
                pins={key: Pin(each.free[key]) for key in timing},
            )
            fits.append(fitter.fit(fit(pinned, fitter.sample).model.released(*timing)))
        if fits[-1].passes:
            break
    return min(fits, key=_badness)


def _through_first_cycles(model: Model, outline: Outline) -> Model:
    """A period that is a little off is far off after many cycles, so cycles are added gradually."""
    cycles = 1
    while cycles < len(outline.rebounds):
        early = outline.target[: outline.rebounds[cycles]]
        model = fit(model, early[early.telling_rows(60)]).model
        cycles *= 3
    return model


def _with_a_late_start(found: Fit, fitter: Fitter) -> Fit:
    """A ramp that would begin below 0 began late, as when the first updates were skipped."""
    model = found.model
    start, warmup = model.free.get((0, "start"), 0), model.free.get((0, "warmup"), 0)
    if start >= 0 or fitter.fit(model.pinned((0, "start"), Pin(0.0))).passes:
        return found
    offset = warmup * start / (1 - start)
    shifted = {
        key: value + offset for key, value in model.free.items() if key[1] in ("warmup", "total")
    }
    late = replace(model, free={**model.free, **shifted, (0, "offset"): offset})
    return fitter.fit(late.pinned((0, "start"), Pin(0.0, "0", 0.6)))


def with_a_ramp_on_top(found: list[families.Family], interval: int) -> Iterator[Part]:
    """Many frameworks multiply a decay that begins at update 0 by the warm-up."""
    for family in found:
        if family.alias in _UNDER_A_RAMP:
            yield Part(family, interval, ramp_multiplies=True)
