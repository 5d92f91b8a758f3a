"""No bad scale reaches an optimizer or a preview."""

import math

from espsched.scheduler.interface import SchedulerInterface
from espsched.utils.errors import ConfigError

_SAMPLES = 500
_BELOW_ONE = ("beta1", "beta2", "momentum", "rho")


def ceiling_of(key: str, base: float) -> float:
    """Return the scale that `key` must stay below."""
    return 1 / base if base and key.rpartition(".")[2] in _BELOW_ONE else math.inf


def stated_values(scheduler: SchedulerInterface) -> dict[float, dict[float, float]]:
    """Return, by scale and base, the levels that were given as values and must come out as such."""
    return {
        scale: {leaf._context.base or 0: value}
        for leaf in scheduler._leaves()
        for scale, value in leaf._context.stated_values.items()
    }


def is_builtin(scheduler: SchedulerInterface) -> bool:
    """A custom class is asked only for updates that happen: it may be slow, or have no others."""
    return all(type(leaf).__module__.startswith("espsched.") for leaf in scheduler._leaves())


def checked_scale(scheduler: SchedulerInterface, n_iter: int, ceiling: float = math.inf) -> float:
    try:
        return _checked(scheduler, n_iter, ceiling)
    except ConfigError:
        # The step after the last update asks for a value that is never used. Failing there would
        # lose the run just before it is saved.
        if n_iter != scheduler._context.run.max_steps:
            raise
    return _checked(scheduler, n_iter - 1, ceiling)


def _checked(scheduler: SchedulerInterface, n_iter: int, ceiling: float) -> float:
    try:
        scale = scheduler.scale(n_iter)
    except (ArithmeticError, IndexError) as error:
        raise _refusal(scheduler, n_iter, f"fails with {error!r}") from error
    if not hasattr(scale, "__float__"):
        raise _refusal(scheduler, n_iter, f"gives {scale!r}, which is not a number")
    scale = float(scale)
    if not 0 <= scale < math.inf:
        raise _refusal(scheduler, n_iter, f"gives {scale}; a scale must be finite and not negative")
    if scale >= ceiling:
        raise _refusal(scheduler, n_iter, f"gives {scale / ceiling:.6g}; it must stay below 1")
    return scale


def _refusal(scheduler: SchedulerInterface, n_iter: int, problem: str) -> ConfigError:
    flags = " ".join(f"{flag} {text}" for flag, text in scheduler._flags().items())
    name = f"{scheduler.key}={scheduler._expression()}"
    return ConfigError(f"{name}{f' ({flags})' if flags else ''} at update {n_iter} {problem}.")


def check_ahead(scheduler: SchedulerInterface, base: float, max_steps: int | None) -> None:
    """Try updates across the run, so that a bad stretch is refused before training starts."""
    updates = {0}
    if is_builtin(scheduler):
        updates |= {phase.start for phase in scheduler._phases()}
        if max_steps:
            updates |= {(max_steps - 1) * i // _SAMPLES for i in range(_SAMPLES + 1)}
    ceiling = ceiling_of(scheduler.key, base)
    for n_iter in sorted(updates):
        if n_iter < (max_steps or math.inf):
            checked_scale(scheduler, n_iter, ceiling)
