"""`--like FILE`: another framework's config in place of flags."""

import json

import pytest
from preview_runs import espsched

FLAGS = "--lr 0.5 --optim-scheduler linear --linear-warmup 2 --linear-start 0"
RATES = [0, 0.25, 0.5, 0.375, 0.25, 0.125]


@pytest.fixture(autouse=True)
def config(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "sft.yaml").write_text(
        "learning_rate: 0.5\nlr_scheduler_type: linear\nwarmup_steps: 2\nnum_train_epochs: 2\n"
    )


def rates(flags):
    return [row["lr"] for row in json.loads(espsched(f"values {flags} --format json").out)]


@pytest.mark.parametrize(
    "run", ["--steps-per-epoch 3", "--max_steps=6", "--from transformers --max-steps 6"]
)
def test_the_run_on_the_line_completes_the_file(run):
    assert rates(f"--like sft.yaml {run}") == RATES


def test_flags_beat_the_file_wherever_they_stand():
    assert rates("--lr 1 --like sft.yaml --max-steps 6") == [2 * rate for rate in RATES]


def test_show_and_check(tmp_path):
    assert "peak 0.5 at 2" in espsched("show --like sft.yaml --max-steps 6").out
    (tmp_path / "log.csv").write_text(
        "step,lr\n" + "".join(f"{n},{x}\n" for n, x in enumerate(RATES))
    )
    assert espsched("check log.csv --like sft.yaml --max-steps 6").status == 0
    assert espsched("check --like sft.yaml log.csv --max-steps 9").status == 1


def test_inside_quoted_lines(tmp_path):
    result = espsched(f"diff '--like sft.yaml' '{FLAGS}' --max-steps 6")
    assert "lr is the same at all 6 updates" in result.out
    assert espsched(f"plot {FLAGS} --max-steps 6 --vs '--like sft.yaml' -o a.svg").status == 0
    assert "--like sft.yaml" in (tmp_path / "a.svg").read_text()


@pytest.mark.parametrize(
    "flags, said",
    [
        ("--like gone.yaml", "gone.yaml: cannot be read"),
        ("--like", "--like: needs a value"),
        ("--like sft.yaml --epochs 2", "--steps-per-epoch"),
        ("--from timm --max-steps 6", "no effect without --like"),
    ],
)
def test_mistakes(flags, said):
    result = espsched(f"values {flags}")
    assert result.status == 2 and said in result.err
