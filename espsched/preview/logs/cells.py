"""From the cells of a column to numbers, however a program or a spreadsheet wrote them."""

import re
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from espsched.utils.errors import ConfigError, quoted
from espsched.utils.numbers import LARGEST_COUNT

T = TypeVar("T")
Place = Callable[[int], str]

EMPTY = frozenset({"", "-", "na", "n/a", "#n/a", "none", "null"})
_SPACES = re.compile(r"[ '’\u00a0\u202f]")


def is_empty(cell: Any) -> bool:
    return cell is None or cell == [] or (isinstance(cell, str) and cell.strip().lower() in EMPTY)


def as_text(cell: Any) -> str:
    """Write a value as Python would read it. Of one value for each group, the first counts.

    >>> as_text("1,5E-03"), as_text("[0.1, 0.01]")
    ('1.5E-03', '0.1')
    """
    text = str(cell[0] if isinstance(cell, list) and cell else cell).strip()
    if text.startswith("["):
        return text.strip("[]").partition(",")[0]
    return (text if "." in text else text.replace(",", ".")).replace("\u2212", "-")


def to_values(cells: Sequence[Any], place: Place, column: str) -> list[float]:
    if bool not in set(map(type, cells)):
        try:
            return list(map(float, cells))
        except (ValueError, TypeError, OverflowError):
            pass
    return _convert(cells, lambda cell: float(as_text(cell)), place, column, "a number")


def to_steps(cells: Sequence[Any], place: Place, column: str, decimal_comma: bool) -> list[int]:
    """Read whole numbers, which may be written as floats or with marks between thousands."""
    if set(map(type, cells)) <= {int, str}:
        try:
            steps = list(map(int, cells))
            if min(steps) >= 0 and max(steps) <= LARGEST_COUNT:
                return steps
        except ValueError:
            pass
    mark = _thousands_mark([_SPACES.sub("", str(cell)) for cell in cells], decimal_comma)
    grouped = re.compile(rf"[1-9]\d?\d?([{mark}]\d\d\d)+([.,]0+)?")

    def whole(cell: Any) -> int:
        text = _SPACES.sub("", str(cell))
        if grouped.fullmatch(text):
            text = text.replace(mark, "")
        number = float(text.replace(",", "."))
        if not (0 <= number <= LARGEST_COUNT and number.is_integer()):
            raise ValueError
        return int(number)

    return _convert(cells, whole, place, column, "a step: a whole number, 0 or more")


def _thousands_mark(steps: list[str], decimal_comma: bool) -> str:
    """Tell whether `1.000` is one or a thousand: by a `500` beside it, or else by the rates."""
    if any(step.isdigit() for step in steps):
        for mark in ".,":
            if all(re.fullmatch(rf"\d{{1,3}}([{mark}]\d\d\d)*", step) for step in steps):
                return mark
    return "." if decimal_comma else ","


def _convert(
    cells: Sequence[Any], convert: Callable[[Any], T], place: Place, column: str, expected: str
) -> list[T]:
    numbers: list[T] = []
    try:
        for cell in cells:
            numbers.append(convert(cell))
    except ValueError:
        cell = cells[len(numbers)]
        found = "is empty, but needs" if is_empty(cell) else f"holds {quoted(cell)}, which is not"
        raise ConfigError(f"{place(len(numbers))}: {quoted(column)} {found} {expected}.") from None
    return numbers
