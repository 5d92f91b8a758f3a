"""A schedule that is being fitted: its parts, and which of their options are still free."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from espsched.analysis.infer.families import CONSTANT, Family, Kind, Option, Values
from espsched.utils.units import Run

Key = tuple[int, str]
"""A part's index and an option's name."""
BASE: Key = (0, "lr")
CYCLES = "cycles "
"""Begins the text of a period that is stated as a number of cycles."""

_BASE_OPTION = Option("lr", Kind.NUMBER)
_LENGTH = Option("length", Kind.PERIOD)
_PEAK = Option("peak", Kind.LEVEL, 1)
_OFFSET = Option("offset", Kind.SHIFT, 0)


@dataclass(frozen=True)
class Part:
    family: Family
    interval: int = 1
    ramp_multiplies: bool = False
    """The warm-up is a factor of its own, `constant+ALIAS`, and the rest begins at update 0."""

    def scale(self, n: np.ndarray, values: Values) -> np.ndarray:
        """`n` counts from the start of the run."""
        stair = (n + 0.5) // self.interval * self.interval if self.interval > 1 else n
        own = stair - values["begin"]
        if values["offset"]:
            own = np.maximum(own + values["offset"], 0)
        if not self.ramp_multiplies:
            return self.family.scale(own, values)
        ramp = CONSTANT.scale(n - values["begin"], values | {"peak": 1.0})
        return ramp * self.family.scale(own, values | {"warmup": 0.0})


@dataclass(frozen=True)
class Pin:
    """A value that an option is held at, which may depend on the options before it."""

    value: float | Callable[[Values], float]
    text: str | None = None
    """How the line states it; None if it is the default."""
    cost: float = 0.0


@dataclass(frozen=True)
class Model:
    parts: tuple[Part, ...]
    run: Run
    free: Mapping[Key, float] = field(default_factory=dict)
    pins: Mapping[Key, Pin] = field(default_factory=dict)
    """Options that are neither free nor pinned have their defaults."""
    jumps: Mapping[int, float] = field(default_factory=dict)
    """By part, a place between the rows where it takes over, for as long as its start is free.

    A fit would otherwise get stuck where a row changes sides.
    """

    @cached_property
    def options(self) -> dict[Key, Option]:
        """Each option comes after those that its default depends on."""
        found = {BASE: _BASE_OPTION}
        for index, part in enumerate(self.parts):
            own = [_LENGTH] * (index + 1 < len(self.parts)) + [_PEAK, _OFFSET, *part.family.options]
            found |= {(index, option.name): option for option in own}
        return found

    def pinned(self, key: Key, pin: Pin | None) -> "Model":
        """Hold an option at a value, or with None at its default."""
        free = {other: value for other, value in self.free.items() if other != key}
        pins = {other: each for other, each in self.pins.items() if other != key}
        return replace(self, free=free, pins=pins | {key: pin} if pin else pins)

    def released(self, *keys: Key) -> "Model":
        values = self.values()
        free = {**self.free, **{key: values[key[0]][key[1]] for key in keys if key in self.options}}
        return replace(self, free=free, pins={k: p for k, p in self.pins.items() if k not in keys})

    def values(self, free: Mapping[Key, float] | None = None) -> list[Values]:
        # The value that a part takes over costs time, and a fit seldom needs it.
        with_previous = free is None or any(pin.text == "previous" for pin in self.pins.values())
        free = self.free if free is None else free
        found: list[Values] = []
        for key, option in self.options.items():
            index, name = key
            if index == len(found):
                found.append(self._surroundings(found, with_previous))
            own = found[index]
            if key in free:
                own[name] = free[key]
            elif pin := self.pins.get(key):
                own[name] = pin.value(own) if callable(pin.value) else pin.value
            else:
                own[name] = option.default_in(own)
            if name == "length":
                own["span"] = own[name]
        return found

    def _surroundings(self, earlier: list[Values], with_previous: bool) -> Values:
        values = {"begin": 0.0, "epoch": float(self.run.steps_per_epoch or 1)}
        if earlier:
            before = earlier[-1]
            values["lr"], values["begin"] = before["lr"], before["begin"] + before["length"]
            if with_previous:
                part = self.parts[len(earlier) - 1]
                values["previous"] = float(part.scale(np.array([values["begin"]]), before)[0])
        values["span"] = (self.run.max_steps or math.nan) - values["begin"]
        return values

    def predict(self, n: np.ndarray, values: list[Values]) -> np.ndarray:
        if len(values) == 1:
            return values[0]["lr"] * self.parts[0].scale(n, values[0])
        starts = [
            self.jumps[index] if self._floats(index) else values[index]["begin"] - 0.5
            for index in range(1, len(values))
        ]
        owners = np.searchsorted(starts, n, side="right")
        scales = np.empty(len(n))
        for index, (part, own) in enumerate(zip(self.parts, values, strict=True)):
            rows = owners == index
            scales[rows] = part.scale(n[rows], own)
        return values[0]["lr"] * scales

    def _floats(self, index: int) -> bool:
        return index in self.jumps and any((part, "length") in self.free for part in range(index))

    def corners(self, values: list[Values]) -> Iterator[float]:
        """Yield the updates at which the curve may bend or jump."""
        for own in values:
            begin = own["begin"] - own["offset"]
            yield own["begin"] - 0.5
            yield begin + own.get("total", 0) - own.get("decay", 0)
            yield begin + own.get("warmup", 0) + own.get("hold", -1)  # noam peaks one earlier.
            for name, value in own.items():
                if name in ("warmup", "total") or name.startswith("update "):
                    yield begin + value
                elif name.startswith("milestones "):
                    yield begin + value - 0.5
