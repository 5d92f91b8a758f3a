"""transformers: the fields of `TrainingArguments`, as YAML or JSON."""

import json
import math
from collections.abc import Callable
from typing import Any, NamedTuple

from espsched.convert.expression import Term, call, literal, n, where
from espsched.convert.forms import Multiple, Rate, Scale, Schedule, form, polynomial
from espsched.convert.recipe import Recipe
from espsched.convert.section import Section, word
from espsched.convert.shapes import after_ramp, between, half_cosine
from espsched.convert.torch_schedulers import plateau
from espsched.utils.errors import ConfigError, quoted
from espsched.utils.numbers import count, integer, non_negative, positive, real

_ADAMW = (
    "adamw_torch",
    "adamw_torch_fused",
    "adamw_torch_xla",
    "adamw_torch_npu_fused",
    "adamw_hf",
)
_ADAMW_VARIANTS = ("adamw_", "paged_adamw")
_ZERO = Rate(0)


class _Span(NamedTuple):
    """The warm-up and the horizon, and whether the run ends by the horizon."""

    warmup: int
    total: int
    covers_run: bool

    def progress(self, ahead: int = 0) -> Term:
        return (n - (self.warmup - ahead)) / max(1, self.total - self.warmup)

    def options(self) -> dict[str, Any]:
        return {"warmup": self.warmup, "start": _ZERO, "total": self.total}


class _Arguments:
    def __init__(self, config: Section, recipe: Recipe) -> None:
        self.config, self.recipe, self.timeline = config, recipe, recipe.timeline
        self.options = config.inner(
            "lr_scheduler_kwargs", config.get("lr_scheduler_kwargs", _mapping, None) or {}
        )
        self.rate = config.get("learning_rate", non_negative, 5e-5)
        recipe.rate = lambda: self.rate
        self._horizon = max(0, config.get("max_steps", integer, None) or 0)
        epochs = None if self._horizon else config.get("num_train_epochs", positive, None)
        if not self._horizon and self.timeline.per_epoch and (epochs or not self.timeline.updates):
            self._horizon = math.ceil((epochs or 3) * self.timeline.per_epoch)
            self.timeline.name_length(epochs or 3)
        self.timeline.state_length(self._horizon)

    def total(self) -> int:
        return self._horizon or self.timeline.length("the schedule depends on the run's length")

    def warmup(self) -> int:
        steps = self.config.get("warmup_steps", non_negative, None) or 0
        ratio = self.config.get("warmup_ratio", non_negative, None)
        if steps >= 1:
            return int(steps)
        ratio = steps or ratio
        if not ratio:
            return 0
        updates = math.ceil(self.total() * ratio)
        written = self.timeline.share(updates, ratio)
        if written is updates:
            self.recipe.note(
                f"the warm-up is {ratio:g} of {self.total()} updates, rounded up: {updates}."
            )
        return written

    def span(self) -> _Span:
        return _Span(self.warmup(), self.total(), self.timeline.ends_by(self.total()))


def _mapping(value: object) -> dict[str, Any]:
    try:
        found = json.loads(value) if isinstance(value, str) else value
    except (ValueError, RecursionError):
        found = None
    if not isinstance(found, dict):
        raise ConfigError(
            f"{quoted(value)} is neither a mapping nor a string of JSON that holds one."
        )
    return found


def _constant(arguments: _Arguments) -> Schedule:
    if any(arguments.config.data.get(key) for key in ("warmup_steps", "warmup_ratio")):
        arguments.recipe.note("transformers ignores the warm-up of this type; so does the line.")
    arguments.config.skip("warmup_steps", "warmup_ratio")
    return Schedule(arguments.rate, form("none"))


def _constant_with_warmup(arguments: _Arguments) -> Schedule:
    warmup = arguments.warmup()
    return Schedule(
        arguments.rate, form("constant" if warmup else "none", warmup=warmup or None, start=_ZERO)
    )


def _linear(arguments: _Arguments) -> Schedule:
    span = arguments.span()
    fall = call("max", 0, (span.total - n) / max(1, span.total - span.warmup))
    return Schedule(
        arguments.rate, form("linear", **span.options()), exact=after_ramp(n, span.warmup, 0, fall)
    )


