"""Numbers as people write them, and option types that check their range."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any, Generic, TypeVar

from espsched.utils.errors import BadValue, quoted

T = TypeVar("T")

LARGEST_COUNT = 10**18
# The digits are bounded because exact arithmetic on 1e999999999 would not end.
_DECIMAL = re.compile(r"[+-]?(\d{1,40}\.?\d{0,340}|\.\d{1,340})(e[+-]?\d{1,3})?", re.I | re.A)


@dataclass(frozen=True)
class OptionType(Generic[T]):
    """An argparse `type` that takes Python values as well as text, and its own results again.

    `resolve(value, units)` turns a parsed value that still has a unit into a plain number.
    """

    name: str
    parse: Callable[[str], T]
    resolve: Callable[[Any, Any], Any] | None = None
    is_count: bool = False

    def __call__(self, value: object) -> T:
        return self.parse(as_text(value).strip())

    @property
    def __name__(self) -> str:
        return self.name


def is_list(value: object) -> bool:
    """Whether a value holds several: any sequence or array, but not text."""
    is_sequence = isinstance(value, Sequence) and not isinstance(value, str | bytes)
    return is_sequence or bool(getattr(value, "ndim", False))


def as_text(value: Any) -> str:
    """Write a value as it would stand on a command line.

    >>> as_text([(0, "0x"), ("10%", 1e-3)])
    '0:0x,10%:0.001'
    """
    if isinstance(value, Mapping):
        value = list(value.items())
    if is_list(value):
        return ",".join(
            ":".join(map(as_text, item)) if is_list(item) else as_text(item) for item in value
        )
    return str(value).lower() if isinstance(value, bool) else str(value)


def decimal(text: str, expected: str = "a number") -> Fraction:
    """Read a decimal number exactly.

    >>> decimal("2_500.0e1")
    Fraction(25000, 1)
    """
    plain = re.sub(r"(?<=\d)_(?=\d)", "", text.strip())
    if _DECIMAL.fullmatch(plain):
        return Fraction(plain)
    hint = ""
    if re.fullmatch(r"[+-]?\d+(,\d+)+(e[+-]?\d+)?", plain, re.I):
        hint = " Write decimals with a point, and no comma between thousands."
    raise BadValue(f"{quoted(text)} is not {expected}.{hint}")


def round_half_up(number: Fraction) -> int:
    return math.floor(number + Fraction(1, 2))


def _real(text: str) -> float:
    try:
        return float(decimal(text, "a finite number"))
    except OverflowError:
        raise BadValue(f"{quoted(text)} is too large.") from None


def _integer(text: str) -> int:
    number = decimal(text, "a whole number")
    if number.denominator != 1:
        raise BadValue(f"{quoted(text)} is not a whole number.")
    return int(number)


def _boolean(text: str) -> bool:
    if text.lower() not in ("true", "yes", "on", "1", "false", "no", "off", "0"):
        raise BadValue(f"{quoted(text)} is neither true nor false.")
    return text.lower() in ("true", "yes", "on", "1")


def restricted(kind: OptionType[T], rule: str, holds: Callable[[Any], bool]) -> OptionType[T]:
    """Return `kind`, narrowed to the values for which `holds` is true."""

    def parse(text: str) -> T:
        value = kind.parse(text)
        if not holds(value):
            raise BadValue(f"{quoted(text)} must be {rule}.")
        return value

    return replace(kind, parse=parse)


real = OptionType("number", _real)
number = OptionType("number", lambda text: int(x) if (x := _real(text)).is_integer() else x)
integer = OptionType("count", _integer, is_count=True)
boolean = OptionType("boolean", _boolean)
positive = restricted(real, "above 0", lambda x: x > 0)
non_negative = restricted(real, "0 or more", lambda x: x >= 0)
below_one = restricted(real, "at least 0 and below 1", lambda x: 0 <= x < 1)
up_to_one = restricted(real, "above 0 and at most 1", lambda x: 0 < x <= 1)
count = restricted(integer, "from 0 to 1e18", lambda n: 0 <= n <= LARGEST_COUNT)
positive_count = restricted(integer, "from 1 to 1e18", lambda n: 1 <= n <= LARGEST_COUNT)


def whole_if_possible(number: Any) -> Any:
    """Return a whole number as an int, which a plug-in may use as an index."""
    return int(number) if number == int(number) else number
