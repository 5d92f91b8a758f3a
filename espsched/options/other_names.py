"""What other tools call espsched's options. It only improves errors: no value is read by it."""

import re

from espsched.options.registry import FlagRegistry

# The first pattern that a whole name matches decides.
_PLAIN_OPTIONS = {
    r"(lr_)?sched(ule|uler)?(_type|_name)?|lr_decay_style|lr_policy": "optim_scheduler",
    r"learning_rate|(base|peak|max|init|initial)_lr": "lr",
    r"wd|adam_weight_decay": "weight_decay",
    r"optimizer": "optim",
    r"grad(ient)?_clip\w*|clip(_grad)?(_norm)?": "max_grad_norm",
    r"(num_train|num|n|max|total)_epochs?": "epochs",
    r"((max|num|total|train|training)_)+(steps|iters|iter|updates|update)": "max_steps",
}
_SCHEDULER_OPTIONS = {
    r"warmup_(lr|init_lr|start_lr|min_lr)|start_lr|lr_warmup_init": "start",
    r".*warm_?up.*": "warmup",
    r"(min|end|final)_(lr|learning_rate)(_ratio|_rate)?|lr_(min|end|final)|eta_min": "end",
}


def our_flag_for(name: str, flags: FlagRegistry) -> str | None:
    """Return the flag that does what `name` does in other tools, if there is one."""
    if dest := _first_match(_PLAIN_OPTIONS, name):
        actions = [flags.by_dest[dest]] if dest in flags.by_dest else []
    else:
        option = scheduler_option_for(name)
        actions = [own[option] for own in flags.options_of_key("lr") if option in own]
        actions = actions[::-1] if option == "end" else actions  # A sequence ends in its last part.
    return actions[0].option_strings[0] if actions else None


def scheduler_option_for(name: str) -> str | None:
    """Return the option of a scheduler, such as `warmup`, that `name` stands for in other tools."""
    return _first_match(_SCHEDULER_OPTIONS, name)


def _first_match(patterns: dict[str, str], name: str) -> str | None:
    return next((ours for pattern, ours in patterns.items() if re.fullmatch(pattern, name)), None)
