"""Print the value of each scheduled key at each update."""

import json

from espsched.bin.common import command_parser
from espsched.options.parse import read_args
from espsched.options.plan import Plan
from espsched.utils.errors import located
from espsched.utils.units import UnknownLength, durations, to_updates


def main(argv: list[str]) -> int:
    parser = command_parser("values", __doc__)
    parser.add_argument("--at", type=durations, help="Only these updates, as in 0,1,50%%.")
    parser.add_argument("--format", choices=["csv", "json"], default="csv", help="The format.")
    args = read_args(parser, argv, skip_foreign_keys=True)
    plan = Plan(args)
    run = plan.run()
    curves = plan.curves(run)
    if args.at is None and run.max_steps is None:
        raise UnknownLength(f"which updates? Give --at, or {UnknownLength.WHAT_WOULD_DO}.")
    with located("--at"):
        steps = [to_updates(n, run) for n in args.at] if args.at else range(run.max_steps or 0)
    header = ["step", *(curve.key for curve in curves)]
    rows = ([n, *(curve.value(n) for curve in curves)] for n in steps)
    if args.format == "json":
        print(json.dumps([dict(zip(header, row, strict=True)) for row in rows]))
        return 0
    print(",".join(header))
    for row in rows:
        print(",".join(map(repr, row)))
    return 0
