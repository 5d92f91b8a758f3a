"""Whether a log calls the first update step 0 or step 1.

The rates have no say in this: a log that is off by one update would fit the other way of counting.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from espsched.preview.logs.columns import is_lightning
from espsched.preview.logs.table import Table


@dataclass(frozen=True)
class Counting:
    first_step: int
    reason: str


def counting_of(table: Table, steps: Sequence[int], max_steps: int | None) -> Counting | None:
    """Return how the log counts, or None if neither its format nor its steps tell."""
    if table.writer == "transformers":
        return Counting(1, "as transformers does")
    if table.writer == "Lightning" or any(map(is_lightning, table.names)):
        return Counting(0, "as Lightning does")
    if table.writer == "fairseq" or {"ups", "gnorm"} <= table.names.keys():
        return Counting(0, "since fairseq logs the rate of the coming update")
    first, last = min(steps), max(steps)
    if first == 0:
        return Counting(0, "since it has a step 0")
    stride = min((step for step in steps if step > first), default=first) - first
    signs = []
    if last == max_steps:
        signs.append(Counting(1, f"since it ends at step {last}, the length of the run"))
    if first == 1 and stride != 2:
        signs.append(Counting(1, "since it starts at step 1"))
    if last + 1 == max_steps:
        signs.append(Counting(0, f"since it ends at step {last}, one below the length of the run"))
    if first + 1 == stride > 2:
        signs.append(Counting(0, f"since it logs steps {first}, {first + stride}, and so on"))
    if len({sign.first_step for sign in signs}) == 1:
        return signs[0]
    return _by_name(table)


def _by_name(table: Table) -> Counting | None:
    file = Path(table.path)
    is_ours = file.name == "log.jsonl" and (file.parent / "config.yaml").exists()
    if is_ours and {"step", "loss", "lr"} <= set(table.names):
        return Counting(0, "as espsched train does")
    if file.name == "metrics.csv" and (file.parent / "hparams.yaml").exists():
        return Counting(0, "as Lightning does")
    return None
