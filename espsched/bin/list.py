"""List the schedulers and optimizers, or show one's formula and options."""

from rich.console import Console

from espsched.bin.common import command_parser
from espsched.preview.catalogue import details, overview


def main(argv: list[str]) -> int:
    parser = command_parser("list", __doc__)
    parser.add_argument("name", nargs="?", metavar="ALIAS", help="An alias, or module:Class.")
    name = parser.parse_args(argv).name
    Console(markup=False, highlight=False, emoji=False).print(details(name) if name else overview())
    return 0
