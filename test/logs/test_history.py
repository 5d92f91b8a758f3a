"""Rates and losses by update, and logs that are longer than a block."""

import json

import log_layouts as layouts
import pytest
from log_layouts import LENGTH, PER_EPOCH, cosine, loss, written

from espsched import ConfigError, Run
from espsched.logs import blocks
from espsched.logs.history import read_history

RUN = Run(LENGTH, PER_EPOCH)


@pytest.mark.parametrize(
    "layout",
    [
        *(layouts.transformers_4, layouts.megatron, layouts.torchtitan, layouts.fairseq),
        *(layouts.mmengine, layouts.timm_printed, layouts.own_prints, layouts.wandb_export),
    ],
)
def test_each_rate_and_loss_is_at_its_update(tmp_path, layout):
    history = read_history(str(written(tmp_path, layout(cosine))), RUN)
    rates, losses = history.rates, history.train_loss
    assert len(rates.updates) >= 18
    assert rates.values == pytest.approx([cosine(n) for n in rates.updates], rel=5e-3)
    assert losses.values == pytest.approx([loss(n + 1) for n in losses.updates])


@pytest.mark.parametrize(
    "layout, updates", [(layouts.transformers_5, [39, 79, 119]), (layouts.own_prints, [0, 40, 80])]
)
def test_the_loss_in_validation_comes_first(tmp_path, layout, updates):
    found = read_history(str(written(tmp_path, layout(cosine))), RUN).loss
    assert found.updates.tolist() == updates
    assert found.values == pytest.approx([loss(n + 1) + 1 for n in updates])


def test_a_row_may_lack_the_epoch_that_the_others_have(tmp_path):
    lines = ["step,epoch,lr\n", "0,0,0.1\n", "1,,0.2\n", "2,1,0.3\n"]
    assert read_history(str(written(tmp_path, lines))).rates.updates.tolist() == [0, 1, 2]


def test_a_loss_can_be_named(tmp_path):
    log = str(written(tmp_path, ["step,lr,loss,bpb\n0,0.1,3,1.5\n1,0.1,2,1.25\n"]))
    assert read_history(log, loss_column="BPB").loss.values.tolist() == [1.5, 1.25]
    with pytest.raises(ConfigError, match="--loss-column: .* Did you mean bpb"):
        read_history(log, loss_column="bpc")


RECORDS = [{"step": n, "lr": 1 / (n + 1), "more": {"a": 1}, "b": 2} for n in range(300)]
LONG = {
    "csv": "step,lr\r\n" + "".join(f"{n},{1 / (n + 1)}\r\n" for n in range(300)),
    "json lines": "".join(json.dumps(record) + "\n" for record in RECORDS),
    "json list": json.dumps(RECORDS, indent=1),
    "printed": "".join(f"é step={n} lr={1 / (n + 1)}\n" for n in range(300)),
}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize("form", LONG)
def test_blocks_may_end_anywhere(tmp_path, monkeypatch, form, encoding):
    monkeypatch.setattr(blocks, "_BLOCK_BYTES", 331)
    (tmp_path / "log").write_bytes(LONG[form].encode(encoding))
    rates = read_history(str(tmp_path / "log")).rates
    assert rates.updates.tolist() == list(range(300))
    assert rates.values.tolist() == [1 / (n + 1) for n in range(300)]


@pytest.mark.parametrize("form, line", [("csv", 201), ("json lines", 200), ("json list", 1596)])
def test_a_fault_in_a_later_block_gets_its_line(tmp_path, monkeypatch, form, line):
    monkeypatch.setattr(blocks, "_BLOCK_BYTES", 331)
    text = LONG[form].replace("0.005\r", "x\r").replace("0.005,", "x,")
    with pytest.raises(ConfigError, match=f"run.log:{line}: "):
        read_history(str(written(tmp_path, [text])))


def test_steps_that_count_batches_are_turned_into_updates(tmp_path):
    path = tmp_path / "run.csv"
    path.write_text("step,lr,loss\n" + "".join(f"{n},0.1,{n}\n" for n in range(12)))
    loss = read_history(str(path), steps_per_update=4).loss
    assert (loss.updates.tolist(), loss.values.tolist()) == ([0, 1, 2], [1.5, 5.5, 9.5])
