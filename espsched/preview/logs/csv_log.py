"""Tables in text: CSV with any usual separator, also after a trip through a spreadsheet."""

import csv
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from espsched.preview.logs.table import Table
from espsched.utils.errors import ConfigError, note, quoted

_SEPARATORS = "\t;,| "
_LINES_ABOVE_HEADER = 50
_CHUNK = 20_000


def read_csv(text: str, table: Table, is_step: Callable[[str], bool]) -> None:
    lines = text.split("\n")
    start, separator = _find_header(lines, table, is_step)
    numbered = _numbered_rows(lines, start, separator, table.path)
    header = [name.strip() for name in next(numbered)[1]]
    step_at = next(index for index, name in enumerate(header) if is_step(name))
    width = len(header)
    rows: list[list[str]] = []
    numbers: list[int] = []
    for number, row in numbered:
        if len(row) != width or not row[step_at].isdigit():
            cells = [cell.strip().lstrip("\ufeff") for cell in row]
            if not any(cells) or cells[0].startswith("#"):
                continue
            if header[step_at] in cells:  # A resumed run wrote its header again.
                _add_rows(table, header, rows, numbers)
                header, step_at, width = cells, cells.index(header[step_at]), len(cells)
                continue
            if len(row) < width and number == len(lines):
                note(f"{table.path}:{number}: the last line is cut short, and is left out.")
                continue
            if any(cells[width:]):
                raise ConfigError(
                    f"{table.path}:{number}: has {len(row)} cells, but the header has {width}."
                    + " Decimal commas need quotes, or semicolons between cells."
                    * (separator == ",")
                )
            row = (cells + [""] * width)[:width]
        rows.append(row)
        numbers.append(number)
        if len(rows) == _CHUNK:
            _add_rows(table, header, rows, numbers)
    _add_rows(table, header, rows, numbers)


def _split(lines: Iterable[str], separator: str, strict: bool = False) -> Any:
    if separator == " ":
        lines = map(str.strip, lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def _numbered_rows(
    lines: list[str], start: int, separator: str, path: str
) -> Iterator[tuple[int, list[str]]]:
    reader = _split(lines[start:], separator, strict=True)
    number = start + 1
    try:
        for row in reader:
            yield number, row
            number = start + reader.line_num + 1
    except csv.Error as error:
        raise ConfigError(
            f"{path}:{number}: is not valid CSV ({error}). Is a quote left open, or out of place?"
        ) from None


def _find_header(lines: list[str], table: Table, is_step: Callable[[str], bool]) -> tuple[int, str]:
    """Return the index of the header line, and the separator."""
    found = []
    for index, line in enumerate(lines[:_LINES_ABOVE_HEADER]):
        for separator in _SEPARATORS:
            names = [name.strip() for name in next(_split([line[:100_000]], separator), [])]
            if len(names) > 1 and any(map(is_step, names)):
                # A title may hold the word "step" too; the header is the one above numbers.
                below = next(
                    (row for row in lines[index + 1 : index + 9] if row.strip(",; \t")), ""
                )
                cells: list[str] = next(_split([below[:100_000]], separator), [])
                above_numbers = any(cell.strip()[:1].isdigit() for cell in cells)
                useful = sum(map(table.keep, names)) > 1
                found.append((separator == " ", not useful, not above_numbers, index, separator))
                break
    if not found:
        first = quoted(next(line.strip() for line in lines if line.strip()))
        raise ConfigError(
            f"{table.path}: has no header with a step column; its first line is {first}. "
            "A log is CSV, JSON Lines, a trainer_state.json or a TensorBoard event file. "
            "If the column has an unusual name, give it with --step-column."
        )
    return min(found)[-2:]


def _add_rows(table: Table, header: list[str], rows: list[list[str]], numbers: list[int]) -> None:
    """Move the rows that were collected into the table."""
    table.names.update(dict.fromkeys(filter(None, header)))
    kept = [name for name in header if table.keep(name)]
    if twice := next((name for name in kept if kept.count(name) > 1), None):
        raise ConfigError(f"{table.path}: has two columns named {quoted(twice)}. Rename one.")
    indices = {name: header.index(name) for name in kept}
    table.add_columns(
        {name: [row[index] or None for row in rows] for name, index in indices.items()}, numbers
    )
    rows.clear()
    numbers.clear()
