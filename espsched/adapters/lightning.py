"""espsched inside Lightning."""

import math
import sys
from collections.abc import Callable
from typing import Any

from espsched.adapters._common import (
    count_real_updates,
    if_length_unknown,
    refuse_deepspeed_scheduler,
)
from espsched.options.build import build_optimizer, build_scheduler
from espsched.options.plan import Flags, Plan
from espsched.scheduler.driver import Driver
from espsched.utils.errors import ConfigError, did_you_mean
from espsched.utils.extras import import_extra

# The same library is published under two names. A callback of either serves both.
_lightning = sys.modules.get("pytorch_lightning") or import_extra("lightning.pytorch", "lightning")
_Callback: Any = _lightning.Callback

__all__ = ["configure_optimizers"]


def configure_optimizers(module: Any, args: Flags, monitor: str = "val_loss") -> dict[str, Any]:
    """Return the optimizer and scheduler that `args` state, as a module's own hook returns them.

    The length of the run comes from the module's Trainer. `plateau` observes the logged metric
    that `monitor` names.
    """
    plan = Plan(args)
    trainer = module._trainer  # The public property raises if there is none.
    sizes = {}
    if trainer is not None:
        _refuse_overridden_settings(trainer)
        sizes = _sizes_of_run(trainer, plan)
    optimizer = build_optimizer(module, plan.args)
    _name_groups_apart(optimizer.param_groups)
    with if_length_unknown("Lightning does not know it either; set max_steps on its Trainer."):
        scheduler = build_scheduler(optimizer, plan.args, **sizes)
    count_real_updates(scheduler)
    if trainer is not None:
        if trainer.global_step and module.automatic_optimization and not trainer.ckpt_path:
            scheduler.step(trainer.global_step)  # A second `fit` goes on with the Trainer's run.
        others = [callback for callback in trainer.callbacks if type(callback) is not _MetricFeed]
        # First, so that a checkpoint made after a validation holds what was observed in it.
        trainer.callbacks = [_MetricFeed(scheduler, monitor)] * scheduler.observes + others
    return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, "interval": "step"}}


def _refuse_overridden_settings(trainer: Any) -> None:
    refuse_deepspeed_scheduler(getattr(trainer.strategy, "config", None))
    for callback in trainer.callbacks:
        # Tuner.lr_find uses this callback too, but ends the run after its search.
        if getattr(callback, "_update_attr", False) and not getattr(callback, "_early_exit", True):
            raise ConfigError(
                f"the schedule would override the rate that {type(callback).__name__} sets. "
                "Run Tuner(trainer).lr_find first, and give its suggestion as --lr."
            )


def _name_groups_apart(groups: list[dict[str, Any]]) -> None:
    """`LearningRateMonitor` refuses equal names. espsched reads a name up to its first slash."""
    names = [group["name"] + "/no_decay" * group.get("no_decay", False) for group in groups]
    for index, (group, name) in enumerate(zip(groups, names, strict=True)):
        group["name"] = name if names.count(name) == 1 else f"{name}/{names[:index].count(name)}"


def _sizes_of_run(trainer: Any, plan: Plan) -> dict[str, int | None]:
    """Count the updates. Lightning's own estimate misses an accumulation that changes."""
    batches, accumulation = _batches_per_epoch(trainer), _accumulation_by_epoch(trainer)
    epochs = trainer.max_epochs if trainer.max_epochs != -1 else None
    per_epoch = by_epochs = None
    if batches and accumulation:
        by_epochs = epochs and sum(math.ceil(batches / accumulation(e)) for e in range(epochs))
    else:
        per_epoch = batches and math.ceil(batches / trainer.accumulate_grad_batches)
        known = per_epoch or plan.run().steps_per_epoch
        by_epochs = epochs and known and epochs * known
    limits = [limit for limit in (by_epochs, trainer.max_steps) if limit and limit > 0]
    return {"max_steps": min(limits, default=None), "steps_per_epoch": per_epoch}


def _batches_per_epoch(trainer: Any) -> int | None:
    if trainer.train_dataloader is None:
        trainer.fit_loop.setup_data()
        if trainer.ckpt_path:
            # A loader gets its saved state only if it is set up after the checkpoint is restored.
            trainer.fit_loop._combined_loader = None
    batches = trainer.num_training_batches
    return batches if 0 < batches < math.inf else None


def _accumulation_by_epoch(trainer: Any) -> Callable[[int], int] | None:
    found = (getattr(each, "get_accumulate_grad_batches", None) for each in trainer.callbacks)
    return next(filter(None, found), None)


class _MetricFeed(_Callback):
    """Observes a metric of validation after each validation, and any other after each epoch."""

    def __init__(self, scheduler: Driver, monitor: str) -> None:
        self._scheduler, self._monitor = scheduler, monitor
        self._source: str | None = None
        self._has_validated = self._has_trained = False

    def on_train_batch_end(self, *_: Any) -> None:
        self._has_trained = True

    def on_validation_end(self, trainer: Any, module: Any) -> None:
        if trainer.state.fn == "fit" and not trainer.sanity_checking:
            self._has_validated = True
            self._observe(trainer, "validation")
            if trainer.num_training_batches == math.inf:  # The epoch may never end.
                self._require_metric(trainer)

    def on_train_epoch_end(self, trainer: Any, module: Any) -> None:
        # After a resume, Lightning may end the saved epoch again, with nothing logged.
        if self._has_trained:
            self._observe(trainer, "epoch")
            if self._has_validated or not trainer.enable_validation:
                self._require_metric(trainer)

    def _observe(self, trainer: Any, source: str) -> None:
        # A logged value stays in callback_metrics, so the hook that sees it first keeps to it.
        if self._monitor in trainer.callback_metrics and self._source in (None, source):
            self._source = source
            metric = trainer.callback_metrics[self._monitor]
            metric = metric.to(trainer.strategy.root_device, copy=True)
            # Processes that saw different values would go on at different rates.
            self._scheduler.observe(trainer.strategy.reduce(metric, reduce_op="mean"))

    def _require_metric(self, trainer: Any) -> None:
        if self._source is None:
            names = list(trainer.callback_metrics)
            raise ConfigError(
                f"the schedule waits for the metric {self._monitor!r}, which was not logged."
                f"{did_you_mean(self._monitor, names)} Log it, or give configure_optimizers "
                f"another monitor=. Logged so far: {', '.join(names) or 'nothing'}."
            )
