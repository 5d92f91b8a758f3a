"""Which column is the step, which the loss, and which holds a scheduled key."""

import re
from collections.abc import Iterable

# Best first: a name that says "update" beats one that might count batches or calls of `log`.
_STEP_NAMES = (
    "num_updates",
    "update",
    "updates",
    "optimizer_step",
    "global_step",
    "globalstep",
    "current_steps",
    "step",
    "steps",
    "iteration",
    "iterations",
    "iter",
    "iter_num",
    "n_iter",
    "it",
)
_LOSS_NAMES = (
    ("loss", "train_loss", "train_loss_step", "training_loss", "loss_train", "loss_step"),
    ("valid_loss", "val_loss", "eval_loss", "validation_loss", "loss_valid", "loss_val"),
)
# LearningRateMonitor writes lr-AdamW, lr-AdamW/GROUP, and either with -momentum or -weight_decay.
_LIGHTNING = re.compile(r"lr-[A-Z][^/]*?(?:/(.+?))?(?:-(momentum|weight_decay))?")
_FIRST_GROUP = re.compile(r".*(_default|_pg1|_group_?0|lr_?0)")


def plain(name: str) -> str:
    """Drop what spellings of one name differ in.

    >>> plain(" Train/Learning Rate")
    'train_lr'
    """
    return re.sub(r"learning_?rate", "lr", re.sub(r"[\W_]+", "_", name.lower()).strip("_"))


def _unprefixed(name: str) -> str:
    return re.sub(r"^(train|training|trainer|metrics|optim|optimizer)_(?!step$)", "", plain(name))


def is_step(name: str) -> bool:
    return _step_rank(name) is not None


def _step_rank(name: str) -> int | None:
    for spelling in (plain(name), _unprefixed(name), plain(name).removeprefix("train_")):
        if spelling in _STEP_NAMES:
            return _STEP_NAMES.index(spelling)
    return None


def step_columns(names: Iterable[str]) -> list[str]:
    return sorted(filter(is_step, names), key=lambda name: _step_rank(name) or 0)


def loss_columns(names: Iterable[str]) -> list[str]:
    """Return the best column for the loss in training, and the best for validation."""
    by_plain = {plain(name): name for name in names}
    found = ([by_plain[name] for name in usual if name in by_plain] for usual in _LOSS_NAMES)
    return [columns[0] for columns in found if columns]


def is_lightning(name: str) -> bool:
    return _LIGHTNING.fullmatch(name) is not None


def key_columns(key: str, names: Iterable[str]) -> list[str]:
    """Return the columns that are equally good guesses for `key`; no worse ones."""
    ranked = [(rank, name) for name in names if (rank := _key_rank(key, name)) is not None]
    return [name for rank, name in ranked if rank == min(ranked)[0]]


def _key_rank(key: str, name: str) -> int | None:
    if name == key:
        return 0
    if plain(key) in (plain(name), _unprefixed(name)):
        return 1
    if match := _LIGHTNING.fullmatch(name):
        return _lightning_rank(key, (match[1] or "default").removesuffix("/0"), match[2] or "lr")
    if key != "lr":
        return None
    words = plain(name).split("_")
    if {"lr", "lr0"} & set(words) and not {"min", "max", "momentum", "decay", "base"} & set(words):
        return 3 if _FIRST_GROUP.fullmatch(plain(name)) else 4
    return 5 if plain(name) in ("rate", "value") else None  # TensorBoard's download says "Value".


def _lightning_rank(key: str, logged_group: str, logged_setting: str) -> int | None:
    group, _, setting = key.rpartition(".")
    if logged_setting != ("momentum" if setting == "beta1" else setting):
        return None
    if plain(logged_group) in ([plain(group)] if group else ["default", "pg1"]):
        return 2
    return 4 if key == "lr" else None
