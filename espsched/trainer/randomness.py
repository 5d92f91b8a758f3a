"""The state of the random generators, in a form that `weights_only=True` loads."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch


def get_random_state(generator: torch.Generator | None = None) -> dict[str, Any]:
    """Python's, numpy's and torch's generators, and a data loader's own if it has one."""
    numpy_state: Any = np.random.get_state()
    return {
        "python": random.getstate(),
        "numpy": (numpy_state[0], numpy_state[1].tolist(), *numpy_state[2:]),
        "torch": torch.get_rng_state(),
        "cuda": torch.cuda.get_rng_state() if torch.cuda.is_initialized() else None,
        "loader": None if generator is None else generator.get_state(),
    }


def set_random_state(state: dict[str, Any], generator: torch.Generator | None = None) -> None:
    random.setstate(state["python"])
    np.random.set_state(state["numpy"])
    torch.set_rng_state(state["torch"])
    if state["cuda"] is not None and torch.cuda.is_initialized():
        torch.cuda.set_rng_state(state["cuda"])
    if state["loader"] is not None and generator is not None:
        generator.set_state(state["loader"])


@contextmanager
def keep_random_state(generator: torch.Generator | None = None) -> Iterator[None]:
    """Whatever is drawn inside leaves no trace on the training that follows."""
    state = get_random_state(generator)
    try:
        yield
    finally:
        set_random_state(state, generator)
