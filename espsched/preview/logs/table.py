"""What every reader makes of its file: rows of cells, kept by column."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from espsched.utils.units import Run


@dataclass
class Table:
    """The columns of a log that `keep` asks for. A row without a value has None there."""

    path: str
    keep: Callable[[str], bool]
    names: dict[str, None] = field(default_factory=dict)  # of all columns, in order
    columns: dict[str, list[Any]] = field(default_factory=dict)
    positions: list[int] = field(default_factory=list)
    position_unit: str = "line"
    writer: str | None = None  # the framework, where the format alone tells
    run: Run = Run()  # what the file says about the run

    def add_columns(self, columns: Mapping[str, Sequence[Any]], positions: Sequence[int]) -> None:
        for name in columns:
            if name not in self.columns:
                self.columns[name] = [None] * len(self.positions)
        for name, cells in self.columns.items():
            cells += columns.get(name) or [None] * len(positions)
        self.positions += positions

    def add_records(self, records: Sequence[dict[str, Any]], positions: Sequence[int]) -> None:
        shapes = {tuple(record): record for record in records}
        if any(isinstance(cell, dict) for record in shapes.values() for cell in record.values()):
            records = [dict(_flattened(record)) for record in records]
            shapes = {tuple(record): record for record in records}
        names = dict.fromkeys(name for shape in shapes for name in shape)
        self.names.update(names)
        self.add_columns(
            {name: [record.get(name) for record in records] for name in names if self.keep(name)},
            positions,
        )

    def place(self, row: int) -> str:
        if self.position_unit == "line":
            return f"{self.path}:{self.positions[row]}"
        return f"{self.path}, {self.position_unit} {self.positions[row]}"


def _flattened(record: dict[str, Any], prefix: str = "") -> Iterable[tuple[str, Any]]:
    for name, cell in record.items():
        if isinstance(cell, dict) and prefix.count("/") < 4:
            yield from _flattened(cell, f"{prefix}{name}/")
        else:
            yield prefix + name, cell
