"""How many digits a log kept, and so how far each value may lie from the true one."""

import math
import operator
import re
import struct
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from espsched.preview.logs.cells import as_text

_NUMBER = re.compile(r"[+-]?(\d*)\.?(\d*)(?:[eE]([+-]?\d{1,3}))?")
_SAMPLE = 4000
EXACT = 1e-9  # Two ways to compute one formula differ by less than this.
_FLOAT32 = 2.0**-23
_FEWEST_DIGITS = 3


@dataclass(frozen=True)
class Digits:
    """The most significant digits, and the most decimal places, that any value has.

    A writer fixes one of the two (`%.3e`, `%.6f`). For every value that one is the coarser bound.
    """

    significant: int
    decimals: int

    def rounding(self, value: float) -> float:
        """Return half a unit of the last digit that `value` kept."""
        last = -self.decimals
        if value:
            last = max(last, math.floor(math.log10(abs(value))) - self.significant + 1)
        return 0.5 * 10.0**last

    def roundings(self, values: Sequence[float]) -> Iterator[float]:
        """Do the same for many values, quickly."""
        decades = [0.0, *(float(f"1e{power}") for power in range(-99, 100))]
        by_decade = [0.0, *map(self.rounding, decades)]
        return (by_decade[bisect_right(decades, abs(value))] for value in values)


def measure(texts: Sequence[str]) -> Digits:
    """Measure numbers that one writer wrote in one format.

    >>> measure(["0.000125", "0.001000"])
    Digits(significant=4, decimals=6)
    """
    significant, decimals, padded, mantissas = 0, -400, False, set()
    for text in texts:
        if match := _NUMBER.fullmatch(text):
            whole, fraction, exponent = match.groups()
            if fraction == "0" and not exponent:  # Python's way to write a whole number
                fraction = ""
            digits = (whole + fraction).lstrip("0")
            if exponent and not digits:  # 0.00e+00 is 0 exactly.
                continue
            significant = max(significant, len(digits))
            decimals = max(decimals, len(fraction) - int(exponent or 0))
            padded = padded or fraction.endswith("0")
            mantissas.add(digits)
    if padded:
        return Digits(max(significant, 1), decimals)
    # 0.1, 0.01 and 0.001 are short because they are round, not because they were rounded.
    if significant < _FEWEST_DIGITS and len(mantissas) < 5:
        return Digits(_FEWEST_DIGITS, 400)
    return Digits(significant, decimals)


def tolerances(cells: Sequence[Any], values: Sequence[float]) -> tuple[list[float], str]:
    """Return how far each value may be off, and the log's precision in words."""
    finite = [row for row in _sample(values) if math.isfinite(values[row])]
    texts = {row: as_text(cells[row]) for row in finite}
    # A spreadsheet writes 0.000285714 beside 2.86E-05: two formats in one column.
    scientific = [text for text in texts.values() if "E" in text]
    digits = measure([text for text in texts.values() if "E" not in text] or scientific)
    scientific_digits = measure(scientific) if scientific else digits

    def rounding(row: int) -> float:
        value = values[row]
        if not math.isfinite(value):
            return 0.0
        in_e = scientific and "E" in str(cells[row])
        return (scientific_digits if in_e else digits).rounding(value)

    in_float32 = all(abs(_to_float32(values[row]) - values[row]) <= rounding(row) for row in finite)
    relative = _FLOAT32 if in_float32 else EXACT
    # Near 0 a cosine has no relative accuracy.
    floor = 1e-12 * max((abs(values[row]) for row in finite), default=0.0)
    bounds = [abs(value) * relative + floor if math.isfinite(value) else 0.0 for value in values]
    if digits.significant > 12 and not scientific:
        return bounds, "float32 precision" if in_float32 else "full precision"
    if digits == scientific_digits:
        roundings = digits.roundings(values)
    else:
        roundings = map(rounding, range(len(values)))
    bounds = list(map(operator.add, bounds, roundings))
    kept = min(digits.significant, scientific_digits.significant)
    return bounds, f"{kept} digit{'s' * (kept != 1)}"


def _sample(values: Sequence[float]) -> list[int]:
    """Choose rows from all over the log, with its largest and smallest values."""
    rows = range(len(values))
    smallest = min(filter(None, values), default=values[0])
    extremes = [values.index(smallest), values.index(max(values))]
    # An odd stride, so as not to meet round steps only, whose values are round too.
    return [*rows[:100], *rows[:: len(values) // _SAMPLE * 2 + 1], *extremes]


def _to_float32(value: float) -> float:
    return struct.unpack("f", struct.pack("f", value))[0] if abs(value) < 1e38 else value
