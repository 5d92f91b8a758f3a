"""The hook that moves the schedule on."""

from typing import Any

from torch.optim.lr_scheduler import ReduceLROnPlateau

from espsched.scheduler.driver import Driver
from espsched.trainer.hooks.base import HOOKS, BaseHook
from espsched.utils.errors import ConfigError


@HOOKS.register_module
class LRSchedulerHook(BaseHook):
    """Steps `lr_scheduler`, ours or any of torch's, after each update or after each epoch.

    By epoch, a torch scheduler is stepped once, and ours is moved to the current update, so that
    its durations keep their meaning. A scheduler that waits for a plateau gets the validation loss.

    With `store_lr_in_state`, the rate that the last update used is kept in
    `trainer.states["metrics"]["train"]["LR"]`, and each scheduled key's value in
    `trainer.states["scheduled"]`. The trainer may be any object with a `states` dict.
    """

    def __init__(
        self, lr_scheduler: Any, by_epoch: bool, store_lr_in_state: bool = True, priority: int = 1
    ) -> None:
        super().__init__(priority)
        self.lr_scheduler = lr_scheduler
        self.by_epoch = by_epoch
        self.store_lr_in_state = store_lr_in_state
        self._is_ours = isinstance(lr_scheduler, Driver)
        self._updates_since_step = 0

    def after_hook_is_attached(self, trainer: Any) -> None:
        self._store(trainer)

    def after_train_iter(
        self, trainer: Any, output: Any = None, label: Any = None, loss: Any = None
    ) -> None:
        self._store(trainer)
        self._updates_since_step += 1
        if not self.by_epoch:
            self._step()

    def after_train_epoch(self, trainer: Any) -> None:
        if self.by_epoch:
            self._step()

    def after_test(self, trainer: Any) -> None:
        # Were the closing validation observed, a run that is extended would have seen one more
        # than a run that was as long from the start.
        if trainer.states.get("closing_test"):
            return
        loss = trainer.states["metrics"]["test"]["loss"]
        if isinstance(self.lr_scheduler, ReduceLROnPlateau):
            self.lr_scheduler.step(loss)
        elif self._is_ours and self.lr_scheduler.observes:
            self.lr_scheduler.observe(loss)

    def before_save(self, trainer: Any, checkpoint: dict[str, Any]) -> None:
        # A second hook of this class gets the entry "scheduler2", and so on.
        checkpoint[self._entry(trainer)] = self.lr_scheduler.state_dict()

    def after_load(self, trainer: Any, checkpoint: dict[str, Any]) -> None:
        if self._entry(trainer) not in checkpoint:
            raise ConfigError("The checkpoint was saved without this scheduler, and has no state.")
        self.lr_scheduler.load_state_dict(checkpoint[self._entry(trainer)])
        if self._is_ours and self.by_epoch:
            self._updates_since_step = checkpoint["step"] - self.lr_scheduler.last_epoch
        self._store(trainer)

    def _entry(self, trainer: Any) -> str:
        peers = [hook for hook in trainer.hooks if isinstance(hook, LRSchedulerHook)]
        return "scheduler" if self is peers[0] else f"scheduler{peers.index(self) + 1}"

    def _step(self) -> None:
        if self._is_ours and self.by_epoch:
            self.lr_scheduler.step(self.lr_scheduler.last_epoch + self._updates_since_step)
        elif not isinstance(self.lr_scheduler, ReduceLROnPlateau):
            self.lr_scheduler.step()
        self._updates_since_step = 0

    def _store(self, trainer: Any) -> None:
        if not self.store_lr_in_state:
            return
        rate = float(self.lr_scheduler.get_last_lr()[0])
        trainer.states.setdefault("metrics", {}).setdefault("train", {})["LR"] = rate
        values = self.lr_scheduler.get_last_values() if self._is_ours else {}
        trainer.states["scheduled"] = {"lr": rate, **values}
