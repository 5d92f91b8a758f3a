"""Measure `espsched forecast` on real runs: fit on some, and predict the others.

FOLDER holds a folder for each model, and that holds a log or a run's directory for each run.
The loss is taken as a validation loss. docs/forecast.md says where to get the paper's curves.
"""

import argparse
import logging
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import combinations
from pathlib import Path

import numpy as np

import espsched
from espsched.logs.history import History, read_history
from espsched.plan import Plan

PAPERS_SPLIT = ("cosine_24000", "constant_24000", "wsdcon_9")
FEW_POINTS = 25
UNSCORED = 0.03  # of a run, and the warm-up: the laws make no claim there


@dataclass
class Scores:
    """Absolute errors and hits, with an entry for each held-out run."""

    fits: int = 0
    refused: int = 0
    mean_errors: list[float] = field(default_factory=list)
    final_errors: list[float] = field(default_factory=list)
    in_range: list[bool] = field(default_factory=list)
    half_widths: list[float] = field(default_factory=list)
    in_order: list[bool] = field(default_factory=list)  # for pairs of one length, not in a tie

    def cells(self) -> list[str]:
        order = f"{np.mean(self.in_order):.0%} of {len(self.in_order)}" if self.in_order else ""
        return [
            str(self.fits - self.refused),
            str(self.refused),
            f"{np.mean(self.mean_errors):.4f}",
            f"{np.mean(self.final_errors):.4f}, {max(self.final_errors):.3f}",
            f"±{np.median(self.half_widths):.3f}",
            f"{np.mean(self.in_range):.0%} of {len(self.in_range)}",
            order,
        ]


def columns_of(run: History, points: int | None) -> dict[str, np.ndarray]:
    """Return the run as a log in memory; with `points`, as if it had logged only so many rows."""
    assert run.loss is not None
    updates, losses = run.loss.updates, run.loss.values
    if points and len(updates) > points:
        rows = np.rint(np.linspace(0, len(updates) - 1, points)).astype(int)
        steps = updates = updates[rows]
        losses = losses[rows]
    else:
        steps = np.union1d(updates, run.rates.updates)
    valid_loss = np.full(len(steps), np.nan)
    valid_loss[np.searchsorted(steps, updates)] = losses
    rates = np.interp(steps, run.rates.updates, run.rates.values)
    return {"step": steps, "lr": rates, "valid_loss": valid_loss}


def plan_of(run: History) -> Plan:
    """Return the plan that joins the logged rates by straight lines."""
    assert run.loss is not None
    peak = run.rates.values.max()
    points = {0: 0.0} | dict(zip(run.rates.updates.tolist(), run.rates.values / peak, strict=True))
    flags = ["--lr", str(peak), "--optim-scheduler", "piecewise", "--piecewise-points"]
    flags.append(",".join(f"{update}:{share:.9f}x" for update, share in points.items()))
    return espsched.load_plan(flags, max_steps=int(max(*points, run.loss.updates[-1])) + 1)


def score(scores: Scores, logs: list[dict], held_out: list[tuple[History, Plan]]) -> None:
    scores.fits += 1
    try:
        result = espsched.forecast(logs, [plan for _, plan in held_out])
    except espsched.ConfigError:
        scores.refused += 1
        return
    measured = {}
    for (run, plan), each in zip(held_out, result.plans, strict=True):
        assert run.loss is not None
        scored = run.loss.updates >= max(each.rates.warmup, UNSCORED * plan.length)
        rows, losses = each.at(run.loss.updates[scored]), run.loss.values[scored]
        errors = np.abs([row.loss for row in rows] - losses)
        scores.mean_errors.append(errors.mean())
        scores.final_errors.append(errors[-1])
        scores.in_range.append(rows[-1].low <= losses[-1] <= rows[-1].high)
        scores.half_widths.append(rows[-1].high - rows[-1].loss)
        measured[each] = losses[-1]
    for better, worse in combinations(result.ranking, 2):
        scores.in_order += [
            measured[first] < measured[second]
            for first in better
            for second in worse
            if abs(first.plan.length / second.plan.length - 1) < 0.02
        ]


def splits(names: list[str]) -> Iterator[tuple[str, tuple[str, ...], int | None]]:
    """Yield the row that a split counts for, the runs that it fits on, and their points."""
    if set(PAPERS_SPLIT) < set(names):
        yield "the paper's three", PAPERS_SPLIT, None
        yield f"the paper's three, {FEW_POINTS} rows each", PAPERS_SPLIT, FEW_POINTS
    for count, words in (1, "any one"), (2, "any two"):
        for fitted in combinations(names, count) if count < len(names) else ():
            yield f"{words}, {FEW_POINTS} rows each", fitted, FEW_POINTS


def measure(folder: Path) -> dict[str, Scores]:
    results: dict[str, Scores] = {}
    for model in sorted(path for path in folder.iterdir() if path.is_dir()):
        runs = {path.stem: read_history(str(path)) for path in sorted(model.iterdir())}
        if without := [name for name, run in runs.items() if run.loss is None]:
            raise espsched.ConfigError(f"{model / without[0]}: has no loss.")
        plans = {name: plan_of(run) for name, run in runs.items()}
        for row, fitted, points in splits(list(runs)):
            logs = [columns_of(runs[name], points) for name in fitted]
            held_out = [(runs[name], plans[name]) for name in runs if name not in fitted]
            score(results.setdefault(row, Scores()), logs, held_out)
    if not any(scores.final_errors for scores in results.values()):
        raise espsched.ConfigError(f"{folder}: holds no folder with runs that can be forecast.")
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", metavar="FOLDER", type=Path)
    warnings.simplefilter("ignore", espsched.ScheduleWarning)
    logging.getLogger("espsched").setLevel(logging.ERROR)
    try:
        results = measure(parser.parse_args().folder)
    except (espsched.ConfigError, OSError) as error:
        parser.exit(2, f"error: {error}\n")
    header = ["fitted on", "fits", "refused", "mean error", "final loss: mean, worst", "range"]
    header += ["final loss in range", "pairs in order"]
    rows = [[name, *scores.cells()] for name, scores in results.items() if scores.final_errors]
    for cells in header, ["---"] * len(header), *rows:
        print(f"| {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
