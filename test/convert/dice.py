"""Seeded draws of options, and the runs that they are tried on."""

import random
from typing import NamedTuple


class Case(NamedTuple):
    config: dict
    updates: int
    per_epoch: int


class Dice(random.Random):
    def __init__(self, seed):
        super().__init__(seed)
        self.per_epoch, self.epochs = self.choice([1, 3, 4, 7]), self.choice([1, 2, 5, 8, 9])
        self.updates = self.per_epoch * self.epochs

    def one(self, *values):
        return self.choice(values)

    def some(self, **options):
        return {key: value for key, value in options.items() if self.random() < 0.7}

    def peak(self):
        return self.one(1e-3, 7e-4, 0.03)

    def level(self):
        """A rate that is now and then above the peak."""
        return self.one(0.0, 0.0, 1e-6, 1.3e-5, 2e-4, 2e-4, 0.05)

    def length(self, least=1, span=None):
        span = span or self.updates
        inside = (self.randint(1, span) for _ in range(2))
        return max(least, self.one(0, 1, 2, 3, span // 4, *inside, span, span + 1, span + 9))

    def case(self, config, updates=None):
        return Case(config, updates or self.updates, self.per_epoch)


def metric(epoch):
    """The validation result after an epoch: it improves, stalls and gets worse, either way up."""
    return (3.0, 2.0, 2.1, 1.95, 3.5, 2.2, 2.2, 1.0, 4.0)[epoch % 9]


def cases(make, name, peer, count):
    """Yield `count` cases that the peer accepts, each with the rates that it gave."""
    for seed in range(count * 20):
        case = make(Dice(f"{make.__name__} {name} {seed}"), name)
        try:
            rates = peer(case)
        except (AssertionError, ValueError, ZeroDivisionError):
            continue  # The framework itself refuses these options.
        if min(rates) >= 0:
            yield case._replace(updates=len(rates)), rates
            if (count := count - 1) == 0:
                return
    raise AssertionError(f"{make.__name__} refused nearly every {name}")
