"""The driver as a torch scheduler."""

import weakref
from collections.abc import Callable, Iterable
from typing import Any

from torch.optim.lr_scheduler import LRScheduler

from espsched.scheduler.bases import BEFORE_LOAD
from espsched.scheduler.driver import Driver
from espsched.scheduler.hyper import unwrapped, updates_made
from espsched.scheduler.interface import SchedulerInterface
from espsched.utils.errors import ConfigError, warn

__all__ = ["PyTorchScheduler"]


class PyTorchScheduler(Driver, LRScheduler):  # type: ignore[misc]
    """Applies `schedulers` to a torch optimizer, starting with `scale(0)` as it is built.

    It is an `LRScheduler` because hosts check for that, but runs none of that class's code.
    """

    def __init__(
        self,
        schedulers: Iterable[SchedulerInterface] | SchedulerInterface,
        optimizer: Any,
        **options: Any,
    ) -> None:
        super().__init__(schedulers, optimizer, **options)
        inner = unwrapped(optimizer)
        self._in_sequential = False
        self._check_position = bool(getattr(inner, BEFORE_LOAD, None))
        if hasattr(inner, "_optimizer_load_state_dict_post_hooks"):
            inner.register_load_state_dict_post_hook(_weakly(self._after_load))
            _call_after_adding_a_group(inner, _weakly(self._optimizer_changed))

    def scaled_step(self, scaler: Any) -> bool:
        """Step the optimizer through a `GradScaler`, and move on unless that skipped the update.

        It stands for `scaler.step(optimizer); scaler.update(); scheduler.step()`, and returns
        whether the update was made.
        """
        before = scaler.get_scale()
        scaler.step(self.optimizer)
        scaler.update()
        made = bool(0 < scaler.get_scale() >= before)  # The scale drops on overflow only.
        if made:
            self.step()
        return made

    def _optimizer_changed(self) -> None:
        # Inside SequentialLR, another scheduler may be the one in force.
        if self._in_sequential:
            self._forget_groups()
        else:
            self._refresh()

    def _after_load(self) -> None:
        """Run after either state is loaded: the optimizer's, or this one's."""
        self._check_position = True
        self._optimizer_changed()

    def _go_to(self, n_iter: int) -> None:
        if n_iter != self._n and not self._in_sequential:
            self._warn_of_a_doubtful_start(n_iter)
        super()._go_to(n_iter)

    def _warn_of_a_doubtful_start(self, n_iter: int) -> None:
        if doubt := self._bases.doubt:
            self._bases.doubt = ""
            warn(doubt)
        if self._check_position and (self._loaded is None or self._loaded.flags is None):
            made = updates_made(self.optimizer)
            if made > 2 * n_iter:
                cause = "Was torch's stepped by epoch?" if self._loaded else "Load its state too."
                warn(
                    f"the optimizer has made {made} updates, but the scheduler is at {n_iter}. "
                    f"{cause} scheduler.step(n) jumps to update n."
                )
        self._check_position = False

    # The rest is what torch's SequentialLR, and hosts, expect of any scheduler.

    @property
    def last_epoch(self) -> int:
        return self._n

    @last_epoch.setter
    def last_epoch(self, n_iter: int) -> None:
        if n_iter < 0:  # SequentialLR takes back each child's first step.
            self._in_sequential = True
        else:
            self.step(n_iter)

    @property
    def base_lrs(self) -> list[Any]:  # type: ignore[override]
        return [numbers.get("lr") for numbers in self._bases.groups]

    @property
    def _last_lr(self) -> list[Any]:  # type: ignore[override]
        return self.get_last_lr()

    @property
    def _step_count(self) -> int:
        return self._n + 1

    @_step_count.setter
    def _step_count(self, count: int) -> None:
        raise ConfigError(
            "the host counts batches as scheduler steps. Under Accelerate, use "
            "espsched.adapters.accelerate.prepare(accelerator, scheduler)."
        )

    def get_lr(self) -> list[Any]:
        return self.get_last_lr()

    def _initial_step(self) -> None:
        self.step(0)

    def _update_lr(self, epoch: int | None = None) -> None:
        self.step(epoch)


def _weakly(method: Callable[[], None]) -> Callable[..., None]:
    """Return a hook that does not keep a discarded scheduler at work."""
    reference = weakref.WeakMethod(method)

    def hook(*_: Any) -> None:
        if alive := reference():
            alive()

    return hook


def _call_after_adding_a_group(optimizer: Any, hook: Callable[[], None]) -> None:
    """torch has no hook for this, and a new group's first update comes before the next step."""
    earlier, reference = vars(optimizer).get("add_param_group"), weakref.ref(optimizer)
    add = type(optimizer).add_param_group

    def add_param_group(param_group: dict[str, Any]) -> None:
        if earlier:
            earlier(param_group)
        else:
            add(reference(), param_group)
        hook()

    optimizer.add_param_group = add_param_group
