"""An optimizer's groups as a table."""

from rich.table import Table
from rich.text import Text

from espsched.scheduler.driver import Driver


def group_table(scheduler: Driver) -> Table:
    """Return a row for each group: its parameters, its bases and its schedules."""
    table = Table("group", "parameters", "lr", "weight_decay", "schedule", box=None, pad_edge=False)
    for column in table.columns[1:4]:
        column.justify = "right"
    for index, group in enumerate(scheduler.optimizer.param_groups):
        bases = scheduler._bases.groups[index]
        schedules = [
            f"{track.number}={track.scheduler._expression()}"
            for track in scheduler._tracks
            if track.bases.get(index)
        ]
        table.add_row(
            Text(f"{group.get('name', index)}{' (no decay)' if group.get('no_decay') else ''}"),
            f"{sum(parameter.numel() for parameter in group['params']):,}",
            *(f"{bases[key]:.4g}" if key in bases else "" for key in ("lr", "weight_decay")),
            Text(" ".join(schedules)),
        )
    return table
