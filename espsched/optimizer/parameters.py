"""A model's parameters as the user knows them: by their own names, and with their true shapes."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any

from espsched.optimizer.sharding import shard_of
from espsched.utils.errors import ConfigError

# What torch.compile, FSDP1, activation checkpointing and Lightning's Fabric put into a name.
_WRAPPERS = re.compile(
    r"(?<![^.])_(?:orig_mod|(?:fsdp_wrapped|checkpoint_wrapped|forward|original)_module)\."
)
# What DistributedDataParallel and DeepSpeed's engine put in front.
_OUTER_WRAPPERS = re.compile(r"^(?:module\.)+")


@dataclass
class Parameter:
    value: Any
    """What the optimizer gets. Under FSDP1, several parameters may share one flat tensor."""
    names: list[str] = field(default_factory=list)
    """Several, if it is tied."""
    shape: Sequence[int] | None = None
    """Its shape before it was sharded, if `value` does not have that."""
    wrapped_names: list[str] = field(default_factory=list)

    def matches(self, pattern: str) -> bool:
        return any(fnmatchcase(name, pattern) for name in self._spellings())

    def _spellings(self) -> Iterator[str]:
        for name in self.names:
            yield from (name, _OUTER_WRAPPERS.sub("", name))
        for name in self.wrapped_names:
            yield from (name, name.removeprefix("module."))

    @property
    def is_vector(self) -> bool:
        try:
            return len(self.value.shape if self.shape is None else self.shape) < 2
        except RuntimeError:
            raise ConfigError(
                "a lazy parameter has no shape yet; run the model once first."
            ) from None


def parameters_in(named: Iterable[tuple[str, Any]]) -> list[Parameter]:
    """Return each parameter once, in the model's order."""
    found: dict[tuple[int, int], Parameter] = {}
    for wrapped_name, value in named:
        wrapped_name = wrapped_name.replace("_orig_mod.", "")
        for index, (name, shape) in enumerate(_contents(wrapped_name, value)):
            parameter = found.setdefault((id(value), index), Parameter(value, shape=shape))
            parameter.names.append(_WRAPPERS.sub("", name))
            if parameter.names[-1] != wrapped_name:
                parameter.wrapped_names.append(wrapped_name)
    return list(found.values())


def _contents(name: str, value: Any) -> list[tuple[str, Sequence[int] | None]]:
    """Return the name and true shape of each parameter that a tensor stands for."""
    if is_flat_parameter(value):
        owner = name.removesuffix("_flat_param")
        return [(owner + own, shape) for own, shape in zip(value._fqns, value._shapes, strict=True)]
    shard = shard_of(value)
    return [(name, shard.shape if shard else getattr(value, "ds_shape", None))]


def is_flat_parameter(value: Any) -> bool:
    """Whether it is the one tensor of an FSDP1 unit that has no `use_orig_params`."""
    return hasattr(value, "_fqns") and hasattr(value, "_shapes")
