"""Each group's unscheduled values.

Loading an optimizer's state overwrites its groups. If that comes before the scheduler is built,
the groups hold the checkpoint's numbers, and the ones that the program asked for must be found.
"""

import copy
import math
import sys
from collections.abc import Iterable, Mapping
from typing import Any

from espsched.scheduler.hyper import Group, Numbers, numbers_in, unwrapped, updates_made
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
    """The name and the bases of each group. `stated` holds the values that flags gave."""

    def __init__(self, optimizer: Any, stated: Mapping[str, float] | None = None) -> None:
        groups = getattr(optimizer, "param_groups", None)
        if groups is None:
            raise ConfigError(f"{type(optimizer).__name__} is not an optimizer: no param_groups.")
        inner = unwrapped(optimizer)
        self.built_by_us = hasattr(inner, BEFORE_LOAD)
        self.defaults = numbers_in(getattr(inner, "defaults", None) or {})
        self.names: list[str] = []
        self.groups: list[Numbers] = []
        self.add(groups)
        self.guessed = False
        self._was_used = updates_made(optimizer) > 0 or any("initial_lr" in g for g in groups)
        self._found = copy.deepcopy(self.groups)
        if self.built_by_us:
            known = getattr(inner, BEFORE_LOAD)[: len(groups)]
            self.groups[: len(known)] = copy.deepcopy(known)
            self._found[: len(known) or None] = [{} for _ in known or groups]
        else:
            self._prefer_defaults(groups, stated or {})

    def add(self, groups: Iterable[Group]) -> None:
        for group in groups:
            self.names.append(str(group.get("name") or ""))
            self.groups.append(bases_in(group))

    def _prefer_defaults(self, groups: list[Group], stated: Mapping[str, float]) -> None:
        """Take the constructor's value where all groups hold one leftover value."""
        for key, default in self.defaults.items():
            found = {numbers.get(key) for numbers in self.groups}
            if len(found) != 1 or found & {None, default}:
                continue
            confirmed = key in stated and same(stated[key], default, 1e-6)
            scaled = key == "lr" and self._was_used and "initial_lr" not in groups[0]
            if confirmed and (key == "lr" or self._was_used) or scaled:
                self.guessed |= not confirmed
                for numbers in self.groups:
                    numbers[key] = default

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
        for (index, key), entry in saved.entries.items():
            found = self._found[index].get(key) if index < len(self._found) else None
            old_default, default = saved.defaults.get(key), self.defaults.get(key)
            if found is None or old_default is None or default is None:
                continue
            is_old_base = found == entry.base and (
                self._was_used or found != self.groups[index][key]
            )
            is_old_value = same(found, entry.value, 1e-6) and found not in (entry.base, default)
            if is_old_base or is_old_value:
                result.groups[index][key] = default if entry.base == old_default else entry.base
                if default != old_default and entry.base not in (old_default, 0):
                    warn(
                        f"the optimizer's {key} changed, but group {index} keeps the checkpoint's "
                        f"{entry.base}. To change it, build the scheduler before loading any state."
                    )
            else:
                result.groups[index][key] = found
        result.guessed = False
        return result
