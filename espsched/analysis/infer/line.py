"""From a log to the line of flags that it followed."""

import shlex
from dataclasses import dataclass, replace

import numpy as np

from espsched.analysis.check.choice import OpenCounting, judged
from espsched.analysis.infer import flag_writer
from espsched.analysis.infer.caveats import caveats
from espsched.analysis.infer.search import Found, Search, simplest_plan
from espsched.analysis.rows import Rows
from espsched.logs.columns import Role
from espsched.logs.log import Log, Series
from espsched.logs.loggers import Meaning
from espsched.logs.places import Given, Reading
from espsched.logs.readings import readings_assuming_an_epoch
from espsched.logs.resumes import in_order, source_of, whole_rows
from espsched.utils.errors import ConfigError
from espsched.utils.formatting import counted, told_apart

_MOST_READINGS = 3
_EFFORT = 36_000  # Curves that are tried at most: some seconds' worth.
_LATER_READING = 0.3  # What it costs to take a less likely reading, where a flag costs 1.


@dataclass(frozen=True)
class Inference:
    line: str
    fits: bool
    """If not, the line is the closest that was found."""
    notes: list[str]


def infer(log: Log, given: Given) -> Inference:
    """Return the simplest line of built-in schedulers with which `check` passes the log.

    Raises:
        ConfigError: The log has no usable rates.
    """
    rates, path = log.rates(), log.table.path
    if not (rates.values[np.isfinite(rates.values)] > 0).any():
        raise ConfigError(f"{path}: has no rate above 0. If it kept too few digits, log more.")
    readings, assumed = readings_assuming_an_epoch(rates, given)
    given, notes = _completed(given, rates, assumed)
    if not given.meaning:  # A value for each epoch says the same as its first update's.
        readings = [each for each in readings if each.meaning is not Meaning.FIRST]
    searches = {}
    for index, reading in enumerate(readings[:_MOST_READINGS]):
        ordered = whole_rows(rates, in_order(rates, reading, given.run.max_steps))
        if len(ordered.places.last) and not (reading.by_update_only and assumed):
            search = Search(Rows.of(rates, ordered), given.run, index * _LATER_READING)
            searches[id(search)] = search, reading, ordered
    if not searches:
        raise ConfigError(f"{path}: has no row after the start of the run.")
    found = simplest_plan([search for search, _, _ in searches.values()], _EFFORT)
    reading_flags = (
        _flags_to_pass(found, rates, given, searches[id(found.search)][1]) if found else None
    )
    if not found:
        first, reading, _ = next(iter(searches.values()))
        found = first.nearest()
        # A fit that came very close may have been rounded to the very plan.
        if (
            found
            and not first.overfits(found.model)
            and first.rows.fit(found.plan.curve("lr").value)
        ):
            reading_flags = _flags_to_pass(found, rates, given, reading)
    fits = reading_flags is not None
    if not found:
        raise ConfigError(f"{path}: no valid schedule comes near its rates.")
    search, reading, ordered = searches[id(found.search)]
    notes = [f"{path} {reading.description}", *notes, *ordered.notes]
    if fits:
        notes += caveats(found)
        if "--count-from" in (reading_flags or {}):
            notes.append("the log does not show how it counts; --count-from is for `check` only.")
    else:
        row, error = _largest_error(found)
        place = rates.place(source_of(ordered.sources, row))
        notes.append(
            f"no plan of built-ins fits the {counted(len(search.rows), 'row')}. {error}, {place}."
        )
    flags = found.flags | flag_writer.run_flags(found.plan.run) | (reading_flags or {})
    return Inference(shlex.join(flag_writer.as_words(flags)), fits, notes)


def _completed(given: Given, rates: Series, assumed: int | None) -> tuple[Given, list[str]]:
    """Add the length of an epoch if it was made up, and of the run if the log counts its epochs."""
    run, notes = given.run, []
    if assumed:
        run = replace(run, steps_per_epoch=assumed)
        notes.append(
            f"the log does not say how long an epoch is; it is taken to be "
            f"{counted(assumed, 'update')}. If you know, give --steps-per-epoch."
        )
    epochs = rates.total_of(rates.name_for(Role.EPOCH)) or rates.log.table.stated.epochs
    if epochs and run.steps_per_epoch and not run.max_steps:
        run = replace(run, max_steps=max(1, round(epochs * run.steps_per_epoch)))
    return replace(given, run=run), notes


def _flags_to_pass(
    found: Found, rates: Series, given: Given, reading: Reading
) -> dict[str, str] | None:
    """Judge the plan as `check` would. Return the flags that it needs for a pass, if any do."""
    given = replace(given, run=found.plan.run)
    logged = [(found.plan.curve("lr"), rates)]
    try:
        if judged(found.plan, logged, given, 0)[0].matches:
            return {}
    except OpenCounting as open_counting:
        return {"--count-from": str(open_counting.count_from)}
    # The length that was found may speak for another way of counting.
    return None if reading.count_from is None else {"--count-from": str(reading.count_from)}


def _largest_error(found: Found) -> tuple[int, str]:
    rows, value = found.search.rows, found.plan.curve("lr").value
    planned = np.array([sum(rows.span(row, value)) / 2 for row in range(len(rows))])
    errors = np.nan_to_num(np.abs(planned - rows.values), nan=np.inf, posinf=np.inf)
    row = int(errors.argmax())
    logged, closest = told_apart(rows.values.item(row), planned.item(row))
    share = errors[row] / planned.max() if planned.max() else np.inf
    return row, (
        f"The closest is printed. Its largest error is {errors[row]:.3g}, {100 * share:.3g}% of "
        f"its peak: logged {logged}, planned {closest}, at update {rows.update(row)}"
    )
