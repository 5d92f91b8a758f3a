"""Where a scheduler is used."""

import argparse
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from espsched.utils.errors import ConfigError, located
from espsched.utils.names import attribute_of, flag_of
from espsched.utils.run_flags import run_of
from espsched.utils.units import Units


class Phase(NamedTuple):
    """A stretch of a schedule, from update `start` to the start of the next one."""

    start: int
    name: str


@dataclass(frozen=True)
class Context(Units):
    """What a scheduler needs beside its own options."""

    label: str = ""
    span: int | None = None
    """The updates that it is in force: the run, or its part of a sequence."""
    ends_run: bool = True
    places: Mapping[str, str] | None = None
    """The options that were given, and the file and line of each. None: not recorded."""
    placement: Mapping[str, Any] = field(default_factory=dict)
    """`length`, `interval` and `offset` as given, or None, unless they are the class's own."""
    from_flags: bool = False

    @classmethod
    def from_args(cls, key: str, label: str, args: argparse.Namespace) -> "Context":
        """Take the run and the base from a program's own namespace."""
        run, base = run_of(vars(args)), getattr(args, attribute_of(key), None)
        base = base if isinstance(base, int | float) else None
        return cls(key, run, base, label=label, span=run.max_steps)

    def placed(self, name: str) -> int | None:
        """Return `length`, `interval` or `offset` in updates."""
        if (value := self.placement.get(name)) is None:
            return None
        with located(self.place(name)):
            if (updates := self.updates(value)) == 0 and name != "offset":
                raise ConfigError(f"{value} is less than one update.")
        return updates

    def last_update(self) -> int | None:
        """Return the last `n` that the scheduler is asked for, after `interval` and `offset`."""
        if self.span is None:
            return None
        last = self.span - 1
        return max(0, last - last % (self.placed("interval") or 1) + (self.placed("offset") or 0))

    def flag(self, option: str) -> str:
        """Return the shortest flag for an option."""
        return flag_of(*([] if self.key == "lr" else [self.key]), self.label, option)

    def place(self, option: str) -> str:
        """Return the flag, and the file and line that gave it."""
        line = (self.places or {}).get(option)
        return f"{line}: {self.flag(option)}" if line else self.flag(option)
