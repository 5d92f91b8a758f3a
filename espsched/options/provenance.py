"""What an optimizer was built from, and flags that it was not built from."""

from dataclasses import dataclass, field
from typing import Any

from espsched.optimizer.options import OPTIMIZER_OPTIONS, key_of
from espsched.options.plan import Plan
from espsched.scheduler.bases import BEFORE_LOAD, Bases, bases_in, same, split_key
from espsched.scheduler.hyper import Numbers, unwrapped
from espsched.scheduler.resume import SETTINGS
from espsched.utils.errors import ConfigError, warn
from espsched.utils.names import name_of

_ATTRIBUTE = "_espsched_provenance"
_LABELS = ("name", "no_decay")
_NO_SETTINGS = (*_LABELS, "foreach", "fused", "capturable")


@dataclass(frozen=True)
class Provenance:
    """Empty for an optimizer that was built by hand."""

    flags: dict[str, str] = field(default_factory=dict)
    flag_bases: dict[tuple[str, str], float] = field(default_factory=dict)
    groups: list[Numbers] = field(default_factory=list)

    def base(self, key: str, all_keys: list[str], bases: Bases) -> float | None:
        """Return what a level of `key` is divided by: its own flag, or else the largest base."""
        name, number = split_key(key)
        own = self.flag_bases.get((name, number), self.flag_bases.get(("", number)))
        pairs = zip(self.groups, bases.groups, strict=False)
        untouched = all(built.get(number) == now.get(number) for built, now in pairs)
        return own if own is not None and untouched else bases.level_base(key, all_keys)


def provenance_of(optimizer: Any) -> Provenance:
    return getattr(unwrapped(optimizer), _ATTRIBUTE, Provenance())


def _optimizer_flags(plan: Plan) -> dict[str, str]:
    flags = {"--optim": plan.optimizer if ":" in plan.optimizer else name_of(plan.optimizer)}
    if plan.groups:
        flags["--group"] = " ".join(f"{g.name}={','.join(g.patterns)}" for g in plan.groups)
    for action in [*plan.table.optimizer, *plan.table.grouping]:
        value = plan.values.get(action.dest)
        if value is not None and value is not False:
            flags[action.option_strings[0]] = " ".join(plan.words(action.dest))
    return flags


def mark_as_built(optimizer: Any, plan: Plan) -> None:
    """Keep what the flags asked for, which loading the optimizer's state would overwrite."""
    flag_bases = {("", key): float(value) for key, value in plan.numbers.items()}
    for group in plan.groups:
        flag_bases |= {(name_of(group.name), key): value for key, value in group.bases.items()}
    groups = [bases_in(group) for group in optimizer.param_groups]
    setattr(optimizer, _ATTRIBUTE, Provenance(_optimizer_flags(plan), flag_bases, groups))
    setattr(optimizer, BEFORE_LOAD, [])
    if hasattr(optimizer, "register_load_state_dict_pre_hook"):
        optimizer.register_load_state_dict_pre_hook(_before_load)


def _before_load(optimizer: Any, state: dict[str, Any]) -> None:
    groups, saved = optimizer.param_groups, state.get("param_groups", [])
    if len(saved) != len(groups):
        return  # torch refuses it.
    for name, value in groups[0].items():
        if name not in saved[0] and name in (*SETTINGS, "betas"):
            raise ConfigError(
                f"the saved state has no {name}, so it is not that of a {type(optimizer).__name__}."
                " To change the optimizer, load the scheduler's state alone."
            )
        is_choice = isinstance(value, bool | str) and name not in _NO_SETTINGS
        if is_choice and saved[0].get(name, value) != value:
            warn(f"the optimizer was built with {name}={value}; its saved state overrides that.")
    known = getattr(optimizer, BEFORE_LOAD)
    known += [bases_in(group) for group in groups[len(known) :]]
    # A state from before espsched has no names, and would take the groups' away.
    state["param_groups"] = [
        {**{name: group[name] for name in _LABELS if name in group}, **old}
        for group, old in zip(groups, saved, strict=True)
    ]


def refuse_unused_flags(plan: Plan, optimizer: Any, bases: Bases) -> None:
    """Refuse an optimizer flag that was given, but that this optimizer was not built with."""
    built = provenance_of(optimizer).flags
    kind = built.get("--optim", type(unwrapped(optimizer)).__name__.lower())
    for flag, text in _optimizer_flags(plan).items():
        dest = plan.table.by_name[name_of(flag)].dest
        key = key_of(dest)
        if built.get(flag) == text or not (plan.given(dest) or dest == "group"):
            continue
        if key in plan.numbers and dest in {action.dest for action in plan.table.optimizer}:
            found = [numbers[key] for numbers in [*bases.groups, bases.defaults] if key in numbers]
            if any(same(value, plan.numbers[key], 1e-6) for value in found):
                continue
            actual = ", ".join(dict.fromkeys(map(str, found[: len(bases.groups)]))) or "none"
            problem = f"its {key} is {actual}"
        elif dest in plan.theirs or text == plan.table.by_dest[dest].default and dest != "optim":
            continue  # The program may well act on it itself.
        elif dest == "optim":
            if kind == text or kind not in OPTIMIZER_OPTIONS or text not in OPTIMIZER_OPTIONS:
                continue
            problem = f"it is {kind}"
        elif optimizer.param_groups[0].get(key) == plan.values.get(dest, ...):
            continue
        else:
            problem = "only build_optimizer acts on it"
        raise ConfigError(
            f"{flag} {text} was given, but the optimizer was not built with it: {problem}. "
            "Build it with espsched.build_optimizer(model, args), or leave the flag out."
        )
