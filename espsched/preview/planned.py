"""A plan, built for its run: what every preview starts from."""

import warnings
from dataclasses import asdict, dataclass, replace

from espsched.options.plan import Curve, Plan
from espsched.scheduler.builtin.flat import NoScheduler
from espsched.scheduler.context import Phase
from espsched.scheduler.interface import SchedulerInterface
from espsched.utils.errors import note
from espsched.utils.names import name_of
from espsched.utils.units import Run, UnknownLength


@dataclass(frozen=True)
class Planned:
    plan: Plan
    run: Run
    curves: list[Curve]

    @classmethod
    def of(cls, plan: Plan, fallback: Run | None = None) -> "Planned":
        run = filled_run(plan, fallback)
        return cls(plan, run, plan.curves(run))

    @property
    def length(self) -> int:
        if self.run.max_steps is None:
            raise UnknownLength(f"the run's length is needed: {UnknownLength.WHAT_WOULD_DO}.")
        return self.run.max_steps

    def with_groups(self) -> list[Curve]:
        """Return the curves, and those of groups that follow one from a base of their own."""
        own = [curve.key for curve in self.curves]
        followers = [
            f"{name_of(group.name)}.{number}"
            for group in self.plan.groups
            for number in group.bases
            if number in own
        ]
        return [self.curve(key) for key in dict.fromkeys(own + followers)]

    def curve(self, key: str) -> Curve:
        """Return the curve of any number of the optimizer or a group, scheduled or not."""
        by_key = {curve.key: curve for curve in self.curves}
        if key in by_key:
            return by_key[key]
        plain = by_key.get(key.rpartition(".")[2])
        scheduler = plain.scheduler if plain else NoScheduler.build(key)
        return Curve(key, self.plan.base(key), scheduler)

    def rebuilt(self, curve: Curve, base_factor: float = 1, max_steps: int | None = None) -> Curve:
        """Return the curve that the same flags would give with another base or run length."""
        plan, key = self.plan, curve.scheduler.key
        run = replace(self.run, max_steps=max_steps or self.run.max_steps)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            scheduler = plan.scheduler(key, run, plan.base(key) * base_factor)
        return Curve(curve.key, curve.base * base_factor, scheduler)


def filled_run(plan: Plan, fallback: Run | None) -> Run:
    """Return the run that the flags state, and `fallback` for what they leave open."""
    stated = asdict(plan.run())
    return plan.run(**{k: v for k, v in asdict(fallback or Run()).items() if stated[k] is None})


def phases_within(curve: Curve, length: int) -> list[tuple[Phase, int]]:
    """Return each phase that the run reaches, with the update at which the next begins."""
    reached = [phase for phase in curve.phases() if phase.start < length]
    return list(zip(reached, [*(phase.start for phase in reached[1:]), length], strict=True))


def observers_in(curve: Curve) -> list[SchedulerInterface]:
    return curve.scheduler._observers()


def note_assumptions(curves: list[Curve]) -> None:
    for name in dict.fromkeys(leaf._name() for curve in curves for leaf in observers_in(curve)):
        note(f"{name} depends on how training goes; a preview assumes no reduction.")
