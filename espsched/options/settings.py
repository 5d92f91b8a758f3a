"""One option as the user gave it, on the command line or in a mapping."""

import argparse
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from espsched.utils.arguments import takes_list
from espsched.utils.errors import ConfigError
from espsched.utils.names import name_of
from espsched.utils.numbers import as_text

RECORD = "_espsched"
"""The attribute in which parsed args keep which options were given, where, and in what words."""

PAIRED = ("schedulers", "group")
"""Options whose values are `NAME=VALUE`."""

_FLAG = re.compile(r"--\w[\w.-]*(=.*)?", re.S)


@dataclass(frozen=True, eq=False)
class Setting:
    spelling: str
    words: Sequence[str] | None
    """None for `null`."""
    source: str = ""
    """The file; empty for the command line."""
    line: int = 0
    holds_anchor: bool = False

    @property
    def name(self) -> str:
        return name_of(self.spelling)

    @property
    def origin(self) -> str:
        return f"{self.source}:{self.line}" if self.line else self.source

    @property
    def place(self) -> str:
        return f"{self.origin}: {self.spelling}" if self.source else self.spelling

    def word(self) -> str:
        if not self.words or not all(self.words):
            raise ConfigError(f"{self.place}: needs a value.")
        return ",".join(self.words)


def is_flag(token: str) -> bool:
    return _FLAG.fullmatch(token) is not None


def _is_value(token: str) -> bool:
    return not is_flag(token) and not re.fullmatch(r"--|-[A-Za-z]", token)


def scan(
    argv: Sequence[str], action_of: Callable[[str], argparse.Action | None]
) -> list[Setting | str]:
    """Cut a command line into settings, and the words that belong to no long flag."""
    items: list[Setting | str] = []
    index = 0
    while index < len(argv) and argv[index] != "--":
        token, index = argv[index], index + 1
        if not is_flag(token):
            items.append(token)
            continue
        flag, equals, attached = token.partition("=")
        words = [attached] if equals else []
        most = 0 if equals else _most_values(action_of(name_of(flag)), len(argv))
        while len(words) < most and index < len(argv) and _is_value(argv[index]):
            words.append(argv[index])
            index += 1
        items.append(Setting(flag, words))
    return [*items, *argv[index:]]


def _most_values(action: argparse.Action | None, unlimited: int) -> int:
    if action is not None and isinstance(action.nargs, int):
        return action.nargs
    return unlimited if action is not None and takes_list(action) else 1


def words_of(name: str, value: Any) -> list[str]:
    """Flatten a value from Python or from a file: lists give several words, pairs give one."""
    separator = "=" if name_of(name) in PAIRED else ":"
    if isinstance(value, Mapping):
        value = list(value.items())
    if not isinstance(value, list | tuple):
        return [as_text(value)]
    words = []
    for item in value:
        if isinstance(item, Mapping):
            words += words_of(name, item)
        elif isinstance(item, list | tuple):
            words.append(separator.join(map(as_text, item)))
        else:
            words.append(as_text(item))
    return words


def from_mapping(values: Mapping[str, Any], source: str) -> list[Setting]:
    return [
        Setting(str(name), words_of(str(name), value), source)
        for name, value in values.items()
        if value is not None
    ]
