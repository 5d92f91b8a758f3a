"""ESPnet2: `optim`, `optim_conf`, `scheduler` and `scheduler_conf`."""

from espsched.convert import espnet2_schedulers, torch_schedulers
from espsched.convert.forms import Schedule, form
from espsched.convert.recipe import Recipe
from espsched.convert.section import Section, word
from espsched.convert.torch_optimizers import read_optimizer
from espsched.utils.numbers import boolean, count, positive_count, real

_BY_EPOCH = ("StepLR", "MultiStepLR", "ExponentialLR", "CosineAnnealingLR", "ReduceLROnPlateau")
_BY_UPDATE = ("CosineAnnealingWarmRestarts", "CyclicLR", "OneCycleLR")


def read(config: Section, recipe: Recipe) -> None:
    if config.get("use_deepspeed", boolean, False):
        raise config.error(
            "use_deepspeed", "the schedule is in deepspeed_config; convert that file."
        )
    _read_run(config, recipe)
    name = config.get("optim", word, "adadelta")
    read_optimizer(
        name,
        config.section("optim_conf"),
        recipe,
        spares_biases=config.get("exclude_weight_decay", boolean, False),
        **({"lr": 0.1} if name.lower() == "sgd" else {}),
    )
    if config.get("grad_clip_type", str, "2") in ("2", "2.0"):
        recipe.clip(config.get("grad_clip", real, 5.0))
    else:
        recipe.left_out("grad_clip", "it is not by the 2-norm")
    recipe.schedules["lr"] = _schedule(config, recipe)
    config.skip("val_scheduler_criterion")
    for number in "234":
        keys = [f"{stem}{number}{end}" for stem in ("optim", "scheduler") for end in ("", "_conf")]
        config.skip(*keys)
        if any(config.data.get(key) for key in keys):
            recipe.left_out(
                f"optim{number} and scheduler{number}", "the line is for the first optimizer"
            )


def _is_set(config: Section, key: str) -> bool:
    return (config.get(key, str, None) or "none").lower() not in ("none", "null", "nil")


def _read_run(config: Section, recipe: Recipe) -> None:
    if _is_set(config, "num_iters_per_epoch"):
        batches = config.get("num_iters_per_epoch", positive_count)
        updates = batches // config.get("accum_grad", positive_count, 1)
        if updates == 0:
            raise config.error("num_iters_per_epoch", "is below accum_grad, so nothing is updated.")
        recipe.timeline.state_epoch(updates)
    recipe.timeline.state_length(epochs=config.get("max_epoch", count, 40))


def _schedule(config: Section, recipe: Recipe) -> Schedule:
    options = config.section("scheduler_conf")
    if not _is_set(config, "scheduler"):
        if options.data:
            recipe.note("scheduler_conf has no effect, since no scheduler is chosen.")
        return Schedule(recipe.rate(), form("none"))
    name = config.choice("scheduler", (*espnet2_schedulers.CLASSES, *_BY_EPOCH, *_BY_UPDATE))
    if name not in espnet2_schedulers.CLASSES:
        return torch_schedulers.read_scheduler(name, options, recipe, by_epoch=name in _BY_EPOCH)
    schedule = espnet2_schedulers.CLASSES[name](options, recipe)
    torch_schedulers.refuse_the_rest(name, options)
    return schedule
