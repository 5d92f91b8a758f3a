"""Which scheduler sets which number of which group."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from espsched.scheduler.bases import Bases, split_key
from espsched.scheduler.builtin.flat import NoScheduler
from espsched.scheduler.checks import ceiling_of, checked_scale, stated_values
from espsched.scheduler.hyper import Group, held, is_tensor, put
from espsched.scheduler.interface import SchedulerInterface
from espsched.scheduler.state import Cell
from espsched.utils.errors import ConfigError


class Track(NamedTuple):
    scheduler: SchedulerInterface
    number: str
    bases: dict[int, float]
    """By the group's index."""
    ceiling: float
    stated: dict[float, dict[float, float]]


def tracks_of(schedulers: Sequence[SchedulerInterface], bases: Bases) -> list[Track]:
    """Pair each scheduler with its groups, and refuse one that could have no effect."""
    for scheduler in schedulers:
        if not isinstance(scheduler, SchedulerInterface):
            raise ConfigError(f"{scheduler!r} is not a built scheduler; call its build(key).")
    keys = [scheduler.key for scheduler in schedulers]
    if len(set(map(split_key, keys))) < len(keys):
        raise ConfigError(f"a key has two schedulers ({', '.join(keys)}); combine them in one.")
    tracks = []
    for scheduler in schedulers:
        key, (group, number) = scheduler.key, split_key(scheduler.key)
        if type(scheduler) is not NoScheduler or group and not bases.under(key):
            bases.require(key, keys)
        if under := bases.under(key, keys):
            ceiling = ceiling_of(key, max(under.values()))
            tracks.append(Track(scheduler, number, under, ceiling, stated_values(scheduler)))
    return tracks


def values_at(tracks: Iterable[Track], n_iter: int) -> dict[Cell, float]:
    values = {}
    for scheduler, number, bases, ceiling, stated in tracks:
        scale = checked_scale(scheduler, n_iter, ceiling)
        exact = stated.get(scale, {})
        values.update({(i, number): exact.get(base, base * scale) for i, base in bases.items()})
    return values


def unshare_tensors(tracks: Iterable[Track], groups: Sequence[Group], defaults: Group) -> None:
    """Copy a tensor that would have to hold two values.

    torch puts the one tensor given as `lr` into the defaults and into every group.
    """
    owners: dict[int, Track | None] = {}
    track_at = {(index, track.number): track for track in tracks for index in track.bases}
    for number in {number for _, number in track_at}:
        for index, group in enumerate([*groups, defaults]):
            tensor, track = held(group, number), track_at.get((index, number))
            if is_tensor(tensor) and owners.setdefault(id(tensor), track) is not track:
                put(group, number, tensor.clone())
