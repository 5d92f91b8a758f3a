"""Sort plans and a log into the panels of a picture."""

from dataclasses import dataclass, field, replace

import numpy as np

from espsched.logs.history import key_points, loss_points
from espsched.logs.log import Log
from espsched.logs.places import Given
from espsched.logs.readings import readings_assuming_an_epoch, readings_of
from espsched.plan import Curve, Plan
from espsched.utils.errors import note

_LONGEST_LABEL = 90


@dataclass
class Line:
    label: str
    curve: Curve
    length: int
    colour: int = 0


@dataclass
class Logged:
    label: str
    updates: np.ndarray
    values: np.ndarray


@dataclass
class Panel:
    """One key, or the loss. The phases that are marked are those of its first line."""

    name: str
    lines: list[Line] = field(default_factory=list)
    logged: list[Logged] = field(default_factory=list)
    is_scheduled: bool = True


def plan_panels(plans: list[tuple[str, Plan]]) -> list[Panel]:
    """Return a panel for each key that any of the labelled plans has."""
    panels: dict[str, Panel] = {}
    for colour, (label, planned) in enumerate(plans):
        for curve in planned.with_groups():
            panels.setdefault(curve.key, Panel(curve.key)).lines.append(
                Line(
                    _shortened(label or curve.expression),
                    curve,
                    planned.length,
                    colour,
                )
            )
    return list(panels.values())


def add_log(panels: list[Panel], log: Log, given: Given) -> str:
    """Add the values that were used to their keys' panels, and a panel for the loss.

    Return what the rows are drawn by: "update", or "epoch" if there is no plan to tell its length.
    """
    rates, unit = log.rates(), "update"
    if any(panel.lines for panel in panels):
        reading = readings_of(rates, given)[0]
    else:
        (reading, *_), assumed = readings_assuming_an_epoch(rates, given)
        given = (
            replace(given, run=replace(given.run, steps_per_epoch=assumed)) if assumed else given
        )
        if assumed == 1:
            unit = "epoch"
        elif assumed:
            note(
                f"an epoch is taken to be {assumed} updates. If it is not, give --steps-per-epoch."
            )
    for panel in panels:
        if series := rates if panel.name == "lr" else log.series(panel.name):
            points = key_points(series, reading, given.run)
            panel.logged.append(Logged("used", points.updates, points.values))
            for line in panel.lines[:1]:
                line.label = f"planned: {line.label}"
    found = filter(None, (log.loss(validation=False), log.loss(validation=True)))
    losses = [loss_points(series, rates, reading, given.run) for series in found]
    if losses:
        logged = [Logged(loss.column, loss.updates, loss.values) for loss in losses]
        panels.append(Panel("loss", logged=logged, is_scheduled=False))
    return unit


def _shortened(label: str) -> str:
    label = " ".join(label.split())
    return label if len(label) <= _LONGEST_LABEL else label[: _LONGEST_LABEL - 3] + "..."
