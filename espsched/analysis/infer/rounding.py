"""Pin a fitted model's options, one by one, to defaults and to the roundest numbers that fit."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

from espsched.analysis.infer.families import COSDECAY, EXP, LINEAR, POLY, Kind, Values
from espsched.analysis.infer.fitting import Fitter, Valley
from espsched.analysis.infer.model import BASE, CYCLES, Key, Model, Pin
from espsched.analysis.infer.round_numbers import (
    DIGIT_COST,
    digits,
    duration_pins,
    level_pins,
    number_pins,
    number_text,
    plain_digits,
    round_neighbours,
    stated_cost,
)

_MOST_RETRIES = 7
_FIRST_DEFAULTS = ("offset", "total", "peak", "warmup", "mult", "start", "end")


class Choice(NamedTuple):
    """A value to try for an option. A pin of None is its default."""

    rank: float
    key: Key
    pin: Pin | None
    value: float

    @property
    def identity(self) -> tuple[Key, str | None]:
        return self.key, self.pin.text if self.pin else None


def cost_of(model: Model) -> float:
    """Return how complicated a model's line is."""
    parts = sum(
        1 + part.family.rarity + len(part.family.fixed) * 0.5 + part.ramp_multiplies
        for part in model.parts
    )
    stairs = any(part.interval > 1 for part in model.parts)
    points = len(model.pins) if model.parts[0].family.points else 0  # They share one flag.
    return parts + stairs - points / 4 + sum(pin.cost for pin in model.pins.values())


def is_plain(model: Model) -> bool:
    """Whether somebody might have typed these numbers."""
    lengths = [round((pin.cost - 1) / DIGIT_COST) for pin in model.pins.values()]
    return sum(max(0, length - 2) for length in lengths) <= 1


def simplest(model: Model, fitter: Fitter, preferred: Mapping[Key, Pin | None]) -> Model | None:
    """Return the model with every option pinned, or None if no whole numbers fit."""
    best, made = _pin_all(model, fitter, preferred, None)
    if not (best and is_plain(best)) and len(model.parts) == 1 and BASE in model.free:
        found = [best, *_with_round_bases(model, fitter, preferred)]
        best = min(filter(None, found), key=cost_of, default=None)
    # Where options make up for each other, one round number may force an odd one on another.
    for avoided in made[:_MOST_RETRIES]:
        if best and is_plain(best):
            break
        other = _pin_all(model, fitter, preferred, avoided)[0]
        if other and (not best or cost_of(other) < cost_of(best)):
            best = other
    return best


def _with_round_bases(
    model: Model, fitter: Fitter, preferred: Mapping[Key, Pin | None]
) -> Iterator[Model | None]:
    """Where the rows do not show the peak, any base fits, but few with a whole warm-up."""
    valley, estimate = Valley(model, fitter.sample), model.free[BASE]
    if (0, "warmup") not in model.free or valley.leeway()[BASE] < estimate:
        return
    is_rising = fitter.whole.values[-1] > fitter.whole.values[0]
    low, high = (estimate, 20 * estimate) if is_rising else (estimate / 2, 1.1 * estimate)
    power = math.floor(math.log10(low))
    leads = (*range(1, 10), 1.5, 2.5, 1.2, 3.5, 7.5)
    for base in (float(f"{lead}e{power + more}") for lead in leads for more in range(3)):
        if low <= base <= high:
            pin = Pin(base, number_text(base), stated_cost(plain_digits(base)))
            if (found := fitter.fit(valley.pinned(BASE, pin, base))).passes:
                yield _pin_all(found.model, fitter, preferred, None)[0]


def _pin_all(
    model: Model, fitter: Fitter, preferred: Mapping[Key, Pin | None], avoided: Choice | None
) -> tuple[Model | None, list[Choice]]:
    """Return the result, and the choices on the way that were not forced."""
    refused = {avoided.identity} if avoided else set()
    made: list[Choice] = []
    while model.free:
        if rewritten := _with_round_factor(model, fitter, preferred, refused):
            model = rewritten
            continue
        valley, values = Valley(model, fitter.sample), model.values()
        room = valley.leeway()
        choices = [
            choice._replace(rank=choice.rank + 200 * bool(avoided and key == avoided.key))
            for key, estimate in model.free.items()
            for choice in _choices(model, key, values[key[0]], preferred, fitter)
            if choice.identity not in refused
            if abs(choice.value - estimate)
            <= 4 * room[key] + abs(estimate) * (1e-12 if choice.pin else 0.05)
        ]
        if {choice.key for choice in choices} != set(model.free):
            return None, made
        for choice in sorted(
            choices, key=lambda c: (c.rank, abs(c.value / (model.free[c.key] or 1) - 1))
        ):
            refused.add(choice.identity)
            found = fitter.fit(valley.pinned(choice.key, choice.pin, choice.value))
            if found.passes:
                if room[choice.key] > 1e-3 * abs(choice.value) + 1e-9:
                    made.append(choice)
                model = found.model
                break
            if all(other.identity in refused for other in choices if other.key == choice.key):
                return None, made
    return _without_special_cases(_without_stated_defaults(model)), made


def _without_stated_defaults(model: Model) -> Model:
    values = model.values()
    for (index, name), option in model.options.items():
        if values[index][name] == option.default_in(values[index]):
            model = model.pinned((index, name), None)
    return model


