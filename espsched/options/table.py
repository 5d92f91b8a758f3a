"""Every flag that exists, once schedulers, optimizer and groups are chosen."""

import argparse
import copy
from typing import NamedTuple

import configargparse

from espsched.optimizer.factory import options_of
from espsched.optimizer.options import OPTIMIZER_OPTIONS, add_clipping
from espsched.options.choices import Choice, Choices, split_expression
from espsched.scheduler.interface import SchedulerInterface, dynamic_import_scheduler
from espsched.scheduler.registry import SCHEDULER_DICT
from espsched.utils.arguments import declared_by, escaped_help
from espsched.utils.errors import ConfigError, located
from espsched.utils.names import attribute_of, flag_of, name_of
from espsched.utils.numbers import OptionType, up_to_one
from espsched.utils.run_flags import add_run_arguments
from espsched.utils.units import duration, level

CONFIG_FLAGS = ("config", "config2", "config3")
CHOOSERS = ("optim_scheduler", "schedulers", "optim", "group")

_patterns = OptionType("patterns", lambda text: ",".join(p.strip() for p in text.split(",")))


class Chosen(NamedTuple):
    """A scheduler in a plan."""

    cls: type[SchedulerInterface]
    label: str
    actions: dict[str, argparse.Action]
    """By the option's own name."""


class HelpFormatter(argparse.HelpFormatter):
    """Adds the default, where there is one."""

    def _get_help_string(self, action: argparse.Action) -> str:
        text = action.help or ""
        has_default = action.default not in (None, argparse.SUPPRESS) and action.nargs != 0
        if has_default and "default" not in text:
            return f"{text} (default: %(default)s)"
        return text


class Table:
    """`any_optimizer` lets a program's own `--optim` name one that espsched does not know."""

    def __init__(self, choices: Choices, any_optimizer: bool = False) -> None:
        self.parser = configargparse.ArgumentParser(
            add_help=False, usage=argparse.SUPPRESS, formatter_class=HelpFormatter
        )
        self.by_name: dict[str, argparse.Action] = {}
        self.by_dest: dict[str, argparse.Action] = {}
        self._owners: dict[str, str] = {}
        self._declare("schedule (espsched)", declared_by(_add_schedule_arguments))
        self._declare("run", declared_by(add_run_arguments))
        self.grouping = self._declare("optimizer and groups", declared_by(_add_group_arguments))
        self.optimizer = self._declare_optimizer(choices.optimizers[-1], any_optimizer)
        for name in choices.groups:
            self.grouping += self._declare(f"group {name}", _group_levels(name))
        self.schedulers = {
            key: self._declare_schedulers(key, chosen[-1])
            for key, chosen in choices.schedulers.items()
        }

    def _declare(self, title: str, actions: list[argparse.Action]) -> list[argparse.Action]:
        section = self.parser.add_argument_group(title.replace("%", "%%"))
        for action in actions:
            for name in {*map(name_of, action.option_strings), name_of(action.dest)}:
                if self.by_name.setdefault(name, action) is not action:
                    raise ConfigError(
                        f"{flag_of(name)} would belong to both the {self._owners[name]} and the "
                        f"{title}. Give a scheduler a label of its own, as in wsd@a,wsd@b."
                    )
                self._owners[name] = title
            action.help = escaped_help(action.help) or " "
            if action.metavar is None and action.choices is None and action.nargs != 0:
                name = getattr(action.type, "__name__", "")
                action.metavar = name.upper() if name.isidentifier() else "VALUE"
            section._add_action(action)
            self.by_dest[action.dest] = action
        return actions

    def _declare_optimizer(self, choice: Choice, any_optimizer: bool) -> list[argparse.Action]:
        try:
            with located(choice.place("--optim")):
                actions = declared_by(options_of(choice.text))
        except ConfigError:
            if not any_optimizer:
                raise
            actions = declared_by(options_of("adamw"))
        own = [action for action in actions if action.dest != "max_grad_norm"]
        return self._declare(f"optimizer {choice.text}", own)

    def _declare_schedulers(self, key: str, choice: Choice) -> list[list[Chosen]]:
        with located(choice.place("--optim-scheduler" if key == "lr" else "--schedulers")):
            return [
                [self._declare_scheduler(key, name, label) for name, label in part]
                for part in split_expression(choice.text)
            ]

    def _declare_scheduler(self, key: str, name: str, label: str) -> Chosen:
        cls = dynamic_import_scheduler(name)
        labels = [label or cls._name()]
        # It also answers to the name of its entry point, or of a class that inherits its alias.
        if not label and not vars(cls).get("alias"):
            labels.append(cls.__name__.lower())
        if not label and ":" not in name:
            labels.append(name_of(name))
        stem = cls._stem(key)
        actions = {
            action.dest.removeprefix(stem): _relabelled(action, stem, key, labels)
            for action in cls._all_actions(key)
        }
        self._declare(f"scheduler {labels[0]} for {key}", list(actions.values()))
        return Chosen(cls, labels[0], actions)


def _relabelled(action: argparse.Action, stem: str, key: str, labels: list[str]) -> argparse.Action:
    """Return a scheduler's option under the flags that a plan gives it, the shortest first."""
    flags = []
    for negation in ("", "no"):
        prefix = f"no_{stem}" if negation else stem
        for spelling in map(attribute_of, action.option_strings):
            if spelling.startswith(prefix):
                option = spelling.removeprefix(prefix)
                for label in labels:
                    for scope in ("", key) if key == "lr" else (key,):
                        flags.append(flag_of(*filter(None, (negation, scope, label, option))))
    action = copy.copy(action)
    action.option_strings = list(dict.fromkeys(flags))
    action.dest = attribute_of(f"{key}_{labels[0]}_") + action.dest.removeprefix(stem)
    return action


def _add_schedule_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--optim-scheduler",
        default="none",
        metavar="SCHEDULER",
        help=f"The schedule of lr: {', '.join(sorted(SCHEDULER_DICT))}, module:Class or "
        "file.py:Class. a,b runs one after the other, a+b multiplies, a@x names its flags --x-*.",
    )
    parser.add_argument(
        "--schedulers",
        metavar="KEY=SCHEDULER",
        help="The schedule of any key, such as weight_decay or encoder.lr. Repeatable.",
    )
    parser.add_argument(
        *map(flag_of, CONFIG_FLAGS),
        metavar="FILE",
        help="YAML or JSON with these names as keys. Repeatable; later files, then flags, win.",
    )
    parser.add_argument(
        "--resume-blend",
        type=duration,
        help="Resume under a changed plan, and move to it over this many updates; 0 jumps.",
    )


def _add_group_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--optim",
        "--opt",
        default="adamw",
        metavar="NAME",
        help=f"{', '.join(OPTIMIZER_OPTIONS)}, or module:Class.",
    )
    parser.add_argument(
        "--group",
        metavar="NAME=PATTERN[,...]",
        help="Name the parameters that match a shell-style pattern. Repeatable; the first wins.",
    )
    parser.add_argument(
        "--no-decay",
        type=_patterns,
        default="auto",
        help="Spare from weight decay: auto (fewer than two dimensions), none, or patterns.",
    )
    parser.add_argument(
        "--layer-decay", type=up_to_one, help="Each layer's lr as a share of the next one's."
    )
    add_clipping(parser)


def _group_levels(name: str) -> list[argparse.Action]:
    parser = argparse.ArgumentParser()
    return [
        parser.add_argument(
            flag_of(name, key),
            type=level,
            help=f"Its base: a value, or a multiple of {flag_of(key)}.",
        )
        for key in ("lr", "weight_decay")
    ]
