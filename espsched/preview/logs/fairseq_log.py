"""The text that fairseq prints while it trains, under `--log-format simple` or `json`."""

import re

from espsched.preview.logs.table import Table

_CHUNK = 20_000
_PROGRESS = re.compile(r"\| train_inner \| |\[train_inner\]\[INFO\] - ")
# lr=0.0005, or "lr": "0.0005". What follows a value shows that it was written to its end.
_ENTRY = re.compile(r'\b(\w+)(?:=|": "?)([^\s,"}]+)(?=[,"}])')


def is_from_fairseq(text: str) -> bool:
    return "train_inner" in text and _PROGRESS.search(text) is not None


def read_fairseq(text: str, table: Table) -> None:
    """Read the lines of progress within an epoch, and pass over all others."""
    table.writer = "fairseq"
    lines = text.split("\n")
    numbers = [number for number, line in enumerate(lines, 1) if _PROGRESS.search(line)]
    for start in range(0, len(numbers), _CHUNK):
        chunk = numbers[start : start + _CHUNK]
        table.add_records([dict(_ENTRY.findall(lines[number - 1])) for number in chunk], chunk)
