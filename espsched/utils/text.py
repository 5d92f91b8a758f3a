"""Read a user's text file, however it was saved."""

import codecs
import os

from espsched.utils.errors import ConfigError

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def read_text(path: str | os.PathLike[str], limit: int | None = None) -> str:
    """Return the file's text with `\\n` line ends. A file of over `limit` bytes is refused."""
    try:
        with open(path, "rb") as file:
            data = file.read(-1 if limit is None else limit + 1)
    except OSError as error:
        raise ConfigError(f"{path}: cannot be read: {error.strerror}.") from None
    if limit is not None:
        check_size(path, data, limit)
    try:
        text = _decode(data)
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise ConfigError(f"{path}: is binary, or not text in a known encoding. Save it as UTF-8.")
    return text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def check_size(path: str | os.PathLike[str], data: bytes, limit: int) -> None:
    if len(data) > limit:
        raise ConfigError(f"{path}: is larger than the limit of {limit / 1e6:.3g} MB.")


def encoding_of(head: bytes) -> str:
    """Return the encoding that a file's first bytes show, or else UTF-8."""
    for mark, encoding in _MARKS:
        if head.startswith(mark):
            return encoding
    # UTF-16 without a mark: every other byte of plain letters is 0.
    head = head[:64]
    for zeros, letters, encoding in (
        (head[1::2], head[::2], "utf-16-le"),
        (head[::2], head[1::2], "utf-16-be"),
    ):
        if zeros and not any(zeros) and all(letters):
            return encoding
    return "utf-8"


def _decode(data: bytes) -> str:
    encoding = encoding_of(data)
    try:
        return data.decode(encoding)
    except UnicodeDecodeError:
        if encoding != "utf-8" or any(bytes([control]) in data for control in range(8)):
            raise
        return data.decode("cp1252")
