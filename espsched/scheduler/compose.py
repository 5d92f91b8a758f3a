"""Schedulers made of other schedulers: in sequence, multiplied, or on a coarser clock."""

import math
from bisect import bisect_right
from collections.abc import Iterator, Mapping
from itertools import accumulate
from typing import Any

from espsched.scheduler.checks import is_builtin
from espsched.scheduler.context import Phase
from espsched.scheduler.interface import SchedulerInterface
from espsched.scheduler.lengths import length_of, no_room, spans_of
from espsched.utils.errors import ConfigError, warn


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
        self.inner = inner
        self.interval, self.offset = context.placed("interval") or 1, context.placed("offset") or 0
        warmup = inner._warmup_length()
        # One stair at a stated height is a choice; one at the default height wastes the interval.
        one_stair = self.interval == warmup and "start" in (context.places or {})
        if 0 < warmup <= self.interval > 1 and not one_stair:
            raise ConfigError(
                f"{context.place('interval')} ({self.interval} updates) swallows the whole of "
                f"{context.flag('warmup')} ({warmup}). Shorten the interval, or give the warm-up "
                "a part or a factor of its own."
            )
        if self._never_moves():
            names = [n for n in ("interval", "offset") if context.placed(n) is not None]
            flags = " and ".join(f"{context.flag(n)} {context.placement[n]}" for n in names)
            warn(f"under {flags}, the value of {inner._expression()} never moves with n.")

    def _never_moves(self) -> bool:
        last_phase, span = self.inner._phases()[-1], self._context.span or 0
        return (
            self.inner.alias in ("none", "freeze", "plateau")
            or (span > 1 and self._context.last_update() == max(0, self.offset))
            or (last_phase.name == "hold" and 0 < last_phase.start <= self.offset)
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
        length = length_of([factor._context for factor in factors])
        changes = {"in_product": True} | ({} if length is None else {"span": length})
        self.children = tuple(factor._rebuilt(**changes) for factor in factors)

    def scale(self, n_iter: int) -> float:
        scale = 1.0
        for factor in self.children:
            own = factor.scale(n_iter)
            if own < 0:
                return own  # Two wrongs must not make a right.
            scale *= own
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
        spans = spans_of(contexts)
        if spans[-1] == 0:
            raise no_room(contexts)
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
        # A ramp may end, or begin, one update beyond its own part.
        ends = [last, before.scale(length)] if is_builtin(before) else [last]
        starts = [first, 2 * first - after.scale(1)] if is_builtin(after) else [first]
        meet = any(math.isclose(a, b, rel_tol=0.02, abs_tol=1e-6) for a in ends for b in starts)
        if not meet and not any(leaf.alias == "freeze" for leaf in before._leaves()):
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
