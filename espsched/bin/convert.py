"""`espsched convert`: another framework's config as one line of flags."""

import shlex

import yaml

from espsched.bin.common import command_parser
from espsched.convert import convert
from espsched.convert.formats import FORMATS
from espsched.utils.errors import ConfigError, note
from espsched.utils.run_flags import add_run_arguments, run_of


def main(argv: list[str]) -> int:
    parser = command_parser(
        "convert",
        "Print the flags that give the same rate at every update as another framework's config. "
        "Its quirks, and what was not carried over, go to stderr.",
    )
    parser.add_argument("file", metavar="FILE", help="The config, in YAML or JSON.")
    parser.add_argument(
        "--from",
        dest="source",
        metavar="FORMAT",
        help=f"One of {', '.join(FORMATS)}. By default it is recognised from the keys.",
    )
    parser.add_argument(
        "--to", choices=["flags", "yaml"], default="flags", help="A line, or a file for --config."
    )
    add_run_arguments(parser.add_argument_group("the run, where the file leaves it open"))
    args = parser.parse_args(argv)
    if args.epochs and not args.steps_per_epoch:
        raise ConfigError(f"--epochs {args.epochs} needs --steps-per-epoch.")
    conversion = convert(args.file, run_of(vars(args)), args.source)
    for message in conversion.notes:
        note(message)
    if args.to == "yaml":
        print(yaml.safe_dump(conversion.config, sort_keys=False, width=float("inf")), end="")
    else:
        print(shlex.join(conversion.flags))
    return 0
