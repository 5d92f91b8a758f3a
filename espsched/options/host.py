"""The program's own parser. It keeps its flags, parses them itself, and is never changed."""

import argparse
from collections.abc import Iterable, Iterator, Sequence

from espsched.options.settings import Setting, from_mapping, is_flag
from espsched.options.table import Table
from espsched.utils.arguments import appends, checked_type, from_text, takes_list
from espsched.utils.errors import ConfigError, located
from espsched.utils.names import name_of
from espsched.utils.numbers import as_text, boolean

DEFAULTS = "the program's defaults"


def _all_actions(parser: argparse.ArgumentParser) -> Iterator[argparse.Action]:
    for action in parser._actions:
        yield action
        if isinstance(action, argparse._SubParsersAction):
            for command in action.choices.values():
                yield from _all_actions(command)


class Host:
    def __init__(self, parser: argparse.ArgumentParser) -> None:
        self.parser = parser
        actions = list(_all_actions(parser))[::-1]
        self._by_dest = {action.dest: action for action in actions}
        self.by_name = {
            name_of(flag): action
            for action in actions
            for flag in action.option_strings
            if is_flag(flag)
        }

    def owner(self, ours: argparse.Action) -> argparse.Action | None:
        """Return the program's own option that stands in for one of espsched's."""
        names = map(name_of, ours.option_strings)
        return next(filter(None, map(self.by_name.get, names)), self._by_dest.get(ours.dest))

    def takes(self, name: str, table: Table) -> argparse.Action | None:
        """Return the program's own option that a flag or a key is meant for."""
        ours = table.by_name.get(name)
        if name in self.by_name or ours is None or ours.dest == "config":
            return self.by_name.get(name)
        owner = self.owner(ours)
        return owner if owner and owner.option_strings else None

    def defaults(self) -> list[Setting]:
        """Return what `parser.set_defaults` was given for flags that the parser does not have."""
        loose = {k: v for k, v in self.parser._defaults.items() if k not in self._by_dest}
        return from_mapping(loose, DEFAULTS)

    def parse(
        self, from_files: Iterable[Setting], line: Sequence[Setting | str], table: Table
    ) -> tuple[argparse.Namespace, list[str]]:
        """Parse the program's share of the settings. Return what its parser left over, too."""
        argv: list[str] = []
        on_line = set()
        for item in line:
            if isinstance(item, str):
                argv.append(item)
            elif action := self.takes(item.name, table):
                argv += _tokens(action, item)
                on_line.add(action)
        latest = {self.takes(setting.name, table): setting for setting in from_files}
        for action, setting in latest.items():
            if action is None or action in on_line or setting.words is None:
                continue
            with located(setting.place):
                tokens = _checked_tokens(action, setting)
            # In front, a list would swallow a positional, and a subcommand's flag be unknown.
            at_end = takes_list(action) or action not in self.parser._actions
            index = [*argv, "--"].index("--") if at_end else 0
            argv[index:index] = tokens
        return self.parser.parse_known_args(argv)


def _tokens(action: argparse.Action, setting: Setting) -> list[str]:
    flags = action.option_strings
    spelled = [flag for flag in flags if name_of(flag) == setting.name]
    flag = setting.spelling if setting.spelling in flags else [*spelled, max(flags, key=len)][0]
    words = list(setting.words or [])
    # Joined, a value such as -1e-3 is not taken for a flag.
    return [f"{flag}={words[0]}"] if len(words) == 1 and not takes_list(action) else [flag, *words]


def _checked_tokens(action: argparse.Action, setting: Setting) -> list[str]:
    """Check a file's value here, where an error can name its line."""
    words = list(setting.words or [])
    if not words:
        raise ConfigError("has no value. Give one, or remove the line.")
    if action.nargs == 0:
        switch = _tokens(action, Setting(setting.spelling, []))
        negations = [flag for flag in action.option_strings[1:] if flag == f"--no-{switch[0][2:]}"]
        return switch if boolean(words) else negations
    tokens = []
    for occurrence in [[word] for word in words] if appends(action) else [words]:
        if not takes_list(action):
            occurrence = [",".join(occurrence)]
        if checked_type(action) or action.choices and action.type in (None, str):
            value = from_text(action, occurrence)
            occurrence = list(map(as_text, value if takes_list(action) else [value]))
            if action.type is bool:
                occurrence = ["" if word == "false" else word for word in occurrence]
        tokens += _tokens(action, Setting(setting.spelling, occurrence))
    return tokens
