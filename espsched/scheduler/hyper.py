"""The numbers in a parameter group: floats, tensors, and the two inside `betas`."""

from collections.abc import Mapping, MutableMapping
from numbers import Real
from typing import Any

Group = MutableMapping[str, Any]
Numbers = dict[str, float]

_BETAS = {"beta1": 0, "beta2": 1}


def is_tensor(value: object) -> bool:
    return hasattr(value, "fill_")


def held(group: Mapping[str, Any], key: str) -> Any:
    """Return the object that stands for `key`, or None."""
    betas = group.get("betas")
    if key not in group and key in _BETAS and isinstance(betas, tuple | list):
        return betas[_BETAS[key]] if len(betas) > _BETAS[key] else None
    return group.get(key)


def numbers_in(group: Mapping[str, Any]) -> Numbers:
    """Return all that can be scheduled."""
    return {
        key: float(value)
        for key in (*group, *_BETAS)
        if _is_number(value := held(group, key)) and not key.startswith("initial_")
    }


def _is_number(value: Any) -> bool:
    if is_tensor(value):
        return bool(value.numel() == 1)
    return isinstance(value, Real) and not isinstance(value, bool)


def put(group: Group, key: str, value: Any) -> None:
    if key in group or key not in _BETAS:
        group[key] = value
    else:
        betas = list(group["betas"])
        betas[_BETAS[key]] = value
        group["betas"] = tuple(betas)


def write(group: Group, key: str, value: float) -> None:
    """Set a number. A tensor is filled in place, since compiled code holds on to it."""
    if is_tensor(current := held(group, key)):
        current.fill_(value)
    else:
        put(group, key, value)


def unwrapped(optimizer: Any) -> Any:
    """Return the optimizer inside a host's wrappers."""
    inner = getattr(optimizer, "optimizer", None)
    is_wrapper = inner is not optimizer and hasattr(inner, "param_groups")
    return unwrapped(inner) if is_wrapper else optimizer


def updates_made(optimizer: Any) -> int:
    """Return what the optimizer's own state says of its updates: 1 if it does not count them."""
    for entry in getattr(unwrapped(optimizer), "state", {}).values():
        if isinstance(entry, Mapping) and entry:
            step = entry.get("step", 1)
            return int(step) if _is_number(step) else 1
    return 0
