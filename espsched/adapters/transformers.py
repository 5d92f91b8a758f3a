"""espsched inside the `Trainer` of transformers."""

from collections.abc import Mapping
from typing import Any

from espsched.adapters._common import (
    count_real_updates,
    refuse_deepspeed_scheduler,
    rising_from_zero,
)
from espsched.options.build import build_scheduler
from espsched.options.plan import Flags
from espsched.scheduler.driver import Driver
from espsched.scheduler.hyper import unwrapped
from espsched.utils.errors import ConfigError, did_you_mean, located, warn
from espsched.utils.extras import import_extra
from espsched.utils.numbers import non_negative

_transformers = import_extra("transformers", "transformers")
import_extra("accelerate", "transformers")
_Callback: Any = _transformers.TrainerCallback
_Trainer: Any = _transformers.Trainer
_Seq2SeqTrainer: Any = _transformers.Seq2SeqTrainer

__all__ = ["ScheduleMixin", "Seq2SeqTrainer", "Trainer"]


class ScheduleMixin:
    """Adds `schedule=` to a subclass of `transformers.Trainer`. List it before that class.

    `schedule` is a string of flags, a mapping or parsed args. Without it, a `learning_rate_end`
    in the training arguments asks for a linear warm-up from 0 and a linear fall to that value.
    With neither, the Trainer keeps its own scheduler.
    """

    args: Any
    optimizer: Any
    lr_scheduler: Any

    def __init__(self, *args: Any, schedule: Flags | None = None, **kwargs: Any) -> None:
        self._schedule = schedule
        self._updates_per_epoch: int | None = None
        self._metric_feed = _MetricFeed()
        super().__init__(*args, **kwargs)
        if self._is_scheduled():
            self._refuse_overridden_settings()

    def set_initial_training_values(self, args: Any, dataloader: Any, *more: Any) -> Any:
        values = super().set_initial_training_values(args, dataloader, *more)  # type: ignore[misc]
        # The Trainer takes a whole run for one epoch if the data has no length.
        has_length = _transformers.trainer_utils.has_length(dataloader)
        self._updates_per_epoch = values[1] if has_length else None
        return values

    def create_scheduler(self, num_training_steps: int, optimizer: Any = None) -> Any:
        if self.lr_scheduler is not None or not self._is_scheduled():
            return super().create_scheduler(num_training_steps, optimizer)  # type: ignore[misc]
        self._refuse_overridden_settings()
        optimizer = self.optimizer if optimizer is None else optimizer
        if hasattr(unwrapped(optimizer), "optimizer_dict"):
            raise ConfigError(
                f"optim={self.args.optim.value!r} steps layer by layer, out of a schedule's "
                "reach. Choose the variant without 'layerwise'."
            )
        by_end = self._schedule is None
        with located("learning_rate_end" if by_end else "the Trainer's schedule"):
            scheduler = build_scheduler(
                optimizer,
                self._fall_to_end(num_training_steps) if self._schedule is None else self._schedule,
                max_steps=num_training_steps,
                steps_per_epoch=self._updates_per_epoch,
            )
        count_real_updates(scheduler, trust_host=True)
        if scheduler.observes:
            self._metric_feed.scheduler = scheduler
            self.remove_callback(_MetricFeed)  # type: ignore[attr-defined]
            self.add_callback(self._metric_feed)  # type: ignore[attr-defined]
        self.lr_scheduler, self._created_lr_scheduler = scheduler, True
        return scheduler

    def _is_scheduled(self) -> bool:
        end = getattr(self.args, "learning_rate_end", None)
        return self._schedule is not None or end is not None

    def _fall_to_end(self, max_steps: int) -> dict[str, Any]:
        flags = rising_from_zero("linear", self.args.get_warmup_steps(max_steps))
        return flags | {"linear_end": non_negative(self.args.learning_rate_end)}

    def _refuse_overridden_settings(self) -> None:
        ours = "learning_rate_end" if self._schedule is None else "schedule="
        stock: dict[str, Any] = {"lr_scheduler_type": "linear", "lr_scheduler_kwargs": {}}
        if self._schedule is not None:
            stock |= {"warmup_steps": 0, "warmup_ratio": 0, "learning_rate_end": None}
        for name, default in stock.items():
            value = getattr(self.args, name, None)
            if value is not None and value != default:
                raise ConfigError(
                    f"the training arguments have {name}={getattr(value, 'value', value)!r}, which "
                    f"{ours} would override. Leave it out, and state the whole curve in schedule=, "
                    "such as '--optim-scheduler cosdecay --cosdecay-warmup 10%'."
                )
        if self.lr_scheduler is not None and not self._created_lr_scheduler:
            raise ConfigError(
                f"optimizers= holds a {type(self.lr_scheduler).__name__}, and {ours} asks for "
                "another scheduler. Pass optimizers=(optimizer, None)."
            )
        deepspeed = getattr(self.args, "hf_deepspeed_config", None)
        refuse_deepspeed_scheduler(deepspeed and deepspeed.config)


class Trainer(ScheduleMixin, _Trainer):
    """`transformers.Trainer` with `schedule=`."""


class Seq2SeqTrainer(ScheduleMixin, _Seq2SeqTrainer):
    """`transformers.Seq2SeqTrainer` with `schedule=`."""


class _MetricFeed(_Callback):
    """Hands `metric_for_best_model`, or else the loss, to the scheduler after each evaluation."""

    scheduler: Driver
    _observed_at: int | None = None  # None outside training

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._key = "eval_" + (args.metric_for_best_model or "loss").removeprefix("eval_")
        # An evaluation before the first update, or a repeated one after a resume, is no news.
        self._observed_at = state.global_step
        self._seen: set[str] = set()
        if args.eval_strategy == "no":
            warn("the schedule waits for a metric, but eval_strategy is 'no'; it will never drop.")
        better = "max" if args.greater_is_better else "min"
        leaves = (leaf for each in self.scheduler.schedulers for leaf in each._leaves())
        for leaf in (leaf for leaf in leaves if leaf.alias == "plateau"):
            if leaf.get_arg("mode") != better:
                warn(
                    f"greater_is_better is {better == 'max'} for {self._key}, and plateau looks "
                    f"the other way. Did you mean {leaf._context.flag('mode')} {better}?"
                )

    def on_evaluate(
        self, args: Any, state: Any, control: Any, metrics: Mapping[str, float], **_: Any
    ) -> None:
        if self._observed_at is None:
            return
        self._seen.update(name for name in metrics if name.startswith("eval_"))
        if self._key in metrics and state.global_step > self._observed_at:
            self._observed_at = state.global_step
            self.scheduler.observe(metrics[self._key])

    def on_step_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        # Several evaluation sets report one by one, so only now is it plain that none has it.
        if self._seen and self._key not in self._seen:
            raise ConfigError(
                f"the schedule waits for {self._key}, which the evaluation does not report."
                f"{did_you_mean(self._key, self._seen)} Set metric_for_best_model to one of: "
                f"{', '.join(sorted(self._seen))}."
            )

    def on_train_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._observed_at = None
