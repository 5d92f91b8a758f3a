"""The hook that saves the run."""

from pathlib import Path
from typing import Any

from espsched.trainer.checkpoint import (
    DamagedCheckpoint,
    list_checkpoints,
    read_checkpoint,
    write_checkpoint,
)
from espsched.trainer.distributed import on_rank_zero
from espsched.trainer.files import UNFINISHED
from espsched.trainer.hooks.base import HOOKS, BaseHook, Every, check_count, check_every, is_due
from espsched.utils.errors import ConfigError


@HOOKS.register_module
class CheckpointHook(BaseHook):
    """Saves `directory/step-N.pt` `every` so many updates (0: never) and when training stops.

    The last `keep` files stay (0: all). It runs last, so that the other hooks have had their say.
    """

    def __init__(
        self, directory: str | Path, every: Every = 0, keep: int = 3, priority: int = 100
    ) -> None:
        super().__init__(priority)
        self.directory = Path(directory)
        self.every = check_every(every)
        self.keep = check_count("keep", keep, least=0)
        self._saved_at: int | None = None

    def before_train(self, trainer: Any) -> None:
        saved = on_rank_zero(lambda: self._prepare_directory(trainer.cur_step))
        self._saved_at = max(saved, default=None)

    def after_train_iter(
        self, trainer: Any, output: Any = None, label: Any = None, loss: Any = None
    ) -> None:
        if is_due(self.every, trainer):
            self.save(trainer)

    def after_train(self, trainer: Any) -> None:
        if self._saved_at != trainer.cur_step:
            self.save(trainer)

    def save(self, trainer: Any) -> None:
        """Save now. With several processes, all must call it."""
        checkpoint = trainer.state_dict()
        on_rank_zero(lambda: self._write(checkpoint))
        self._saved_at = trainer.cur_step

    def _write(self, checkpoint: dict[str, Any]) -> None:
        write_checkpoint(self.directory, checkpoint)
        if self.keep:  # only now, so that a write that fails costs no earlier checkpoint
            for path in list(list_checkpoints(self.directory).values())[: -self.keep]:
                path.unlink()

    def _prepare_directory(self, step: int) -> list[int]:
        """Refuse to write over a run that is further on; set aside what is damaged of it."""
        later = [path for at, path in list_checkpoints(self.directory).items() if at > step]
        for path in later:
            try:
                read_checkpoint(path)
            except DamagedCheckpoint:
                continue
            raise ConfigError(
                f"{path} is further on than this run, which has made {step} updates. Go on from it "
                "with trainer.load_state_dict(load_checkpoint(...)), or save somewhere else."
            )
        for path in later:
            path.replace(path.with_suffix(".damaged"))
        for path in self.directory.glob(f"step-*.pt{UNFINISHED}"):
            path.unlink()
        return list(list_checkpoints(self.directory))
