"""torchtitan: the `optimizer`, `lr_scheduler` and `training` tables of its TOML."""

from espsched.convert.expression import n, where
from espsched.convert.forms import Multiple, Schedule, form
from espsched.convert.recipe import Recipe
from espsched.convert.section import Section, word
from espsched.convert.shapes import after_warmup, between, decay_shape
from espsched.utils.numbers import count, non_negative, positive_count, real

_ADAM_DEFAULTS = {"beta1": 0.9, "beta2": 0.95, "eps": 1e-8, "weight_decay": 0.1}


def read(config: Section, recipe: Recipe) -> None:
    training, optimizer = config.section("training"), config.section("optimizer")
    config.skip("profiling", "parallelism", "experimental", "checkpoint", "validation", "metrics")
    if "steps" in training or not recipe.timeline.updates:
        recipe.timeline.set_length(steps := training.get("steps", positive_count, 10000))
    else:
        steps = recipe.timeline.updates
    name = optimizer.get_if_known("name", word) or "AdamW"
    if name.lower() in ("adam", "adamw"):
        options = {k: optimizer.get_if_known(k, non_negative, x) for k, x in _ADAM_DEFAULTS.items()}
        recipe.use_optimizer(name.lower(), False, **options)
    else:
        recipe.note_unknown_optimizer(name)
    recipe.clip(training.get_if_known("max_norm", real, 1.0))
    rate = optimizer.get("lr", non_negative, 8e-4)
    if "warmup_steps" in training and "lr_scheduler" not in config:
        recipe.note("training.warmup_steps is from before torchtitan 0.1, whose curve this is.")
        warmup = training.get("warmup_steps", count)
        fall = 1 - (n - warmup) / max(1, steps - warmup)
        exact = where(n < warmup, (n + 1) / (warmup + 1), fall)
        schedule = Schedule(rate, form("linear", warmup=warmup, total=steps), exact=exact)
    else:
        schedule = _warmup_stable_decay(config.section("lr_scheduler"), recipe, rate, steps)
    recipe.schedules["lr"] = schedule


def _warmup_stable_decay(options: Section, recipe: Recipe, rate: float, steps: int) -> Schedule:
    total = options.get_quietly("total_steps", positive_count, steps)
    warmup = min(options.get("warmup_steps", count, 200), total)
    decay, ratio = total - warmup, options.get("decay_ratio", non_negative, None)
    if ratio is None:
        options.assume("decay_ratio", "none (the decay starts after the warm-up)")
    elif round(total * ratio) < decay:
        decay = recipe.timeline.share(round(total * ratio), ratio)
    shape = options.choice("decay_type", ("linear", "sqrt", "cosine"), "linear")
    # Before 0.2 it was lr_min, and a share of the rate all the same.
    floor = options.get("lr_min" if "lr_min" in options else "min_lr_factor", non_negative, 0.0)
    if warmup:
        recipe.note(f"torchtitan counts from 1, so its warm-up peaks at update {warmup - 1}.")
    done = (n - (total - decay)) / max(1, decay)
    later = where(n <= total - decay, 1, between(floor, 1, decay_shape(shape, done)))
    built_in = form(
        "wsd", warmup=max(0, warmup - 1), total=total, decay=decay, shape=shape, end=Multiple(floor)
    )
    exact = after_warmup(warmup, (n + 1) / warmup, later)
    return Schedule(rate, built_in if recipe.timeline.ends_by(total) else None, exact=exact)
