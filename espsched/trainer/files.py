"""Writing a file so that a crash or a full disk leaves the old one as it was."""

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


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """Put the file's name into an OSError; a failed write comes without it."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
