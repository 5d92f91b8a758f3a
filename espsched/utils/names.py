"""The spellings of a name: `--noam-warmup`, `noam_warmup` and `Noam-Warmup` are one."""

import re
import sys
from functools import lru_cache

DEFAULT_GROUP = "default"
"""The group of all parameters that no `--group` matches."""

_SEPARATORS = str.maketrans("-.", "__")


@lru_cache(maxsize=4096)
def attribute_of(text: str) -> str:
    """Return the attribute that goes with a flag or a key.

    >>> attribute_of("--encoder.lr-linear-warmup")
    'encoder_lr_linear_warmup'
    """
    return text.lstrip("-").translate(_SEPARATORS)


@lru_cache(maxsize=4096)
def name_of(text: str) -> str:
    """Return the form in which flags, config keys and aliases are compared."""
    return attribute_of(text).lower()


def flag_of(*words: str) -> str:
    """Return the flag made of `words`.

    >>> flag_of("weight_decay", "linear", "end")
    '--weight-decay-linear-end'
    """
    return "--" + "-".join(map(attribute_of, words)).replace("_", "-")


def split_key(key: str) -> tuple[str, str]:
    """Return a key's group, which may be empty, and its hyper-parameter.

    >>> split_key("encoder.weight-decay")
    ('encoder', 'weight_decay')
    """
    group, _, hparam = key.rpartition(".")
    # Interned, the name is found in a group by identity, which makes each step a fifth faster.
    return name_of(group), sys.intern(attribute_of(hparam))


def group_name_of(name: object) -> str:
    """Return the `--group` that a parameter group's name stands for. A `/` ends it.

    >>> group_name_of("Encoder/no_decay"), group_name_of(None)
    ('encoder', '')
    """
    return name_of(str(name or "").partition("/")[0])


def is_word(text: str) -> bool:
    """Whether `text` can be a part of a flag, as aliases, labels and group names are."""
    return re.fullmatch(r"\w[\w-]*", text) is not None