def _without_special_cases(model: Model) -> Model:
    """A `poly` of power 1 is `linear`, and a `wsd` that is never stable is a plain fall."""
    for index, (part, values) in enumerate(zip(model.parts, model.values(), strict=True)):
        family = None
        if part.family is POLY and values["power"] == 1:
            family = LINEAR
        elif part.family.alias == "wsd" and values["decay"] == values["total"] - values["warmup"]:
            family = {"linear": LINEAR, "cosine": COSDECAY}.get(
                part.family.fixed.get("shape", "linear")
            )
        if family:
            parts = (*model.parts[:index], replace(part, family=family), *model.parts[index + 1 :])
            model = replace(model.pinned((index, "decay"), None), parts=parts)
    return model


def _choices(
    model: Model, key: Key, values: Values, preferred: Mapping[Key, Pin | None], fitter: Fitter
) -> Iterator[Choice]:
    option, estimate = model.options[key], model.free[key]
    default = option.default_in(values)
    if key in preferred:
        pin = preferred[key]
        value = default if pin is None else pin.value(values) if callable(pin.value) else pin.value
        yield Choice(-20, key, pin and replace(pin, cost=0), value)
    if not math.isnan(default) and (default or option.kind is not Kind.PERIOD):
        if option.name in _FIRST_DEFAULTS or callable(option.default):
            order = [*_FIRST_DEFAULTS, option.name].index(option.name)
            yield Choice(order - 10, key, None, default)
        else:
            yield Choice(0, key, None, default)
    if key[0] and option.name in ("peak", "start"):
        yield Choice(-3, key, Pin(lambda v: v["previous"], "previous", 0.7), values["previous"])
    is_even_period = option.name == "period" and abs(values["mult"] - 1) < 1e-3
    if is_even_period and (count := (values["span"] - values["warmup"]) / estimate) > 1.5:
        share = Pin(
            lambda v: (v["span"] - v["warmup"]) / round(count), f"{CYCLES}{round(count)}", 1.3
        )
        yield Choice(share.cost, key, share, estimate * count / round(count))
    if option.kind is Kind.NUMBER:
        pins = number_pins(estimate, option.usual)
    elif option.kind is Kind.LEVEL:
        pins = level_pins(estimate, option.usual, values["lr"])
    else:
        landmarks = _landmarks(model, key, values, fitter)
        pins = duration_pins(estimate, option.usual, option.kind, model, landmarks)
    for value, pin in pins:
        # The base is the number that people are likeliest to keep round.
        rank = pin.cost - 1.5 * DIGIT_COST * (key == BASE)
        # Between two rows a jump may lie anywhere, and all that follows it would make up for that.
        if option.name == "length" and key[0] + 1 in model.jumps:
            rank += 20 * (key[0] - len(model.parts))
        yield Choice(rank, key, pin, value)


def _landmarks(model: Model, key: Key, values: Values, fitter: Fitter) -> list[float]:
    """Return the durations that are as good as round, since something else ends there."""
    name, last = key[1], fitter.whole.updates[-1] - values["begin"]
    if name == "offset":
        return [values["begin"], values["begin"] - model.parts[key[0]].interval]
    if name == "warmup" and "length" in values:
        return [values["length"]]
    if name == "total" and math.isnan(values["span"]):
        return [last + 1, last]
    return (
        [model.run.max_steps or math.nan] if name == "total" or name.startswith("update ") else []
    )


def _with_round_factor(
    model: Model,
    fitter: Fitter,
    preferred: Mapping[Key, Pin | None],
    refused: set[tuple[Key, str | None]],
) -> Model | None:
    """A geometric fall fixes only gamma^(1/every). Look for two round numbers that give it."""
    for index, part in enumerate(model.parts):
        gamma, every = (index, "gamma"), (index, "every")
        if (
            part.family is not EXP
            or not {gamma, every} <= set(model.free)
            or (gamma, "pair") in refused
        ):
            continue
        refused.add((gamma, "pair"))
        rate = math.log(model.free[gamma]) / model.free[every]
        if gamma in preferred or not -1 < rate < 0:
            continue
        epoch = model.run.steps_per_epoch or 1
        lengths = {n * 10**power for n in range(1, 100) for power in range(6)}
        lengths |= {n * epoch for n in range(1, 31)} | {model.run.max_steps or 1}
        pairs = []
        for length in lengths:
            for factor in round_neighbours(math.exp(rate * length), 6):
                if 1e-4 <= factor < 1:
                    count = plain_digits(factor) + min(digits(length), digits(length / epoch))
                    count += 0.2 * (factor < 0.1)
                    miss = abs(math.log(factor) / length / rate - 1)
                    pairs.append((count + math.log10(miss + 1e-12), count, factor, length))
        # A pair is likely if it is nearer than its digits would make it by chance.
        for _, _, factor, length in sorted(sorted(pairs)[:8], key=lambda pair: pair[1]):
            trial = replace(model, free={**model.free, gamma: factor, every: length})
            for key in (gamma, every):
                exact = [
                    c
                    for c in _choices(trial, key, trial.values()[index], {}, fitter)
                    if c.value == trial.free[key]
                ]
                trial = trial.pinned(key, min(exact, key=lambda choice: choice.rank).pin)
            if (found := fitter.fit(trial)).passes:
                return found.model
    return None
