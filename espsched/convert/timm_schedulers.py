"""The schedulers that `timm.scheduler.create_scheduler_v2` builds."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from espsched.convert.expression import Term, call, epoch, literal, n, where
from espsched.convert.forms import Form, Rate, Scale, Schedule, form, polynomial
from espsched.convert.recipe import Recipe
from espsched.convert.section import Section, list_of, word
from espsched.convert.shapes import (
    after_ramp,
    between,
    growing_cycle,
    half_cosine,
    restarts_on_time,
)
from espsched.utils.numbers import below_one, boolean, count, non_negative, positive, positive_count


class Settings:
    """What all types share. Lengths are in ticks: epochs, or updates with `sched_on_updates`."""

    def __init__(self, config: Section, recipe: Recipe, rate: float, scheduled: bool) -> None:
        self.config, self.recipe, self.timeline = config, recipe, recipe.timeline
        self.epochs = config.get("epochs", positive_count, 300)
        self.warmup_epochs = config.get("warmup_epochs", non_negative, 5.0)
        self.prefix = config.get("warmup_prefix", boolean, False)
        self.by_epoch = not config.get("sched_on_updates", boolean, False)
        self.start, self.floor = (
            config.get("warmup_lr", non_negative, 1e-5),
            config.get("min_lr", non_negative, 0.0),
        )
        self.scale = Scale(rate, self.start, self.floor) if scheduled else Scale(rate)
        per_epoch = self.timeline.epoch("timm counts in epochs") if scheduled else 1
        self.ticks_per_epoch, self.tick = (1, per_epoch) if self.by_epoch else (per_epoch, 1)
        self.warmup = self.warmup_epochs * self.ticks_per_epoch
        self.delay = self.warmup if self.prefix else 0
        self.now: Term = epoch if self.by_epoch else n
        if scheduled and self.by_epoch:
            recipe.note("timm changes the rate once per epoch, in the warm-up too.")

    def updates(self, ticks: float) -> float:
        """Return ticks as updates, written in epochs where those are whole."""
        if ticks % 1:
            return math.nan  # No built-in takes it, so a formula is written.
        epochs, rest = divmod(ticks, self.ticks_per_epoch)
        return ticks if rest else self.timeline.epochs(epochs)

    def clock(self) -> dict[str, Any]:
        return {"interval": self.timeline.epochs(1) if self.by_epoch else None}

    def ramp(self) -> dict[str, Any]:
        return {"warmup": self.updates(self.warmup), "start": Rate(self.start)}

    def after_warmup(self, build: Callable[..., Form], total: float | None = None) -> Form:
        """Return a curve whose own clock starts after the warm-up, or with it if there is no prefix."""
        if self.prefix or not self.warmup:
            end = None if total is None else self.updates(self.warmup + total)
            return build(**self.ramp(), total=end, **self.clock())
        warmup, end = self.updates(self.warmup), None if total is None else self.updates(total)
        later = build(total=end, offset=warmup, **self.clock())
        return form("constant", **self.ramp(), **self.clock()).then(warmup, later)

    def exact(self, later: Term, top: Term | None = None) -> Term:
        top = self.scale.top if top is None else top
        return after_ramp(self.now, self.warmup, self.scale(self.start), later, top)

    def from_base(self, later: Term) -> Term:
        """Without a warm-up nothing is applied before the first tick ends."""
        return later if self.warmup else where(self.now < 1, self.scale.top, later)

    def lasts_its_epochs(self) -> None:
        self.timeline.state_length(epochs=self.epochs + self.warmup_epochs * self.prefix)

    def lasts(self, ticks: float) -> None:
        cooldown = self.config.get("cooldown_epochs", count, 0)
        self.timeline.state_length(epochs=ticks // self.ticks_per_epoch + cooldown)

    def note_overlap(self) -> None:
        if self.warmup and not self.prefix:
            self.recipe.note(
                "the decay is counted from update 0, under the warm-up, so the rate jumps onto it when the warm-up ends."
            )


def _cycles(kind: str, settings: Settings) -> Schedule:
    config, scale, length = (
        settings.config,
        settings.scale,
        settings.epochs * settings.ticks_per_epoch,
    )
    growth, shrink = (
        config.get("lr_cycle_mul", positive, 1.0),
        config.get("lr_cycle_decay", non_negative, 0.5),
    )
    limit = config.get("lr_cycle_limit", positive_count, 1)
    bend = 1.0 if kind == "tanh" else config.get("lr_k_decay", positive, 1.0)
    power = config.get("decay_rate", non_negative, 0.1) if kind == "poly" else 1.0
    span = (
        length * limit if growth == 1 else math.floor(-length * (growth**limit - 1) / (1 - growth))
    )
    settings.lasts(span + settings.delay)
    settings.note_overlap()
    low = scale(settings.floor)

    def curve(clock: Term) -> Term:
        cycle = growing_cycle(clock, length, growth)
        done = (cycle.elapsed / cycle.length if limit > 1 else clock / length) ** bend
        shapes = {
            "cosine": half_cosine(done),
            "poly": call("max", 0, 1 - done) ** power,
            "tanh": (1 - call("tanh", 10 * done - 7)) / 2,
        }
        top = scale.top * shrink**cycle.number if limit > 1 else scale.top
        running = clock < length if growth == 1 == limit else cycle.number < limit
        return where(running, between(low, top, shapes[kind]), low)

    later = curve(settings.now - settings.delay)
    if kind == "tanh":
        aim = None if settings.prefix else curve(literal(settings.warmup))
        return Schedule(scale, exact=settings.exact(settings.from_base(later), aim))
    built_in, end = None, Rate(settings.floor)
    if bend == 1 and (
        limit == 1 or settings.timeline.ends_by((length + settings.delay) * settings.tick)
    ):
        build = partial(form, "cosdecay") if kind == "cosine" else partial(polynomial, power)
        built_in = settings.after_warmup(partial(build, end=end), total=length)
    elif bend == 1 and kind == "cosine" and scale.peak * shrink ** (limit - 1) >= settings.floor:
        # The end of the last cycle, on timm's clock.
        over = math.ceil(round(length * sum(growth**i for i in range(min(limit, 10_000))), 7))
        if limit <= 10_000 and settings.warmup < over and restarts_on_time(length, growth, over):
            build = partial(
                form,
                "restarts",
                period=settings.updates(length),
                mult=growth,
                gamma=shrink,
                end=end,
            )
            last = settings.updates(
                over + settings.warmup if settings.prefix else over - settings.warmup
            )
            built_in = settings.after_warmup(build).then(last, form("piecewise", points=[(0, end)]))
    return Schedule(scale, built_in, exact=settings.exact(later))


def _step(settings: Settings) -> Schedule:
    every = (settings.config.get("decay_epochs", positive, None) or 90) * settings.ticks_per_epoch
    gamma = settings.config.get("decay_rate", non_negative, 0.1)
    settings.lasts_its_epochs()
    if every < settings.warmup:
        settings.note_overlap()
    built_in = settings.after_warmup(
        partial(form, "step", every=settings.updates(every), gamma=gamma)
    )
    later = settings.scale.top * gamma ** ((settings.now - settings.delay) // every)
    return Schedule(settings.scale, built_in, exact=settings.exact(later))


def _multistep(settings: Settings) -> Schedule:
    config = settings.config
    epochs = config.get("decay_milestones", list_of(non_negative), [90.0, 180.0, 270.0])
    if epochs != sorted(epochs):
        raise config.error("decay_milestones", "must be in rising order.")
    gamma = config.get("decay_rate", non_negative, 0.1)
    settings.lasts_its_epochs()
    settings.recipe.note(
        f"timm drops the rate one {'epoch' if settings.by_epoch else 'update'} before a milestone."
    )
    due = (at * settings.ticks_per_epoch - 1 + settings.delay for at in epochs)
    ticks = [math.ceil(max(1, settings.warmup, tick)) for tick in due]
    milestones = [settings.updates(tick) for tick in ticks]
    built_in = form(
        "multistep", **settings.ramp(), milestones=milestones, gamma=gamma, **settings.clock()
    )
    later = settings.scale.top * gamma ** sum(settings.now >= tick for tick in ticks)
    return Schedule(settings.scale, built_in if ticks else None, exact=settings.exact(later))


def _constant(settings: Settings) -> Schedule:
    settings.lasts_its_epochs()
    built_in = form("constant", **settings.ramp(), **settings.clock())
    return Schedule(settings.scale, built_in, exact=settings.exact(settings.scale.top))


def _none(settings: Settings) -> Schedule:
    settings.lasts_its_epochs()
    return Schedule(settings.scale, form("none"))


def _stable_decay(falls_early: bool, settings: Settings) -> Schedule:
    config, scale, warmup = settings.config, settings.scale, settings.warmup
    total = settings.epochs * settings.ticks_per_epoch + settings.delay
    given = config.get("decay_epochs", positive, None) or 0.2
    decay = round(given * (total - warmup if given < 1 else settings.ticks_per_epoch))
    if not 0 < decay <= total - warmup:
        raise config.error(
            "decay_epochs", f"{given:g} must come to 1 step or more, and fit after the warm-up."
        )
    settings.lasts(total)
    shape = "linear" if falls_early else "1-sqrt"
    if config.get("lr_decay_fn", word, None):
        shape = config.choice("lr_decay_fn", ("linear", "1-sqrt", "power", "cosine", "exp"))
    shape = "sqrt" if shape in ("1-sqrt", "power") else shape
    done = call("min", 1, call("max", 0, settings.now - (total - decay)) / decay)
    falls = {
        "linear": 1 - done,
        "sqrt": 1 - call("sqrt", done),
        "cosine": half_cosine(done),
        "exp": (0.1**done - 0.1) / 0.9,
    }
    low, stable = scale(settings.floor), scale.top
    fall = {"total": settings.updates(total), "decay": settings.updates(decay), "shape": shape}
    built_in = form("wsd", **settings.ramp(), **fall, end=Rate(settings.floor), **settings.clock())
    same = shape != "exp" and settings.floor <= scale.peak
    if falls_early:
        epochs = config.get("lr_stable_timescale", positive, None) or settings.warmup_epochs
        if not epochs:
            raise config.error("lr_stable_timescale", "is needed when there is no warm-up.")
        timescale = epochs * settings.ticks_per_epoch
        stable = stable / call("sqrt", 1 + (settings.now - warmup) / timescale)
        own = None if timescale == warmup else settings.updates(timescale)
        root = form("invsqrt", **settings.ramp(), timescale=own, **settings.clock())
        built_in, same = (
            root.times(form("wsd", **fall, **settings.clock())),
            same and not settings.floor,
        )
    if settings.floor and (falls_early or settings.floor > scale.peak):
        stable = call("max", low, stable)
    later = between(low, stable, falls[shape])
    later = settings.from_base(later) if settings.floor > scale.peak else later
    return Schedule(scale, built_in if same else None, exact=settings.exact(later))


def _plateau(settings: Settings) -> Schedule:
    config, recipe = settings.config, settings.recipe
    if not settings.by_epoch:
        raise config.error("sched_on_updates", "timm's plateau is stepped by epoch only.")
    settings.lasts_its_epochs()
    recipe.note("the rate falls when a metric stalls: pass each result to scheduler.observe().")
    recipe.left_out("torch's eps", "the source skips a reduction of less than 1e-08")
    drops = form(
        "plateau",
        mode="min" if "loss" in config.get("eval_metric", word, "top1") else "max",
        factor=config.get("decay_rate", below_one, 0.1),
        patience=config.get("patience_epochs", count, 10),
        end=Rate(min(settings.floor, settings.scale.peak)),
    )
    # The result of the warm-up's last epoch does not count.
    length = settings.warmup and settings.updates(settings.warmup + 1)
    ramp = form("constant", **settings.ramp(), **settings.clock())
    return Schedule(settings.scale, ramp.then(length, drops))


TYPES: dict[str, Callable[[Settings], Schedule]] = {
    "cosine": partial(_cycles, "cosine"),
    "poly": partial(_cycles, "poly"),
    "tanh": partial(_cycles, "tanh"),
    "step": _step,
    "multistep": _multistep,
    "constant": _constant,
    "none": _none,
    "wsd": partial(_stable_decay, False),
    "rsqrt": partial(_stable_decay, True),
    "plateau": _plateau,
}
