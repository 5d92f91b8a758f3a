"""The options that decide which other options exist: schedulers, optimizer and groups."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from espsched.options.settings import Setting, from_mapping
from espsched.utils.errors import ConfigError, located, quoted
from espsched.utils.names import attribute_of, flag_of, is_word, name_of

MAX_SCHEDULERS = 64


class Choice(NamedTuple):
    text: str
    setting: Setting | None = None

    def place(self, flag: str) -> str:
        return self.setting.place if self.setting else flag


@dataclass
class Choices:
    """For each key, and for the optimizer, all that was chosen in turn. The last one holds."""

    schedulers: dict[str, list[Choice]] = field(default_factory=lambda: {"lr": [Choice("none")]})
    optimizers: list[Choice] = field(default_factory=lambda: [Choice("adamw")])
    groups: dict[str, list[str]] = field(default_factory=dict)

    @classmethod
    def of(cls, settings: Iterable[Setting], optimizer: str = "adamw") -> "Choices":
        choices = cls(optimizers=[Choice(optimizer)])
        for setting in settings:
            if setting.name in ("optim", "opt"):
                choices.optimizers.append(Choice(setting.word(), setting))
            elif setting.name == "optim_scheduler":
                choices.schedulers["lr"].append(Choice(setting.word(), setting))
            elif setting.name == "schedulers":
                for key, text in _pairs(setting, "KEY=SCHEDULER, as in lr=noam"):
                    choices.schedulers.setdefault(_key(key, setting), []).append(
                        Choice(text, setting)
                    )
            elif setting.name == "group":
                choices._add_groups(setting)
        return choices

    def _add_groups(self, setting: Setting) -> None:
        for name, text in _pairs(setting, "NAME=PATTERN, as in encoder='enc.*'"):
            if not is_word(name) or name_of(name) == "default":
                raise ConfigError(
                    f"{setting.place}: {quoted(name)} cannot name a group. Use letters, digits, "
                    "'_' and '-'; `default` is the group of all that no pattern matches."
                )
            known = next((other for other in self.groups if name_of(other) == name_of(name)), name)
            self.groups[known] = [pattern.strip() for pattern in text.split(",")]


def choosers_in(values: dict[str, Any]) -> list[Setting]:
    """Return a program's own values as choices. Its `--group` may mean something else."""
    return [
        Setting(flag_of(setting.name), setting.words)
        for setting in from_mapping(values, "")
        if setting.words and (setting.name != "group" or "=" in setting.words[0])
    ]


def _pairs(setting: Setting, form: str) -> list[tuple[str, str]]:
    if not setting.words and not setting.line:
        setting.word()
    pairs = []
    for word in setting.words or []:
        name, _, text = (part.strip() for part in word.partition("="))
        if not name or not text:
            raise ConfigError(f"{setting.place}: {quoted(word)} will not do; write {form}.")
        pairs.append((name, text))
    return pairs


def _key(text: str, setting: Setting) -> str:
    group, dot, number = text.rpartition(".")
    if not all(map(is_word, text.split("."))):
        raise ConfigError(f"{setting.place}: {quoted(text)} is not a key such as lr or encoder.lr.")
    is_standard = name_of(number) in ("lr", "weight_decay", "momentum", "beta1", "beta2")
    return group.replace("-", "_") + dot + (name_of if is_standard else attribute_of)(number)


def split_expression(text: str) -> list[list[tuple[str, str]]]:
    """Return the parts of a sequence, each a list of factors: a name and its label, if any.

    >>> split_expression("constant, noam@a+plateau")
    [[('constant', '')], [('noam', 'a'), ('plateau', '')]]
    """
    if text.count(",") + text.count("+") >= MAX_SCHEDULERS:
        raise ConfigError(f"more than {MAX_SCHEDULERS} schedulers for one key.")
    with located(quoted(text)):
        return [[_factor(factor.strip()) for factor in part.split("+")] for part in text.split(",")]


def _factor(text: str) -> tuple[str, str]:
    name, at, label = text.rpartition("@")
    if not at or ":" in label:  # An @ before the colon is part of a path.
        name, at, label = text, "", ""
    if not name:
        raise ConfigError("a scheduler is missing beside a ',', '+' or '@'.")
    if "=" in name and ":" not in name:
        raise ConfigError("each KEY=SCHEDULER takes a --schedulers of its own.")
    if at and not is_word(label):
        raise ConfigError("a label after '@' is made of letters, digits, '_' and '-'.")
    return name, label
