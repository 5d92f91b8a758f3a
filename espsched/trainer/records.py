"""A run's JSON Lines log: reading it, telling whose it is, and cutting it back without loss."""

import itertools
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from espsched.trainer.files import replace_atomically, set_aside
from espsched.utils.errors import note
from espsched.utils.formatting import first_few

Marks = list[tuple[int, float]]
"""Some updates and their losses. A checkpoint holds them, and knows its run's log by them."""


def with_mark(marks: Marks, step: int, loss: float) -> Marks:
    """Keep the first and the last update, and those whose number is a power of two."""
    return [*marks[:1], *((n, x) for n, x in marks[1:] if n & (n - 1) == 0), (step, loss)]


def _record_in(line: bytes) -> dict[str, Any] | None:
    try:
        record = json.loads(line)
    except ValueError:
        return None
    return record if isinstance(record, dict) and isinstance(record.get("step"), int) else None


def _lines(path: Path) -> Iterator[bytes]:
    if path.is_file():
        with path.open("rb") as lines:
            yield from lines


def read_log(path: Path) -> Iterator[dict[str, Any]]:
    """The records of a log, without the half line that a crash may have left."""
    return filter(None, map(_record_in, _lines(path)))


def has_marks(path: Path, marks: Marks) -> bool:
    """Whether the log holds some of the marked updates, each with the marked loss."""
    losses = dict(marks)
    found = [
        record["loss"] == losses[record["step"]]
        for record in read_log(path)
        if record["step"] in losses and "loss" in record
    ]
    return bool(found) and all(found)


def copy_log(source: Path, target: Path, before: int) -> None:
    """Make `target` hold what `source` has of the first `before` updates."""
    with replace_atomically(target) as file:
        for record in read_log(source):
            if record["step"] < before:
                file.write(json.dumps(record).encode() + b"\n")


def keep_old_log(path: Path, reason: str) -> Path:
    """Move a log that has any content to a free name beside it, and return where it is now."""
    if not any(line.strip() for line in _lines(path)):
        return path
    kept = set_aside(path)
    note(f"{path} {reason}, so it is kept as {kept.name}.")
    return kept


def prepare_log(path: Path, step: int, marks: Marks) -> None:
    """Make the log ready for update `step`. Only this run's own later updates are dropped."""
    source = path
    if step == 0:
        keep_old_log(path, "is from an earlier start")
    elif marks and not has_marks(path, marks):
        keep_old_log(path, "is not the log of the run that is resumed")
    elif any(
        line.endswith(b"\n") and line.strip() and not _record_in(line) for line in _lines(path)
    ):
        source = keep_old_log(path, "has lines that are not records of this run")
    copy_log(source, path, before=step)
    logged = sorted({record["step"] for record in read_log(path) if "loss" in record})
    gaps = [
        f"{before + 1} to {after - 1}" if after - before > 2 else str(before + 1)
        for before, after in itertools.pairwise([-1, *logged, step])
        if after - before > 1
    ]
    if gaps:
        listed = first_few(gaps, 5)
        note(f"{path} has a gap: it lacks the updates {listed}. It goes on at {step}.")
