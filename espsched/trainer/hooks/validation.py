"""The hook that measures the loss on held-out data."""

from collections.abc import Iterable
from typing import Any

from espsched.trainer.hooks.base import HOOKS, BaseHook, Every, check_every, is_due


@HOOKS.register_module
class ValidationHook(BaseHook):
    """Validates `every` so many updates (None: an epoch's worth, 0: never), and after the last.

    The loss goes to `trainer.states["metrics"]["test"]["loss"]`, and hooks hear of it through
    `after_test`. With several processes, give each its own part of the data, or all of it.
    """

    def __init__(self, data: Iterable[Any], every: Every | None = None, priority: int = 20) -> None:
        super().__init__(priority)
        self.data = data
        self.every = None if every is None else check_every(every)

    def after_train_iter(
        self, trainer: Any, output: Any = None, label: Any = None, loss: Any = None
    ) -> None:
        every = trainer.steps_per_epoch if self.every is None else self.every
        is_time = is_due(every, trainer)
        if is_time or trainer.cur_step == trainer.max_steps:
            trainer.states["metrics"]["test"]["loss"] = trainer.evaluate(self.data)
            trainer.states["closing_test"] = not is_time
            trainer.call_hooks("after_test")
