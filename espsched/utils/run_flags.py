"""The flags that state a run's size."""

import argparse
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any

from espsched.utils.errors import ConfigError, located, note
from espsched.utils.names import flag_of
from espsched.utils.numbers import number, restricted
from espsched.utils.units import Run, duration, positive_duration, to_updates

_length = restricted(
    positive_duration, "in updates, epochs or tokens", lambda value: not str(value).endswith("%")
)
_size = restricted(duration, "a whole number above 0", lambda n: isinstance(n, int) and n > 0)
_epochs = restricted(number, "above 0", lambda x: x > 0)


def add_run_arguments(parser: argparse._ActionsContainer) -> None:
    add = parser.add_argument
    add("--max-steps", type=_length, help="Length of the run in optimizer updates.")
    add("--epochs", type=_epochs, help="Length of the run in epochs. The later of the two holds.")
    add("--steps-per-epoch", type=_size, metavar="COUNT", help="Updates in an epoch.")
    add("--tokens-per-step", type=_size, metavar="COUNT", help="Tokens in an update.")


def run_of(values: Mapping[str, Any], given: Sequence[str] = (), known: Run | None = None) -> Run:
    """Return the run that `values` state, with the gaps filled from `known`.

    `given` lists the attributes in the order in which their flags came.
    """
    # A program's own flags may mean "not set" by 0 or -1.
    stated = {
        name: value
        for name in ("max_steps", "epochs", "steps_per_epoch", "tokens_per_step")
        if (value := values.get(name)) and not str(value).startswith("-")
    }
    fill = asdict(known or Run())
    run = Run(None, *(stated.get(n, fill[n]) for n in ("steps_per_epoch", "tokens_per_step")))
    last = [name for name in ("epochs", "max_steps", *given) if name in ("epochs", "max_steps")]
    name = next((name for name in reversed(last) if name in stated), None)
    max_steps = fill["max_steps"]
    if name == "max_steps" or name == "epochs" and run.steps_per_epoch:
        with located(flag_of(name)):
            text = f"{stated[name]}ep" if name == "epochs" else stated[name]
            max_steps = to_updates(_length(text), run)
            if max_steps == 0:
                raise ConfigError(f"{stated[name]} is less than one update.")
    elif name in given and max_steps is not None:
        raise ConfigError(f"--epochs {stated['epochs']} needs --steps-per-epoch.")
    run = replace(run, max_steps=max_steps)
    for field, value in asdict(run).items():
        if fill[field] not in (None, value):
            note(f"the flags make {flag_of(field)} {value}, where the program has {fill[field]}.")
    return run
