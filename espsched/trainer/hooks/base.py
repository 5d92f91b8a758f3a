"""What a hook is, and the registry of hook classes."""

from collections.abc import Callable
from numbers import Integral
from typing import Any, TypeVar

from espsched.utils.errors import ConfigError, did_you_mean

HookClass = TypeVar("HookClass", bound=type)


class BaseHook:
    """Override the events that you need. At each event, hooks of small `priority` run first."""

    priority = 10
    reads_metrics = False
    """Whether it waits for the other hooks of its priority, which may add metrics."""

    def __init__(self, priority: int = 10) -> None:
        self.priority = priority

    def after_hook_is_attached(self, trainer: Any) -> None:
        """The trainer has been built with this hook."""

    def before_train(self, trainer: Any) -> None:
        """`fit` begins, perhaps in the middle of a run."""

    def before_train_epoch(self, trainer: Any) -> None:
        """An epoch begins, or is taken up again."""

    def before_train_iter(self, trainer: Any) -> None:
        """An update is about to be tried."""

    def after_train_iter(
        self, trainer: Any, output: Any = None, label: Any = None, loss: Any = None
    ) -> None:
        """The optimizer has made an update; one that the gradient scaler skipped does not count.

        `output` and `label` are those of the last batch, and `loss` is the mean over all batches.
        """

    def after_train_epoch(self, trainer: Any) -> None:
        """A whole pass over the data is done."""

    def after_test(self, trainer: Any) -> None:
        """A validation has left its loss in `trainer.states["metrics"]["test"]["loss"]`."""

    def after_train(self, trainer: Any) -> None:
        """The run has reached its length, or was asked to stop."""

    def at_exit(self, trainer: Any) -> None:
        """`fit` ends, even by an exception: the place to close what `before_train` opened."""

    def before_save(self, trainer: Any, checkpoint: dict[str, Any]) -> None:
        """Add the hook's own state to `checkpoint`, as tensors and plain data."""

    def after_load(self, trainer: Any, checkpoint: dict[str, Any]) -> None:
        """Take the hook's own state back from `checkpoint`."""


class _Registry(dict[str, type]):
    """Hook classes by name."""

    def register_module(self, hook_class: HookClass) -> HookClass:
        """A class decorator. The same class may be defined again, as happens in a notebook."""
        name = hook_class.__name__
        known = self.get(name, hook_class)
        if known.__module__ != hook_class.__module__:
            raise ConfigError(
                f"Both {known.__module__} and {hook_class.__module__} have a hook named {name}. "
                "Rename one of them."
            )
        self[name] = hook_class
        return hook_class

    def get_module(self, name: str) -> type:
        if name not in self:
            raise ConfigError(f"There is no hook named {name}.{did_you_mean(name, list(self))}")
        return self[name]

    def has(self, name: str) -> bool:
        return name in self


HOOKS = _Registry()


Every = int | Callable[[Any], bool]
"""So many updates, or a function of the trainer that says whether it is time."""


def check_every(every: Every) -> Every:
    return every if callable(every) else check_count("every", every, least=0)


def is_due(every: Every | None, trainer: Any) -> bool:
    return every(trainer) if callable(every) else bool(every and trainer.cur_step % every == 0)


def check_count(name: str, value: Any, least: int = 1) -> int:
    if not isinstance(value, Integral) or int(value) < least:
        raise ConfigError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    return int(value)
