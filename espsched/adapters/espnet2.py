"""espsched inside ESPnet2: `scheduler: espsched`, with its options under `scheduler_conf`."""

import functools
import inspect
import warnings
from collections.abc import Mapping, Sized
from contextlib import suppress
from typing import Any

from espsched.adapters._common import if_length_unknown
from espsched.options.build import build_scheduler
from espsched.options.plan import Plan
from espsched.scheduler.driver import Driver
from espsched.utils.errors import ConfigError, ScheduleWarning, located
from espsched.utils.extras import import_extra

_kinds = import_extra("espnet2.schedulers.abs_scheduler", "espnet2")
_StepsByUpdate: Any = _kinds.AbsBatchStepScheduler
_StepsByMetric: Any = _kinds.AbsValEpochStepScheduler

__all__ = ["register"]

_ADVICE = (
    "ESPnet2 cannot count the batches of this iterator; put steps_per_epoch or max_steps "
    "under scheduler_conf."
)


def register() -> None:
    """Let ESPnet2's tasks take `scheduler: espsched`. Call it before a task parses its flags."""
    task = import_extra("espnet2.tasks.abs_task", "espnet2")
    if task.scheduler_classes.get("espsched") is _Scheduler:
        return
    task.scheduler_classes["espsched"] = _Scheduler
    run = task.Trainer.run.__func__

    # A task builds its schedulers before its data. This is the first place that has both.
    @functools.wraps(run)
    def run_with_length(*args: Any, **kwargs: Any) -> Any:
        given = inspect.signature(run).bind(*args, **kwargs).arguments
        data, options = given["train_iter_factory"], given["trainer_options"]
        given["schedulers"] = [
            each.sized(data, options) if type(each) is _Scheduler else each
            for each in given["schedulers"]
        ]
        return run(**given)

    task.Trainer.run = classmethod(run_with_length)


class _Scheduler(_StepsByUpdate):
    def __init__(self, optimizer: Any, **conf: Any) -> None:
        self.optimizer, self._conf = optimizer, conf
        self._built: Driver | None = None
        with located("scheduler_conf"):
            self._plan = Plan(conf)
        # For a trainer with a `run` of its own, which never says how long the run is.
        with suppress(ConfigError), warnings.catch_warnings():
            warnings.simplefilter("ignore", ScheduleWarning)
            self._build()

    def sized(self, data: Any, options: Any) -> Any:
        """Build for the run that the trainer is about to make, and return what it should step."""
        batches = data.build_iter(1)
        # ESPnet2 makes no update from the batches left over at the end of an epoch.
        per_epoch = len(batches) // options.accum_grad if isinstance(batches, Sized) else None
        if per_epoch == 0:
            raise ConfigError(
                f"accum_grad is {options.accum_grad}, but an epoch has {len(batches)} batches, "
                "so ESPnet2 would never make an update."
            )
        with located("scheduler_conf"):
            known = per_epoch or self._plan.run().steps_per_epoch
        built = self._build(
            max_steps=known and known * options.max_epoch, steps_per_epoch=per_epoch
        )
        return _Observing(built) if built.observes else self

    def _build(self, **sizes: int | None) -> Driver:
        with located("scheduler_conf"), if_length_unknown(_ADVICE):
            self._built = build_scheduler(self.optimizer, self._plan.args, **sizes)
        return self._built

    @property
    def _driver(self) -> Driver:
        return self._built or self._build()

    def step(self, epoch: int | None = None) -> None:
        self._driver.step(epoch)

    def get_last_lr(self) -> list[float]:
        return self._driver.get_last_lr()

    def state_dict(self) -> dict[str, Any]:
        return self._driver.state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._driver.load_state_dict(state)

    def __repr__(self) -> str:
        return f"espsched({self._conf})"


class _Observing(_Scheduler, _StepsByMetric):
    """ESPnet2 also steps this kind after each epoch, with the `val_scheduler_criterion`."""

    def __init__(self, built: Driver) -> None:
        self.optimizer, self._conf, self._built = built.optimizer, {}, built

    def step(self, val: float | None = None) -> None:
        if val is None:
            self._driver.step()
        else:
            self._driver.observe(val)
