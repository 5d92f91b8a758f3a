"""A training log as series of numbers, whatever its format."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

from espsched.preview.logs import cells, columns
from espsched.preview.logs.digits import tolerances
from espsched.preview.logs.files import read_table
from espsched.preview.logs.table import Table
from espsched.utils.errors import ConfigError, did_you_mean, quoted


@dataclass
class Series:
    """The rows of one column that hold a value, in the order of the file."""

    table: Table
    column: str
    rows: Sequence[int]
    cells: list[Any]
    steps: list[int]
    values: list[float]

    @cached_property
    def precision(self) -> tuple[list[float], str]:
        """How far each value may be off, and the same in words."""
        return tolerances(self.cells, self.values)

    def place(self, index: int) -> str:
        return self.table.place(self.rows[index])


@dataclass
class Log:
    table: Table
    step_column: str | None
    key_columns: Mapping[str, str]

    def series(self, key: str) -> Series | None:
        """Return what the log holds of a scheduled key."""
        if key in self.key_columns:
            name = self._named(self.key_columns[key], "--rate-column")
            if series := self._series(name):
                return series
            raise ConfigError(f"{self.table.path}: no row has a value under {quoted(name)}.")
        names = columns.key_columns(key, self.table.columns)
        if len(names) > 1:
            flag = "--rate-column " + ("NAME" if key == "lr" else f"{key}=NAME")
            raise ConfigError(
                f"{self.table.path}: {key} could be any of {_listed(names)}. Choose with {flag}."
            )
        return self._series(names[0]) if names else None

    def losses(self) -> list[Series]:
        """Return the loss in training and in validation, as far as the log has them."""
        return list(filter(None, map(self._series, columns.loss_columns(self.table.columns))))

    def without_rates(self) -> ConfigError:
        """Say why the log is of no use."""
        path, names = self.table.path, self.table.names
        if not names or (self.table.columns and not self.table.positions):
            return ConfigError(f"{path}: has no rows of numbers.")
        if empty := columns.key_columns("lr", names):
            return ConfigError(f"{path}: no row has a value under {quoted(empty[0])}.")
        return ConfigError(
            f"{path}: has no column with a learning rate, only {_listed(names)}. "
            "If one of these is the rate, give it with --rate-column."
        )

    def _named(self, name: str, flag: str) -> str:
        if name in self.table.columns:
            return name
        for column in self.table.columns:
            if columns.plain(column) == columns.plain(name):
                return column
        raise ConfigError(
            f"{flag}: {self.table.path} has no values under {quoted(name)}; its columns are "
            f"{_listed(self.table.names)}.{did_you_mean(name, set(self.table.names) - {name})}"
        )

    def _series(self, name: str) -> Series | None:
        column = self.table.columns[name]
        rows: Sequence[int] = range(len(column))
        if None in column:
            rows = [row for row in rows if column[row] is not None]
        found = _picked(column, rows)

        def place(index: int) -> str:
            return self.table.place(rows[index])

        try:
            values = cells.to_values(found, place, name)
        except ConfigError:  # Words for "no value" are rare, and slow to look for.
            rows = [row for row in rows if not cells.is_empty(column[row])]
            found = _picked(column, rows)
            values = cells.to_values(found, place, name)
        if not rows:
            return None
        step_name = self._step_column(rows[0])
        step_cells = self.table.columns[step_name]
        decimal_comma = any(
            isinstance(cell, str) and "," in cell and "." not in cell for cell in found[:1000]
        )
        steps = cells.to_steps(_picked(step_cells, rows), place, step_name, decimal_comma)
        return Series(self.table, name, rows, found, steps, values)

    def _step_column(self, row: int) -> str:
        if self.step_column:
            return self._named(self.step_column, "--step-column")
        names = columns.step_columns(self.table.columns)
        if not names:
            raise ConfigError(
                f"{self.table.path}: has no column with the step, only "
                f"{_listed(self.table.names)}. If one of these counts updates, give it with "
                "--step-column."
            )
        filled = (name for name in names if not cells.is_empty(self.table.columns[name][row]))
        return next(filled, names[0])


def read_log(
    path: str,
    keys: Iterable[str] = ("lr",),
    step_column: str | None = None,
    key_columns: Mapping[str, str] | None = None,
    with_loss: bool = False,
) -> Log:
    """Read the steps and the given keys from a log file, or from the log in a run's directory."""
    key_columns = key_columns or {}
    keys = list(keys)
    named = set(map(columns.plain, key_columns.values()))

    def is_step(name: str) -> bool:
        if step_column:
            return columns.plain(name) == columns.plain(step_column)
        return columns.is_step(name)

    @cache
    def keep(name: str) -> bool:
        return (
            is_step(name)
            or columns.plain(name) in named
            or any(columns.key_columns(key, [name]) for key in keys)
            or (with_loss and bool(columns.loss_columns([name])))
        )

    return Log(read_table(path, keep, is_step), step_column, key_columns)


def _picked(column: list[Any], rows: Sequence[int]) -> list[Any]:
    return column if len(rows) == len(column) else [column[row] for row in rows]


def _listed(names: Iterable[str]) -> str:
    names = list(names)
    return ", ".join(map(quoted, names[:12])) + ", ..." * (len(names) > 12)
