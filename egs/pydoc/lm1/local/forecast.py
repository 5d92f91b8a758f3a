"""For each seed: train a few schedules, forecast others from their logs, and train those too.

Flags that this script does not know go to every run. Runs that are done are not made again.
"""

import argparse
import shlex
import statistics
import sys
from pathlib import Path
from typing import Any

from compare import RECIPE, read_lines, train
from name_run import name_run

import espsched
from espsched.preview.forecast import save_forecast
from espsched.utils.numbers import positive, positive_count


def mean_and_spread(values: list[float]) -> str:
    spread = f" ± {statistics.stdev(values):.3f}" if len(values) > 1 else ""
    return f"{statistics.fmean(values):.3f}{spread}"


def table(results: dict[str, list[tuple[Any, float]]]) -> str:
    """`results` has, for each line and seed, the row of the forecast and the measured loss."""
    rows = [["flags", "predicted", "range", "measured", "largest error", "in range"], ["---"] * 6]
    for line, seeds in sorted(results.items(), key=lambda item: sum(r.loss for r, _ in item[1])):
        hits = sum(row.low <= measured <= row.high for row, measured in seeds)
        rows.append(
            [
                "`" + line.replace("|", r"\|") + "`",
                mean_and_spread([row.loss for row, _ in seeds]),
                f"±{statistics.fmean(row.high - row.loss for row, _ in seeds):.3f}",
                mean_and_spread([measured for _, measured in seeds]),
                f"{max((row.loss - measured for row, measured in seeds), key=abs):+.3f}",
                f"{hits} of {len(seeds)}",
            ]
        )
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def run_loop(args: argparse.Namespace, others: list[str]) -> str:
    fitted, lines = read_lines(args.fit), read_lines(args.lines)
    budget = ["--lr", str(args.lr), "--max-steps", str(args.max_steps)]
    valid_every = str(max(1, args.max_steps // 30))
    shared = ["--max-grad-norm", "1", "--keep", "1", "--valid-every", valid_every, *others, *budget]

    def trained(line: str, seed: int) -> tuple[Path, float]:
        flags = [*shared, *shlex.split(line), "--seed", str(seed)]
        if not (losses := train(flags, args.outdir)):
            raise espsched.ConfigError(f"the run of {line} diverged. Lower --lr.")
        return args.outdir / name_run(flags), losses[max(losses)]

    results: dict[str, list[tuple[Any, float]]] = {line: [] for line in lines}
    for seed in range(args.seeds):
        logs = [trained(line, seed)[0] for line in fitted]
        forecast = espsched.forecast(logs, lines, lr=args.lr, max_steps=args.max_steps)
        print(f"\nThe forecast for seed {seed}. {forecast}\n", file=sys.stderr)
        save_forecast(forecast, str(args.outdir / f"forecast_seed{seed}.png"))
        for line, row in zip(lines, forecast.rows, strict=True):
            results[line].append((row, trained(line, seed)[1]))
    return table(results)


def main() -> None:
    parser = argparse.ArgumentParser(prog="forecast.sh", description=__doc__, allow_abbrev=False)
    parser.formatter_class = argparse.ArgumentDefaultsHelpFormatter
    add = parser.add_argument
    add("--fit", type=Path, default=RECIPE / "conf/forecast_from.txt", help="Lines to fit on.")
    add("--lines", type=Path, default=RECIPE / "conf/forecast.txt", help="Lines to forecast.")
    add("--lr", type=positive, default=0.01, help="The peak rate of every run.")
    add("--seeds", type=positive_count, default=3, help="Times that the whole loop is run.")
    add("--max-steps", type=positive_count, default=600, help="The budget of every run.")
    add("--outdir", type=Path, default=RECIPE / "exp/forecast", help="Where all results go.")
    args, others = parser.parse_known_args()
    try:
        text = run_loop(args, others)
    except espsched.ConfigError as error:
        parser.exit(2, f"error: {error}\n")
    (args.outdir / "table.md").write_text(text, encoding="utf-8")
    print(f"Final validation loss, mean ± standard deviation over the seeds:\n\n{text}")
    print(f"Wrote table.md and a picture for each seed in {args.outdir}", file=sys.stderr)


if __name__ == "__main__":
    main()
