"""Applies schedulers to anything that has `param_groups`. A framework's binding subclasses it."""

import math
import operator
from collections.abc import Container, Iterable, Mapping
from typing import Any

from espsched.scheduler import resume
from espsched.scheduler.assignment import tracks_of, unshare_tensors, values_at
from espsched.scheduler.bases import Bases, same
from espsched.scheduler.checks import checked_scale
from espsched.scheduler.hyper import held, is_tensor, numbers_in, unwrapped, write
from espsched.scheduler.interface import SchedulerInterface
from espsched.scheduler.state import Blend, Cell, Entry, SavedState, read_state
from espsched.utils.errors import ConfigError, located, warn
from espsched.utils.names import flag_of
from espsched.utils.numbers import count


class Driver:
    """Keeps the update count `n`, and the groups at `base * scale(n)`.

    `resume_blend` is the number of updates over which a changed plan may be blended in on resume.
    """

    def __init__(
        self,
        schedulers: Iterable[SchedulerInterface] | SchedulerInterface,
        optimizer: Any,
        *,
        resume_blend: int | None = None,
        _bases: Bases | None = None,
        _flags: Mapping[str, str] | None = None,
    ) -> None:
        self.schedulers = list(schedulers) if isinstance(schedulers, Iterable) else [schedulers]
        self.optimizer = optimizer
        with located("resume_blend"):
            self._resume_blend = None if resume_blend is None else count(resume_blend)
        self._bases = _bases or Bases(optimizer)
        self._other_flags = dict(_flags or {})
        self._tracks = tracks_of(self.schedulers, self._bases)
        self._overrides: dict[Cell, float] = {}
        self._blend: Blend | None = None
        self._loaded: SavedState | None = None
        self._n = 0
        # The list of groups is kept to notice when it is replaced; its dicts are never kept.
        self._bound_groups: Any = None
        self._lean_groups: Any = None
        self._lean_bases: list[float] = []
        self._lean_stated: Container[float] = ()
        self._refresh()

    def step(self, n_iter: int | None = None, epoch: int | None = None) -> None:
        """Move on by one update, or jump to update `n_iter`, which torch calls `epoch`."""
        n_iter = epoch if n_iter is None else n_iter
        n = self._n + 1 if n_iter is None else _update_number(n_iter)
        groups = self.optimizer.param_groups
        # The usual case, kept lean: one key, plain floats, and the groups seen last time.
        if groups is self._lean_groups and len(groups) == len(self._lean_bases):
            try:
                scale = float(self._lean_scale(n))
            except (ArithmeticError, IndexError, TypeError, ConfigError):
                scale = math.nan  # The general path below words the error.
            if 0.0 <= scale < math.inf and scale not in self._lean_stated:
                key = self._lean_key
                for group, base in zip(groups, self._lean_bases):  # noqa: B905
                    group[key] = base * scale
                self._n = n
                return
        self._go_to(n)

    def observe(self, metric: float) -> None:
        """Pass a validation result to the schedulers in force, such as `plateau`."""
        try:
            metric = float(metric)
        except (TypeError, ValueError):
            raise ConfigError(f"observe() takes one number, not {metric!r}.") from None
        for scheduler in self.schedulers:
            for leaf in scheduler._leaves(self._n):
                leaf.observe(metric)
        self._go_to(self._n)

    @property
    def observes(self) -> bool:
        """Whether any scheduler wants `observe` to be called."""
        return any(scheduler._observers() for scheduler in self.schedulers)

    @property
    def last_epoch(self) -> int:
        """The updates made so far, under torch's name for it."""
        return self._n

    def get_last_lr(self) -> list[Any]:
        """Return each group's rate in the next update."""
        if self._has_new_groups():
            self._refresh()
        rates = [group.get("lr") for group in self.optimizer.param_groups]
        return [None if rate is None else float(rate) for rate in rates]

    def get_last_values(self) -> dict[str, float]:
        """Return each key's value in the next update, for a group that has the key's own base."""
        groups, values = self.optimizer.param_groups, {}
        for scheduler, number, bases, *_ in self._tracks:
            context = scheduler._context
            base = context.from_flags and context.base or max(bases.values())
            index = next((index for index in bases if bases[index] == base), None)
            values[scheduler.key] = (
                base * checked_scale(scheduler, self._n)
                if index is None
                else float(held(groups[index], number))
            )
        return values

    def state_dict(self) -> dict[str, Any]:
        """Return the position and the plan, as plain data."""
        self._adopt_new_groups()
        values, entries = self._values(self._n), {}
        for index, group in enumerate(self.optimizer.param_groups):
            current = numbers_in(group)
            for key, base in self._bases.groups[index].items():
                value = values.get((index, key), current.get(key, base))
                entries[index, key] = Entry(base, value, (index, key) in values)
        return SavedState(
            n_iter=self._n,
            entries=entries,
            flags=self._plan_flags(self._bases),
            names=self._bases.names,
            first_count=self._bases.first_count,
            defaults=self._bases.defaults,
            blend=self._blend,
            memories=resume.memories_of(self.schedulers),
        ).to_dict()

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Go on from a saved state. If it is refused, nothing has changed."""
        saved = read_state(state_dict)
        self._adopt_new_groups()
        bases = self._bases.restored(saved)
        if saved.flags is None:
            saved.entries = resume.settings_in(self.optimizer.param_groups) | saved.entries
        schedulers = [self._rebased(scheduler, bases) for scheduler in self.schedulers]
        tracks = tracks_of(schedulers, bases)
        with resume.remembering(schedulers, saved):
            planned = values_at(tracks, saved.n_iter)
            overrides = resume.overrides(saved, bases, planned)
            flags = self._plan_flags(bases)
            blend = resume.blend_for(saved, planned | overrides, flags, self._resume_blend)
        self.schedulers, self._bases, self._tracks = schedulers, bases, tracks
        self._n, self._overrides, self._blend, self._loaded = saved.n_iter, overrides, blend, saved
        self._after_load()

    def _after_load(self) -> None:
        self._refresh()

    def _rebased(self, scheduler: SchedulerInterface, bases: Bases) -> SchedulerInterface:
        """Resolve levels anew if they were divided by a base that a checkpoint had left."""
        keys = [other.key for other in self.schedulers]
        if (
            scheduler._context.base != self._bases.level_base(scheduler.key, keys)
            or bases.built_by_us
        ):
            return scheduler
        return scheduler._rebuilt(base=bases.level_base(scheduler.key, keys))

    def _plan_flags(self, bases: Bases) -> dict[str, str]:
        settings = {key: bases.largest(key, ()) for key in resume.SETTINGS}
        flags = {} if "--optim" in self._other_flags else _as_flags(settings)
        flags |= self._other_flags
        for scheduler in self.schedulers:
            key = scheduler.key
            chooser = "--optim-scheduler" if key == "lr" else f"--schedulers {key}="
            flags |= {chooser: scheduler._expression(), **scheduler._flags()}
        return flags

    def _values(self, n_iter: int) -> dict[Cell, float]:
        values = self._overrides | values_at(self._tracks, n_iter)
        return self._blend.applied(values, n_iter) if self._blend else values

    def _forget_groups(self) -> None:
        self._bound_groups = self._lean_groups = None

    def _refresh(self) -> None:
        """Write all values again, into groups that may have been replaced."""
        self._forget_groups()
        self._write(self._n)

    def _go_to(self, n_iter: int) -> None:
        self._write(n_iter)
        if self._lean_groups is None and self._blend is None and len(self._tracks) == 1:
            [(scheduler, key, bases, ceiling, stated)] = self._tracks
            groups = self.optimizer.param_groups
            plain = all(key in group and not is_tensor(group[key]) for group in groups)
            if plain and len(bases) == len(groups) and ceiling == math.inf:
                self._lean_scale, self._lean_key, self._lean_stated = scheduler.scale, key, stated
                self._lean_groups, self._lean_bases = groups, list(bases.values())

    def _write(self, n_iter: int) -> None:
        self._adopt_new_groups()
        values, groups = self._values(n_iter), self.optimizer.param_groups
        if groups is not self._bound_groups:
            defaults = getattr(unwrapped(self.optimizer), "defaults", None) or {}
            unshare_tensors(self._tracks, groups, defaults)
            for index, key in values:
                groups[index][f"initial_{key}"] = self._bases.groups[index][key]
            self._bound_groups, self._lean_groups = groups, None
        for (index, key), value in values.items():
            write(groups[index], key, value)
        self._n = n_iter
        if self._blend and n_iter >= self._blend.start + self._blend.length:
            self._blend = None

    def _has_new_groups(self) -> bool:
        return len(self.optimizer.param_groups) != len(self._bases.groups)

    def _adopt_new_groups(self) -> None:
        if not self._has_new_groups():
            return
        groups, known = self.optimizer.param_groups, len(self._bases.groups)
        if len(groups) < known:
            raise ConfigError("the optimizer has lost a parameter group; build a new scheduler.")
        self._bases.add_late(groups)
        self._tracks = tracks_of(self.schedulers, self._bases)
        self._forget_groups()
        if self._loaded and self._loaded.flags is not None:
            for (index, key), entry in self._loaded.entries.items():
                base = self._bases.groups[index].get(key) if known <= index < len(groups) else None
                if entry.scheduled and base is not None and not same(base, entry.base):
                    warn(
                        f"group {index} has the base {key} {base}, but had {entry.base} when saved."
                    )


def _as_flags(numbers: Mapping[str, float | None]) -> dict[str, str]:
    return {flag_of(key): str(value) for key, value in numbers.items() if value is not None}


def _update_number(n_iter: Any) -> int:
    try:
        if (n := operator.index(n_iter)) >= 0:
            return n
    except TypeError:
        pass
    raise ConfigError(
        f"step() takes nothing, or the number of updates made, not {n_iter!r}. "
        "A metric goes to observe()."
    )
