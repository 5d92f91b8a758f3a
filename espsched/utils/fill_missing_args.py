"""Complete a namespace with declared defaults."""

import argparse

from espsched.utils.arguments import AddArguments, declared_by, defaults_of

__all__ = ["fill_missing_args"]


def fill_missing_args(
    args: argparse.Namespace | None, add_arguments: AddArguments
) -> argparse.Namespace:
    """Return a copy of `args` with the defaults that it lacks. `sys.argv` is never read.

    >>> fill_missing_args(None, lambda parser: parser.add_argument("--size", default=3))
    Namespace(size=3)
    """
    given = {} if args is None else vars(args)
    return argparse.Namespace(**{**defaults_of(declared_by(add_arguments)), **given})
