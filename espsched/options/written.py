"""A plan as the text of a config file, which `--config` reads back to the same run."""

import argparse
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import asdict, replace
from typing import Any

import yaml

from espsched.options.plan import Flags, Plan
from espsched.utils.arguments import checked_type, holds_list
from espsched.utils.errors import ConfigError
from espsched.utils.names import flag_of
from espsched.utils.units import Run, duration, to_updates


def config_text(flags: Flags, run: Run, own: Mapping[str, Any] | None = None) -> str:
    """Write every option as it was given, with derived values as comments.

    `own` holds the program's own options, by flag or by attribute.
    """
    plan = Plan(flags)
    lines = [_line(name, value) for name, value in (own or {}).items() if value is not None]
    lines += _run_lines(plan, run)
    lines.append(_line("optim", plan.optimizer))
    if plan.groups:
        lines.append(_line("group", [f"{g.name}={','.join(g.patterns)}" for g in plan.groups]))
    lines += _option_lines(plan, [*plan.table.optimizer, *plan.table.grouping], run)
    chosen = {key: history[-1].text for key, history in plan.choices.schedulers.items()}
    lines.append(_line("optim_scheduler", chosen.pop("lr")))
    if chosen:
        lines.append(_line("schedulers", [f"{key}={text}" for key, text in chosen.items()]))
    for parts in plan.table.schedulers.values():
        actions = [a for part in parts for factor in part for a in factor.actions.values()]
        lines += _option_lines(plan, actions, run)
    return "".join(lines)


def _line(name: str, value: Any, comment: str = "") -> str:
    if isinstance(value, list | tuple):
        value = [item if type(item) in (int, float) else str(item) for item in value]
    elif type(value) not in (bool, int, float):
        value = str(value)
    text = yaml.safe_dump({flag_of(name)[2:]: value}, width=2**30)
    return f"{text.rstrip()}  # {comment}\n" if comment else text


def _option_lines(plan: Plan, actions: list[argparse.Action], run: Run) -> Iterator[str]:
    for action in actions:
        value, kind = plan.values.get(action.dest), checked_type(action)
        is_plain = type(value) in (bool, int, float)
        has_text = kind or is_plain or isinstance(action.default, str)
        if value is None or not (has_text or plan.given(action.dest)):
            continue
        name, words = action.option_strings[0], plan.words(action.dest)
        if not words and action.nargs != "*":
            continue
        if isinstance(action, argparse._CountAction):
            yield _line(name, value)
        elif action.nargs == 0:
            yield _line(name, words == ["true"])
        elif holds_list(action):
            yield _line(name, words)
        elif kind and kind.resolve is duration.resolve and isinstance(value, str):
            yield _line(name, value, _in_updates(value, run))
        else:
            yield _line(name, value if is_plain and kind else ",".join(words))


def _in_updates(value: str, run: Run) -> str:
    try:
        return f"{to_updates(value, run)} updates"
    except ConfigError:  # It is in a part of a sequence that the run is too short to reach.
        return ""


def _run_lines(plan: Plan, run: Run) -> Iterator[str]:
    """A size that the program supplied is a key only if the file could not be read without it."""
    by_epochs = plan.values["epochs"] is not None and plan.values["max_steps"] is None
    if by_epochs:
        yield _line("epochs", plan.values["epochs"])
    for name, value in asdict(run).items():
        stated = plan.values[name]
        if stated is not None:
            yield _line(name, stated, f"{value} updates" if stated != value else "")
        elif value is not None:
            is_key = not by_epochs if name == "max_steps" else _is_needed(plan, run, name)
            yield ("" if is_key else "# ") + _line(name, value, "derived")


def _is_needed(plan: Plan, run: Run, name: str) -> bool:
    without = replace(run, **{"max_steps": None, name: None})
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            stated = plan.run(**asdict(without))
            if stated.max_steps is None and plan.values["epochs"] is not None:
                return True
            plan.curves(replace(without, max_steps=run.max_steps))
        except ConfigError:
            return True
    return False
