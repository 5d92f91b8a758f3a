"""From a file to its flags and notes."""

import os
import re
from dataclasses import dataclass
from typing import Any

from espsched.convert.formats import FORMATS, format_named, recognise
from espsched.convert.line import options_of, words_of
from espsched.convert.loading import load
from espsched.convert.recipe import Recipe
from espsched.convert.section import Located, Section
from espsched.utils.errors import ConfigError
from espsched.utils.units import Run

_ABOUT_THE_RATE = re.compile(r"(?<![a-z])(lrs?|learning.?rate|warm.?up|sched\w*)(?![a-z])", re.I)


@dataclass(frozen=True)
class Conversion:
    flags: list[str]
    """The words of a command line, not quoted for a shell."""
    notes: list[str]
    """The source's quirks, and the settings that were not carried over."""
    config: dict[str, Any]
    """The same as `flags`, as a `--config` file holds them."""


def convert(
    path: str | os.PathLike[str], run: Run | None = None, source: str | None = None
) -> Conversion:
    """Convert a config of the format `source`, or of the one that it is recognised as.

    What `run` states about the run beats what the file does. Anything that cannot be converted
    exactly raises a `ConfigError`.
    """
    file, named = os.fspath(path), source and format_named(source)
    data = load(file)
    name = named or recognise(data, file)
    chosen = FORMATS[name]
    notes: list[str] = []
    config, recipe = Section(data, file, notes), Recipe(run or Run(), notes)
    key_count = len(data)
    try:
        if chosen.refuses_repeated_keys:
            _refuse_repeated_keys(config)
        chosen.read(config, recipe)
        if len(config.unread()) >= key_count:
            raise ConfigError(f"none of its top-level keys is one of {name}'s; check --from.")
        options = options_of(recipe)
    except Located as error:
        raise ConfigError(str(error)) from None
    except ConfigError as error:
        raise type(error)(f"{file}: {error}") from None
    except (ArithmeticError, RecursionError):
        raise ConfigError(f"{file}: its numbers or lists are too large to convert.") from None
    for section in (config, *recipe.searched):
        for key in section.unread():
            if _ABOUT_THE_RATE.search(key) and section.data[key]:
                recipe.left_out(section.name(key), "the framework's own schedule does not read it")
    return Conversion(words_of(options), list(dict.fromkeys(notes)), options)


def _refuse_repeated_keys(section: Section) -> None:
    for key in sorted(getattr(section.data, "repeated", ())):
        raise section.error(key, "is given twice, which its framework refuses too. Keep one.")
    for key, value in section.data.items():
        if isinstance(value, dict):
            _refuse_repeated_keys(section.inner(key, value))
