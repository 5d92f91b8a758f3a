"""JSON Lines, a JSON list of records, and transformers' trainer_state.json."""

import json
import re
from typing import Any

from espsched.preview.logs.table import Table
from espsched.utils.errors import ConfigError, note, quoted
from espsched.utils.units import Run

_CHUNK = 20_000
_REMARK = re.compile(r"^(#|//|```).*", re.M)  # a comment, or the fence around a pasted log
# Decimals stay text, which shows how many digits the writer kept.
_decode = json.JSONDecoder(parse_float=str, parse_constant=str).decode


def looks_like_json(text: str) -> bool:
    return re.match(r"\s*(\{|\[\s*[{\]])", _REMARK.sub("", text[:10_000])) is not None


def read_json(text: str, table: Table) -> None:
    if _REMARK.match(text.lstrip()):
        text = _REMARK.sub("", text)
    is_one_document = re.match(r'\s*(\[|\{\s*\n|\{[^\n]*"log_history")', text)
    if is_one_document:
        _read_document(text, table)
    else:
        _read_lines(text, table)


def _parse(text: str, path: str, first_line: int) -> Any:
    try:
        return _decode(text)
    except json.JSONDecodeError as error:
        line = first_line + error.lineno - 1
        start = error.pos - error.colno + 1
        found = quoted(text[start : start + 100].partition("\n")[0].strip())
        cause = f"{error.msg.removesuffix(' at')} at column {error.colno}"
        raise ConfigError(f"{path}:{line}: {found} is not valid JSON: {cause}.") from None
    except (RecursionError, ValueError):
        raise ConfigError(
            f"{path}:{first_line}: the JSON is nested too deeply, or a number is too long."
        ) from None


def _read_lines(text: str, table: Table) -> None:
    lines = text.split("\n")
    if len(lines) > 1 and lines[-1].lstrip().startswith("{") and _is_broken(lines[-1]):
        note(f"{table.path}:{len(lines)}: the last line is cut short, and is left out.")
        lines.pop()
    for start in range(0, len(lines), _CHUNK):
        chunk = lines[start : start + _CHUNK]
        numbers = [number for number, line in enumerate(chunk, start + 1) if line.strip()]
        if len(numbers) < len(chunk):
            chunk = [lines[number - 1] for number in numbers]
        table.add_records(_records(chunk, numbers, table.path), numbers)


def _is_broken(line: str) -> bool:
    try:
        _decode(line)
    except (RecursionError, ValueError):
        return True
    return False


def _records(lines: list[str], numbers: list[int], path: str) -> list[dict[str, Any]]:
    # One call for many lines is several times faster; only a fault needs them one by one.
    try:
        records = _decode(f"[{','.join(lines)}]")
        if len(records) == len(lines) and set(map(type, records)) == {dict}:
            return records
    except (RecursionError, ValueError):
        pass
    records = []
    for line, number in zip(lines, numbers, strict=True):
        records.append(_parse(line.lstrip("\ufeff"), path, number))
        if not isinstance(records[-1], dict):
            raise ConfigError(
                f'{path}:{number}: {quoted(line)} is not a record such as {{"step": 0, "lr": 0.1}}.'
            )
    return records


def _read_document(text: str, table: Table) -> None:
    document = _parse(text, table.path, 1)
    records = document
    if isinstance(document, dict):
        records = document.get("log_history")
        table.writer, table.run = "transformers", _trainer_run(document)
    if not isinstance(records, list) or not all(isinstance(record, dict) for record in records):
        raise ConfigError(
            f"{table.path}: is JSON, but no log. A log has one record a line, or is a list of "
            "records, or is a trainer_state.json with its log_history."
        )
    table.position_unit = "record"
    table.add_records(records, range(1, len(records) + 1))


def _trainer_run(state: dict[str, Any]) -> Run:
    def whole(name: str) -> int | None:
        digits = str(state.get(name)).removesuffix(".0")
        return (int(digits) or None) if re.fullmatch(r"[0-9]{1,15}", digits) else None

    steps, epochs = whole("global_step"), whole("epoch")
    # A run that stops after whole epochs shows how long they are.
    per_epoch = steps // epochs if steps and epochs and epochs > 1 and steps % epochs == 0 else None
    return Run(max_steps=whole("max_steps"), steps_per_epoch=per_epoch)
