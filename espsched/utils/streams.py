"""Output whose reader may go away, as `head` does, or `tee` after Ctrl-C."""

import os
from contextlib import suppress
from typing import Any


class TolerantStream:
    """Stands in for a text stream, and discards what is written once its pipe has closed."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        try:
            self._stream.write(text)
        except BrokenPipeError:
            discard_output(self._stream)
        return len(text)

    def flush(self) -> None:
        try:
            self._stream.flush()
        except BrokenPipeError:
            discard_output(self._stream)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def discard_output(stream: Any) -> None:
    """Point a stream at the null device, so that Python's last flush does not fail either."""
    with suppress(OSError), open(os.devnull, "wb") as null:
        os.dup2(null.fileno(), stream.fileno())
