"""The formats, and how a file is recognised as one of them."""

from collections.abc import Callable
from typing import Any, NamedTuple

from espsched.convert import deepspeed, espnet1, espnet2, fairseq, lightning, timm, transformers
from espsched.convert.recipe import Recipe
from espsched.convert.section import Section
from espsched.utils.errors import ConfigError, did_you_mean, quoted


class Format(NamedTuple):
    read: Callable[[Section, Recipe], None]
    #: Keys that give the format away, `a.b` for `b` inside `a`. A `?` marks one that others share.
    marks: str
    refuses_repeated_keys: bool = False


FORMATS = {
    "espnet1": Format(
        espnet1.read,
        """model-module schedulers transformer-lr transformer-warmup-steps noam-adim noam-lr
        optimizer-warmup-steps accum-grad grad-clip gradclip maxlen-in mtlalpha sortagrad
        eps-decay opt=noam opt=adadelta? adim? backend? epoch? opt? weight-decay? batch-size?""",
    ),
    "espnet2": Format(
        espnet2.read,
        """optim_conf scheduler_conf max_epoch num_iters_per_epoch best_model_criterion
        scheduler=* optim? accum_grad? grad_clip?""",
    ),
    "transformers": Format(
        transformers.read,
        """lr_scheduler_type lr_scheduler_kwargs learning_rate num_train_epochs warmup_ratio
        per_device_train_batch_size warmup_steps? max_steps? output_dir?""",
    ),
    "deepspeed": Format(
        deepspeed.read,
        """scheduler.type scheduler.params optimizer.params train_batch_size? optimizer.type?
        train_micro_batch_size_per_gpu zero_optimization""",
        refuses_repeated_keys=True,
    ),
    "fairseq": Format(
        fairseq.read,
        """lr_scheduler._name optimizer._name optimization.lr optimization.max_update
        optimization.max_epoch""",
        refuses_repeated_keys=True,
    ),
    "timm": Format(
        timm.read,
        """sched sched_on_updates warmup_lr lr_base lr_cycle_limit cooldown_epochs decay_epochs?
        warmup_epochs? min_lr? opt?""",
    ),
    "lightning": Format(
        lightning.read,
        """lr_scheduler.class_path optimizer.class_path optimizer.init_args fit.optimizer
        fit.trainer trainer.max_epochs trainer.max_steps model.init_args lr_scheduler.init_args""",
    ),
}


def format_named(name: str) -> str:
    if name.lower() not in FORMATS:
        raise ConfigError(
            f"--from {quoted(name)} is not a format.{did_you_mean(name.lower(), FORMATS)} "
            f"The formats are {', '.join(FORMATS)}."
        )
    return name.lower()


def recognise(data: dict[str, Any], path: str) -> str:
    """Return the format that has the most marks in the file: one of its own, or two shared."""
    if any(key.replace("_", "-") == "optim-scheduler" for key in data):
        raise ConfigError(f"{path}: is an espsched config already; give it to --config.")
    keys = set(data)
    for key, value in data.items():
        if isinstance(value, dict):
            keys.update(f"{key}.{inner}" for inner in value)
        elif isinstance(value, str):
            keys.update((f"{key}={value}", f"{key}=*"))
    scores = {
        name: sum(1 if "?" in mark else 2 for mark in marks.split() if mark.rstrip("?") in keys)
        for name, (_, marks, _) in FORMATS.items()
    }
    best = [name for name, score in scores.items() if score == max(2, *scores.values())]
    if len(best) != 1:
        raise ConfigError(
            f"{path}: the format is not clear from its keys. "
            f"Give --from with one of {', '.join(best or FORMATS)}."
        )
    return best[0]