def _polynomial(arguments: _Arguments) -> Schedule:
    span, options = arguments.span(), arguments.options
    end, power = options.get("lr_end", non_negative, 1e-7), options.get("power", non_negative, 1.0)
    if end >= arguments.rate:
        raise options.error("lr_end", f"{end:g} must be below learning_rate, {arguments.rate:g}.")
    floor = Scale(arguments.rate)(end)
    fall = where(n > span.total, floor, between(floor, 1, (1 - span.progress()) ** power))
    built_in = polynomial(power, **span.options(), end=Rate(end))
    return Schedule(arguments.rate, built_in, exact=after_ramp(n, span.warmup, 0, fall))


def _inverse_sqrt(arguments: _Arguments) -> Schedule:
    warmup = arguments.warmup()
    timescale = arguments.options.get("timescale", positive, None) or warmup or 10000
    built_in = form(
        "invsqrt", warmup=warmup, start=_ZERO, timescale=None if timescale == warmup else timescale
    )
    fall = call("sqrt", timescale / (n + (timescale - warmup)))
    return Schedule(arguments.rate, built_in, exact=after_ramp(n, warmup, 0, fall))


def _floor(arguments: _Arguments) -> Rate | Multiple:
    value, share = (
        arguments.options.get(key, non_negative, None) for key in ("min_lr", "min_lr_rate")
    )
    if share is not None and value is None:
        return Multiple(share)
    if value is not None and share is None and arguments.rate:
        return Rate(value)
    raise arguments.options.error(
        "min_lr", "give either this or min_lr_rate, and a learning_rate above 0."
    )


def _waves(arguments: _Arguments, span: _Span, floor: float, ahead: int = 0) -> tuple[Term, bool]:
    """Return the cosine after the warm-up, and whether the run sees no more than its one fall."""
    cycles = arguments.options.get("num_cycles", non_negative, 0.5)
    low = Scale(arguments.rate)(floor) if isinstance(floor, Rate) else floor
    waves = between(low, 1, half_cosine(2 * cycles * span.progress(ahead)))
    return waves, cycles == 0.5 and span.covers_run


def _cosine(arguments: _Arguments, floor: Rate | Multiple = _ZERO) -> Schedule:
    span = arguments.span()
    waves, falls_once = _waves(arguments, span, floor)
    built_in = form("cosdecay", **span.options(), end=floor) if falls_once else None
    return Schedule(arguments.rate, built_in, exact=after_ramp(n, span.warmup, 0, waves))


def _cosine_ahead(arguments: _Arguments) -> Schedule:
    span, floor = arguments.span(), _floor(arguments)
    start = arguments.options.get("warmup_lr_rate", non_negative, None)
    arguments.recipe.note("this type is one update ahead: the last update is at the floor.")
    waves, falls_once = _waves(arguments, span, floor, ahead=1)
    built_in = form("cosdecay", **span.options(), end=floor, offset=1)
    ramp: Term = (n + 1) / max(1, span.warmup)
    if start is not None and span.warmup:
        ramp = between(start, 1, n / max(1, span.warmup - 1))
        warmup, total = span.warmup - 1, span.total - 1 if span.warmup < span.total else None
        built_in = form("cosdecay", warmup=warmup, start=Multiple(start), total=total, end=floor)
        falls_once = falls_once and span.warmup > 1
    # If the warm-up is the whole run, its last update is at the peak and ours would be at the end.
    falls_once = falls_once and span.warmup != span.total
    exact = where(n < span.warmup, ramp, waves) if span.warmup else waves
    return Schedule(arguments.rate, built_in if falls_once else None, exact=exact)


def _restarts(arguments: _Arguments) -> Schedule:
    span, cycles = arguments.span(), arguments.options.get("num_cycles", positive, 1.0)
    length = max(1, span.total - span.warmup)
    period = length / cycles
    on_time = cycles <= 10_000 and all(
        cycles * (k * period / length) >= k for k in range(math.ceil(cycles))
    )
    built_in = form("restarts", warmup=span.warmup, start=_ZERO, period=period) if on_time else None
    if not on_time and period % 1 == 0:
        arguments.recipe.note_late_restart()
    if cycles == 1:
        built_in = form("cosdecay", **span.options())
    waves = half_cosine(literal(cycles) * span.progress() % 1)
    if not span.covers_run:
        built_in, waves = None, where(span.progress() >= 1, 0, waves)
    return Schedule(arguments.rate, built_in, exact=after_ramp(n, span.warmup, 0, waves))


