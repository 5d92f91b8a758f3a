"""What the commands share."""

import argparse
from typing import NoReturn

import configargparse

from espsched.options.table import HelpFormatter
from espsched.utils.errors import ConfigError


class _CommandParser(configargparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ConfigError(f"{message}. --help lists the flags.")


def command_parser(name: str, description: str | None) -> argparse.ArgumentParser:
    """Return a parser that raises `ConfigError`, which the command prints as one message."""
    return _CommandParser(
        prog=f"espsched {name}",
        description=description,
        allow_abbrev=False,
        formatter_class=HelpFormatter,
    )
