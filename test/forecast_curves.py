"""Loss curves made from the laws by their full sums, and logs that hold them."""

import numpy as np

PEAK, WARMUP, LENGTH = 3e-4, 100, 2000


def schedule(shape, length=LENGTH, decay=0.2):
    """The rate of each update, as a share of the peak: a warm-up from 0, and then the shape."""
    n = np.arange(length)
    p = np.clip((n - WARMUP) / (length - WARMUP), 0, 1)
    q = np.clip((n - length * (1 - decay)) / (length * decay), 0, 1)
    after = {
        "constant": 1,
        "cosdecay": (1 + np.cos(np.pi * p)) / 2,
        "linear": 1 - p,
        "wsd": 1 - q,
        "multistep": np.where(n < length // 2, 1, 0.3),
    }[shape]
    return np.minimum(n / WARMUP, 1) * after


def flags(shape):
    line = f"--optim-scheduler {shape} --{shape}-warmup {WARMUP} --{shape}-start 0"
    return line + " --multistep-milestones 50% --multistep-gamma 0.3" * (shape == "multistep")


def sums_until(rates, t):
    return np.cumsum(rates[t::-1])[::-1]  # S(k,t) for each k


def convex(rates, t):
    return np.sum(rates[: t + 1] ** 2 / sums_until(rates, t))


def multi_power(rates, t, delay=10, power=0.2):
    drops = -np.diff(rates[: t + 1], prepend=0)
    since = sums_until(rates, t) / np.maximum(rates[: t + 1] + drops / 2, 1e-12)
    return -np.sum(drops * (1 - (1 + since / delay) ** -power))


def true_loss(rates, t):
    """Half of each law's noise term, at sizes like those of real runs."""
    noise = 0.007 * convex(rates, t) + 0.07 * multi_power(rates, t)
    return 2.5 + 12 * np.sum(rates[: t + 1] ** 0.8) ** -0.5 + noise


def log_of(rates, points=40, noise=0.0, seed=0, column="valid_loss"):
    """Columns with the rate at every tenth update, and the loss at some of those."""
    rates = schedule(rates) if isinstance(rates, str) else rates
    steps = np.arange(9, len(rates), 10)
    rows = np.rint(np.linspace(-1, len(steps) - 1, points + 1)[1:]).astype(int)
    losses = np.full(len(steps), np.nan)
    losses[rows] = [true_loss(rates, t) for t in steps[rows]]
    losses += np.random.default_rng(seed).normal(0, noise, len(steps))
    return {"step": steps, "lr": PEAK * rates[steps], column: losses}


def write_csv(path, log):
    rows = zip(*(column.tolist() for column in log.values()), strict=True)
    lines = [",".join("" if cell != cell else repr(cell) for cell in row) for row in rows]
    path.write_text("\n".join([",".join(log), *lines]) + "\n")
    return path
