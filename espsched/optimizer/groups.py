"""Sort a model's parameters into groups, whatever the framework."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from espsched.utils.errors import ConfigError

DEFAULT_GROUP = "default"


class NamedGroup(NamedTuple):
    """A `--group`, with the bases that differ from the plain flags."""

    name: str
    patterns: list[str]
    bases: Mapping[str, float]


@dataclass
class _Parameter:
    value: Any
    names: list[str] = field(default_factory=list)
    """Several, if it is tied."""

    def matches(self, pattern: str) -> bool:
        # DistributedDataParallel puts "module." in front of the names that the user knows.
        spellings = [*self.names, *(name.removeprefix("module.") for name in self.names)]
        return any(fnmatchcase(name, pattern) for name in spellings)


def parameter_groups(
    named: Iterable[tuple[str, Any]],
    bases: Mapping[str, float],
    groups: Sequence[NamedGroup] = (),
    no_decay: Sequence[str] = ("auto",),
    layer_decay: float | None = None,
) -> list[dict[str, Any]]:
    """Return a group for each name, layer and kind (decayed, then spared) that has parameters.

    `named` holds the trainable parameters, and `bases` the optimizer's own `lr` and so on.
    """
    by_identity: dict[int, _Parameter] = {}
    for name, value in named:
        parameter = by_identity.setdefault(id(value), _Parameter(value))
        parameter.names.append(name.replace("_orig_mod.", ""))  # Added by torch.compile.
    parameters = list(by_identity.values())
    if not parameters:
        raise ConfigError("the model has no trainable parameters.")
    owners = _owners(parameters, groups)
    spared = _spared(parameters, no_decay if "weight_decay" in bases else ())
    depths = _depths(parameters) if layer_decay not in (None, 1) else [0] * len(parameters)

    members: dict[tuple[int, int, bool], list[Any]] = {}
    for parameter, *place in zip(parameters, owners, depths, spared, strict=True):
        members.setdefault((place[0], place[1], bool(place[2])), []).append(parameter.value)
    all_groups = [NamedGroup(DEFAULT_GROUP, [], {}), *groups]
    for number, named_group in enumerate(groups, 1):
        decays = any(owner == number and not is_spared for owner, _, is_spared in members)
        if named_group.bases.get("weight_decay") and not decays:
            raise ConfigError(
                f"--{named_group.name}-weight-decay has no effect: --no-decay {','.join(no_decay)} "
                "spares the whole group. Give --no-decay none, or patterns that leave it out."
            )
    result = []
    for owner, depth, is_spared in sorted(members):
        name, _, own = all_groups[owner]
        group = {"params": members[owner, depth, is_spared], "name": name, **own}
        if depth and layer_decay:
            group["lr"] = {**bases, **own}["lr"] * layer_decay**depth
        if is_spared:
            group |= {"weight_decay": 0.0, "no_decay": True}
        result.append(group)
    return result


def _require_match(flag: str, pattern: str, parameters: list[_Parameter]) -> None:
    if any(parameter.matches(pattern) for parameter in parameters):
        return
    names = [parameter.names[0] for parameter in parameters]
    if len(names) > 12:
        names = list(dict.fromkeys(re.sub(r"(?<=\.)\d+(?=\.)", "*", name) for name in names))
    listed = ", ".join(filter(None, names[:24])) + (", ..." if len(names) > 24 else "")
    raise ConfigError(
        f"{flag}: the pattern {pattern!r} matches no trainable parameter. It must match a whole "
        f"name, as 'encoder.*' does. The names: {listed or 'none; pass the model itself'}."
    )


def _owners(parameters: list[_Parameter], groups: Sequence[NamedGroup]) -> list[int]:
    """Return each parameter's group: 0 for the default, else the first that matches."""
    owners = [0] * len(parameters)
    for number, (name, patterns, _) in enumerate(groups, 1):
        for pattern in patterns:
            _require_match(f"--group {name}", pattern, parameters)
        for index, parameter in enumerate(parameters):
            if not owners[index] and any(map(parameter.matches, patterns)):
                owners[index] = number
        if number not in owners:
            raise ConfigError(
                f"--group {name} is empty: earlier groups took all that it matches. "
                "The first match wins, so put it first."
            )
    return owners


def _spared(parameters: list[_Parameter], no_decay: Sequence[str]) -> list[bool]:
    patterns = [pattern for pattern in no_decay if pattern not in ("auto", "none")]
    for pattern in patterns:
        _require_match("--no-decay", pattern, parameters)
    return [
        "auto" in no_decay and _is_vector(parameter.value) or any(map(parameter.matches, patterns))
        for parameter in parameters
    ]


def _is_vector(value: Any) -> bool:
    try:
        return len(value.shape) < 2
    except RuntimeError:
        raise ConfigError("a lazy parameter has no shape yet; run the model once first.") from None


def _depths(parameters: list[_Parameter]) -> list[int]:
    """Return how many layers lie above each parameter.

    Each numbered block is a layer, as is all before the first block, and all after the last.
    """
    found = [re.match(r"(.*?)(?:^|\.)(\d+)\.", p.names[0], re.S) for p in parameters]
    blocks = [(match[1], int(match[2])) if match else None for match in found]
    # A head such as Sequential(Linear, ReLU, Linear) is numbered too, but not without gaps.
    present = set(filter(None, blocks))
    stacks = {stack for stack, number in present if (stack, number + 1) in present}
    blocks = [block if block and (block[0] in stacks or not stacks) else None for block in blocks]
    layer_of = {block: layer for layer, block in enumerate(dict.fromkeys(filter(None, blocks)), 1)}
    if not layer_of:
        raise ConfigError(
            "--layer-decay needs numbered blocks, such as layers.0 and layers.1, and this model "
            "has none. Use --group to give its parts their own rates."
        )
    last = max(index for index, block in enumerate(blocks) if block)
    layers = [0]
    for index, block in enumerate(blocks):
        layers.append(
            layer_of[block] if block else len(layer_of) + 1 if index > last else layers[-1]
        )
    top = max(layers)
    return [top - layer for layer in layers[1:]]
