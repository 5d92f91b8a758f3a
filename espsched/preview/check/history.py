"""Logs whose steps go back: a run that was resumed, or begun again."""

from collections.abc import Sequence
from itertools import pairwise

from espsched.preview.check.rows import Rows
from espsched.preview.logs.log import Series


def rows_of(
    series: Series, first_step: int, since: int, max_steps: int | None
) -> tuple[Rows, list[str]]:
    """Return the rows that count, by update, and a note on each liberty that was taken."""
    updates = [step - first_step for step in series.steps] if first_step else series.steps
    kept: Sequence[int] = range(len(updates))
    notes = []
    backs = [index for index, (before, after) in enumerate(pairwise(updates), 1) if after < before]
    if backs:
        where = f"{series.place(backs[0])}: the steps go back to {series.steps[backs[0]]}"
        if _is_one_run_counted_in_parts(updates, backs, max_steps):
            notes.append(f"{where}, and add up to the run's length. They are counted on instead.")
            updates = list(range(len(updates)))
        else:
            kept = _latest(updates, backs)
            if replaced := len(updates) - len(kept):
                notes.append(
                    f"{where}, as at a resume. {replaced} rows were replaced by later ones."
                )
            elif updates[backs[0]] == updates[0]:
                notes.append(f"{where}, as if the run began again. Every row is checked.")
            kept = sorted(kept, key=updates.__getitem__)
    if updates[kept[0]] < since:
        if updates[kept[0]] < 0:
            notes.append(f"{series.place(kept[0])}: step 0 is before the first update; left out.")
        kept = [index for index in kept if updates[index] >= since]
    values, bounds = series.values, series.precision[0]
    if not isinstance(kept, range):
        updates = [updates[index] for index in kept]
        values, bounds = [values[index] for index in kept], [bounds[index] for index in kept]
    return Rows(updates, values, bounds, kept), notes


def _is_one_run_counted_in_parts(updates: list[int], backs: list[int], length: int | None) -> bool:
    """Whether the count starts over in each epoch or job, with a row for every update."""
    parts = pairwise([0, *backs, len(updates)])
    return len(updates) == length and all(
        updates[start:end] == list(range(end - start)) for start, end in parts
    )


def _latest(updates: list[int], backs: list[int]) -> list[int]:
    """Leave out the rows of updates that were made again from an earlier checkpoint."""
    kept: list[int] = []
    redone: set[int] = set()
    for start, end in reversed(list(pairwise([0, *backs, len(updates)]))):
        kept += [index for index in reversed(range(start, end)) if updates[index] not in redone]
        # Going back to the very first step is no resume, and excuses nothing before it.
        if updates[start] > updates[0]:
            redone.update(updates[start:end])
    return kept[::-1]
