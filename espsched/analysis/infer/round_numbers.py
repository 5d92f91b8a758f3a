"""The round values near an estimate, and what each costs in a line."""

import math
from collections.abc import Iterator
from decimal import ROUND_CEILING, ROUND_FLOOR, Context, Decimal

from espsched.analysis.infer.families import Kind
from espsched.analysis.infer.model import Model, Pin

DIGIT_COST = 0.4  # What a digit costs, where a flag costs 1.


def digits(number: float) -> int:
    """Count the significant digits.

    >>> digits(0.0025), digits(30000), digits(0)
    (2, 1, 0)
    """
    return len(Decimal(repr(float(number))).normalize().as_tuple().digits) if number else 0


def round_neighbours(estimate: float, most_digits: int = 13) -> list[float]:
    """Return the round numbers on either side, ever less round."""
    if not math.isfinite(estimate):
        return []
    contexts = (
        Context(n, way) for n in range(1, most_digits + 1) for way in (ROUND_FLOOR, ROUND_CEILING)
    )
    return list(
        dict.fromkeys(float(context.create_decimal(repr(estimate))) for context in contexts)
    )


def number_text(number: float) -> str:
    return f"{number:.15g}"


def stated_cost(count: float) -> float:
    return 1 + DIGIT_COST * count


def plain_digits(number: float) -> float:
    """A last 5 is rounder than other digits, and the nines of 0.999 are as good as one."""
    if 0.9 < number < 1:
        return digits(round(1 - number, 15)) + 0.5
    return digits(number) - 0.3 * (f"{number:.14e}".partition("e")[0].rstrip("0")[-1] == "5")


def number_pins(estimate: float, usual: tuple[float, ...]) -> Iterator[tuple[float, Pin]]:
    for number in (*usual, *round_neighbours(estimate)):
        if number > 0:
            yield number, Pin(number, number_text(number), stated_cost(plain_digits(number)))


def level_pins(
    estimate: float, usual: tuple[float, ...], base: float
) -> Iterator[tuple[float, Pin]]:
    yield 0, Pin(0.0, "0", stated_cost(-1))
    for share in (*usual, *round_neighbours(estimate)):
        if share > 0:
            count = plain_digits(share) - 0.5 * (share in usual)
            yield share, Pin(share, f"{number_text(share)}x", stated_cost(count))
    for value in round_neighbours(estimate * base, 4):
        if 0 < value < base:
            share_of = lambda v, value=value: value / v["lr"]  # noqa: E731
            yield (
                value / base,
                Pin(share_of, number_text(value), stated_cost(plain_digits(value) + 0.1)),
            )


def duration_pins(
    estimate: float, usual: tuple[float, ...], kind: Kind, model: Model, landmarks: list[float]
) -> Iterator[tuple[float, Pin]]:
    length, epoch = model.run.max_steps, model.run.steps_per_epoch or 1
    goes_by_epoch = any(p.interval == epoch or p.family.alias == "multistep" for p in model.parts)
    counts = {n: plain_digits(n) for n in round_neighbours(estimate) if n.is_integer()}
    counts |= {
        float(n): digits(n) for n in (math.floor(estimate), math.ceil(estimate)) if n not in counts
    }

    def offer(updates: float, count: float) -> None:
        if math.isfinite(updates) and abs(updates - round(updates)) < 1e-6:
            counts[round(updates)] = min(count, counts.get(round(updates), math.inf))

    for updates in (*usual, *landmarks):
        offer(updates, 0.8 if updates else -1)
    if estimate >= 16:
        offer(2 ** round(math.log2(estimate)), 2.2)
    for share in round_neighbours(estimate / length, 2) if length else ():
        for rounded in (math.ceil, math.floor):
            offer(rounded(round(share * (length or 0), 6)), plain_digits(share) + 0.9)
    in_epochs = {
        n * epoch: n for n in round_neighbours(estimate / epoch, 4) if n.is_integer() and epoch > 1
    }
    for updates, epochs in in_epochs.items():
        offer(updates, plain_digits(epochs) - 0.1)
    for updates, count in counts.items():
        if updates >= {Kind.PERIOD: 1, Kind.DURATION: 0}.get(kind, -math.inf) and updates < 1e18:
            spare = digits(updates) - digits(in_epochs[updates]) if updates in in_epochs else -1
            is_epochs = updates and spare >= (0 if goes_by_epoch else 1)
            text = f"{in_epochs[updates]:.0f}ep" if is_epochs else f"{updates:.0f}"
            yield updates, Pin(float(updates), text, stated_cost(count))
