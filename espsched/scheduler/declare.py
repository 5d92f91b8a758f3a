"""How a scheduler declares options, and the options that every scheduler takes."""

import argparse
from typing import Any

from espsched.utils.arguments import escaped_help
from espsched.utils.errors import ConfigError
from espsched.utils.names import attribute_of
from espsched.utils.units import positive_duration, signed_duration


class _PrefixParser:
    """Adds options under a prefix, so that `--warmup` becomes `--lr-noam-warmup`."""

    def __init__(self, parser: argparse._ActionsContainer, prefix: str) -> None:
        self.parser = parser
        self.prefix = prefix

    def add_argument(self, *names: str, **kwargs: Any) -> argparse.Action:
        """Declare an option, with the keywords of argparse's method of this name."""
        if not names or not all(name.startswith("--") for name in names):
            raise ConfigError(
                f"{self.prefix}*: cannot declare {', '.join(names) or 'an option without a name'}. "
                "A scheduler's options start with '--'; it has no positional or short ones."
            )
        stem = attribute_of(self.prefix)
        kwargs["dest"] = stem + kwargs.get("dest", attribute_of(names[0])).removeprefix(stem)
        if "help" in kwargs:
            kwargs["help"] = escaped_help(kwargs["help"])
        flags = [self.prefix + name[2:] for name in names]
        if self.prefix.startswith("--lr-"):
            flags += ["--" + flag.removeprefix("--lr-") for flag in flags]
        return self.parser.add_argument(*flags, **kwargs)


PLACEMENT_OPTIONS = {
    "length": (positive_duration, "Updates that this part of a sequence lasts."),
    "interval": (positive_duration, "Round n down to a multiple of this; 1ep steps by epoch."),
    "offset": (signed_duration, "Add this to n, which stays at least 0."),
}
