"""Each group's unscheduled values.

Loading an optimizer's state overwrites its groups. If that comes before the scheduler is built,
the groups hold the checkpoint's numbers, and the ones that the program asked for must be found.
"""

import copy
import inspect
import math
import sys
from collections.abc import Iterable
from typing import Any

from espsched.scheduler.hyper import Group, Numbers, numbers_in, unwrapped, updates_made, write
from espsched.scheduler.state import SavedState
from espsched.utils.errors import ConfigError, warn
from espsched.utils.names import attribute_of, flag_of, name_of

BEFORE_LOAD = "_espsched_before_load"
"""On optimizers that `build_optimizer` made: the groups' bases before any state was loaded."""


def same(first: float, second: float, tolerance: float = 1e-9) -> bool:
    return math.isclose(first, second, rel_tol=tolerance)


def bases_in(group: Group) -> Numbers:
    return {key: float(group.get(f"initial_{key}", x)) for key, x in numbers_in(group).items()}


def split_key(key: str) -> tuple[str, str]:
    """Return the group's name, which may be empty, and the number's.

    >>> split_key("encoder.weight-decay")
    ('encoder', 'weight_decay')
    """
    group, _, number = key.rpartition(".")
    # Interned, the name is found in a group by identity, which makes each step a fifth faster.
    return name_of(group), sys.intern(attribute_of(number))


def zero_base(key: str, others: Iterable[str]) -> ConfigError:
    return ConfigError(
        f"cannot schedule {key}: its base is 0 in every group, and a schedule multiplies the base. "
        f"Give {flag_of(key)} a value above 0. Not 0 are: {', '.join(others) or 'none'}."
    )


def _plain_name(name: str) -> str:
    return name_of(name.partition("/")[0])


