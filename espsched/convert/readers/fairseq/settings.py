"""What fairseq hands to a scheduler, and the options that several of them share."""

from typing import NamedTuple

from espsched.convert.recipe import Recipe
from espsched.convert.section import Section
from espsched.utils.numbers import count, non_negative, real


class Settings(NamedTuple):
    options: Section
    recipe: Recipe
    rates: list[float]
    max_update: float
    maximize: bool

    def horizon(self, key: str = "max_update") -> float:
        """Return the option `key`, which by default is `optimization.max_update`."""
        reason = "without optimization.max_update the schedule depends on the run's length"
        given = self.options.get_quietly(key, non_negative, self.max_update)
        return given or self.recipe.timeline.length(reason)

    def warmup(self, default_start: float, default_length: int = 0) -> tuple[int, float]:
        """Return the warm-up's length and its first rate."""
        length = self.options.get("warmup_updates", count, default_length)
        start = self.options.get_quietly("warmup_init_lr", real, -1.0)
        if start < 0 and length:
            self.options.assume("warmup_init_lr", default_start)
        return length, default_start if start < 0 else start

    def floor(self) -> float:
        floor = self.options.get("min_lr", non_negative, 0.0)
        if floor >= self.rates[0]:
            raise self.options.error("min_lr", f"{floor:g} must be below lr, {self.rates[0]:g}.")
        return floor

    def max_lr(self) -> float:
        peak = self.options.get("max_lr", non_negative)
        if peak <= self.rates[0]:
            raise self.options.error("max_lr", f"{peak:g} must be above lr, {self.rates[0]:g}.")
        return peak
