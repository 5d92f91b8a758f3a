"""The rule for resuming: a plan may change, as long as no value jumps unasked."""

import copy
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from espsched.scheduler.bases import Bases, same
from espsched.scheduler.hyper import Group, numbers_in
from espsched.scheduler.interface import SchedulerInterface
from espsched.scheduler.state import Blend, Cell, Entry, SavedState, as_line
from espsched.utils.errors import ConfigError, note, warn

# An optimizer from elsewhere may keep counters in its groups, which are no part of a plan.
SETTINGS = ("lr", "weight_decay", "momentum", "beta1", "beta2", "eps", "rho", "alpha")


def _leaves(schedulers: Iterable[SchedulerInterface]) -> dict[tuple[str, str], SchedulerInterface]:
    leaves: dict[tuple[str, str], SchedulerInterface] = {}
    for scheduler in schedulers:
        for leaf in scheduler._leaves():
            name = leaf._expression()
            while (leaf.key, name) in leaves:  # Composed in Python, where there are no labels.
                name += "'"
            leaves[leaf.key, name] = leaf
    return leaves


def memories_of(schedulers: Iterable[SchedulerInterface]) -> dict[tuple[str, str], Any]:
    return {who: own for who, leaf in _leaves(schedulers).items() if (own := leaf.state_dict())}


@contextmanager
def remembering(schedulers: Iterable[SchedulerInterface], saved: SavedState) -> Iterator[None]:
    """Give the schedulers their saved memories, and take them back if the block fails."""
    leaves = _leaves(schedulers)
    unclaimed = [who for who in saved.memories if who not in leaves]
    for who, leaf in list(leaves.items()):  # One may only have got another label.
        alike = [
            old for old in unclaimed if (old[0], old[1].split("@")[0]) == (who[0], leaf._name())
        ]
        if who not in saved.memories and alike:
            leaves[alike[0]] = leaf
            unclaimed.remove(alike[0])
    leaves = {who: leaf for who, leaf in leaves.items() if who in saved.memories}
    before = {who: copy.deepcopy(leaf.state_dict()) for who, leaf in leaves.items()}
    try:
        for who, leaf in leaves.items():
            try:
                leaf.load_state_dict(saved.memories[who])
            except (KeyError, TypeError, ValueError) as error:
                raise ConfigError(f"the saved state of {who[1]} is damaged: {error!r}.") from error
        yield
    except BaseException:
        for who, leaf in leaves.items():
            leaf.load_state_dict(before[who])
        raise


def settings_in(groups: Iterable[Group]) -> dict[Cell, Entry]:
    """Stand in for what a torch scheduler's state lacks: all but the rates."""
    return {
        (index, key): Entry(value, value, True)
        for index, group in enumerate(groups)
        for key, value in numbers_in(group).items()
        if key in SETTINGS and key != "lr"
    }


def overrides(saved: SavedState, bases: Bases, scheduled: Iterable[Cell]) -> dict[Cell, float]:
    """Return the unscheduled numbers that loading the optimizer's state would set wrongly."""
    taken = set(scheduled)
    return {
        (index, key): base
        for (index, key), entry in saved.entries.items()
        if index < len(bases.groups) and (index, key) not in taken
        if (base := bases.groups[index].get(key)) is not None
        if entry.scheduled or (bases.built_by_us or key in SETTINGS) and not same(base, entry.base)
    }


def blend_for(
    saved: SavedState, planned: dict[Cell, float], flags: Mapping[str, str], length: int | None
) -> Blend | None:
    """Return the blend under which training goes on, if any, or refuse the new plan."""
    tolerance = 1e-6 if saved.flags is None else 1e-9  # torch's may have been float32.

    def moved(values: dict[Cell, float]) -> dict[Cell, float]:
        return {
            cell: entry.value
            for cell, entry in saved.entries.items()
            if cell in values and not same(values[cell], entry.value, tolerance)
        }

    continued = saved.blend.applied(planned, saved.n_iter) if saved.blend else planned
    jumps = [
        f"{key}{_of_group(saved, index)} would go from {old:.10g} to {continued[index, key]:.10g}"
        for (index, key), old in moved(continued).items()
    ]
    if saved.flags and "--optim" in saved.flags and "--optim" in flags:
        jumps += [
            f"{flag} would go from {saved.flags.get(flag)} to {flags.get(flag)}, "
            "and the optimizer's saved state would no longer fit"
            for flag in ("--optim", "--group", "--no-decay")
            if saved.flags.get(flag) != flags.get(flag)
        ]
    changes = _changes(saved, flags)
    if not jumps:
        if changes:
            note(f"resuming at update {saved.n_iter} under a changed plan: {changes}.")
        return saved.blend
    if length is None:
        raise ConfigError(_refusal(saved, flags, jumps))
    if saved.n_iter + length > int(flags.get("--max-steps", saved.n_iter + length)):
        warn(
            f"--resume-blend ({length} updates) outlasts the run, which ends before the blend does."
        )
    how = f"blending over {length} updates" if length else "with a jump"
    note(f"resuming at update {saved.n_iter}, {how}: {changes or jumps[0]}.")
    return Blend(saved.n_iter, length, moved(planned)) if length else None


def _of_group(saved: SavedState, index: int) -> str:
    if all(other == 0 for other, _ in saved.entries):
        return ""
    name = saved.names[index] if saved.names else ""
    return f" of group {index}{f' ({name})' if name else ''}"


def _changes(saved: SavedState, flags: Mapping[str, str]) -> str:
    if saved.flags is None:
        return "espsched takes over from a torch scheduler"
    return "; ".join(
        f"{flag.rstrip('=')} {saved.flags.get(flag, '(not set)')} -> {flags.get(flag, '(not set)')}"
        for flag in {**saved.flags, **flags}
        if saved.flags.get(flag) != flags.get(flag)
    )


def _refusal(saved: SavedState, flags: Mapping[str, str], jumps: list[str]) -> str:
    more = [f"and {len(jumps) - 4} more"] if len(jumps) > 4 else []
    changes = _changes(saved, flags) or "no flag; a scheduler's code or a group's base did"
    lines = [
        f"cannot resume at update {saved.n_iter}: the plan has changed.",
        *jumps[:4],
        *more,
        f"changed:    {changes}",
        f"saved plan: {'a torch scheduler' if saved.flags is None else as_line(saved.flags)}",
        f"new plan:   {as_line(flags)}",
    ]
    return "\n  ".join(lines) + (
        "\nGo back to the saved plan, or add --resume-blend DURATION to move to the new one "
        "over that many updates (0 jumps)."
    )
