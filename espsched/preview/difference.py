"""Where two plans differ."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from espsched.optimizer.options import key_of
from espsched.options.plan import Curve
from espsched.preview.logs.digits import EXACT
from espsched.preview.planned import Planned, observers_in
from espsched.preview.sampling import first_where, highest, sample_updates
from espsched.preview.words import counted, number, told_apart
from espsched.utils.errors import ConfigError
from espsched.utils.names import flag_of, name_of

ALL_UP_TO = 500_000
_SAMPLE = 100_000


@dataclass(frozen=True)
class Comparison:
    lines: list[str]
    differs: bool


def compare(a: Planned, b: Planned) -> Comparison:
    """Compare every number of the optimizer that either plan has, scheduled or not."""
    length = min(a.length, b.length)
    boundaries = [phase.start for curve in a.curves + b.curves for phase in curve.phases()]
    updates = range(length) if length <= ALL_UP_TO else sample_updates(length, boundaries, _SAMPLE)
    lines = list(_settings_that_differ(a, b))
    differs = bool(lines)
    shown = [curve.key for curve in a.with_groups() + b.with_groups()]
    for key in dict.fromkeys([*shown, *_keys(a), *_keys(b)]):
        first, second = _curve(a, key), _curve(b, key)
        if first and second:
            found = _differences(first, second, updates if key in shown else range(1))
        else:  # Another optimizer or group has been named already.
            found = [f"{key} is only in {'A' if first else 'B'}."] * (key in shown)
        differs |= bool(found)
        if found or key not in shown:
            lines += found
        else:
            scope = f"all {counted(length, 'update')}" if len(updates) == length else "all samples"
            lines.append(f"{key} is the same at {scope}.")
    if len(updates) < length:
        lines.append(
            f"Sampled: {len(updates)} of {length} updates were compared, with every phase's ends "
            "among them. A brief difference between samples would be missed."
        )
    return Comparison(lines, differs)


def _settings_that_differ(a: Planned, b: Planned) -> Iterator[str]:
    if a.length != b.length:
        yield f"The runs differ in length: {a.length} updates in A, {b.length} in B."
    first, second = _settings(a), _settings(b)
    for flag in dict.fromkeys([*first, *second]):
        in_a, in_b = first.get(flag), second.get(flag)
        if in_a != in_b:
            yield f"{flag} differs: {in_a or 'not set'} in A, {in_b or 'not set'} in B."


def _settings(planned: Planned) -> dict[str, str]:
    """Return what shapes the updates and cannot be seen in any previewed curve."""
    plan = planned.plan
    settings = {"--optim": name_of(plan.optimizer)}
    settings |= {f"--group {group.name}": ",".join(group.patterns) for group in plan.groups}
    dests = ["no_decay", "layer_decay", "max_grad_norm"]
    dests += [
        action.dest for action in plan.table.optimizer if key_of(action.dest) not in plan.numbers
    ]
    settings |= {flag_of(dest): str(value) for dest in dests if (value := plan.values.get(dest))}
    for curve in planned.curves:
        if observers := observers_in(curve):
            settings[f"How {curve.key} answers to metrics"] = " and ".join(
                f"{leaf._name()}({', '.join(f'{x}={leaf.get_arg(x)}' for x in leaf._as_given)})"
                for leaf in observers
            )
    return settings


def _keys(planned: Planned) -> list[str]:
    plan = planned.plan
    in_groups = [f"{name_of(g.name)}.{number}" for g in plan.groups for number in g.bases]
    return [*plan.numbers, *in_groups]


def _curve(planned: Planned, key: str) -> Curve | None:
    try:
        return planned.curve(key)
    except ConfigError:
        return None


def _differences(a: Curve, b: Curve, updates: Sequence[int]) -> list[str]:
    floor = 1e-12 * max(a.base, b.base)  # Near 0 a cosine has no relative accuracy.

    def gap(update: int) -> float:
        first, second = a.value(update), b.value(update)
        distance = abs(first - second)
        return distance if distance > floor and distance > EXACT * max(first, second) else 0.0

    def both(update: int) -> str:
        first, second = told_apart(a.value(update), b.value(update))
        return f"{first} in A, {second} in B"

    gaps = list(map(gap, updates))
    index = next((index for index, distance in enumerate(gaps) if distance), None)
    if index is None:
        return []
    if len(updates) == 1:
        return [f"{a.key} differs: {both(0)}."]
    first = first_where(lambda n: gap(n) > 0, updates[index - 1], updates[index]) if index else 0
    widest = highest(gap, updates, gaps.index(max(gaps)))
    return [
        f"{a.key} differs at {len(gaps) - gaps.count(0)} of the {len(gaps)} updates compared.",
        f"  first at update {first}: {both(first)}",
        f"  largest difference {number(gap(widest))} at update {widest}: {both(widest)}",
    ]
