"""Checkpoint files: their names, writing them safely, and finding the last that is whole."""

import re
import zipfile
from pathlib import Path
from typing import Any

import torch

from espsched.trainer.files import replace_atomically
from espsched.utils.errors import ConfigError, warn

FORMAT = 1
_ENTRIES = {"format", "step", "model", "optimizer", "layout", "scaler", "data", "random"}


class DamagedCheckpoint(ConfigError):
    """The file is not what was written."""


def list_checkpoints(directory: Path) -> dict[int, Path]:
    """The checkpoints in `directory` by their number of updates, the earliest first."""
    found = (re.fullmatch(r"step-([0-9]+)\.pt", path.name) for path in directory.glob("*.pt"))
    return dict(sorted((int(name[1]), directory / name[0]) for name in found if name))


def write_checkpoint(directory: Path, checkpoint: dict[str, Any]) -> None:
    with replace_atomically(directory / f"step-{checkpoint['step']}.pt") as file:
        try:
            torch.save(checkpoint, file)
        except RuntimeError as error:
            # On a full disk torch also fails to close its archive, and reports only that.
            if isinstance(error.__context__, OSError):
                raise error.__context__ from None
            raise


def read_checkpoint(path: Path) -> dict[str, Any]:
    with path.open("rb") as file:
        try:
            # torch.load does not look at the checksums, and would load flipped bits as weights.
            if zipfile.ZipFile(file).testzip() is not None:
                raise ValueError("wrong checksum")
            file.seek(0)
            checkpoint = torch.load(file, map_location="cpu", weights_only=True)
        except MemoryError:
            raise
        except Exception as error:  # broken bytes can raise nearly anything
            cause = "it is cut short, its bytes have changed, or it holds more than plain data"
            raise DamagedCheckpoint(f"{path} cannot be read as a checkpoint: {cause}.") from error
    version = checkpoint.get("format") if isinstance(checkpoint, dict) else None
    if isinstance(version, int) and version > FORMAT:
        raise ConfigError(
            f"{path} has checkpoint format {version}, and this espsched reads up to {FORMAT}. "
            "Upgrade espsched to go on from it."
        )
    if version != FORMAT or not checkpoint.keys() >= _ENTRIES:
        raise DamagedCheckpoint(f"{path} is not a whole checkpoint of espsched's trainer.")
    return checkpoint


def load_checkpoint(path: str | Path) -> dict[str, Any] | None:
    """Read a checkpoint file, or the last whole one in a directory; None if nothing is saved."""
    path = Path(path)
    if path.is_file() or path.suffix == ".pt":
        return read_checkpoint(path)
    damage: list[str] = []
    for candidate in reversed(list_checkpoints(path).values()):
        try:
            checkpoint = read_checkpoint(candidate)
        except DamagedCheckpoint as error:
            damage.append(str(error))
            continue
        if damage:
            warn(" ".join(damage) + f" Falling back from what is damaged to {candidate}.")
        return checkpoint
    if damage:
        raise ConfigError(
            " ".join(damage) + f" Every checkpoint is damaged; remove {path} to start afresh."
        )
    return None
