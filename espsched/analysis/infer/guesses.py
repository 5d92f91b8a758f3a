"""Where each family's fit begins: first guesses from the outline of the rows."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from espsched.analysis.infer.families import Family, Values
from espsched.analysis.infer.outline import Outline, drops_in


def guesses(family: Family, outline: Outline) -> Iterator[Values]:
    """Yield first values for the options that are to be free."""
    if family.alias in _WITHOUT_RAMP:
        yield from _WITHOUT_RAMP[family.alias](family, outline)
        return
    for ramp in outline.warm_ups():
        done, values = outline.after(ramp.get("warmup", 0))
        guess = _decay if family.shape else _AFTER_RAMP[family.alias]
        for rest in guess(family, _Fall(outline, ramp.get("warmup", 0), done, values, ramp["lr"])):
            has_other_default = family.has("timescale") or family.has("lr-batches")
            yield ({"warmup": 0.0} if has_other_default else {}) | ramp | rest


@dataclass(frozen=True)
class _Fall:
    """The rows after the warm-up."""

    outline: Outline
    warmup: float
    done: np.ndarray
    values: np.ndarray
    top: float

    @property
    def length(self) -> float:
        return max(float(self.done[-1]), 1.0)

    @property
    def stable(self) -> float:
        """The last update at the first value."""
        return float(self.done[np.flatnonzero(self.values >= self.values[0])[-1]])

    @property
    def settled(self) -> float:
        """The first update at the last value, or a little later if the rows do not level off."""
        is_last = np.abs(self.values - self.values[-1]) <= self.values[-1] * 1e-9
        # A fit that began with a corner at the last row would take that for a bound.
        return max(float(self.done[is_last.argmax()]), 1.0) * (1.02 if is_last.sum() == 1 else 1)

    @property
    def kept(self) -> float:
        """The share of the top that is left at the end."""
        return float(np.clip(self.values[-1] / self.top, 1e-12, 1 - 1e-9))


def _decay(family: Family, fall: _Fall) -> Iterator[Values]:
    """Try ends near and far; for each, the best two levels follow by least squares."""
    assert family.shape
    lengths = [fall.settled * times for times in (0.9, 1, 1.1, 1.3, 1.7, 2.5, 4, 8, 20, 60)]
    lengths += [fall.outline.span - fall.warmup] if fall.outline.span > fall.warmup else []
    later = fall.done[fall.done > fall.stable]
    holds = (
        [fall.stable, (fall.stable + later[0]) / 2] if family.has("decay") and len(later) else [0]
    )
    rows = slice(None, None, len(fall.done) // 30 + 1)
    done, values = fall.done[rows], fall.values[rows]
    tried = []
    for length in lengths:
        for hold in (hold for hold in holds if hold < length):
            for power in (0.5, 0.9, 2, 4) if family.has("power") else (1,):
                shape = family.shape((done - hold) / (length - hold), {"power": power})
                centred = shape - shape.mean()
                height = float(centred @ values / (centred @ centred or 1))
                end = float(values.mean() - height * shape.mean())
                error = float(((end + height * shape - values) ** 2).sum())
                if end + height > 0:
                    guess = {"lr": end + height, "total": fall.warmup + length, "power": power}
                    guess |= {"end": end / (end + height), "decay": length - hold}
                    tried.append((error + (end < -0.02 * fall.top) * fall.top**2, guess))
    if tried:
        best = min(tried, key=lambda pair: pair[0])[1]
        yield {name: value for name, value in best.items() if name == "lr" or family.has(name)}


def _exp(family: Family, fall: _Fall) -> Iterator[Values]:
    falling = np.flatnonzero((fall.values > fall.values[-1]) & (fall.done > fall.done[0]))
    row = falling[len(falling) * 3 // 4] if len(falling) else -1
    kept = float(np.clip(fall.values[row] / fall.values[0], 1e-12, 1 - 1e-9))
    floor = fall.kept if fall.settled < fall.length else 0.0
    yield {"gamma": kept, "every": max(fall.done[row] - fall.done[0], 1), "end": floor}


def _tristage(family: Family, fall: _Fall) -> Iterator[Values]:
    yield {"hold": fall.stable, "decay": max(fall.settled - fall.stable, 1), "end": fall.kept}


def _invsqrt(family: Family, fall: _Fall) -> Iterator[Values]:
    yield {"timescale": max(fall.length / (fall.kept**-2 - 1), 1)}


def _eden(family: Family, fall: _Fall) -> Iterator[Values]:
    batches = max((fall.length + fall.warmup) / math.sqrt(fall.kept**-4 - 1), 1)
    if not family.has("lr-epochs"):
        yield {"lr-batches": batches}
    else:
        yield from ({"lr-batches": 1.5 * batches, "lr-epochs": epochs} for epochs in (4, 20))


def _restarts(family: Family, fall: _Fall) -> Iterator[Values]:
    outline = fall.outline
    n, rebounds = outline.target.updates - fall.warmup, outline.rebounds
    if not len(rebounds):
        return
    before, after = n[rebounds], n[rebounds + 1]
    end = float(fall.values.min() / fall.top)
    tops = outline.target.values[rebounds + 1] / fall.top
    gamma = float(np.clip(tops[-1] ** (1 / len(tops)), 0.01, 1))
    again = {}
    if family.has("rewarm"):
        rise = int((np.append(outline.changes[rebounds[0] :], -1) <= 0).argmax())
        if rise < 2:
            return
        # The lowest row ends a cycle, or begins the next.
        before, after = n[rebounds - 1], n[rebounds + 1]
        again = {"rewarm": n[rebounds[0] + rise] - n[rebounds[0]]}
        highest = outline.target.values[rebounds[0] + rise] / fall.top
        gamma = float(np.clip(highest, 0.01, 1))
    for mult in (1, 2, 1.5, 3, 4, 1.2, 1.1, 1.25, 2.5)[
        : 1 if len(rebounds) > 200 else 1 + len(rebounds) ** 2
    ]:
        cycles = np.cumsum(mult ** np.arange(len(rebounds), dtype=float))
        # The restarts lie between rows; the warm-up is known to within a row or so.
        low, high = (before / cycles).max(), (after / cycles).min()
        if high > 0 and low <= 1.03 * high:
            for period in dict.fromkeys(
                [high * (1 - 1e-9), (low + high) / 2, 0.98 * high][:: -1 if again else 1]
            ):
                yield {"period": period, "mult": mult, "gamma": gamma, "end": end} | again


def _step(family: Family, fall: _Fall) -> Iterator[Values]:
    outline = fall.outline
    drops = np.flatnonzero(outline.changes < 0)
    n, values = outline.target.updates - fall.warmup, outline.target.values
    drops = (
        drops[values[drops + 1] > 20 * outline.target.tolerances[drops + 1]]
        if len(drops) > 3
        else drops
    )
    if not len(drops) or values[drops + 1].min() <= 0:
        return
    factors = np.log(values[drops + 1] / values[drops])
    counts = np.cumsum(np.maximum(1, np.rint(factors / factors.max())))
    low, high = (n[drops] / counts).max(), (n[drops + 1] / counts).min()
    gamma = math.exp(factors.sum() / counts[-1])
    if fall.warmup and len(drops) > 1:  # The drops may tell the warm-up better than the ramp does.
        every = round((n[drops[-1] + 1] - n[drops[0] + 1]) / (counts[-1] - counts[0]))
        warmup = fall.warmup + (n[drops + 1] - counts * every).min()
        if every and abs(warmup - fall.warmup) < 0.1 * fall.warmup:
            yield {"gamma": gamma, "every": every, "warmup": warmup}
    if high > 0 and low <= 1.03 * high:
        for every in dict.fromkeys([math.floor(high + 1e-6), (low + high) / 2, round(high)]):
            yield {"gamma": gamma, "every": max(every, 1)}


def _multistep(family: Family, fall: _Fall) -> Iterator[Values]:
    values = fall.outline.target.values
    drops = drops_in(fall.outline)
    gamma = max(values[-1] / fall.top, 1e-12) ** (1 / len(drops))
    yield {"gamma": gamma} | {f"milestones {index}": place for index, place in enumerate(drops)}


def _noam(family: Family, outline: Outline) -> Iterator[Values]:
    for ramp in outline.warm_ups():
        yield {"lr": ramp["lr"], "warmup": ramp.get("warmup", 0) + 1}


def _cycle_length(outline: Outline) -> float:
    lows = outline.target.updates[outline.rebounds]
    return float(lows[-1] / len(lows)) if len(lows) else float(outline.target.updates[-1] + 1)


def _cyclic(family: Family, outline: Outline) -> Iterator[Values]:
    n, values, peak = outline.target.updates, outline.target.values, outline.peak_row
    if peak:
        up, floor = max(n[peak], 1), values.min() / outline.top
        guess = {"lr": outline.top, "floor": floor, "step-size-up": up}
        guess |= {"gamma": 0.8 ** (1 / n[-1])} if family.has("gamma") else {}
        for down in (max(_cycle_length(outline) - up, 1), up):
            yield guess | {"step-size-down": down}


def _cosine(family: Family, outline: Outline) -> Iterator[Values]:
    n, rebounds = outline.target.updates, outline.rebounds
    warmup = n[outline.peak_row] if outline.peak_row else 0.0
    if len(rebounds):
        total = (n[rebounds[-1]] - warmup) / (2 * len(rebounds) - 1)
    else:
        kept = np.clip(outline.target.values[-1] / outline.top, 0, 1 - 1e-9)
        total = (n[-1] - warmup) * math.pi / math.acos(2 * kept - 1)
    if len(rebounds) or outline.peak_row:
        yield {"lr": outline.top, "warmup": warmup, "total": max(total, 1)}


def _onecycle(family: Family, outline: Outline) -> Iterator[Values]:
    n, values, peak = outline.target.updates, outline.target.values, outline.peak_row
    if peak:
        first = max(values[0], outline.top * 1e-3)
        total = outline.span if outline.span > n[peak] + 1 else n[-1] + 2
        guess = {"lr": outline.top, "total": total, "pct-start": (n[peak] + 1) / total}
        yield guess | {"div-factor": outline.top / first, "final-div-factor": 10}


_AFTER_RAMP = {
    "constant": lambda family, fall: iter([{}]),
    "exp": _exp,
    "tristage": _tristage,
    "invsqrt": _invsqrt,
    "eden": _eden,
    "restarts": _restarts,
    "step": _step,
    "multistep": _multistep,
}
_WITHOUT_RAMP = {"noam": _noam, "cyclic": _cyclic, "cosine": _cosine, "onecycle": _onecycle}
