"""The spellings of a name: `--noam-warmup`, `noam_warmup` and `Noam-Warmup` are one."""

import re

_SEPARATORS = str.maketrans("-.", "__")


def attribute_of(text: str) -> str:
    """Return the attribute that goes with a flag or a key.

    >>> attribute_of("--encoder.lr-linear-warmup")
    'encoder_lr_linear_warmup'
    """
    return text.lstrip("-").translate(_SEPARATORS)


def name_of(text: str) -> str:
    """Return the form in which flags, config keys and aliases are compared."""
    return attribute_of(text).lower()


def flag_of(*words: str) -> str:
    """Return the flag made of `words`.

    >>> flag_of("weight_decay", "linear", "end")
    '--weight-decay-linear-end'
    """
    return "--" + "-".join(map(attribute_of, words)).replace("_", "-")


def is_word(text: str) -> bool:
    """Whether `text` can be a part of a flag, as aliases, labels and group names are."""
    return re.fullmatch(r"\w[\w-]*", text) is not None
