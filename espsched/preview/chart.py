"""A curve as lines of text."""

import math
from collections.abc import Sequence

import plotille

from espsched.utils.formatting import compact, number

_HEIGHT = 9
_BLANK = "\u2800"  # A Braille cell without dots, which not every font draws as wide as a space.
_ASCII = str.maketrans("┤│└─┬", "+|+-+")


def chart(updates: Sequence[int], values: Sequence[float], width: int, ascii_only: bool) -> str:
    """Draw a curve from update 0 to the end of the run, with its axis from 0 up."""
    top, end = max(values) or 1.0, updates[-1] + 1
    labels = {0: number(top, 3), _HEIGHT // 2: number(top / 2, 3), _HEIGHT - 1: "0"}
    margin = max(8, *map(len, labels.values()))
    columns = max(10, width - margin - 2)
    lines = [
        f"{labels.get(row, ''):>{margin}} {'┤' if row in labels else '│'}{line}".rstrip()
        for row, line in enumerate(_draw(updates, values, top, columns, ascii_only))
    ]
    lines += [" " * (margin + 1) + line for line in _axis(end, columns)]
    text = "\n".join(lines)
    return text.translate(_ASCII) if ascii_only else text


def _draw(
    updates: Sequence[int], values: Sequence[float], top: float, columns: int, ascii_only: bool
) -> list[str]:
    # The canvas is measured in its own dots, two by four to a character.
    across, up = 2 * columns, 4 * _HEIGHT
    canvas = plotille.Canvas(columns, _HEIGHT, xmax=across, ymax=up)
    end = updates[-1] + 1
    dots = [
        (min(across - 1, update * across // end), round(value / top * (up - 1)))
        for update, value in zip(updates, values, strict=True)
    ]
    dots.append((across - 1, dots[-1][1]))
    for before, after in set(zip(dots, dots[1:], strict=False)):
        canvas.line(*before, *after)
    lines = canvas.plot(linesep="\n").replace(_BLANK, " ").split("\n")
    if ascii_only:
        return ["".join(" " if cell == " " else "*" for cell in line) for line in lines]
    return lines


def _axis(end: int, columns: int) -> list[str]:
    rule, labels = ["└", *"─" * columns], ""
    for tick in range(0, end + 1, _tick_distance(end, most=max(1, columns // 12))):
        column, label = 1 + min(columns - 1, tick * columns // end), compact(tick)
        rule[column] = "┬"
        start = min(column - len(label) // 2, columns + 1 - len(label))
        if start > len(labels):
            labels = labels.ljust(start) + label
    return ["".join(rule), labels]


def _tick_distance(end: int, most: int) -> int:
    unit = 10 ** max(0, math.floor(math.log10(end / most)))
    return next(unit * factor for factor in (1, 2, 5, 10) if end <= unit * factor * most)
