"""The names that ESPnet keeps in its module of this path."""

from espsched.scheduler.builtin.cyclic import CyclicCosineScheduler
from espsched.scheduler.builtin.flat import NoScheduler
from espsched.scheduler.builtin.inverse_root import NoamScheduler
from espsched.scheduler.declare import _PrefixParser
from espsched.scheduler.interface import (
    SchedulerInterface,
    dynamic_import_scheduler,
    register_scheduler,
)
from espsched.scheduler.registry import SCHEDULER_DICT

__all__ = [
    "SCHEDULER_DICT",
    "CyclicCosineScheduler",
    "NoScheduler",
    "NoamScheduler",
    "SchedulerInterface",
    "_PrefixParser",
    "dynamic_import_scheduler",
    "register_scheduler",
]
