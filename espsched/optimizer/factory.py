"""The interface of optimizer factories, and how one is found."""

import argparse
import importlib
import sys
from typing import Any

from espsched.optimizer.options import OPTIMIZER_OPTIONS
from espsched.utils.arguments import AddArguments, declared_by, from_keywords
from espsched.utils.dynamic_import import dynamic_import
from espsched.utils.errors import ConfigError
from espsched.utils.extras import import_extra
from espsched.utils.fill_missing_args import fill_missing_args
from espsched.utils.names import name_of

__all__ = ["OptimizerFactoryInterface", "dynamic_import_optimizer"]


class OptimizerFactoryInterface:
    """Declares an optimizer's flags, and builds it from them."""

    @staticmethod
    def add_arguments(parser: argparse.ArgumentParser) -> argparse.ArgumentParser:
        """Add the flags to `parser`, and return it."""
        return parser

    @staticmethod
    def from_args(target: Any, args: argparse.Namespace) -> Any:
        """Return the optimizer for `target`: parameters, or groups of them."""
        raise NotImplementedError("an optimizer factory defines from_args(target, args)")

    @classmethod
    def build(cls, target: Any, **options: Any) -> Any:
        """Return the optimizer for keywords, which take what the flags take."""
        values = from_keywords(cls.__name__, declared_by(cls.add_arguments), options)
        args = fill_missing_args(argparse.Namespace(**values), cls.add_arguments)
        return cls.from_args(target, args)


def dynamic_import_optimizer(
    name: str, backend: str = "pytorch"
) -> type[OptimizerFactoryInterface]:
    """Return the factory for an alias, or for a `module:Class` of a factory or torch optimizer."""
    if backend not in ("pytorch", "paddle"):
        raise ConfigError(f"there is no backend {backend!r}; give pytorch or paddle.")
    if ":" in name:
        return _import_factory(name)
    if backend == "paddle":
        import_extra("paddle", "paddle")
    factories = importlib.import_module(f"espsched.optimizer.{backend}").OPTIMIZER_FACTORY_DICT
    return factories.get(name_of(name)) or dynamic_import(name, dict.fromkeys(factories, name))


def options_of(name: str) -> AddArguments:
    """Return what declares an optimizer's flags. For an alias, no framework is imported."""
    if name_of(name) in OPTIMIZER_OPTIONS:
        return OPTIMIZER_OPTIONS[name_of(name)]
    added = _factories_added_by_users()
    if name in added:
        return added[name].add_arguments
    return _import_factory(name).add_arguments


def _factories_added_by_users() -> dict[str, type[OptimizerFactoryInterface]]:
    return getattr(sys.modules.get("espsched.optimizer.pytorch"), "OPTIMIZER_FACTORY_DICT", {})


def _import_factory(path: str) -> type[OptimizerFactoryInterface]:
    found = dynamic_import(path, dict.fromkeys(OPTIMIZER_OPTIONS, path))
    if isinstance(found, type) and issubclass(found, OptimizerFactoryInterface):
        if found.from_args is OptimizerFactoryInterface.from_args:
            raise ConfigError(f"{path} defines no from_args(target, args).")
        return found
    if isinstance(found, type) and hasattr(found, "add_param_group"):
        from espsched.optimizer.signature import factory_for  # It subclasses the interface.

        return factory_for(found)
    raise ConfigError(
        f"{path} is neither an OptimizerFactoryInterface nor a torch optimizer class."
    )
