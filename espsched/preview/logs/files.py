"""From a path, which may be a run's directory, to the reader that fits."""

import gc
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from espsched.preview.logs.csv_log import read_csv
from espsched.preview.logs.events import is_event_file, read_events
from espsched.preview.logs.fairseq_log import is_from_fairseq, read_fairseq
from espsched.preview.logs.json_log import looks_like_json, read_json
from espsched.preview.logs.table import Table
from espsched.utils.errors import ConfigError
from espsched.utils.text import read_text
from espsched.utils.units import Run

_SIZE_LIMIT = 10**9
_USUAL_NAMES = ("log.jsonl", "trainer_state.json", "metrics.csv")
_EVENTS = "*tfevents*"


@contextmanager
def without_collector() -> Iterator[None]:
    """Rows hold no cycles, and looking for some among a million of them doubles the time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@without_collector()
def read_table(path: str, keep: Callable[[str], bool], is_step: Callable[[str], bool]) -> Table:
    files = _logs_in(Path(path)) if Path(path).is_dir() else [Path(path)]
    table = Table(str(files[0] if len(files) == 1 else files[0].parent), keep)
    if is_event_file(files[0]):
        read_events(files, table)
        return table
    text = read_text(table.path, _SIZE_LIMIT)
    if not text or text.isspace():
        raise ConfigError(f"{table.path}: is empty.")
    if looks_like_json(text):
        read_json(text, table)
    elif is_from_fairseq(text):
        read_fairseq(text, table)
    else:
        read_csv(text, table, is_step)
    return table


def stated_run(path: str) -> Run:
    """Return what a log says about its run. Only a trainer_state.json says anything."""
    file = _logs_in(Path(path))[0] if Path(path).is_dir() else Path(path)
    if file.suffix.lower() != ".json" or not file.is_file():
        return Run()
    text, table = read_text(file, _SIZE_LIMIT), Table(str(file), keep=lambda name: False)
    if looks_like_json(text) and '"log_history"' in text:
        read_json(text, table)
    return table.run


def _logs_in(directory: Path) -> list[Path]:
    """Return one text log, or the event files of one run."""
    if files := _logs_directly_in(directory):
        return files
    states = {
        int(match[1]): state
        for state in directory.glob("checkpoint-*/trainer_state.json")
        if (match := re.fullmatch(r"checkpoint-([0-9]+)", state.parent.name))
    }
    if states:
        return [states[max(states)]]
    runs = sorted(
        {
            file.parent
            for depth in ("*/", "*/*/")
            for name in (*_USUAL_NAMES, _EVENTS)
            for file in directory.glob(depth + name)
        }
    )
    if len(runs) == 1:
        return _logs_in(runs[0])
    if runs:
        listed = ", ".join(map(str, runs[:5])) + ", ..." * (len(runs) > 5)
        raise ConfigError(f"{directory}: holds several runs. Name one: {listed}.")
    raise ConfigError(
        f"{directory}: holds no {', '.join(_USUAL_NAMES)} or TensorBoard events. Name the log file."
    )


def _logs_directly_in(directory: Path) -> list[Path]:
    for name in _USUAL_NAMES:
        if (directory / name).exists():
            return [directory / name]
    # The time at which a file was begun is the first number in its name.
    return sorted(directory.glob(_EVENTS), key=_natural_order)


def _natural_order(path: Path) -> list[int]:
    return [int(digits) for digits in re.findall(r"[0-9]+", path.name)]
