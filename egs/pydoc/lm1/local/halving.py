"""A scheduler of one's own, to copy from.

run.sh --optim-scheduler local/halving.py:Halving --halving-warmup 100
"""

import espsched


class Halving(espsched.SchedulerInterface):
    """Warm up in a straight line, then halve the rate after every `period` updates."""

    alias = "halving"

    @staticmethod
    def _add_arguments(parser):
        # These become --halving-warmup and --halving-period, and take 200, 25% or 1ep alike.
        parser.add_argument("--warmup", type=espsched.duration, default=50, help="Rising updates.")
        parser.add_argument("--period", type=espsched.duration, default="25%", help="Per halving.")

    def scale(self, n_iter):
        # Update n_iter uses the base rate times this. Durations have become numbers of updates.
        if n_iter < self.warmup:
            return (n_iter + 1) / (self.warmup + 1)
        return 0.5 ** ((n_iter - self.warmup) // max(self.period, 1))
