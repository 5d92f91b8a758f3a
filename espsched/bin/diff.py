"""Say where two plans differ: the first update, and the largest difference."""

import argparse

from espsched.bin import common
from espsched.preview.difference import compare
from espsched.preview.planned import Planned, note_assumptions
from espsched.utils.errors import ConfigError, located
from espsched.utils.names import name_of

_EXAMPLE = "espsched diff '--optim-scheduler linear' conf/train.yaml --max-steps 1000"


def get_parser() -> argparse.ArgumentParser:
    parser = common.preview_parser("diff", f"{__doc__} Exit 1 if they do.")
    parser.usage = "espsched diff A B [FLAGS FOR BOTH]"
    parser.add_argument("A", nargs="?", help="A plan: a quoted line of flags, or a config file.")
    parser.add_argument("B", nargs="?", help="The other plan.")
    return parser


def main(argv: list[str]) -> int:
    if {"-h", "--help"} & set(argv):
        common.read_plan(get_parser(), ["--help"])
    texts, shared = _plans_and_shared(argv)
    plans, planned = [], []
    for name, text in zip("AB", texts, strict=True):
        with located(name):
            plans.append(common.plan_in_word("diff", text, shared))
    for name, plan, other in zip("AB", plans, plans[::-1], strict=True):
        with located(name):
            # It is enough for one of the two to state the run.
            planned.append(Planned.of(plan, other.run()))
    note_assumptions([curve for plan in planned for curve in plan.curves])
    comparison = compare(*planned)
    print("\n".join(comparison.lines))
    return int(comparison.differs)


def _plans_and_shared(argv: list[str]) -> tuple[list[str], list[str]]:
    """Tell the two plans from the flags for both, which may stand before or after them."""
    texts: list[str] = []
    shared, wants_value = [], False
    for word in argv:
        is_flag = word.startswith("--") and len(word.split()) == 1
        if is_flag or wants_value or len(texts) == 2:
            shared.append(word)
        else:
            texts.append(word)
        wants_value = is_flag and "=" not in word and name_of(word) != "ignore_unknown"
    # A line of one word, such as --lr=0.1, looks like a flag for both.
    if len(texts) < 2 <= len(argv) and all(word in texts or "=" in word for word in argv[:2]):
        return argv[:2], argv[2:]
    if len(texts) < 2:
        raise ConfigError(f"give two plans, each as quoted flags or a config file: {_EXAMPLE}")
    return texts, shared
