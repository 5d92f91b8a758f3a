"""Build the schedulers that were chosen for one key."""

import argparse
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from espsched.scheduler.compose import Clocked, Product, Sequence
from espsched.scheduler.context import Context
from espsched.scheduler.declare import PLACEMENT_OPTIONS
from espsched.scheduler.interface import SchedulerInterface
from espsched.scheduler.lengths import no_room, spans_of
from espsched.utils.arguments import defaults_of
from espsched.utils.errors import warn


class Factor(NamedTuple):
    """A scheduler that was chosen, and is not built yet."""

    cls: type[SchedulerInterface]
    label: str
    options: Mapping[str, Any]
    places: Mapping[str, str]


def assemble(
    parts: list[list[Factor]], context: Context, args: argparse.Namespace | None = None
) -> SchedulerInterface:
    """Build a sequence of products. A class finds the program's own flags in `args`."""
    contexts = [[_context_of(factor, context, len(part)) for factor in part] for part in parts]
    spans = spans_of(contexts)

    def build_part(index: int) -> SchedulerInterface:
        changes: dict[str, Any] = {"span": spans[index], "ends_run": index == len(parts) - 1}
        factors = [
            _construct(factor, replace(own, **changes), args)
            for factor, own in zip(parts[index], contexts[index], strict=True)
        ]
        return Product(*factors) if len(factors) > 1 else factors[0]

    if len(parts) == 1:
        return build_part(0)
    if spans[-1] == 0:
        first = build_part(0)
        if first._warmup_length() < (context.run.max_steps or 0):
            raise no_room(contexts)
        warn(f"{contexts[0][0].flag('warmup')} outlasts the run, which stays in warm-up.")
        return first
    return Sequence(*map(build_part, range(len(parts))))


def _context_of(factor: Factor, context: Context, factors_in_part: int) -> Context:
    stem = factor.cls._stem(context.key)
    own = {action.dest.removeprefix(stem) for action in factor.cls._actions(context.key)}
    placement = {name: factor.options.get(name) for name in PLACEMENT_OPTIONS if name not in own}
    return replace(
        context,
        label=factor.label,
        places=factor.places,
        placement=placement,
        in_product=factors_in_part > 1,
    )


def _construct(
    factor: Factor, context: Context, args: argparse.Namespace | None
) -> SchedulerInterface:
    stem = factor.cls._stem(context.key)
    # Options of another part that has the same class must not leak in.
    values = {k: v for k, v in (vars(args) if args else {}).items() if not k.startswith(stem)}
    values |= defaults_of(factor.cls._actions(context.key))
    values |= {stem + name: value for name, value in factor.options.items()}
    scheduler = factor.cls(context.key, argparse.Namespace(**values, _context=context))
    scheduler.key, scheduler._context = context.key, context  # Its __init__ may skip the base's.
    has_clock = any(context.placed(name) is not None for name in ("interval", "offset"))
    return Clocked(scheduler) if has_clock else scheduler
