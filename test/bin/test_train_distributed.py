"""`espsched train` on two real processes. Starting them is slow, so they make many runs each.

The recipe's tests start `torchrun -m espsched train` itself.
"""

import json
import signal
import sys
from pathlib import Path

import pytest
import torch
from lm_runs import STEPS_PER_EPOCH, train
from torch.optim.optimizer import register_optimizer_step_pre_hook
from trainer_toys import records, snapshot, torchrun, toy_trainer

from espsched import ConfigError
from espsched.trainer import process_group

RUN = (
    "--epochs 2 --lr 0.02 --batch-size 4 --accum-grad 2 --valid-every 3 --max-grad-norm 1 "
    "--optim-scheduler noam+plateau --noam-warmup 320tok --plateau-patience 1 "
    "--plateau-threshold 0.2"
)
DROPOUT = f"{RUN} --dropout 0.1"
RUNS = [
    ("two", RUN),
    ("uneven", f"{RUN} --batch-size 3"),
    ("one-then-two", f"{RUN} --resume"),
    ("two-then-one", f"{RUN} --stop-at 7"),
    ("whole", DROPOUT),
    ("signalled", DROPOUT),
    ("signalled", f"{DROPOUT} --resume"),
    ("fp16", f"{RUN} --precision fp16 --max-steps 5"),
    ("taken", RUN),
    ("small", f"{RUN} --batch-size 1"),
]


def work(root):
    """What each of the two processes does."""
    rank, seen = torch.distributed.get_rank(), {}

    def note_the_rate(optimizer, args, kwargs):
        seen[name]["rates"].append(optimizer.param_groups[0]["lr"])
        if (name, rank, len(seen[name]["rates"])) == ("signalled", 1, 5):
            signal.raise_signal(signal.SIGTERM)

    register_optimizer_step_pre_hook(note_the_rate)
    for name, flags in RUNS:
        seen.setdefault(name, {"rates": [], "status": []})
        seen[name]["status"].append(train(root / name, flags))
    try:
        toy_trainer(data=[None] * (3 + rank))
    except ConfigError as error:
        seen["unequal data"] = str(error)
    (root / f"rank{rank}.json").write_text(json.dumps(seen))


def assert_same_run(outdir, expected):
    for key in ("loss", "valid_loss"):
        wanted = records(expected / "log.jsonl", key)
        assert records(outdir / "log.jsonl", key) == [pytest.approx(r, rel=1e-4) for r in wanted]


def test_two_processes(tmp_path):
    root = tmp_path
    assert train(root / "one-then-two", f"{RUN} --stop-at 7") == 0
    assert train(root / "taken", "--max-steps 1") == 0
    taken = snapshot(root / "taken")
    done = torchrun(__file__, root)
    ranks = [json.loads((root / f"rank{rank}.json").read_text()) for rank in (0, 1)]

    # All ranks use the logged rate in every update, also after plateau has lowered it.
    assert ranks[0] == ranks[1]
    rates = [record["lr"] for record in records(root / "two/log.jsonl")]
    assert ranks[1]["two"] == {"rates": rates, "status": [0]}
    assert len(rates) == 2 * STEPS_PER_EPOCH and rates[4] == 0.02 and rates[-1] < 0.002
    assert ranks[1]["fp16"]["rates"] == rates[:5]

    # Epochs, tokens and batches are global, so the number of processes makes no difference.
    assert train(root / "one", RUN) == train(root / "one-uneven", f"{RUN} --batch-size 3") == 0
    assert train(root / "two-then-one", f"{RUN} --resume") == 0
    for name in ("two", "one-then-two", "two-then-one"):
        assert_same_run(root / name, root / "one")
    assert_same_run(root / "uneven", root / "one-uneven")

    # A signal to one rank stops both, and each resumes with its own random state.
    assert ranks[0]["signalled"]["status"] == [128 + signal.SIGTERM, 0]
    assert (root / "signalled/log.jsonl").read_text() == (root / "whole/log.jsonl").read_text()

    # Rank 0 alone prints, and a refusal reaches all.
    assert done.stdout.count("parameters") == 8
    assert ranks[1]["taken"]["status"] == ranks[1]["small"]["status"] == [2]
    assert snapshot(root / "taken") == taken and "must be 2 or more" in done.stderr
    assert "have [3, 4] batches" in ranks[1]["unequal data"]


if __name__ == "__main__":
    with process_group("cpu"):
        work(Path(sys.argv[1]))
