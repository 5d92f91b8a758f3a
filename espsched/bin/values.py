"""Print the value of each scheduled key at each update."""

import sys

from espsched.bin.common import preview_parser, read_plan
from espsched.preview.planned import Planned, note_assumptions
from espsched.preview.values import as_csv, as_json
from espsched.utils.errors import located
from espsched.utils.units import UnknownLength, durations, to_updates


def main(argv: list[str]) -> int:
    parser = preview_parser("values", __doc__)
    parser.add_argument("--at", type=durations, help="Only these updates, as in 0,1,50%%.")
    parser.add_argument("--format", choices=["csv", "json"], default="csv", help="The format.")
    planned = Planned.of(read_plan(parser, argv))
    args, run = planned.plan.args, planned.run
    if args.at is None and run.max_steps is None:
        raise UnknownLength(f"which updates? Give --at, or {UnknownLength.WHAT_WOULD_DO}.")
    with located("--at"):
        updates = [to_updates(n, run) for n in args.at] if args.at else range(planned.length)
    note_assumptions(planned.curves)
    write = as_json if args.format == "json" else as_csv
    sys.stdout.writelines(write(planned.curves, updates))
    return 0
