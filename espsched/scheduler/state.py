"""The saved state of a wrapper, as docs/resume.md describes it.

Below its fixed top-level keys the state holds lists only: `torch.distributed.checkpoint` takes
dicts apart, and then loads only the keys that a fresh state has.
"""

import math
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from espsched.utils.errors import ConfigError, quoted

FORMAT_VERSION = 1

Cell = tuple[int, str]
"""A group's index, and the name of a number in it."""


class Entry(NamedTuple):
    base: float
    value: float
    scheduled: bool


class Blend(NamedTuple):
    """A move from the values that a resumed run had to those of its new plan."""

    start: int
    length: int
    origins: dict[Cell, float]

    def applied(self, values: dict[Cell, float], n_iter: int) -> dict[Cell, float]:
        if not self.start <= n_iter < self.start + self.length:
            return values
        return values | {
            cell: old + (values[cell] - old) * (n_iter - self.start) / self.length
            for cell, old in self.origins.items()
            if cell in values
        }


@dataclass
class SavedState:
    n_iter: int
    entries: dict[Cell, Entry]
    flags: dict[str, str] | None = None
    """None for the state of one of torch's schedulers."""
    names: list[str] = field(default_factory=list)
    first_count: int = 0
    defaults: dict[str, float] = field(default_factory=dict)
    blend: Blend | None = None
    memories: dict[tuple[str, str], Any] = field(default_factory=dict)
    """What each scheduler's own `state_dict` returned, by key and name."""

    def to_dict(self) -> dict[str, Any]:
        blend: list[Any] = []
        if self.blend:
            origins = [[*cell, old] for cell, old in self.blend.origins.items()]
            blend = [self.blend.start, self.blend.length, origins]
        return {
            "format_version": FORMAT_VERSION,
            "last_epoch": self.n_iter,
            "plan": as_line(self.flags or {}),
            "groups": list(self.names),
            "first_groups": self.first_count,
            "values": [[*cell, *entry] for cell, entry in self.entries.items()],
            "defaults": [list(item) for item in self.defaults.items()],
            "blend": blend,
            "memories": [[*who, _packed(own, who[1])] for who, own in self.memories.items()],
        }


def as_line(flags: Mapping[str, str]) -> str:
    """Write flags for a shell. Each of `--schedulers` is kept under `--schedulers KEY=`."""
    return " ".join(
        f"{flag}{'' if flag.endswith('=') else ' '}{shlex.quote(text)}"
        for flag, text in flags.items()
    )


def _from_line(line: str) -> dict[str, str]:
    words, flags = shlex.split(line), {}
    for flag, text in zip(words[::2], words[1::2], strict=True):
        if flag == "--schedulers":
            key, _, text = text.partition("=")
            flag = f"--schedulers {key}="
        flags[flag] = text
    return flags


def read_state(state: object) -> SavedState:
    """Check a state of ours, or of one of torch's schedulers."""
    if not isinstance(state, Mapping):
        raise ConfigError(f"a scheduler's state is a dict, not {type(state).__name__}.")
    from_torch = "format_version" not in state and "_last_lr" in state
    version = state.get("format_version")
    if type(version) is int and version > FORMAT_VERSION:
        raise ConfigError(
            f"the scheduler's state has format version {version}, and this espsched reads up to "
            f"{FORMAT_VERSION}. Upgrade espsched."
        )
    fields = _Fields(state)
    try:
        return _read_torch(fields) if from_torch else _read_ours(fields)
    except (KeyError, TypeError, ValueError, OverflowError, RuntimeError) as error:
        problem = "is missing" if fields.last not in state else f"is damaged ({error})"
        raise ConfigError(
            f"the scheduler's state cannot be loaded: its {fields.last!r} {problem}. "
            "Pass what scheduler.state_dict() returned, or use an earlier checkpoint."
        ) from None


class _Fields:
    """Remembers the field that was read last, for the message if it is damaged."""

    def __init__(self, state: Mapping[str, Any]) -> None:
        self.state, self.last = state, ""

    def __call__(self, name: str, kind: type = list) -> Any:
        self.last = name
        return _a(kind, self.state[name])


def _a(kind: Any, value: Any) -> Any:
    if (kind, type(value)) in ((float, int), (list, tuple)):
        value = kind(value)
    if type(value) is not kind or kind is int and value < 0 or kind is float and math.isnan(value):
        raise ValueError(f"it holds {quoted(value)}")
    return value


def _read_ours(read: _Fields) -> SavedState:
    if read("format_version", int) == 0:
        raise ValueError("there is no format 0")
    saved = SavedState(read("last_epoch", int), {}, _from_line(read("plan", str)))
    saved.names = [_a(str, name) for name in read("groups")]
    saved.first_count = read("first_groups", int) if "first_groups" in read.state else 0
    for index, key, base, value, scheduled in read("values"):
        entry = Entry(_a(float, base), _a(float, value), _a(bool, scheduled))
        saved.entries[_a(int, index), _a(str, key)] = entry
    if not saved.entries or {index for index, _ in saved.entries} != set(range(len(saved.names))):
        raise ValueError("it does not match the groups")
    saved.defaults = {_a(str, key): _a(float, value) for key, value in read("defaults")}
    if blend := read("blend"):
        start, length, rows = blend
        origins = {(_a(int, index), _a(str, key)): _a(float, old) for index, key, old in rows}
        saved.blend = Blend(_a(int, start), _a(int, length), origins)
    saved.memories = {(key, name): _unpacked(own) for key, name, own in read("memories")}
    return saved


def _read_torch(read: _Fields) -> SavedState:
    if "last_epoch" not in read.state and "_schedulers" in read.state:  # ChainedScheduler
        read.state = {**read("_schedulers")[0], **read.state}
    n_iter = read("last_epoch", int)
    values = [_a(float, float(value)) for value in read("_last_lr")]
    return SavedState(n_iter, {(i, "lr"): Entry(x, x, True) for i, x in enumerate(values)})


_CONTAINERS: dict[str, Any] = {"dict": dict, "list": list, "tuple": tuple}


def _packed(value: Any, owner: str) -> Any:
    """Write containers as tagged lists, so that tuples and number keys survive JSON."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if value is None or type(value) in (bool, int, float, str):
        return value
    for tag, kind in _CONTAINERS.items():
        if isinstance(value, kind):
            items = map(list, value.items()) if kind is dict else value
            return [tag, *(_packed(item, owner) for item in items)]
    raise ConfigError(
        f"the state_dict() of {owner} holds a {type(value).__name__}; it may hold numbers, text, "
        "None, lists, tuples and dicts."
    )


def _unpacked(value: Any) -> Any:
    if not isinstance(value, list | tuple):
        return value
    tag, *items = value
    return _CONTAINERS[tag](map(_unpacked, items))
