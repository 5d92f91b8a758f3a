"""The two builders. They import a framework only when they are called."""

from espsched.builders.optimizer import build_optimizer
from espsched.builders.scheduler import build_scheduler

__all__ = ["build_optimizer", "build_scheduler"]
