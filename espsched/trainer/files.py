"""Writing a file so that a crash or a full disk leaves the old one as it was."""

import itertools
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

UNFINISHED = ".unfinished"


@contextmanager
def replace_atomically(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once all of it is on the disk."""
    draft = path.with_name(path.name + UNFINISHED)
    try:
        with naming(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            with draft.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            draft.replace(path)
    finally:
        if draft.exists():
            draft.unlink()


def set_aside(path: Path) -> Path:
    """Rename `log.jsonl` to `log.old-1.jsonl`, or to the next such name that is free."""
    names = (path.with_name(f"{path.stem}.old-{n}{path.suffix}") for n in itertools.count(1))
    return path.rename(next(name for name in names if not os.path.lexists(name)))


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """Put the file's name into an OSError; a failed write comes without it."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
