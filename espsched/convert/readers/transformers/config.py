"""transformers: the fields of `TrainingArguments`, as YAML, JSON or flags."""

from collections.abc import Callable
from typing import Any

from espsched.convert.forms import Schedule, form
from espsched.convert.readers import deepspeed, own
from espsched.convert.readers.transformers.schedulers import TYPES, Arguments
from espsched.convert.recipe import Recipe
from espsched.convert.section import Section, Table, is_off, word
from espsched.utils.errors import quoted
from espsched.utils.numbers import non_negative, real

#: Rates that common training scripts add for one part of the model, on the same schedule.
RATES_OF_PARTS = """mm_projector_lr mm_vision_tower_lr vision_lr vision_tower_lr merger_lr vit_lr
    aligner_lr embedding_lr embedding_lr_scale embedding_learning_rate loraplus_lr_ratio
    loraplus_lr_embedding lr_groups dion_lr"""
_ADAMW = ("torch", "torch_fused", "torch_xla", "torch_npu_fused", "hf")
_ADAM_OPTIONS = {"beta1": "adam_beta1", "beta2": "adam_beta2", "eps": "adam_epsilon"}
_HOSTS_KEYS = ("optim", "max_steps", "weight_decay", "max_grad_norm")
_SCHEDULE_KEYS = """learning_rate lr_scheduler_type warmup_steps warmup_ratio max_steps
    num_train_epochs"""
# Programs with these have borrowed the Trainer's names, for a loop on Accelerate or DeepSpeed.
_KEYS_OF_OWN_LOOPS = """with_tracking checkpointing_steps num_warmup_steps max_train_steps
    zero_stage ds_config ds_file deepspeed_config"""


def read(config: Section, recipe: Recipe) -> None:
    if "per_device_train_batch_size" in config:  # Without it, `--lr_scheduler` is diffusers'.
        config.expand_abbreviations(*_SCHEDULE_KEYS.split())
    _check_for_own_loop(config, recipe)
    if "lr_scheduler" in config and "lr_scheduler_type" not in config:
        raise config.error(
            "lr_scheduler", "is another tool's key; transformers reads lr_scheduler_type."
        )
    if config.data.program == "trl" and "learning_rate" not in config:
        raise config.error(
            "learning_rate", "is needed: each of TRL's trainers has its own default."
        )
    config.skip("num_iterations")  # GRPO's passes over one batch of generations.
    arguments = Arguments(config, recipe)
    read_optimizer(config, recipe, "optim")
    if plan := own.find_plan(config):
        recipe.schedules["lr"] = Schedule(arguments.rate, form("none"))
        own.read_plan(plan, recipe, _HOSTS_KEYS if plan is config else ())
    else:
        read_schedule(arguments, lambda: stock_schedule(arguments, "lr_scheduler_type", "linear"))


def _check_for_own_loop(config: Section, recipe: Recipe) -> None:
    signs = [key for key in _KEYS_OF_OWN_LOOPS.split() if key in config]
    if signs and not is_off(config.data.get("warmup_ratio")):
        raise config.error(
            signs[0],
            "is no argument of the Trainer, so the program has its own loop, and its own way to "
            f"round a warmup_ratio. For the Trainer's, which is up, add --ignore-key {signs[0]}.",
        )
    if "per_device_train_batch_size" not in config:
        signs += [key for key in ("batch_size", "train_batch_size") if key in config]
    if signs:
        recipe.note(
            f"{config.name(signs[0])} is no argument of the Trainer; the program is taken to "
            "schedule the rate as the Trainer does."
        )


def stock_schedule(arguments: Arguments, key: str, default: str) -> Schedule:
    name, options = arguments.config.choice(key, TYPES, default), arguments.options
    schedule = TYPES[name](arguments)
    if name.startswith("constant") and options.data:
        arguments.recipe.note(
            f"transformers ignores the lr_scheduler_kwargs of {name}; so does the line."
        )
        options.skip(*options.data)
    options.refuse_unread(name)
    return schedule


