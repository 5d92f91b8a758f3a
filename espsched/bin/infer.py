"""Print the simplest line of flags that a training log followed."""

import argparse

from espsched.analysis.infer.line import infer
from espsched.bin import common, log_flags
from espsched.logs.columns import Role
from espsched.logs.files import without_collector
from espsched.logs.log import read_log
from espsched.logs.readings import run_of
from espsched.options.load import load_plan
from espsched.utils.errors import ConfigError, note
from espsched.utils.names import flag_of

_RUN_HELP = {
    "max_steps": "Length of the run in optimizer updates.",
    "epochs": "Length of the run in epochs.",
    "steps_per_epoch": "Updates in an epoch.",
    "tokens_per_step": "Tokens in an update.",
}


def get_parser() -> argparse.ArgumentParser:
    parser = common.command_parser("infer", f"{__doc__} Exit 1 if none fits.")
    parser.add_argument("log_path", metavar="LOG", help=log_flags.LOG_HELP)
    add = parser.add_argument_group("what is known of the run").add_argument
    for name, text in _RUN_HELP.items():
        add(*dict.fromkeys([flag_of(name), f"--{name}"]), metavar="N", help=text)
    log_flags.add_log_arguments(parser)
    return parser


@without_collector()
def main(argv: list[str]) -> int:
    args = get_parser().parse_args(argv)
    log = read_log(args.log_path, ["lr"], args.step_column, log_flags.named_columns(args, ["lr"]))
    stated = run_of(log.rates())
    flags = [f"{flag_of(name)}={text}" for name in _RUN_HELP if (text := getattr(args, name))]
    has_length = args.max_steps or args.epochs
    plan = load_plan(
        flags,
        max_steps=None if has_length else stated.max_steps,
        steps_per_epoch=None if args.steps_per_epoch else stated.steps_per_epoch,
    )
    run = plan.run
    if args.epochs and not run.max_steps:
        if not log.rates().name_for(Role.EPOCH):
            raise ConfigError("--epochs needs --steps-per-epoch.")
        log.table.stated.epochs = plan.sizes.epochs
    inference = infer(log, log_flags.given_by(args, run))
    for message in inference.notes:
        note(message)
    print(inference.line)
    return int(not inference.fits)
