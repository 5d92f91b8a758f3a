"""The state of the random generators, in a form that `weights_only=True` loads."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch


def get_random_state(
    generator: torch.Generator | None = None, device: torch.device | None = None
) -> dict[str, Any]:
    """Python's, numpy's and torch's generators, that of `device`, and a data loader's own."""
    numpy_state: Any = np.random.get_state()
    is_mps = device is not None and device.type == "mps"
    return {
        "python": random.getstate(),
        "numpy": (numpy_state[0], numpy_state[1].tolist(), *numpy_state[2:]),
        "torch": torch.get_rng_state(),
        "cuda": torch.cuda.get_rng_state(_gpu(device)) if torch.cuda.is_initialized() else None,
        "mps": torch.mps.get_rng_state() if is_mps else None,
        "loader": None if generator is None else generator.get_state(),
    }


def set_random_state(
    state: dict[str, Any],
    generator: torch.Generator | None = None,
    device: torch.device | None = None,
) -> None:
    random.setstate(state["python"])
    np.random.set_state(state["numpy"])
    torch.set_rng_state(state["torch"])
    if state["cuda"] is not None and torch.cuda.is_initialized():
        torch.cuda.set_rng_state(state["cuda"], _gpu(device))
    if state.get("mps") is not None and device is not None and device.type == "mps":
        torch.mps.set_rng_state(state["mps"])
    if state["loader"] is not None and generator is not None:
        generator.set_state(state["loader"])


def _gpu(device: torch.device | None) -> torch.device | str:
    """Each GPU has a generator of its own, and the one in use need not be torch's current one."""
    return device if device is not None and device.type == "cuda" else "cuda"


@contextmanager
def keep_random_state(
    generator: torch.Generator | None = None, device: torch.device | None = None
) -> Iterator[None]:
    """Whatever is drawn inside leaves no trace on the training that follows."""
    state = get_random_state(generator, device)
    try:
        yield
    finally:
        set_random_state(state, generator, device)
