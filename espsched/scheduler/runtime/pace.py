"""Whether a training loop calls `scheduler.step()` once for each update, judged from its start."""

from collections.abc import Iterable
from itertools import pairwise

from espsched.scheduler.runtime.param_groups import Group

_MOVES_WATCHED = 3
_LONGEST_WAIT = 100
"""The updates after which a scheduler that has not moved is taken to be forgotten."""
_SHORTEST_EPOCH = 8
"""A loop may rightly step the optimizer a few times in a row, as for a GAN's critic."""


class PaceCheck:
    """Is told where the scheduler stands at each `optimizer.step()`, until it has seen enough."""

    def __init__(self) -> None:
        self.is_done = False
        self._first_parameter: int | None = None
        self._updates_at: dict[int, int] = {}
        """The updates that were made at each of the scheduler's counts."""

    def problem_at(self, count: int, groups: Iterable[Group]) -> str | None:
        """Record a step on these groups, and return a warning if the loop is seen to be wrong."""
        # DeepSpeed makes one update by a step on each slice of the model. One slice is counted.
        first = next((id(group["params"][0]) for group in groups if group["params"]), None)
        self._first_parameter = self._first_parameter or first
        if first != self._first_parameter:
            return None
        updates = self._updates_at[count] = self._updates_at.get(count, 0) + 1
        if updates == _LONGEST_WAIT:
            self.is_done = True
            return _too_slow(updates)
        if len(self._updates_at) <= _MOVES_WATCHED:
            return None
        self.is_done = True
        counts, waits = list(self._updates_at), list(self._updates_at.values())[:-1]
        if min(waits) >= _SHORTEST_EPOCH:
            return _too_slow(min(waits))
        # Updates that mixed precision skipped leave gaps too, but not regular ones.
        move, *others = {later - earlier for earlier, later in pairwise(counts)}
        return _too_fast(move) if move > 1 and not others else None


def _too_slow(updates: int) -> str:
    return (
        f"the optimizer made {updates} updates in a row with no scheduler.step(). Call it after "
        "each optimizer.step(), not once an epoch. For a rate that changes by epoch, give "
        "--ALIAS-interval 1ep. To count in your own way, call scheduler.step(n)."
    )


def _too_fast(calls: int) -> str:
    return (
        f"scheduler.step() is called {calls} times for each optimizer.step(), so the schedule runs "
        "that much too fast. Call it once for each update, not for each accumulated batch or each "
        "process. To count in your own way, call scheduler.step(n)."
    )
