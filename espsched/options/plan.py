"""The checked plan: all that flags say, with no framework imported."""

import argparse
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from espsched.optimizer.groups import DEFAULT_GROUP, NamedGroup
from espsched.optimizer.options import key_of
from espsched.options.choices import Choices, choosers_in
from espsched.options.parse import read_args
from espsched.options.settings import RECORD, Setting, from_mapping
from espsched.options.table import CHOOSERS, Chosen, Table
from espsched.options.unknown import mistake_in
from espsched.scheduler.assemble import Factor, assemble
from espsched.scheduler.bases import split_key, zero_base
from espsched.scheduler.checks import ceiling_of, check_ahead, checked_scale, stated_values
from espsched.scheduler.context import Context, Phase
from espsched.scheduler.interface import SchedulerInterface
from espsched.utils.arguments import appends, as_words, checked_type, defaults_of, from_python
from espsched.utils.errors import ConfigError, located
from espsched.utils.names import attribute_of, flag_of, name_of
from espsched.utils.run_flags import run_of
from espsched.utils.units import Run, to_value

_OFF_AT_ZERO = ("max_steps", "epochs", "steps_per_epoch", "layer_decay", "max_grad_norm")

Flags = argparse.Namespace | str | list[str] | Mapping[str, Any]


@dataclass(frozen=True)
class Curve:
    """One key's values over a run, from the very scheduler that training would use."""

    key: str
    base: float
    scheduler: SchedulerInterface

    @cached_property
    def _ceiling(self) -> float:
        return ceiling_of(self.key, self.base)

    @cached_property
    def _stated(self) -> dict[float, dict[float, float]]:
        return stated_values(self.scheduler)

    def value(self, n_iter: int) -> float:
        scale = checked_scale(self.scheduler, n_iter, self._ceiling)
        return self._stated[scale][self.base] if scale in self._stated else self.base * scale

    def phases(self) -> list[Phase]:
        return self.scheduler._phases()


def _as_namespace(flags: Flags, optimizer: str) -> argparse.Namespace:
    if isinstance(flags, str | list | tuple):
        return read_args(None, flags, optimizer=optimizer)
    if isinstance(flags, Mapping):
        if RECORD in flags:  # It is vars(args).
            return argparse.Namespace(**flags)
        return read_args(None, [], presets=from_mapping(flags, "the mapping"), optimizer=optimizer)
    if not hasattr(flags, "__dict__"):
        raise ConfigError(f"expected parsed args, a string of flags or a mapping, not {flags!r}.")
    return flags


