"""Curves as rows of text, a few at a time, so that a run of any length streams."""

import csv
import io
import json
from collections.abc import Iterator, Sequence

from espsched.options.plan import Curve

_ROWS_AT_ONCE = 1000


def _batches(curves: list[Curve], updates: Sequence[int]) -> Iterator[list[tuple[float, ...]]]:
    for start in range(0, len(updates), _ROWS_AT_ONCE):
        steps = updates[start : start + _ROWS_AT_ONCE]
        yield list(zip(steps, *(map(curve.value, steps) for curve in curves), strict=True))


def _header(curves: list[Curve]) -> list[str]:
    return ["step", *(curve.key for curve in curves)]


def as_csv(curves: list[Curve], updates: Sequence[int]) -> Iterator[str]:
    header = [_header(curves)]
    for rows in _batches(curves, updates):
        text = io.StringIO()
        csv.writer(text, lineterminator="\n").writerows([*header, *rows])
        header = []
        yield text.getvalue()


def as_json(curves: list[Curve], updates: Sequence[int]) -> Iterator[str]:
    header, opening = _header(curves), "[\n"
    for rows in _batches(curves, updates):
        yield opening + ",\n".join(json.dumps(dict(zip(header, row, strict=True))) for row in rows)
        opening = ",\n"
    yield "\n]\n"
