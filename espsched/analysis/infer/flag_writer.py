"""A pinned model as flags."""

from espsched.analysis.infer.families import CONSTANT
from espsched.analysis.infer.model import BASE, CYCLES, Model, Part
from espsched.utils.units import Run

_RAMP = ("warmup", "start")


def run_flags(run: Run) -> dict[str, str]:
    sizes = {
        "--max-steps": run.max_steps,
        "--steps-per-epoch": run.steps_per_epoch,
        "--tokens-per-step": run.tokens_per_step,
    }
    return {flag: str(size) for flag, size in sizes.items() if size}


def as_words(flags: dict[str, str]) -> list[str]:
    """A switch has the text "". A negative number is joined to its flag, or it passes for one."""
    words = (
        [f"{flag}={text}"] if text[:1] == "-" else [flag, text] for flag, text in flags.items()
    )
    return [word for pair in words for word in pair if word]


def implied_length(model: Model, last_update: float) -> int | None:
    """Return the run's length, if it is not known but the last part ends after the rows do."""
    values = model.values()[-1]
    if model.run.max_steps or "total" not in values or model.parts[-1].family.alias == "cosine":
        return None
    length = round(values["begin"] + values["total"])
    return length if length >= last_update and not values["offset"] else None


def schedule_flags(model: Model, length_is_implied: bool = False) -> dict[str, str]:
    """Return the base, the schedule and its options."""
    aliases = [part.family.alias for part in model.parts]
    expression, options = [], {}
    for index, part in enumerate(model.parts):
        alias = aliases[index]
        label = "abcdefgh"[index] if aliases.count(alias) > 1 else alias
        name = alias if label == alias else f"{alias}@{label}"
        expression.append(f"constant+{name}" if part.ramp_multiplies else name)
        for option, text in _options(model, index, part).items():
            if option != "total" or not (length_is_implied and index == len(aliases) - 1):
                owner = "constant" if part.ramp_multiplies and option in _RAMP else label
                options[f"--{owner}-{option}"] = text
    flags = {"--lr": model.pins[BASE].text or ""}
    if options or model.parts[0].family is not CONSTANT:
        flags["--optim-scheduler"] = ",".join(expression)
    return flags | options


def _options(model: Model, index: int, part: Part) -> dict[str, str]:
    keys = [key for key in model.options if key[0] == index and key != BASE and key in model.pins]
    texts = {key[1]: model.pins[key].text or "" for key in keys}
    values = model.values()[index]
    if not values.get("warmup") and "rewarm" not in values:
        texts.pop("start", None)
    if texts.get("period", "").startswith(CYCLES):
        texts["cycles"] = texts.pop("period").removeprefix(CYCLES)
    if part.family.points:
        return {"points": ",".join(f"{texts[n]}:{texts[level]}" for n, level in part.family.points)}
    if milestones := [name for name in texts if name.startswith("milestones ")]:
        texts["milestones"] = ",".join(
            texts.pop(name) for name in sorted(milestones, key=values.__getitem__)
        )
    moves = part.family is not CONSTANT or values["warmup"]
    if part.interval > 1 and moves and part.family.options:
        is_epoch = part.interval == model.run.steps_per_epoch
        texts["interval"] = "1ep" if is_epoch else str(part.interval)
    return texts | dict(part.family.fixed)
