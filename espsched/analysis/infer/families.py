"""The built-in schedules as curves of real-valued options, which a fit can move smoothly.

The shapes are those of the real schedulers, built once with a length of 1 and stretched here.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from enum import Enum
from functools import cache, partial
from typing import Any

import numpy as np

from espsched.scheduler.interface import dynamic_import_scheduler
from espsched.utils.units import Run

Values = dict[str, float]
"""A part's options. Beside them it has `lr`, `span` (NaN if unknown), `begin` and `epoch`."""
Formula = Callable[[np.ndarray, Values], np.ndarray]


class Kind(Enum):
    DURATION = "updates, 0 or more"
    PERIOD = "updates, 1 or more"
    SHIFT = "updates, of either sign"
    LEVEL = "a multiple of the base"
    NUMBER = "above 0"


@dataclass(frozen=True)
class Option:
    name: str
    kind: Kind
    default: float | Callable[[Values], float] | None = None
    """What it is when the line leaves it out."""
    usual: tuple[float, ...] = ()

    def default_in(self, values: Values) -> float:
        default = self.default
        return default(values) if callable(default) else math.nan if default is None else default


@dataclass(frozen=True)
class Family:
    alias: str
    options: tuple[Option, ...]
    scale: Formula
    rarity: float = 0.0
    """What choosing it costs, where one flag costs 1."""
    fixed: Mapping[str, str] = field(default_factory=dict)
    shape: Callable[[np.ndarray, Values], np.ndarray] | None = None
    """For a fall that ends with the run: from 1 to 0 as its argument goes from 0 to 1."""
    points: tuple[tuple[str, str], ...] = ()
    """For `piecewise`: the options that hold each point's update and level."""

    def has(self, name: str) -> bool:
        return any(option.name == name for option in self.options)


@cache
def _unit(alias: str, **options: Any) -> Callable[[np.ndarray], np.ndarray]:
    scale: Any = dynamic_import_scheduler(alias).build("lr", Run(max_steps=1), **options).scale
    return lambda places: np.fromiter(map(scale, places.tolist()), np.float64, len(places))


def _fall(alias: str, **options: Any) -> Formula:
    return lambda share, values: _unit(alias, **options)(np.clip(share, 0, 1))


_LINEAR, _COSINE = _fall("linear"), _fall("cosdecay")


def _inverse_root(periods: np.ndarray) -> np.ndarray:
    return _unit("invsqrt", warmup=0, timescale=1)(np.maximum(periods, 0))


def _ramp(n: np.ndarray, v: Values) -> np.ndarray:
    return v["start"] + (v["peak"] - v["start"]) * n / max(v["warmup"], 1e-9)


def _warmed_up(after: Formula) -> Formula:
    def scale(n: np.ndarray, v: Values) -> np.ndarray:
        later = after(np.maximum(n - v["warmup"], 0), v)
        return np.where(n < v["warmup"], _ramp(n, v), later) if v["warmup"] > 0 else later

    return scale


def _between(high: float, low: float, share: np.ndarray) -> np.ndarray:
    return low + (high - low) * share


def _decaying(alias: str, shape: Formula, rarity: float, /, *more: Option, **fixed: str) -> Family:
    def after(done: np.ndarray, v: Values) -> np.ndarray:
        room = v["total"] - v["warmup"]
        length = max(v.get("decay", room), 1e-9)
        # A root is infinitely steep at 0, so a row just inside the fall counts as before it.
        falling = done - room + length
        share = np.where(falling < 0.02, 0, falling) / length
        return _between(v["peak"], v["end"], shape(share, v))

    return Family(alias, (*WARM_UP, TOTAL, END, *more), _warmed_up(after), rarity, fixed, shape)


def _wsd(name: str, shape: Formula) -> Family:
    def fifth(v: Values) -> float:
        return min(math.floor(v["total"] / 5 + 0.5), v["total"] - v["warmup"])

    fixed = {} if name == "linear" else {"shape": name}
    return _decaying("wsd", shape, 0.3, Option("decay", Kind.PERIOD, fifth), **fixed)


def _noam(n: np.ndarray, v: Values) -> np.ndarray:
    share = (n + 1) / v["warmup"]
    return v["peak"] * np.minimum(share, _inverse_root(share - 1))


