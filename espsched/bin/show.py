"""Draw each schedule in the terminal, with its phases, and warn of what looks like a mistake."""

import warnings

from espsched.bin.common import preview_parser, read_plan
from espsched.preview.findings import report_findings
from espsched.preview.planned import Planned, note_assumptions
from espsched.preview.summary import print_summary
from espsched.preview.trace import Trace


def main(argv: list[str]) -> int:
    plan = read_plan(preview_parser("show", __doc__), argv)
    # Warnings are held back, so that the chart does not push them off the screen.
    with warnings.catch_warnings(record=True) as held:
        warnings.simplefilter("always")
        planned = Planned.of(plan)
    traces = [Trace.of(curve, planned.length) for curve in planned.with_groups()]
    print_summary(planned, traces)
    note_assumptions(planned.curves)
    for warning in held:
        warnings.warn(warning.message, stacklevel=1)
    for trace in traces[: len(planned.curves)]:
        report_findings(trace, [str(warning.message) for warning in held])
    return 0
