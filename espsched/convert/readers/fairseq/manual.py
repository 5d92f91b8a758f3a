"""fairseq's `manual` scheduler: tables of rates by epoch and by update."""

import ast
import re
import warnings

from espsched.convert.forms import Schedule, staircase
from espsched.convert.readers.fairseq.settings import Settings
from espsched.utils.errors import ConfigError, quoted
from espsched.utils.numbers import non_negative

_MAX_CHARACTERS = 20_000
_KEY = re.compile(r"(\d{1,15})-(\d{1,15})|\d{1,15}(,\d{1,15})*", re.A)

_Entry = tuple[int, int, float]
"""The first and the last step of a range, and its rate."""


def manual(settings: Settings) -> Schedule:
    options, recipe, rate = settings.options, settings.recipe, settings.rates[0]
    by_epoch = options.get("epoch2lr", _entries, None) or []
    by_update = options.get("update2lr", _entries, None) or []
    firsts = (_rate_at(1, by_epoch), _rate_at(1, by_update), rate)
    changes = {0: next(first for first in firsts if first is not None)}
    update_changes = _changes(by_update)
    for number, value in _changes(by_epoch).items():
        start = int(recipe.timeline.epochs(number - 1)) if number > 1 else 0
        # From the first entry of update2lr on, fairseq ignores epoch2lr.
        if not update_changes or start < min(update_changes):
            changes[start] = value
    changes |= update_changes
    levels = [(at, rate) for at, rate in changes.items() if not recipe.timeline.ends_by(at)]
    return Schedule(max(rate for _, rate in levels), staircase(levels))


def _entries(value: object) -> list[_Entry]:
    table = value
    if isinstance(value, str) and len(value) <= _MAX_CHARACTERS:
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                table = ast.literal_eval(value.replace(" ", ""))
        except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
            table = None
    if not isinstance(table, dict) or len(str(table)) > 2 * _MAX_CHARACTERS:
        raise ConfigError(
            f"""{quoted(value)} is not a table such as "{{'1': 1e-4, '5-9': 2e-5}}", """
            f"of at most {_MAX_CHARACTERS} characters."
        )
    entries = []
    for key, rate in table.items():
        if not (match := _KEY.fullmatch(str(key))):
            raise ConfigError(f"the key {quoted(key)} is not like '5', '5-9' or '5,7'.")
        ranges = [match.group(1, 2)] if match[1] else [(step, step) for step in match[0].split(",")]
        entries += [(int(first), int(last), non_negative(rate)) for first, last in ranges]
    return entries


def _rate_at(step: int, entries: list[_Entry]) -> float | None:
    return next((rate for first, last, rate in reversed(entries) if first <= step <= last), None)


def _changes(entries: list[_Entry]) -> dict[int, float]:
    """Return the steps at which the rate may change, in order, with the rate from there on."""
    edges = sorted({edge for first, last, _ in entries for edge in (first, last + 1)})
    return {edge: rate for edge in edges if (rate := _rate_at(edge, entries)) is not None}
