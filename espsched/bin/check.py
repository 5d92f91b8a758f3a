"""Hold a training log against the plan, and name the cause of a mismatch."""

import argparse

from espsched.bin import common
from espsched.preview.check.report import check
from espsched.preview.logs.files import stated_run, without_collector
from espsched.preview.logs.log import read_log
from espsched.preview.planned import Planned
from espsched.utils.errors import located, note
from espsched.utils.units import duration, to_updates


def get_parser() -> argparse.ArgumentParser:
    parser = common.preview_parser("check", f"{__doc__} Exit 1 if there is one.")
    parser.add_argument(
        "log_path",
        metavar="LOG",
        help="JSON Lines, CSV, trainer_state.json, TensorBoard events, or a directory with one.",
    )
    parser.add_argument(
        "--since", type=duration, default=0, help="Leave out earlier updates, as of an older plan."
    )
    common.add_log_arguments(parser)
    return parser


@without_collector()
def main(argv: list[str]) -> int:
    parser = get_parser()
    words = [word for word in common.scan_line(parser, argv) if isinstance(word, str)]
    known = stated_run(words[0]) if words else None
    planned = Planned.of(common.read_plan(parser, argv, known), known)
    args, keys = planned.plan.args, [curve.key for curve in planned.with_groups()]
    with located("--since"):
        since = to_updates(args.since, planned.run)
    log = read_log(args.log_path, keys, args.step_column, common.named_columns(args, keys))
    report = check(planned, log, args.count_from, since)
    print("\n".join(report.lines))
    is_constant = all(curve.scheduler.alias == "none" for curve in planned.curves)
    if is_constant and not report.matches and not args.like:
        note("the plan has no scheduler. If the run had one, give its flags or --config.")
    return int(not report.matches)
