"""A factory for any torch optimizer class, with flags taken from its signature."""

import argparse
import inspect
from typing import Any

from espsched.optimizer.factory import OptimizerFactoryInterface
from espsched.optimizer.options import NUMBERS, add_numbers, key_of
from espsched.utils.arguments import declared_by
from espsched.utils.names import flag_of
from espsched.utils.numbers import boolean, number, real


def _defaults(cls: type) -> dict[str, Any]:
    """Return the constructor's keywords, and its parents' where it passes `**kwargs` on."""
    defaults: dict[str, Any] = {}
    for owner in (owner for owner in cls.__mro__[:-1] if "__init__" in vars(owner)):
        parameters = list(inspect.signature(vars(owner)["__init__"]).parameters.values())
        for parameter in parameters[2:]:
            if parameter.kind not in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL):
                defaults.setdefault(parameter.name, parameter.default)
        if parameters[-1].kind is not inspect.Parameter.VAR_KEYWORD:
            break
    return defaults


def factory_for(cls: type) -> type[OptimizerFactoryInterface]:
    defaults = _defaults(cls)
    betas = defaults.get("betas")

    def add_arguments(parser: argparse.ArgumentParser) -> argparse.ArgumentParser:
        for name, default in defaults.items():
            is_number = type(default) in (int, float)
            if name == "lr" or name in NUMBERS and is_number:
                required = default is inspect.Parameter.empty
                add_numbers(parser, **{name: default if is_number else 1e-3 if required else None})
            elif name == "betas" and isinstance(betas, tuple | list) and len(betas) > 1:
                add_numbers(parser, beta1=betas[0], beta2=betas[1])
            elif is_number or isinstance(default, bool | str):
                # Prefixed, since a program may well have an --alpha that means something else.
                kinds: dict[type, Any] = {bool: boolean, str: str, float: real, int: number}
                parser.add_argument(
                    flag_of("optim", name),
                    type=kinds[type(default)],
                    default=default,
                    help=f"The argument {name} of {cls.__name__}.",
                )
        return parser

    def from_args(target: Any, args: argparse.Namespace) -> Any:
        options = {key_of(a.dest): getattr(args, a.dest) for a in declared_by(add_arguments)}
        if betas and "beta1" in options:
            options["betas"] = (options.pop("beta1"), options.pop("beta2"), *betas[2:])
        return cls(target, **{name: value for name, value in options.items() if value is not None})

    members = {"add_arguments": staticmethod(add_arguments), "from_args": staticmethod(from_args)}
    return type(f"{cls.__name__}Factory", (OptimizerFactoryInterface,), members)
