"""Write settings into a namespace, as plain values and a record of what was given."""

import argparse
from typing import Any

from espsched.options.choices import Choices
from espsched.options.host import DEFAULTS, Host
from espsched.options.settings import RECORD, Setting
from espsched.options.table import CHOOSERS, Table
from espsched.utils.arguments import appends, defaults_of, from_text
from espsched.utils.errors import ConfigError, located
from espsched.utils.names import name_of
from espsched.utils.numbers import boolean, count


def fill(args: argparse.Namespace, settings: list[Setting], table: Table, host: Host) -> None:
    """Set espsched's attributes, and record what was given."""
    owners = {dest: host.owner(action) for dest, action in table.by_dest.items()}
    theirs = {dest: owner.dest for dest, owner in owners.items() if owner}
    values = argparse.Namespace(**defaults_of(table.by_dest.values()))
    given = {
        dest: ""
        for dest, owner in owners.items()
        if owner and str(getattr(args, owner.dest, None)) != str(_typed_default(owner))
    }
    words: dict[str, list[str]] = {}
    spelt_in_file: dict[tuple[str, str], Setting] = {}
    stood_in_for = {owner: table.by_dest[dest] for dest, owner in owners.items() if owner}
    by_name = {name: stood_in_for.get(own) for name, own in host.by_name.items()} | table.by_name
    for setting in settings:
        action = by_name.get(setting.name)
        if action is None or action.dest == "config":
            continue
        twin = spelt_in_file.setdefault((setting.source, action.dest), setting)
        if setting.line and twin.name != setting.name:
            raise ConfigError(
                f"{setting.place} is given twice: {twin.place} is the same. Keep one."
            )
        if setting.source == DEFAULTS:
            vars(args).pop(setting.spelling, None)
        given.pop(action.dest, None)
        given[action.dest] = setting.origin
        if action.dest not in (*theirs, *CHOOSERS):
            with located(setting.place):
                _apply(action, setting, values, table)
            earlier = words.get(action.dest, []) if appends(action) else []
            words[action.dest] = [*earlier, *(setting.words or [])]
    lengths = [dest for dest in given if dest in ("max_steps", "epochs")]
    if len(lengths) == 2:
        setattr(values, lengths[0], None)
    vars(args).update({dest: value for dest, value in vars(values).items() if dest not in theirs})
    setattr(args, RECORD, {"given": given, "words": words, "theirs": theirs})


def _typed_default(action: argparse.Action) -> Any:
    return defaults_of([action]).get(action.dest) if action.type in (int, float) else action.default


def _apply(
    action: argparse.Action, setting: Setting, args: argparse.Namespace, table: Table
) -> None:
    words = setting.words
    flag = next((f for f in action.option_strings if name_of(f) == setting.name), None)
    if words is None and action.default is None:
        setattr(args, action.dest, None)
    elif isinstance(action, argparse._CountAction) and words:
        setattr(args, action.dest, count(words))
    elif words is None or not words and setting.line and action.nargs != "*":
        raise ConfigError("has no value. Give one, or remove the line.")
    elif action.nargs == 0 and words and not boolean(words):
        is_plain = isinstance(action.const, bool | None)
        setattr(args, action.dest, action.const is False if is_plain else action.default)
    elif action.nargs == 0:
        action(table.parser, args, [], flag)
    else:
        for occurrence in [[word] for word in words] if appends(action) and words else [words]:
            action(table.parser, args, from_text(action, occurrence), flag)


def store_choices(args: argparse.Namespace, choices: Choices, paths: list[str]) -> None:
    chosen = {key: history[-1].text for key, history in choices.schedulers.items()}
    values = {
        "optim_scheduler": chosen["lr"],
        "schedulers": list(chosen.items()),
        "optim": choices.optimizers[-1].text,
        "group": [f"{name}={','.join(patterns)}" for name, patterns in choices.groups.items()],
        "config": paths,
    }
    getattr(args, RECORD)["lr"] = chosen["lr"]
    theirs = getattr(args, RECORD)["theirs"]
    vars(args).update({dest: value for dest, value in values.items() if dest not in theirs})
