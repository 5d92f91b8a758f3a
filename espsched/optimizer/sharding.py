"""What FSDP1 and DeepSpeed's ZeRO do to parameters. FSDP2 keeps their shapes, and needs nothing.

This file imports no framework: a model can be sharded only by one that is loaded already.
"""

import sys
import weakref
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from espsched.utils.errors import ConfigError

FSDP1, ZERO = "FSDP1", "DeepSpeed"

NEED_SHAPES = ("muon", "adafactor")
"""The optimizers that update a matrix differently from a vector of the same numbers."""


class Shard(NamedTuple):
    """What is known of a parameter of an FSDP1 model."""

    shape: Sequence[int]
    process_group: Any
    """The processes that each hold a part of it. None: each holds all of it."""
    device: Any
    """Where those processes communicate."""
    unit: int
    """The same for all parameters that FSDP1 has joined into one tensor."""


# By the parameter's id. An attribute would be pickled with it, and a process group cannot be.
_shards: dict[int, Shard] = {}


def shard_of(parameter: Any) -> Shard | None:
    return _shards.get(id(parameter))


def record_shards(model: Any) -> None:
    """Look up the parameters of every FSDP1 unit in `model`. Alone, they hide their shapes."""
    fsdp = sys.modules.get("torch.distributed.fsdp")
    if fsdp is None or not hasattr(model, "modules"):
        return
    for unit in fsdp.FullyShardedDataParallel.fsdp_modules(model):
        if (flat := unit._flat_param) is None:
            continue
        is_whole = unit.sharding_strategy is fsdp.ShardingStrategy.NO_SHARD
        processes = None if is_whole else unit.process_group
        originals = zip(flat._params or [], flat._shapes, strict=False)
        for parameter, shape in [(flat, flat.shape), *originals]:
            if id(parameter) not in _shards:
                weakref.finalize(parameter, _shards.pop, id(parameter), None)
            _shards[id(parameter)] = Shard(tuple(shape), processes, unit.compute_device, id(flat))


def flattened_by(parameter: Any) -> str | None:
    """Return the framework that has taken a parameter's shape away, if any."""
    if getattr(parameter, "_fsdp_flattened", False):
        return FSDP1
    return ZERO if hasattr(parameter, "ds_shape") else None


def is_unknown_shard(parameter: Any) -> bool:
    """Whether it belongs to an FSDP1 model that `record_shards` has not seen."""
    return flattened_by(parameter) == FSDP1 and shard_of(parameter) is None


def parameters_of(optimizer: Any) -> list[Any]:
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]


def is_deepspeeds(optimizer: Any) -> bool:
    """Whether it is one of DeepSpeed's own, which a host builds in the place of the program's."""
    return type(optimizer).__module__.startswith("deepspeed.")


def has_module_parameters(optimizer: Any) -> bool:
    kind = sys.modules["torch"].nn.Parameter
    return any(isinstance(parameter, kind) for parameter in parameters_of(optimizer))


def has_flat_buffers(optimizer: Any) -> bool:
    """Whether each group holds one plain vector at most, which is how ZeRO steps an optimizer."""
    groups = [group["params"] for group in optimizer.param_groups]
    is_flat = all(len(own) <= 1 and all(p.ndim == 1 for p in own) for own in groups)
    return is_flat and any(groups) and not has_module_parameters(optimizer)


def require_whole_matrices(optimizer: Any, name: str) -> None:
    """Refuse flattened parameters now, and at any step before which a host has flattened them."""
    had_module_parameters = has_module_parameters(optimizer)

    def check(optimizer: Any, *_: Any) -> None:
        refuse_flattened(parameters_of(optimizer), name)
        if had_module_parameters and has_flat_buffers(optimizer):
            raise _needs_matrices(name, ZERO)

    check(optimizer)
    optimizer.register_step_pre_hook(check)


def refuse_flattened(parameters: Iterable[Any], name: str) -> None:
    for parameter in parameters:
        if framework := flattened_by(parameter):
            raise _needs_matrices(name, framework)


def _needs_matrices(name: str, framework: str) -> ConfigError:
    # torch's Adafactor fails on FSDP2's tensors too.
    fsdp2 = ", or shard with FSDP2 (torch.distributed.fsdp.fully_shard), which keeps their shapes"
    return ConfigError(
        f"{name} works on whole matrices, and {framework} has flattened the parameters into "
        f"vectors. Choose an optimizer such as adamw{fsdp2 * (name == 'muon')}."
    )
