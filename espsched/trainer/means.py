"""Weighted means of a model's stats, over batches and processes."""

import math
from collections.abc import Mapping
from typing import Any

from espsched.trainer import distributed
from espsched.trainer.batch import as_number


class Means:
    """As in ESPnet, a stat that is None or not finite in a batch is left out for that batch."""

    def __init__(self) -> None:
        self._sums: dict[str, tuple[float, float]] = {}

    def add(self, stats: Mapping[str, Any], weight: float) -> None:
        for name, value in stats.items():
            if (number := as_number(value)) is not None and math.isfinite(number):
                total, weights = self._sums.get(name, (0.0, 0.0))
                self._sums[name] = total + number * weight, weights + weight

    def in_all_processes(self) -> dict[str, float]:
        """Every process must call it."""
        merged = Means()
        for sums in distributed.gather(self._sums):
            for name, (total, weights) in sums.items():
                merged.add({name: total / weights}, weights)
        return {name: total / weights for name, (total, weights) in merged._sums.items()}
