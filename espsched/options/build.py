"""The two builders. They import a framework only when they are called."""

import importlib
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from espsched.optimizer.factory import dynamic_import_optimizer
from espsched.optimizer.groups import parameter_groups
from espsched.optimizer.options import OPTIMIZER_OPTIONS
from espsched.options.plan import Flags, Plan
from espsched.options.provenance import mark_as_built, provenance_of, refuse_unused_flags
from espsched.scheduler.bases import Bases
from espsched.scheduler.hyper import unwrapped
from espsched.utils.errors import ConfigError, located
from espsched.utils.names import flag_of
from espsched.utils.units import to_updates

if TYPE_CHECKING:
    import torch

    from espsched.scheduler.pytorch import PyTorchScheduler


def build_optimizer(model: Any, args: Flags = "") -> "torch.optim.Optimizer":
    """Return the optimizer that `args` state, with its groups, for a model or its parameters."""
    plan = Plan(args)
    model = list(model) if isinstance(model, Iterator) else model
    if _is_paddle(model):
        return _build_for_paddle(model, plan)
    from espsched.optimizer.clipping import clip_before_each_step

    with located("--optim"):
        factory = dynamic_import_optimizer(plan.optimizer, "pytorch")
    groups = groups_of(plan, [(name, p) for name, p in _named(model) if p.requires_grad])
    # A factory that was written for ESPnet expects plain parameters.
    target = groups[0]["params"] if [set(g) for g in groups] == [{"params", "name"}] else groups
    try:
        optimizer = factory.from_args(target, plan.checked_args())
    except ValueError as error:
        raise ConfigError(f"--optim {plan.optimizer}: {error}") from error
    for group in optimizer.param_groups:
        group.setdefault("name", groups[0]["name"])
    clip_before_each_step(optimizer, plan.values["max_grad_norm"])
    mark_as_built(optimizer, plan)
    return optimizer


def _build_for_paddle(model: Any, plan: Plan) -> Any:
    with located("--optim"):
        factory = dynamic_import_optimizer(plan.optimizer, "paddle")
    backend = importlib.import_module("espsched.optimizer.paddle")
    named, args = backend.trainable(model), plan.checked_args()
    if factory not in backend.OPTIMIZER_FACTORY_DICT.values():  # It would not know our groups.
        return factory.from_args(list({id(p): p for _, p in named}.values()), args)
    optimizer = factory.from_args(groups_of(plan, named), args)
    mark_as_built(optimizer, plan)
    return optimizer


def groups_of(plan: Plan, named: Iterable[tuple[str, Any]]) -> list[dict[str, Any]]:
    """Sort named, trainable parameters into the groups that the plan asks for."""
    layer_decay, no_decay = plan.values["layer_decay"], plan.values["no_decay"].split(",")
    if layer_decay and "lr" not in plan.numbers:
        raise ConfigError(f"--layer-decay has no effect: {plan.optimizer} has no --lr.")
    return parameter_groups(named, plan.numbers, plan.groups, no_decay, layer_decay)


def _named(model: Any) -> list[tuple[str, Any]]:
    if hasattr(model, "named_parameters"):
        return list(model.named_parameters(remove_duplicate=False))
    items = list(model) if isinstance(model, Iterable) and not hasattr(model, "grad") else [model]
    named = [item if isinstance(item, tuple) else ("", item) for item in items]
    if not all(hasattr(parameter, "requires_grad") for _, parameter in named):
        raise ConfigError(
            "build_optimizer takes a model, or its parameters. For groups of your own, "
            "build the optimizer by hand and pass it to build_scheduler."
        )
    return named


def build_scheduler(
    optimizer: Any,
    args: Flags = "",
    *,
    max_steps: int | None = None,
    steps_per_epoch: int | None = None,
    tokens_per_step: int | None = None,
) -> "PyTorchScheduler":
    """Return the scheduler that `args` state, for any optimizer. It applies `scale(0)` at once.

    The keywords count optimizer updates, and fill in what the flags leave open.
    """
    kind = type(unwrapped(optimizer)).__name__.lower().removesuffix("withadamw")
    plan = Plan(args, optimizer=kind if kind in OPTIMIZER_OPTIONS else "adamw")
    if _is_paddle(optimizer):
        backend = importlib.import_module("espsched.scheduler.paddle")
        backend.make_schedulable(optimizer, plan.table.schedulers)
        wrapper = backend.PaddleScheduler
    else:
        from espsched.scheduler.pytorch import PyTorchScheduler as wrapper

    run = plan.run(max_steps, steps_per_epoch, tokens_per_step)
    bases = Bases(optimizer, plan.numbers.get("lr") if plan.given("lr") else None)
    refuse_unused_flags(plan, optimizer, bases)
    provenance = provenance_of(optimizer)
    keys = list(plan.table.schedulers)
    for key in filter(plan.is_scheduled, keys):
        bases.require(key, keys)
    schedulers = plan.schedulers(run, lambda key: provenance.base(key, keys, bases))
    blend = plan.values["resume_blend"]
    with located("--resume-blend"):
        blend = None if blend is None else to_updates(blend, run)
    sizes = {flag_of(name): str(size) for name, size in asdict(run).items() if size}
    flags = provenance.flags | sizes
    bases.clear_leftovers(optimizer.param_groups)
    return wrapper(schedulers, optimizer, resume_blend=blend, _bases=bases, _flags=flags)


def _is_paddle(thing: object) -> bool:
    if isinstance(thing, list | tuple):  # Parameters, perhaps with their names.
        return bool(thing) and _is_paddle(thing[-1])
    return any(cls.__module__.startswith("paddle.") for cls in type(thing).__mro__)
