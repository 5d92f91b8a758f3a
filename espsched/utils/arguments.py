"""Argparse declarations used as data: their defaults, and values checked against them."""

import argparse
import copy
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from espsched.utils.errors import BadValue, ConfigError, did_you_mean, located, quoted
from espsched.utils.names import attribute_of, name_of
from espsched.utils.numbers import OptionType, as_text, boolean, integer, real

AddArguments = Callable[[argparse.ArgumentParser], Any]

# int("1e5") fails, float("nan") passes and bool("false") is true, so these stand in.
_STRICT_TYPES: dict[Any, OptionType[Any]] = {int: integer, float: real, bool: boolean}


def declared_by(add_arguments: AddArguments) -> list[argparse.Action]:
    parser = argparse.ArgumentParser(add_help=False)
    add_arguments(parser)
    return parser._actions


def defaults_of(actions: Iterable[argparse.Action]) -> dict[str, Any]:
    defaults: dict[str, Any] = {}
    for action in actions:
        if action.default is not argparse.SUPPRESS and action.dest not in defaults:
            value = copy.copy(action.default)
            if isinstance(value, str) and action.type is not None:
                with located(f"the default of {action.dest}"):
                    value = _typed(action, value)
            defaults[action.dest] = value
    return defaults


def escaped_help(text: str | None) -> str | None:
    """argparse formats help with %, which a text such as "10% of the run" would break."""
    return text and re.sub(r"%%|%(?!\(\w+\))", "%%", text)


def takes_list(action: argparse.Action) -> bool:
    """Whether several values follow the flag."""
    return action.nargs not in (None, "?", 0)


def appends(action: argparse.Action) -> bool:
    """Whether the flag is repeated for each value."""
    return isinstance(action, argparse._AppendAction) and not takes_list(action)


def holds_list(action: argparse.Action) -> bool:
    return takes_list(action) or appends(action)


def checked_type(action: argparse.Action) -> OptionType[Any] | None:
    """Return the option's type if it is one that can safely be applied twice."""
    return action.type if isinstance(action.type, OptionType) else _STRICT_TYPES.get(action.type)


def _typed(action: argparse.Action, text: str) -> Any:
    kind: Any = checked_type(action) or action.type or str
    try:
        return kind(text)
    except ConfigError:
        raise
    except (ValueError, TypeError, argparse.ArgumentTypeError) as error:
        raise BadValue(f"{quoted(text)} will not do: {error}") from None


def _chosen(action: argparse.Action, value: Any) -> Any:
    if action.choices is None or value in action.choices:
        return value
    for choice in action.choices:
        if name_of(str(choice)) == name_of(str(value)):
            return choice
    names = [str(choice) for choice in action.choices]
    raise BadValue(
        f"{quoted(value)} is not one of {', '.join(names)}.{did_you_mean(str(value), names)}"
    )


def from_text(action: argparse.Action, texts: Sequence[str]) -> Any:
    """Convert the words that follow a flag, as argparse would."""
    if isinstance(action.nargs, int) and len(texts) != action.nargs:
        raise BadValue(f"takes {action.nargs} values, but was given {len(texts)}.")
    if not texts and action.nargs in (None, "+"):
        raise BadValue("needs a value.")
    if not takes_list(action) and len(texts) > 1:
        texts = [",".join(texts)]  # A list in a config file, for a comma-separated option.
    values = [_chosen(action, _typed(action, text)) for text in texts]
    if takes_list(action) or action.nargs == 0:
        return values
    return values[0] if values else action.const


def from_python(action: argparse.Action, value: Any) -> Any:
    """Check a value that was set from Python. Values of foreign types pass as they are."""
    kind = checked_type(action)
    if value is None or (type(value) is type(action.default) is float and value == action.default):
        return value
    if holds_list(action) and isinstance(value, list | tuple):
        return [from_python(action, item) for item in value]
    return _chosen(action, kind(value) if kind else value)


def from_keywords(
    owner: str, actions: Sequence[argparse.Action], options: Mapping[str, Any], prefix: str = ""
) -> dict[str, Any]:
    """Check the keywords of a `build` call, and return them by attribute."""
    by_name = {
        attribute_of(spelling).removeprefix(prefix): action
        for action in actions
        for spelling in (*action.option_strings, action.dest)
        if attribute_of(spelling).startswith(prefix)
    }
    values = {}
    for name, value in options.items():
        if name not in by_name:
            raise ConfigError(
                f"{owner} has no option {name}.{did_you_mean(name, by_name)} "
                f"It takes: {', '.join(by_name) or 'none'}."
            )
        action = by_name[name]
        with located(f"{owner}, option {name}"):
            if isinstance(value, str) and not holds_list(action) and action.nargs != 0:
                values[action.dest] = from_text(action, [value])
            elif value is not None:
                values[action.dest] = from_python(action, value)
    return values


def as_words(action: argparse.Action, value: Any) -> list[str]:
    """Write an option's value as the words that a config file or a line would give."""
    if action.nargs == 0:
        return [as_text(value == action.const if action.const is not None else bool(value))]
    if holds_list(action) and isinstance(value, list | tuple):
        return [as_text(item) for item in value]
    return [as_text(value)]
