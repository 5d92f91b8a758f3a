"""The hook that writes TensorBoard events."""

from pathlib import Path
from typing import Any

from espsched.trainer.hooks.base import HOOKS
from espsched.trainer.hooks.log import RecordHook
from espsched.utils.extras import import_extra


@HOOKS.register_module
class TensorboardHook(RecordHook):
    """Writes what `LogHook` writes, under the same names and steps, as events in `directory`."""

    def __init__(self, directory: str | Path, priority: int = 10) -> None:
        super().__init__(priority)
        import_extra("tensorboard", "tensorboard")
        self.directory = Path(directory)
        self._writer: Any = None

    def write(self, step: int, values: dict[str, float]) -> None:
        if self._writer is None:
            from torch.utils.tensorboard import SummaryWriter

            # purge_step hides what an earlier attempt wrote of the updates that are made again.
            self._writer = SummaryWriter(str(self.directory), purge_step=step)
        for name, value in values.items():
            self._writer.add_scalar(name, value, step)

    def before_save(self, trainer: Any, checkpoint: dict[str, Any]) -> None:
        if self._writer is not None:
            self._writer.flush()

    def at_exit(self, trainer: Any) -> None:
        if self._writer is not None:
            self._writer.close()
            self._writer = None
