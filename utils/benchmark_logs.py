"""Measure the CPU time and the memory of `check`, `plot` and `infer` on long inputs.

Each command is a process of its own, start-up included.
"""

import argparse
import math
import os
import subprocess
import sys
import tempfile
from pathlib import Path

WARMUP = 2000
PLAN = f"--lr 0.0003 --optim-scheduler cosdecay --cosdecay-warmup {WARMUP} --cosdecay-start 0"
READ_CSV = """
import csv, sys
with open(sys.argv[1], newline="") as file:
    for row in csv.reader(file):
        pass
"""


def write_log(path: Path, rows: int, form: str = "") -> None:
    def rate(n: int) -> float:
        if n < WARMUP:
            return 0.0003 * n / WARMUP
        return 0.0003 * (1 + math.cos(math.pi * (n - WARMUP) / (rows - WARMUP))) / 2

    with path.open("w") as file:
        file.write("step,lr\n")
        file.writelines(f"{n},{rate(n):{form}}\n" for n in range(rows))


def cost(*words: object) -> tuple[float, float]:
    """Run Python with these arguments. Return its CPU seconds, and its peak memory in MB."""
    command = [sys.executable, *map(str, words)]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise subprocess.CalledProcessError(status, command)
    unit = 1 if sys.platform == "darwin" else 1024
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss * unit / 1e6


def espsched(*words: object) -> tuple[float, float]:
    return cost("-m", "espsched", *words)


def time_long_log(folder: Path, rows: int) -> None:
    write_log(log := folder / "long.csv", rows)
    plan = [*PLAN.split(), "--max-steps", rows]
    reading = cost("-c", READ_CSV, log)
    costs = {
        "`csv.reader` alone": reading,
        "`check`": espsched("check", log, *plan),
        "`plot --log`": espsched("plot", "--log", log, *plan, "-o", folder / "log.png"),
    }
    print(f"\n| {rows:,} rows | CPU s | times `csv.reader` | MB | bytes a row |")
    print("| --- | --- | --- | --- | --- |")
    for name, (seconds, megabytes) in costs.items():
        ratio, per_row = seconds / reading[0], megabytes * 1e6 / rows
        print(f"| {name} | {seconds:.1f} | {ratio:.1f} | {megabytes:.0f} | {per_row:.0f} |")


def time_others(folder: Path) -> None:
    print("\n| command | CPU s |\n| --- | --- |")
    for name, form in (("in full", ""), ("at 3 digits", ".2e")):
        write_log(log := folder / "short.csv", 100_000, form)
        print(f"| `infer`, 100,000 rows {name} | {espsched('infer', log)[0]:.1f} |")
    for count in (1000, 10_000):
        points = ",".join(f"{100 * n}:{1 + math.sin(n / 50):.4f}x" for n in range(count))
        config = folder / "points.yaml"
        config.write_text(f"optim_scheduler: piecewise\npiecewise_points: '{points}'\n")
        words = ["--config", config, "--max-steps", 100 * count, "-o", folder / "points.png"]
        print(f"| `plot`, `piecewise` of {count:,} points | {espsched('plot', *words)[0]:.1f} |")


def main(rows: int = 10**7) -> None:
    with tempfile.TemporaryDirectory() as folder:
        time_long_log(Path(folder), rows)
        time_others(Path(folder))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10**7, help="The rows of the long log.")
    main(parser.parse_args().rows)