def read_schedule(arguments: Arguments, trainers_own: Callable[[], Schedule]) -> None:
    """Take the Trainer's schedule, unless a DeepSpeed config puts its own in that one's place."""
    config, recipe = arguments.config, arguments.recipe
    if not isinstance(config.data.get("deepspeed"), Table):
        if config.is_on("deepspeed"):
            effect = "it is not found; if it names a scheduler, that replaces this one"
            recipe.left_out(config.name("deepspeed"), effect)
        recipe.schedules["lr"] = trainers_own()
        return
    engine = config.section("deepspeed")
    _fill_in(engine, arguments)
    if "optimizer" in engine:
        deepspeed.read_optimizer(engine, recipe)
    if "scheduler" not in engine:
        deepspeed.skip_other_sections(engine)
        recipe.schedules["lr"] = trainers_own()
        return
    recipe.note(f"the scheduler of {engine.data.file} replaces the Trainer's own.")
    config.skip("lr_scheduler_type", "lr_scheduler", "warmup_steps", "warmup_ratio")
    arguments.options.skip(*arguments.options.data)
    deepspeed.read_schedule(engine, recipe)


def _fill_in(engine: Section, arguments: Arguments) -> None:
    """Replace each "auto" as the Trainer does. Like it, refuse another value for the rate."""
    config, timeline = arguments.config, arguments.timeline

    def stated(key: str, default: float) -> float | None:
        return config.optional(key, real, default)

    optimizer, scheduler = (engine.section(k).section("params") for k in ("optimizer", "scheduler"))
    must_agree: list[tuple[Section, str, Callable[[], Any]]] = [
        (optimizer, "lr", lambda: arguments.rate),
        (scheduler, "warmup_max_lr", lambda: arguments.rate),
        (scheduler, "warmup_num_steps", lambda: max(1, arguments.warmup())),
        (scheduler, "total_num_steps", arguments.total),
    ]
    for section, key, value in must_agree:
        if section.data.get(key) == "auto":
            section.data[key] = value()
        elif key in section and (timeline.updates or "steps" not in key):
            _refuse_mismatch(section, key, value())
    others = [
        (scheduler, "warmup_min_lr", 0),
        (engine, "gradient_clipping", stated("max_grad_norm", 1.0)),
        (optimizer, "eps", stated("adam_epsilon", 1e-8)),
        (optimizer, "weight_decay", stated("weight_decay", 0.0)),
        (optimizer, "betas", [stated("adam_beta1", 0.9), stated("adam_beta2", 0.999)]),
    ]
    for section, key, given in others:
        if section.data.get(key) == "auto" and "None" not in str(given):
            section.data[key] = given


def _refuse_mismatch(section: Section, key: str, expected: float) -> None:
    if (value := section.rate(key)) != expected:
        raise section.error(
            key,
            f"is {value:g}, and the transformers arguments make it {expected:g}. The Trainer "
            'refuses that; write "auto".',
        )


def read_optimizer(config: Section, recipe: Recipe, key: str) -> None:
    name = config.optional(key, word) or "adamw_torch"
    options = {"weight_decay": config.optional("weight_decay", non_negative)}
    if name.startswith(("adamw_", "paged_adamw")):
        options |= {k: config.optional(field, non_negative) for k, field in _ADAM_OPTIONS.items()}
        if name.removeprefix("adamw_") not in _ADAMW:
            recipe.note(f"{quoted(name)} is written as plain adamw.")
        recipe.use_optimizer("adamw", True, **options)
    elif name in ("sgd", "rmsprop"):
        recipe.use_optimizer(name, True, **options)
    else:
        recipe.lacks_optimizer(name)
    recipe.clip(config.optional("max_grad_norm", real, 1.0))
    if config.is_on("optim_args"):
        recipe.left_out(config.name("optim_args"), "they go to the optimizer")
    for part in filter(config.is_on, RATES_OF_PARTS.split()):
        recipe.left_out(config.name(part), "it sets the rate of a part of the model; see --group")
