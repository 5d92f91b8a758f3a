"""Names that the plan has no use for: misspelt, never chosen, or somebody else's."""

from collections.abc import Iterable, Iterator, Sequence

from espsched.optimizer.options import OPTIMIZER_OPTIONS
from espsched.options.choices import Choice, Choices
from espsched.options.host import DEFAULTS, Host
from espsched.options.replaced import names_of, scheduler_names
from espsched.options.settings import Setting
from espsched.options.table import CONFIG_FLAGS, Table
from espsched.scheduler.registry import SCHEDULER_DICT
from espsched.utils.arguments import declared_by
from espsched.utils.errors import ConfigError, did_you_mean, note
from espsched.utils.names import flag_of, name_of


def reject_or_skip(
    settings: list[Setting],
    choices: Choices,
    table: Table,
    host: Host,
    skip_foreign_keys: bool,
    ignore_unknown: bool,
) -> list[str]:
    """Refuse each setting that is nobody's, or skip it if that was asked for. Return those."""
    known = {*table.by_name.keys() - CONFIG_FLAGS, *host.by_name}
    skipped = []
    for setting in (s for s in settings if s.name not in known and s.source != DEFAULTS):
        problem = mistake_in(setting, choices, table)
        if not problem and setting.holds_anchor:
            continue
        if problem or not (ignore_unknown or skip_foreign_keys and setting.line):
            raise ConfigError(
                f"{setting.place} {problem or _unknown(setting, table, host.by_name)}"
            )
        skipped.append(setting.spelling)
    return skipped


def note_skipped(skipped: list[str], familiar: Sequence[str]) -> None:
    names = set(map(name_of, skipped))
    if skipped and not (names <= set(familiar) and len(names) > len(familiar) / 2):
        more = f" and {len(skipped) - 20} more" if len(skipped) > 20 else ""
        note(f"skipped, as not espsched's: {', '.join(skipped[:20])}{more}.")


def mistake_in(setting: Setting, choices: Choices, table: Table) -> str | None:
    """Explain a name that is one of espsched's but unusable, or nearly so. None: it is foreign."""
    name = setting.name
    if owners := [alias for alias, names in _optimizer_names() if name in names]:
        return (
            f"has no effect: the optimizer is {choices.optimizers[-1].text}. "
            f"It goes with --optim {' or '.join(owners)}."
        )
    for key in dict.fromkeys([*choices.schedulers, *_usual_keys(choices)]):
        for alias in SCHEDULER_DICT:
            prefixes = (name_of(f"{key}_{alias}_"), name_of(f"{alias}_"))
            if name.startswith(prefixes) and name in scheduler_names(key, alias):
                return _never_chosen(key, alias, choices, table)
    for key, parts in table.schedulers.items():
        for chosen in (chosen for part in parts for chosen in part):
            if key == "lr" and name == name_of(chosen.label) and chosen.actions:
                example = next(iter(chosen.actions.values())).option_strings[0]
                return f"is a scheduler; each of its options is a name of its own, as {example} is."
            for known in names_of(chosen.actions.values()):
                if name.startswith(f"{known}_"):
                    return f"is not an option. Did you mean {_spelled(known, setting)}?"
    if name not in CONFIG_FLAGS and (near := [k for k in table.by_name if _is_near(name, k)]):
        suggestion = did_you_mean(setting.spelling, [_spelled(k, setting) for k in near])
        return f"is not an option.{suggestion or f' Did you mean {_spelled(near[0], setting)}?'}"
    return None


def _unknown(setting: Setting, table: Table, others: Iterable[str]) -> str:
    """Explain a name that is nobody's."""
    if setting.name in CONFIG_FLAGS:
        return "cannot stand in a config file; give each file with --config."
    known = [_spelled(name, setting) for name in (*table.by_name, *others)]
    longer = [name for name in known if name_of(name).endswith(f"_{setting.name}")]
    hint = f" Did you mean {min(longer, key=len)}?" if longer else ""
    return f"is not an option.{hint or did_you_mean(setting.spelling, known)} --help lists them."


def _never_chosen(key: str, alias: str, choices: Choices, table: Table) -> str:
    chooser = f"--optim-scheduler {alias}" if key == "lr" else f"--schedulers {key}={alias}"
    for chosen in (chosen for part in table.schedulers.get(key, []) for chosen in part):
        if chosen.cls.alias == alias:
            return f"has no effect: {alias} has the label {chosen.label}, which names its flags."
    current = choices.schedulers.get(key, [Choice("none")])[-1].text
    return f"has no effect: the scheduler of {key} is {current}. It goes with {chooser}."


def _optimizer_names() -> Iterator[tuple[str, set[str]]]:
    return ((alias, names_of(declared_by(add))) for alias, add in OPTIMIZER_OPTIONS.items())


def _usual_keys(choices: Choices) -> list[str]:
    numbers = ["lr", "weight_decay", "momentum", "beta1", "beta2"]
    return numbers + [f"{group}.{number}" for group in choices.groups for number in numbers]


def _spelled(name: str, like: Setting) -> str:
    return flag_of(name) if like.spelling.startswith("--") else flag_of(name)[2:]


def _is_near(name: str, known: str) -> bool:
    """Whether one slip (two, in a long name) turns a known name into `name`."""
    allowed = 0 if len(known) < 5 else 1 if len(known) < 11 else 2
    if abs(len(name) - len(known)) > allowed or known.rstrip("0123456789") == name:
        return False
    return _slips(name, known, allowed)


def _slips(first: str, second: str, allowed: int) -> bool:
    while first and second and first[0] == second[0]:
        first, second = first[1:], second[1:]
    if first == second or not allowed:
        return first == second
    edits = [(first[1:], second), (first, second[1:]), (first[1:], second[1:])]
    edits.append((first[1:2] + first[:1] + first[2:], second))
    return any(_slips(a, b, allowed - 1) for a, b in edits)
