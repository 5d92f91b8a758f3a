"""Running a model on one batch, whatever the shape of the batch."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import torch

from espsched.utils.errors import ConfigError, quoted

Criterion = Callable[[Any, Any], torch.Tensor]


class Outcome(NamedTuple):
    output: Any
    label: Any
    loss: torch.Tensor
    stats: Mapping[str, Any] | None = None
    """The other metrics of a model in ESPnet's style."""
    weight: float | None = None
    """What such a model says that its loss is the mean over: sentences, tokens or frames."""


def run_model(model: torch.nn.Module, criterion: Criterion | None, batch: Any) -> Outcome:
    """With a criterion a batch is `(*inputs, label)`; without, the model returns its own loss."""
    stats = weight = None
    if criterion is None:
        output, label = _call(model, batch), None
        loss, stats, weight = _parts_of(output)
    elif isinstance(batch, tuple | list) and len(batch) >= 2:
        *inputs, label = batch
        output = _call(model, inputs[0] if len(inputs) == 1 else inputs)
        loss = criterion(output, label)
    else:
        raise ConfigError(
            f"With a criterion, a batch must be (inputs, label), not this {type(batch).__name__}. "
            "Leave the criterion out if the model returns its own loss."
        )
    if not isinstance(loss, torch.Tensor) or loss.numel() != 1:
        raise ConfigError(
            "The loss must be a tensor of one number. Give the trainer a criterion that returns "
            "the mean over the batch, or a model that returns that as its loss."
        )
    return Outcome(output, label, loss, stats, weight)


def _parts_of(output: Any) -> tuple[Any, Mapping[str, Any] | None, float | None]:
    """Return the loss, and the stats and weight that ESPnet's models give with it."""
    if isinstance(output, Mapping):
        loss, stats, weight = (output.get(name) for name in ("loss", "stats", "weight"))
    elif isinstance(output, tuple | list) and len(output) == 3 and isinstance(output[1], Mapping):
        loss, stats, weight = output
    else:
        return output, None, None
    if not isinstance(stats, Mapping) or weight is None:
        return loss, None, None
    if (number := as_number(weight)) is None or not 0 < number < math.inf:
        raise ConfigError(f"The model's weight must be one number above 0, not {quoted(weight)}.")
    return loss, stats, number


def as_number(value: Any) -> float | None:
    """Return a metric as Python's number, if it is one number: a tensor, say, or numpy's."""
    with suppress(TypeError, ValueError, RuntimeError):
        value = value.item() if hasattr(value, "item") else value
    return value if isinstance(value, int | float) else None


def _call(model: torch.nn.Module, inputs: Any) -> Any:
    if isinstance(inputs, Mapping):
        return model(**inputs)
    return model(*inputs) if isinstance(inputs, tuple | list) else model(inputs)


def to_device(batch: Any, device: torch.device) -> Any:
    if hasattr(batch, "to"):
        return batch.to(device)
    if isinstance(batch, Mapping):
        return {key: to_device(part, device) for key, part in batch.items()}
    if isinstance(batch, tuple | list):
        parts = [to_device(part, device) for part in batch]
        return type(batch)(*parts) if hasattr(batch, "_fields") else type(batch)(parts)
    return batch


def count_examples(batch: Any) -> int:
    """The length of the first tensor, by which a short batch counts for less than a full one."""
    return next((len(tensor) for tensor in _tensors(batch) if tensor.dim()), 1)


def _tensors(batch: Any) -> Iterator[torch.Tensor]:
    if isinstance(batch, torch.Tensor):
        yield batch
    elif isinstance(batch, Mapping | tuple | list):
        for part in batch.values() if isinstance(batch, Mapping) else batch:
            yield from _tensors(part)
