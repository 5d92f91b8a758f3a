"""The model of a row: the updates that it stands for, and what its value is of theirs."""

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum

import numpy as np

from espsched.logs.log import Series
from espsched.logs.loggers import Meaning
from espsched.utils.errors import ConfigError
from espsched.utils.units import Run


class Spread(Enum):
    """What a row's value is, of the updates from its first to its last."""

    POINT = "that of its one update"
    MEAN = "their mean"
    ANY = "that of one of them"


@dataclass(frozen=True)
class Places:
    """For each row of a series, the first and the last update that its value comes from."""

    first: np.ndarray
    last: np.ndarray
    spread: Spread = Spread.POINT
    slack: np.ndarray | None = None
    """By how many updates the range of a mean may be shifted, if not by one."""

    @classmethod
    def at(cls, updates: np.ndarray) -> "Places":
        return cls(updates, updates)

    def __getitem__(self, rows: np.ndarray | slice) -> "Places":
        if self.spread is Spread.POINT:
            return Places.at(self.first[rows])
        slack = None if self.slack is None else self.slack[rows]
        return Places(self.first[rows], self.last[rows], self.spread, slack)


@dataclass(frozen=True)
class Reading:
    """One way in which a log's rows may be meant."""

    description: str
    """A sentence about the log, without its subject: "counts steps from 0, as Lightning does."."""
    places: Callable[[Series], Places]
    label: Callable[[Series, int], str]
    """Says where a row is, in the log's own terms: "epoch 3"."""
    meaning: Meaning = Meaning.USED
    count_from: int | None = None
    """The `--count-from` that chooses this reading, where the log leaves that open."""
    by_update_only: bool = False
    """It holds only for a scheduler that steps at each update: one by epoch steps later."""


@dataclass(frozen=True)
class Given:
    """What the user says about the run and the log."""

    run: Run = field(default_factory=Run)
    count_from: int | None = None
    meaning: Meaning | None = None
    steps_per_update: int | None = None
    """How many of the log's steps make one update, if they count batches under accumulation."""


class UnknownEpoch(ConfigError):
    """The log counts in epochs, and their length is not known. `guess` is the least it can be."""

    def __init__(self, series: Series, guess: int) -> None:
        super().__init__(
            f"{series.log.table.path}: counts by epoch, and does not say how many updates an "
            "epoch has. Give --steps-per-epoch; any number will do if the plan moves only "
            "between epochs."
        )
        self.guess = guess


def described(meaning: Meaning, series: Series, is_choice: bool) -> str:
    """Say which update's value a row holds, if that is not plain."""
    logger = series.log.logger
    if meaning is Meaning.USED and not is_choice:
        return ""
    value = {
        Meaning.USED: "the value that its update used",
        Meaning.NEXT: "the next update's value",
        Meaning.MEAN: "the mean since the row before",
        Meaning.FIRST: "the value of the first update since the row before",
    }[meaning]
    if not is_choice:
        return f" Each row holds {value}."
    who = f"{logger.name} has logged" if logger else "scripts log"
    return f" Each row is taken to hold {value}; {who} both the used and the next one."
