"""What the commands share."""

import argparse
import os
from collections.abc import Container, Sequence
from typing import NoReturn

import configargparse

from espsched.lm.options import recorded_names
from espsched.options.config_file import read_config
from espsched.options.parse import read_args, split_flags
from espsched.options.plan import Plan
from espsched.options.settings import Setting, scan
from espsched.options.table import CONFIG_FLAGS, HelpFormatter
from espsched.preview.planned import filled_run
from espsched.utils.errors import ConfigError, note
from espsched.utils.names import name_of
from espsched.utils.units import Run

_RUN_FLAGS = ("max_steps", "epochs", "steps_per_epoch", "tokens_per_step")
_FOREIGN_KEYS = {
    *("lr_scheduler", "lr_scheduler_type", "learning_rate", "sched"),
    *("scheduler_conf", "optim_conf", "transformer_lr"),
}


class _CommandParser(configargparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ConfigError(f"{message.removesuffix('.')}. --help lists the flags.")


def command_parser(name: str, description: str | None) -> argparse.ArgumentParser:
    """Return a parser that raises `ConfigError`, which the command prints as one message."""
    return _CommandParser(
        prog=f"espsched {name}",
        description=description,
        allow_abbrev=False,
        formatter_class=HelpFormatter,
    )


def preview_parser(name: str, description: str | None) -> argparse.ArgumentParser:
    """Return the parser of a command that takes the flags of a training run."""
    parser = command_parser(name, description)
    add = parser.add_argument_group("where the plan comes from").add_argument
    add("--like", metavar="FILE", help="Start from another framework's config; see convert.")
    add("--from", metavar="FORMAT", help="The format of that file, if it is not recognised.")
    add(
        "--ignore-unknown",
        action="store_true",
        help="Skip what is not espsched's, so that a whole training command can be pasted.",
    )
    return parser


def add_log_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("how the log is read").add_argument
    add("--step-column", metavar="NAME", help="The column that counts updates.")
    add(
        "--rate-column",
        metavar="[KEY=]NAME",
        action="append",
        help="The column or tag of lr, or of another key. Repeatable.",
    )
    add(
        "--count-from",
        type=int,
        choices=[0, 1],
        help="The step that the log gives the first update. By default its format or steps tell.",
    )


def named_columns(args: argparse.Namespace, keys: Sequence[str]) -> dict[str, str]:
    """Return the column that `--rate-column` gives each key."""
    columns = {}
    for text in args.rate_column or ():
        key, _, name = text.partition("=")
        known = {name_of(key): key for key in keys}.get(name_of(key))
        if name and not known:
            raise ConfigError(
                f"--rate-column {text}: the plan has no key {key}, only {', '.join(keys)}. "
                f"For a column of that very name, write lr={text}."
            )
        columns[known if name and known else "lr"] = name or text
    return columns


def scan_line(parser: argparse.ArgumentParser, argv: Sequence[str]) -> list[Setting | str]:
    """Cut a line into settings and other words, before it is known which schedulers it chooses."""
    own = {name_of(flag): action for action in parser._actions for flag in action.option_strings}
    return scan(argv, own.get)


def value_on_line(parser: argparse.ArgumentParser, argv: Sequence[str], name: str) -> str | None:
    found = [s for s in scan_line(parser, argv) if isinstance(s, Setting) and s.name == name]
    return found[-1].word() if found else None


def read_plan(
    parser: argparse.ArgumentParser, argv: Sequence[str], fallback: Run | None = None
) -> Plan:
    """Read a line for a `preview_parser`. `--like` turns to `fallback` if it needs the run."""
    settings = [item for item in scan_line(parser, argv) if isinstance(item, Setting)]
    last = {setting.name: setting for setting in settings}
    converted = []
    if "like" in last:
        source = last["from"].word() if "from" in last else None
        converted = _converted(last["like"].word(), source, _run_on(settings), fallback)
    elif "from" in last and "ignore_unknown" not in last:
        raise ConfigError("--from has no effect without --like FILE.")
    elif "ignore_unknown" not in last:
        _refuse_foreign_schedule(settings)
    reader, words = parser, [*converted, *argv]
    if any(name in last for name in CONFIG_FLAGS) and "help" not in last and "-h" not in argv:
        reader = _with_flags_on_line(parser, last)
    args = read_args(reader, words, True, "ignore_unknown" in last, familiar=recorded_names())
    for action in parser._actions:
        vars(args).setdefault(action.dest, action.default)
    return Plan(args)


def _refuse_foreign_schedule(line: list[Setting]) -> None:
    """With their keys skipped, any two of another framework's configs would look the same."""
    paths = [word for s in line if s.name in CONFIG_FLAGS for word in s.words or ()]
    if not all(map(os.path.isfile, paths)):
        return  # A pipe can be read only once.
    keys = [setting for path in paths for setting in read_config(path)]
    foreign = [setting for setting in keys if setting.name in _FOREIGN_KEYS and setting.words]
    if foreign and not any(s.name in ("optim_scheduler", "schedulers") for s in line + keys):
        raise ConfigError(
            f"{foreign[0].place} is not espsched's, and no scheduler is chosen. Give another "
            f"framework's config as --like {foreign[0].source}, or add --optim-scheduler."
        )


def _with_flags_on_line(
    parser: argparse.ArgumentParser, names: Container[str]
) -> argparse.ArgumentParser:
    """Leave out the command's other flags: `format` or `log` in a training config is not ours."""
    lean = _CommandParser(prog=parser.prog, add_help=False, allow_abbrev=False)
    for action in parser._actions:
        flags = action.option_strings
        if not flags or "-o" in flags or any(name_of(flag) in names for flag in flags):
            lean._add_action(action)
    return lean


def words_of_plan(text: str) -> list[str]:
    """Cut a plan that came as one word: a quoted line of flags, or the name of a config."""
    has_flags = not text.strip() or " --" in f" {text}"
    return split_flags(text) if has_flags and not os.path.isfile(text) else ["--config", text]


def plan_in_word(command: str, text: str, more: Sequence[str], fallback: Run | None = None) -> Plan:
    """Read a plan that came as one word, with `more` flags after its own."""
    return read_plan(preview_parser(command, None), [*words_of_plan(text), *more], fallback)


def _run_on(settings: list[Setting]) -> Plan:
    run_flags = [setting for setting in settings if setting.name in _RUN_FLAGS]
    return Plan([f"{setting.spelling}={setting.word()}" for setting in run_flags])


def _converted(path: str, source: str | None, run_flags: Plan, fallback: Run | None) -> list[str]:
    from espsched.convert import Conversion, convert  # Late: most lines need none of its readers.

    def convert_for(run: Run) -> Conversion:
        if run_flags.values["epochs"] and run.max_steps is None:
            raise ConfigError("--epochs needs --steps-per-epoch.")
        return convert(path, run, source)

    try:
        conversion = convert_for(run_flags.run())
    except ConfigError:
        if fallback in (None, Run()):
            raise
        conversion = convert_for(filled_run(run_flags, fallback))
    for message in conversion.notes:
        note(message)
    return conversion.flags
