"""The training loop."""

import math
from collections.abc import Iterable
from contextlib import nullcontext
from typing import Any

import torch
from torch.nn.parallel import DistributedDataParallel

from espsched.trainer import distributed
from espsched.trainer.batch import Criterion, Outcome, count_examples, run_model, to_device
from espsched.trainer.checkpoint import FORMAT
from espsched.trainer.feed import Feed
from espsched.trainer.hooks.base import BaseHook, check_count
from espsched.trainer.layout import check_layout, describe_layout
from espsched.trainer.randomness import keep_random_state
from espsched.utils.errors import ConfigError

_PRECISIONS = {"fp32": None, "bf16": torch.bfloat16, "fp16": torch.float16}
# Gradients that overflow even at this scale are not finite at any.
_SMALLEST_LOSS_SCALE = 2.0**-16


class Trainer:
    """Trains `model` on `data`, any iterable of batches, and tells the hooks what happens.

    With a `criterion`, a batch is `(*inputs, label)`. Without one the model gets the whole batch
    and returns its loss. `cur_step` counts the optimizer updates made so far.
    """

    def __init__(
        self,
        model: torch.nn.Module,
        optimizer: torch.optim.Optimizer,
        data: Iterable[Any],
        criterion: Criterion | None = None,
        *,
        hooks: Iterable[BaseHook] = (),
        accum_grad: int = 1,
        precision: str = "fp32",
        device: str | torch.device | None = None,
    ) -> None:
        if precision not in _PRECISIONS:
            raise ConfigError(f"precision must be fp32, bf16 or fp16, not {precision!r}.")
        self.device = distributed.pick_device(device)
        self.model = model.to(self.device)
        self.optimizer = optimizer
        self.states: dict[str, Any] = {"metrics": {"train": {}, "test": {}}}
        self.cur_step = 0
        self.max_steps = 0
        self.rank = distributed.rank()
        self._criterion = criterion
        if isinstance(criterion, torch.nn.Module):
            criterion.to(self.device)
        self._feed = Feed(data, check_count("accum_grad", accum_grad))
        self._dtype = _PRECISIONS[precision]
        self._scaler = torch.amp.GradScaler(self.device.type, enabled=precision == "fp16")
        self._replica = DistributedDataParallel(self.model) if distributed.is_active() else None
        self._stop_wanted = False
        self.hooks = sorted(hooks, key=lambda hook: hook.priority)
        self.call_hooks("after_hook_is_attached")

    @property
    def cur_epoch(self) -> int:
        return self._feed.epoch

    @property
    def steps_per_epoch(self) -> int | None:
        """Updates in a pass over the data; None for data that has no length."""
        return self._feed.steps_per_epoch

    def call_hooks(self, event: str, *arguments: Any) -> None:
        for hook in self.hooks:
            if hasattr(hook, event):
                getattr(hook, event)(self, *arguments)

    def stop(self) -> None:
        """End `fit` after the update under way. Any one process may ask; all then stop."""
        self._stop_wanted = True

    def fit(self, max_steps: int | None = None, epochs: int | None = None) -> None:
        """Train until the run, with whatever was loaded, has `max_steps` updates or `epochs`."""
        self.max_steps = self._length_of_run(max_steps, epochs)
        self._stop_wanted = False
        try:
            self.call_hooks("before_train")
            while not self._is_over():
                self._train_epoch()
            self.call_hooks("after_train")
        finally:
            self.call_hooks("at_exit")

    def _train_epoch(self) -> None:
        self.call_hooks("before_train_epoch")
        self.model.train()
        for batches in self._feed.rest_of_epoch():
            self.call_hooks("before_train_iter")
            outcome = self._accumulate_gradients(batches)
            if self._step_optimizer():
                self.cur_step += 1
                self.states["metrics"]["train"]["loss"] = outcome.loss.item()
                self.call_hooks("after_train_iter", *outcome)
            if not self._feed.at_end_of_epoch and self._is_over():
                return
        self.call_hooks("after_train_epoch")

    def _accumulate_gradients(self, batches: list[Any]) -> Outcome:
        """Leave the gradient of the mean loss over all examples, in all processes."""
        self.optimizer.zero_grad()
        sizes = [count_examples(batch) for batch in batches]
        examples = distributed.add_up(sum(sizes), self.device)
        mean = 0.0
        for number, (batch, size) in enumerate(zip(batches, sizes, strict=True), start=1):
            replica, share = self._replica, size / examples
            with replica.no_sync() if replica and number < len(batches) else nullcontext():
                output, label, loss = self._forward(replica or self.model, batch)
                # DDP averages over the processes, but the shares are meant to be added.
                self._scaler.scale(loss * (share * distributed.world_size())).backward()
            mean += loss.item() * share
        mean = self._finite("training", distributed.add_up(mean, self.device))
        return Outcome(output, label, torch.tensor(mean, dtype=torch.float64))

    def _step_optimizer(self) -> bool:
        """Whether the update was made: the gradient scaler skips one that overflowed."""
        scale = self._scaler.get_scale()
        try:
            self._scaler.step(self.optimizer)
        except RuntimeError as error:
            if "without overflow" not in str(error):
                raise
            raise FloatingPointError(
                f"The step of update {self.cur_step} is not finite in 32 bits. Try a lower --lr."
            ) from error
        self._scaler.update()
        if scale < _SMALLEST_LOSS_SCALE:
            raise FloatingPointError(
                f"The gradients of update {self.cur_step} are not finite at any loss scale."
            )
        return self._scaler.get_scale() >= scale

    def evaluate(self, data: Iterable[Any]) -> float:
        """The mean loss over the examples of `data`, in all processes together."""
        total, examples = 0.0, 0
        was_training = self.model.training
        self.model.eval()
        with torch.no_grad(), keep_random_state():
            for batch in data:
                size = count_examples(batch)
                total += self._forward(self.model, batch).loss.item() * size
                examples += size
        self.model.train(was_training)
        everywhere = distributed.add_up(examples, self.device)
        if not everywhere:
            raise ConfigError("The validation data gave no batch. Use a list or a DataLoader.")
        return self._finite("validation", distributed.add_up(total, self.device) / everywhere)

    def state_dict(self) -> dict[str, Any]:
        """All that is needed to go on. Every process must call it, since each adds its part."""
        checkpoint = {
            "format": FORMAT,
            "step": self.cur_step,
            "model": self.model.state_dict(),
            "optimizer": self.optimizer.state_dict(),
            "layout": describe_layout(self.model, self.optimizer),
            "scaler": self._scaler.state_dict(),
            **self._feed.state_dict(),
        }
        self.call_hooks("before_save", checkpoint)
        return checkpoint

    def load_state_dict(self, checkpoint: dict[str, Any]) -> None:
        check_layout(checkpoint["layout"], describe_layout(self.model, self.optimizer))
        self.model.load_state_dict(checkpoint["model"])
        self.optimizer.load_state_dict(checkpoint["optimizer"])
        if checkpoint["scaler"]:
            self._scaler.load_state_dict(checkpoint["scaler"])
        self._feed.load_state_dict(checkpoint)
        self.cur_step = checkpoint["step"]
        self.call_hooks("after_load", checkpoint)

    def _forward(self, model: torch.nn.Module, batch: Any) -> Outcome:
        with torch.autocast(self.device.type, self._dtype) if self._dtype else nullcontext():
            return run_model(model, self._criterion, to_device(batch, self.device))

    def _is_over(self) -> bool:
        stop_wanted = distributed.add_up(self._stop_wanted, self.device)
        return bool(stop_wanted) or self.cur_step >= self.max_steps

    def _length_of_run(self, max_steps: int | None, epochs: int | None) -> int:
        if (max_steps is None) == (epochs is None):
            raise ConfigError("fit() takes either max_steps or epochs.")
        if epochs is None:
            return check_count("max_steps", max_steps)
        if not self.steps_per_epoch:
            raise ConfigError("The training data is empty or has no length; give max_steps.")
        return check_count("epochs", epochs) * self.steps_per_epoch

    def _finite(self, kind: str, loss: float) -> float:
        if not math.isfinite(loss):
            raise FloatingPointError(
                f"The {kind} loss is {loss} after {self.cur_step} updates, which is not finite. "
                "Try a lower --lr, a warm-up or --max-grad-norm."
            )
        return loss
