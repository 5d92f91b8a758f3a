"""Megatron-LM: the flags of `pretrain_gpt.py` and its siblings."""

from espsched.convert.expression import Term, call, where
from espsched.convert.forms import Form, Rate, Scale, Schedule, form
from espsched.convert.readers.megatron.clock import Clock
from espsched.convert.recipe import Recipe
from espsched.convert.section import Section, word
from espsched.convert.shapes import after_ramp, between, half_cosine, tidy
from espsched.utils.numbers import count, non_negative, positive, positive_count, real

STYLES = ("constant", "linear", "cosine", "inverse-square-root", "WSD")
_ADAM_OPTIONS = {"beta1": "adam_beta1", "beta2": "adam_beta2", "eps": "adam_eps"}
_FOR_A_PART = ("decoupled_lr", "decoupled_min_lr", "head_lr_mult")


def read(config: Section, recipe: Recipe) -> None:
    for key in filter(config.is_on, ("warmup", "batch_size")):
        raise config.error(
            key,
            "is a flag of Megatron-LM before 2.0, whose curves differ and are not converted. "
            "`espsched infer LOG` finds the flags from the run's log.",
        )
    clock = Clock(config, recipe)
    decay = _weight_decay(config, clock)
    weight_decay = decay.base if decay else config.optional("weight_decay", non_negative, 0.01)
    name = config.optional("optimizer", word) or "adam"
    if name == "adam":  # It decouples the weight decay.
        options = {k: config.optional(flag, non_negative) for k, flag in _ADAM_OPTIONS.items()}
        recipe.use_optimizer("adamw", True, **options, weight_decay=weight_decay)
    elif name == "sgd":
        momentum = config.optional("sgd_momentum", non_negative, 0.9)
        recipe.use_optimizer("sgd", True, momentum=momentum, weight_decay=weight_decay)
    else:
        recipe.lacks_optimizer(name)
    recipe.clip(config.optional("clip_grad", real, 1.0))
    if clock.batches:  # It comes first, since the other keys are checked under it.
        recipe.schedules["tokens_per_step"] = clock.batches.schedule(recipe.timeline)
    recipe.schedules["lr"] = _rate(config, clock)
    if decay and recipe.optimizer:
        recipe.schedules["weight_decay"] = decay
    for key in filter(config.is_on, _FOR_A_PART):
        recipe.left_out(config.name(key), "it sets the rate of a part of the model; see --group")
    for owner in ("opt_param", "lr"):
        config.skip(f"override_{owner}_scheduler")
        if config.is_on(key := f"use_checkpoint_{owner}_scheduler"):
            recipe.left_out(config.name(key), "a loaded checkpoint's schedule replaces this one")


def _rate(config: Section, clock: Clock) -> Schedule:
    peak, style = config.get("lr", positive), config.choice("lr_decay_style", STYLES, "linear")
    floor = (config.switch if style == "constant" else config.get)("min_lr", non_negative, 0.0)
    first = config.switch("lr_warmup_init", non_negative, 0.0)
    for key, value in (("min_lr", floor), ("lr_warmup_init", first)):
        if value > peak:
            raise config.error(key, f"{value:g} is above the rate, {peak:g}.")
    length = config.get(f"lr_decay_{clock.unit}", positive_count, None)
    length = length or config.assume(f"lr_decay_{clock.unit}", clock.length())
    if (share := config.get("lr_warmup_fraction", non_negative, None)) is None:
        warmup: float = config.get(f"lr_warmup_{clock.unit}", count, 0)
    elif config.is_on(f"lr_warmup_{clock.unit}"):
        raise config.error("lr_warmup_fraction", "Megatron takes this or a length, not both.")
    else:
        warmup = tidy(share * length)
    if warmup >= length:
        raise config.error(f"lr_decay_{clock.unit}", f"must be above the warm-up, {warmup:g}.")

    scale, now, warmup, total = Scale(peak), clock.now, clock.time_of(warmup), clock.time_of(length)
    ramp = {"warmup": clock.written(warmup), "start": Rate(first)}
    ends = {"total": clock.written(total), "end": Rate(floor)}
    done = call("min", 1, (now - warmup) / (total - warmup))
    built_in: Form | None
    if style == "constant":
        built_in, later = form("constant" if warmup else "none", **ramp), scale.top
    elif style == "inverse-square-root":
        built_in, later = _inverse_root(config, clock, ramp, warmup, total, scale(floor))
    elif style == "WSD":
        built_in, height = _stable_decay(config, clock, ramp | ends, warmup, length)
        later = between(scale(floor), 1, height)
    else:
        built_in = form("linear" if style == "linear" else "cosdecay", **ramp, **ends)
        later = between(scale(floor), 1, 1 - done if style == "linear" else half_cosine(done))
    if style != "WSD":
        config.skip("lr_wsd_decay_style", f"lr_wsd_decay_{clock.unit}")
    return Schedule(peak, built_in, exact=after_ramp(now, warmup, scale(first), later))


def _inverse_root(
    config: Section, clock: Clock, ramp: dict[str, float], warmup: float, total: float, floor: Term
) -> tuple[Form | None, Term]:
    now, top = clock.now, warmup
    if warmup < 1:  # Megatron then takes a warm-up of one sample, and so the batch matters.
        batch = 1 if clock.counts_samples else config.get("global_batch_size", positive_count)
        now, top = call("max", 1, now * batch), max(1, warmup * batch)
    root = call("sqrt", top / now)
    later = where(clock.now > total, floor, call("max", floor, root) if floor != 0 else root)
    same = warmup >= 1 and floor == 0 and clock.stays_within(total)
    return form("invsqrt", **ramp) if same else None, later


def _stable_decay(
    config: Section, clock: Clock, options: dict[str, float], warmup: float, length: int
) -> tuple[Form | None, Term]:
    total = clock.time_of(length)
    decay = total - clock.time_of(length - config.get(f"lr_wsd_decay_{clock.unit}", positive_count))
    shapes = ("exponential", "linear", "cosine", "minus_sqrt")
    shape = config.choice("lr_wsd_decay_style", shapes, "exponential").removeprefix("minus_")
    done = call("min", 1, call("max", 0, clock.now - (total - decay)) / decay)
    falls = {
        "exponential": 2 * 0.5**done - 1,
        "linear": 1 - done,
        "cosine": half_cosine(done),
        "sqrt": 1 - call("sqrt", done),
    }
    built_in = form("wsd", **options, decay=clock.written(decay), shape=shape)
    # The warm-up's last point is at the peak even where the decay has begun before it.
    overlaps = warmup > max(0, total - decay)
    height = where(clock.now <= warmup, 1, falls[shape]) if overlaps else falls[shape]
    return None if shape == "exponential" else built_in, height


def _weight_decay(config: Section, clock: Clock) -> Schedule | None:
    if config.switch("weight_decay_incr_style", word, "constant") == "constant":
        return None
    style = config.choice("weight_decay_incr_style", ("linear", "cosine"))
    first, last = (config.get(f"{when}_weight_decay", non_negative) for when in ("start", "end"))
    if first > last:
        raise config.error("start_weight_decay", f"{first:g} is above the end, {last:g}.")
    length = clock.time_of(clock.length())
    done = call("min", 1, clock.now / length)
    line = form("piecewise", points=[(0, Rate(first)), (clock.written(length), Rate(last))])
    rise = between(Scale(last)(first), 1, done if style == "linear" else 1 - half_cosine(done))
    return Schedule(last, line if style == "linear" else None, exact=rise) if last else None
