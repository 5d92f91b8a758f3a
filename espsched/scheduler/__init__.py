"""Schedules and what drives them. Only the framework bindings import a framework."""

from espsched.scheduler import builtin  # noqa: F401  (importing it registers the catalogue)
