"""What other tools call espsched's options. This is for hints and warnings: it sets no value."""

import re

from espsched.options.registry import FlagRegistry
from espsched.plan import Plan
from espsched.utils.errors import warn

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
    r"(num_|lr_)?warm_?up(_(steps?|iters|updates|epochs?|ratio|fraction|proportion))?": "warmup",
    r"(min|end|final)_(lr|learning_rate)(_ratio|_rate)?|lr_(min|end|final)|eta_min": "end",
}
_NO_SCHEDULE = ("", "none", "None", "constant", "const", "fixed")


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


def warn_of_unread_schedule(plan: Plan) -> None:
    """Point out a program's own `warmup_steps` or the like, where the plan has only a default."""
    schedule = plan.schedules[0]
    for name, value in plan.program_args.items():
        if plan.hparam(name) or name.removesuffix("_lr") in plan.group_bases:
            continue  # It is one of ours after all.
        option = scheduler_option_for(name) if type(value) in (int, float) and value > 0 else None
        is_choice = _first_match(_PLAIN_OPTIONS, name) == "optim_scheduler" and type(value) is str
        if schedule.is_none and (option == "warmup" or is_choice and value not in _NO_SCHEDULE):
            warn(
                f"the program's {name} is {value}, but espsched does not read it, and keeps the "
                "rate constant. Give --optim-scheduler to say which is meant."
            )
            return
        part = schedule.parts[-1 if option == "end" else 0]
        entries = [e for spec in part for e in spec.options.entries if e.name == option]
        if entries and not any(entry.is_stated or entry.value == value for entry in entries):
            warn(
                f"the program's {name} is {value}, but espsched does not read it, and uses the "
                f"default of {entries[0].flag}. Give that flag to say which is meant."
            )


def _first_match(patterns: dict[str, str], name: str) -> str | None:
    return next((ours for pattern, ours in patterns.items() if re.fullmatch(pattern, name)), None)