class Bases:
    """The name and the bases of each group. `stated_lr` is the `--lr` that was given, if any."""

    def __init__(self, optimizer: Any, stated_lr: float | None = None) -> None:
        groups = getattr(optimizer, "param_groups", None)
        if groups is None:
            raise ConfigError(f"{type(optimizer).__name__} is not an optimizer: no param_groups.")
        inner = unwrapped(optimizer)
        self.built_by_us = hasattr(inner, BEFORE_LOAD)
        self.defaults = numbers_in(getattr(inner, "defaults", None) or {})
        self.names: list[str] = []
        self.groups: list[Numbers] = []
        self._add(groups)
        self.first_count = len(groups)
        """The groups that the run began with. Later ones do not change what a level means."""
        self.doubt = ""
        """A warning for the first step, unless a saved state settles the bases before it."""
        self._lr_confirmed = stated_lr is not None and same(
            stated_lr, self.defaults.get("lr", -1), 1e-6
        )
        self._was_used = updates_made(optimizer) > 0 or any("initial_lr" in g for g in groups)
        self._found = copy.deepcopy(self.groups)
        if self.built_by_us:
            known = getattr(inner, BEFORE_LOAD)[: len(groups)]
            self.groups[: len(known)] = copy.deepcopy(known)
            self._found[: len(known) or None] = [{} for _ in known or groups]
        elif self._was_used and "initial_lr" not in groups[0] and self._has_one_other_rate():
            self._guess_rate(inner)

    def _add(self, groups: Iterable[Group]) -> None:
        for group in groups:
            self.names.append(str(group.get("name") or ""))
            self.groups.append(bases_in(group))

    def add_late(self, groups: list[Group]) -> None:
        """Take in the groups at the end of `groups` that are not known yet."""
        old, new = groups[: len(self.groups)], groups[len(self.groups) :]
        self._add(new)
        for group, bases in zip(new, self.groups[len(old) :], strict=True):
            for key, value in numbers_in(group).items():
                # A copy of another group with a value of its own: the copied base is not its.
                models = [g for g in old if g.get(f"initial_{key}") == bases[key]]
                if models and all(numbers_in(g).get(key) != value for g in models):
                    bases[key] = value

    def _has_one_other_rate(self) -> bool:
        rates = {numbers.get("lr") for numbers in self.groups}
        return "lr" in self.defaults and len(rates) == 1 and not rates & {None, self.defaults["lr"]}

    def _use_default_rate(self) -> None:
        for numbers in self.groups:
            numbers["lr"] = self.defaults["lr"]

    def _guess_rate(self, optimizer: Any) -> None:
        """The groups' rate is what another schedule left, unless the constructor was given none."""
        unset = getattr(inspect.signature(type(optimizer)).parameters.get("lr"), "default", None)
        if self._lr_confirmed or self.defaults["lr"] != unset:
            self._use_default_rate()
        if not self._lr_confirmed:
            self.doubt = (
                f"the optimizer was in use and has no initial_lr, so {self.groups[0]['lr']} is "
                "taken as its base. For another, set initial_lr in each group."
            )

    def clear_leftovers(self, groups: list[Group]) -> None:
        """Undo what an earlier schedule has left in numbers that may now have none."""
        for group, bases in zip(groups, self.groups, strict=True):
            for key in (key for key in bases if f"initial_{key}" in group and key != "lr"):
                write(group, key, bases[key])

    def under(self, key: str, all_keys: Iterable[str] = ()) -> dict[int, float]:
        """Return the base of each group that `key` governs, by the group's index."""
        name, number = split_key(key)
        replaced = {group for group, other in map(split_key, all_keys) if other == number}
        return {
            index: numbers[number]
            for index, numbers in enumerate(self.groups)
            if number in numbers
            for own in [_plain_name(self.names[index])]
            if (own == name if name else not own or own not in replaced)
        }

    def largest(self, key: str, all_keys: Iterable[str]) -> float | None:
        return max(self.under(key, all_keys).values(), default=None)

    def level_base(self, key: str, all_keys: Iterable[str]) -> float | None:
        """Return what a level is divided by, in an optimizer that was built by hand."""
        under = self.under(key, all_keys)
        early = [base for index, base in under.items() if index < self.first_count]
        return max(early or under.values(), default=None)

    def require(self, key: str, all_keys: Iterable[str]) -> None:
        """Refuse a key whose schedule could have no effect."""
        largest = self.largest(key, all_keys)
        if largest is None:
            raise ConfigError(f"cannot schedule {key}: {self._explain_absence(key)}")
        if not any(self.under(key, all_keys).values()):
            raise zero_base(key, [name for name in self.groups[0] if self.largest(name, ())])

    def _explain_absence(self, key: str) -> str:
        """Say why `key` governs no group, and what exists."""
        name, number = split_key(key)
        if name and name not in map(_plain_name, self.names):
            names = ", ".join(dict.fromkeys(filter(None, self.names))) or "none has a name"
            return f"the optimizer has no group named {name}. Its groups: {names}."
        if self.under(key):
            return f"every group has a schedule of its own for {number}."
        numbers = ", ".join(dict.fromkeys(key for numbers in self.groups for key in numbers))
        return f"the optimizer's groups have no number {number}. They have: {numbers}."

    def restored(self, saved: SavedState) -> "Bases":
        """Return the bases without what a checkpoint left in the groups."""
        for index, (old, new) in enumerate(zip(saved.names, self.names, strict=False)):
            if old and new and _plain_name(old) != _plain_name(new):
                raise ConfigError(
                    f"cannot resume: group {index} is {new!r}, but was {old!r} in the saved state. "
                    "Build the optimizer with the groups of the saved run."
                )
        result = copy.deepcopy(self)
        result.doubt, result.first_count = "", saved.first_count or self.first_count
        # torch's OneCycleLR, for one, leaves an initial_lr that is not the base.
        if (
            saved.flags is None
            and self._was_used
            and self._lr_confirmed
            and self._has_one_other_rate()
        ):
            result._use_default_rate()
        for (index, key), entry in saved.entries.items():
            found = self._found[index].get(key) if index < len(self._found) else None
            old_default, default = saved.defaults.get(key), self.defaults.get(key)
            if found is None or old_default is None or default is None:
                continue
            is_old_base = found == entry.base and self._was_used
            is_old_value = same(found, entry.value, 1e-6) and found not in (entry.base, default)
            if not is_old_base and not is_old_value:
                result.groups[index][key] = found
                continue
            # Where the default was 0, a later group at 0 may have been meant to stay there.
            follows_default = entry.base == old_default and (old_default != 0 or index == 0)
            result.groups[index][key] = default if follows_default else entry.base
            if default != old_default and not follows_default and (entry.base or not old_default):
                warn(
                    f"the optimizer's {key} changed, but group {index} keeps the checkpoint's "
                    f"{entry.base}. To change it, build the scheduler before loading any state."
                )
        return result
