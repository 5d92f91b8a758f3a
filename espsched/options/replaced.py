"""What becomes of the options of a scheduler or optimizer that a later flag replaced."""

import argparse
from collections.abc import Iterable, Sequence
from contextlib import suppress

from espsched.options.choices import Choice, Choices, split_expression
from espsched.options.host import Host
from espsched.options.settings import Setting
from espsched.options.table import Chosen, Table
from espsched.scheduler.declare import PLACEMENT_OPTIONS
from espsched.utils.errors import ConfigError, note, warn
from espsched.utils.names import name_of


def without_replaced(
    settings: Sequence[Setting], choices: Choices, table: Table, host: Host
) -> list[Setting]:
    """Drop the options of schedulers and optimizers that were chosen and then replaced."""
    kept = list(settings)
    in_use = {*table.by_name, *host.by_name}

    def drop(dropped: list[Setting], old: Choice, new: Choice) -> None:
        if dropped:
            names = ", ".join(dict.fromkeys(setting.place for setting in dropped))
            note(f"{new.text} replaces {old.text}; dropped: {names}.")
            kept[:] = [setting for setting in kept if setting not in dropped]

    for key, (*replaced, final) in choices.schedulers.items():
        for old in (old for old in replaced if old.setting and old.text != final.text):
            names = scheduler_names(key, old.text)
            dropped = [s for s in kept if s.name not in in_use and _among(s.name, names)]
            _warn_of_lost_warmup(dropped, kept, table.schedulers[key], final)
            # The length of a part that has become the last one belongs to the old sequence.
            lengths = names_of(
                action
                for chosen in table.schedulers[key][-1]
                for action in [chosen.actions["length"]]
                if action.help == PLACEMENT_OPTIONS["length"][1]  # Else it is the class's own.
            )
            earlier = kept[: kept.index(final.setting)] if final.setting in kept else []
            drop(dropped + [s for s in earlier if s.name in lengths & names], old, final)

    *replaced, final = choices.optimizers
    for old in (
        old for old in replaced if old.setting and name_of(old.text) != name_of(final.text)
    ):
        with suppress(ConfigError):
            names = names_of(Table(Choices(optimizers=[old])).optimizer)
            drop([s for s in kept if s.name in names and s.name not in in_use], old, final)
    _warn_of_inherited_lr(settings, choices.optimizers)
    return kept


def names_of(actions: Iterable[argparse.Action]) -> set[str]:
    return {name_of(flag) for action in actions for flag in action.option_strings}


def scheduler_names(key: str, text: str) -> set[str]:
    """Return the names of its flags, or their prefixes if it cannot be imported."""
    try:
        parts = Table(Choices({key: [Choice(text)]})).schedulers[key]
        return names_of(a for part in parts for chosen in part for a in chosen.actions.values())
    except ConfigError:
        factors = [factor for part in split_expression(text) for factor in part]
        labels = [label or name.rpartition(":")[2] for name, label in factors]
        scopes = (key, "") if key == "lr" else (key,)
        return {name_of(f"{scope}_{label}_*").lstrip("_") for label in labels for scope in scopes}


def _among(name: str, names: set[str]) -> bool:
    return name in names or any(name.startswith(n[:-1]) for n in names if n.endswith("*"))


def _warn_of_lost_warmup(
    dropped: list[Setting], kept: list[Setting], parts: list[list[Chosen]], final: Choice
) -> None:
    lost = [s for s in {s.name: s for s in dropped}.values() if s.name.endswith("_warmup")]
    lost = [setting for setting in lost if setting.words and list(setting.words) != ["0"]]
    warmups = [c.actions["warmup"] for part in parts for c in part if "warmup" in c.actions]
    if lost and not any(setting.name in names_of(warmups) for setting in kept):
        advice = f" To keep it, give {warmups[0].option_strings[0]}." if warmups else ""
        warn(f"the warm-up of {lost[0].place} {lost[0].word()} is lost with {final.text}.{advice}")


def _warn_of_inherited_lr(settings: Sequence[Setting], optimizers: list[Choice]) -> None:
    final = optimizers[-1]
    others = [o for o in optimizers if o.setting and name_of(o.text) != name_of(final.text)]
    rates = [setting for setting in settings if setting.name == "lr"]
    if not others or not rates or final.setting not in settings:
        return
    old, rate = others[-1], rates[-1]
    came_with_new = final.setting and rate.source == final.setting.source
    came_with_old = old.setting and rate.source == old.setting.source and len(rates) == 1
    is_earlier = settings.index(rate) < settings.index(final.setting)
    if is_earlier and (came_with_old or not came_with_new):
        warn(
            f"{rate.place} {rate.word()} was given for {old.text}, and now applies to "
            f"{final.text}. Give --lr again after --optim."
        )