def _wsd(arguments: _Arguments) -> Schedule:
    options, warmup, shapes = arguments.options, arguments.warmup(), ("linear", "cosine", "1-sqrt")
    decay = options.get("num_decay_steps", count)
    stable = options.get("num_stable_steps", count, None)
    total = arguments.total() if stable is None else warmup + stable + decay
    rise = options.choice("warmup_type", shapes, "linear")
    fall = options.choice("decay_type", shapes, "cosine")
    floor = options.get("min_lr_ratio", non_negative, 0.0)
    cycles = options.get("num_cycles", non_negative, 0.5)
    up, down = n / max(1, warmup), (n - (total - decay)) / max(1, decay)
    rises = {"linear": up, "cosine": 1 - half_cosine(up), "1-sqrt": 1 - call("sqrt", 1 - up)}
    falls = {
        "linear": 1 - down,
        "cosine": half_cosine(2 * cycles * down),
        "1-sqrt": 1 - call("sqrt", down),
    }
    height = where(n < total - decay, 1, where(n < total, falls[fall], 0))
    height = where(n < warmup, rises[rise], height) if warmup else height
    low = Multiple(floor)
    built_in = form(
        "wsd",
        warmup=warmup,
        start=low,
        total=total,
        decay=decay,
        shape=fall.removeprefix("1-"),
        end=low,
    )
    same = (rise == "linear" or warmup < 2) and (fall != "cosine" or cycles == 0.5)
    return Schedule(arguments.rate, built_in if same else None, exact=between(floor, 1, height))


def _plateau(arguments: _Arguments) -> Schedule:
    _constant(arguments)
    return Schedule(arguments.rate, plateau(arguments.options, arguments.recipe))


TYPES: dict[str, Callable[[_Arguments], Schedule]] = {
    "linear": _linear,
    "cosine": _cosine,
    "cosine_with_restarts": _restarts,
    "cosine_with_min_lr": lambda arguments: _cosine(arguments, _floor(arguments)),
    "cosine_warmup_with_min_lr": _cosine_ahead,
    "polynomial": _polynomial,
    "constant": _constant,
    "constant_with_warmup": _constant_with_warmup,
    "inverse_sqrt": _inverse_sqrt,
    "warmup_stable_decay": _wsd,
    "reduce_lr_on_plateau": _plateau,
}


def read(config: Section, recipe: Recipe) -> None:
    if "lr_scheduler" in config and "lr_scheduler_type" not in config:
        raise config.error(
            "lr_scheduler", "is another tool's key; transformers reads lr_scheduler_type."
        )
    name = config.choice("lr_scheduler_type", TYPES, "linear")
    arguments = _Arguments(config, recipe)
    _read_optimizer(config, recipe)
    recipe.schedules["lr"] = TYPES[name](arguments)
    if not name.startswith("constant"):
        arguments.options.refuse_unread(name)
    elif arguments.options.data:
        recipe.note(f"transformers ignores the lr_scheduler_kwargs of {name}; so does the line.")
    if config.data.get("deepspeed"):
        recipe.left_out("deepspeed", "if that config names a scheduler, it replaces this one")


def _read_optimizer(config: Section, recipe: Recipe) -> None:
    name = config.get("optim", word, None) or "adamw_torch"
    options = {"weight_decay": config.optional("weight_decay", non_negative)}
    if name.startswith(_ADAMW_VARIANTS):
        for ours, theirs in (
            ("beta1", "adam_beta1"),
            ("beta2", "adam_beta2"),
            ("eps", "adam_epsilon"),
        ):
            options[ours] = config.optional(theirs, non_negative)
        if name not in _ADAMW:
            recipe.note(f"{quoted(name)} is written as plain adamw.")
        recipe.use_optimizer("adamw", True, **options)
    elif name in ("sgd", "rmsprop"):
        recipe.use_optimizer(name, True, **options)
    else:
        recipe.lacks_optimizer(name)
    recipe.clip(config.optional("max_grad_norm", real, 1.0))
    if config.data.get("optim_args"):
        recipe.left_out("optim_args", "they go to the optimizer")
