"""The training data, handed out update by update, and the place that has been reached in it."""

import math
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

import torch

from espsched.trainer import distributed
from espsched.trainer.randomness import get_random_state, keep_random_state, set_random_state
from espsched.utils.errors import ConfigError


class Feed:
    """Groups the batches of `data` by `accum_grad`, and can go on from the middle of an epoch."""

    def __init__(self, data: Iterable[Any], accum_grad: int, device: torch.device) -> None:
        self._device = device
        self.epoch = 0
        self._data = data
        self.accum_grad = accum_grad
        self.batches_wanted: int | None = None
        """If set, the next update gets exactly so many, from the next epoch too if need be."""
        self._length = _length_of(data)
        self._generator = getattr(data, "generator", None) or getattr(
            getattr(data, "sampler", None), "generator", None
        )
        self._batches_done = 0
        self._random_at_start: dict[str, Any] | None = None
        lengths = distributed.gather(self._length)
        if len(set(lengths)) > 1:
            raise ConfigError(
                f"The processes have {lengths} batches in an epoch, and would wait for each other "
                "for ever. Give each the same number, as DistributedSampler does."
            )

    @property
    def steps_per_epoch(self) -> int | None:
        return None if self._length is None else math.ceil(self._length / self.accum_grad)

    @property
    def at_end_of_epoch(self) -> bool:
        return self._batches_done == self._length

    def rest_of_epoch(self) -> Iterator[list[Any]]:
        """The batches of each update that is left in this epoch."""
        batches, epoch = self._open_epoch(), self.epoch
        while group := self._take(batches, self.batches_wanted or self.accum_grad):
            while len(group) < (self.batches_wanted or 0):
                self._close_epoch()
                group += self._take(self._open_epoch(), (self.batches_wanted or 0) - len(group))
            yield group
            if self.epoch != epoch:
                return
        self._close_epoch()

    def _take(self, batches: Iterator[Any], count: int) -> list[Any]:
        group = list(islice(batches, count))
        self._batches_done += len(group)
        return group

    def _close_epoch(self) -> None:
        if not self._batches_done:
            raise ConfigError(
                f"The training data gave no batch in epoch {self.epoch}. It must not be empty, and "
                "must start again when it is read again, as a list or a DataLoader does."
            )
        self.epoch, self._batches_done = self.epoch + 1, 0

    def _open_epoch(self) -> Iterator[Any]:
        sampler = getattr(self._data, "sampler", None)
        for part in (self._data, sampler, getattr(self._data, "batch_sampler", None)):
            if part is not None and hasattr(part, "set_epoch"):
                part.set_epoch(self.epoch)
        if not self._batches_done or self._random_at_start is None:
            self._random_at_start = get_random_state(self._generator, self._device)
            return iter(self._data)
        # Any loader shuffles as it did before when it starts from the same random state.
        with keep_random_state(self._generator, self._device):
            set_random_state(self._random_at_start, self._generator, self._device)
            batches = iter(self._data)
            deque(islice(batches, self._batches_done), maxlen=0)  # Skip those that are done.
        return batches

    def state_dict(self) -> dict[str, Any]:
        random = {
            "now": get_random_state(self._generator, self._device),
            "epoch_start": self._random_at_start,
        }
        return {
            "data": {"epoch": self.epoch, "batches_done": self._batches_done, "of": self._length},
            "random": distributed.gather(random),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        place, saved = state["data"], state["random"]
        self.epoch, self._batches_done = place["epoch"], place["batches_done"]
        if self._length and place["of"]:
            # With batches of another size, the same share of the epoch is done.
            self._batches_done = self._batches_done * self._length // place["of"]
        rank = distributed.rank()
        self._random_at_start = saved[rank % len(saved)]["epoch_start"]
        if rank < len(saved):  # a process that is new keeps the state it was seeded with
            set_random_state(saved[rank]["now"], self._generator, self._device)


def _length_of(data: Any) -> int | None:
    try:
        return len(data)
    except TypeError:  # a stream, or a DataLoader over one
        return None