class Plan:
    """Reads the attributes of `args`, so that a program may change them after parsing."""

    def __init__(self, flags: Flags, optimizer: str = "adamw") -> None:
        self.args = _as_namespace(flags, optimizer)
        self._record: dict[str, Any] = getattr(self.args, RECORD, {})
        self.theirs: dict[str, str] = self._record.get("theirs", {})
        """The options that are the program's own, and their attributes."""
        self.choices = self._read_choices(optimizer)
        self.optimizer = self.choices.optimizers[-1].text
        self.table = Table(self.choices, any_optimizer="optim" in self.theirs or not self._record)
        self._defaults = defaults_of(self.table.by_dest.values())
        self.values = {
            dest: self._read(action)
            for dest, action in self.table.by_dest.items()
            if dest not in (*CHOOSERS, "config")
        }
        if not self._record:
            self._refuse_misspelt_attributes()
        self.numbers: dict[str, float] = {
            key_of(action.dest): value
            for action in self.table.optimizer
            if type(value := self.values[action.dest]) in (int, float)
        }
        """The optimizer's own bases: `lr`, `weight_decay` and so on."""
        self.groups = [self._group(*item) for item in self.choices.groups.items()]

    def _attribute(self, dest: str, *other_names: str) -> Any:
        names = [self.theirs[dest]] if dest in self.theirs else [*other_names, dest]
        return next(
            (x for name in names if (x := getattr(self.args, name, None)) is not None), None
        )

    def _read_choices(self, optimizer: str) -> Choices:
        order = ["schedulers", "optim_scheduler", "group"]
        # Both can name lr's scheduler. The one that is as it was parsed, or a default, gives way.
        if self._attribute("optim_scheduler") == self._record.get("lr", "none"):
            order.reverse()
        values = {dest: self._attribute(dest) for dest in order}
        return Choices.of(
            choosers_in(values | {"optim": self._attribute("optim", "opt")}), optimizer
        )

    def _read(self, action: argparse.Action) -> Any:
        value = self._attribute(action.dest, *map(attribute_of, action.option_strings[:1]))
        if value is None or self._means_unset(action.dest, value):
            return self._defaults.get(action.dest)
        with located(action.option_strings[0]):
            return from_python(action, value)

    def _means_unset(self, dest: str, value: Any) -> bool:
        """A program's own flag may say "off" by 0 or -1, or be a switch with another meaning."""
        if dest not in self.theirs and self._record:
            return False
        if isinstance(value, bool):
            return self.table.by_dest[dest].nargs != 0
        return dest in _OFF_AT_ZERO and isinstance(value, int | float) and value <= 0

    def _refuse_misspelt_attributes(self) -> None:
        labels = [c.label for parts in self.table.schedulers.values() for p in parts for c in p]
        prefixes = tuple(name_of(f"{scope}{label}_") for label in labels for scope in ("", "lr_"))
        for name in vars(self.args):
            is_suspect = name.startswith(prefixes) and name_of(name) not in self.table.by_name
            if is_suspect and (problem := mistake_in(Setting(name, []), self.choices, self.table)):
                raise ConfigError(f"args.{name} {problem}")

    def _group(self, name: str, patterns: list[str]) -> NamedGroup:
        bases: dict[str, float] = {}
        for key in ("lr", "weight_decay"):
            flag = flag_of(name, key)
            if (level := self.values[attribute_of(flag)]) is None:
                continue
            if key not in self.numbers:
                raise ConfigError(f"{flag} has no effect: {self.optimizer} has no {flag_of(key)}.")
            if isinstance(level, str) and not self.numbers[key] and to_value(level, 1):
                raise ConfigError(
                    f"{flag} {level} has no effect: {flag_of(key)} is 0. Give a value."
                )
            bases[key] = to_value(level, self.numbers[key])
        return NamedGroup(name, patterns, bases)

    def given(self, dest: str) -> bool:
        """Whether an option was stated, rather than left at its default."""
        if dest in self._record.get("given", {}):
            return True
        is_ours = dest in self.values and dest not in self.theirs
        return is_ours and self.values[dest] != self._defaults.get(dest)

    def words(self, dest: str) -> list[str]:
        """Return an option's value as text: as it was typed, where its type is not espsched's."""
        action, typed = self.table.by_dest[dest], self._record.get("words", {}).get(dest)
        value = self.values[dest]
        if appends(action) and value and value[: len(action.default or [])] == action.default:
            value = value[len(action.default) :]  # argparse appends to the default.
        if action.type not in (None, str) and not checked_type(action):
            if typed:
                return list(typed)
            if not self.given(dest) and isinstance(action.default, str):
                return [action.default]
        return as_words(action, value)

    def run(
        self,
        max_steps: int | None = None,
        steps_per_epoch: int | None = None,
        tokens_per_step: int | None = None,
    ) -> Run:
        """Return the run. The keywords fill in what the flags leave open."""
        known = Run(max_steps, steps_per_epoch, tokens_per_step)
        given = list(self._record.get("given", ()))
        set_later = [
            dest for dest in ("epochs", "max_steps") if self.given(dest) and dest not in given
        ]
        return run_of(self.values, given + set_later * bool(self._record), known)

    def base(self, key: str) -> float:
        """Return the base that the key's own flag sets."""
        name, number = split_key(key)
        groups = {DEFAULT_GROUP: {}, **{name_of(g.name): g.bases for g in self.groups}}
        if name and name not in groups:
            raise ConfigError(
                f"cannot schedule {key}: there is no group {name}, only {', '.join(groups)}. "
                f"Add --group {name}=PATTERN."
            )
        if number not in self.numbers:
            raise ConfigError(
                f"cannot schedule {key}: the optimizer {self.optimizer} has no number {number}. "
                f"It has: {', '.join(self.numbers) or 'no flags that give one'}."
            )
        return float(groups.get(name, {}).get(number, self.numbers[number]))

    def schedulers(
        self, run: Run, base_of: Callable[[str], float | None]
    ) -> list[SchedulerInterface]:
        """Build each key's scheduler, `lr` first."""
        schedulers = []
        for key in self.table.schedulers:
            base = base_of(key)
            scheduler = self.scheduler(key, run, base)
            check_ahead(scheduler, base or 0, run.max_steps)
            schedulers.append(scheduler)
        return schedulers

    def scheduler(self, key: str, run: Run, base: float | None) -> SchedulerInterface:
        """Build one key's scheduler, without trying its values."""
        factors = [list(map(self._factor, part)) for part in self.table.schedulers[key]]
        return assemble(factors, Context(key, run, base, from_flags=True), self.checked_args())

    def checked_args(self) -> argparse.Namespace:
        """Return what a plug-in gets: the program's own attributes, and espsched's as checked."""
        return argparse.Namespace(**vars(self.args) | self.values)

    def _factor(self, chosen: Chosen) -> Factor:
        dests = {option: action.dest for option, action in chosen.actions.items()}
        origins = self._record.get("given", {})
        places = {
            option: origins.get(dest, "") for option, dest in dests.items() if self.given(dest)
        }
        values = {option: self.values[dest] for option, dest in dests.items()}
        return Factor(chosen.cls, chosen.label, values, places)

    def is_scheduled(self, key: str) -> bool:
        return name_of(self.choices.schedulers[key][-1].text) != "none"

    def curves(self, run: Run) -> list[Curve]:
        """Return each key's curve, for the optimizer that these flags build."""
        for key in filter(self.is_scheduled, self.table.schedulers):
            name, number = split_key(key)
            in_groups = not name and any(group.bases.get(number) for group in self.groups)
            if not self.base(key) and not in_groups:
                raise zero_base(key, [name for name, value in self.numbers.items() if value])
        # KEY=none only switches a recipe's schedule off, so the optimizer need not have that key.
        keys = [k for k in self.table.schedulers if k == "lr" or split_key(k)[1] in self.numbers]
        bases = {key: self.base(key) for key in keys}
        schedulers = self.schedulers(run, bases.get)
        return [Curve(s.key, bases[s.key], s) for s in schedulers if s.key in bases]
