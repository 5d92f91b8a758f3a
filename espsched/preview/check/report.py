"""Check every key that a log holds, and say how it went."""

from collections.abc import Iterator
from dataclasses import dataclass

from espsched.preview.check.plateau import plateaus_in
from espsched.preview.check.verdict import Verdict
from espsched.preview.logs.counting import Counting, counting_of
from espsched.preview.logs.log import Log, Series
from espsched.preview.planned import Planned, observers_in
from espsched.preview.words import counted, told_apart
from espsched.utils.errors import ConfigError, note


@dataclass(frozen=True)
class Report:
    lines: list[str]
    matches: bool


def check(planned: Planned, log: Log, count_from: int | None = None, since: int = 0) -> Report:
    found = [(curve, log.series(curve.key)) for curve in planned.with_groups()]
    rates = found[0][1]
    if rates is None:
        raise log.without_rates()

    def judge(first_step: int) -> list[Verdict]:
        return [Verdict.of(planned, c, series, first_step, since) for c, series in found if series]

    counting = counting_of(log.table, rates.steps, planned.run.max_steps)
    if count_from is not None:
        counting = Counting(count_from, "as --count-from says")
    if counting:
        verdicts = judge(counting.first_step)
    else:
        counting, verdicts = _either_way(rates, judge(0), judge(1))
    for curve, series in found:
        if not series and curve in planned.curves:
            note(
                f"{curve.key} is not checked: the log has no such column. If it has another name, "
                f"give --rate-column {curve.key}=NAME."
            )
    for message in dict.fromkeys(verdicts[0].notes):
        note(message)
    lines = [f"{log.table.path} counts steps from {counting.first_step}, {counting.reason}."]
    for verdict in verdicts:
        lines += _mismatch(verdict) if verdict.misses else _match(verdict)
    matches = not any(verdict.misses for verdict in verdicts)
    if not matches and count_from is None:
        lines += _other_counting(log, counting.first_step, verdicts[0])
    return Report(lines, matches)


def _either_way(rates: Series, *ways: list[Verdict]) -> tuple[Counting, list[Verdict]]:
    """Judge a log that does not show how it counts, unless the verdict would hang on that."""
    matches = [not any(verdict.misses for verdict in way) for way in ways]
    if matches[0] != matches[1]:
        fitting = matches.index(True)
        raise ConfigError(
            f"{rates.table.path}: its steps, {min(rates.steps)} to {max(rates.steps)}, do not show "
            f"whether the first update is step 0 or step 1. If it is step {fitting}, the log "
            "matches the plan; if not, it is off by one update. Say which with --count-from 0 or "
            "--count-from 1."
        )
    explained = [any(verdict.misses and verdict.causes for verdict in way) for way in ways]
    first_step = int(explained == [False, True])
    reason = "or from 1, which gives the same" if matches[0] else "it seems (see --count-from)"
    return Counting(first_step, reason), ways[first_step]


def _extent(verdict: Verdict) -> str:
    first, last = verdict.rows.updates[0], verdict.rows.updates[-1]
    length = verdict.planned.run.max_steps
    of_run = f" of {length}" if length else ""
    return f"updates {first} to {last}{of_run}, at {verdict.series.precision[1]}"


def _name(verdict: Verdict) -> str:
    key, column = verdict.curve.key, verdict.series.column
    return key if key == column else f"{key} (logged as {column!r})"


def _match(verdict: Verdict) -> Iterator[str]:
    rows, drops, length = verdict.rows, verdict.followed.drops, verdict.planned.run.max_steps
    yield f"{_name(verdict)} matches the plan in {counted(len(rows), 'row')}: {_extent(verdict)}."
    if drops:
        listed = ", ".join(map(str, drops[:10])) + ", ..." * (len(drops) > 10)
        yield (
            f"  plateau dropped {counted(len(drops), 'time')}, by update {listed}. The size of "
            "each drop is checked; whether the metric called for it is not."
        )
    if length and rows.updates[-1] > length:
        yield f"  The log goes on past the end of the planned run, to update {rows.updates[-1]}."
    if not drops and verdict.hides_a_shift():
        yield "  These rows and digits are too few to show a shift by one update."


def _mismatch(verdict: Verdict) -> Iterator[str]:
    rows, misses, series = verdict.rows, verdict.misses, verdict.series
    bad, source = misses[0], rows.sources[misses[0]]
    logged, planned = told_apart(rows.values[bad], verdict.followed.expected)
    yield (
        f"{_name(verdict)} differs from the plan in {len(misses)} of {counted(len(rows), 'row')}: "
        f"{_extent(verdict)}."
    )
    update, step = rows.updates[bad], series.steps[source]
    at = f"step {step}" + (f" (update {update})" if update != step else "")
    yield f"  First at {at}, {series.place(source)}: logged {logged}, planned {planned}."
    if len(verdict.causes) == 1:
        yield f"  Cause: {verdict.causes[0]}"
    elif verdict.causes:
        yield "  The log fits each of these causes, and cannot tell them apart:"
        yield from (f"  - {cause}" for cause in verdict.causes)
    else:
        yield "  None of the usual causes fits the log."
        if misses[-1] + 1 < len(rows):
            again = rows.updates[misses[-1] + 1]
            yield (
                f"  It follows the plan from update {again} on. If the plan was changed at a "
                f"resume, give --since {again}."
            )
        if len(observers_in(verdict.curve)) > len(plateaus_in(verdict.curve)):
            yield "  The plan depends on metrics, and was taken as if it had observed none."


def _other_counting(log: Log, first_step: int, rates: Verdict) -> Iterator[str]:
    """Mention the other way of counting, if the log leaves room for it and would then match."""
    if not rates.misses or not rates.fits_shifted(1 if first_step else -1):
        return
    if log.table.writer == "transformers":
        yield "transformers 4.46 logged the next update's rate; for such a log give --count-from 0."
    elif first_step:
        yield "If step N is meant to hold the rate that follows N updates, give --count-from 0."
    elif log.table.writer != "fairseq" and rates.rows.updates[-1] == rates.planned.run.max_steps:
        yield "If step N is meant to hold the rate of the Nth update, give --count-from 1."
