"""How espsched speaks to its user: errors, warnings and notes."""

import argparse
import logging
import sys
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

logger = logging.getLogger("espsched")


class ConfigError(ValueError):
    """A mistake in flags, a config file or a saved state. The message says what would do."""


class BadValue(ConfigError, argparse.ArgumentTypeError):
    """A value that an option's type refuses. Plain argparse prints its message too."""


class ScheduleWarning(UserWarning):
    """A schedule that can run, but is probably not what was meant."""


def warn(message: str) -> None:
    """Issue a `ScheduleWarning` that points at the first caller outside espsched."""
    level, frame = 1, sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("espsched."):
        level, frame = level + 1, frame.f_back
    warnings.warn(message, ScheduleWarning, stacklevel=level)


def note(message: str) -> None:
    # Python shows nothing below WARNING in a program that has not set up logging.
    logger.warning("note: %s", message)


@contextmanager
def located(place: str) -> Iterator[None]:
    """Put `place` in front of any `ConfigError` raised inside, and keep its class."""
    try:
        yield
    except ConfigError as error:
        raise type(error)(f"{place}: {error}") from error.__cause__


def did_you_mean(word: str, names: Iterable[str]) -> str:
    """Return a sentence with the nearest name, or nothing if none is near.

    >>> did_you_mean("nom", ["noam", "linear"])
    ' Did you mean noam?'
    """
    import difflib

    nearest = difflib.get_close_matches(word[:200], list(names), n=1)
    return f" Did you mean {nearest[0]}?" if nearest else ""


def quoted(value: object) -> str:
    """Quote a user's text for a message, cut short if it is long."""
    text = str(value)
    return repr(text if len(text) <= 60 else text[:57] + "...")
