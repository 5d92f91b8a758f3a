"""Sort plans and a log into the panels of a picture."""

from espsched.preview.figure import Line, Logged, Panel
from espsched.preview.logs.counting import counting_of
from espsched.preview.logs.log import Log, Series
from espsched.preview.planned import Planned

_LONGEST_LABEL = 90


def plan_panels(plans: list[tuple[str, Planned]]) -> list[Panel]:
    """Return a panel for each key that any of the labelled plans has."""
    panels: dict[str, Panel] = {}
    for colour, (label, planned) in enumerate(plans):
        for curve in planned.with_groups():
            panels.setdefault(curve.key, Panel(curve.key)).lines.append(
                Line(
                    _shortened(label or curve.scheduler._expression()),
                    curve,
                    planned.length,
                    colour,
                )
            )
    return list(panels.values())


def add_log(panels: list[Panel], log: Log, max_steps: int, count_from: int | None) -> None:
    """Add the values that were used to their keys' panels, and a panel for the loss."""
    rates = log.series("lr")
    if rates is None:
        raise log.without_rates()
    if count_from is None:
        counting = counting_of(log.table, rates.steps, max_steps)
        count_from = counting.first_step if counting else 0

    def logged(label: str, series: Series) -> Logged:
        return Logged(label, [step - count_from for step in series.steps], series.values)

    for panel in panels:
        if series := rates if panel.name == "lr" else log.series(panel.name):
            panel.lines[0].label = f"planned: {panel.lines[0].label}"
            panel.logged.append(logged("used", series))
    if losses := [logged(series.column, series) for series in log.losses()]:
        panels.append(Panel("loss", logged=losses))


def _shortened(label: str) -> str:
    label = " ".join(label.split())
    return label if len(label) <= _LONGEST_LABEL else label[: _LONGEST_LABEL - 3] + "..."
