"""Schedulers made of other schedulers: in sequence, multiplied, or on a coarser clock."""

import argparse
import math
from bisect import bisect_right
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import accumulate
from typing import Any, NamedTuple

from espsched.scheduler.context import Context, Phase
from espsched.scheduler.interface import SchedulerInterface
from espsched.utils.arguments import defaults_of
from espsched.utils.errors import ConfigError, located, warn


class Factor(NamedTuple):
    """A scheduler that was chosen, and is not built yet."""

    cls: type[SchedulerInterface]
    label: str
    options: Mapping[str, Any]
    places: Mapping[str, str]


class _Composite(SchedulerInterface):
    separator = ""

    def __init__(self, *children: SchedulerInterface) -> None:
        keys = {getattr(child, "key", None) for child in children}
        if len(keys) != 1 or not all(isinstance(c, SchedulerInterface) for c in children):
            raise ConfigError(f"{type(self).__name__} takes built schedulers, all for one key.")
        if any(isinstance(child, Sequence) for child in children):
            raise ConfigError("a Sequence comes outermost: make one Sequence of Products.")
        self.children = children
        self.key, self._context = children[0].key, children[0]._context

    def observe(self, metric: float) -> None:
        for leaf in self._leaves():
            leaf.observe(metric)

    def _leaves(self, n_iter: int | None = None) -> Iterator[SchedulerInterface]:
        for child in self.children:
            yield from child._leaves(n_iter)

    def _rebuilt(self, **changes: Any) -> SchedulerInterface:
        children = [child._rebuilt(**changes) for child in self.children]
        return self if tuple(children) == self.children else type(self)(*children)

    def _warmup_length(self) -> int:
        return max(child._warmup_length() for child in self.children)

    def _expression(self) -> str:
        return self.separator.join(child._expression() for child in self.children)

    def _flags(self) -> Mapping[str, str]:
        return {flag: text for child in self.children for flag, text in child._flags().items()}


