"""The base class of all schedulers."""

import argparse
import copy
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import lru_cache
from typing import Any, TypeVar

from espsched.scheduler import registry
from espsched.scheduler.context import Context, Phase
from espsched.scheduler.declare import PLACEMENT_OPTIONS, _PrefixParser
from espsched.utils.arguments import (
    as_words,
    checked_type,
    declared_by,
    defaults_of,
    from_keywords,
    from_python,
    holds_list,
)
from espsched.utils.errors import ConfigError, did_you_mean, located, warn
from espsched.utils.names import attribute_of, flag_of
from espsched.utils.numbers import non_negative
from espsched.utils.units import Run, UnknownLength

ASSUMED_LENGTH = 100_000

_Class = TypeVar("_Class", bound=type)


class SchedulerInterface:
    """A schedule: update `n` uses `base * scale(n)`.

    A subclass sets `alias`, declares its options in `_add_arguments` and defines `scale`.
    """

    alias = ""
    key = ""
    _context = Context("")

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if vars(cls).get("alias"):
            registry.register(cls.alias, cls)

    def __init__(self, key: str, args: argparse.Namespace) -> None:
        """Set `key` and one attribute per option, with durations and levels resolved."""
        self.key, self._args = key, args
        self._context = getattr(args, "_context", None) or self._own_context(key, args)
        self._as_given: dict[str, Any] = {}
        actions = self._actions(key)
        defaults = defaults_of(actions)
        for action in actions:
            name = action.dest.removeprefix(self._stem(key))
            with located(self._context.place(name)):
                value = from_python(action, getattr(args, action.dest, defaults.get(action.dest)))
                if value is None and action.required:
                    raise ConfigError("this option is required.")
                self._as_given[name] = value
                setattr(self, name, self._resolved(action, value))

    @staticmethod
    def _add_arguments(parser: _PrefixParser) -> None:
        """Declare the options, without a prefix: `parser.add_argument("--warmup", ...)`."""

    def scale(self, n_iter: int) -> float:
        """Return the multiple of the base for the update that follows `n_iter` earlier ones."""
        raise NotImplementedError(f"{type(self).__name__} does not define scale(n_iter)")

    def observe(self, metric: float) -> None:
        """Take in a validation result. A class that remembers it also defines `state_dict`."""

    def state_dict(self) -> dict[str, Any]:
        """Return what has to be saved beside the update count, as plain data."""
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restore what `state_dict` returned."""

    def get_arg(self, name: str) -> Any:
        """Return the option `name`."""
        name = attribute_of(name)
        if name not in self._as_given:
            raise ConfigError(
                f"{self._name()} has no option {name}.{did_you_mean(name, self._as_given)}"
            )
        return getattr(self, name)

    @classmethod
    def add_arguments(cls, key: str, parser: argparse.ArgumentParser) -> argparse.ArgumentParser:
        """Add the options to `parser` as `--KEY-ALIAS-OPTION`, and return it."""
        parser.allow_abbrev = False  # Or --lr would be taken for --lr-noam-warmup.
        group = parser.add_argument_group(f"{cls._name()} scheduler")
        cls._add_arguments(_PrefixParser(group, f"{flag_of(key)}-{cls._name()}-"))
        return parser

    @classmethod
    def build(
        cls, key: str, run: Run | None = None, base: float | None = None, **options: Any
    ) -> "SchedulerInterface":
        """Build from keywords, which take what the flags take. `sys.argv` is never read."""
        from espsched.scheduler.assemble import Factor, assemble  # It builds on this class.

        stem, actions = cls._stem(key), cls._all_actions(key)
        if any(action.dest == f"{stem}base" for action in actions):
            options, base = {**options, "base": base}, None  # The class's own option.
        if not isinstance(run, Run | None):
            raise ConfigError(f"run must be an espsched.Run(max_steps=...), not {run!r}.")
        with located("base"):
            base = None if base is None else non_negative(base)
        values = from_keywords(cls._name(), actions, options, stem)
        given = {dest.removeprefix(stem): value for dest, value in values.items()}
        parts = [[Factor(cls, cls._name(), given, dict.fromkeys(given, ""))]]
        try:
            return assemble(parts, Context(key, run or Run(), base))
        except UnknownLength:
            if run is not None:
                raise
        warn(
            f"{cls._name()} needs the run's length, and takes {ASSUMED_LENGTH} updates. "
            "Pass run=espsched.Run(max_steps=...)."
        )
        return assemble(parts, Context(key, Run(ASSUMED_LENGTH), base))

    # The rest is for espsched's own use, and compositions override some of it.

    @classmethod
    def _name(cls) -> str:
        return cls.alias or cls.__name__.lower()

    @classmethod
    def _stem(cls, key: str) -> str:
        return attribute_of(f"{key}_{cls._name()}_")

    @classmethod
    @lru_cache(maxsize=256)
    def _actions(cls, key: str) -> list[argparse.Action]:
        """Return the class's own options."""
        with located(registry.path_of(cls)):
            if cls.scale is SchedulerInterface.scale:
                raise ConfigError("defines no scale(self, n_iter) method.")
            try:
                actions = declared_by(lambda parser: cls.add_arguments(key, parser))
            except argparse.ArgumentError as error:
                raise ConfigError(str(error)) from None
            for action in actions:
                name = action.dest.removeprefix(cls._stem(key))
                if hasattr(SchedulerInterface, name):
                    raise ConfigError(
                        f"its option {name!r} would hide SchedulerInterface.{name}; rename it."
                    )
        return actions

    @classmethod
    @lru_cache(maxsize=256)
    def _all_actions(cls, key: str) -> list[argparse.Action]:
        """Return its own options, and `length`, `interval` and `offset` unless it has them."""
        actions, stem = cls._actions(key), cls._stem(key)
        taken = {attribute_of(flag) for action in actions for flag in action.option_strings}
        parser = _PrefixParser(argparse.ArgumentParser(), f"{flag_of(key, cls._name())}-")
        return actions + [
            parser.add_argument(f"--{name}", type=kind, help=text)
            for name, (kind, text) in PLACEMENT_OPTIONS.items()
            if stem + name not in taken
        ]

    def _own_context(self, key: str, args: argparse.Namespace) -> Context:
        context = Context.from_args(key, self._name(), args)
        for action in self._all_actions(key)[len(self._actions(key)) :]:
            if getattr(args, action.dest, None) is not None:
                raise ConfigError(
                    f"{action.option_strings[-1]} has no effect on a class that is called "
                    "directly; use espsched.build_scheduler, or the class's build()."
                )
        return context

    def _resolved(self, action: argparse.Action, value: Any) -> Any:
        kind = checked_type(action)
        if value is None or kind is None or kind.resolve is None:
            return value
        if holds_list(action) and isinstance(value, list):
            return [self._resolved(action, item) for item in value]
        return kind.resolve(value, self._context)

    def _rebuilt(self, **changes: Any) -> "SchedulerInterface":
        """Return the same scheduler for a changed context."""
        context = replace(self._context, **changes)
        if context == self._context or not hasattr(self, "_args"):
            return self
        args = copy.copy(self._args)
        args._context = context
        return type(self)(self.key, args)

    def _leaves(self, n_iter: int | None = None) -> Iterator["SchedulerInterface"]:
        """Yield the plain schedulers inside: all, or those in force at update `n_iter`."""
        yield self

    def _observers(self) -> list["SchedulerInterface"]:
        """Return the plain schedulers inside that want a metric."""
        unused = SchedulerInterface.observe
        return [leaf for leaf in self._leaves() if type(leaf).observe is not unused]

    def _phases(self) -> list[Phase]:
        return [Phase(0, self._context.label or self._name())]

    def _warmup_length(self) -> int:
        warmup = getattr(self, "warmup", 0)
        return warmup if isinstance(warmup, int) else 0

    def _expression(self) -> str:
        """Return the scheduler as `--optim-scheduler` would name it."""
        name, label = self._name(), self._context.label
        return name if label in ("", name) else f"{name}@{label}"

    def _flags(self) -> Mapping[str, str]:
        """Return the options that are set, as flags and their text."""
        if not hasattr(self, "_args"):
            return {}
        words = {}
        for action in self._all_actions(self.key):
            name = action.dest.removeprefix(self._stem(self.key))
            if (value := {**self._context.placement, **self._as_given}.get(name)) is not None:
                words[self._context.flag(name)] = " ".join(as_words(action, value))
        return words


def _checked(found: Any, name: str) -> type[SchedulerInterface]:
    if not (isinstance(found, type) and issubclass(found, SchedulerInterface)):
        raise ConfigError(
            f"{name} is not a scheduler: it must be a subclass of espsched.SchedulerInterface."
        )
    return found


def register_scheduler(cls: _Class) -> _Class:
    """Register a class under its alias. A class body that sets `alias` has done so already."""
    registry.register(_checked(cls, repr(cls))._name(), cls)
    return cls


def dynamic_import_scheduler(module: str) -> type[SchedulerInterface]:
    """Return the class that an alias, `module:Class` or `file.py:Class` names."""
    cls = _checked(registry.look_up(module), module)
    cls._actions("lr")  # A faulty class is reported here, where it is chosen.
    return cls
