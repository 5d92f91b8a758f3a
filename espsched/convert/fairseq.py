"""fairseq: the `optimization`, `optimizer` and `lr_scheduler` sections of its Hydra YAML."""

from espsched.convert.fairseq_schedulers import TYPES
from espsched.convert.fairseq_training import Training
from espsched.convert.recipe import Recipe
from espsched.convert.section import Section, list_of, word
from espsched.convert.torch_optimizers import betas
from espsched.utils.errors import quoted
from espsched.utils.numbers import boolean, count, non_negative, real


def read(config: Section, recipe: Recipe) -> None:
    _fill_in_defaults(config, recipe)
    optimization = config.section("optimization")
    horizon = optimization.get("max_update", count)
    recipe.timeline.state_length(horizon, optimization.get("max_epoch", count, 0))
    optimizer, options = config.section("optimizer"), config.section("lr_scheduler")
    if "defaults" in config:
        if "_name" not in options:
            raise config.error("defaults", "other files are not read; put lr_scheduler._name here.")
        recipe.left_out("defaults", "the files that it lists are not read")
    name = options.choice("_name", (*TYPES, "pass_through"), "fixed")
    rates = _rates(options if "lr" in options else optimization, "lr")
    if name == "pass_through":
        group = _first_group(optimizer, recipe)
        optimizer, options = group.section("optimizer"), group.section("lr_scheduler")
        name = options.choice("_name", TYPES)
        own = next((key for key in ("lr_float", "lr") if key in group), None)
        rates = _rates(group, own) if own else _rates(optimization, "lr")
    optimization.skip("lr")
    options.skip("lr")
    _read_optimizer(optimizer, recipe)
    recipe.clip(optimization.optional("clip_norm", real))
    maximize = name == "reduce_lr_on_plateau" and config.section("checkpoint").get(
        "maximize_best_checkpoint_metric", boolean, False
    )
    training = Training(options, recipe, rates, horizon, maximize)
    if len(rates) > 1 and name not in ("fixed", "polynomial_decay", "manual", "step"):
        raise options.error("lr", f"{name} takes one rate, not a list of {len(rates)}.")
    recipe.schedules["lr"] = TYPES[name](training)
    options.refuse_unread(name)
    if (optimization.optional("stop_min_lr", real) or 0) > 0:
        recipe.left_out("optimization.stop_min_lr", "it ends the training, and is no floor")
    recipe.also_search(optimization)


def _fill_in_defaults(config: Section, recipe: Recipe) -> None:
    """Add what references may point to, and `max_update` as the command line would."""
    for key in ("optimizer", "lr_scheduler"):
        if isinstance(name := config.data.get(key), str) and name.isidentifier():
            config.data[key] = {"_name": name}  # A bare name chooses that type, with its defaults.
    given = config.data["optimization"] = config.section("optimization").data
    given.setdefault("lr", [0.25])
    if given.get("max_update", 0) in (0, "???"):
        ends_by_epoch = "max_epoch" in given and given.get("max_update") != "???"
        given["max_update"] = 0 if ends_by_epoch else recipe.timeline.updates or 0


def _rates(section: Section, key: str) -> list[float]:
    rates = section.get(key, list_of(non_negative))
    if not rates:
        raise section.error(key, "is an empty list; give a rate.")
    return rates


def _first_group(optimizer: Section, recipe: Recipe) -> Section:
    groups = optimizer.section("groups")
    if not groups.data:
        raise optimizer.error("groups", "is needed: pass_through takes its scheduler from there.")
    chosen = "default" if "default" in groups else next(iter(groups.data))
    for name in groups.data:
        if name != chosen:
            recipe.left_out(groups.name(name), f"the line is for the group {quoted(chosen)}")
    return groups.section(chosen)


def _read_optimizer(options: Section, recipe: Recipe) -> None:
    name = options.get("_name", word, None)
    weight_decay = options.optional("weight_decay", non_negative)
    if name == "adam":
        # fairseq's adam decouples the weight decay.
        pair = options.optional("adam_betas", betas) or {}
        eps = options.optional("adam_eps", non_negative)
        recipe.use_optimizer("adamw", False, **pair, eps=eps, weight_decay=weight_decay)
    elif name == "sgd":
        momentum = options.optional("momentum", non_negative)
        recipe.use_optimizer("sgd", momentum=momentum, weight_decay=weight_decay)
    elif name == "adadelta":
        rho = options.optional("adadelta_rho", non_negative, 0.9)
        eps = options.optional("adadelta_eps", non_negative, 1e-6)
        recipe.use_optimizer("adadelta", rho=rho, eps=eps, weight_decay=weight_decay)
    elif name:
        recipe.lacks_optimizer(name)
    else:
        recipe.note("the file names no optimizer: add --optim, or adamw is used.")
