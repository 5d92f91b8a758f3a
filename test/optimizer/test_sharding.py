"""FSDP1, FSDP2 and DeepSpeed's ZeRO against unsharded runs. One launch runs every case."""

import json
from pathlib import Path

import pytest
from trainer_toys import torchrun


def test_every_case_on_two_processes(tmp_path):
    torchrun(Path(__file__).with_name("sharded_cases.py"), tmp_path)
    for rank in (0, 1):
        outcomes = json.loads((tmp_path / f"rank{rank}.json").read_text())
        assert outcomes
        if failures := [f"{name}\n{error}" for name, error in outcomes.items() if error]:
            pytest.fail("\n".join(failures), pytrace=False)
