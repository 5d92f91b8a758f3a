"""Exact, pluggable schedules in one line of flags. Importing this loads no framework."""

from typing import Any

from espsched.options.build import build_optimizer, build_scheduler
from espsched.options.parse import parse_args
from espsched.scheduler.compose import Product, Sequence
from espsched.scheduler.interface import (
    SchedulerInterface,
    dynamic_import_scheduler,
    register_scheduler,
)
from espsched.utils.errors import ConfigError, ScheduleWarning
from espsched.utils.units import Run, duration, level

__version__ = "0.1.0"

__all__ = [
    "ConfigError",
    "Product",
    "Run",
    "ScheduleWarning",
    "SchedulerInterface",
    "Sequence",
    "build_optimizer",
    "build_scheduler",
    "duration",
    "dynamic_import_scheduler",
    "level",
    "parse_args",
    "register_scheduler",
    "set_schedule",
]


def __getattr__(name: str) -> Any:
    if name == "set_schedule":
        from espsched.adapters.config_dict import set_schedule

        return set_schedule
    raise AttributeError(f"module 'espsched' has no attribute {name!r}")