class Clocked(_Composite):
    """Applies a scheduler's `interval` and `offset` to `n`."""

    def __init__(self, inner: SchedulerInterface) -> None:
        super().__init__(inner)
        context = self._context
        interval = _placement(context, "interval")
        if interval == 0:
            raise ConfigError(f"{context.place('interval')} must be at least 1 update.")
        self.inner = inner
        self.interval, self.offset = interval or 1, _placement(context, "offset") or 0
        warmup = inner._warmup_length()
        # One stair at a stated height is a choice; one at the default height wastes the interval.
        one_stair = self.interval == warmup and "start" in (context.places or {})
        if 0 < warmup <= self.interval > 1 and not one_stair:
            raise ConfigError(
                f"{context.place('interval')} ({self.interval} updates) swallows the whole of "
                f"{context.flag('warmup')} ({warmup}). Shorten the interval, or give the warm-up "
                "a part or a factor of its own."
            )
        if self.interval >= (context.span or math.inf) and self.interval > 1:
            warn(
                f"{context.flag('interval')} ({self.interval} updates) is never reached in "
                f"{context.span} updates, so the value never changes."
            )

    def scale(self, n_iter: int) -> float:
        return self.inner.scale(max(0, n_iter - n_iter % self.interval + self.offset))

    def _phases(self) -> list[Phase]:
        def first_update(start: int) -> int:
            return max(0, -((self.offset - start) // self.interval) * self.interval)

        starts = {first_update(start) if start else 0: name for start, name in self.inner._phases()}
        return [Phase(*item) for item in starts.items()]


class Product(_Composite):
    """Schedulers together: their scales multiply."""

    separator = "+"

    def __init__(self, *factors: SchedulerInterface) -> None:
        super().__init__(*factors)
        length = _length([factor._context for factor in factors])
        changes = {"in_product": True} | ({} if length is None else {"span": length})
        self.children = tuple(factor._rebuilt(**changes) for factor in factors)

    def scale(self, n_iter: int) -> float:
        scale = 1.0
        for factor in self.children:
            scale *= factor.scale(n_iter)
        return scale

    def _phases(self) -> list[Phase]:
        each = [factor._phases() for factor in self.children]
        return [
            Phase(n, " + ".join([p.name for p in phases if p.start <= n][-1] for phases in each))
            for n in sorted({phase.start for phases in each for phase in phases})
        ]


class Sequence(_Composite):
    """Schedulers one after the other. All but the last are built with a `length`."""

    separator = ","

    def __init__(self, *parts: SchedulerInterface) -> None:
        super().__init__(*parts)
        contexts = [[leaf._context for leaf in part._leaves()] for part in parts]
        spans = _spans(contexts)
        if spans[-1] == 0:
            raise _no_room(contexts)
        self.children = (*parts[:-1], parts[-1]._rebuilt(span=spans[-1], ends_run=True))
        self.starts = [0, *accumulate(span or 0 for span in spans[:-1])]
        for index in range(1, len(parts)):
            self._warn_of_jump(index)

    def scale(self, n_iter: int) -> float:
        index = bisect_right(self.starts, n_iter) - 1
        return self.children[index].scale(n_iter - self.starts[index])

    def _warn_of_jump(self, index: int) -> None:
        before, after = self.children[index - 1 : index + 1]
        length = self.starts[index] - self.starts[index - 1]
        last, first = before.scale(length - 1), after.scale(0)
        slope = max(abs(last - before.scale(max(0, length - 2))), abs(after.scale(1) - first))
        smooth = abs(first - last) <= 2 * slope + 1e-9
        thaws = any(leaf.alias == "freeze" for leaf in before._leaves())
        if not (smooth or thaws or math.isclose(before.scale(length), first)):
            warn(
                f"{self.key} jumps from {last:.4g}x to {first:.4g}x at update "
                f"{self.starts[index]}, where {after._expression()} follows "
                f"{before._expression()}. Each part scales the base, not the part before it."
            )

    def _leaves(self, n_iter: int | None = None) -> Iterator[SchedulerInterface]:
        if n_iter is None:
            return super()._leaves()
        index = bisect_right(self.starts, n_iter) - 1
        return self.children[index]._leaves(n_iter - self.starts[index])

    def _phases(self) -> list[Phase]:
        ends = [*self.starts[1:], math.inf]
        return [
            Phase(start + phase.start, phase.name)
            for part, start, end in zip(self.children, self.starts, ends, strict=True)
            for phase in part._phases()
            if start + phase.start < end
        ]


def _placement(context: Context, name: str) -> int | None:
    value: Any = context.placement.get(name)
    with located(context.place(name)):
        return None if value is None else context.updates(value)


def _length(factors: list[Context]) -> int | None:
    """Return the length that one or more factors of a part state."""
    stated = {c.place("length"): n for c in factors if (n := _placement(c, "length")) is not None}
    if len(set(stated.values())) > 1:
        raise ConfigError(f"{' and '.join(stated)} differ. A product has one length; give it once.")
    if 0 in stated.values():
        raise ConfigError(f"{next(iter(stated))} must be at least 1 update.")
    return next(iter(stated.values()), None)


def _spans(parts: list[list[Context]]) -> list[int | None]:
    """Return how long each part lasts. The last takes the rest, which may be nothing."""
    spans = [_length(part) for part in parts]
    for part, span in zip(parts[:-1], spans, strict=False):
        if span is None:
            raise ConfigError(
                f"{part[0].flag('length')} is missing: every part of a sequence but the last "
                "needs its length."
            )
    max_steps = parts[-1][0].run.max_steps
    if max_steps is None or len(parts) == 1 and spans[0] and not parts[0][0].from_flags:
        return spans
    rest = max_steps - sum(span or 0 for span in spans[:-1])
    if spans[-1] not in (None, rest) and rest > 0:
        raise ConfigError(
            f"{_length_flags(parts[-1:])} has no effect: the last part takes the rest of the run, "
            f"{rest} updates. Leave it out, or add a part after it."
        )
    return [*spans[:-1], max(rest, 0)]


def _length_flags(parts: list[list[Context]]) -> str:
    return " and ".join(
        f"{context.place('length')} {context.placement['length']}"
        for part in parts
        for context in part
        if "length" in context.placement
    )


def assemble(
    parts: list[list[Factor]], context: Context, args: argparse.Namespace | None = None
) -> SchedulerInterface:
    """Build a sequence of products. A class finds the program's own flags in `args`."""
    contexts = [[_context_of(factor, context, len(part)) for factor in part] for part in parts]
    spans = _spans(contexts)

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
            raise _no_room(contexts)
        warn(f"{contexts[0][0].flag('warmup')} outlasts the run, which stays in warm-up.")
        return first
    return Sequence(*map(build_part, range(len(parts))))


def _no_room(parts: list[list[Context]]) -> ConfigError:
    last = parts[-1][0]
    return ConfigError(
        f"{_length_flags(parts[:-1])}: nothing of the run's {last.run.max_steps} updates is left "
        f"for {last.label}. Shorten the parts, or lengthen the run."
    )


def _context_of(factor: Factor, context: Context, factors_in_part: int) -> Context:
    stem = factor.cls._stem(context.key)
    own = {action.dest.removeprefix(stem) for action in factor.cls._actions(context.key)}
    placement = {k: v for k, v in factor.options.items() if k not in own and v is not None}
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
    return Clocked(scheduler) if context.placement.keys() - {"length"} else scheduler
