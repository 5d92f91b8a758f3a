"""The hook that writes a line for each update."""

import json
import os
from collections.abc import Mapping
from io import FileIO
from pathlib import Path
from typing import Any

from espsched.trainer.batch import as_number
from espsched.trainer.files import naming
from espsched.trainer.hooks.base import HOOKS, BaseHook
from espsched.trainer.records import Marks, prepare_log, with_mark


class RecordHook(BaseHook):
    """Turns updates and validations into records, which rank 0 hands to `write`."""

    reads_metrics = True

    def write(self, step: int, values: dict[str, float]) -> None:
        raise NotImplementedError

    def after_train_iter(
        self, trainer: Any, output: Any = None, label: Any = None, loss: Any = None
    ) -> None:
        if trainer.rank == 0:
            metrics = _numbers(trainer.states["metrics"]["train"])
            scheduled = trainer.states.get("scheduled", {})
            own = {"loss": metrics["loss"], **scheduled}
            added = {name: x for name, x in metrics.items() if name not in (*own, "step", "LR")}
            self.write(trainer.cur_step - 1, own | added)

    def after_test(self, trainer: Any) -> None:
        if trainer.rank == 0:
            metrics = _numbers(trainer.states["metrics"]["test"])
            self.write(trainer.cur_step - 1, {f"valid_{name}": x for name, x in metrics.items()})


def _numbers(metrics: Mapping[str, Any]) -> dict[str, float]:
    numbers = {str(name): as_number(value) for name, value in metrics.items()}
    return {name: number for name, number in numbers.items() if number is not None}


@HOOKS.register_module
class LogHook(RecordHook):
    """Writes JSON Lines: `step`, `loss`, the scheduled values and the other training metrics; or
    `step`, `valid_loss` and the other validation metrics.

    What the file holds of updates that are now made again is dropped, so each is there once.
    Any other run's file is kept under another name.
    """

    def __init__(self, path: str | Path, priority: int = 10) -> None:
        super().__init__(priority)
        self.path = Path(path)
        self._file: FileIO | None = None
        self._marks: Marks = []

    def write(self, step: int, values: dict[str, float]) -> None:
        if self._file is None:  # opened late, so that a run that is refused leaves it alone
            prepare_log(self.path, step, self._marks)
            self._file = FileIO(self.path, "a")
        if "loss" in values:
            self._marks = with_mark(self._marks, step, values["loss"])
        line = json.dumps({"step": step, **values}).encode() + b"\n"
        with naming(self.path):
            while line:  # a disk that fills up takes a part, and only then gives its error
                line = line[self._file.write(line) :]

    def before_save(self, trainer: Any, checkpoint: dict[str, Any]) -> None:
        if self._file is not None:  # even after a power cut, no checkpoint is ahead of the log
            os.fsync(self._file.fileno())
        checkpoint["log"] = self._marks

    def after_load(self, trainer: Any, checkpoint: dict[str, Any]) -> None:
        self._marks = checkpoint.get("log", [])

    def at_exit(self, trainer: Any) -> None:
        if self._file is not None:
            self._file.close()
            self._file = None
