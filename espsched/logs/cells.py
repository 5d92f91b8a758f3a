"""From the cells of a column to numbers, however a program or a spreadsheet wrote them."""

import re
import unicodedata
from collections.abc import Sequence
from typing import Any

_EMPTY = frozenset({"", "-", "na", "n/a", "#n/a", "none", "null"})
_SPACES = re.compile(r"[ '’\u00a0\u202f]")
_WRAPPED = re.compile(r"(?:tensor|np\.float\d+|array)\(\[?([^,\])]+)")


def is_empty(cell: Any) -> bool:
    return cell is None or cell == [] or (isinstance(cell, str) and cell.strip().lower() in _EMPTY)


def as_text(cell: Any) -> str:
    """Write a value as Python would read it. Of one value for each group, the first counts.

    >>> as_text("1,5E-03"), as_text("[0.1, 0.01]"), as_text("tensor(0.25, device='cuda:0')")
    ('1.5E-03', '0.1', '0.25')
    """
    text = str(cell[0] if isinstance(cell, list) and cell else cell).strip()
    text = text if text.isascii() else unicodedata.normalize("NFKC", text)
    if wrapped := _WRAPPED.match(text.lstrip("[")):
        return wrapped[1]
    if text.startswith("["):
        return text.strip("[]").partition(",")[0]
    return (text if "." in text else text.replace(",", ".")).replace("\u2212", "-")


def as_count(cell: Any, thousands_mark: str) -> float:
    """Read a count, which may have marks between thousands, or its total after a slash.

    >>> as_count("1.000", "."), as_count("1,000.0", ","), as_count("45/94", ",")
    (1000.0, 1000.0, 45.0)
    """
    text = _SPACES.sub("", str(cell)).partition("/")[0]
    if re.fullmatch(rf"[1-9]\d?\d?([{thousands_mark}]\d\d\d)+([.,]0+)?", text):
        text = text.replace(thousands_mark, "")
    return float(text.replace(",", "."))


def thousands_mark(counts: Sequence[Any], decimal_comma: bool) -> str:
    """Tell whether `1.000` is one or a thousand: by a `500` beside it, or else by the rates."""
    texts = [_SPACES.sub("", str(cell)) for cell in counts]
    if any(text.isdigit() for text in texts):
        for mark in ".,":
            if all(re.fullmatch(rf"\d{{1,3}}([{mark}]\d\d\d)*", text) for text in texts):
                return mark
    return "." if decimal_comma else ","


def has_decimal_comma(cells: Sequence[Any]) -> bool:
    return any(isinstance(cell, str) and "," in cell and "." not in cell for cell in cells[:1000])
