"""From a command line and config files to a namespace of plain values."""

import argparse
import shlex
import sys
from collections.abc import Sequence

import configargparse

from espsched.options.choices import Choices, choosers_in
from espsched.options.config_file import read_config
from espsched.options.host import Host
from espsched.options.namespace import fill, store_choices
from espsched.options.replaced import without_replaced
from espsched.options.settings import Setting, scan
from espsched.options.table import CHOOSERS, CONFIG_FLAGS, Table
from espsched.options.unknown import note_skipped, reject_or_skip
from espsched.utils.errors import ConfigError, quoted
from espsched.utils.names import name_of


def parse_args(
    parser: argparse.ArgumentParser | None = None, argv: Sequence[str] | str | None = None
) -> argparse.Namespace:
    """Parse the program's own flags together with espsched's. On a mistake, print it and exit 2."""
    parser = parser or configargparse.ArgumentParser()
    try:
        return read_args(parser, sys.argv[1:] if argv is None else argv)
    except ConfigError as error:
        print(f"{parser.prog}: error: {error}", file=sys.stderr)
        raise SystemExit(2) from None


def read_args(
    parser: argparse.ArgumentParser | None,
    argv: Sequence[str] | str,
    skip_foreign_keys: bool = False,
    ignore_unknown: bool = False,
    *,
    familiar: Sequence[str] = (),
    presets: Sequence[Setting] = (),
    optimizer: str = "adamw",
) -> argparse.Namespace:
    """Do what `parse_args` does, but raise `ConfigError`.

    `skip_foreign_keys` passes over names in files that are nobody's, and `ignore_unknown` over
    such flags too. They get a note, unless they are most of `familiar` and nothing else: the mark
    of a file that `espsched train` wrote. `presets` come after the files, and `optimizer` holds
    if none is chosen.
    """
    host = Host(parser or configargparse.ArgumentParser(add_help=False))
    argv = split_flags(argv) if isinstance(argv, str) else [str(word) for word in argv]

    # Which flags exist depends on what is chosen, so the line is read twice.
    core = Table(Choices())
    line = _settings(scan(argv, (core.by_name | host.by_name).get))
    paths = _config_paths([*presets, *line], host) or _config_paths(host.defaults(), host)
    files = [setting for path in paths for setting in read_config(path)]
    files += [setting for setting in presets if setting.name not in CONFIG_FLAGS]
    ours = [s for s in [*host.defaults(), *files, *line] if not host.takes(s.name, core)]
    table = Table(Choices.of(ours, optimizer))
    items = scan(argv, (table.by_name | host.by_name).get)
    args, left = _parse_own_flags(host, files, items, table)

    # A config file that the program's parser reads itself leaves espsched's keys over.
    inherited = scan(left, table.by_name.get)
    line = [s for s in _settings(items) if s.name not in CONFIG_FLAGS or s.name in host.by_name]
    settings = [*host.defaults(), *_settings(inherited), *files, *line]
    choosing = [s for s in settings if not host.takes(s.name, table)]
    choices = Choices.of([*choosing, *_own_choices(host, args, table)], optimizer)
    table = Table(choices, any_optimizer=bool(host.owner(table.by_dest["optim"])))

    settings = without_replaced(settings, choices, table, host)
    skipped = reject_or_skip(settings, choices, table, host, skip_foreign_keys, ignore_unknown)
    note_skipped(skipped, familiar)
    fill(args, settings, table, host)
    store_choices(args, choices, paths)
    strays = [item for item in inherited if isinstance(item, str) and item != "--"]
    if strays and not ignore_unknown:
        raise ConfigError(
            f"{quoted(strays[0])} belongs to no flag. Flags start with '--'; "
            "a list has commas and no spaces."
        )
    return args


def split_flags(text: str) -> list[str]:
    """Cut a string of flags as a shell would."""
    try:
        return shlex.split(text.replace("\\\n", " "))
    except ValueError as error:
        raise ConfigError(f"cannot read the flags {quoted(text)}: {error}.") from None


def _settings(items: Sequence[Setting | str]) -> list[Setting]:
    return [item for item in items if isinstance(item, Setting)]


def _config_paths(settings: Sequence[Setting], host: Host) -> list[str]:
    paths: list[str] = []
    for name in (name for name in CONFIG_FLAGS if name not in host.by_name):
        for setting in (setting for setting in settings if setting.name == name):
            paths += setting.words or [setting.word()]
    return paths


def _parse_own_flags(
    host: Host, files: list[Setting], items: list[Setting | str], table: Table
) -> tuple[argparse.Namespace, list[str]]:
    try:
        return host.parse(files, items, table)
    except SystemExit as stop:
        words = [item if isinstance(item, str) else item.spelling for item in items]
        if not stop.code and {"-h", "--help"} & set(words):
            for action in table.by_dest.values():
                if action.dest != "config" and host.owner(action):
                    action.help = argparse.SUPPRESS
                action.option_strings = [
                    flag for flag in action.option_strings if name_of(flag) not in host.by_name
                ] or action.option_strings
            print("\n" + table.parser.format_help(), end="")
        raise


def _own_choices(host: Host, args: argparse.Namespace, table: Table) -> list[Setting]:
    """Return the choices that the program's own flags have made."""
    owners = {dest: host.owner(table.by_dest[dest]) for dest in CHOOSERS}
    values = {dest: getattr(args, owner.dest, None) for dest, owner in owners.items() if owner}
    return choosers_in(values)
