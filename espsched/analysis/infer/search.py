"""Search the families, and then sequences of them, for the simplest plan that fits some rows."""

import math
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from espsched.analysis.infer import flag_writer, pieces, sequences
from espsched.analysis.infer.families import CONSTANT
from espsched.analysis.infer.fitting import Fit, Fitter, limited_effort
from espsched.analysis.infer.model import BASE, Key, Model, Part, Pin
from espsched.analysis.infer.outline import Outline, likely_families, likely_intervals
from espsched.analysis.infer.rounding import cost_of, is_plain, simplest
from espsched.analysis.infer.single import fit_part, with_a_ramp_on_top
from espsched.analysis.infer.target import Target
from espsched.analysis.rows import Rows
from espsched.logs.places import Spread
from espsched.options.load import load_plan
from espsched.plan import Plan
from espsched.utils.errors import ConfigError
from espsched.utils.units import Run

_FAMILY_EFFORT = 1200
_ROUNDING_EFFORT = 3000
_LEAST_COST = 1.0  # A line has a base at least.


@dataclass(frozen=True)
class Found:
    model: Model
    plan: Plan
    flags: dict[str, str]
    """The base and the schedule, without the run."""
    search: "Search"
    cost: float


@dataclass
class Search:
    """A search under one reading of the log."""

    rows: Rows
    run: Run
    handicap: float = 0.0
    """What this reading costs, where a flag costs 1."""
    preferred_alias: str | None = None
    preferred: Mapping[Key, Pin | None] = field(default_factory=dict)
    """The values that are kept where the rows allow it."""
    closest: list[Fit] = field(default_factory=list)
    """The fits that came ever closer."""
    best: Found | None = None

    def __post_init__(self) -> None:
        self.target = Target.of(self.rows)
        values = self.target.values
        # After its last update, a schedule of cycles may begin another or stay where it is.
        if self.target.updates[-1] == self.run.max_steps and len(Outline(self.target, 0).rebounds):
            self.target = self.target[: len(values) - 1]
        self.fitter = Fitter(self.target)
        is_mean = self.target.reaches is not None
        self.unshifted = Fitter(Target.of(self.rows, shift=0)) if is_mean else None
        self.outline = Outline(self.target, self.run.max_steps or math.nan)
        self.intervals = likely_intervals(self.outline, self.run.steps_per_epoch)

    def singles(self, best: Found | None) -> Found | None:
        return self._best_of(self._parts(multiplied=False), best)

    def products(self, best: Found | None) -> Found | None:
        return self._best_of(self._parts(multiplied=True), best)

    def _parts(self, multiplied: bool) -> Iterator[Part]:
        families = likely_families(self.outline, (self.run.steps_per_epoch or 1) > 1)
        for interval in self.intervals:
            if not multiplied:
                drops = ("step", "multistep")
                yield from (
                    Part(f, interval) for f in families if interval == 1 or f.alias not in drops
                )
            elif self.outline.peak_row or self.target.updates[0]:
                yield from with_a_ramp_on_top(families, interval)

    def _best_of(self, parts: Iterator[Part], best: Found | None) -> Found | None:
        for part in parts:
            model = Model((part,), self.run)
            if best and self._cost(model) + _LEAST_COST >= best.cost:
                continue
            found = None
            with limited_effort(_FAMILY_EFFORT * min(1 + len(self.outline.rebounds) // 2, 5)):
                found = fit_part(part, self._outline_for(part), self.fitter, self.run)
            if found and found.passes:
                best = self._better(best, found.model)
            if found:
                self._keep_if_closer(found, 0.4)
        return best

    def _outline_for(self, part: Part) -> Outline:
        if part.interval == 1 or part.ramp_multiplies:
            return self.outline
        return replace(self.outline, target=_by_stairs(self.target, part.interval, 0))

    def sequences(self, best: Found | None) -> Found | None:
        for interval in self.intervals[:2]:
            for ramp_interval in dict.fromkeys([interval, 1]):
                smooth_rows = self.outline.peak_row if ramp_interval < interval else 0
                if ramp_interval < interval and not smooth_rows:
                    continue
                target = _by_stairs(self.target, interval, smooth_rows)
                if interval > 1 and len(target) < 6:
                    continue
                target = target[target.telling_rows(400)]
                best = self._sequences_of(target, (ramp_interval, interval), best)
                if best and is_plain(best.model):
                    return best
        return best

    def _sequences_of(
        self, target: Target, intervals: tuple[int, int], best: Found | None
    ) -> Found | None:
        for model in self._composed(target, intervals):
            if best and is_plain(best.model) and len(model.parts) >= len(best.model.parts) > 1:
                continue
            found = self.fitter.fit(model)
            if found.passes:
                best = self._better(best, found.model)
            if 3 * len(model.free) <= len(self.target):
                self._keep_if_closer(found, 0.01)
        return best

    def _composed(self, target: Target, intervals: tuple[int, int]) -> Iterator[Model]:
        if intervals == (1, 1):
            lines = pieces.pieces_of(target, straight_only=True)
            # A line through two rows is no evidence of one.
            if lines and sum(line.rows <= 2 for line in lines[1:]) <= 1:
                yield sequences.as_piecewise(lines, self.run)
            yield from sequences.from_rebounds(target, self.run)
        if shapes := pieces.pieces_of(target, straight_only=False):
            yield from sequences.as_sequences(shapes, self.run, intervals)

    def _keep_if_closer(self, found: Fit, share: float) -> None:
        """A later fit is a more complicated one, and must have this share of the error at most."""
        if found.error < share * (self.closest[-1].error if self.closest else math.inf):
            self.closest.append(found)

    def _cost(self, model: Model) -> float:
        is_preferred = [part.family.alias for part in model.parts] == [self.preferred_alias]
        by_epoch = self.run.steps_per_epoch or 0
        # Where each epoch has one row, a value that is set once an epoch is the plain case.
        has_plain_stairs = by_epoch > 1 and model.parts[-1].interval == by_epoch
        has_plain_stairs &= len(self.target) > 1 and bool(
            (np.diff(self.target.updates) == by_epoch).all()
        )
        return cost_of(model) + self.handicap - 2 * is_preferred - 1.1 * has_plain_stairs

    def _better(self, best: Found | None, model: Model) -> Found | None:
        """Round a model that passes, and keep it if the real schedulers then pass too."""
        fitter = self.fitter
        # Means that fit without any shift tell more about the numbers.
        if self.unshifted and (exact := self.unshifted.fit(model)).passes:
            fitter, model = self.unshifted, exact.model
        for _ in range(6):
            preferred = self.preferred if len(model.parts) == 1 else {}
            pinned = simplest(model, fitter, preferred)
            if not pinned or (best and self._cost(pinned) >= best.cost) or self.overfits(pinned):
                break
            found = self._built(pinned)
            if not found:
                break
            value = found.plan.curve("lr").value
            missed = np.concatenate(list(self.rows.misses_in_chunks(value)))
            if not len(missed):
                self.best = found
                return found
            fitter = self.fitter
            self._add_missed_rows(missed[:: len(missed) // 20 + 1], pinned)
            if not (refitted := self.fitter.fit(model)).passes:
                break
            model = refitted.model
        return best

    def _add_missed_rows(self, missed: np.ndarray, model: Model) -> None:
        places = self.rows.places
        middles = (places.first[missed] + places.last[missed]) / 2
        rows = np.minimum(np.searchsorted(self.target.updates, middles), len(self.target) - 1)
        if places.spread is Spread.POINT:
            self.target.tolerances[rows] = np.maximum(self.rows.bounds[missed], 1e-300)
        else:  # What a range of updates allows was only estimated.
            self.target.tolerances[rows] *= np.clip(0.8 * self.target[rows].misfits(model), 0.1, 1)
        self.fitter.add(rows)

    def overfits(self, model: Model) -> bool:
        """Enough numbers pass through any rows, and then say nothing about the run."""
        numbers, rows = len(model.pins), len(self.target)
        if len(model.parts) > 1 or model.parts[0].family.points:
            return 3 * numbers > 2 * rows
        return numbers >= max(rows, 2) and not (is_plain(model) and numbers == rows)

    def _built(self, model: Model) -> Found | None:
        length = flag_writer.implied_length(model, self.rows.places.first[-1])
        flags = flag_writer.schedule_flags(model, length_is_implied=length is not None)
        run = replace(self.run, max_steps=length or self.run.max_steps)
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                plan = load_plan(flag_writer.as_words(flags | flag_writer.run_flags(run)))
        except ConfigError:  # The options pass through the rows, but make no valid schedule.
            return None
        return Found(model, plan, flags, self, self._cost(model))

    def nearest(self) -> Found | None:
        """Return the plan that came closest, rounded as far as that makes it little worse."""
        mean = float(np.abs(self.target.values).mean()) or 1.0
        flat = Model((Part(CONSTANT),), self.run, {BASE: mean})
        for model in [*(found.model for found in reversed(self.closest[-3:])), flat]:
            errors = np.abs(self.target.errors(model))
            for leeway in (0.7, 2) if np.isfinite(errors).all() else ():
                loose = self.target.tolerances + errors + leeway * np.sqrt(np.mean(errors**2))
                pinned = None
                with limited_effort(_ROUNDING_EFFORT):
                    pinned = simplest(model, Fitter(replace(self.target, tolerances=loose)), {})
                if pinned and (found := self._built(pinned)):
                    return found
        return None


def _by_stairs(target: Target, interval: int, smooth_rows: int) -> Target:
    """Return one row for each stair, at the update that set its value."""
    if interval == 1:
        return target
    updates = (target.updates + 0.5) // interval * interval
    updates[:smooth_rows] = target.updates[:smooth_rows]
    is_new = np.append(True, updates[1:] > np.maximum.accumulate(updates)[:-1])
    return Target(updates, target.values, target.tolerances)[is_new]


def simplest_plan(searches: Sequence[Search], effort: int) -> Found | None:
    """Return the simplest plan under any of the readings. Each stage runs only if it has to."""
    best = None
    with limited_effort(effort):
        for stage in (Search.singles, Search.products, Search.sequences):
            for search in searches:
                # A stage that finds nothing leaves effort for the next.
                with limited_effort(effort if stage is Search.sequences else effort // 3):
                    best = stage(search, best)
                if best and is_plain(best.model) and stage is not Search.singles:
                    break
            if best and is_plain(best.model):
                break
    found = [search.best for search in searches if search.best]
    return min(found, key=lambda each: each.cost, default=None)
