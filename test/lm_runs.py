"""Runs of `espsched train` that take a moment: a tiny model on a short text."""

import multiprocessing
import os
import shlex
import sys
from pathlib import Path

from espsched.bin.main import main

# 5% of its 700 characters are held out; the rest make 83 windows of 8, or 11 batches of 8.
TEXT = "".join(f"{n % 10} and {n % 7} make {n % 10 + n % 7:02}.\n" for n in range(50))[:700]
STEPS_PER_EPOCH, TOKENS_PER_STEP = 11, 64
TINY = "--layers 1 --width 8 --heads 2 --context 8 --batch-size 8 --device cpu"


def command(outdir, flags=""):
    text = Path(outdir).parent / "text.txt"
    if not text.exists():
        text.write_text(TEXT)
    line = shlex.split(f"{TINY} {flags}")
    return ["train", "--train-text", str(text), "--outdir", str(outdir), *line]


def train(outdir, flags=""):
    """Train in this process, and return the exit status."""
    return main(command(outdir, flags))


def train_until_signal(outdir, flags, number, countdown):
    """Train in a process that gets a signal just before a given file operation in `outdir`."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["espsched.lm.train", "torch._dynamo"])
    arguments = command(outdir, flags), str(outdir), number, countdown
    process = context.Process(target=_train_until_signal, args=arguments)
    process.start()
    process.join()
    return process.exitcode


def _train_until_signal(argv, outdir, number, countdown):
    def watch(event, arguments):
        nonlocal countdown
        if event in ("open", "os.rename", "os.remove") and str(arguments[0]).startswith(outdir):
            countdown -= 1
            if countdown == 0:
                os.kill(os.getpid(), number)

    sys.addaudithook(watch)
    sys.exit(main(argv))
