"""Draw each schedule to a file, with other plans or a training log on top."""

import argparse

from espsched.bin import common
from espsched.options.plan import Plan
from espsched.preview.figure import format_of, save_figure
from espsched.preview.logs.files import stated_run
from espsched.preview.logs.log import read_log
from espsched.preview.panels import add_log, plan_panels
from espsched.preview.planned import Planned, note_assumptions
from espsched.utils.errors import ConfigError, located, quoted
from espsched.utils.names import flag_of


def get_parser() -> argparse.ArgumentParser:
    parser = common.preview_parser("plot", __doc__)
    add = parser.add_argument
    add("-o", "--output", metavar="FILE", help="The picture to write: PNG, SVG or PDF.")
    add(
        "--vs",
        metavar="'FLAGS'",
        action="append",
        help="Another plan, as quoted flags or a config. It takes over the run and --lr unless it "
        "has its own. Repeatable.",
    )
    add("--log", metavar="FILE", help="A training log: adds the values that it used, and its loss.")
    add("--log-scale", action="store_true", help="Draw the values on a logarithmic axis.")
    add("--title", help="A title above the picture.")
    common.add_log_arguments(parser)
    return parser


def main(argv: list[str]) -> int:
    parser, argv = get_parser(), _joined(argv)
    log_path = common.value_on_line(parser, argv, "log")
    known = stated_run(log_path) if log_path else None
    planned = Planned.of(common.read_plan(parser, argv, known), known)
    args, length = planned.plan.args, planned.length
    if not args.output:
        raise ConfigError("give the picture's name, as in -o schedule.png.")
    format_of(args.output)
    plans = [("", planned), *((text, _overlay(text, planned)) for text in args.vs or ())]
    note_assumptions([curve for _, plan in plans for curve in plan.curves])
    panels = plan_panels(plans)
    if args.log:
        keys = [panel.name for panel in panels]
        columns = common.named_columns(args, keys)
        log = read_log(args.log, keys, args.step_column, columns, with_loss=True)
        add_log(panels, log, length, args.count_from)
    for name in ("step_column", "rate_column", "count_from"):
        if getattr(args, name) is not None and not args.log:
            raise ConfigError(f"{flag_of(name)} has no effect without --log FILE.")
    save_figure(panels, args.output, planned.run.steps_per_epoch, args.log_scale, args.title)
    return 0


def _joined(argv: list[str]) -> list[str]:
    """Join `--vs` to its value, which may well look like a flag."""
    words = iter(argv)
    return [f"--vs={next(words, '')}" if word == "--vs" else word for word in words]


def _overlay(text: str, first: Planned) -> Planned:
    if not text.strip():
        raise ConfigError(
            "--vs needs quoted flags or a config, as in --vs '--optim-scheduler rex'."
        )
    with located(f"--vs {quoted(text)}"):
        more = ["--ignore-unknown"] * first.plan.args.ignore_unknown
        plan = common.plan_in_word("plot", text, more, first.run)
        is_complete = plan.args.like or plan.given("lr") or plan.given("optim")
        if not is_complete and "lr" in first.plan.numbers:
            plan.args.lr = first.plan.numbers["lr"]
            plan = Plan(plan.args)
        return Planned.of(plan, first.run)
