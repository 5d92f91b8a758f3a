"""Record what a release does with random plans, for test_released.py.

Run it with that release first on the path, and name the file after the release's commit:

    PYTHONPATH=CHECKOUT_OF_THE_RELEASE:test python test/released/record.py COMMIT.json.xz
"""

import base64
import json
import lzma
import pickle
import sys
import warnings

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from plans import RUN_LENGTH, built, plans

import espsched

COUNT = 300


def history(scheduler, stop):
    """Return each group's rate and decay at each update until `stop`, with a metric after each."""
    rows = []
    for n in range(scheduler.last_epoch, stop):
        rows.append([[g["lr"], g["weight_decay"]] for g in scheduler.optimizer.param_groups])
        scheduler.step()
        scheduler.observe(n * 7 % 5)
    return rows


def record(flags, stop):
    args = espsched.parse_args(argv=flags)
    scheduler = built(args)[2]
    values = history(scheduler, stop)
    state, groups = scheduler.state_dict(), scheduler.optimizer.state_dict()
    pickled = base64.b64encode(pickle.dumps(scheduler)).decode() if stop % 8 == 3 else None
    return {
        "flags": flags,
        "args": vars(args),
        "pickled_args": base64.b64encode(pickle.dumps(args)).decode(),
        "pickled_scheduler": pickled,
        "scheduler_state": state,
        "optimizer_state": groups,
        "values": values + history(scheduler, RUN_LENGTH),
    }


if __name__ == "__main__":
    records = {}

    @settings(
        max_examples=2 * COUNT,
        derandomize=True,
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )
    @given(plans(), st.integers(0, RUN_LENGTH - 1))
    def draw(flags, stop):
        if len(records) < COUNT:
            records[flags] = record(flags, stop)

    warnings.simplefilter("ignore")
    draw()
    with lzma.open(sys.argv[1], "wt") as file:
        json.dump(list(records.values()), file)
