"""A plan on one screen: for each key a chart, its phases and its main values."""

from collections.abc import Iterator

from rich.console import Console
from rich.table import Table
from rich.text import Text

from espsched.preview.chart import chart
from espsched.preview.planned import Planned, phases_within
from espsched.preview.trace import Trace
from espsched.preview.words import counted, number
from espsched.utils.units import Run

_WIDEST = 120
_MOST_PHASES = 30


def print_summary(planned: Planned, traces: list[Trace]) -> None:
    console = Console(highlight=False, markup=False, emoji=False)
    console.width = min(console.width, _WIDEST) if console.is_terminal else 80
    console.print(_run_line(planned.run, planned.length))
    own = {curve.key for curve in planned.curves}
    for trace in traces:
        curve = trace.curve
        follows = "" if curve.key in own else f", following {curve.scheduler.key}"
        heading = f": {curve.scheduler._expression()}, base {number(curve.base, 6)}{follows}"
        console.print()
        console.print(Text.assemble((curve.key, "bold"), heading))
        if curve.key in own:
            ascii_only = not console.encoding.startswith("utf")
            console.out(chart(trace.updates, trace.values, console.width, ascii_only), style="cyan")
            console.print()
            _print_table(console, _phase_table(trace, planned.run))
            console.print()
        console.print("  ".join(_main_values(trace)))


def _run_line(run: Run, length: int) -> str:
    parts = [counted(length, "update")]
    if run.steps_per_epoch:
        epochs = length / run.steps_per_epoch
        parts.append(f"{epochs:.6g} epoch{'s' * (epochs != 1)} of {run.steps_per_epoch}")
    if run.tokens_per_step:
        parts.append(f"{length * run.tokens_per_step:,} tokens")
    return "run: " + ", ".join(parts)


def _phase_table(trace: Trace, run: Run) -> Table:
    per_epoch, length, value = run.steps_per_epoch, trace.length, trace.curve.value
    table = Table(box=None, pad_edge=False, header_style="dim")
    for name in ("phase", "updates", "percent", *["epochs"] * bool(per_epoch), "first", "last"):
        table.add_column(name, overflow="fold", no_wrap=name in ("percent", "first", "last"))
    phases = phases_within(trace.curve, length)
    for (start, name), end in phases[:_MOST_PHASES]:
        table.add_row(
            name,
            f"{start}-{end - 1}",
            f"{_share(100 * start / length)}-{_share(100 * end / length)}%",
            *([f"{_share(start / per_epoch)}-{_share(end / per_epoch)}"] if per_epoch else []),
            number(value(start)),
            number(value(end - 1)),
        )
    if len(phases) > _MOST_PHASES:
        table.add_row(f"and {len(phases) - _MOST_PHASES} more")
    return table


def _share(amount: float) -> str:
    """Write an amount without an exponent, whose minus would read as the dash of a range.

    >>> _share(0.00002), _share(33.3333), _share(99.9996), _share(25000.0)
    ('0.00002', '33.33', '99.9996', '25000')
    """
    texts = (f"{amount:.{decimals}f}" for decimals in range(2, 20))
    text = next((t for t in texts if float(t) not in (0, 100) or float(t) == amount), "0.0")
    return text.rstrip("0").rstrip(".")


def _print_table(console: Console, table: Table) -> None:
    for line in console.render_lines(table, pad=False):
        text = Text.assemble(*((segment.text, segment.style or "") for segment in line))
        text.rstrip()
        console.print(text)


def _main_values(trace: Trace) -> Iterator[str]:
    peak = trace.peak()
    yield f"first {number(trace.values[0])}"
    yield f"peak {number(trace.curve.value(peak))} at {peak}"
    yield f"last {number(trace.values[-1])}"
    yield f"mean {'~' * trace.is_sampled}{number(trace.mean())}"
