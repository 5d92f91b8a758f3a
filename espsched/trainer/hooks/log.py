"""The hook that writes a line for each update."""

import json
import os
from collections.abc import Iterator
from io import FileIO
from pathlib import Path
from typing import Any

from espsched.trainer.files import naming, replace_atomically
from espsched.trainer.hooks.base import HOOKS, BaseHook


class RecordHook(BaseHook):
    """Turns updates and validations into records, which rank 0 hands to `write`."""

    def write(self, step: int, values: dict[str, float]) -> None:
        raise NotImplementedError

    def after_train_iter(
        self, trainer: Any, output: Any = None, label: Any = None, loss: Any = None
    ) -> None:
        if trainer.rank == 0:
            values = {"loss": trainer.states["metrics"]["train"]["loss"]}
            self.write(trainer.cur_step - 1, values | trainer.states.get("scheduled", {}))

    def after_test(self, trainer: Any) -> None:
        if trainer.rank == 0:
            values = {"valid_loss": trainer.states["metrics"]["test"]["loss"]}
            self.write(trainer.cur_step - 1, values)


@HOOKS.register_module
class LogHook(RecordHook):
    """Writes JSON Lines: `step`, `loss` and the scheduled values; or `step` and `valid_loss`.

    What the file holds of updates that are now made again is dropped, so each is there once.
    """

    def __init__(self, path: str | Path, priority: int = 10) -> None:
        super().__init__(priority)
        self.path = Path(path)
        self._file: FileIO | None = None

    def write(self, step: int, values: dict[str, float]) -> None:
        if self._file is None:  # opened late, so that a run that is refused leaves it alone
            copy_log(self.path, self.path, before=step)
            self._file = FileIO(self.path, "a")
        line = json.dumps({"step": step, **values}).encode() + b"\n"
        with naming(self.path):
            while line:  # a disk that fills up takes a part, and only then gives its error
                line = line[self._file.write(line) :]

    def before_save(self, trainer: Any, checkpoint: dict[str, Any]) -> None:
        if self._file is not None:  # even after a power cut, no checkpoint is ahead of the log
            os.fsync(self._file.fileno())

    def at_exit(self, trainer: Any) -> None:
        if self._file is not None:
            self._file.close()
            self._file = None


def read_log(path: Path) -> Iterator[dict[str, Any]]:
    """The records of a log, without the half line that a crash may have left."""
    if not path.exists():
        return
    with path.open("rb") as lines:
        for line in lines:
            try:
                record = json.loads(line)
            except ValueError:
                continue
            if isinstance(record, dict) and isinstance(record.get("step"), int):
                yield record


def copy_log(source: Path, target: Path, before: int) -> None:
    """Make `target` hold what `source` has of the first `before` updates."""
    with replace_atomically(target) as file:
        for record in read_log(source):
            if record["step"] < before:
                file.write(json.dumps(record).encode() + b"\n")
