"""One mapping of a foreign config, read key by key with errors that name their place."""

import re
from collections.abc import Callable, Iterable
from typing import Any, TypeVar, overload

from espsched.convert.references import resolved
from espsched.utils.errors import ConfigError, did_you_mean, quoted
from espsched.utils.numbers import non_negative

T = TypeVar("T")

REQUIRED: Any = object()


class Table(dict[str, Any]):
    """A mapping that knows the line of each key, and which keys were given twice."""

    def __init__(self) -> None:
        self.lines: dict[str, int] = {}
        self.repeated: set[str] = set()

    def add(self, key: str, value: Any, line: int = 0) -> None:
        if key in self:
            self.repeated.add(key)
        self[key], self.lines[key] = value, line


class Located(ConfigError):
    """An error whose message starts with the file."""


def word(value: object) -> str:
    if not isinstance(value, str):
        raise ConfigError(f"{quoted(value)} is not a name.")
    return value.strip()


def list_of(kind: Callable[[Any], T]) -> Callable[[Any], list[T]]:
    """Return a reader of `[1, 2]`, of the text `(1, 2)`, and of a lone `1`."""

    def read(value: object) -> list[T]:
        if isinstance(value, str) and value.strip()[:1] in ("(", "["):
            value = [item for item in value.strip(" ()[]").split(",") if item.strip()]
        return [kind(item) for item in (value if isinstance(value, list) else [value])]

    return read


class Section:
    def __init__(
        self,
        data: dict[str, Any],
        file: str,
        notes: list[str],
        path: tuple[str, ...] = (),
        root: dict[str, Any] | None = None,
    ) -> None:
        self.data, self.file, self.path = data, file, path
        self._notes, self._root = notes, data if root is None else root
        self._asked: set[str] = set()

    def __contains__(self, key: str) -> bool:
        return self.data.get(key) is not None

    def name(self, key: str) -> str:
        dotted = ".".join((*self.path, key))
        return dotted if re.fullmatch(r"[\w.-]{1,100}", dotted) else quoted(dotted)

    def error(self, key: str, problem: str) -> ConfigError:
        line = getattr(self.data, "lines", {}).get(key)
        return Located(f"{self.file}{f':{line}' if line else ''}: {self.name(key)}: {problem}")

    @overload
    def get(self, key: str, kind: Callable[[Any], T]) -> T: ...
    @overload
    def get(self, key: str, kind: Callable[[Any], T], default: None) -> T | None: ...
    @overload
    def get(self, key: str, kind: Callable[[Any], T], default: T) -> T: ...
    def get(self, key: str, kind: Callable[[Any], Any], default: Any = REQUIRED) -> Any:
        """Return a value as `kind` reads it. Only a key whose default is None may be null."""
        self._asked.add(key)
        if key not in self.data:
            if default is REQUIRED:
                near = did_you_mean(key, self.unread()).replace("Did you mean", "Is it misspelt as")
                raise self.error(key, f"is needed, and missing.{near}")
            return default
        if key in getattr(self.data, "repeated", ()):
            self._notes.append(f"{self.name(key)} is given twice; the later one is used.")
        try:
            value = resolved(self.data[key], self.path, self._root, deep=kind is not _mapping)
            if value == "auto":
                raise ConfigError(
                    '"auto" is filled in by the transformers Trainer, from arguments that are not '
                    "in this file. Write the value in its place."
                )
            if value is None and default is not None:
                raise ConfigError("has no value. Give one, or leave the key out.")
            return None if value is None else kind(value)
        except ConfigError as error:
            raise self.error(key, str(error)) from None

    def choice(self, key: str, names: Iterable[str], default: str = REQUIRED) -> str:
        """Return the one of `names` that the value is, in any case."""
        known = {name.lower(): name for name in names}
        given = self.get(key, word, default)
        if given.lower() not in known:
            hint = did_you_mean(given, known.values())
            raise self.error(
                key,
                f"{quoted(given)} cannot be converted.{hint} Known: {', '.join(known.values())}.",
            )
        return known[given.lower()]

    def rate(self, key: str, default: float = REQUIRED) -> float:
        """Return a rate that may be a list, with an entry for each parameter group."""
        rates = self.get(key, list_of(non_negative), default if default is REQUIRED else [default])
        if not rates:
            raise self.error(key, "is an empty list; give a rate.")
        if len(set(rates)) > 1:
            self._notes.append(
                f"not carried over: {self.name(key)} of the parameter groups after the first "
                "(the file does not say what is in them; see --group)."
            )
        return rates[0]

    def optional(self, key: str, kind: Callable[[Any], T], default: T | None = None) -> T | None:
        """Return a setting that has no effect on the rate, so that a placeholder is only noted."""
        value = self.data.get(key)
        try:
            placeholder = resolved(value, self.path, self._root) == "auto"
        except ConfigError:
            placeholder = True
        if placeholder:
            self.skip(key)
            self._notes.append(f"not carried over: {self.name(key)} (it is {quoted(value)}).")
            return None
        found = self.get(key, kind, None)
        return found if key in self.data else default

    def section(self, key: str) -> "Section":
        """Return the mapping under `key`, which is empty if there is none."""
        return self.inner(key, self.get(key, _mapping, None) or {})

    def inner(self, key: str, data: dict[str, Any]) -> "Section":
        return Section(data, self.file, self._notes, (*self.path, key), self._root)

    def respell(self, spelling: Callable[[str], str]) -> None:
        """Rename the keys, which keep their order and their lines."""
        old, table = self.data, Table()
        for key, value in old.items():
            table.add(spelling(key), value, getattr(old, "lines", {}).get(key, 0))
        table.repeated.update(map(spelling, getattr(old, "repeated", ())))
        self.data = table

    def skip(self, *keys: str) -> None:
        self._asked.update(keys)

    def unread(self) -> list[str]:
        return [key for key in self.data if key not in self._asked]

    def refuse_unread(self, owner: str) -> None:
        for key in self.unread():
            raise self.error(key, f"{owner} has no such option.{did_you_mean(key, self._asked)}")


def _mapping(value: object) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise ConfigError(f"{quoted(value)} is not a mapping of keys to values.")
    return value
