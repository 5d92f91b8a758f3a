"""The `espsched` command."""

import importlib
import os
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from espsched import __version__
from espsched.utils.errors import ConfigError, ScheduleWarning, did_you_mean, quoted

COMMANDS = {
    "list": "the schedulers and optimizers, or one's formula and options",
    "values": "the value at each update, as CSV or JSON",
    "show": "a chart in the terminal, with phases and warnings",
    "plot": "a chart as PNG, SVG or PDF",
    "diff": "where two plans differ",
    "check": "whether a training log followed a plan",
    "convert": "another framework's config as one line of flags",
    "train": "train a small language model",
}
_USAGE = "\n".join(
    [
        "usage: espsched COMMAND [FLAGS]\n",
        *(f"  {name:<9}{summary}" for name, summary in COMMANDS.items()),
        "\nTry: espsched show --optim-scheduler noam --noam-warmup 25000 --max-steps 200k",
        "`espsched COMMAND --help` lists a command's flags.",
    ]
)


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command. Return 0, 1 if it found a difference, or 2 for a mistake in the input."""
    command, *flags = (sys.argv[1:] if argv is None else argv) or [""]
    if command in ("-h", "--help", "--version"):
        print(f"espsched {__version__}" if command == "--version" else _USAGE)
        return 0
    if command not in COMMANDS:
        if command:
            hint = did_you_mean(command, COMMANDS)
            print(f"espsched: error: {quoted(command)} is not a command.{hint}", file=sys.stderr)
        print(_USAGE, file=sys.stderr)
        return 2
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())  # For module:Class, as under `python -m`.
    try:
        with _plain_warnings():
            status: int = importlib.import_module(f"espsched.bin.{command}").main(flags)
        sys.stdout.flush()
        return status
    except BrokenPipeError:
        # As in `| head`. Python would complain once more when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except (ConfigError, OSError) as error:
        print(f"espsched {command}: error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130


@contextmanager
def _plain_warnings() -> Iterator[None]:
    """Print each `ScheduleWarning` once, without the source line that Python would add."""
    seen: set[str] = set()
    with warnings.catch_warnings():
        show_other = warnings.showwarning

        def show(message: Any, category: type[Warning], *place: Any, **more: Any) -> None:
            if not issubclass(category, ScheduleWarning):
                show_other(message, category, *place, **more)
            elif str(message) not in seen:
                seen.add(str(message))
                print(f"warning: {message}", file=sys.stderr)

        warnings.simplefilter("always", ScheduleWarning)
        warnings.showwarning = show
        yield
