"""Print a directory name for the run that the given flags make.

It is the flags, for the eye, and a checksum of them and of the files that they name: after an
edit to a config or to a scheduler in local/, the same line is another run.
"""

import hashlib
import os
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

# These say how far to go, or how to go on, and not which run it is.
NOT_PART_OF_THE_RUN = {"--resume": 0, "--stop-at": 1, "--resume-blend": 1}


def words_of_the_run(argv: list[str]) -> Iterator[str]:
    skip = 0
    for argument in argv:
        for word in argument.split("=", 1) if argument.startswith("--") else [argument]:
            word = word.replace("_", "-") if word.startswith("--") else word
            if skip:
                skip -= 1
            elif word in NOT_PART_OF_THE_RUN:
                skip = NOT_PART_OF_THE_RUN[word]
            else:
                yield word


def file_named_by(word: str) -> Path | None:
    """The file in FILE, FILE:Class or KEY=FILE:Class."""
    candidates = (word, word.rpartition(":")[0], word.rpartition(":")[0].partition("=")[2])
    return next((Path(name) for name in candidates if os.path.isfile(name)), None)


def name_run(argv: list[str]) -> str:
    checksum, labels = hashlib.sha256(), []
    for word in words_of_the_run(argv):
        if path := file_named_by(word):
            # By content and not by place, so that the name is the same from any directory.
            with suppress(OSError), path.open("rb") as file:  # the trainer reports what is wrong
                while block := file.read(1 << 20):
                    checksum.update(block)
            word = word.replace(str(path.parent) + "/", "", 1)
        checksum.update(os.fsencode(word) + b"\0")
        if word not in ("--config", "--optim-scheduler", "--schedulers"):
            labels.append(word.removeprefix("--").removesuffix(".yaml"))
    label = re.sub(r"[^A-Za-z0-9.-]+", "_", "_".join(labels))[:80].strip("_")
    return f"{label}_{checksum.hexdigest()[:8]}"


if __name__ == "__main__":
    print(name_run(sys.argv[1:]))
