"""Files of source and target pairs: JSON Lines, or a table of two columns."""

import csv
import io
import json
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from espsched import ConfigError
from espsched.utils.text import read_text

LARGEST_FILE = 200 * 10**6


class Pair(NamedTuple):
    source: str
    target: str


def read_pairs(path: str | Path) -> list[Pair]:
    text = read_text(path, LARGEST_FILE)
    first_line = text.lstrip().partition("\n")[0]
    is_json = Path(path).suffix.lower() in (".jsonl", ".json") or (
        first_line.startswith("{") and "\t" not in first_line
    )
    pairs = []
    for line, cells in _json_rows(path, text) if is_json else _table_rows(path, text):
        if len(cells) != 2 or not all(cells):
            raise ConfigError(
                f"{path}:{line}: needs a source and a target, but has {str(cells)[:80]}. Write one "
                "pair a line with a tab between, a CSV of two columns, or JSON Lines."
            )
        pairs.append(Pair(*cells))
    return pairs


def write_pairs(path: Path, pairs: list[Pair]) -> None:
    lines = (json.dumps(pair._asdict()) + "\n" for pair in pairs)
    path.write_text("".join(lines), encoding="utf-8")


def _json_rows(path: str | Path, text: str) -> Iterator[tuple[int, list[str]]]:
    for number, line in enumerate(text.split("\n"), 1):
        if not line.strip():
            continue
        try:
            record = {key.lower(): value for key, value in json.loads(line).items()}
            yield number, [record[field].strip() for field in Pair._fields]
        except (ValueError, KeyError, AttributeError, RecursionError):
            raise ConfigError(
                f'{path}:{number}: is not a pair. Write {{"source": "...", "target": "..."}}, '
                "one a line."
            ) from None


def _table_rows(path: str | Path, text: str) -> Iterator[tuple[int, list[str]]]:
    """Yield the source and target of each row. A header, if there is one, names the columns."""
    rows = [(line, [cell.strip() for cell in row]) for line, row in _split(path, text)]
    rows = [(line, cells) for line, cells in rows if any(cells)]
    header = [cell.lower() for cell in rows[0][1]] if rows else []
    has_header = set(Pair._fields) <= set(header)
    for line, cells in rows[has_header:]:
        if has_header and len(cells) == len(header):
            cells = [cells[header.index(field)] for field in Pair._fields]
        while len(cells) > 2 and not cells[-1]:
            cells.pop()
        yield line, cells


def _split(path: str | Path, text: str) -> Iterator[tuple[int, list[str]]]:
    first_line = text.lstrip().partition("\n")[0]
    if '"\t"' in first_line and all(line[0] == '"' for line in text.split("\n") if line.strip()):
        yield from _csv_rows(path, text, "\t")  # Every cell is quoted.
        return
    if "\t" in first_line or Path(path).suffix.lower() != ".csv":
        yield from enumerate((map(_unquoted, line.split("\t")) for line in text.split("\n")), 1)
        return
    # Sentences hold commas too, so take the separator that gives most rows the same width.
    tables = [_csv_rows(path, text, separator) for separator in ",;|"]
    yield from max(tables, key=lambda rows: sum(len(r) == len(rows[0][1]) > 1 for _, r in rows))


def _csv_rows(path: str | Path, text: str, separator: str) -> list[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    try:
        return [(reader.line_num, row) for row in reader if row]
    except csv.Error as error:
        raise ConfigError(f"{path}:{reader.line_num}: {error}. Is a quote left open?") from None


def _unquoted(cell: str) -> str:
    """Undo a spreadsheet's quoting. Plain quotes in a sentence are part of its text."""
    inner = cell[1:-1]
    if cell == f'"{inner}"' and '""' in inner and '"' not in inner.replace('""', ""):
        return inner.replace('""', '"')
    return cell