def _eden(n: np.ndarray, v: Values) -> np.ndarray:
    unit = _unit("eden", warmup=0, lr_batches=1)
    scale = CONSTANT.scale(n, v) * unit(np.maximum(n, 0) / v["lr-batches"])
    return scale * unit((n + 0.5) // v["epoch"] / v["lr-epochs"]) if "lr-epochs" in v else scale


def _exp(done: np.ndarray, v: Values) -> np.ndarray:
    return np.maximum(v["end"], v["peak"] * v["gamma"] ** (done / v["every"]))


def _tristage(done: np.ndarray, v: Values) -> np.ndarray:
    share = np.clip((done - v["hold"]) / max(v["decay"], 1e-9), 0, 1)
    return v["peak"] * abs(v["end"] / v["peak"]) ** share


def _restarts(done: np.ndarray, v: Values, margin: float = 0.45) -> np.ndarray:
    periods, growth = done / v["period"], v["mult"] - 1
    # A row that is just before a restart belongs to the new cycle.
    ahead = periods + margin / v["period"]
    if abs(growth) < 1e-9:
        cycle = begun = np.floor(ahead)
    else:
        cycle = np.floor(np.log1p(np.maximum(ahead * growth, -0.999999)) / math.log(v["mult"]))
        begun = (v["mult"] ** cycle - 1) / growth
    top = np.maximum(v["end"], v["peak"] * v["gamma"] ** cycle)
    into, length = (periods - begun) * v["period"], v["period"] * v["mult"] ** cycle
    if "rewarm" not in v:
        return v["end"] + (top - v["end"]) * _COSINE(into / length, v)
    rewarm = v["rewarm"] * (cycle > 0)
    falling = v["end"] + (top - v["end"]) * _COSINE((into - rewarm) / (length - rewarm), v)
    is_default = v["start"] == _default_start(v)
    first = v["end"] + (top - v["end"]) / (rewarm + 1) if is_default else v["start"]
    return np.where(into < rewarm - 1e-9, first + (top - first) * into / v["rewarm"], falling)


def _cyclic(mode: str) -> Family:
    def scale(n: np.ndarray, v: Values) -> np.ndarray:
        up, down = v["step-size-up"], v["step-size-down"]
        cycle, into = np.divmod(np.maximum(n, 0), up + down)
        height = np.minimum(into / up, (up + down - into) / down)
        shrunk = 0.5**cycle if mode == "triangular2" else v.get("gamma", 1.0) ** n
        return _between(v["peak"], v["floor"], shrunk * height)

    options = (
        Option("floor", Kind.LEVEL, 0.1),
        Option("step-size-up", Kind.PERIOD, 2000),
        Option("step-size-down", Kind.PERIOD, lambda v: v["step-size-up"]),
        *[Option("gamma", Kind.NUMBER)] * (mode == "exp_range"),
    )
    return Family("cyclic", options, scale, 0.8, {} if mode == "triangular" else {"mode": mode})


def _onecycle(shape: Formula, **fixed: str) -> Family:
    def scale(n: np.ndarray, v: Values) -> np.ndarray:
        top, first = v["peak"], v["peak"] / v["div-factor"]
        rise = max(v["pct-start"] * v["total"] - 1, 1e-9)
        knots = [(0.0, first), (rise, top), *[(2 * rise, first)] * ("three-phase" in fixed)]
        knots.append((v["total"] - 1, first / v["final-div-factor"]))
        places, levels = map(np.array, zip(*knots, strict=True))
        after = np.clip(np.searchsorted(places, n, side="right"), 1, len(knots) - 1)
        share = (n - places[after - 1]) / (places[after] - places[after - 1])
        return levels[after] + (levels[after - 1] - levels[after]) * shape(share, v)

    options = (
        TOTAL,
        Option("pct-start", Kind.NUMBER, 0.3),
        Option("div-factor", Kind.NUMBER, 25),
        Option("final-div-factor", Kind.NUMBER, 1e4),
    )
    return Family("onecycle", options, scale, 0.8, fixed)


def multistep(count: int) -> Family:
    names = [f"milestones {index}" for index in range(count)]

    def after(done: np.ndarray, v: Values) -> np.ndarray:
        milestones = sorted(v[name] - v["warmup"] - 0.5 for name in names)
        return v["peak"] * v["gamma"] ** np.searchsorted(milestones, done)

    options = (
        *WARM_UP,
        Option("gamma", Kind.NUMBER, 0.1),
        *(Option(n, Kind.PERIOD) for n in names),
    )
    return Family("multistep", options, _warmed_up(after), 0.3)


def piecewise(points: list[tuple[str, str]]) -> Family:
    """Points that share the name of their update make a jump, and of their level a flat stretch."""

    def scale(n: np.ndarray, v: Values) -> np.ndarray:
        places = np.array([v[place] for place, _ in points])
        levels = np.array([v[level] for _, level in points])
        jumps = np.append(places[1:] == places[:-1], False)
        switches = places - 0.5 * (jumps | np.roll(jumps, 1))
        after = np.clip(np.searchsorted(switches, n, side="right"), 1, len(points) - 1)
        share = (n - places[after - 1]) / np.maximum(places[after] - places[after - 1], 1e-9)
        return levels[after] + (levels[after - 1] - levels[after]) * _LINEAR(share, v)

    kinds = {place: Kind.DURATION for place, _ in points} | {lv: Kind.LEVEL for _, lv in points}
    options = tuple(Option(name, kind) for name, kind in kinds.items())
    return Family("piecewise", options, scale, 0.5, points=tuple(points))


def _warm_up(length: float, start: float | Callable[[Values], float]) -> tuple[Option, Option]:
    return Option("warmup", Kind.DURATION, length, (0,)), Option("start", Kind.LEVEL, start, (0,))


def _default_start(v: Values) -> float:
    return v["peak"] / (max(v["warmup"], 0) + 1)


WARM_UP = _warm_up(0, _default_start)
TOTAL = Option("total", Kind.PERIOD, lambda v: v["span"])
END = Option("end", Kind.LEVEL, 0, (0.1, 0.01))

FREEZE = Family("freeze", (), lambda n, v: np.zeros(len(n)))
CONSTANT = Family("constant", WARM_UP, _warmed_up(lambda done, v: np.full(len(done), v["peak"])))
LINEAR = _decaying("linear", _LINEAR, 0.0)
COSDECAY = _decaying("cosdecay", _COSINE, 0.05)
POLY = _decaying(
    "poly", lambda share, v: _LINEAR(share, v) ** v["power"], 0.3, Option("power", Kind.NUMBER, 1)
)
REX = _decaying("rex", _fall("rex"), 0.7)
WSD = {
    "linear": _wsd("linear", _LINEAR),
    "cosine": _wsd("cosine", _COSINE),
    "sqrt": _wsd("sqrt", _fall("wsd", decay=1, shape="sqrt")),
}
NOAM = Family("noam", (Option("warmup", Kind.PERIOD, 1000, (25000, 4000)),), _noam, 0.1)
INVSQRT = Family(
    "invsqrt",
    (*_warm_up(1000, _default_start), Option("timescale", Kind.PERIOD, lambda v: v["warmup"])),
    _warmed_up(lambda done, v: v["peak"] * _inverse_root(done / max(v["timescale"], 1e-9))),
    0.3,
)
_EDEN_OPTIONS = (*_warm_up(500, 0.5), Option("lr-batches", Kind.PERIOD, 5000))
EDEN = Family("eden", _EDEN_OPTIONS, _eden, 0.9)
EDEN_BY_EPOCH = Family("eden", (*_EDEN_OPTIONS, Option("lr-epochs", Kind.NUMBER)), _eden, 0.9)
_EVERY = Option("every", Kind.PERIOD, 10000)
EXP = Family(
    "exp", (*WARM_UP, END, Option("gamma", Kind.NUMBER, 0.5), _EVERY), _warmed_up(_exp), 0.5
)
STEP = Family(
    "step",
    (*WARM_UP, Option("gamma", Kind.NUMBER, 0.1), _EVERY),
    _warmed_up(lambda done, v: v["peak"] * v["gamma"] ** ((done + 0.5) // v["every"])),
    0.35,
)
TRISTAGE = Family(
    "tristage",
    (
        *_warm_up(0, 0.01),
        Option("hold", Kind.DURATION, 0),
        Option("decay", Kind.PERIOD, lambda v: v["span"] - v["warmup"] - v["hold"]),
        Option("end", Kind.LEVEL, 0.01, (0.1, 0.05)),
    ),
    _warmed_up(_tristage),
    0.8,
)
COSINE = Family(
    "cosine",
    (Option("warmup", Kind.DURATION, 1000, (0,)), Option("total", Kind.PERIOD, 100000)),
    lambda n, v: v["peak"] * _COSINE(1 - np.abs(((n - v["warmup"]) / v["total"]) % 2 - 1), v),
    0.9,
)
RESTARTS = Family(
    "restarts",
    (
        *WARM_UP,
        Option("period", Kind.PERIOD, 10000),
        Option("mult", Kind.NUMBER, 1),
        Option("gamma", Kind.NUMBER, 1),
        END,
    ),
    _warmed_up(_restarts),
    0.6,
)
REWARMED = replace(RESTARTS, options=(*RESTARTS.options, Option("rewarm", Kind.PERIOD)))
# Its cycles begin between two updates.
UNEVEN_RESTARTS = replace(RESTARTS, scale=_warmed_up(partial(_restarts, margin=1e-4)))
CYCLIC = [_cyclic(mode) for mode in ("triangular", "triangular2", "exp_range")]
ONECYCLE = [
    _onecycle(shape, **strategy, **phases)
    for phases in ({}, {"three-phase": ""})
    for shape, strategy in ((_COSINE, {}), (_LINEAR, {"anneal-strategy": "linear"}))
]
