"""What the adapters share: above all, counting only real updates."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from espsched.scheduler.driver import Driver
from espsched.scheduler.hyper import unwrapped
from espsched.utils.errors import ConfigError
from espsched.utils.units import UnknownLength


class _LastUpdate:
    """A hook on an optimizer: whether its last `step` made an update. None: there was no step."""

    made: bool | None = None

    def __call__(self, optimizer: Any, *_: Any) -> None:
        # On overflow GradScaler leaves `step` out, but a fused optimizer is told to skip by itself.
        self.made = not getattr(optimizer, "found_inf", False)


class _GatedStep:
    def __init__(self, scheduler: Driver, trust_host: bool) -> None:
        self.scheduler, self.trust_host, self.last = scheduler, trust_host, _LastUpdate()

    def __call__(self, n_iter: int | None = None) -> None:
        made, self.last.made = self.last.made, None
        if n_iter is not None or made or (made is None and self.trust_host):
            type(self.scheduler).step(self.scheduler, n_iter)


def count_real_updates(scheduler: Driver, trust_host: bool = False) -> None:
    """Make `scheduler.step()` move on only if the optimizer has made an update since the last call.

    `trust_host` is for a host that already leaves the call out when it does not step the
    optimizer, and that may update parameters without `optimizer.step()`.
    """
    optimizer = unwrapped(scheduler.optimizer)
    if not hasattr(optimizer, "_optimizer_step_post_hooks"):
        if trust_host:
            return
        raise ConfigError(
            f"the updates of a {type(optimizer).__name__} cannot be counted. "
            "Build the scheduler on the torch optimizer itself."
        )
    step = vars(scheduler)["step"] = _GatedStep(scheduler, trust_host)
    optimizer.register_step_post_hook(step.last)


def rising_from_zero(alias: str, warmup: int) -> dict[str, Any]:
    """Return the flags that give a scheduler the warm-up of transformers."""
    return {"optim_scheduler": alias} | (
        {f"{alias}_warmup": warmup, f"{alias}_start": 0} if warmup else {}
    )


@contextmanager
def if_length_unknown(advice: str) -> Iterator[None]:
    """Add the host's own way of stating a run's length to the error that asks for one."""
    try:
        yield
    except UnknownLength as error:
        raise UnknownLength(f"{error} {advice}") from None


def refuse_deepspeed_scheduler(config: Mapping[str, Any] | None) -> None:
    if config and "scheduler" in config:
        raise ConfigError(
            "the DeepSpeed config has a scheduler of its own, and only one of the two can set "
            'the rate. Remove its "scheduler" section.'
        )
